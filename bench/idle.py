"""Keeps the threads of one measurement from slowing the next."""

import contextlib
import time
from pathlib import Path

_POLL_SECONDS = 0.002
_TIMEOUT_SECONDS = 1.0


def wait_until_idle() -> None:
    """Wait until no other thread of this process runs, or for at most a second.

    After one parallel operation of torch, the threads of LLVM's and Intel's OpenMP spin for 200 ms.
    """
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline and _count_running_threads() > 1:
        time.sleep(_POLL_SECONDS)


def _count_running_threads() -> int:
    running_count = 0
    for path in Path("/proc/self/task").glob("*/stat"):
        # A thread may exit after it was listed.
        with contextlib.suppress(OSError):
            running_count += path.read_text().rpartition(") ")[2].startswith("R")
    return running_count
