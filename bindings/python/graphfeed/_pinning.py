"""Pins host arrays of each framework in place."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ._arrays import has_non_dlpack_dtype, is_torch_tensor, view_as_bytes
from ._borrowing import BorrowedArray
from ._frameworks import NUMPY_CONTEXT, TENSOR_CONTEXT, infer_context
from ._grad_mode import needs_grad
from ._native import lookup_function
from ._write_lock import bypass_write_lock, is_write_locked, iterate_bases, set_writeable

_PIN = lookup_function("rows._CAPI_Pin")


class _PinnedViewBase:
    """The `base` of a pinned NumPy view. It keeps the pin alive, and links to the source array."""

    def __init__(self, borrowed: BorrowedArray, source: np.ndarray[Any, Any]) -> None:
        self._pinned_view = NUMPY_CONTEXT.call_function(_PIN, borrowed.native_tensor)
        self.__array_interface__ = self._pinned_view.__array_interface__
        # `borrowed` tells `find_aliases` of the pin's references to `source`.
        self._borrowed, self.base = borrowed, source


def is_pinned(array: Any) -> bool:
    """Return whether `array` is a view from `pin_array`, or of memory that torch finds pinned."""
    return any(
        isinstance(base, _PinnedViewBase) or (is_torch_tensor(base) and base.is_pinned())
        for base in iterate_bases(array)
    )


def pin_array(source: Any) -> Any:
    """Return a view of the host array `source` that keeps its memory pinned."""
    if isinstance(source, np.ndarray):
        view = bypass_write_lock(source)
        view = view_as_bytes(view) if has_non_dlpack_dtype(view) else view
        pinned_array: Any = np.asarray(_PinnedViewBase(BorrowedArray(view, "array"), source))
        pinned_array = pinned_array.view(source.dtype)
        if is_write_locked(source):
            set_writeable(pinned_array, is_writeable=False)
        return pinned_array
    if is_torch_tensor(source):
        borrowed = BorrowedArray(source, "array", is_table=True)
        # Unlike a DLPack import, an alias shares the storage and the version counter of `source`.
        is_differentiable = source.requires_grad or needs_grad(source)
        alias = source.view_as(source) if is_differentiable else source.detach()
        if not is_differentiable:
            borrowed.alias_counter.exempt_alias_and_views(alias)
        pinned = TENSOR_CONTEXT.call_function(_PIN, borrowed.native_tensor)
        # The finalizer holds its arguments for as long as `alias` is alive.
        weakref.finalize(alias, lambda *_: None, pinned, borrowed).atexit = False
        return alias
    return infer_context((source,)).call_function(_PIN, source)
