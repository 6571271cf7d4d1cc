"""Weighted and LABOR sampling. The statistical tests have fixed seeds."""

import itertools

import graphfeed as gf
import numpy as np
import pytest
import reference
from support.frequencies import assert_frequencies
from support.graphs import generate_edges
from support.placement import IS_EMULATED

ROW_COUNT = 4000 if IS_EMULATED else 20_000


def create_weighted_star_graph(placement, weights):
    edge_count = len(weights)
    return placement.store_graph(
        gf.Graph.from_edges(np.arange(edge_count), np.zeros(edge_count, int), weights=weights)
    )


def sample_weighted_star(placement, weights, fanout, row_count=ROW_COUNT, **options):
    """Return `row_count` independent samples of one node whose in-edges have `weights`."""
    seeds = placement.to_device(np.zeros(row_count, int))
    sample = create_weighted_star_graph(placement, weights).sample_neighbors(
        seeds, fanout, seed=3, weighted=True, **options
    )
    return np.asarray(sample.original_edge_ids).reshape(row_count, -1)


def compute_inclusion_probabilities(weights, fanout):
    probabilities = np.zeros(len(weights))
    for order in itertools.permutations(range(len(weights)), fanout):
        ordered_weights = np.array(weights, float)[list(order)]
        probabilities[list(order)] += np.prod(
            ordered_weights / (sum(weights) - np.cumsum(ordered_weights) + ordered_weights)
        )
    return probabilities


@pytest.mark.parametrize("method", ["neighbor", "labor"])
def test_weighted_sample_omits_edges_of_weight_zero(placement, method):
    for fanout in (3, 100, -1):
        assert sample_weighted_star(placement, [0, 1, 3, 0], fanout, 1, method=method).tolist() == [
            [1, 2]
        ]
        assert sample_weighted_star(
            placement, [False, True, True, False], fanout, 1, method=method
        ).tolist() == [[1, 2]]
        assert sample_weighted_star(placement, [0.0] * 4, fanout, 1, method=method).size == 0
    assert sample_weighted_star(placement, [0.0] * 4, 2, 1, replace=True).size == 0


@pytest.mark.parametrize(
    ("weights", "fanout", "expected"),
    [
        ([0, 1, 3, 0], 1, [0, 0.25, 0.75, 0]),
        ([1, 1, 2], 2, [7 / 12, 7 / 12, 5 / 6]),
        ([5, 1, 0, 90, 2, 2], 3, compute_inclusion_probabilities([5, 1, 0, 90, 2, 2], 3)),
        ([1e308, 1e308, 1e-300], 1, [0.5, 0.5, 0]),
        ([5e-324, 1.5e-323], 1, [0.25, 0.75]),
    ],
)
def test_weighted_sample_has_the_exact_inclusion_probabilities(device, weights, fanout, expected):
    assert_frequencies(sample_weighted_star(device, weights, fanout), expected)


def test_weighted_sample_with_replacement_is_independent(device):
    probabilities = np.array([1, 0, 3, 4]) / 8
    pairs = sample_weighted_star(device, [1, 0, 3, 4], 2, replace=True) @ [4, 1]
    assert_frequencies(pairs[:, None], np.outer(probabilities, probabilities).ravel())


def test_weighted_sample_renormalizes_after_exclusion(device):
    samples = sample_weighted_star(device, [9, 1, 0, 1, 50, 2], 2, exclude_edges=[0, 2, 4])
    assert_frequencies(samples, [0, 7 / 12, 0, 7 / 12, 0, 5 / 6])


def test_weighted_sample_at_a_large_fanout_matches_sequential_sampling(device):
    # One of 66 edges is omitted: the one whose exponential sort key is the largest.
    samples = sample_weighted_star(device, [0.2] + [1] * 65, 65, ROW_COUNT // 4)
    omission_probability = np.prod(
        [remaining_weight / (remaining_weight + 0.2) for remaining_weight in range(1, 66)]
    )
    assert_frequencies(
        samples, [1 - omission_probability] + [1 - (1 - omission_probability) / 65] * 65
    )


def test_labor_sample_has_the_weighted_inclusion_probabilities(device):
    # The rows have disjoint sources, because LABOR correlates rows that share sources.
    weights, src = np.tile([1, 1, 2], ROW_COUNT), np.arange(3 * ROW_COUNT)
    graph = device.store_graph(gf.Graph.from_edges(src, src // 3, weights=weights))
    for weighted, expected in [(True, [7 / 12, 7 / 12, 5 / 6]), (False, [2 / 3] * 3)]:
        sample = graph.sample_neighbors(
            device.to_device(np.arange(ROW_COUNT)), 2, seed=1, weighted=weighted, method="labor"
        )
        assert_frequencies(np.asarray(sample.indices).reshape(ROW_COUNT, 2) % 3, expected)


def test_labor_sample_shares_sources_within_a_hop_but_not_across_hops(device):
    graph = device.create_graph([(src, dst) for dst in range(50) for src in range(50)])
    batch = graph.sample(device.to_device(np.arange(50)), [5, 5], seed=0, method="labor")
    first, second = (np.asarray(hop.indices).reshape(50, 5) for hop in batch.hops)
    assert (first == first[0]).all()
    assert (second == second[0]).all()
    assert first[0].tolist() != second[0].tolist()


def test_labor_sample_breaks_ties_by_position(device):
    graph = device.create_graph([(1, 0)] * 3000)
    for fanout in (3, 200):
        sample = graph.sample_neighbors(device.to_device([0]), fanout, method="labor")
        assert sample.original_edge_ids.tolist() == list(range(fanout))


@pytest.mark.parametrize("fanout", [1, 10, 64, 300])
@pytest.mark.parametrize(
    ("method", "weighted"), [("labor", False), ("labor", True), ("neighbor", True)]
)
def test_sample_neighbors_matches_the_reference_on_long_rows_with_skewed_weights(
    device, method, weighted, fanout
):
    src, dst = generate_edges(6000, 9000)
    dst, rng = np.minimum(dst % 7, 2), np.random.default_rng(0)
    weights, excluded = rng.pareto(0.7, 9000) * (rng.random(9000) < 0.9), set(range(0, 9000, 11))
    options = {"method": method, "weighted": weighted}
    graph = device.store_graph(gf.Graph.from_edges(src, dst, weights=weights))
    sample = graph.sample_neighbors(
        device.to_device([2, 0, 1, 2]), fanout, seed=5, exclude_edges=excluded, **options
    )
    edges = zip(src.tolist(), dst.tolist(), range(9000), strict=True)
    rows = reference.build_rows(edges, excluded, (), weights.tolist())
    assert (
        sample.original_edge_ids.tolist()
        == reference.sample_one_hop(rows, [2, 0, 1, 2], fanout, 5, **options)[2]
    )


@pytest.mark.parametrize("invalid_weight", [-1.0, np.nan, np.inf])
def test_from_edges_reports_the_index_of_an_invalid_weight(device, invalid_weight):
    with pytest.raises(gf.BadValueError, match=r"weights\[2\] is"):
        gf.Graph.from_edges(
            [0, 1, 2], [2, 1, 0], weights=device.store_table(np.array([1, 1, invalid_weight]))
        )


def test_from_edges_accepts_weights_of_any_dtype_and_layout(device):
    weights = np.arange(1, 41)
    strided, column = np.stack([weights, weights], 1)[:, 0], weights[:, None].astype(np.float32)
    expected = sample_weighted_star(device, weights.astype(float), 3, 50)
    for weight_variant in (
        weights.tolist(),
        weights.astype(np.uint8),
        weights.astype(">f8"),
        weights.astype(np.float16),
        strided,
        column,
    ):
        np.testing.assert_array_equal(sample_weighted_star(device, weight_variant, 3, 50), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighted": True}, "has no weights"),
        ({"method": "labor", "replace": True}, "no meaning"),
        ({"method": "recent"}, "need a graph with times"),
        ({"seed_times": [1]}, "need a graph with times"),
        ({"method": "best"}, "expected"),
    ],
)
def test_sample_rejects_invalid_option_combinations(options, message):
    with pytest.raises(gf.BadValueError, match=message):
        gf.Graph.from_edges([0], [1]).sample([1], [1], **options)
