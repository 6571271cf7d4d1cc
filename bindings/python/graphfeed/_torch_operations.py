"""The operations of `graphfeed.nn`, on torch tensors.

Each is differentiable, and can be compiled and captured. `indices` may be padded past `indptr[-1]`.
The edges are a sampler's, so a GPU does not validate them, which would synchronize its stream.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._operators import (
    ATTENTION,
    EDGE_SOFTMAX,
    ROOT_AGGREGATION,
    SDDMM,
    SPMM,
    Edges,
    Operation,
    Operator,
)
from ._torch_library import TensorOperator, apply_traced
from ._tracing import apply_eagerly, generate_seed, is_traced_by_torch
from .typing import Reduce


def _apply_operation(
    operation: Operation, indptr: Tensor, indices: Tensor, /, *inputs: Any, **options: Any
) -> Tensor:
    edges = Edges((indptr, indices), (), True, False)
    if is_traced_by_torch(inputs[0]):
        return apply_traced(Operator(operation, edges, options), inputs, apply_eagerly)
    # This skips torch's dispatcher, which would take longer than the call itself.
    operator_class = TensorOperator if isinstance(inputs[0], Tensor) else Operator
    return apply_eagerly(operator_class(operation, edges, options), inputs)


def _get_dtype_name(dtype: torch.dtype | None) -> str | None:
    return None if dtype is None else str(dtype).removeprefix("torch.")


def gather(table: Tensor, index: Tensor, *, dtype: torch.dtype | None = None) -> Tensor:
    """Return `table[index]` in `dtype`."""
    return torch.ops.graphfeed.gather.default(table, index).to(dtype or table.dtype)


def spmm(
    indptr: Tensor,
    indices: Tensor,
    x: Tensor,
    weights: Tensor | None = None,
    reduce: Reduce = "sum",
    *,
    nodes: Tensor | None = None,
) -> Tensor:
    """Run `graphfeed.spmm`."""
    return _apply_operation(SPMM, indptr, indices, x, weights, nodes=nodes, reduce=reduce)


def aggregate_with_root(
    indptr: Tensor,
    indices: Tensor,
    x: Tensor,
    *,
    nodes: Tensor | None = None,
    reduce: Reduce = "mean",
    relu: bool = False,
    ones_column: bool = False,
    width: int | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Return each row's reduced sources, its own features, an optional 1, and zeros up to `width`.

    With `relu`, the features are `relu(x)`.
    """
    options = {"nodes": nodes, "reduce": reduce, "relu": relu, "ones_column": ones_column}
    return _apply_operation(
        ROOT_AGGREGATION, indptr, indices, x, width=width, dtype=_get_dtype_name(dtype), **options
    )


def aggregate_with_attention(
    indptr: Tensor,
    indices: Tensor,
    x: Tensor,
    source_scores: Tensor,
    destination_scores: Tensor,
    negative_slope: float = 0.2,
    *,
    self_loops: bool = False,
    dropout: float = 0.0,
    nodes: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Run `graphfeed.aggregate_with_attention`, with a result in `dtype`."""
    return _apply_operation(
        ATTENTION,
        indptr,
        indices,
        x,
        source_scores,
        destination_scores,
        nodes=nodes,
        seed=generate_seed(source_scores) if dropout else None,
        negative_slope=negative_slope,
        self_loops=self_loops,
        dropout=dropout,
        dtype=_get_dtype_name(dtype),
    )


def compute_sddmm(
    indptr: Tensor,
    indices: Tensor,
    source_rows: Tensor,
    destination_rows: Tensor,
    operation: str = "dot",
) -> Tensor:
    """Run `graphfeed.compute_sddmm`."""
    inputs = source_rows, destination_rows
    return _apply_operation(SDDMM, indptr, indices, *inputs, operation=operation)


def compute_edge_softmax(indptr: Tensor, edge_scores: Tensor) -> Tensor:
    """Run `graphfeed.compute_edge_softmax`, which does not depend on the sources."""
    indices = indptr.new_zeros(edge_scores.shape[0])
    return _apply_operation(EDGE_SOFTMAX, indptr, indices, edge_scores)
