"""The heterogeneous and temporal samplers of the CPU peers."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
import torch

from .. import data, sampler_trials
from ..cases import Case
from ..sampler_trials import NODE_TYPES, RELATIONS, Relation
from ..trial import Hop, Trial


def _to_int64_tensor(array: data.Array) -> Any:
    return torch.from_numpy(array).long()


def create_dgl_graph(case: Case, dtype: Any = torch.int64) -> Any:
    import dgl

    torch.set_num_threads(case.thread_count)
    dgl.utils.set_num_threads(case.thread_count)
    return _build_dgl_graph(case.graph_name, case.uses_int64, case.variant == "typed", dtype)


@functools.lru_cache(maxsize=2)
def _build_dgl_graph(graph_name: str, uses_int64: bool, is_typed: bool, dtype: Any) -> Any:
    import dgl

    def to_dgl_format(csc: data.Csc) -> tuple[str, Any]:
        return "csc", (*(torch.from_numpy(array).to(dtype) for array in csc), [])

    if not is_typed:
        return dgl.graph(
            to_dgl_format(data.load_graph_as(graph_name, uses_int64)), idtype=dtype
        ).formats("csc")
    csc_by_relation = sampler_trials.split_relations(graph_name)
    node_counts = dict.fromkeys(NODE_TYPES, csc_by_relation[RELATIONS[0]].node_count)
    return dgl.heterograph(
        {relation: to_dgl_format(csc) for relation, csc in csc_by_relation.items()},
        node_counts,
        dtype,
    ).formats("csc")


def prepare_dgl_negatives(case: Case) -> Trial:
    """DGL's own strict sampler scans the graph in each call, and ignores the sources. This rejects
    the same pairs as graphfeed by reading only their rows."""
    graph = create_dgl_graph(case, torch.int32)

    def sample_negatives(src: Any) -> tuple[Any, Any]:
        dst, pending = torch.empty_like(src), torch.arange(len(src))
        while len(pending):
            sources = src[pending]
            dst[pending] = candidates = torch.randint_like(sources, graph.num_nodes())
            is_edge = graph.has_edges_between(sources, candidates)
            is_edge |= graph.has_edges_between(candidates, sources)
            pending = pending[is_edge | (sources == candidates)]
        return src, dst

    return sampler_trials.create_negatives_trial(case, torch.from_numpy, sample_negatives)


def prepare_dgl_typed(case: Case) -> Trial:
    import dgl

    graph, sampler = create_dgl_graph(case), dgl.dataloading.NeighborSampler(case.fanouts[::-1])

    def get_hops(blocks: list[Any]) -> list[dict[Relation, Hop]]:
        return [
            {
                relation: (
                    block.srcnodes[relation[0]].data[dgl.NID],
                    block.edges(etype=relation)[0],
                    block.edges[relation].data[dgl.EID],
                )
                for relation in RELATIONS
            }
            for block in blocks[::-1]
        ]

    return sampler_trials.create_typed_trial(
        case, _to_int64_tensor, lambda seeds: sampler.sample_blocks(graph, seeds)[2], get_hops
    )


def prepare_pyg_typed(case: Case) -> Trial:
    import pyg_lib

    indptr, indices = (
        {
            relation: _to_int64_tensor(csc[field_index])
            for relation, csc in sampler_trials.split_relations(case.graph_name).items()
        }
        for field_index in (0, 1)
    )

    def sample(nodes: Any) -> list[dict[Relation, Hop]]:
        hops = []
        for fanout in case.fanouts:
            fanouts = {relation: [fanout] for relation in RELATIONS}
            sources, _, nodes, edges, *_ = pyg_lib.sampler.hetero_neighbor_sample(
                indptr, indices, nodes, fanouts, csc=True
            )
            hops.append(
                {
                    relation: (nodes[relation[0]], sources[relation], edges[relation])
                    for relation in RELATIONS
                }
            )
        return hops

    return sampler_trials.create_typed_trial(case, _to_int64_tensor, sample)


def prepare_graphbolt_typed(library: Any, case: Case) -> Trial:
    """Uses the homogeneous node IDs, so that GraphBolt need not split its output by type."""
    csc = data.load_graph(case.graph_name)
    _, rows = data.to_edge_list(csc)
    edge_types = (2 * (csc.indices & 1) + (rows & 1)).astype(np.uint8)
    order = np.argsort(4 * rows + edge_types, kind="stable")
    indices, edge_types = csc.indices[order], edge_types[order]
    del rows, order
    graph = library.fused_csc_sampling_graph(
        *map(torch.from_numpy, (csc.indptr, indices)),
        node_type_offset=torch.tensor([0, csc.node_count // 2, csc.node_count], dtype=torch.int32),
        type_per_edge=torch.from_numpy(edge_types),
        node_type_to_id=dict(zip(NODE_TYPES, itertools.count())),
        edge_type_to_id=dict(zip(map(":".join, RELATIONS), itertools.count())),
    )
    fanouts = [torch.tensor([fanout] * len(RELATIONS)) for fanout in case.fanouts]

    def sample(seeds: dict[str, Any]) -> list[Hop]:
        nodes = torch.cat(
            [2 * seeds[node_type] + parity for parity, node_type in enumerate(NODE_TYPES)]
        )
        hops = []
        for fanout in fanouts:
            hop = graph._sample_neighbors(nodes, None, fanout, return_eids=True)
            nodes, local_ids, _ = torch.ops.graphbolt.unique_and_compact(
                hop.indices, nodes[:0], nodes
            )
            hops.append((nodes, local_ids, hop.original_edge_ids))
        return hops

    def split_by_relation(hop: Hop) -> dict[Relation, Hop]:
        nodes, local_ids, edges = (array.numpy() for array in hop)
        relation_masks = [
            edge_types[edges] == relation_index for relation_index in range(len(RELATIONS))
        ]
        return {
            relation: (
                nodes >> 1,
                local_ids[relation_masks[relation_index]],
                np.searchsorted(
                    np.flatnonzero(edge_types == relation_index),
                    edges[relation_masks[relation_index]],
                ),
            )
            for relation_index, relation in enumerate(RELATIONS)
        }

    return sampler_trials.create_typed_trial(
        case, torch.from_numpy, sample, lambda hops: list(map(split_by_relation, hops))
    )


def prepare_pyg_temporal(case: Case) -> Trial:
    import pyg_lib

    arrays = list(map(_to_int64_tensor, data.load_graph(case.graph_name)))
    times = _to_int64_tensor(sampler_trials.generate_edge_times(case.graph_name))
    options = {
        "csc": True,
        "disjoint": True,
        "temporal_strategy": "last" if case.variant == "recent" else "uniform",
    }

    def sample(seeds: Any, seed_times: Any) -> Any:
        return pyg_lib.sampler.neighbor_sample(
            *arrays, seeds, list(case.fanouts), edge_time=times, seed_time=seed_times, **options
        )

    return sampler_trials.create_temporal_trial(
        case,
        _to_int64_tensor,
        sample,
        lambda result: (result[2][result[0], 1], result[2][result[0], 0], result[3]),
    )


def prepare_graphbolt_temporal(library: Any, case: Case) -> Trial:
    """GraphBolt does not deduplicate temporal sources, so this needs no relabeling."""
    times = {"time": _to_int64_tensor(sampler_trials.generate_edge_times(case.graph_name))}
    graph = library.fused_csc_sampling_graph(
        *map(torch.from_numpy, data.load_graph(case.graph_name)), edge_attributes=times
    )

    def sample(nodes: Any, seed_times: Any) -> list[Hop]:
        trees, hops = torch.arange(len(nodes)), []
        for fanout in case.fanouts:
            hop = graph._c_csc_graph.temporal_sample_neighbors(
                nodes, seed_times[trees], [fanout], False, False, True, None, None, None, "time"
            )
            nodes, trees = hop.indices, trees.repeat_interleave(hop.indptr.diff())
            hops.append((nodes, trees, hop.original_edge_ids))
        return hops

    def get_edges(hops: list[Hop]) -> Hop:
        sources, trees, edges = map(torch.cat, zip(*hops, strict=True))
        return sources, trees, edges

    return sampler_trials.create_temporal_trial(case, torch.from_numpy, sample, get_edges)
