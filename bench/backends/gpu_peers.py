"""The GPU peers, WholeGraph and plain torch, and the hardware limits."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import graphfeed as gf
import torch

from .. import data, loader_trials, row_trials, sampler_trials
from ..cases import Case
from ..trial import Hop, Trial, create_filter_trial, create_sampling_trial
from ..workloads import GRAPH_SHAPES
from . import wholegraph
from .gpu_training import prepare_gpu_epoch
from .graphfeed_samplers import get_graph
from .loaders import CACHE_RATIO

#: The batches that fill WholeGraph's cache.
CACHE_WARM_UP_BATCH_COUNT = 32


def to_gpu(array: data.Array) -> Any:
    return torch.from_numpy(array).cuda()


def _get_location(memory: str) -> str:
    return "cpu" if memory == "pinned" else "cuda"


@functools.lru_cache(maxsize=1)
def _build_wholegraph_graph(graph_name: str, memory: str, is_weighted: bool) -> Any:
    weights = sampler_trials.generate_weights(graph_name) if is_weighted else None
    return wholegraph.create_graph(*data.load_graph(graph_name), _get_location(memory), weights)


@functools.lru_cache(maxsize=1)
def get_wholegraph_table(shape: tuple[int, int], memory: str) -> Any:
    return wholegraph.allocate_tensor(shape, torch.float32, _get_location(memory))


def _split_seeds(case: Case) -> Any:
    return to_gpu(loader_trials.generate_seeds(case)).int().split(case.id_count)


@functools.lru_cache(maxsize=1)
def _load_wholegraph_features(case: Case) -> Any:
    x = torch.from_numpy(loader_trials.generate_features(case.graph_name))
    if case.variant != "cached":
        return wholegraph.copy_array(x, _get_location(case.memory))
    embedding = wholegraph.create_embedding(x, "cpu", CACHE_RATIO)
    graph = _build_wholegraph_graph(case.graph_name, "cuda", False)
    for seeds in _split_seeds(case)[:CACHE_WARM_UP_BATCH_COUNT]:
        embedding.gather(wholegraph.sample_nodes(graph, seeds, case.fanouts))
    embedding.set_adjust_cache(False)  # A frozen cache is faster.
    return embedding


class WholeGraph:
    #: Those of `prepare_wholegraph`.
    options: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        wholegraph.get_session()

    def prepare_epoch(self, case: Case) -> Trial:
        return prepare_gpu_epoch(case, "+".join(("wholegraph", *self.options)))

    def prepare_load(self, case: Case) -> Trial:
        """With a thread, the next batches are sampled while the consumer's stream gathers."""
        graph, seed_batches = (
            _build_wholegraph_graph(case.graph_name, "cuda", False),
            _split_seeds(case),
        )
        table = _load_wholegraph_features(case) if case.operation == "load" else None
        iterate = wholegraph.prefetch_tensors if "thread" in self.options else map

        def sample_batch(seeds: Any) -> list[Any]:
            return [wholegraph.sample_nodes(graph, seeds, case.fanouts)]

        def iterate_epoch() -> Iterator[tuple[Any, Any]]:
            for (nodes,) in iterate(sample_batch, seed_batches):
                yield nodes, None if table is None else table.gather(nodes)

        return loader_trials.create_loading_trial(case, iterate_epoch)

    prepare_sample_epoch = prepare_load

    def prepare_gather(self, case: Case) -> Trial | None:
        if case.memory == "pageable":
            return None
        table = get_wholegraph_table(row_trials.get_shape(case), case.memory)
        return row_trials.create_gather_trial(
            case, to_gpu, lambda index, rows: table.scatter(rows, index), table.gather
        )

    def prepare_scatter(self, case: Case) -> Trial:
        table = get_wholegraph_table(row_trials.get_shape(case), case.memory)
        host_table = table.get_local_tensor(host_view=True)[0].numpy()
        return row_trials.create_scatter_trial(
            case, to_gpu, lambda index, rows: table.scatter(rows, index), host_table
        )

    def prepare_sample(self, case: Case) -> Trial:
        graph = _build_wholegraph_graph(case.graph_name, case.memory, case.variant == "weighted")
        return create_sampling_trial(
            case,
            to_gpu,
            lambda seeds: wholegraph.sample_hops(graph, seeds, case.fanouts, need_edge_output=True),
            lambda hops: [(hop.nodes, hop.indices, *hop.edge_arrays) for hop in hops],
        )


class PrefetchingWholeGraph(WholeGraph):
    options = ("thread",)


class CsrWholeGraph(WholeGraph):
    options = ("csr",)

    def supports_case(self, case: Case) -> bool:
        """Only `SAGEConv` has a fused kernel for a CSR matrix."""
        return case.variant != "GAT"


class CompiledWholeGraph(WholeGraph):
    options = ("compile",)


class _MappedTable:
    """Exposes a pinned table as GPU memory, so that torch's kernels access it over PCIe."""

    def __init__(self, table: data.Array) -> None:
        self.pinned = gf.pin(table)
        self.__cuda_array_interface__ = {**table.__array_interface__, "version": 2}


def _create_torch_table(case: Case) -> Any:
    table = row_trials.get_table(case)
    return (
        to_gpu(table)
        if case.memory == "cuda"
        else torch.as_tensor(_MappedTable(table), device="cuda")
    )


def _count_row_bytes(case: Case) -> int:
    return len(row_trials.get_indices(case)[0]) * case.row_bytes


class HardwareLimit:
    def _create_copy_trial(self, byte_count: int, source: str, target: str) -> Trial:
        # Alternate between two buffers, so that a device-to-device copy misses the cache.
        sources, targets = (
            [
                torch.empty(
                    byte_count, dtype=torch.uint8, device=device, pin_memory=device == "cpu"
                )
                for _ in range(2)
            ]
            for device in (source, target)
        )
        return Trial(
            lambda input_index: targets[input_index % 2].copy_(
                sources[input_index % 2], non_blocking=True
            ),
            lambda _result: None,
        )

    def prepare_gather(self, case: Case) -> Trial:
        if case.variant == "concurrent":
            return row_trials.create_matmul_trial()
        source = "cuda" if case.memory == "cuda" else "cpu"
        return self._create_copy_trial(_count_row_bytes(case), source, "cuda")

    def prepare_scatter(self, case: Case) -> Trial:
        return self._create_copy_trial(_count_row_bytes(case), "cuda", "cpu")

    def prepare_load(self, case: Case) -> Trial:
        graph = get_graph(replace(case, memory="cuda"))
        node_count = len(graph.sample(_split_seeds(case)[0], case.fanouts).nodes)
        return self._create_copy_trial(node_count * case.row_bytes, "cpu", "cuda")


class Torch:
    def prepare_gather(self, case: Case) -> Trial:
        if case.memory == "pageable":
            host_table = torch.from_numpy(row_trials.get_table(case))
            return row_trials.create_gather_trial(
                case,
                to_gpu,
                lambda index, rows: host_table.index_put_((index.cpu(),), rows.cpu()),
                lambda index: host_table.index_select(0, index.cpu()).cuda(),
            )
        table = _create_torch_table(case)
        return row_trials.create_gather_trial(
            case, to_gpu, table.__setitem__, lambda index: table.index_select(0, index)
        )

    def prepare_scatter(self, case: Case) -> Trial:
        return row_trials.create_scatter_trial(
            case, to_gpu, _create_torch_table(case).__setitem__, row_trials.get_table(case)
        )

    def prepare_sample(self, case: Case) -> Trial | None:
        if (
            case.memory != "cuda"
            or case.variant
            or not all(0 < fanout <= 64 for fanout in case.fanouts)
        ):
            return None
        indptr, indices = map(to_gpu, data.load_graph_as(case.graph_name, case.uses_int64))

        def sample_edges(nodes: Any, fanout: int) -> Any:
            """Floyd's algorithm, vectorized over the rows."""
            starts = indptr[nodes][:, None]
            degrees = indptr[nodes + 1][:, None] - starts
            steps = torch.arange(fanout, device="cuda")
            upper_bounds = degrees - fanout + steps
            offsets = (
                torch.rand(upper_bounds.shape, device="cuda", dtype=torch.float64)
                * (upper_bounds + 1)
            ).long()
            for step in range(1, fanout):
                is_duplicate = (offsets[:, :step] == offsets[:, step : step + 1]).any(1)
                offsets[:, step] = torch.where(
                    is_duplicate, upper_bounds[:, step], offsets[:, step]
                )
            return (starts + torch.where(degrees > fanout, offsets, steps))[steps < degrees]

        def sample(nodes: Any) -> list[Hop]:
            hops = []
            for fanout in case.fanouts:
                edges, frontier_size = sample_edges(nodes, fanout), len(nodes)
                nodes, local_ids = torch.cat([nodes, indices[edges]]).unique(return_inverse=True)
                hops.append((nodes, local_ids[frontier_size:], edges))
            return hops

        return create_sampling_trial(case, to_gpu, sample)

    def prepare_filter(self, case: Case) -> Trial:
        return create_filter_trial(
            case, to_gpu, lambda ids, queries: torch.isin(queries, ids).nonzero()[:, 0]
        )


class TorchWithMask:
    def prepare_filter(self, case: Case) -> Trial:
        """Unlike graphfeed, it is given the range of the IDs."""
        id_count = GRAPH_SHAPES["products"].edge_count

        def find_included(ids: Any, queries: Any) -> Any:
            mask = torch.zeros(id_count, dtype=torch.bool, device="cuda")
            return mask.index_fill_(0, ids, True)[queries].nonzero()[:, 0]

        return create_filter_trial(case, to_gpu, find_included)
