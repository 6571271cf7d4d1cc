"""Counts the passes of torch `DataLoader`s whose workers iterate over copies of one loader.

Each pass forks new workers from a loader that never advances. The workers of all loaders append
their IDs to one log, whose order numbers the passes without a lock.
"""

from __future__ import annotations

import os
import sys
import threading
from typing import IO

import numpy as np

from ._arguments import generate_random_seed


class _ThreadState(threading.local):
    def __init__(self) -> None:
        #: Increases with each fork of this thread. A `DataLoader` forks its workers consecutively.
        self.fork_id = generate_random_seed() >> 2


class _PassLog:
    """A file that a process shares with its forks, from the first one that can be a worker."""

    def __init__(self) -> None:
        self._files: list[IO[bytes]] = []
        self._thread_state = _ThreadState()
        #: The `fork_id` with which this process was created.
        self.process_fork_id = 0
        os.register_at_fork(before=self._prepare_fork, after_in_child=self._record_fork)

    def _prepare_fork(self) -> None:
        self._thread_state.fork_id += 1
        if not self._files and "torch.utils.data" in sys.modules:
            import tempfile  # Deferred, because it is slow to import.

            # If threads race, all of them use the first file.
            self._files.append(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115

    def _record_fork(self) -> None:
        self.process_fork_id = self._thread_state.fork_id

    def append_pass(self, counter_id: int, pass_id: int) -> int:
        """Record a worker of a pass, and return the number of earlier passes of `counter_id`."""
        descriptor = self._files[0].fileno()
        os.write(descriptor, np.array([counter_id, pass_id], np.int64).tobytes())
        data = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        records = np.frombuffer(data, np.int64).reshape(-1, 2)
        pass_ids = records[records[:, 0] == counter_id, 1]
        return len(np.unique(pass_ids[: np.argmax(pass_ids == pass_id)]))


_pass_log = _PassLog()


class WorkerPassCounter:
    """Gives all workers of a pass the same count, which does not depend on any random seed."""

    def __init__(self) -> None:
        self._counter_id = generate_random_seed() >> 2

    def start_pass(self) -> int:
        """Return the number of passes that started earlier, or 0 if this is not a worker."""
        torch_data = sys.modules.get("torch.utils.data")
        if not (worker := torch_data and torch_data.get_worker_info()):
            return 0
        return _pass_log.append_pass(self._counter_id, _pass_log.process_fork_id - worker.id)
