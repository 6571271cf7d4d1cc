"""Detects writes to a NumPy table that bypass its lock: through torch, or after `setflags`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from ._alias_search import NumpyArray, find_aliases, get_address_range
from ._lock_overrides import listen_for_unlocks
from ._shared_guard import ReleaseFunction, SharedGuard, state_lock
from ._storage_layout import get_storage_range, has_overlap
from ._tensor_imports import listen_for_tensors
from ._tensor_watch import TensorWatch
from ._write_lock import list_array_bases

#: A program that creates tensors between two polls frees the unused ones after this many.
_MIN_PRUNED_WATCH_COUNT = 64


class AliasWatches:
    """The watches of the torch storages in one table's NumPy memory.

    Args:
        own_storage: The address of a torch table's `c10::StorageImpl`, which has its own watch.

    Attributes:
        needs_polls: False while `poll_write` can only return False.
    """

    def __init__(self, own_storage: int | None) -> None:
        self._own_storage, self._addresses = own_storage, range(0)
        #: By the address of the `c10::StorageImpl`.
        self._watches: dict[int, TensorWatch] = {}
        self._pruned_watch_count = _MIN_PRUNED_WATCH_COUNT
        self._listener_guard: SharedGuard | None = None
        self._unlock_guard: SharedGuard | None = None
        self.needs_polls = self._has_unreported_write = self._is_unlocked = False

    def watch_tensors(self, table: NumpyArray, tensors: Iterable[Any]) -> SharedGuard:
        """Watch the locked `table` while the guard is alive. `tensors` are older aliases."""

        def acquire() -> ReleaseFunction:
            self._addresses = get_address_range(table)
            if "torch" in sys.modules:
                self._listener_guard = listen_for_tensors(self._addresses, self._add_watch)
            self._unlock_guard = listen_for_unlocks(table, self._record_unlock)
            # The caller may have undone the lock of an earlier epoch or cache.
            self._is_unlocked = any(base.flags.writeable for base in list_array_bases(table))
            self.needs_polls = self._listener_guard is None or self._is_unlocked
            return self._stop_watching

        guard = SharedGuard(self, acquire)
        for tensor in tensors:
            if has_overlap(get_storage_range(tensor), self._addresses):
                self._add_watch(tensor)
        return guard

    def _stop_watching(self) -> None:
        self._watches, self._listener_guard, self._unlock_guard = {}, None, None
        self.needs_polls = self._is_unlocked = False

    def _record_unlock(self) -> None:
        """From now on, any view may be writeable."""
        self.needs_polls = self._is_unlocked = True

    def _add_watch(self, tensor: Any) -> None:
        key = tensor.untyped_storage()._cdata
        with state_lock:
            if not self._is_unlocked and key != self._own_storage and key not in self._watches:
                self._watches[key], self.needs_polls = TensorWatch(tensor), True
            if len(self._watches) >= self._pruned_watch_count:
                self._has_unreported_write |= self._poll_watches()

    def _poll_watches(self) -> bool:
        is_written = False
        for key, watch in list(self._watches.items()):
            if watch.is_orphaned():
                self._watches.pop(key, None)
            is_written |= watch.poll_write()
        self._pruned_watch_count = max(_MIN_PRUNED_WATCH_COUNT, 2 * len(self._watches))
        return is_written

    def poll_write(self, table: NumpyArray) -> bool:
        """Return whether `table` may have been written since the last poll."""
        if self._is_unlocked or "torch" not in sys.modules:
            return self._is_unlocked
        with state_lock:
            if self.needs_polls and self._listener_guard is None:
                # The tensors that were created since torch was imported are unknown.
                self._listener_guard = listen_for_tensors(self._addresses, self._add_watch)
                self.watch_tensors(table, find_aliases([table]).tensors)
                self._has_unreported_write = True
            is_written = self._poll_watches() or self._has_unreported_write
            self._has_unreported_write, self.needs_polls = (
                False,
                bool(self._watches) or self._is_unlocked,
            )
        return is_written
