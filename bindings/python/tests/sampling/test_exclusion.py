"""The `exclude_edges` and `exclude_pairs` sampling options."""

import graphfeed as gf
import numpy as np
import pytest
from support.batches import assert_same_arrays, batch_to_arrays
from support.graphs import generate_edges


def test_exclude_edges_fills_the_fanout_from_the_remaining_edges(placement):
    graph = placement.create_graph([(1, 0), (2, 0), (3, 0)])
    for seed in range(10):
        sample = graph.sample_neighbors(
            placement.to_device([0]), 2, seed=seed, exclude_edges=placement.to_device([0])
        )
        assert sorted(sample.indices.tolist()) == [2, 3]


def test_exclude_pairs_removes_both_directions_in_every_hop(placement):
    graph = placement.create_graph([(0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1)])
    batch = graph.sample(placement.to_device([0, 1]), [-1, -1], exclude_pairs=([0], [1]))
    assert [sorted(hop.original_edge_ids.tolist()) for hop in batch.hops] == [[3, 5], [2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"exclude_edges": [0]}, [1]),
        ({"exclude_edges": [0, 0]}, [1]),
        ({"exclude_edges": {1}}, [0]),
        ({"exclude_edges": []}, [0, 1]),
        ({"exclude_pairs": ([1], [0])}, []),
        ({"exclude_pairs": np.array([[0], [1]]), "exclude_edges": [1]}, []),
        ({"exclude_pairs": gf.Tensor([[0], [1]])}, []),
        ({"exclude_pairs": ([2], [0])}, [0, 1]),
        ({"exclude_pairs": ([], [])}, [0, 1]),
    ],
)
def test_exclusion_removes_parallel_edges_by_pair_but_not_by_id(placement, options, expected):
    sample = placement.create_graph([(1, 0), (1, 0)], 3).sample_neighbors(
        placement.to_device([0]), -1, **options
    )
    assert sample.original_edge_ids.tolist() == expected


def test_exclude_pairs_removes_thousands_of_parallel_edges(placement):
    graph = placement.create_graph([(1, 0)] * 3000 + [(2, 0)])
    assert graph.sample_neighbors(
        placement.to_device([0]), 5, exclude_pairs=([0], [1])
    ).indices.tolist() == [2]


def test_exclusion_combines_pairs_and_ids_in_a_high_degree_row(placement):
    sources = np.arange(40_000) % 1000
    graph = placement.store_graph(gf.Graph([0] + [40_000] * 1000, sources))
    excluded_sources, excluded_ids = np.arange(1, 1000, 3), np.arange(500, 40_000, 11)
    options = {
        "exclude_pairs": (excluded_sources, excluded_sources * 0),
        "exclude_edges": excluded_ids,
    }
    expected = np.setdiff1d(np.flatnonzero(sources % 3 != 1), excluded_ids)
    np.testing.assert_array_equal(
        graph.sample_neighbors(placement.to_device([0]), -1, **options).csc_positions, expected
    )


def test_exclusion_equals_sampling_a_graph_without_those_edges(placement):
    src, dst = generate_edges(500, 20_000)
    targets, seeds = np.arange(0, 20_000, 9), placement.to_device(np.arange(64))
    keys = np.minimum(src, dst) * 500 + np.maximum(src, dst)
    is_excluded = np.isin(keys, keys[targets])
    kept_ids = np.flatnonzero(~is_excluded).astype(np.int32)
    pruned_graph = gf.Graph.from_edges(src[kept_ids], dst[kept_ids], 500)
    renumbered_graph = gf.Graph(
        pruned_graph.indptr, pruned_graph.indices, kept_ids[pruned_graph.edge_ids]
    )
    expected = batch_to_arrays(renumbered_graph.sample(np.arange(64), [5, 70], seed=4))

    graph = placement.store_graph(gf.Graph.from_edges(src, dst, 500))
    edge_filter = gf.Filter(placement.to_device(np.flatnonzero(is_excluded)))
    for options in [
        {"exclude_pairs": (src[targets], dst[targets])},
        *[{"exclude_edges": edge_filter}] * 2,
    ]:
        assert_same_arrays(
            batch_to_arrays(graph.sample(seeds, [5, 70], seed=4, **options)), expected
        )


def test_exclude_edges_reuses_a_filter_across_graphs(placement):
    edge_filter = gf.Filter([0])
    for edges, expected in [([(1, 0), (2, 0)], [2]), ([(2, 1), (1, 0), (2, 0)], [1, 2])] * 2:
        sample = placement.create_graph(edges).sample_neighbors(
            placement.to_device([0]), -1, exclude_edges=edge_filter
        )
        assert sample.indices.tolist() == expected
