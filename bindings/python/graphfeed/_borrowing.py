"""Arrays whose memory the library keeps using after the call that passed them has returned."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from typing import Any

import numpy as np

from . import config
from ._alias_count import AliasCounter
from ._alias_search import NativeReferences
from ._alias_watches import AliasWatches
from ._arrays import has_non_dlpack_dtype, is_torch_tensor
from ._external_writes import ExternalWriters, find_external_writers
from ._frameworks import GRAPHFEED, TENSOR_CONTEXT, ArrayContext, DeviceObject, infer_context
from ._native import call_function, lookup_function
from ._storage_guard import guard_allocation
from ._storage_layout import get_tensor_layout, get_tensor_position, view_storage_bytes
from ._storage_probe import can_probe_storages
from ._storage_source import find_source_array
from ._storage_tracker import StorageTracker, track_storage
from ._write_lock import bypass_write_lock, iterate_bases, list_array_bases
from .errors import BadValueError, Error

_BORROW = lookup_function("tensor._CAPI_Borrow")
_ECHO = lookup_function("registry._CAPI_Echo")
_IS_READ_ONLY = lookup_function("tensor._CAPI_IsReadOnlyMapping")
_NOTIFY_WRITE = lookup_function("rows._CAPI_NotifyWrite")


def _import_array(context: ArrayContext, array: Any, name: str) -> Any:
    """Return `array` as a `Tensor`. Errors name the parameter `name`."""
    try:
        return context.call_function(_ECHO, array)
    except Error as error:
        raise type(error)(str(error).replace("value", name, 1)) from error.__cause__


class BorrowedArray:
    """Keeps an array's memory valid, and detects writes and reallocation by its owner.

    Attributes:
        name: The parameter name, for error messages.
        native_tensor: The `graphfeed.Tensor` to pass to the library instead of the array.
        torch_tensor: The torch tensor that owns the memory, or None.
        alias_counter: Set for a torch tensor.
        storage_tracker: Set for a torch table.
        alias_watches: For the other torch storages in the memory of `source_array`.
        external_writers: A torch that has no probes counts as one.
        source_array: The borrowed NumPy array, or that from which a torch table was made. None if
            there is none, or if no alias can write it.
    """

    __slots__ = (
        "_alias_version",
        "_layout",
        "_native_references",
        "_numpy_bases",
        "_version",
        "alias_counter",
        "alias_watches",
        "external_writers",
        "name",
        "native_tensor",
        "source_array",
        "storage_tracker",
        "torch_tensor",
    )

    def __init__(self, array: Any, name: str, *, is_table: bool = False) -> None:
        self.name = name
        self._numpy_bases = list_array_bases(array)
        self.torch_tensor: Any = next(filter(is_torch_tensor, iterate_bases(array)), None)
        self.storage_tracker: StorageTracker | None = None
        self.source_array: Any = None
        initial_counts = list(map(sys.getrefcount, self._numpy_bases))
        self.native_tensor: Any = (
            self._borrow_memory(array, None)
            if self.torch_tensor is None
            else self._borrow_torch_memory(array, is_table=is_table)
        )
        counts = map(operator.sub, map(sys.getrefcount, self._numpy_bases), initial_counts)
        self._native_references = NativeReferences(
            dict(zip(map(id, self._numpy_bases), counts, strict=True))
        )
        storage = self.storage_tracker and self.torch_tensor.untyped_storage()
        if self._numpy_bases:
            self.source_array = self._numpy_bases[0]
        elif storage is not None:
            self.source_array = find_source_array(storage)
        self.alias_watches = AliasWatches(None if storage is None else storage._cdata)
        self.external_writers = ExternalWriters()
        if self.storage_tracker is not None and not can_probe_storages():
            self.external_writers = ExternalWriters(is_shared=True)
        elif is_table:
            self.external_writers = find_external_writers(
                array, self.torch_tensor, self.native_tensor
            )
        if self.external_writers.file_watch and call_function(_IS_READ_ONLY, self.native_tensor):
            self.source_array = None

    @property
    def is_shared(self) -> bool:
        """Whether the table can be written without a trace, unless the user has ruled that out."""
        return self.external_writers.is_shared and not config.get("rows.cache_shared")

    def _borrow_torch_memory(self, array: Any, *, is_table: bool) -> Any:
        tensor = self.torch_tensor
        # The library can own a callable, and frees this one together with its aliases.
        owner = functools.partial(bool, guard_allocation(tensor.untyped_storage()))
        self._layout = get_tensor_layout(tensor)
        # An inference tensor has no version counter.
        self._version = None if tensor.is_inference() else tensor._version
        # It keeps the Python object of the tensor's base alive, which the counts assume.
        self.alias_counter = counter = AliasCounter(tensor)
        tracker = self.storage_tracker = track_storage(tensor) if is_table else None
        with contextlib.nullcontext() if tracker is None else tracker.ignore_accesses():
            initial_count = counter.count_aliases()
            native_tensor = self._borrow_memory(array, owner)
            counter.exempt_aliases(counter.count_aliases() - initial_count, owner)
        self._alias_version = 0 if tracker is None else tracker.poll_version()
        return native_tensor

    def _borrow_memory(self, array: Any, owner: Any) -> Any:
        """Return a `Tensor` over `array`, which keeps `owner` alive."""
        # An export of the tensor itself would look like that of a DLPack consumer, which can write.
        array = array.detach() if array is self.torch_tensor else bypass_write_lock(array)
        # The calls use the stream of the array's framework, but return a `Tensor`.
        framework, gpu_index = infer_context((array,))
        context = ArrayContext(
            framework._replace(result_converter=GRAPHFEED.result_converter), gpu_index
        )
        allocation = imported = _import_array(context, array, self.name)
        if self.torch_tensor is not None:
            allocation = view_storage_bytes(self.torch_tensor.untyped_storage())
        elif len(self._numpy_bases) > 1 and self._can_borrow_root_base(array):
            allocation = self._numpy_bases[-1].reshape(-1, order="A").view(np.uint8)
        return context.call_function(_BORROW, imported, allocation, owner)

    def _can_borrow_root_base(self, array: np.ndarray[Any, Any]) -> bool:
        """Return whether the root base is contiguous, and the packer does not copy `array`."""
        base = self._numpy_bases[-1]
        is_copied = has_non_dlpack_dtype(array) and array.dtype.kind in "iufc"
        return bool(base.flags.forc and not base.dtype.hasobject and not is_copied)

    def describe_untracked_writes(self) -> str | None:
        """Return the cause and its remedy, if every poll reports a write."""
        if self.is_shared:
            return (
                "is in shared memory or a writable file or buffer, or is from a torch before 2.4, "
                "so writes to it cannot be detected; if it is constant, call "
                "gf.config.set('rows.cache_shared', True) first"
            )
        tracker = self.storage_tracker
        if tracker and (self.torch_tensor.requires_grad or tracker.counter.has_aliases()):
            return (
                "requires a gradient, or shares its memory with a detach(), .data or .numpy(), so "
                "writes to it cannot be detected; pass its detach().clone()"
            )
        return None

    def get_source_view(self) -> np.ndarray[Any, Any] | None:
        """Return a view that the write lock covers, if the library uses a NumPy array in place."""
        if not self._numpy_bases or has_non_dlpack_dtype(self._numpy_bases[0]):
            return None
        self.check_not_moved()
        return np.asarray(self._numpy_bases[0]).view()

    def create_export(self) -> Any:
        """Return a `Tensor` over the table, which locks and watches treat as any other alias."""
        if (view := self.get_source_view()) is not None:
            return TENSOR_CONTEXT.call_function(_ECHO, view)
        if self.storage_tracker is None or not self.torch_tensor.is_cpu:
            return self.native_tensor
        self.check_not_moved()
        alias = self.torch_tensor.detach()
        owner = functools.partial(bool, (alias, self.native_tensor))
        export = TENSOR_CONTEXT.call_function(
            _BORROW, self.native_tensor, self.native_tensor, owner
        )
        # This tells a watch that a writable pointer has been handed out.
        alias.data_ptr()
        return export

    def notify_write(self) -> None:
        call_function(_NOTIFY_WRITE, self.native_tensor)

    def poll_changes(self) -> bool:
        """Notify the library of any write. Return whether the array's address or layout changed."""
        watches, (may_be_shared, file_watch) = self.alias_watches, self.external_writers
        if (
            (watches.needs_polls and watches.poll_write(self.source_array))
            or (may_be_shared and self.is_shared)
            or (file_watch is not None and file_watch.is_modified())
        ):
            self.notify_write()
        tensor = self.torch_tensor
        if tensor is None:
            return False
        if get_tensor_position(tensor) != self._layout[0]:
            return True
        version = None if self._version is None else tensor._version
        is_modified = version != self._version or tensor.requires_grad
        if (is_modified or version is None) and get_tensor_layout(tensor) != self._layout:
            return True
        if is_modified:
            self._version = version
            self.notify_write()
        if (tracker := self.storage_tracker) is not None:
            previous_version, self._alias_version = self._alias_version, tracker.poll_version()
            if self._alias_version != previous_version:
                self.notify_write()
        return False

    def check_not_moved(self) -> None:
        if self.poll_changes():
            raise BadValueError(
                f"{self.name} has moved to other memory or changed its layout since it was "
                "borrowed, by share_memory_(), resize_(), t_() or being sent to another process; "
                "make the Tensor or FeatureTable again"
            )

    def record_library_write(self) -> None:
        """Increment torch's version counter after a write by the library, which needs no notice."""
        if self.torch_tensor is not None and self._version is not None:
            tracker = self.storage_tracker
            with contextlib.nullcontext() if tracker is None else tracker.ignore_accesses():
                sys.modules["torch"].autograd.graph.increment_version(self.torch_tensor)
            self._version = self.torch_tensor._version


class Borrower(DeviceObject):
    """A library object over borrowed memory. Reading `_handle` raises if the array has moved."""

    __slots__ = ("_borrowed", "_unchecked_handle")
    #: None if the library owns the memory.
    _borrowed: BorrowedArray | None
    _unchecked_handle: Any

    @property
    def _handle(self) -> Any:
        if self._borrowed is not None:
            self._borrowed.check_not_moved()
        return self._unchecked_handle

    def _get_source_tensor(self) -> Any:
        """Return the torch tensor whose memory this object uses, or None."""
        return self._borrowed and self._borrowed.torch_tensor


def borrow_array(array: Any, name: str) -> tuple[BorrowedArray | None, Borrower]:
    """Return the borrow of `array`, and the object to pass to the library instead of `array`.

    A `Tensor` or a `FeatureTable` shares its existing borrow.
    """
    if isinstance(array, Borrower):
        return array._borrowed, array
    borrowed = BorrowedArray(array, name, is_table=True)
    return borrowed, borrowed.native_tensor
