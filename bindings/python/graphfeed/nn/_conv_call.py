"""Calls a layer of a model: with a `Block` if it is graphfeed's own, and otherwise as PyG does."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import Module, functional

from ._blocks import Block, SourceRows
from ._customization import is_unmodified
from ._norms import create_padding_error, list_cross_row_norms
from .gat_conv import GATConv
from .sage_conv import SAGEConv


def is_builtin_conv(conv: Module) -> bool:
    """Return whether no code of the user would see the arguments of `conv`."""
    return is_unmodified(conv, SAGEConv, GATConv)


def apply_conv(conv: Module, sources: SourceRows, block: Block, edge_attr: Tensor | None) -> Tensor:
    """Return the output of `conv` for each row of `block`."""
    is_padded = block.dst_mask is not None
    if is_padded and (norms := list_cross_row_norms(conv)):
        raise create_padding_error("a layer", norms[0])
    if is_builtin_conv(conv):
        return conv(sources, block) if edge_attr is None else conv(sources, block, edge_attr)
    x, edges = sources.materialize(), block.list_edges()
    edge_index = torch.stack([block.indices.long(), block.compute_destinations()]).index_select(
        1, edges
    )
    edge_attr = None if edge_attr is None else block.sort_edge_attr(edge_attr)[edges]
    if is_padded:
        # Removing the padded edges would synchronize, so they become self-loops of an extra node.
        is_edge = edge_index[1] < block.row_count
        edge_index, x = edge_index.where(is_edge, len(x)), functional.pad(x, (0, 0, 0, 1))
        edge_attr = None if edge_attr is None else edge_attr.where(is_edge[:, None], 0)
    options = {} if edge_attr is None else {"edge_attr": edge_attr}
    return conv(x, edge_index, **options)[: block.row_count]
