"""The graph attention layer."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, functional

from .. import _torch_operations as operations
from ..errors import BadValueError
from ._block_product import is_large_on_cpu, multiply_blocks
from ._blocks import Block, Edges, NodeRows, SourceRows, convert_edges, split_node_rows
from ._customization import BaseConv
from ._linear import (
    Linear,
    get_compute_dtype,
    initialize_glorot,
    is_weight_product,
    split_in_channels,
    validate_count,
    validate_probability,
)
from ._self_loops import REDUCTION_BY_FILL_VALUE, EdgeSlots


class GATConv(BaseConv):
    """The graph attention layer: each head sums the projected neighbors with softmax weights.

    Args:
        in_channels: The width of the input, or a pair for sources and destinations. -1 infers it
            from the first input.
        out_channels: The width of each head's output.
        heads: The number of attention heads.
        concat: Whether to concatenate the heads. Otherwise they are averaged.
        negative_slope: The slope of the LeakyReLU on the attention scores.
        dropout: The probability of dropping an attention weight in training.
        add_self_loops: Whether each destination attends to itself, exactly once. Pass False if the
            sources and the destinations have different node types.
        edge_dim: The width of `edge_attr`, or None to ignore it.
        fill_value: The `edge_attr` of a self-loop: a constant, or "mean", "add", "min", "max" or
            "mul" of the node's other incoming edges.
        bias: Whether to add a learnt bias.
        residual: Whether to add a linear map of the destination's input row.

    Raises:
        BadValueError: A width, `heads`, `dropout` or `fill_value` is invalid.
        BadTypeError: A width or `heads` is not an integer.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        residual: bool = False,
    ) -> None:
        super().__init__()
        source_width, destination_width = split_in_channels(in_channels)
        if isinstance(fill_value, str) and fill_value not in REDUCTION_BY_FILL_VALUE:
            raise BadValueError(
                f"fill_value is {fill_value!r}; it must be a number, a tensor, or one of "
                f"{', '.join(REDUCTION_BY_FILL_VALUE)}"
            )
        self.in_channels, self.out_channels = (
            in_channels,
            validate_count("out_channels", out_channels),
        )
        self.heads, self.dropout = (
            validate_count("heads", heads),
            validate_probability("dropout", dropout),
        )
        self.concat, self.negative_slope, self.add_self_loops = (
            concat,
            negative_slope,
            add_self_loops,
        )
        self.edge_dim, self.fill_value, self.residual = edge_dim, fill_value, residual
        projected_width = self.heads * self.out_channels
        output_width = projected_width if concat else self.out_channels

        def create_linear(width: int | None, out_width: int = projected_width) -> Any:
            return None if width is None else Linear(width, out_width, bias=False, uses_glorot=True)

        def create_attention_vectors() -> Parameter:
            return Parameter(torch.empty(1, self.heads, self.out_channels))

        is_bipartite = isinstance(in_channels, (tuple, list))
        if edge_dim is not None:
            edge_dim = validate_count("edge_dim", edge_dim, allows_lazy=True)
        self.att_src, self.att_dst = create_attention_vectors(), create_attention_vectors()
        self.register_parameter(
            "att_edge", None if edge_dim is None else create_attention_vectors()
        )
        self.register_parameter("bias", Parameter(torch.empty(output_width)) if bias else None)
        self.lin = create_linear(None if is_bipartite else source_width)
        self.lin_src = create_linear(source_width if is_bipartite else None)
        self.lin_dst = create_linear(destination_width if is_bipartite else None)
        self.lin_edge = create_linear(edge_dim)
        self.res = create_linear(destination_width if residual else None, output_width)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialize the parameters again."""
        for linear in self.children():
            linear.reset_parameters()
        for vectors in (self.att_src, self.att_dst, self.att_edge):
            if vectors is not None:
                initialize_glorot(vectors)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(
        self,
        x: NodeRows,
        edge_index: Edges,
        edge_attr: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Apply the layer.

        Args:
            x, edge_index, size: As in `SAGEConv.forward`.
            edge_attr: With `edge_dim`, a row for each edge.
            return_attention_weights: Whether to return the attention weights too.

        Returns:
            A row for each destination. With `return_attention_weights`, a pair of that and
            `(edge_index, weights)`, which list the edges with the self-loops last.

        Raises:
            BadValueError: A shape or a device does not match.
            OutOfRangeError: `edge_index` has an ID without a row in `x`.
        """
        x_dst: Tensor | None
        if isinstance(x, SourceRows) and isinstance(edge_index, Block):
            x_src = x_dst = x.materialize(get_compute_dtype(self.att_src))
            block: Block = edge_index
        else:
            x_src, x_dst = split_node_rows(x)
            block = convert_edges(edge_index, x_src, x_dst, size)
        linear, rows = self.lin or self.lin_src, None
        if is_weight_product(linear) and is_weight_product(self.lin or self.lin_dst):
            source_scores, destination_scores = self._compute_scores(x_src, x_dst, block)
        else:
            rows = self._project_rows(linear, x_src)
            source_scores, destination_scores = self._score_projections(rows, x_src, x_dst, block)
        edge_attr = None if self.lin_edge is None else edge_attr
        lacks_loop_sources = self.add_self_loops and len(x_src) < block.row_count
        attention = None
        if edge_attr is not None or return_attention_weights or lacks_loop_sources:
            slots, weights = self._compute_weights(
                block, source_scores, destination_scores, edge_attr
            )
            rows = self._project_rows(linear, x_src) if rows is None else rows
            heads = operations.spmm(
                slots.block.indptr, slots.block.indices, rows, weights.to(rows.dtype)
            )
            output = self._combine_heads(heads)
            attention = _list_attention(block, slots, weights) if return_attention_weights else None
        else:
            # Projecting after the aggregation handles fewer values if there are few destinations.
            projects_last = (
                rows is None and block.row_count * x_src.shape[1] < len(x_src) * self.out_channels
            )
            if rows is None:
                rows = x_src if projects_last else self._project_rows(linear, x_src)
            heads = operations.aggregate_with_attention(
                block.indptr,
                block.indices,
                rows,
                source_scores,
                destination_scores,
                self.negative_slope,
                self_loops=self.add_self_loops,
                dropout=self.dropout if self.training else 0.0,
                dtype=get_compute_dtype(self.att_src),
            )
            output = (
                self._project_heads(heads, linear.weight)
                if projects_last
                else self._combine_heads(heads)
            )
        if self.res is not None and x_dst is not None:
            output = output + self.res(x_dst[: block.row_count])
        return (output, attention) if return_attention_weights else output

    def _fold_attention(self, weight: Tensor, vectors: Tensor) -> Tensor:
        """Return the matrix that maps an input row to each head's score, without projecting it."""
        return (weight.view(self.heads, self.out_channels, -1) * vectors[0, :, :, None]).sum(1)

    def _compute_scores(
        self, x_src: Tensor, x_dst: Tensor | None, block: Block
    ) -> tuple[Tensor, Tensor]:
        """Return each head's score for each source, and for each destination."""
        dtype = get_compute_dtype(self.att_src)
        source_matrix = self._fold_attention(
            (self.lin or self.lin_src).get_weight(x_src), self.att_src
        )
        if x_dst is None:
            scores = functional.linear(x_src.to(dtype), source_matrix)
            return scores, scores.new_zeros(block.row_count, self.heads)
        weight = (self.lin or self.lin_dst).get_weight(x_dst, "x[1]")
        destination_matrix = self._fold_attention(weight, self.att_dst)
        if x_dst is not x_src:
            return (
                functional.linear(x_src.to(dtype), source_matrix),
                functional.linear(x_dst.to(dtype), destination_matrix),
            )
        scores = functional.linear(x_src.to(dtype), torch.cat([source_matrix, destination_matrix]))
        source_scores, destination_scores = scores.chunk(2, 1)
        return source_scores, destination_scores

    def _score_projections(
        self, source_rows: Tensor, x_src: Tensor, x_dst: Tensor | None, block: Block
    ) -> tuple[Tensor, Tensor]:
        """Like `_compute_scores`, by calling the linear maps. `source_rows` is that of `x_src`."""
        scores = _score_rows(source_rows, self.att_src)
        if x_dst is None:
            return scores, scores.new_zeros(block.row_count, self.heads)
        if x_dst is x_src and self.lin is not None:
            return scores, _score_rows(source_rows, self.att_dst)
        destination_rows = self._project_rows(self.lin or self.lin_dst, x_dst)
        return scores, _score_rows(destination_rows, self.att_dst)

    def _score_edges(self, edge_attr: Tensor) -> Tensor:
        if not is_weight_product(self.lin_edge):
            return _score_rows(self._project_rows(self.lin_edge, edge_attr), self.att_edge)
        weight = self.lin_edge.get_weight(edge_attr, "edge_attr")
        return functional.linear(edge_attr, self._fold_attention(weight, self.att_edge))

    def _project_rows(self, linear: torch.nn.Module, x: Tensor) -> Tensor:
        return linear(x).unflatten(1, (self.heads, self.out_channels))

    def _combine_heads(self, heads: Tensor) -> Tensor:
        output = heads.flatten(1) if self.concat else heads.mean(1)
        return output if self.bias is None else output + self.bias.to(output.dtype)

    def _project_heads(self, heads: Tensor, weight: Tensor) -> Tensor:
        """Project and combine `heads`, the aggregated input rows of shape (rows, heads, width)."""
        weight = weight.view(self.heads, self.out_channels, -1)
        if not self.concat:
            matrix = weight.transpose(0, 1).flatten(1) / self.heads
        elif is_large_on_cpu(heads, self.heads * max(weight.shape[1:])):
            output = multiply_blocks(heads, weight)
            return output if self.bias is None else output.add_(self.bias)
        else:
            # A block-diagonal matrix wastes arithmetic, but needs no transposition of the rows.
            matrix = (
                torch.diag_embed(weight.permute(1, 2, 0), dim1=0, dim2=2).flatten(2).flatten(0, 1)
            )
        return functional.linear(heads.flatten(1), matrix, self.bias)

    def _compute_weights(
        self,
        block: Block,
        source_scores: Tensor,
        destination_scores: Tensor,
        edge_attr: Tensor | None,
    ) -> tuple[EdgeSlots, Tensor]:
        """Return the edges with their self-loops, and the attention weights of those."""
        loop_count = min(len(source_scores), block.row_count) if self.add_self_loops else 0
        slots = EdgeSlots(block, loop_count)
        indptr, indices = slots.block.indptr, slots.block.indices
        scores = operations.compute_sddmm(
            indptr, indices, source_scores, destination_scores[: block.row_count], "add"
        )
        if edge_attr is not None:
            edge_attr = block.sort_edge_attr(edge_attr)
            # A NaN in an ignored edge would otherwise reach the gradients, as 0 * NaN.
            edge_attr = edge_attr.to(self.att_edge.dtype).where(slots.is_kept[:, None], 0)
            loop_attr = slots.compute_loop_attributes(edge_attr, self.fill_value)
            scores = scores + self._score_edges(slots.merge_values(edge_attr, loop_attr))
        is_kept = slots.merge_values(slots.is_kept, slots.is_kept.new_ones(loop_count))
        scores = functional.leaky_relu(scores, self.negative_slope)
        scores = scores.masked_fill(~is_kept[:, None], torch.finfo(scores.dtype).min)
        weights = operations.compute_edge_softmax(indptr, scores)
        return slots, functional.dropout(weights, self.dropout, self.training)

    def __repr__(self) -> str:
        return f"GATConv({self.in_channels}, {self.out_channels}, heads={self.heads})"


def _score_rows(rows: Tensor, vectors: Tensor) -> Tensor:
    """Return each head's score for `rows`, which have the shape (rows, heads, width)."""
    return (rows * vectors).sum(2).to(rows.dtype)


def _list_attention(block: Block, slots: EdgeSlots, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the kept edges in the caller's order and then the self-loops, with their weights."""
    edges = block.list_edges()
    edges = edges[slots.is_kept[edges]]
    loops = torch.arange(len(slots.loop_slots), device=weights.device)
    loops = loops if block.dst_mask is None else loops[block.dst_mask[loops]]
    edge_index = torch.stack([block.indices[edges].long(), slots.destinations[edges]])
    selected_slots = torch.cat([slots.edge_slots[edges], slots.loop_slots[loops]])
    return torch.cat([edge_index, loops.expand(2, -1)], 1), weights[selected_slots]
