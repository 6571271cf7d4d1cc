"""Gives NumPy callers a graph's arrays in a form through which the graph cannot be changed.

A read-only view would not do, because `torch.from_numpy` and `np.add.at` ignore that flag.
"""

from __future__ import annotations

from typing import Any

from ._frameworks import NUMPY_CONTEXT
from ._native import call_function, lookup_function

_COPY_TENSOR = lookup_function("tensor._CAPI_Copy")
_CREATE_WRITE_WATCH = lookup_function("rows._CAPI_CreateWriteWatch")
_ECHO = lookup_function("registry._CAPI_Echo")
_IS_READ_ONLY_MAPPING = lookup_function("tensor._CAPI_IsReadOnlyMapping")
_POLL_VERSION = lookup_function("rows._CAPI_PollVersion")

#: The first copies are not kept, so that an occasional read does not double the graph's memory.
_TRANSIENT_COPY_COUNT = 2


class ArrayExporter:
    """Returns read-only copies of a host tensor, or views if it is borrowed or a read-only file."""

    def __init__(self, tensor: Any, *, is_borrowed: bool) -> None:
        self._tensor, self._copy_count = tensor, 0
        self._needs_copy = not is_borrowed and not call_function(_IS_READ_ONLY_MAPPING, tensor)
        #: The copy that is kept and its write watch, so that indexing in a loop copies nothing.
        self._cached: tuple[Any, Any] | None = None

    def export_array(self) -> Any:
        if not self._needs_copy:
            return NUMPY_CONTEXT.call_function(_ECHO, self._tensor)
        if self._cached is not None and not call_function(_POLL_VERSION, self._cached[1]):
            return self._cached[0].view()
        array = NUMPY_CONTEXT.call_function(_COPY_TENSOR, self._tensor)
        array.flags.writeable = False
        self._copy_count += 1
        if self._copy_count > _TRANSIENT_COPY_COUNT:
            self._cached = array, call_function(_CREATE_WRITE_WATCH, array)
        return array.view()
