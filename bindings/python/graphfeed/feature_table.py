"""A host feature table with a GPU cache of its most frequently accessed rows."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from ._arrays import as_numeric_array, as_table, check_node_order, has_non_dlpack_dtype, to_builtin
from ._borrowing import borrow_array
from ._frameworks import infer_context
from ._native import call_function, lookup_function
from ._shared_guard import SharedGuard
from ._table_locks import TableLocks
from .errors import BadTypeError
from .graph import Graph
from .quantization import QuantizedTable
from .tensor import BaseArray
from .typing import ArrayLike, DeviceLike

_CREATE_FEATURE_TABLE = lookup_function("rows._CAPI_CreateFeatureTable")
_DESCRIBE_FEATURE_TABLE = lookup_function("rows._CAPI_DescribeFeatureTable")


class FeatureTable(BaseArray):
    """A pinned host table with a cache of some of its rows on a GPU.

    `gather`, `scatter`, `spmm` and the loaders accept it instead of an array. Without a GPU, the
    cache is empty and gathers run on the CPU. The first use loads the cache. From then on, a NumPy
    `table` is read-only except through `scatter`.

    Args:
        table: The host array or `QuantizedTable`, which is borrowed and not copied.
        cache_bytes: The size limit of the cache. It must be a whole number.
        rows: The indices of the rows to cache, in order of priority.
        graph: Without `rows`, the cache holds this graph's nodes of highest out-degree.
        seeds, fanouts: With `graph`, the cache holds the nodes that occur most often in batches
            that are sampled with these arguments.
        device: The GPU of the cache.
        look_ahead: The number of batches, up to 16, that a loader samples ahead so that the cache
            can keep their rows in place of the initial ones. 0 keeps the cache static. None looks
            6 batches ahead if the batches are large enough for that to save time.

    Raises:
        BadTypeError: `table` is not an array, or has a dtype that GPU arrays lack.
        BadValueError: Only part of the table fits, and neither `rows` nor `graph` is passed.
        OutOfRangeError: A value of `rows` is out of range.

    Example:
        >>> import graphfeed as gf
        >>> import numpy as np
        >>> table = gf.FeatureTable(np.eye(3, dtype=np.float32), cache_bytes=12, rows=[2])
        >>> gf.gather(table, [2]).tolist()
        [[0.0, 0.0, 1.0]]
    """

    __slots__ = ("_context", "_table_locks", "_write_guards")

    def __init__(
        self,
        table: ArrayLike | QuantizedTable,
        cache_bytes: int | float,
        *,
        rows: ArrayLike | None = None,
        graph: Graph | None = None,
        seeds: ArrayLike | None = None,
        fanouts: Sequence[int] | None = None,
        device: DeviceLike | None = None,
        look_ahead: int | None = None,
    ) -> None:
        check_node_order(table, "table")
        array = as_table(table, "table")
        if has_non_dlpack_dtype(array):
            raise BadTypeError(
                f"table has dtype {array.dtype}, which no GPU array has; convert it first"
            )
        options = {
            "rows": as_numeric_array(rows, "rows"),
            "graph": graph,
            "seeds": as_numeric_array(seeds, "seeds"),
            "fanouts": to_builtin(fanouts),
            "look_ahead": to_builtin(look_ahead),
            "device": None if device is None else str(device),
        }
        if isinstance(cache_bytes, float) and cache_bytes.is_integer():
            cache_bytes = int(cache_bytes)
        if not hasattr(array, "__dlpack__") and not isinstance(array, QuantizedTable):
            raise BadTypeError(f"table must be an array, got {type(array).__name__}")
        borrowed, native_table = borrow_array(array, "table")
        self._borrowed = borrowed
        if cache_bytes and (cause := borrowed and borrowed.describe_untracked_writes()):
            warnings.warn(f"no rows are cached, because table {cause}", stacklevel=2)
            cache_bytes = 0
        self._unchecked_handle = infer_context((rows, seeds, graph, array)).call_function(
            _CREATE_FEATURE_TABLE, native_table, cache_bytes, options
        )
        metadata = call_function(_DESCRIBE_FEATURE_TABLE, self._unchecked_handle)
        self._context = infer_context((array,)).with_device(metadata["device"])
        self._table_locks = None
        if borrowed and metadata["cached_rows"]:
            self._table_locks = TableLocks([borrowed])
        self._write_guards: list[SharedGuard] = []

    @property
    def _handle(self) -> Any:
        # The first use loads the cache. A search for aliases in the constructor would be slow,
        # because it cannot see the references of the constructor's call.
        if (locks := self._table_locks) is not None and not self._write_guards:
            self._write_guards = locks.lock_writes()
        handle, tracker = super()._handle, self._borrowed and self._borrowed.storage_tracker
        if locks is not None and tracker and tracker.watch and tracker.watch.is_volatile:
            warnings.warn(
                "a FeatureTable's tensor is held by something that may write it, such as a "
                "numpy(), a DLPack export or an autograd graph, so the cache is not reused; delete "
                "that holder, or make it from a clone()",
                stacklevel=1,
            )
        return handle

    def _get_metadata(self, key: str) -> Any:
        return call_function(_DESCRIBE_FEATURE_TABLE, self._handle)[key]

    @property
    def cached_rows(self) -> int:
        """The number of rows in the cache."""
        return int(self._get_metadata("cached_rows"))

    @property
    def hits(self) -> int:
        """The number of rows that gathers have read from the cache."""
        return int(self._get_metadata("hits"))

    @property
    def misses(self) -> int:
        """The number of rows that gathers have read from host memory."""
        return int(self._get_metadata("misses"))

    def reset_counts(self) -> None:
        """Set `hits` and `misses` to 0."""
        call_function(_DESCRIBE_FEATURE_TABLE, self._handle, {"reset": True})

    def __reduce__(self) -> tuple[Any, ...]:
        raise BadTypeError("a FeatureTable cannot be pickled; make one in each process")

    def __repr__(self) -> str:
        metadata = call_function(_DESCRIBE_FEATURE_TABLE, self._handle)
        return f"FeatureTable({', '.join(f'{key}={value}' for key, value in metadata.items())})"
