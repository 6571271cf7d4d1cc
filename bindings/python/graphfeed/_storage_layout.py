"""Reads the fields of a torch storage that torch does not expose."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

from .errors import ExecutionError

POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)


def read_word(address: int, index: int = 0) -> int:
    """Return the pointer-sized word at `index` of the array at `address`."""
    return ctypes.c_size_t.from_address(address + index * POINTER_BYTES).value


class DataPtr(ctypes.Structure):
    """The first fields of `c10::DataPtr`. It is freed by `deleter(context)`, unless NULL."""

    _fields_ = tuple((name, ctypes.c_size_t) for name in ("data", "deleter", "context"))


@functools.cache
def _find_data_ptr_offset() -> int:
    """Return the offset of the `DataPtr` in `c10::StorageImpl`."""
    torch = sys.modules["torch"]
    storage = torch.UntypedStorage(1, device="cpu")
    for offset in range(POINTER_BYTES, 5 * POINTER_BYTES, POINTER_BYTES):
        # The CPU allocator sets `context` to the address of the data.
        candidate = DataPtr.from_address(storage._cdata + offset)
        if candidate.data == candidate.context == storage.data_ptr():
            return offset
    raise ExecutionError(
        f"torch {torch.__version__} has a storage layout that graphfeed does not support"
    )


def view_data_ptr(storage: Any) -> DataPtr:
    """Return the storage's live `DataPtr`, which is valid while `storage` is alive."""
    return DataPtr.from_address(storage._cdata + _find_data_ptr_offset())


@functools.cache
def get_address_reader() -> Callable[[Any], int]:
    """Return a builtin that gives the address of a tensor's storage.

    Unlike `data_ptr()`, it requests no writable pointer, which a probe would report as a write.
    Before torch 2.3, which lacks that builtin, it gives the tensor's own address.
    """
    torch = sys.modules["torch"]
    reader: Callable[[Any], int] = getattr(torch._C, "_data_address", torch.Tensor.data_ptr)
    return reader


def get_tensor_position(tensor: Any) -> tuple[int, int]:
    """Return a value that changes whenever `tensor.data_ptr()` does."""
    return get_address_reader()(tensor), tensor.storage_offset()


def get_tensor_layout(tensor: Any) -> tuple[Any, ...]:
    """Return the position, shape, strides and dtype of a torch tensor."""
    return get_tensor_position(tensor), tensor.shape, tensor.stride(), tensor.dtype


def get_storage_range(tensor: Any) -> range:
    """Return the addresses of the storage, or none for a fake, wrapper or sparse tensor."""
    tensor_class = sys.modules["torch"].Tensor
    if type(tensor).__torch_dispatch__ is not tensor_class.__torch_dispatch__:
        return range(0)
    try:
        storage = tensor_class.untyped_storage(tensor)
    except RuntimeError:
        return range(0)
    start = view_data_ptr(storage).data
    return range(start, start and start + storage.nbytes())


def has_overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def view_storage_bytes(storage: Any) -> Any:
    """Return a uint8 tensor that covers the whole torch storage."""
    torch = sys.modules["torch"]
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
