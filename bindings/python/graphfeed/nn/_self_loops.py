"""Adds self-loops to a block without changing any shape that depends on its contents."""

from __future__ import annotations

import torch
from torch import Tensor

from ._blocks import Block

#: torch's name for each reduction that may give the attributes of a self-loop.
REDUCTION_BY_FILL_VALUE = {
    "add": "sum",
    "sum": "sum",
    "mean": "mean",
    "min": "amin",
    "max": "amax",
    "mul": "prod",
}


class EdgeSlots:
    """A block's edges, with one more at the end of each of the first `loop_count` rows.

    Attributes:
        block: The edges with the new self-loops.
        destinations: The row of each original edge, or the row count for padding.
        is_kept: False for padding, and for the original self-loops that the new ones replace.
        edge_slots, loop_slots: The position in `block` of each original edge, and of each loop.
    """

    def __init__(self, block: Block, loop_count: int) -> None:
        indptr, device = block.indptr.long(), block.indptr.device
        edges = torch.arange(len(block.indices), device=device)
        rows = torch.arange(len(indptr), device=device)
        self._row_count, self._loop_count = block.row_count, loop_count
        self.destinations = block.compute_destinations()
        self.is_kept = self.destinations < block.row_count
        if loop_count:
            self.is_kept = self.is_kept & (self.destinations != block.indices)
        self.edge_slots = edges + self.destinations.clamp(max=loop_count)
        self.loop_slots = indptr[1 : loop_count + 1] + rows[:loop_count]
        indices = self.merge_values(block.indices.long(), rows[:loop_count])
        self.block = Block(indptr + rows.clamp(max=loop_count), indices)

    def merge_values(self, edge_values: Tensor, loop_values: Tensor) -> Tensor:
        """Return a value for each edge of `block`."""
        values = torch.cat([edge_values, loop_values.to(edge_values.dtype)])
        slots = torch.cat([self.edge_slots, self.loop_slots])
        return torch.zeros_like(values).index_copy(0, slots, values)

    def compute_loop_attributes(
        self, edge_attr: Tensor, fill_value: float | Tensor | str
    ) -> Tensor:
        """Return a constant for each loop, or a reduction over the other edges of its row."""
        shape = self._row_count + 1, edge_attr.shape[1]
        if isinstance(fill_value, Tensor):
            return fill_value.to(edge_attr).expand(shape)[: self._loop_count]
        if not isinstance(fill_value, str):
            return edge_attr.new_full(shape, fill_value)[: self._loop_count]
        # The extra last row receives the edges that are not kept.
        rows = self.destinations.where(self.is_kept, self._row_count)[:, None].expand_as(edge_attr)
        reduction = REDUCTION_BY_FILL_VALUE[fill_value]
        initial = edge_attr.new_full(shape, float(reduction == "prod"))
        reduced = initial.scatter_reduce(0, rows, edge_attr, reduction, include_self=False)
        return reduced[: self._loop_count]
