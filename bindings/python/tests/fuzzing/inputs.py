"""Random graphs and ID arrays for fuzz_reference.py."""

from dataclasses import dataclass

import graphfeed as gf
import numpy as np
from support.graphs import generate_edges
from support.random_options import choose_item, generate_weights

INDEX_DTYPES = [np.int32, np.int64]
#: The key of an untyped graph's only relation, as in reference.py.
UNTYPED = ("", "", "")


@dataclass(frozen=True)
class CaseSize:
    """Upper bounds on the inputs of one case."""

    node_count: int
    edge_count: int
    seed_count: int
    #: The limit on the result of `estimate_reference_cost`.
    reference_cost: int


TINY = CaseSize(30, 400, 12, 10_000)
MEDIUM = CaseSize(1_500, 20_000, 600, 60_000)
#: Exceeds the task sizes of the CPU implementation, so that several threads run.
LARGE = CaseSize(20_000, 300_000, 12_000, 500_000)


def choose_count(rng, max_count, min_count=0):
    """Return a count in the upper half of the range, or with probability 0.15 anywhere in it."""
    lower_bound = min_count if rng.random() < 0.15 else max(min_count, max_count // 2)
    return int(rng.integers(lower_bound, max(lower_bound, max_count) + 1))


def generate_ids(rng, id_bound, shape):
    return rng.integers(0, id_bound, shape).astype(choose_item(rng, INDEX_DTYPES))


@dataclass
class RandomGraph:
    """A graph and its input arrays. Each dict is by relation, except `node_counts`."""

    graph: gf.Graph | gf.HeteroGraph
    node_counts: dict
    edges: dict
    weights: dict
    #: The time of each edge, also if the graph was given `node_times`.
    times: dict
    reverse: dict

    @property
    def is_typed(self):
        return UNTYPED not in self.edges

    def to_argument(self, values):
        """Return a dict by type or relation unchanged, or its only value for an untyped graph."""
        return values if self.is_typed else next(iter(values.values()))


def generate_bipartite_edges(rng, source_count, destination_count, edge_count):
    """Return (src, dst) with heavy-tailed in-degrees or, with probability 1/4, out-degrees."""
    node_count, dtype = max(source_count, destination_count), choose_item(rng, INDEX_DTYPES)
    endpoints = generate_edges(node_count, edge_count, rng.integers(2**32), dtype)
    src, dst = endpoints[::-1] if rng.random() < 0.25 else endpoints
    return src % source_count, dst % destination_count


def generate_untyped_graph(rng, size):
    node_count = choose_count(rng, size.node_count, 1)
    edge_count = choose_count(rng, size.edge_count // choose_item(rng, [1, 1, 8]))
    src, dst = generate_bipartite_edges(rng, node_count, node_count, edge_count)
    attributes, times = {"weights": generate_weights(rng, edge_count)}, {}
    if time_parameter := choose_item(rng, ["", "times", "node_times"]):
        is_per_edge = time_parameter == "times"
        values = rng.integers(-5, 20, edge_count if is_per_edge else node_count)
        attributes[time_parameter] = values
    if rng.random() < 0.3:
        order = np.argsort(dst, kind="stable")
        src, dst = src[order], dst[order]
        indptr = np.searchsorted(dst, np.arange(node_count + 1)).astype(
            choose_item(rng, INDEX_DTYPES)
        )
        graph = gf.Graph(indptr, src, **attributes)
    else:
        graph = gf.Graph.from_edges(src, dst, node_count, **attributes)
    if time_parameter:
        times[UNTYPED] = values if is_per_edge else values[src]
    weights = {UNTYPED: attributes["weights"]}
    return RandomGraph(
        graph, {"": node_count}, {UNTYPED: (src, dst)}, weights, times, {UNTYPED: UNTYPED}
    )


def generate_typed_graph(rng, size):
    node_types, names = "uvw"[: rng.integers(1, 4)], "abcd"[: rng.integers(1, 5)]
    node_counts = {
        node_type: choose_count(rng, size.node_count // len(node_types), 1)
        for node_type in node_types
    }
    edges, reverse = {}, {}
    for name in names:
        src_type, dst_type = choose_item(rng, node_types), choose_item(rng, node_types)
        relation, has_reverse = (src_type, name, dst_type), rng.random() < 0.3
        edge_count = choose_count(rng, size.edge_count // len(names) // (1 + has_reverse))
        edges[relation] = generate_bipartite_edges(
            rng, node_counts[src_type], node_counts[dst_type], edge_count
        )
        if has_reverse:
            reverse[relation] = dst_type, name.upper(), src_type
            edges[reverse[relation]] = edges[relation][::-1]
    edge_counts = {
        relation: len(src)
        for index, (relation, (src, _)) in enumerate(edges.items())
        if index == 0 or rng.random() < 0.7
    }
    weights = {relation: generate_weights(rng, count) for relation, count in edge_counts.items()}
    time_parameter, times, node_times = choose_item(rng, ["", "times", "node_times"]), {}, {}
    for relation, edge_count in edge_counts.items():
        if time_parameter == "times":
            times[relation] = rng.integers(-5, 20, edge_count)
        elif time_parameter == "node_times":
            node_times[relation[0]] = rng.integers(-5, 20, node_counts[relation[0]])
    graph = gf.HeteroGraph(
        edges, node_counts, reverse=reverse, weights=weights, times=times, node_times=node_times
    )
    for relation, (src, _) in edges.items():
        if relation[0] in node_times:
            times[relation] = node_times[relation[0]][src]
    reverse |= {backward: forward for forward, backward in reverse.items()}
    return RandomGraph(graph, node_counts, edges, weights, times, reverse)
