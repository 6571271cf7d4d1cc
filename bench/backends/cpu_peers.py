"""The CPU peers, each with the fastest settings that give correct results."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
import torch

from .. import data, row_trials, sampler_trials
from ..cases import Case
from ..trial import Hop, Trial, create_build_trial, create_filter_trial, create_sampling_trial
from . import cpu_training, loaders, peer_samplers


@functools.lru_cache(maxsize=1)
def _load_tensors(graph_name: str, uses_int64: bool) -> list[Any]:
    """pyg-lib needs one dtype for all IDs, and is faster with int32."""
    dtype = torch.int64 if uses_int64 else torch.int32
    return [
        torch.from_numpy(array).to(dtype) for array in data.load_graph_as(graph_name, uses_int64)
    ]


class Dgl:
    def supports_case(self, case: Case) -> bool:
        """DGL expands every node in each hop, and has no temporal sampler."""
        return case.variant not in ("PyG", "new", "temporal", "recent")

    def prepare_epoch(self, case: Case) -> Trial:
        return cpu_training.prepare_dgl_epoch(case, peer_samplers.create_dgl_graph(case))

    def prepare_negatives(self, case: Case) -> Trial:
        return peer_samplers.prepare_dgl_negatives(case)

    def prepare_load(self, case: Case) -> Trial:
        return loaders.prepare_dgl_loading(case, peer_samplers.create_dgl_graph(case))

    def prepare_subgraph(self, case: Case) -> Trial:
        import dgl

        graph = peer_samplers.create_dgl_graph(case, torch.int32)
        return sampler_trials.create_subgraph_trial(
            case, torch.from_numpy, lambda nodes: graph.subgraph(nodes).edata[dgl.EID]
        )

    def prepare_sample(self, case: Case) -> Trial | None:
        import dgl

        if case.variant == "typed":
            return peer_samplers.prepare_dgl_typed(case)
        # DGL's fused sampler is its fastest, but is incorrect for int32 with multiple threads.
        dtype = torch.int32 if case.thread_count == 1 and not case.uses_int64 else torch.int64
        graph, fanouts = peer_samplers.create_dgl_graph(case, dtype), case.fanouts[::-1]
        is_weighted = case.variant == "weighted"
        if is_weighted:
            graph = graph.local_var()
            graph.edata["weight"] = torch.from_numpy(
                sampler_trials.generate_weights(case.graph_name)
            )
        sampler = (
            dgl.dataloading.LaborSampler(fanouts)
            if case.variant == "labor"
            else dgl.dataloading.NeighborSampler(fanouts, prob="weight" if is_weighted else None)
        )

        def get_hops(blocks: list[Any]) -> list[Hop]:
            return [
                (block.srcdata[dgl.NID], block.edges()[0], block.edata[dgl.EID])
                for block in blocks[::-1]
            ]

        return create_sampling_trial(
            case,
            lambda seeds: torch.from_numpy(seeds).to(dtype),
            lambda seeds: sampler.sample_blocks(graph, seeds)[2],
            get_hops,
        )


class GraphBolt:
    def __init__(self) -> None:
        import dgl.graphbolt

        self.library = dgl.graphbolt

    def supports_case(self, case: Case) -> bool:
        return case.variant not in ("PyG", "new", "recent")

    def prepare_load(self, case: Case) -> Trial:
        return loaders.prepare_graphbolt_loading(case, self.library)

    def prepare_sample(self, case: Case) -> Trial | None:
        torch.set_num_threads(case.thread_count)
        if case.variant == "typed":
            return peer_samplers.prepare_graphbolt_typed(self.library, case)
        if case.variant == "temporal":
            return peer_samplers.prepare_graphbolt_temporal(self.library, case)
        weights = (
            torch.from_numpy(sampler_trials.generate_weights(case.graph_name))
            if case.variant == "weighted"
            else None
        )
        graph = self.library.fused_csc_sampling_graph(
            *map(torch.from_numpy, data.load_graph_as(case.graph_name, case.uses_int64))
        )
        sample_neighbors = graph._c_csc_graph.sample_neighbors

        def sample(nodes: Any) -> list[Hop]:
            hops = []
            for fanout in case.fanouts:
                hop = sample_neighbors(
                    nodes, None, [fanout], False, case.variant == "labor", True, weights, None, 0
                )
                nodes, indices, _ = torch.ops.graphbolt.unique_and_compact(
                    hop.indices, nodes[:0], nodes
                )
                hops.append((nodes, indices, hop.original_edge_ids))
            return hops

        return create_sampling_trial(case, torch.from_numpy, sample)

    def prepare_filter(self, case: Case) -> Trial:
        torch.set_num_threads(case.thread_count)
        return create_filter_trial(
            case,
            torch.from_numpy,
            lambda ids, queries: self.library.isin(queries, ids).nonzero()[:, 0],
        )


class Pyg:
    def supports_case(self, case: Case) -> bool:
        """PyG's loader expands only the new nodes, so it is compared with `graphfeed.pyg`."""
        return case.operation == "epoch" or case.variant == "PyG"

    def prepare_load(self, case: Case) -> Trial:
        from torch_geometric.loader import NeighborLoader

        return loaders.prepare_pyg_loading(case, NeighborLoader)

    def prepare_epoch(self, case: Case) -> Trial:
        from torch_geometric.loader import NeighborLoader

        return cpu_training.prepare_pyg_epoch(case, NeighborLoader)


class PygLib:
    def prepare_subgraph(self, case: Case) -> Trial:
        import pyg_lib

        torch.set_num_threads(case.thread_count)
        arrays = _load_tensors(case.graph_name, case.uses_int64)
        return sampler_trials.create_subgraph_trial(
            case,
            lambda nodes: torch.from_numpy(nodes).to(arrays[0].dtype),
            lambda nodes: pyg_lib.sampler.subgraph(*arrays, nodes)[2],
        )

    def prepare_sample(self, case: Case) -> Trial | None:
        import pyg_lib

        torch.set_num_threads(case.thread_count or torch.get_num_threads())
        if case.variant in ("typed", "labor"):
            return peer_samplers.prepare_pyg_typed(case) if case.variant == "typed" else None
        if case.variant in ("temporal", "recent"):
            return peer_samplers.prepare_pyg_temporal(case)
        weights = (
            torch.from_numpy(sampler_trials.generate_weights(case.graph_name))
            if case.variant == "weighted"
            else None
        )
        indptr, indices = _load_tensors(case.graph_name, case.uses_int64)

        sample_hops, fanouts = pyg_lib.sampler.neighbor_sample, list(case.fanouts)

        def convert_seeds(seeds: data.Array) -> Any:
            return torch.from_numpy(seeds).to(indices.dtype)

        def split_hops(result: Any) -> list[Hop]:
            sources, _, nodes, edges, node_counts, edge_counts = result
            hop_nodes = [nodes[:count] for count in itertools.accumulate(node_counts)][1:]
            return list(
                zip(hop_nodes, sources.split(edge_counts), edges.split(edge_counts), strict=True)
            )

        if case.variant == "new" or len(fanouts) == 1:
            return create_sampling_trial(
                case,
                convert_seeds,
                lambda seeds: sample_hops(
                    indptr, indices, seeds, fanouts, edge_weight=weights, csc=True
                ),
                split_hops,
            )

        def sample_all_nodes(nodes: Any) -> list[Hop]:
            # A multi-hop call expands only the new nodes. The variant "new" compares that.
            hops = []
            for fanout in fanouts:
                sources, _, nodes, edges, *_ = sample_hops(
                    indptr, indices, nodes, [fanout], edge_weight=weights, csc=True
                )
                hops.append((nodes, sources, edges))
            return hops

        return create_sampling_trial(case, convert_seeds, sample_all_nodes)


class Torch:
    def prepare_gather(self, case: Case) -> Trial:
        torch.set_num_threads(case.thread_count)
        table = torch.from_numpy(row_trials.get_table(case))
        out = (
            table[: len(row_trials.get_indices(case)[0])].clone()
            if case.variant == "reused"
            else None
        )
        return row_trials.create_gather_trial(
            case,
            torch.from_numpy,
            table.__setitem__,
            lambda index: torch.index_select(table, 0, index, out=out),
        )


class NumPy:
    def prepare_gather(self, case: Case) -> Trial | None:
        table = row_trials.get_table(case)
        gather = functools.partial(table.take, axis=0)
        return (
            None
            if case.variant
            else row_trials.create_gather_trial(case, np.asarray, table.__setitem__, gather)
        )

    def prepare_filter(self, case: Case) -> Trial:
        return create_filter_trial(
            case,
            np.asarray,
            lambda ids, queries: np.flatnonzero(np.isin(queries, ids, kind="table")),
        )


class Polars:
    def prepare_filter(self, case: Case) -> Trial:
        import polars

        return create_filter_trial(
            case,
            polars.Series,
            lambda ids, queries: queries.is_in(ids.implode()).arg_true().to_numpy(),
        )


class SciPy:
    def prepare_build(self, case: Case) -> Trial:
        from scipy.sparse import coo_array

        csc = data.load_graph(case.graph_name)
        edge_ids = np.arange(len(csc.indices), dtype=np.int32)

        def build_graph(src: data.Array, dst: data.Array) -> Any:
            edges = coo_array((edge_ids, (src, dst)), shape=(csc.node_count, csc.node_count))
            # Otherwise SciPy also sorts the rows and merges parallel edges.
            edges.has_canonical_format = True
            return edges.tocsc()

        return create_build_trial(
            case, build_graph, lambda matrix: (matrix.indptr, matrix.indices, matrix.data)
        )
