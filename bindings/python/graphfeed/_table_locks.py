"""Refuses or detects writes to tables through the arrays and tensors that share their memory."""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np

from ._alias_search import Aliases, NumpyArray, SearchEffort, find_aliases
from ._borrowing import BorrowedArray
from ._lock_overrides import guard_lock_overrides
from ._shared_guard import ReleaseFunction, SharedGuard, is_guarded
from ._write_lock import (
    get_memoryview_address,
    has_inherited_lock,
    list_array_bases,
    lock_array_writes,
    lock_memoryview_writes,
    set_writeable,
)

#: Limits the exact test for an overlap. Beyond it, two arrays are taken to overlap.
_MAX_OVERLAP_WORK: Any = 1000
#: An epoch gathers on delivery instead of locking the views of an array with more references.
_MAX_EPOCH_REFERENCE_COUNT = 1000
#: A variable can be replaced by a view, which leaves the reference counts equal. Only epochs that
#: are too short to amortize a search therefore reuse the last one.
_MAX_SEARCH_AGE_SECONDS = 0.05


def _lock_overlapping_arrays(table: NumpyArray, aliases: Aliases) -> list[SharedGuard]:
    guards, table = [], np.asarray(table)
    for array in aliases.arrays:
        if np.may_share_memory(np.asarray(array), table, _MAX_OVERLAP_WORK):
            guards += lock_array_writes(array)
    for view in aliases.memoryviews:
        if get_memoryview_address(view) and np.may_share_memory(view, table, _MAX_OVERLAP_WORK):
            guards += lock_memoryview_writes(view)
    return [*guards, guard_lock_overrides()] if guards else []


def lock_copied_table(table: NumpyArray) -> list[SharedGuard]:
    """Make `table` and its views read-only while the returned guards are alive."""
    return _lock_overlapping_arrays(table, find_aliases([table]))


class TableLocks:
    """Guards the memory of `tables`, while a cache or an epoch holds copies of their rows.

    Args:
        tables: The caller may append to the list until the first `lock_writes`.
        is_for_epochs: Whether `lock_writes` follows the start of the library's epoch, which gathers
            a table on delivery after the first reported write. That spares a slow search.
    """

    def __init__(self, tables: list[BorrowedArray], *, is_for_epochs: bool = False) -> None:
        self._tables, self._is_for_epochs = tables, is_for_epochs
        self._effort: SearchEffort = "amortized" if is_for_epochs else "complete"
        self._aliases = Aliases([], [], [])
        #: Whether the last search found views that have inherited the lock. They are not in
        #: `_aliases`, which would keep them alive.
        self._has_locked_views = False
        #: Those of `_aliases` after the last search.
        self._reference_counts: list[int] = []
        self._search_time = 0.0
        self._guards: list[SharedGuard] = []
        self._misses_aliases = False

    def _list_numpy_tables(self) -> list[BorrowedArray]:
        return [table for table in self._tables if getattr(table.source_array, "size", 0)]

    def _list_bases(self) -> list[NumpyArray]:
        tables = self._list_numpy_tables()
        return [base for table in tables for base in list_array_bases(table.source_array)]

    def _count_base_references(self) -> int:
        return max(map(sys.getrefcount, self._list_bases()))

    def _count_references(self) -> list[int]:
        aliases = self._aliases.arrays + self._aliases.tensors
        return [sys.getrefcount(alias) - is_guarded(id(alias)) for alias in aliases]

    def _search_aliases(self, effort: SearchEffort) -> None:
        # The search would otherwise find the previous aliases through this object.
        self._aliases = Aliases([], [], [])
        arrays = (table.source_array for table in self._list_numpy_tables())
        aliases = find_aliases(arrays, effort)
        locked_views = list(filter(has_inherited_lock, aliases.arrays))
        for view in locked_views:
            set_writeable(view, is_writeable=list_array_bases(view)[-1].flags.writeable)
        self._has_locked_views = any(map(has_inherited_lock, locked_views))
        aliases.arrays[:] = [array for array in aliases.arrays if not has_inherited_lock(array)]
        self._aliases = aliases

    def _update_aliases(self, effort: SearchEffort) -> None:
        self._search_aliases(effort)
        self._reference_counts, self._search_time = self._count_references(), time.monotonic()

    def _can_reuse_aliases(self) -> bool:
        return (
            self._aliases.is_complete
            and time.monotonic() - self._search_time < _MAX_SEARCH_AGE_SECONDS
            and self._reference_counts == self._count_references()
        )

    def _acquire_locks(self) -> ReleaseFunction:
        if self._is_for_epochs and self._count_base_references() > _MAX_EPOCH_REFERENCE_COUNT:
            self._aliases = Aliases(self._list_bases(), [], [])
            self._reference_counts = self._count_references()
        elif not self._can_reuse_aliases():
            self._update_aliases(self._effort)
        self._misses_aliases = not self._aliases.is_complete
        for table in self._list_numpy_tables():
            array, tensors = table.source_array, self._aliases.tensors
            self._guards += _lock_overlapping_arrays(array, self._aliases)
            self._guards.append(table.alias_watches.watch_tensors(array, tensors))
            if not self._is_for_epochs:
                # This tells an epoch that every alias of the table is guarded.
                self._guards.append(SharedGuard(table, lambda: lambda: None))
        return self._release_locks

    def _release_locks(self) -> None:
        self._guards = []
        # This unlocks the views that were taken meanwhile.
        if self._has_locked_views or self._reference_counts != self._count_references():
            self._update_aliases("amortized")

    def _watch_torch_tables(self) -> list[SharedGuard]:
        guards = []
        for table in self._tables:
            if (tracker := table.storage_tracker) is None:
                continue
            if self._is_for_epochs and not table.torch_tensor.is_cpu:
                continue
            if self._is_for_epochs and table.torch_tensor.requires_grad:
                table.notify_write()
                continue
            guards.append(tracker.watch_writes(self._effort))
        return guards

    def lock_writes(self) -> list[SharedGuard]:
        """Make the arrays read-only and watch the tensors, while the returned guards are alive."""
        guards = [SharedGuard(self, self._acquire_locks)] if self._list_numpy_tables() else []
        if self._is_for_epochs and self._misses_aliases:
            for table in self._list_numpy_tables():
                if not is_guarded(table):
                    table.notify_write()
        return guards + self._watch_torch_tables()
