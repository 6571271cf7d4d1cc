"""The sampling checks of fuzz_reference.py.

Each `create_*_check` function generates a case and computes its expected result. It returns a
description, and a function that runs the case on a placement and asserts that result.
"""

import graphfeed as gf
import numpy as np
import reference
from numpy.testing import assert_array_equal
from support.batches import assert_arrays_equal, batch_to_arrays
from support.random_options import (
    FANOUTS,
    build_reference_rows,
    choose_item,
    choose_sampling_options,
)

from fuzzing.inputs import (
    TINY,
    UNTYPED,
    choose_count,
    generate_ids,
    generate_typed_graph,
    generate_untyped_graph,
)


def generate_exclusions(rng, inputs, seeds):
    """Return the reference's rows, and a function from a placement to the exclusion options."""
    listed_ids, listed_pairs = {}, {}
    excluded_ids = {relation: set() for relation in inputs.edges}
    excluded_pairs = {relation: set() for relation in inputs.edges}
    for relation, (src, dst) in inputs.edges.items():
        src_type, _, dst_type = relation
        reverse = inputs.reverse.get(relation)
        if len(src) and rng.random() < 0.35:
            ids = generate_ids(rng, len(src), len(src) // choose_item(rng, [2, 7, 100]) + 1)
            listed_ids[relation] = gf.Filter(ids) if rng.integers(2) else ids
            for affected in {relation, reverse or relation}:
                excluded_ids[affected].update(ids.tolist())
        if rng.random() < 0.35:
            # Random pairs are seldom edges, so add in-edges of the seeds.
            seed_edges = np.flatnonzero(np.isin(dst, seeds.get(dst_type, [])))
            selected = rng.permutation(seed_edges)[: choose_item(rng, [3, 40, 3000])]
            pair_src, pair_dst = (
                np.concatenate(
                    [endpoint[selected], generate_ids(rng, inputs.node_counts[endpoint_type], 9)]
                )
                for endpoint, endpoint_type in ((src, src_type), (dst, dst_type))
            )
            listed_pairs[relation] = pair_src, pair_dst
            forward = set(zip(pair_src.tolist(), pair_dst.tolist(), strict=True))
            backward = {pair[::-1] for pair in forward}
            if reverse and src_type == dst_type:
                forward = backward = forward | backward
            excluded_pairs[relation] |= forward
            if reverse:
                excluded_pairs[reverse] |= backward

    def create_options(placement):
        options = {
            "exclude_edges": {
                relation: ids if isinstance(ids, gf.Filter) else placement.to_device(ids)
                for relation, ids in listed_ids.items()
            },
            "exclude_pairs": {
                relation: tuple(map(placement.to_device, endpoints))
                for relation, endpoints in listed_pairs.items()
            },
        }
        return {name: inputs.to_argument(values) for name, values in options.items() if values}

    rows = {
        relation: build_reference_rows(
            inputs.edges[relation],
            excluded_ids[relation],
            excluded_pairs[relation],
            inputs.weights.get(relation),
            inputs.times.get(relation),
        )
        for relation in (inputs.graph.num_edges if inputs.is_typed else [UNTYPED])
    }
    return rows, create_options


def choose_options(rng, inputs):
    """Return options for both the library and the reference, and whether the seeds have times."""
    options, is_temporal = choose_sampling_options(rng, bool(inputs.times))
    # A window of 1 contains no integer time, so it gives an empty sample. Keep few of those.
    if options.get("window") == 1:
        options["window"] = choose_item(rng, [1, 2, 5, 20, 20, 100])
    return options, is_temporal


def estimate_reference_cost(inputs, seed_count, fanouts, options, has_trees):
    """Estimate the reference's time for `seed_count` seeds of each type, in sampled edges."""
    row_counts, cost = dict.fromkeys(inputs.node_counts, seed_count), 0
    tree_count = seed_count * len(row_counts) if has_trees else 1
    for hop_fanouts in zip(*fanouts.values(), strict=True):
        frontier_sizes = dict(row_counts)
        for relation, fanout in zip(fanouts, hop_fanouts, strict=True):
            src_type, _, dst_type = relation
            degree = len(inputs.edges[relation][0]) / inputs.node_counts[dst_type]
            is_exact = options["replace"] and fanout >= 0
            row_size = degree if fanout == -1 else fanout if is_exact else min(fanout, degree)
            scan_cost = degree * (1 if options["method"] == "labor" else 0.1)
            if options["weighted"]:
                scan_cost += degree * min(max(fanout, 0), 90) / 40
            cost += frontier_sizes[dst_type] * (1 + row_size + scan_cost)
            row_counts[src_type] = min(
                row_counts[src_type] + frontier_sizes[dst_type] * row_size,
                inputs.node_counts[src_type] * tree_count,
            )
    return cost


def choose_workload(rng, size, inputs, hop_count, options, has_trees):
    """Return a seed count and fanouts by relation that the reference can sample in its budget."""
    seed_count = choose_count(rng, size.seed_count)
    fanouts = {
        relation: [choose_item(rng, FANOUTS) for _ in range(hop_count)] for relation in inputs.edges
    }
    while (
        estimate_reference_cost(inputs, seed_count, fanouts, options, has_trees)
        > size.reference_cost
    ):
        if hop_count > 1 and (seed_count <= 1 or (not has_trees and rng.random() < 0.2)):
            hop_count -= 1
            fanouts = {relation: values[:hop_count] for relation, values in fanouts.items()}
        elif seed_count > 1:
            seed_count //= 2
        else:
            break
    return seed_count, fanouts


def compute_csc_positions(inputs):
    """Return the index in an untyped graph's `indices` of each original edge ID."""
    _, dst = inputs.edges[UNTYPED]
    return np.argsort(np.lexsort((inputs.times.get(UNTYPED, np.zeros(len(dst))), dst)))


def create_sample_check(rng, size, generate_graph):
    inputs, seed = generate_graph(rng, size), int(rng.integers(2**64, dtype=np.uint64))
    options, is_temporal = choose_options(rng, inputs)
    options["expand"] = choose_item(rng, ["all", "new"])
    seed_count, fanouts = choose_workload(
        rng, size, inputs, rng.integers(1, 4), options, is_temporal
    )
    seeds = {
        node_type: generate_ids(rng, node_count, seed_count)
        for node_type, node_count in inputs.node_counts.items()
        if not inputs.is_typed or rng.random() < 0.9
    }
    has_shared_trees = not (inputs.is_typed and seeds) or rng.random() < 0.5
    times = rng.integers(-6, 25, (1 if has_shared_trees else len(seeds), seed_count))
    seeds_with_trees = {}
    for type_index, (node_type, ids) in enumerate(seeds.items()):
        trees = np.arange(seed_count) + (0 if has_shared_trees else type_index * seed_count)
        trees *= is_temporal
        seeds_with_trees[node_type] = list(zip(trees.tolist(), ids.tolist(), strict=True))
    rows, create_exclusion_options = generate_exclusions(rng, inputs, seeds)
    tree_times = times.ravel().tolist() if is_temporal else None
    expected = reference.sample_typed_hops(
        rows, inputs.node_counts, seeds_with_trees, fanouts, seed, times=tree_times, **options
    )
    expected = {name: np.asarray(values) for name, values in expected.items()}
    options |= {"seed": seed, "temporal": is_temporal, "fetch_indices": rng.random() < 0.7}
    expected_positions = {}
    if not inputs.is_typed:
        positions = compute_csc_positions(inputs)
        for hop_index in range(len(fanouts[UNTYPED])):
            edge_ids = expected[f"original_edge_ids {hop_index}"].astype(int)
            expected_positions[hop_index, UNTYPED] = positions[edge_ids]

    def check_sample(placement):
        arguments = options | create_exclusion_options(placement)
        if is_temporal and has_shared_trees:
            arguments["seed_times"] = placement.to_device(times[0])
        elif is_temporal:
            arguments["seed_times"] = dict(zip(seeds, map(placement.to_device, times), strict=True))
        device_seeds = {node_type: placement.to_device(ids) for node_type, ids in seeds.items()}
        batch = placement.store_graph(inputs.graph).sample(
            inputs.to_argument(device_seeds), inputs.to_argument(fanouts), **arguments
        )
        assert_arrays_equal(batch_to_arrays(batch.fetch_indices()), expected)
        actual_positions = {
            (hop_index, relation): np.asarray(hop.csc_positions)
            for hop_index, hops in enumerate(batch.hops)
            for relation, hop in (hops if inputs.is_typed else {UNTYPED: hops}).items()
        }
        # A typed graph's CSC layout is unspecified, so later runs are compared with the first.
        if not expected_positions:
            expected_positions.update(actual_positions)
        assert_arrays_equal(actual_positions, expected_positions)

    return f"{inputs.graph}.sample({seed_count} seeds, {fanouts}, {options})", check_sample


def create_sample_neighbors_check(rng, size):
    inputs, seed = generate_untyped_graph(rng, size), int(rng.integers(2**64, dtype=np.uint64))
    options, is_temporal = choose_options(rng, inputs)
    seed_count, fanouts = choose_workload(rng, size, inputs, 1, options, True)
    (fanout,), seeds = fanouts[UNTYPED], generate_ids(rng, inputs.node_counts[""], seed_count)
    times = rng.integers(-6, 25, seed_count).tolist() if is_temporal else None
    rows, create_exclusion_options = generate_exclusions(rng, inputs, {"": seeds})
    indptr, indices, edge_ids = reference.sample_one_hop(
        rows[UNTYPED], seeds.tolist(), fanout, seed, times, **options
    )
    expected = {"indptr": indptr, "indices": indices, "original_edge_ids": edge_ids}
    expected["csc_positions"] = compute_csc_positions(inputs)[edge_ids]
    options |= {"seed": seed, "temporal": is_temporal, "fetch_indices": rng.random() < 0.7}

    def check_sample_neighbors(placement):
        sample = placement.store_graph(inputs.graph).sample_neighbors(
            placement.to_device(seeds),
            fanout,
            seed_times=placement.to_device(times) if is_temporal else None,
            **options,
            **create_exclusion_options(placement),
        )
        sample.fetch_indices()
        actual = {name: np.asarray(getattr(sample, name)) for name in expected}
        assert_arrays_equal(actual, expected)
        assert actual["indices"].dtype == inputs.graph.indices.dtype
        assert actual["indptr"].dtype == actual["csc_positions"].dtype == inputs.graph.indptr.dtype

    description = f"{inputs.graph}.sample_neighbors({seed_count} seeds, {fanout}, {options})"
    return description, check_sample_neighbors


def encode_pairs(src, dst):
    return np.asarray(src, np.int64) << 32 | np.asarray(dst, np.int64)


def create_sample_negatives_check(rng, size):
    inputs = choose_item(rng, [generate_untyped_graph, generate_typed_graph])(rng, size)
    relation = choose_item(rng, list(inputs.edges))
    source_count, destination_count = (inputs.node_counts[key] for key in relation[::2])
    src = generate_ids(rng, source_count, choose_count(rng, size.seed_count))
    dst = generate_ids(rng, destination_count, len(src)) if rng.integers(2) else None
    # 40 samples for each node omit an allowed node with probability under exp(-40).
    covers_all_nodes = size is TINY and rng.random() < 0.5
    count = 40 * destination_count if covers_all_nodes else choose_item(rng, [0, 1, 1, 5])
    options = {"seed": int(rng.integers(2**63)), "strict": rng.random() < 0.85}
    options["relation"] = relation if inputs.is_typed else None

    pairs = [inputs.edges[relation], *([] if dst is None else [(src, dst)])]
    if relation[0] == relation[2]:
        pairs += [endpoints[::-1] for endpoints in pairs] + [(src, src)]
    forbidden = np.unique(np.concatenate([encode_pairs(*endpoints) for endpoints in pairs]))
    forbidden = forbidden if options["strict"] else forbidden[:0]
    allowed_counts = destination_count - np.bincount(forbidden >> 32, minlength=source_count)[src]
    expects_error, results = count > 0 and not allowed_counts.all(), []

    def check_sample_negatives(placement):
        endpoints = placement.to_device(src), None if dst is None else placement.to_device(dst)
        try:
            result = placement.store_graph(inputs.graph).sample_negatives(
                *endpoints, count, **options
            )
        except gf.BadValueError as error:
            if expects_error and "no negative" in str(error):
                return
            raise
        assert not expects_error, "expected BadValueError: a source allows no destination"
        results.append(negatives := np.asarray(result))
        assert negatives.shape == (len(src), count)
        assert ((negatives >= 0) & (negatives < destination_count)).all(), "ID out of range"
        assert not np.isin(encode_pairs(src[:, None], negatives), forbidden).any(), "forbidden pair"
        if covers_all_nodes:
            assert_array_equal([len(np.unique(row)) for row in negatives], allowed_counts)
        assert_array_equal(negatives, results[0], err_msg="differs from the first run")

    description = f"{inputs.graph}.sample_negatives({len(src)} sources, {count=}, {options})"
    return description, check_sample_negatives
