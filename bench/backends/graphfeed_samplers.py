"""Builds graphfeed's graphs, and prepares its non-uniform samplers."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import graphfeed as gf
import numpy as np

from .. import data, sampler_trials
from ..cases import Case
from ..trial import Trial, check_output, to_numpy
from ..workloads import generate_seed_batches

Convert = Callable[[data.Array], Any]
OPTIONS: dict[str, dict[str, Any]] = {
    "weighted": {"weighted": True},
    "labor": {"method": "labor"},
    "new": {"expand": "new"},
    "temporal": {"expand": "new"},
    "recent": {"expand": "new", "method": "recent"},
}
#: The graph attribute that each sampler needs.
GRAPH_ATTRIBUTES = {"weighted": "weights", "temporal": "times", "recent": "times", "typed": "types"}


@functools.lru_cache(maxsize=2)
def _build_graph(graph_name: str, uses_int64: bool, memory: str, attribute: str | None) -> Any:
    graph: Any
    if attribute == "types":
        node_counts = dict.fromkeys(
            sampler_trials.NODE_TYPES, (data.load_graph(graph_name).node_count + 1) // 2
        )
        graph = gf.HeteroGraph(sampler_trials.get_edge_lists(graph_name), node_counts)
    else:
        graph = gf.Graph(
            *data.load_graph_as(graph_name, uses_int64),
            weights=sampler_trials.generate_weights(graph_name) if attribute == "weights" else None,
            times=sampler_trials.generate_edge_times(graph_name) if attribute == "times" else None,
        )
    return graph.pin() if memory == "pinned" else graph.to(memory)


def get_graph(case: Case) -> Any:
    return _build_graph(
        case.graph_name, case.uses_int64, case.memory, GRAPH_ATTRIBUTES.get(case.variant)
    )


def get_sample_arguments(case: Case, seeds: data.Array, convert: Convert) -> list[Any]:
    """Return the arguments of `sampling._CAPI_Sample` that follow the graph."""
    options = dict(OPTIONS.get(case.variant, {}))
    if GRAPH_ATTRIBUTES.get(case.variant) == "times":
        options["seed_times"] = convert(sampler_trials.generate_seed_times(case.id_count))
    converted_seeds = (
        sampler_trials.split_by_type(seeds, convert) if case.variant == "typed" else convert(seeds)
    )
    return [converted_seeds, case.fanouts, options]


def _count_sampled_edges(case: Case, convert: Convert) -> int:
    node_count = data.load_graph(case.graph_name).node_count
    (batch,) = generate_seed_batches(node_count, min(case.id_count, node_count), 1)
    seeds, fanouts, options = get_sample_arguments(case, batch, convert)
    hops = get_graph(case).sample(seeds, fanouts, seed=0, **options).hops
    return sum(
        len(relation_hop.indices)
        for hop in hops
        for relation_hop in (hop.values() if isinstance(hop, dict) else [hop])
    )


def match_edge_count(case: Case, convert: Convert) -> Case:
    """Return `case` with the `id_count` that samples as many edges as its reference case."""
    if case.edge_count_reference is None:
        return case
    expected_count = _count_sampled_edges(case.edge_count_reference, convert)
    sizes = [round(64 * 1.02**step) for step in range(400)]
    # Without trees, a hop has at most a row for each node, so more seeds may not suffice.
    while _count_sampled_edges(replace(case, id_count=sizes[-1]), convert) < expected_count:
        check_output(max(case.fanouts) < 100, "uniform sampling can reach the edge count")
        case = replace(case, fanouts=tuple(2 * fanout for fanout in case.fanouts))
    size_index = bisect.bisect(
        sizes[:-1],
        expected_count,
        key=lambda size: _count_sampled_edges(replace(case, id_count=size), convert),
    )
    return replace(case, id_count=sizes[size_index], edge_count_reference=None)


def prepare_typed_sample(case: Case, convert: Convert) -> Trial:
    graph = get_graph(case)

    def sample(seeds: dict[str, Any]) -> Any:
        batch = graph.sample(seeds, case.fanouts)
        return [
            {
                relation: (
                    batch.nodes[relation[0]],
                    relation_hop.indices,
                    relation_hop.original_edge_ids,
                )
                for relation, relation_hop in hop.items()
            }
            for hop in batch.hops
        ]

    return sampler_trials.create_typed_trial(case, convert, sample)


def prepare_temporal_sample(case: Case, convert: Convert) -> Trial:
    graph = get_graph(case)

    def sample(seeds: Any, times: Any) -> Any:
        batch = graph.sample(seeds, case.fanouts, seed_times=times, **OPTIONS[case.variant])
        return batch, [hop.original_edge_ids for hop in batch.hops]

    def get_edges(result: Any) -> tuple[Any, Any, Any]:
        batch, edges = result
        local_ids = np.concatenate([to_numpy(hop.indices) for hop in batch.hops])
        return (
            to_numpy(batch.nodes)[local_ids],
            to_numpy(batch.tree)[local_ids],
            np.concatenate(list(map(to_numpy, edges))),
        )

    return sampler_trials.create_temporal_trial(case, convert, sample, get_edges)
