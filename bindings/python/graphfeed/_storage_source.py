"""Finds the NumPy array or the buffer from which a torch storage was created."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ._storage_guard import get_deleter_and_context
from ._storage_layout import read_word

#: The indices of `manager_ctx` among the words of `DLManagedTensorVersioned` and `DLManagedTensor`.
_MANAGER_CONTEXT_INDICES = (1, 6)


class _FunctionContext(ctypes.Structure):
    """`c10::InefficientStdFunctionContext`, whose `std::function` has captured one pointer."""

    _fields_ = tuple(
        (name, ctypes.c_size_t) for name in ("data", "captured", "unused", "manager", "invoker")
    )


class _ManagedTensorLayout(NamedTuple):
    """Recognizes a DLPack export of NumPy, whose `manager_ctx` is the array."""

    context_index: int
    deleter: int


def _create_imported_tensors(array: np.ndarray[Any, Any]) -> Iterator[tuple[Any, bool]]:
    """Yield a tensor of `array` from each importer, and whether that goes through DLPack."""
    torch = sys.modules["torch"]
    yield torch.frombuffer(array, dtype=torch.uint8), False
    yield torch.from_dlpack(array), True
    yield torch.from_dlpack(array.__dlpack__()), True
    # This fails if torch was built for another major version of NumPy.
    with contextlib.suppress(RuntimeError):
        yield torch.from_numpy(array), False


@functools.cache
def _probe_importers() -> dict[int, dict[int, _ManagedTensorLayout | None]]:
    """Return what importers capture, by deleter and invoker: an export, or None for the source.

    An importer of unknown layout is omitted.
    """
    array = np.empty(1)
    importers: dict[int, dict[int, _ManagedTensorLayout | None]] = {}
    for tensor, uses_dlpack in _create_imported_tensors(array):
        deleter, context_address = get_deleter_and_context(tensor.untyped_storage())
        context = _FunctionContext.from_address(context_address)
        if context.data != array.ctypes.data:
            continue
        if context.captured == id(array):
            importers.setdefault(deleter, {})[context.invoker] = None
        for index in _MANAGER_CONTEXT_INDICES if uses_dlpack else ():
            if read_word(context.captured, index) == id(array):
                layout = _ManagedTensorLayout(index, read_word(context.captured, index + 1))
                importers.setdefault(deleter, {})[context.invoker] = layout
    return importers


def find_storage_source(storage: Any) -> Any:
    """Return the object that owns the memory of `storage`, or None if it is not a Python object."""
    deleter, context_address = get_deleter_and_context(storage)
    layouts = _probe_importers().get(deleter)
    if layouts is None or not context_address:
        return None
    context = _FunctionContext.from_address(context_address)
    if context.invoker not in layouts:
        return None
    address, layout = context.captured, layouts[context.invoker]
    if layout is not None:
        if read_word(address, layout.context_index + 1) != layout.deleter:
            return None
        address = read_word(address, layout.context_index)
    return ctypes.cast(address, ctypes.py_object).value


def find_source_array(storage: Any) -> np.ndarray[Any, Any] | None:
    """Return `find_storage_source(storage)` if that is a NumPy array."""
    source = find_storage_source(storage)
    return source if isinstance(source, np.ndarray) else None
