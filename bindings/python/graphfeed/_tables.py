"""The table arguments of loaders and of `ShardedTable`."""

from __future__ import annotations

from typing import Any, Protocol

from ._arrays import as_table, has_non_dlpack_dtype, is_torch_tensor
from .errors import BadTypeError
from .typing import ArrayLike


class SupportsPeerGather(Protocol):
    """A `graphfeed.distributed.ShardedTable`, described without importing torch."""

    def gather_with_peers(self, index: ArrayLike) -> Any: ...


def is_sharded_table(table: Any) -> bool:
    return hasattr(table, "gather_with_peers")


def is_sharded_graph(graph: Any) -> bool:
    return hasattr(graph, "_connect_loader")


def is_embedding(table: Any) -> bool:
    """Return whether `table` is a `graphfeed.nn.Embedding`, without importing torch."""
    return hasattr(table, "_attach_gradient")


def convert_table(table: Any, name: str) -> Any:
    """Return `table` with a dtype that GPU arrays have. A byte-swapped table is copied."""
    if hasattr(table, "named_parameters"):
        raise BadTypeError(
            f"{name} is a torch module of class {type(table).__name__}; pass an array, or to a "
            "loader a graphfeed.nn.Embedding"
        )
    if is_torch_tensor(table) and str(table.layout) != "torch.strided":
        raise BadTypeError(f"{name} has layout {table.layout}; convert it with to_dense()")
    table = as_table(table, name)
    if has_non_dlpack_dtype(table):
        if table.dtype.kind not in "iufc":
            raise BadTypeError(
                f"{name} has dtype {table.dtype}, which no GPU array has; convert it first"
            )
        return table.astype(table.dtype.newbyteorder("="))
    return table
