"""The GraphSAGE layer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import _torch_operations as operations
from ..errors import BadValueError
from ..typing import Reduce
from ._block_product import is_large_on_cpu, multiply_blocks
from ._blocks import Block, Edges, NodeRows, SourceRows, convert_edges, split_node_rows
from ._customization import BaseConv, is_unmodified
from ._linear import Linear, get_compute_dtype, is_weight_product, split_in_channels, validate_count

_REDUCE_BY_AGGR: dict[str, Reduce] = {
    "mean": "mean",
    "sum": "sum",
    "add": "sum",
    "max": "max",
    "min": "min",
}
#: Tensor cores need the rows of a matrix to be aligned to this many elements.
_WIDTH_MULTIPLE = 8


class SAGEConv(BaseConv):
    """The GraphSAGE layer: `lin_l(aggregate of the neighbors' rows) + lin_r(the node's row)`.

    Args:
        in_channels: The width of the input, or a pair for sources and destinations. -1 infers it
            from the first input.
        out_channels: The width of the output.
        aggr: "mean", "sum", "max" or "min"; or a list of those, whose results are concatenated.
        normalize: Whether to scale each output row to unit Euclidean norm.
        root_weight: Whether to add the term for the node's own row.
        project: Whether to apply a linear map and a ReLU to the sources before aggregating them.
        bias: Whether to add a learnt bias.

    Raises:
        BadValueError: A width or `aggr` is invalid.
        BadTypeError: A width is not an integer.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: str | Sequence[str] = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        source_width, destination_width = split_in_channels(in_channels)
        out_channels = validate_count("out_channels", out_channels)
        names: Sequence[Any] = aggr if isinstance(aggr, (list, tuple)) else [aggr]
        if not names or not all(
            isinstance(name, str) and name in _REDUCE_BY_AGGR for name in names
        ):
            raise BadValueError(
                f'aggr is {aggr!r}; it must be "mean", "sum", "max", "min" or a list of those'
            )
        if project and source_width == -1:
            raise BadValueError("in_channels is -1, but project=True needs the width")
        self.in_channels, self.out_channels, self.aggr = in_channels, out_channels, aggr
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        self._reductions = [_REDUCE_BY_AGGR[name] for name in names]
        if project:
            self.lin = Linear(source_width, source_width, bias=True)
        self.lin_l = Linear(max(source_width * len(names), -1), out_channels, bias=bias)
        if root_weight:
            self.lin_r = Linear(destination_width, out_channels, bias=False)

    def reset_parameters(self) -> None:
        """Initialize the parameters again."""
        for linear in self.children():
            linear.reset_parameters()

    def forward(
        self, x: NodeRows, edge_index: Edges, size: tuple[int, int] | None = None
    ) -> Tensor:
        """Apply the layer.

        Args:
            x: A row for each source, of which the first are the destinations. For a bipartite
                graph, a pair of the sources' rows and the destinations' rows or None.
            edge_index: A hop of a batch, a `Graph`, or a tensor of shape (2, edges).
            size: With a tensor of edges, the numbers of sources and destinations.

        Returns:
            A row for each destination.

        Raises:
            BadValueError: A shape or a device does not match.
            OutOfRangeError: `edge_index` has an ID without a row in `x`.
        """
        if isinstance(x, SourceRows) and isinstance(edge_index, Block):
            return self._convolve(x, edge_index)
        x_src, x_dst = split_node_rows(x)
        block = convert_edges(edge_index, x_src, x_dst, size)
        if x_dst is x_src:
            return self._convolve(SourceRows(x_src), block)
        return self._convolve_separately(x_src, x_dst, block)

    def _can_fuse(self) -> bool:
        if self.project or not self.root_weight or self._reductions not in (["mean"], ["sum"]):
            return False
        return is_unmodified(self.lin_l, Linear) and is_weight_product(self.lin_r)

    def _convolve(self, sources: SourceRows, block: Block) -> Tensor:
        """Apply the layer to destinations that are the first sources."""
        if not self._can_fuse():
            x = sources.materialize()
            return self._convolve_separately(x, x, block)
        # One kernel writes the aggregate, the node's row and a column of ones side by side, so the
        # rest of the layer is one matrix product.
        columns = [self.lin_l.get_weight(sources.x), self.lin_r.get_weight(sources.x)]
        if self.lin_l.bias is not None:
            columns.append(self.lin_l.bias[:, None])
        width = sum(column.shape[1] for column in columns)
        if padding_width := -width % _WIDTH_MULTIPLE:
            # These columns multiply zeros, so existing values serve, which saves a kernel.
            columns.append(columns[0].detach()[:, :1].expand(-1, padding_width))
        rows: Tensor = operations.aggregate_with_root(
            block.indptr,
            block.indices,
            sources.x,
            nodes=sources.nodes,
            reduce=self._reductions[0],
            relu=sources.needs_relu,
            ones_column=self.lin_l.bias is not None,
            width=width + padding_width,
            dtype=get_compute_dtype(columns[0]),
        )
        weight = torch.cat(columns, 1)
        if is_large_on_cpu(rows, self.out_channels):
            return self._normalize_rows(multiply_blocks(rows.unsqueeze(1), weight.unsqueeze(0)))
        return self._normalize_rows(functional.linear(rows, weight))

    def _convolve_separately(self, x_src: Tensor, x_dst: Tensor | None, block: Block) -> Tensor:
        if self.project:
            x_src = self.lin(x_src).relu()
        aggregates = [
            operations.spmm(block.indptr, block.indices, x_src, None, reduce)
            for reduce in self._reductions
        ]
        output = self.lin_l(aggregates[0] if len(aggregates) == 1 else torch.cat(aggregates, 1))
        if self.root_weight and x_dst is not None:
            output = output + self.lin_r(x_dst[: block.row_count])
        return self._normalize_rows(output)

    def _normalize_rows(self, output: Tensor) -> Tensor:
        return functional.normalize(output, dim=-1) if self.normalize else output

    def __repr__(self) -> str:
        return f"SAGEConv({self.in_channels}, {self.out_channels}, aggr={self.aggr})"
