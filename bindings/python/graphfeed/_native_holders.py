"""Counts the references to a torch storage that native code holds, possibly with a pointer.

A DLPack consumer or a pending collective holds a tensor or a view of it. The reference counts
cannot tell that from a view in a Python variable, so the latter are searched for.
"""

from __future__ import annotations

import sys
from typing import Any

from ._alias_count import AliasCounter, view_reference_count
from ._alias_search import SearchEffort, search_tensors


def _count_python_views(base: Any, tensors: list[Any]) -> int:
    """Return the number of views of `base` among `tensors` that only their Python object holds."""
    with sys.modules["torch"]._C.DisableTorchFunction():
        views = {id(tensor): tensor for tensor in tensors if tensor._base is base}
        return sum(view_reference_count(view).value == 1 for view in views.values())


def count_native_holders(tensor: Any, counter: AliasCounter, effort: SearchEffort) -> int:
    """Return an upper bound, given the `counter` of `tensor`. Other aliases must not exist."""
    base = tensor if tensor._base is None else tensor._base
    base_holder_count = max(0, -counter.count_aliases())
    view_count = view_reference_count(base).value - 1 - base_holder_count
    known_count, searches = _count_python_views(base, [tensor]), search_tensors(effort)
    while known_count < view_count and (tensors := next(searches, None)) is not None:
        known_count = _count_python_views(base, [tensor, *tensors])
    return base_holder_count + max(0, view_count - known_count)
