"""Converts batches to DGL's blocks, so that a model built from DGL's layers runs unchanged."""

from __future__ import annotations

from typing import Any, NamedTuple

import dgl
import torch

from ._torch_tensors import as_torch
from .errors import BadTypeError, BadValueError
from .samples import Batch
from .typing import Relation

__all__ = ["convert_to_blocks"]

#: DGL's names for the types of a homogeneous graph.
_DEFAULT_NODE_TYPE = "_N"
_DEFAULT_RELATION = ("_N", "_E", "_N")


class _Edges(NamedTuple):
    """One relation of a block."""

    indptr: torch.Tensor
    indices: torch.Tensor
    #: The block's `edata`.
    columns: dict[str, torch.Tensor]


def _key_by_type(value: Any, default_type: Any) -> dict[Any, Any]:
    """Return a batch's field as a dict by type, also for a homogeneous graph."""
    return value if isinstance(value, dict) else {default_type: value}


def _list_edges(batch: Batch) -> list[dict[Relation, _Edges]]:
    """Return the arrays of each hop and relation, with a loader's edge features."""
    edges_by_hop = []
    next_rows: dict[tuple[str, Relation], int] = {}
    has_typed_mirrors = batch.subgraph_type == "bidirectional" and isinstance(batch.nodes, dict)
    for hop_index, hop in enumerate(batch.hops):
        edges = {}
        for relation, part in _key_by_type(hop, _DEFAULT_RELATION).items():
            columns = {dgl.EID: as_torch(part.original_edge_ids)}
            if has_typed_mirrors and (columns[dgl.EID] < 0).any():
                # A mirror without an ID has -1, which would index the last edge's data.
                columns.clear()
            edges[relation] = _Edges(as_torch(part.indptr), as_torch(part.indices), columns)
        for name, rows in getattr(batch, "edge_features", {}).items():
            # A loader with `edge_list` concatenates the rows of all hops.
            is_by_hop = isinstance(rows, list)
            rows_by_relation = _key_by_type(
                rows[hop_index] if is_by_hop else rows, _DEFAULT_RELATION
            )
            for relation, values in rows_by_relation.items():
                start = 0 if is_by_hop else next_rows.get((name, relation), 0)
                end = next_rows[name, relation] = start + len(edges[relation].indices)
                edges[relation].columns[name] = as_torch(values)[start:end]
        edges_by_hop.append(edges)
    return edges_by_hop


def _merge_edges(earlier: _Edges, later: _Edges) -> _Edges:
    """Combine two hops of which the later one has edges only in rows that the earlier one lacks."""
    row_count = len(earlier.indptr)
    return _Edges(
        torch.cat([earlier.indptr, later.indptr[row_count:] + len(earlier.indices)]),
        torch.cat([earlier.indices, later.indices]),
        {name: torch.cat([earlier.columns[name], rows]) for name, rows in later.columns.items()},
    )


def _count_destinations(batch: Batch, nodes: dict[str, torch.Tensor]) -> dict[str, int]:
    """Return the number of destinations of each node type in the first hop."""
    if batch.subgraph_type != "directional":
        return {node_type: len(ids) for node_type, ids in nodes.items()}
    first_hop = _key_by_type(batch.hops[0], _DEFAULT_RELATION)
    counts = {relation[2]: part.num_dst for relation, part in first_hop.items()}
    for node_type, seed_index in _key_by_type(batch.seed_index, _DEFAULT_NODE_TYPE).items():
        if node_type not in counts:
            counts[node_type] = len(as_torch(seed_index).unique())
    return {node_type: counts.get(node_type, 0) for node_type in nodes}


def _create_block(
    edges: dict[Relation, _Edges],
    nodes: dict[str, torch.Tensor],
    source_counts: dict[str, int],
    destination_counts: dict[str, int],
) -> Any:
    first = next(iter(edges.values()))
    id_dtype = torch.promote_types(first.indptr.dtype, first.indices.dtype)
    arrays = {
        # DGL's CPU kernels fail on edge data unless the CSC has explicit edge numbers.
        relation: (
            indptr,
            indices,
            torch.arange(len(indices), dtype=id_dtype, device=indices.device),
        )
        for relation, (indptr, indices, _) in edges.items()
    }
    block = dgl.create_block(
        {relation: ("csc", csc) for relation, csc in arrays.items()},
        source_counts,
        destination_counts,
        idtype=id_dtype,
        node_count_check=False,
    )
    for node_type, ids in nodes.items():
        block.srcnodes[node_type].data[dgl.NID] = ids[: source_counts[node_type]].to(id_dtype)
        block.dstnodes[node_type].data[dgl.NID] = ids[: destination_counts[node_type]].to(id_dtype)
    for relation, part in edges.items():
        block.edges[relation].data.update(part.columns)
    return block


def convert_to_blocks(batch: Batch) -> list[Any]:
    """Convert a batch to the blocks that DGL's layers take.

    A block shares the batch's memory where the dtypes allow it. With `expand="new"`, it also has
    the edges of the hops that are nearer to the seeds, so that each destination has its neighbors.

    Args:
        batch: The result of `sample` or `subgraph`, or a batch from a loader. It may be typed, and
            its arrays may belong to any framework.

    Returns:
        A `DGLBlock` for each hop, outermost first, on the batch's device. Each has `dgl.NID` and
        `dgl.EID`. A loader's `features` are in `blocks[0].srcdata`, and its `edge_features` in each
        block's `edata`. Row `batch.seed_index[i]` of the last block's output belongs to seed `i`.

    Raises:
        BadTypeError: `batch` is not a `Batch`.
        BadValueError: The batch has static shapes, or its graph has no relation.

    Example:
        >>> import dgl
        >>> import graphfeed as gf
        >>> from graphfeed.dgl import convert_to_blocks
        >>> graph = gf.Graph.from_edges(src=[1, 2, 3], dst=[0, 0, 2])
        >>> blocks = convert_to_blocks(graph.sample([0], [-1, -1]))
        >>> [block.dstdata[dgl.NID].tolist() for block in blocks]
        [[0, 1, 2], [0]]
    """
    if not isinstance(batch, Batch):
        raise BadTypeError(f"batch must be a graphfeed Batch, got {type(batch).__name__}")
    if getattr(batch, "node_mask", None) is not None:
        raise BadValueError("batch has padding, which DGL cannot mask; use static_shapes=False")
    if not batch.fetch_indices().hops:
        return []
    if not batch.hops[0]:
        raise BadValueError("the batch's graph has no relation, and a DGL block needs one")
    nodes = {
        node_type: as_torch(ids)
        for node_type, ids in _key_by_type(batch.nodes, _DEFAULT_NODE_TYPE).items()
    }
    blocks: list[Any] = []
    previous_edges: dict[Relation, _Edges] = {}
    destination_counts = _count_destinations(batch, nodes)
    for hop, hop_edges in zip(batch.hops, _list_edges(batch), strict=True):
        parts = _key_by_type(hop, _DEFAULT_RELATION).items()
        source_counts = destination_counts | {key[0]: part.num_src for key, part in parts}
        if batch.expand == "new":
            hop_edges.update(
                {key: _merge_edges(edges, hop_edges[key]) for key, edges in previous_edges.items()}
            )
        blocks.insert(0, _create_block(hop_edges, nodes, source_counts, destination_counts))
        previous_edges, destination_counts = hop_edges, source_counts
    for name, rows in getattr(batch, "features", {}).items():
        for node_type, values in _key_by_type(rows, _DEFAULT_NODE_TYPE).items():
            blocks[0].srcnodes[node_type].data[name] = as_torch(values)
    return blocks
