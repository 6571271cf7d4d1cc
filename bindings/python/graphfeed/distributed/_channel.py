"""A gloo process group that only graphfeed uses, so its collectives never mix with the model's."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import datetime
import itertools
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ..errors import ExecutionError
from ._collectives import create_peer_error, create_persistent_tensors, view_as_bytes

#: Limits each wait, during which Python can neither handle Ctrl-C nor notice that it is exiting.
POLL_SECONDS = 0.05
#: A longer wait logs a warning. It cannot be an error, since another rank may only be slow.
WARNING_SECONDS = 20.0

is_exiting = threading.Event()
_background_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


def start_background_thread(function: Callable[[], None]) -> threading.Thread:
    """Run `function`, which must return soon after `is_exiting` is set."""
    thread = threading.Thread(target=function, name="graphfeed-exchange", daemon=True)
    thread.start()
    _background_threads.add(thread)
    return thread


def _stop_exchanges() -> None:
    """End all waits for other ranks. A thread that returns from torch later aborts the process."""
    is_exiting.set()
    for thread in list(_background_threads):
        thread.join()


# Exit handlers run in reverse order. This one must precede the finalizers that join the loaders'
# workers, and the first finalizer registers the handler of all.
weakref.finalize(is_exiting, bool).detach()
atexit.register(_stop_exchanges)


def _generate_wait_times(rank: int, timeout: float) -> Iterator[float]:
    """Yield the elapsed seconds for each poll of one wait, and log a warning if it is long."""
    start_time = time.monotonic()
    while (elapsed_seconds := time.monotonic() - start_time) < WARNING_SECONDS:
        yield elapsed_seconds
    logging.getLogger("graphfeed").warning(
        f"graphfeed: rank {rank} has waited {elapsed_seconds:.0f} s for another rank, and fails "
        f"after {timeout:g} s. Every rank must create and iterate a loader on sharded data, for an "
        "evaluation too, and make every call on a ShardedGraph"
    )
    while True:
        yield time.monotonic() - start_time


def _wait_for_ranks(store: dist.Store, rank: int, world_size: int, timeout: float) -> None:
    """Return once every rank has called this. Unlike gloo's wait, it handles Ctrl-C."""
    wait_times, arrived_count = _generate_wait_times(rank, timeout), store.add("arrived", 1)
    while arrived_count < world_size:
        if (elapsed_seconds := next(wait_times)) > timeout:
            raise ExecutionError(
                f"only {arrived_count} of {world_size} ranks made this call within the timeout of "
                f"{timeout:g} s; every rank must create and iterate a loader on sharded data"
            )
        time.sleep(min(elapsed_seconds / 4, POLL_SECONDS))
        arrived_count = store.add("arrived", 0)


@contextlib.contextmanager
def _use_batch_scheduling() -> Iterator[None]:
    """Give new threads the policy `SCHED_BATCH`, under which a wakeup preempts no other thread.

    gloo's event loop spins while another thread holds the lock of a connection. If it has preempted
    that thread, it spins for a whole time slice, which on busy cores doubles a hop's time.
    """
    if os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    _set_scheduling_policy(os.SCHED_BATCH)
    try:
        yield
    finally:
        _set_scheduling_policy(os.SCHED_OTHER)


def _set_scheduling_policy(policy: int) -> None:
    """Set the policy of the calling thread, unless a sandbox forbids that."""
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, policy, os.sched_param(0))


class Channel:
    """An ordered sequence of all-to-alls on the CPU. Creating one is collective.

    Args:
        name: The same on every rank, and distinct from that of any other channel.
        rank, world_size: As in the user's process group.
        timeout: The seconds after which a wait for another rank fails.

    Attributes:
        collective_count: The all-to-alls so far.
        message_count: The non-empty parts of them that this rank sent to another.
        sent_bytes: The total size of those parts.
    """

    device = torch.device("cpu")

    def __init__(self, name: str, rank: int, world_size: int, timeout: float) -> None:
        store = dist.PrefixStore(f"graphfeed/{name}", dist.distributed_c10d._get_default_store())
        try:
            _wait_for_ranks(store, rank, world_size, timeout)
            # `dist.new_group` would need every rank of the default group, and is never freed.
            with _use_batch_scheduling():
                self._group = dist.ProcessGroupGloo(
                    store, rank, world_size, datetime.timedelta(seconds=timeout)
                )
        except ExecutionError:
            raise
        except RuntimeError as cause:
            raise ExecutionError(f"the ranks could not connect: {cause}") from cause
        self._tensors = create_persistent_tensors()
        self.name, self.rank, self.world_size, self.timeout = name, rank, world_size, timeout
        self.collective_count = self.message_count = self.sent_bytes = 0
        self._child_numbers = itertools.count()
        self._is_broken = False

    def create_child(self) -> Channel:
        """Return a new channel among the same ranks."""
        name = f"{self.name}/{next(self._child_numbers)}"
        return Channel(name, self.rank, self.world_size, self.timeout)

    def run_all_to_all(
        self,
        sent: torch.Tensor,
        send_sizes: Sequence[int],
        received: torch.Tensor,
        receive_sizes: Sequence[int],
    ) -> None:
        """Fill `received`. Both sequences have a size in bytes for each rank."""
        self.collective_count += 1
        if self._is_broken or is_exiting.is_set():
            raise ExecutionError(
                "an earlier exchange among the ranks failed; create the graph or loader again"
            )
        remote_sizes = [size for rank, size in enumerate(send_sizes) if size and rank != self.rank]
        self.message_count += len(remote_sizes)
        self.sent_bytes += sum(remote_sizes)
        self._is_broken = True
        with view_as_bytes(received, sent, self._tensors) as views:
            options = dist.AllToAllOptions()
            options.timeout = datetime.timedelta(seconds=self.timeout)
            work = self._group.alltoall_base(*views, list(receive_sizes), list(send_sizes), options)
            try:
                self._wait_for_work(work)
            finally:
                if not work.is_completed():
                    # Destroying the group would wait for the work, which also needs its buffers.
                    ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._is_broken = False

    def _wait_for_work(self, work: Any) -> None:
        for _ in _generate_wait_times(self.rank, self.timeout):
            if work.is_completed():
                break
            if is_exiting.is_set():
                raise ExecutionError("the process is exiting")
            try:
                work.wait(datetime.timedelta(seconds=POLL_SECONDS))
            except RuntimeError:
                continue
        try:
            work.wait()
        except RuntimeError as cause:
            raise create_peer_error(self.timeout) from cause

    def exchange_words(
        self, sent: Any, send_counts: list[int], received: Any, receive_counts: list[int]
    ) -> None:
        """The `transport` of the library's `sharding` entries, which pass int64 NumPy arrays."""
        self.run_all_to_all(
            torch.from_numpy(sent),
            [count * sent.itemsize for count in send_counts],
            torch.from_numpy(received),
            [count * sent.itemsize for count in receive_counts],
        )
