"""Gives a version to the writes to a borrowed torch storage, which all its borrowers share."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterator
from typing import Any

from ._alias_count import AliasCounter, can_count_aliases
from ._alias_search import SearchEffort
from ._native_holders import count_native_holders
from ._shared_guard import ReleaseFunction, SharedGuard
from ._storage_probe import can_probe_storages, view_check_flag
from ._tensor_watch import TensorWatch


class StorageTracker:
    """Tracks one torch storage. Writes are detected while a guard from `watch_writes` is alive.

    Attributes:
        needs_polls: Until this is set, the version is constant unless a `live_fields` changes.
        live_fields: The storage's reference counts and its check flag, as ctypes values.
        watch: Set while writes are detected.
    """

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.counter = tensor, AliasCounter(tensor)
        check_flag = view_check_flag(tensor.untyped_storage())
        self.live_fields = [*self.counter.reference_counts, check_flag]
        self.watch: TensorWatch | None = None
        self._version, self.needs_polls = 0, False

    def _create_watch(self, effort: SearchEffort) -> TensorWatch:
        has_aliases, holder_count = self.counter.has_aliases(), 0
        if not has_aliases and can_count_aliases():
            holder_count = count_native_holders(self._tensor, self.counter, effort)
        return TensorWatch(self._tensor, has_aliases=has_aliases, holder_count=holder_count)

    def watch_writes(self, effort: SearchEffort) -> SharedGuard:
        """Detect writes while the returned guard is alive. `effort` limits a search for views."""

        def acquire() -> ReleaseFunction:
            if can_probe_storages():
                self.watch = self._create_watch(effort)
                self.needs_polls = self.watch.is_volatile
            return functools.partial(setattr, self, "watch", None)

        return SharedGuard(self, acquire)

    def poll_version(self) -> int:
        """Return a version that has advanced if the storage may have been written."""
        if (watch := self.watch) is not None and watch.poll_write():
            self.needs_polls, self._version = True, self._version + 1
        return self._version

    @contextlib.contextmanager
    def ignore_accesses(self) -> Iterator[None]:
        """Do not count the pointers that the block requests as writes."""
        self.poll_version()
        yield
        if (watch := self.watch) is not None:
            watch.reset()


#: By the address of the `c10::StorageImpl`, which the tracker keeps alive.
_trackers: weakref.WeakValueDictionary[int, StorageTracker] = weakref.WeakValueDictionary()


def track_storage(tensor: Any) -> StorageTracker:
    """Return the tracker of the tensor's storage. Tracking ends when it is freed."""
    key = tensor.untyped_storage()._cdata
    return _trackers.get(key) or _trackers.setdefault(key, StorageTracker(tensor))
