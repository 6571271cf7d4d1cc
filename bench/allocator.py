"""The allocator settings under which every library is timed.

glibc keeps freed memory and uses huge pages, as graphfeed's pool does. Otherwise page faults take
most of a peer's time for a large output.
"""

from __future__ import annotations

import os
import sys

_TUNABLES = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 34}:glibc.malloc.hugetlb=1"


def get_tuned_environment() -> dict[str, str]:
    """Return the variables for a timed process. A `GLIBC_TUNABLES` that is set has priority."""
    return {"GLIBC_TUNABLES": _TUNABLES, **os.environ}


def restart_with_tuned_allocator() -> None:
    """Run this process's command again, unless it already has the settings."""
    if "GLIBC_TUNABLES" not in os.environ:
        sys.stdout.flush()
        os.execve(sys.executable, sys.orig_argv, get_tuned_environment())
