"""Random combinations of all sampling options on random graphs, compared with reference.py."""

import graphfeed as gf
import numpy as np
import pytest
import reference
from hypothesis import given
from support.batches import batch_to_lists
from support.random_cases import generate_typed_case, generate_untyped_case
from support.random_options import FANOUTS, choose_item, choose_sampling_options
from support.strategies import RANDOM_SEEDS

#: With many relations, the CPU lists sparse rows, and a hop builds a relation when it is read.
each_relation_count = pytest.mark.parametrize(
    "relation_counts", [(1, 4), (14, 24)], ids=["few", "many"]
)


@given(RANDOM_SEEDS)
def test_sample_matches_the_reference(placement, seed):
    rng = np.random.default_rng(seed)
    graph, seeds, options, rows, reference_options = generate_untyped_case(placement, rng)
    fanouts = [choose_item(rng, FANOUTS) for _ in range(rng.integers(1, 3))]
    expand, fetch_indices = choose_item(rng, ["all", "new"]), rng.random() < 0.7
    batch = graph.sample(
        placement.to_device(seeds),
        fanouts,
        seed=seed,
        expand=expand,
        fetch_indices=fetch_indices,
        **options,
    )
    expected = reference.sample_hops(
        rows, seeds.tolist(), fanouts, seed, expand=expand, **reference_options
    )
    assert batch_to_lists(batch.fetch_indices()) == expected


@given(RANDOM_SEEDS)
def test_sample_neighbors_matches_the_reference(placement, seed):
    rng = np.random.default_rng(seed)
    graph, seeds, options, rows, reference_options = generate_untyped_case(placement, rng)
    fanout, fetch_indices = choose_item(rng, FANOUTS), rng.random() < 0.7
    sample = graph.sample_neighbors(
        placement.to_device(seeds), fanout, seed=seed, fetch_indices=fetch_indices, **options
    )
    actual = (
        sample.indptr.tolist(),
        sample.fetch_indices().tolist(),
        sample.original_edge_ids.tolist(),
    )
    assert actual == reference.sample_one_hop(
        rows, seeds.tolist(), fanout, seed, **reference_options
    )


@each_relation_count
@given(RANDOM_SEEDS)
def test_hetero_sample_matches_the_reference(placement, relation_counts, seed):
    rng = np.random.default_rng(seed)
    graph, node_counts, rows, options, has_times = generate_typed_case(
        placement, rng, relation_counts
    )
    reference_options, is_temporal = choose_sampling_options(rng, has_times)
    seed_count, hop_count = rng.integers(1, 6), rng.integers(1, 3)
    seeds = {
        node_type: rng.integers(0, count, seed_count).tolist()
        for node_type, count in node_counts.items()
        if rng.random() < 0.8
    }
    times, first_trees = None, dict.fromkeys(seeds, 0)
    if is_temporal and rng.integers(2):
        times = rng.integers(0, 25, seed_count).tolist()
        options["seed_times"] = placement.to_device(times)
    elif is_temporal:
        times = rng.integers(0, 25, seed_count * len(seeds)).tolist()
        first_trees = {
            node_type: type_index * seed_count for type_index, node_type in enumerate(seeds)
        }
        options["seed_times"] = {
            node_type: times[first : first + seed_count] for node_type, first in first_trees.items()
        }
    fanouts = {relation: [choose_item(rng, FANOUTS) for _ in range(hop_count)] for relation in rows}
    reference_options["expand"] = choose_item(rng, ["all", "new"])
    batch = graph.sample(
        {node_type: placement.to_device(node_ids) for node_type, node_ids in seeds.items()},
        fanouts,
        seed=seed,
        temporal=is_temporal,
        fetch_indices=rng.random() < 0.7,
        **options,
        **reference_options,
    )
    if rng.integers(2):
        batch.start_fetch(original_edge_ids=bool(rng.integers(2)))
    tree_seeds = {
        node_type: [
            ((first_trees[node_type] + i) * is_temporal, node) for i, node in enumerate(node_ids)
        ]
        for node_type, node_ids in seeds.items()
    }
    expected = reference.sample_typed_hops(
        rows, node_counts, tree_seeds, fanouts, seed, times=times, **reference_options
    )
    assert batch_to_lists(batch.fetch_indices()) == expected


@each_relation_count
@given(RANDOM_SEEDS)
def test_hetero_sample_neighbors_equals_the_first_hop_of_sample(placement, relation_counts, seed):
    rng = np.random.default_rng(seed)
    graph, node_counts, rows, options, _ = generate_typed_case(placement, rng, relation_counts)
    options |= choose_sampling_options(rng, False)[0] | {"seed": seed, "temporal": False}
    seeds = {
        node_type: placement.to_device(rng.permutation(count)[:5])
        for node_type, count in node_counts.items()
    }
    fanouts = {relation: choose_item(rng, FANOUTS) for relation in rows}
    batch = graph.sample(seeds, [fanouts], **options)
    samples = graph.sample_neighbors(seeds, fanouts, fetch_indices=rng.random() < 0.5, **options)
    assert samples.keys() == rows.keys()
    for relation, sample in samples.items():
        hop, removed_ids = batch.hops[0][relation], rng.integers(0, 60, 30)
        sources = np.asarray(batch.nodes[relation[0]])[np.asarray(hop.indices)]
        ids = np.asarray(hop.original_edge_ids)
        filtered_sample = sample.without_edges(gf.Filter(removed_ids))
        is_kept = ~np.isin(ids, removed_ids)
        assert sample.indptr.tolist() == hop.indptr.tolist()
        assert (sample.fetch_indices().tolist(), sample.original_edge_ids.tolist()) == (
            sources.tolist(),
            ids.tolist(),
        )
        assert (
            filtered_sample.fetch_indices().tolist(),
            filtered_sample.original_edge_ids.tolist(),
        ) == (
            sources[is_kept].tolist(),
            ids[is_kept].tolist(),
        )


@each_relation_count
@given(RANDOM_SEEDS)
def test_subgraph_contains_every_edge_between_its_nodes(placement, relation_counts, seed):
    rng = np.random.default_rng(seed)
    graph, node_counts, rows, options, _ = generate_typed_case(placement, rng, relation_counts)
    requested_nodes = {
        node_type: rng.integers(0, count, 12).tolist() for node_type, count in node_counts.items()
    }
    batch = graph.subgraph(
        {
            node_type: placement.to_device(node_ids)
            for node_type, node_ids in requested_nodes.items()
        },
        **options,
    )
    nodes = {
        node_type: list(dict.fromkeys(node_ids)) for node_type, node_ids in requested_nodes.items()
    }
    assert {node_type: node_ids.tolist() for node_type, node_ids in batch.nodes.items()} == nodes
    for (src, name, dst), hop in batch.hops[0].items():
        expected_rows = [
            [
                edge
                for edge in rows[src, name, dst].get(node, [])
                if edge.source in nodes[src] and not edge.is_excluded
            ]
            for node in nodes[dst]
        ]
        assert np.diff(hop.indptr.tolist()).tolist() == list(map(len, expected_rows))
        assert hop.original_edge_ids.tolist() == [edge.id for row in expected_rows for edge in row]
        assert hop.indices.tolist() == [
            nodes[src].index(edge.source) for row in expected_rows for edge in row
        ]
