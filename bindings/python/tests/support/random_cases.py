"""Random graphs with weights, times and exclusions, and their rows for reference.py."""

import pickle

import graphfeed as gf
import numpy as np

from .random_options import (
    build_reference_rows,
    choose_item,
    choose_sampling_options,
    generate_weights,
)


def generate_edge_list(rng, source_count, destination_count):
    edge_count = choose_item(rng, [0, 7, 60, 60, 400, 400])
    dtype = choose_item(rng, [np.int32, np.int64])
    dst = (rng.random(edge_count) ** 3 * destination_count).astype(dtype)
    return rng.integers(0, source_count, edge_count).astype(dtype), dst


def generate_untyped_case(placement, rng):
    """Return (graph, seeds, library options, reference rows, reference options)."""
    node_count = int(rng.integers(1, 30))
    endpoints = generate_edge_list(rng, node_count, node_count)
    edge_count, time_parameter = len(endpoints[0]), choose_item(rng, ["", "times", "node_times"])
    weights = generate_weights(rng, edge_count)
    times = rng.integers(-5, 20, edge_count if time_parameter == "times" else node_count)
    graph = gf.Graph.from_edges(
        *endpoints, node_count, weights, **({time_parameter: times} if time_parameter else {})
    )
    times = (
        {"": None, "times": times}.get(time_parameter)
        if time_parameter != "node_times"
        else times[endpoints[0]]
    )
    seeds = rng.integers(0, node_count, rng.integers(12))
    reference_options, is_temporal = choose_sampling_options(rng, bool(time_parameter))
    seed_times = rng.integers(-6, 25, len(seeds)).tolist() if is_temporal else None
    options = (
        {"seed_times": placement.to_device(seed_times)} if is_temporal else {"temporal": False}
    )
    excluded_ids, excluded_pairs = [], set()
    if edge_count and rng.integers(2):
        excluded_ids = rng.integers(0, edge_count, edge_count // choose_item(rng, [2, 7])).tolist()
        options["exclude_edges"] = choose_item(rng, [placement.to_device, gf.Filter])(excluded_ids)
    if rng.integers(2):
        pair_array = rng.integers(0, node_count, (2, 20))
        options["exclude_pairs"] = list(map(placement.to_device, pair_array))
        excluded_pairs = {
            *zip(*pair_array.tolist(), strict=True),
            *zip(*pair_array[::-1].tolist(), strict=True),
        }
    if rng.random() < 0.2:
        graph = pickle.loads(pickle.dumps(graph))
    rows = build_reference_rows(endpoints, excluded_ids, excluded_pairs, weights, times)
    return (
        placement.store_graph(graph),
        seeds,
        options | reference_options,
        rows,
        reference_options | {"seed_times": seed_times},
    )


def generate_typed_case(placement, rng, relation_counts=(1, 4)):
    """Return (graph, node counts, reference rows, exclusion options, has times)."""
    node_counts = {node_type: int(rng.integers(1, 20)) for node_type in "uvw"[: rng.integers(1, 4)]}
    edges, reverse = {}, {}
    for index in range(rng.integers(*relation_counts, endpoint=True)):
        name = f"r{index}"
        src, dst = (choose_item(rng, list(node_counts)) for _ in range(2))
        edges[src, name, dst] = generate_edge_list(rng, node_counts[src], node_counts[dst])
        if rng.random() < 0.3:
            edges[dst, name.upper(), src] = edges[src, name, dst][::-1]
            reverse[src, name, dst] = dst, name.upper(), src
    edge_counts = {relation: len(endpoints[0]) for relation, endpoints in edges.items()}
    attributed_relations = [
        relation for index, relation in enumerate(edges) if index == 0 or rng.random() < 0.7
    ]
    weights = {
        relation: generate_weights(rng, edge_counts[relation]) for relation in attributed_relations
    }
    time_parameter = choose_item(rng, ["", "times", "node_times"])
    times = {
        relation: rng.integers(-5, 20, edge_counts[relation])
        for relation in attributed_relations
        if time_parameter == "times"
    }
    node_times = {
        src: rng.integers(-5, 20, node_counts[src])
        for src, _, _ in attributed_relations
        if time_parameter == "node_times"
    }
    graph = gf.HeteroGraph(
        edges, node_counts, reverse=reverse, weights=weights, times=times, node_times=node_times
    )
    times |= {
        relation: node_times[relation[0]][endpoints[0]]
        for relation, endpoints in edges.items()
        if relation[0] in node_times
    }
    if rng.random() < 0.2:
        graph = pickle.loads(pickle.dumps(graph)).reverse().reverse()

    options = {}
    excluded_ids = {relation: set() for relation in edges}
    excluded_pairs = {relation: set() for relation in edges}
    reverse_relations = reverse | {backward: forward for forward, backward in reverse.items()}
    for relation in edges:
        if edge_counts[relation] and rng.random() < 0.3:
            edge_ids = rng.integers(0, edge_counts[relation], edge_counts[relation] // 3).tolist()
            options.setdefault("exclude_edges", {})[relation] = choose_item(
                rng, [placement.to_device, gf.Filter]
            )(edge_ids)
            for affected in {relation, reverse_relations.get(relation, relation)}:
                excluded_ids[affected].update(edge_ids)
        if rng.random() < 0.3:
            src, dst = (
                rng.integers(0, node_counts[node_type], 20).tolist() for node_type in relation[::2]
            )
            options.setdefault("exclude_pairs", {})[relation[1]] = (
                placement.to_device(src),
                placement.to_device(dst),
            )
            excluded_pairs[relation].update(zip(src, dst, strict=True))
            excluded_pairs.get(reverse_relations.get(relation), set()).update(
                zip(dst, src, strict=True)
            )
            if relation in reverse_relations and relation[0] == relation[2]:
                excluded_pairs[relation].update(zip(dst, src, strict=True))
                excluded_pairs[reverse_relations[relation]].update(zip(src, dst, strict=True))
    rows = {
        relation: build_reference_rows(
            edges[relation],
            excluded_ids[relation],
            excluded_pairs[relation],
            weights.get(relation),
            times.get(relation),
        )
        for relation in graph.num_edges
    }
    return placement.store_graph(graph), node_counts, rows, options, bool(time_parameter)
