"""`sample_negatives` on untyped and typed graphs."""

import graphfeed as gf
import numpy as np
import pytest
from support.frequencies import assert_uniform
from support.graphs import generate_edges


def test_sample_negatives_finds_a_single_candidate_and_raises_for_none(placement):
    negatives = placement.create_graph([(0, 1), (0, 2)], 4).sample_negatives(
        placement.to_device([0]), count=50
    )
    assert negatives.tolist() == [[3] * 50]
    with pytest.raises(gf.BadValueError, match="node 0 has no negative"):
        placement.create_graph([(0, 1), (0, 2), (3, 0)]).sample_negatives(
            placement.to_device([1, 0])
        )


def test_sample_negatives_excludes_positive_pairs_in_both_directions(placement):
    negatives = placement.create_graph([], 4).sample_negatives(
        placement.to_device([0, 2]), placement.to_device([1, 0]), 50, seed=0
    )
    assert [set(row) for row in negatives.tolist()] == [{3}, {1, 3}]


@pytest.mark.parametrize("candidate_count", [3, 200])
def test_sample_negatives_is_uniform_over_the_candidates(device, candidate_count):
    graph = device.create_graph(
        [(0, node) if node % 2 else (node, 0) for node in range(candidate_count + 1, 300)], 300
    )
    assert_uniform(
        np.asarray(graph.sample_negatives(device.to_device([0]), count=4000, seed=1)) - 1,
        candidate_count,
    )


def test_sample_negatives_is_uniform_over_all_nodes_without_strict(device):
    assert_uniform(
        np.asarray(
            device.create_graph([(0, 1), (2, 0)]).sample_negatives(
                [0], count=3000, seed=1, strict=False
            )
        ),
        3,
    )


def test_sample_negatives_returns_identical_non_edges_on_every_placement(placement):
    src, dst = generate_edges(300, 9000)
    is_kept = np.bincount(dst)[dst] < 200
    src, dst = src[is_kept], dst[is_kept]
    graph = gf.Graph.from_edges(src, dst, times=np.arange(len(src))[::-1])
    expected = graph.sample_negatives(src.reshape(-1, 1), count=3, seed=4)
    assert (expected.shape, expected.dtype) == ((len(src), 1, 3), np.int32)
    is_edge = np.eye(300, dtype=bool)
    is_edge[src, dst] = is_edge[dst, src] = True
    assert not is_edge[src[:, None, None], expected].any()
    actual = placement.store_graph(graph).sample_negatives(
        placement.to_device(src.reshape(-1, 1)), count=3, seed=4
    )
    np.testing.assert_array_equal(np.asarray(actual), expected)


def test_sample_negatives_uses_the_destination_type_and_reverse_relation(placement):
    edges = {
        ("u", "buys", "i"): ([0], [1]),
        ("i", "sold", "u"): ([2], [0]),
        ("u", "sees", "i"): ([0], [3]),
    }
    graph = placement.store_graph(gf.HeteroGraph(edges, reverse={"buys": "sold"}))
    assert set(
        graph.sample_negatives(
            placement.to_device([0]), count=60, relation="buys", seed=0
        ).tolist()[0]
    ) == {0, 3}
    with pytest.raises(gf.BadValueError, match="pass the `relation`"):
        graph.sample_negatives([0])


@pytest.mark.parametrize(
    ("arguments", "error_type"),
    [
        (([5],), gf.OutOfRangeError),
        (([0], [-1]), gf.OutOfRangeError),
        (([0], [1, 2]), gf.BadValueError),
        (([0], None, -1), gf.BadValueError),
        (([0], None, 2**40), gf.OutOfMemoryError),
    ],
)
def test_sample_negatives_rejects_invalid_arguments(device, arguments, error_type):
    with pytest.raises(error_type):
        device.create_graph([(0, 1)], 5).sample_negatives(*arguments)


def assert_proportional(nodes, weights):
    counts = np.bincount(np.asarray(nodes).ravel(), minlength=len(weights))
    expected = counts.sum() * weights / weights.sum()
    assert not counts[weights == 0].any()
    assert (abs(counts - expected) <= 5 * np.sqrt(expected)).all(), (counts, expected)


# With the larger weight of the neighbor, every rejection attempt fails.
@pytest.mark.parametrize("neighbor_weight", [3, 1e9])
@pytest.mark.parametrize("strict", [False, True])
def test_weighted_negatives_follow_the_weights(placement, neighbor_weight, strict):
    weights = np.array([2, neighbor_weight, 0, 1, 4, 0, 9, 0])
    options = {"count": 3000, "seed": 1, "strict": strict}
    graph = gf.Graph.from_edges([1], [0], 8)
    negatives = placement.store_graph(graph).sample_negatives(
        placement.to_device([0]), weights=placement.to_device(weights), **options
    )
    assert negatives.tolist() == graph.sample_negatives([0], weights=weights, **options).tolist()
    assert_proportional(negatives, weights * (np.arange(8) > 1 if strict else 1))


def test_weighted_negatives_exist_at_the_seed_time(placement):
    buys, weights = ("user", "buys", "item"), np.array([1, 0, 3, 5, 2])
    graph = gf.HeteroGraph({buys: ([0, 1], [0, 0])}, node_times={"item": [4, 1, 3, 9, 2]})
    graph, src = placement.store_graph(graph), placement.to_device([0, 1])
    options = {"count": 2000, "seed": 1, "weights": weights}
    negatives = np.asarray(graph.sample_negatives(src, seed_times=[4, 9], **options))
    assert_proportional(negatives[0], np.array([0, 0, 3, 0, 2]))
    assert_proportional(negatives[1], np.array([0, 0, 3, 5, 2]))
    assert_proportional(graph.sample_negatives(src, strict=False, **options), weights)
    with pytest.raises(gf.BadValueError, match="no candidate exists at time 1"):
        graph.sample_negatives(src, seed_times=[4, 1], **options)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], r"weights has shape \(2,\), for 3 nodes"),
        ([1, -1, 1], r"weights\[1\] is -1"),
        ([0, 0, 0], "no positive weight"),
        ([1, 1, 0], "node 0 has no negative"),
    ],
)
def test_sample_negatives_rejects_invalid_weights(device, weights, message):
    with pytest.raises(gf.BadValueError, match=message):
        device.create_graph([(1, 0)], 3).sample_negatives([0], weights=weights)


def test_link_loader_samples_negatives_in_proportion_to_their_weights(placement):
    graph, weights = placement.create_graph([(0, 1), (2, 0)], 6), [9, 9, 9, 0, 1, 3]
    pairs = placement.to_device([0]), placement.to_device([1])
    options = {"negatives": 2000, "negative_weights": placement.to_device(weights, np.float32)}
    (batch,) = gf.LinkLoader(graph, pairs, [1], **options)
    nodes = np.asarray(batch.nodes)[np.asarray(batch.negatives)]
    assert_proportional(nodes, np.array([0, 0, 0, 0, 1, 3]))
