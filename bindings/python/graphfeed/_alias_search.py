"""Finds the NumPy views, memoryviews and torch tensors that share the memory of NumPy arrays.

No library lists them, but each one holds a reference to the array that it was created from. Short
searches start at the variables of the calling thread's frames. Unless one of them sees as many
references as the arrays' reference counts report, the whole heap is searched. That can take
longer than a full garbage collection, so its result is reused. No user code runs.
"""

from __future__ import annotations

import gc
import itertools
import mmap
import sys
import time
import types
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from ._native import search_heap
from ._shared_guard import is_guarded
from ._stack_frames import iterate_frames, list_roots
from ._storage_layout import get_storage_range
from ._storage_source import find_source_array
from ._write_lock import get_memoryview_address, list_array_bases

#: For each short search, the number of references that it follows, and whether it also starts at
#: the frames of other libraries. Those of a test runner or a notebook lead to most of the heap.
_SHORT_SEARCHES = ((2_000, False), (40_000, False), (40_000, True))
#: The share of the process's time that amortized searches may spend on the whole heap.
_MAX_AMORTIZED_TIME_SHARE = 0.01
#: A short search skips these. The first two lead to the whole heap, and the variables of a running
#: frame would be counted twice.
_SKIPPED_CLASSES = (type, types.ModuleType, types.FrameType)
#: These can hold the same references as the variables of a running frame.
_SCOPE_CLASSES = (
    types.CellType,
    types.GeneratorType,
    types.CoroutineType,
    types.AsyncGeneratorType,
)
#: An array over such a buffer can have aliases that hold no reference to it.
_BUFFER_CLASSES = (memoryview, bytearray, mmap.mmap)

NumpyArray = np.ndarray[Any, Any]
SearchEffort = Literal["amortized", "complete"]

#: By `id`, the aliases that complete searches have found. A short search starts at them too.
_searched_aliases: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
#: By the `id` of an array, the numbers of references that a short search has missed right after
#: a complete one. Those are no aliases: the iterator of a `for` loop can hold one, for example.
_unseen_counts: dict[int, set[int]] = {}


class NativeReferences(NamedTuple):
    """Tells a search of references that the library holds, which the garbage collector omits."""

    #: The number of references, by the `id` of the array.
    counts: dict[int, int]


class Aliases(NamedTuple):
    """The result of `find_aliases`."""

    #: The given arrays, their bases, and the other arrays within the same memory.
    arrays: list[NumpyArray]
    #: One tensor of each torch storage within that memory.
    tensors: list[Any]
    memoryviews: list[memoryview]
    is_complete: bool = False


def get_address_range(array: NumpyArray) -> range:
    """Return the addresses from the lowest byte of `array` to its highest."""
    array = np.asarray(array)
    start = array.__array_interface__["data"][0]
    spans = [(extent - 1) * step for extent, step in zip(array.shape, array.strides, strict=True)]
    lowest = start + sum(span for span in spans if span < 0)
    return range(lowest, lowest + sum(map(abs, spans)) + array.itemsize)


def _has_foreign_base(array: NumpyArray) -> bool:
    """Return whether the memory is a writeable buffer, or was imported by `np.from_dlpack`."""
    base = array.base
    if isinstance(base, _BUFFER_CLASSES):
        return array.flags.writeable
    return type(base).__name__ == "PyCapsule" and "dltensor" in repr(base)


class _AliasSearch:
    #: The `time.monotonic()` from which an amortized search may be complete again.
    next_amortized_time = 0.0

    def __init__(self, arrays: Iterable[NumpyArray]) -> None:
        #: By `id`.
        self.arrays: dict[int, NumpyArray] = {}
        #: By the address of the `c10::StorageImpl`.
        self.tensors: dict[int, Any] = {}
        self.memoryviews: list[memoryview] = []
        #: Every tensor that the last search has seen, in any memory.
        self.seen_tensors: list[Any] = []
        self._address_ranges = [get_address_range(self._add_array(array)) for array in arrays]

    def _add_array(self, array: NumpyArray) -> NumpyArray:
        """Add `array` and its bases, and return the last of them that is a NumPy array."""
        bases = list_array_bases(array)
        self.arrays.update(zip(map(id, bases), bases, strict=True))
        return bases[-1]

    def _contains_address(self, address: int) -> bool:
        return any(address in addresses for addresses in self._address_ranges)

    def _add_tensors(self, tensors: list[Any]) -> list[int]:
        """Add the tensors in the arrays' memory. Return the `id` of each storage's source array."""
        torch, self.tensors, source_ids = sys.modules["torch"], {}, []
        with torch._C.DisableTorchFunction():
            for tensor in tensors:
                if self._contains_address(get_storage_range(tensor).start):
                    self.tensors.setdefault(tensor.untyped_storage()._cdata, tensor)
            for tensor in self.tensors.values():
                # Before torch 2.10, the Python object may be owned by a tensor that only C++ holds.
                getattr(tensor, "_fix_weakref", bool)()
                if (source := find_source_array(tensor.untyped_storage())) is not None:
                    self._add_array(source)
                    source_ids.append(id(source))
        return source_ids

    def _search_from(
        self, roots: list[Any], shared_variables: list[Any], max_visit_count: int | None
    ) -> Counter[int]:
        """Add the aliases that are found, and return a lower bound of each array's references."""
        tensor_classes = (torch.Tensor,) if (torch := sys.modules.get("torch")) else ()
        known_aliases = [*self.arrays.values(), *_searched_aliases.values()]
        matches = search_heap(
            (*roots, *shared_variables, *known_aliases),
            tuple((addresses.start, addresses.stop) for addresses in self._address_ranges),
            (NativeReferences, np.flatiter, memoryview, *_SCOPE_CLASSES, *tensor_classes),
            _SKIPPED_CLASSES if max_visit_count else (),
            max_visit_count,
        )
        counts = Counter(map(id, matches))
        counts.subtract(map(id, known_aliases))
        scopes, tensors, self.memoryviews = [], [], []
        for value in matches:
            value_class = type(value)
            if issubclass(value_class, _SCOPE_CLASSES):
                scopes.append(value)
            elif issubclass(value_class, tensor_classes):
                tensors.append(value)
            elif value_class is NativeReferences:
                counts.update(value.counts)
            elif value_class is memoryview:
                if self._contains_address(get_memoryview_address(value)):
                    self.memoryviews.append(value)
            elif value_class is np.flatiter:
                if self._contains_address(get_address_range(value.base).start):
                    self._add_array(value.base)
            elif id(value) not in self.arrays:
                self._add_array(value)
        # A frame's variable may also have been reached through its cell or its generator.
        counts -= Counter(map(id, shared_variables)) & Counter(map(id, gc.get_referents(*scopes)))
        self.seen_tensors = tensors
        counts.update(self._add_tensors(tensors) if tensors and self.arrays else ())
        return counts

    def _run_short_search(self, max_visit_count: int, includes_libraries: bool) -> dict[int, int]:
        """Return the number of references that were not seen, for each `id` that has any."""
        frames = iterate_frames(sys._getframe(), globals(), includes_libraries=includes_libraries)
        counts = self._search_from(*list_roots(frames), max_visit_count)
        # `arrays`, the argument of `getrefcount` and a write lock hold references too.
        unseen_counts = {
            key: sys.getrefcount(self.arrays[key]) - 2 - is_guarded(key) - counts[key]
            for key in self.arrays
        }
        return {key: count for key, count in unseen_counts.items() if count > 0}

    def _run_complete_search(self) -> None:
        stacks = (iterate_frames(frame, globals()) for frame in sys._current_frames().values())
        roots, shared_variables = list_roots(itertools.chain.from_iterable(stacks))
        tracked_objects = gc.get_objects()
        try:
            # `sys.modules` leads to the objects that `gc.freeze` has hidden.
            self._search_from([*roots, sys.modules, tracked_objects], shared_variables, None)
        finally:
            # The list can contain this frame. That cycle would keep every object alive.
            tracked_objects.clear()

    def _shares_references(self) -> bool:
        """Return whether an alias may exist that holds no reference of its own to an array."""
        return bool(self.memoryviews) or any(map(_has_foreign_base, self.arrays.values()))

    def _record_complete_search(self) -> None:
        for alias in (*self.arrays.values(), *self.tensors.values(), *self.memoryviews):
            _searched_aliases[id(alias)] = alias
        del alias
        unseen_counts = self._run_short_search(*_SHORT_SEARCHES[-1])
        for key in self.arrays:
            if key not in _unseen_counts:
                weakref.finalize(self.arrays[key], _unseen_counts.pop, key, None).atexit = False
            _unseen_counts.setdefault(key, set()).add(unseen_counts.get(key, 0))

    def run_searches(self, effort: SearchEffort) -> bool:
        """Return whether every alias has been found."""
        for options in _SHORT_SEARCHES:
            unseen_counts = self._run_short_search(*options)
            if not unseen_counts and not self._shares_references():
                break
        if all(count in _unseen_counts.get(key, ()) for key, count in unseen_counts.items()):
            return True
        is_complete = self._try_complete_search(effort)
        if is_complete:
            self._record_complete_search()
        return is_complete

    def _try_complete_search(self, effort: SearchEffort) -> bool:
        start_time = time.monotonic()
        if effort == "amortized" and start_time < self.next_amortized_time:
            return False
        self._run_complete_search()
        duration = time.monotonic() - start_time
        _AliasSearch.next_amortized_time = start_time + duration / _MAX_AMORTIZED_TIME_SHARE
        return True

    def iterate_tensor_searches(self, effort: SearchEffort) -> Iterator[list[Any]]:
        """Yield the tensors that each of ever longer searches sees."""
        for options in _SHORT_SEARCHES:
            self._run_short_search(*options)
            yield self.seen_tensors
        if self._try_complete_search(effort):
            yield self.seen_tensors


def search_tensors(effort: SearchEffort) -> Iterator[list[Any]]:
    """Yield the torch tensors that each of ever longer searches finds."""
    return _AliasSearch([]).iterate_tensor_searches(effort)


def find_aliases(arrays: Iterable[NumpyArray], effort: SearchEffort = "complete") -> Aliases:
    """Return the Python objects that share the memory of `arrays`.

    If the short searches are inconclusive, `effort` decides whether the whole heap is searched.
    """
    search = _AliasSearch(arrays)
    is_complete = search.run_searches(effort)
    arrays, tensors = list(search.arrays.values()), list(search.tensors.values())
    return Aliases(arrays, tensors, search.memoryviews, is_complete)
