"""The graphfeed backends, called from Python and from C. GPU cases use torch tensors."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import timeit
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import graphfeed as gf
import numpy as np

from .. import data, loader_trials, row_trials, sampler_trials, spmm_trials
from ..cases import Case
from ..trial import (
    Hop,
    Trial,
    check_output,
    create_build_trial,
    create_filter_trial,
    create_sampling_trial,
    get_seeds,
)
from . import graphfeed_samplers
from .creation import create_creation_trial
from .graphfeed_samplers import get_graph

CALL_COUNT = 20_000
#: The calls of the variant "repeated" that precede the timing.
REPEATED_CALL_COUNT = 8
_get_edge_ids = operator.attrgetter("original_edge_ids")


def configure_case(case: Case) -> Callable[[data.Array], Any]:
    """Set the thread count, and return the function that converts arrays for the case's device."""
    gf.config.set("threads", case.thread_count or len(os.sched_getaffinity(0)))
    if case.memory == "cpu" and case.variant != "torch":
        return np.asarray
    import torch

    if case.memory == "cpu":
        return lambda array: torch.from_numpy(array).long()
    return lambda array: torch.from_numpy(array).cuda()


def _create_spmm_inputs(case: Case) -> tuple[Any, Any]:
    """Return (edges, x): a graph after several calls, a GPU hop, or arrays, which cache no plan."""
    convert = configure_case(case)
    x = convert(spmm_trials.get_features(case))
    if case.variant == "repeated":
        graph = gf.Graph(*map(convert, data.load_graph(case.graph_name)))
        for _ in range(REPEATED_CALL_COUNT):
            graph.spmm(x)
        return graph, x
    if (case.graph_name, case.memory) == ("hop", "cuda"):
        return data.sample_outer_hop(get_graph(replace(case, graph_name="products")), convert), x
    return list(map(convert, spmm_trials.get_arrays(case))), x


class GraphfeedPython:
    def release_caches(self) -> None:
        gf.empty_cache()

    def prepare_sample(self, case: Case) -> Trial:
        convert = configure_case(case)
        if case.variant == "typed":
            return graphfeed_samplers.prepare_typed_sample(case, convert)
        if case.variant in ("temporal", "recent"):
            return graphfeed_samplers.prepare_temporal_sample(case, convert)
        case = graphfeed_samplers.match_edge_count(case, convert)
        graph, fanouts = get_graph(case), list(case.fanouts)
        options = graphfeed_samplers.OPTIONS.get(case.variant)
        sample_batch = functools.partial(graph.sample, **options) if options else graph.sample

        def convert_with_exclusions(seeds: data.Array) -> tuple[Any, Any]:
            return convert(seeds), tuple(map(convert, seeds)) if case.exclude_pairs else None

        def sample(inputs: tuple[Any, Any]) -> tuple[gf.Batch, list[Any]]:
            batch = sample_batch(inputs[0], fanouts, exclude_pairs=inputs[1])
            return batch, list(map(_get_edge_ids, batch.hops))

        def get_hops(result: tuple[gf.Batch, list[Any]]) -> list[Hop]:
            return [
                (result[0].nodes[: hop.num_src], hop.indices, hop.original_edge_ids)
                for hop in result[0].hops
            ]

        return create_sampling_trial(case, convert_with_exclusions, sample, get_hops)

    def prepare_negatives(self, case: Case) -> Trial:
        convert, graph = configure_case(case), get_graph(case)
        return sampler_trials.create_negatives_trial(
            case, convert, lambda src: (src, graph.sample_negatives(src))
        )

    def prepare_subgraph(self, case: Case) -> Trial:
        graph = get_graph(case)
        return sampler_trials.create_subgraph_trial(
            case,
            configure_case(case),
            lambda nodes: graph.subgraph(nodes).hops[0].original_edge_ids,
        )

    def prepare_filter(self, case: Case) -> Trial:
        return create_filter_trial(
            case,
            configure_case(case),
            lambda ids, queries: gf.Filter(ids).find_included_indices(queries),
        )

    def prepare_build(self, case: Case) -> Trial:
        configure_case(case)
        return create_build_trial(
            case, gf.Graph.from_edges, lambda graph: (graph.indptr, graph.indices, graph.edge_ids)
        )

    def prepare_gather(self, case: Case) -> Trial:
        convert, table = configure_case(case), row_trials.get_table(case)
        source_table = (
            convert(table)
            if case.memory == "cuda"
            else gf.pin(table)
            if case.memory == "pinned"
            else table
        )
        out = (
            np.ones_like(table[: len(row_trials.get_indices(case)[0])])
            if case.variant == "reused"
            else None
        )
        return row_trials.create_gather_trial(
            case,
            convert,
            functools.partial(gf.scatter, source_table),
            lambda index: gf.gather(source_table, index, out=out),
        )

    def prepare_scatter(self, case: Case) -> Trial:
        table = gf.pin(row_trials.get_table(case))
        return row_trials.create_scatter_trial(
            case, configure_case(case), functools.partial(gf.scatter, table), table
        )

    def prepare_spmm(self, case: Case) -> Trial:
        edges, x = _create_spmm_inputs(case)
        aggregate: Any = gf.spmm if isinstance(edges, list) else type(edges).spmm
        args = *(edges if isinstance(edges, list) else [edges]), x
        return spmm_trials.create_spmm_trial(case, lambda: aggregate(*args, reduce=case.reduce))

    def prepare_spmm_backward(self, case: Case) -> Trial:
        hop, x = _create_spmm_inputs(case)
        return spmm_trials.create_backward_trial(case, x, lambda x: hop.spmm(x, reduce="mean"))

    def prepare_call(self, case: Case) -> Trial:
        a, b, c = (configure_case(case)(np.zeros(8)) for _ in range(3))
        ignore = gf.get_function("registry._CAPI_Ignore")
        return Trial(
            lambda input_index: ignore(a, b, c),
            lambda result: check_output(result is None, "the result is None"),
            lambda input_indices: [
                timeit.timeit(lambda: ignore(a, b, c), number=CALL_COUNT) / CALL_COUNT
                for _ in input_indices
            ],
        )

    def prepare_train(self, case: Case) -> Trial:
        from .fetch_overlap import create_overlap_trial

        return create_overlap_trial(case, get_graph(case), configure_case(case))

    prepare_train_overlapped = prepare_train

    def prepare_load(self, case: Case) -> Trial:
        from . import loaders

        configure_case(case)
        if case.variant == "PyG":
            from graphfeed.pyg import NeighborLoader

            return loaders.prepare_pyg_loading(case, NeighborLoader)
        return loaders.prepare_graphfeed_loading(
            case, get_graph(replace(case, memory="cpu" if case.memory == "cpu" else "cuda"))
        )

    def prepare_sample_epoch(self, case: Case) -> Trial:
        seeds = configure_case(case)(loader_trials.generate_seeds(case))
        loader = gf.NodeLoader(get_graph(case), seeds, case.fanouts, batch_size=case.id_count)
        return loader_trials.create_loading_trial(
            case,
            lambda: ((batch.nodes, None) for batch in loader),
        )

    def prepare_create(self, case: Case) -> Trial:
        return create_creation_trial(case, configure_case(case))

    def prepare_epoch(self, case: Case) -> Trial:
        from . import cpu_training, gpu_training

        configure_case(case)
        if case.memory == "cpu":
            return cpu_training.prepare_graphfeed_epoch(case, get_graph(case))
        return gpu_training.prepare_gpu_epoch(case, "graphfeed")


class GraphfeedWithPygLayers:
    """`NodeLoader` with the model of WholeGraph's epoch, so that only the loader differs."""

    release_caches = GraphfeedPython.release_caches

    def prepare_epoch(self, case: Case) -> Trial:
        from .gpu_training import prepare_gpu_epoch

        configure_case(case)
        return prepare_gpu_epoch(case, "graphfeed+pyg")


class GraphfeedPyg:
    """`graphfeed.pyg` with PyG's model, so that only the loader differs from PyG's epoch."""

    release_caches = GraphfeedPython.release_caches

    def prepare_epoch(self, case: Case) -> Trial:
        from graphfeed.pyg import NeighborLoader

        from .cpu_training import prepare_pyg_epoch

        configure_case(case)
        return prepare_pyg_epoch(case, NeighborLoader)


@functools.cache
def get_c_timer() -> gf.Function:
    check_output(
        ctypes.CDLL(str(data.REPOSITORY_ROOT / "build" / "bench_native.so")).register_timer() == 0,
        "register_timer returns 0",
    )
    return gf.get_function("bench.Time")


def _attach_c_timer(trial: Trial, function_name: str, calls: list[list[Any]]) -> Trial:
    trial.measure = lambda input_indices: get_c_timer()(
        function_name, [calls[input_index % len(calls)] for input_index in input_indices], 1, "cuda"
    )
    return trial


class GraphfeedC:
    """The timed loop runs in bench/native.c. The output is checked from Python."""

    release_caches = GraphfeedPython.release_caches

    def prepare_sample(self, case: Case) -> Trial:
        convert = configure_case(case)
        case = graphfeed_samplers.match_edge_count(case, convert)
        trial, graph = GraphfeedPython().prepare_sample(case), get_graph(case)
        calls = [
            [graph, *graphfeed_samplers.get_sample_arguments(case, seeds, convert)]
            for seeds in get_seeds(case)
        ]
        return _attach_c_timer(trial, "sampling._CAPI_Sample", calls)

    def prepare_filter(self, case: Case) -> Trial:
        calls = [
            list(map(configure_case(case), pair))
            for pair in data.generate_filter_inputs(case.id_count)
        ]
        get_c_timer()
        trial = create_filter_trial(case, configure_case(case), gf.get_function("bench.Filter"))
        return _attach_c_timer(trial, "bench.Filter", calls)

    def prepare_call(self, case: Case) -> Trial:
        trial, args = GraphfeedPython().prepare_call(case), [configure_case(case)(np.zeros(8))] * 3
        trial.measure = lambda input_indices: get_c_timer()(
            "registry._CAPI_Ignore", [args] * len(input_indices), 50 * CALL_COUNT, None
        )
        return trial
