"""Converts a layer's edges, in any of the accepted forms, to CSC tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .. import _torch_operations as operations
from .._padded_batch import PaddedHop
from .._torch_tensors import as_torch, check_integer_dtype
from ..errors import BadTypeError, BadValueError, OutOfRangeError
from ..graph import Graph
from ..samples import Hop

#: The edges of a layer: a hop, a whole graph, or PyG's `edge_index`.
Edges: TypeAlias = Hop | PaddedHop | Graph | Tensor
#: A row for each source, whose first rows are the destinations; or the rows of each of the two.
NodeRows: TypeAlias = Tensor | tuple[Tensor, Tensor | None]


@dataclass
class Block:
    """The edges of one layer. Entries of `indices` after `indptr[-1]` are ignored."""

    indptr: Tensor
    indices: Tensor
    #: True for the rows that are not padding. None if there is no padding.
    dst_mask: Tensor | None = None
    #: For each entry of `indices`, its position in the caller's order. None for the same order.
    edge_order: Tensor | None = None

    @property
    def row_count(self) -> int:
        return int(self.indptr.shape[0]) - 1

    def compute_destinations(self) -> Tensor:
        """Return the row of each entry of `indices`, or the row count for an ignored entry."""
        edges = torch.arange(len(self.indices), device=self.indices.device)
        return torch.searchsorted(self.indptr.long(), edges, right=True) - 1

    def list_edges(self) -> Tensor:
        """Return the positions in `indices`, in the caller's order."""
        if self.edge_order is None:
            return torch.arange(len(self.indices), device=self.indices.device)
        return self.edge_order.argsort()

    def sort_edge_attr(self, edge_attr: Tensor) -> Tensor:
        """Return a row of `edge_attr` for each entry of `indices`."""
        if edge_attr.ndim not in (1, 2) or len(edge_attr) != len(self.indices):
            raise BadValueError(
                f"edge_attr has shape {tuple(edge_attr.shape)}; it needs a row for each of "
                f"{len(self.indices)} edges"
            )
        edge_attr = edge_attr[:, None] if edge_attr.ndim == 1 else edge_attr
        return edge_attr if self.edge_order is None else edge_attr[self.edge_order]


class SourceRows(NamedTuple):
    """A layer's input, as an expression that a fused kernel can evaluate while it reads."""

    x: Tensor
    #: The row of `x` for each source. None if source `i` is row `i`.
    nodes: Tensor | None = None
    #: Whether the input is the ReLU of `x`.
    needs_relu: bool = False

    def materialize(self, dtype: torch.dtype | None = None) -> Tensor:
        x = self.x if self.nodes is None else operations.gather(self.x, self.nodes, dtype=dtype)
        return (x.relu() if self.needs_relu else x).to(dtype or x.dtype)


def convert_to_tensor(array: Any) -> Tensor:
    """Return `array` as a tensor, without a copy unless torch cannot share its memory."""
    if isinstance(array, np.ndarray):
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return as_torch(array)


def convert_hop(hop: Hop | PaddedHop) -> Block:
    if hop.indices is None:
        raise BadValueError("the hop's indices are not fetched; call batch.fetch_indices() first")
    dst_mask = convert_to_tensor(hop.dst_mask) if isinstance(hop, PaddedHop) else None
    return Block(convert_to_tensor(hop.indptr), convert_to_tensor(hop.indices), dst_mask)


def _can_synchronize(tensor: Tensor) -> bool:
    return not (
        torch.compiler.is_compiling()
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def unwrap_edge_index(edge_index: Tensor) -> Tensor:
    """Return the plain tensor of a PyG `EdgeIndex`, and any other tensor as it is."""
    return edge_index.as_tensor() if hasattr(type(edge_index), "as_tensor") else edge_index


def convert_edge_index(edge_index: Tensor, source_count: int, destination_count: int) -> Block:
    """Sort the edges by destination."""
    if edge_index.layout != torch.strided or edge_index.ndim != 2 or len(edge_index) != 2:
        raise BadValueError(
            f"edge_index has shape {tuple(edge_index.shape)} and layout {edge_index.layout}; it "
            "must be dense, of shape (2, edges)"
        )
    check_integer_dtype(edge_index, "edge_index")
    sources, destinations = unwrap_edge_index(edge_index).long().contiguous()
    is_sorted = False
    if _can_synchronize(edge_index) and len(sources):
        has_descent = (destinations[1:] < destinations[:-1]).any()
        summary = torch.stack([*sources.aminmax(), *destinations.aminmax(), has_descent]).tolist()
        for row, count in enumerate([source_count, destination_count]):
            for node in summary[2 * row : 2 * row + 2]:
                if not 0 <= node < count:
                    raise OutOfRangeError(
                        f"edge_index[{row}] has the ID {node}, but there are {count} rows for it"
                    )
        is_sorted = not summary[-1]
    edge_order = None
    if not is_sorted:
        destinations, edge_order = destinations.sort(stable=True)
        sources = sources[edge_order]
    boundaries = torch.arange(destination_count + 1, device=sources.device)
    return Block(torch.searchsorted(destinations, boundaries), sources, None, edge_order)


def convert_edges(
    edges: Edges, x_src: Tensor, x_dst: Tensor | None, size: tuple[int, int] | None = None
) -> Block:
    """Return the block of `edges`, and check it against the rows of its endpoints."""
    if isinstance(edges, Tensor):
        destination_count = len(x_src if x_dst is None else x_dst)
        if size is not None and size[1] is not None:
            destination_count = size[1]
        block, source_count = convert_edge_index(edges, len(x_src), destination_count), 0
    elif isinstance(edges, (Hop, PaddedHop)):
        if edges._is_partial:
            raise BadValueError(
                'with expand="new", this hop lacks the edges into the destinations of the earlier '
                'hops; sample with expand="all", or call model(batch), which merges the hops'
            )
        block, source_count = convert_hop(edges), edges.num_src
        if len(x_src) > source_count:
            raise BadValueError(
                f"x has {len(x_src)} rows, but the hop has {source_count} sources; pass the "
                "rows of batch.nodes[:hop.num_src], not a whole table"
            )
    elif isinstance(edges, Graph):
        edge_order = None if edges.edge_ids is None else convert_to_tensor(edges.edge_ids)
        indptr, indices = convert_to_tensor(edges.indptr), convert_to_tensor(edges.indices)
        block, source_count = Block(indptr, indices, None, edge_order), edges.num_nodes
    else:
        raise BadTypeError(
            f"edge_index must be a tensor, a Hop or a Graph, got {type(edges).__name__}"
        )
    validate_row_count("x", x_src, source_count, block)
    if x_dst is not None:
        validate_row_count("x" if x_dst is x_src else "x[1]", x_dst, block.row_count, block)
    return block


def validate_row_count(name: str, x: Tensor, node_count: int, block: Block) -> None:
    if x.ndim != 2 or x.shape[0] < node_count:
        raise BadValueError(
            f"{name} has shape {tuple(x.shape)}; it needs a row for each of {node_count} nodes"
        )
    if x.device != block.indptr.device:
        raise BadValueError(f"{name} is on {x.device}, but the edges are on {block.indptr.device}")


def split_node_rows(x: NodeRows) -> tuple[Tensor, Tensor | None]:
    """Return the rows of the sources and of the destinations."""
    x_src, x_dst = x if isinstance(x, (tuple, list)) else (x, x)
    if not isinstance(x_src, Tensor) or not (x_dst is None or isinstance(x_dst, Tensor)):
        raise BadTypeError(f"x must be a torch tensor or a pair of them, got {type(x).__name__}")
    return x_src, x_dst
