"""A hash set of IDs, for membership tests and edge exclusion."""

from __future__ import annotations

from typing import Any

from ._arrays import as_numeric_array
from ._frameworks import GRAPHFEED, ArrayContext, DeviceObject, infer_context
from ._native import lookup_function
from .typing import Array, ArrayLike

_CREATE_FILTER = lookup_function("utils.filter._CAPI_DGLFilterCreateFromSet")
_LIST_IDS = lookup_function("utils.filter._CAPI_ListIds")
_FIND_INCLUDED = lookup_function("utils.filter._CAPI_DGLFilterFindIncludedIndices")
_FIND_EXCLUDED = lookup_function("utils.filter._CAPI_DGLFilterFindExcludedIndices")


class Filter(DeviceObject):
    """An immutable hash set of IDs, with the interface of `dgl.utils.Filter`.

    Args:
        ids: The members, which may be any int64 values. The set is built on their device.

    Raises:
        BadTypeError: `ids` does not have an integer dtype.

    Example:
        >>> import graphfeed as gf
        >>> id_set = gf.Filter([4, 0, 9])
        >>> id_set.find_included_indices([0, 1, 4]).tolist()
        [0, 2]
        >>> id_set.find_excluded_indices([0, 1, 4]).tolist()
        [1]
    """

    __slots__ = ("_context", "_handle")

    def __init__(self, ids: ArrayLike) -> None:
        ids = as_numeric_array(ids, "ids")
        self._context = infer_context((ids,))
        self._handle = self._context.call_function(_CREATE_FILTER, ids)

    def find_included_indices(self, test: ArrayLike) -> Array:
        """Find the elements of `test` that are in the set.

        Args:
            test: The IDs to look up.

        Returns:
            Their indices in `test`, ascending. They are int32 if `test` is, and otherwise int64.

        Raises:
            BadTypeError: `test` does not have an integer dtype.
        """
        indices: Array = infer_context((test, self)).call_function(
            _FIND_INCLUDED, self._handle, as_numeric_array(test, "test")
        )
        return indices

    def find_excluded_indices(self, test: ArrayLike) -> Array:
        """Find the elements of `test` that are not in the set.

        Args:
            test: The IDs to look up.

        Returns:
            Their indices in `test`, ascending. They are int32 if `test` is, and otherwise int64.

        Raises:
            BadTypeError: `test` does not have an integer dtype.
        """
        indices: Array = infer_context((test, self)).call_function(
            _FIND_EXCLUDED, self._handle, as_numeric_array(test, "test")
        )
        return indices

    def __reduce__(self) -> tuple[Any, ...]:
        context = ArrayContext(GRAPHFEED, self._context.gpu_index)
        return Filter, (context.call_function(_LIST_IDS, self._handle),)
