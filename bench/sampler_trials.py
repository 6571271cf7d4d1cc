"""The inputs and trials of the weighted, temporal, typed, negative and subgraph samplers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import data
from .cases import Case
from .data import Array, Csc
from .trial import Hop, Trial, check_output, get_seeds, to_numpy

MAX_TIMESTAMP = 1_000_000
#: Nodes with even IDs have the first type, and those with odd IDs the second.
NODE_TYPES = ("a", "b")
RELATIONS = [(src, src + dst, dst) for src, dst in itertools.product(NODE_TYPES, NODE_TYPES)]
Relation = tuple[str, str, str]


@functools.lru_cache(maxsize=1)
def generate_weights(graph_name: str) -> Array:
    return 1 - data.generate_uniform(data.load_graph(graph_name).indices.shape, seed=5)


@functools.lru_cache(maxsize=1)
def generate_edge_times(graph_name: str) -> Array:
    """Return even timestamps that ascend uniformly within each row. pyg-lib needs them sorted."""
    indptr = data.load_graph(graph_name).indptr
    degrees = np.diff(indptr)
    timestamps = np.arange(indptr[-1])
    timestamps -= np.repeat(indptr[:-1], degrees)
    timestamps *= np.repeat(MAX_TIMESTAMP // np.maximum(degrees, 1), degrees)
    timestamps &= ~1
    return timestamps


@functools.lru_cache(maxsize=1)
def split_relations(graph_name: str) -> dict[Relation, Csc]:
    """Split the graph by relation, with per-type node IDs. An edge's ID is its position."""
    csc, csc_by_relation = data.load_graph(graph_name), {}
    _, dst = data.to_edge_list(csc)
    for relation_index, relation in enumerate(RELATIONS):
        in_relation = (csc.indices & 1 == relation_index // 2) & (dst & 1 == relation_index % 2)
        degrees = np.bincount(dst[in_relation] >> 1, minlength=(csc.node_count + 1) // 2)
        csc_by_relation[relation] = Csc(
            np.concatenate([[0], np.cumsum(degrees)]), csc.indices[in_relation] >> 1
        )
    return csc_by_relation


def get_edge_lists(graph_name: str) -> dict[Relation, tuple[Array, Array]]:
    return {
        relation: data.to_edge_list(csc) for relation, csc in split_relations(graph_name).items()
    }


def split_by_type(seeds: Array, convert: Callable[[Array], Any]) -> dict[str, Any]:
    return {
        node_type: convert(seeds[seeds & 1 == parity] >> 1)
        for parity, node_type in enumerate(NODE_TYPES)
    }


def _create_cycling_trial(
    inputs: Sequence[Any], run: Callable[..., Any], check: Callable[[Any], None]
) -> Trial:
    return Trial(lambda input_index: run(*inputs[input_index % len(inputs)]), check)


def create_typed_trial(
    case: Case,
    convert: Callable[[Array], Any],
    sample: Callable[[dict[str, Any]], Any],
    get_hops: Callable[[Any], Sequence[dict[Relation, Hop]]] = list,
) -> Trial:
    """`case.fanouts` applies to each relation."""
    batches = get_seeds(case)

    def check(result: Any) -> None:
        frontier = split_by_type(batches[0], np.asarray)
        for fanout, hop in zip(case.fanouts, get_hops(result), strict=True):
            next_frontier = dict(frontier)
            for (src, name, dst), csc in split_relations(case.graph_name).items():
                nodes, indices, edges = map(to_numpy, hop[src, name, dst])
                check_output(csc.indices[edges] == nodes[indices], "sources match the edge IDs")
                check_output(np.diff(np.sort(edges)) > 0, "edge IDs are unique")
                check_output(
                    len(edges) == np.minimum(np.diff(csc.indptr)[frontier[dst]], fanout).sum(),
                    "each row has min(degree, fanout) edges",
                )
                next_frontier[src] = np.union1d(next_frontier[src], csc.indices[edges])
            frontier = next_frontier

    return _create_cycling_trial(
        [[split_by_type(seeds, convert)] for seeds in batches], sample, check
    )


def generate_seed_times(seed_count: int) -> Array:
    """Return odd timestamps. None equals an edge's, so `<` and `<=` select the same edges."""
    return np.random.default_rng(6).integers(MAX_TIMESTAMP // 2, MAX_TIMESTAMP, seed_count) | 1


def create_temporal_trial(
    case: Case,
    convert: Callable[[Array], Any],
    sample: Callable[[Any, Any], Any],
    get_edges: Callable[[Any], tuple[Any, Any, Any]],
) -> Trial:
    """Each hop expands only new nodes. `get_edges` returns each edge's source, tree and ID."""
    batches, root_times = get_seeds(case), generate_seed_times(case.id_count)

    def check(result: Any) -> None:
        csc = data.load_graph(case.graph_name)
        sources, trees, edges = map(to_numpy, get_edges(result))
        check_output(csc.indices[edges] == sources, "sources match the edge IDs")
        check_output(
            generate_edge_times(case.graph_name)[edges] < root_times[trees],
            "each edge is earlier than its seed",
        )
        check_output(
            len(edges) > 4 * case.id_count * case.fanouts[0], "hops after the first have edges"
        )

    return _create_cycling_trial(
        [[convert(seeds), convert(root_times)] for seeds in batches], sample, check
    )


def create_negatives_trial(
    case: Case, convert: Callable[[Array], Any], sample_negatives: Callable[[Any], tuple[Any, Any]]
) -> Trial:
    """`sample_negatives` takes sources, and returns the src and dst of one pair per source."""

    def check(result: Any) -> None:
        csc = data.load_graph(case.graph_name)
        src, dst = (to_numpy(ids).ravel() for ids in result)
        check_output(len(dst) == case.id_count, "there is one negative per source")
        for source, destination in zip(src[:2000], dst, strict=False):
            check_output(
                csc.indices[csc.indptr[destination] : csc.indptr[destination + 1]] != source,
                "no pair is an edge",
            )
            check_output(
                csc.indices[csc.indptr[source] : csc.indptr[source + 1]] != destination,
                "no reversed pair is an edge",
            )

    return _create_cycling_trial(
        [[convert(seeds)] for seeds in get_seeds(case)], sample_negatives, check
    )


def create_subgraph_trial(
    case: Case, convert: Callable[[Array], Any], get_subgraph_edge_ids: Callable[[Any], Any]
) -> Trial:
    def check(edges: Any) -> None:
        csc = data.load_graph(case.graph_name)
        is_member = np.zeros(csc.node_count, bool)
        is_member[get_seeds(case)[0]] = True
        positions = np.flatnonzero(np.repeat(is_member, np.diff(csc.indptr)))
        expected = positions[is_member[csc.indices[positions]]]
        check_output(
            np.array_equal(np.sort(to_numpy(edges)), expected),
            "edge IDs equal those of the induced subgraph",
        )

    return _create_cycling_trial(
        [[convert(seeds)] for seeds in get_seeds(case)], get_subgraph_edge_ids, check
    )
