"""Recognizes a table that can be written without going through any array or tensor of its own."""

from __future__ import annotations

import mmap
import sys
from typing import Any, NamedTuple

import numpy as np

from ._file_watch import DESCRIBE_MAPPING, FileWatch
from ._native import call_function
from ._storage_source import find_storage_source
from ._write_lock import iterate_bases

#: The references to a private buffer: its export, a list and the argument of `getrefcount`.
_PRIVATE_REFERENCE_COUNT = 3


def _list_owners(source: Any) -> list[Any]:
    """Return the chain of arrays and memoryviews from `source` to the owner of their memory."""
    owners = list(iterate_bases(source))
    is_memoryview = bool(owners) and isinstance(owners[-1], memoryview)
    return owners + _list_owners(owners[-1].obj) if is_memoryview else owners


class ExternalWriters(NamedTuple):
    """What else can write a table's memory."""

    #: Whether another process or the holder of a buffer can do so without a trace.
    is_shared: bool = False
    #: Set for any other mapped file.
    file_watch: FileWatch | None = None


def _is_held_buffer(owners: list[Any]) -> bool:
    """Return whether the program holds the last of `owners`, and can write through it."""
    owner_class = type(owners[-1])
    if issubclass(owner_class, mmap.mmap):
        is_private = any(isinstance(owner, np.memmap) and owner.mode == "c" for owner in owners)
        return not is_private and not memoryview(owners[-1]).readonly
    is_mutable = hasattr(owner_class, "__setitem__") and not hasattr(owner_class, "__dlpack__")
    is_stream_buffer = owner_class.__module__ == "_io"
    return is_stream_buffer or (
        is_mutable and sys.getrefcount(owners[-1]) > _PRIVATE_REFERENCE_COUNT
    )


def find_external_writers(array: Any, torch_tensor: Any, native_tensor: Any) -> ExternalWriters:
    """`torch_tensor` owns the memory of `array`, or is None. `native_tensor` is the same table."""
    if torch_tensor is None:
        owners = _list_owners(array)
    else:
        storage = torch_tensor.untyped_storage()
        # A resizable storage is from one of torch's allocators, unless it is shared.
        if not torch_tensor.is_cpu or (storage.resizable() and not storage.is_shared()):
            return ExternalWriters()
        owners = _list_owners(find_storage_source(storage)) or [None]
    if isinstance(owners[-1], np.ndarray):
        return ExternalWriters()
    if _is_held_buffer(owners):
        return ExternalWriters(is_shared=True)
    mapping = call_function(DESCRIBE_MAPPING, native_tensor)
    if mapping is None or mapping["is_shared"]:
        return ExternalWriters(is_shared=mapping is not None)
    return ExternalWriters(file_watch=FileWatch(native_tensor, mapping["path"]))
