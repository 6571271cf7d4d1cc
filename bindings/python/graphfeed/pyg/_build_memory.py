"""Keeps the temporary arrays of a large graph's construction out of the host memory pool."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .. import config

_CACHE_KEY = "memory.host_cache"
#: With fewer edges or targets, the temporary arrays take a few megabytes at most.
_MIN_ITEM_COUNT = 1 << 17

_suspension_lock = threading.Lock()


@contextmanager
def suspend_host_cache(item_count: int) -> Iterator[None]:
    """Return freed host memory to the system while `item_count` edges or targets are processed.

    No batch has arrays of those sizes, so the pool would keep them beside its other blocks.
    """
    if item_count < _MIN_ITEM_COUNT or not _suspension_lock.acquire(blocking=False):
        yield
        return
    cache_bytes = config.get(_CACHE_KEY)
    try:
        config.set(_CACHE_KEY, 0)
        yield
    finally:
        config.set(_CACHE_KEY, cache_bytes)
        _suspension_lock.release()
