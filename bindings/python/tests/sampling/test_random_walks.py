"""Random walks and most visited nodes, compared with their exact distributions."""

from collections import Counter

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges

NODE_COUNT = 7
#: Directed, with parallel edges, a self-loop, zero weights, and the dead end 6.
EDGES = np.array(
    [
        *[(0, 1, 2), (0, 1, 1), (0, 2, 3), (0, 3, 0), (0, 5, 1), (1, 0, 4), (1, 0, 1), (1, 1, 1)],
        *[(1, 2, 2), (1, 3, 5), (1, 4, 1), (1, 6, 1), (2, 0, 1), (2, 1, 6), (2, 4, 0), (3, 0, 2)],
        *[(3, 2, 1), (3, 2, 1), (4, 1, 3), (4, 5, 2), (5, 0, 0)],
    ]
)
BUYS, BOUGHT, FOLLOWS = ("u", "buys", "i"), ("i", "bought", "u"), ("u", "follows", "u")


def create_small_graph():
    return gf.Graph.from_edges(*EDGES.T[:2], NODE_COUNT, weights=EDGES[:, 2])


def compute_walk_probabilities(seed, length, p, q, weighted, restart_probability):
    """Return the probability of each walk from `seed`, by enumerating them."""
    weights, has_edge = np.zeros((2, NODE_COUNT, NODE_COUNT))
    np.add.at(weights, tuple(EDGES.T[:2]), EDGES[:, 2] if weighted else 1)
    has_edge[tuple(EDGES.T[:2])] = 1
    states = Counter({((seed,), None): 1.0})
    for _ in range(length):
        next_states = Counter()
        for (walk, previous), probability in states.items():
            node, remainder = walk[-1], probability
            if node >= 0:
                next_states[(*walk, seed), None] += probability * restart_probability
                remainder *= 1 - restart_probability
            row = weights[node] * (node >= 0)
            if previous is not None:
                biases = np.where(has_edge[:, previous], 1, 1 / q)
                biases[previous] = 1 / p
                row = row * biases
            for next_node in np.flatnonzero(row):
                next_states[(*walk, next_node), node] += remainder * row[next_node] / row.sum()
            if not row.any():
                next_states[(*walk, -1), None] += remainder
        states = next_states
    probabilities = Counter()
    for (walk, _), probability in states.items():
        probabilities[walk] += probability
    return +probabilities


def assert_frequencies(rows, probabilities):
    counts = Counter(map(tuple, rows.tolist()))
    assert counts.keys() <= probabilities.keys()
    for row, probability in probabilities.items():
        expected = probability * len(rows)
        assert abs(counts.get(row, 0) - expected) <= 5 * np.sqrt(expected) + 2 * (
            expected > 0.01
        ), row


# The extreme values reject nearly every edge, so that steps use the exact distribution.
BIASES = [(1, 1), (0.25, 4), (3, 0.5), (1e9, 1e9), (1e12, 1e-12), (1e-6, 1e-6), (80, 50), (1, 0.01)]


@pytest.mark.parametrize(("p", "q"), BIASES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("restart_probability", [0, 0.3])
def test_walk_frequencies_match_the_exact_probabilities(p, q, weighted, restart_probability):
    options = {"weighted": weighted, "restart_probability": restart_probability}
    walks = create_small_graph().sample_random_walks(
        np.zeros(30_000, int), 3, p, q, seed=1, **options
    )
    assert_frequencies(walks, compute_walk_probabilities(0, 3, p, q, **options))


@pytest.mark.parametrize(("p", "q"), [*BIASES[:5], (1e-300, float("inf"))])
@pytest.mark.parametrize("weighted", [False, True])
def test_walks_have_the_same_bytes_on_every_placement(placement, p, q, weighted):
    src, dst = generate_edges(60, 700, dtype=np.int64 if weighted else np.int32)
    weights = np.random.default_rng(0).integers(0, 4, 700) ** 9
    graph, seeds = gf.Graph.from_edges(dst, src, 62, weights), np.arange(310).reshape(5, 62) % 62
    options = {"weighted": weighted, "restart_probability": 0.1, "seed": 7}
    expected = graph.sample_random_walks(seeds, 12, p, q, **options)
    assert (expected.shape, expected.dtype) == ((5, 62, 13), src.dtype)
    gf.config.set("threads", 1)
    actual = placement.store_graph(graph).sample_random_walks(
        placement.to_device(seeds), 12, p, q, **options
    )
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def test_weighted_step_from_a_hub_follows_skewed_weights(device):
    weights = np.random.default_rng(0).random(300) ** 8 * (np.arange(300) % 7 > 1)
    graph = device.create_graph([(0, node) for node in range(300)], weights=weights)
    walks = graph.sample_random_walks(device.to_device([0] * 20_000), 1, weighted=True, seed=0)
    expected = {(0, node): weight / weights.sum() for node, weight in enumerate(weights) if weight}
    assert_frequencies(np.asarray(walks), expected)


@pytest.mark.parametrize("q", [4, 100, 1e9])
def test_node2vec_step_between_hubs_has_the_exact_distribution(device, q):
    # The only out-edge of node 0 leads to node 1. Nodes 2 and 3 are adjacent to both.
    src = np.concatenate([[0], np.ones(300, int), [2, 3], np.arange(400, 700)])
    dst = np.concatenate([[1], np.arange(2, 302), np.zeros(302, int)])
    graph, seeds = gf.Graph.from_edges(src, dst), np.zeros(20_000, int)
    walks = graph.sample_random_walks(seeds, 2, q=q, seed=0)
    weights = {(0, 1, node): 1 if node < 4 else 1 / q for node in range(2, 302)}
    total_weight = sum(weights.values())
    assert_frequencies(walks, {walk: weight / total_weight for walk, weight in weights.items()})
    actual = device.store_graph(graph).sample_random_walks(device.to_device(seeds), 2, q=q, seed=0)
    np.testing.assert_array_equal(np.asarray(actual), walks)


def create_typed_graph():
    buys = np.array([0, 0, 1, 2]), np.array([0, 1, 1, 2])
    edges = {BOUGHT: buys[::-1], BUYS: buys, FOLLOWS: (np.array([0, 1]), np.array([1, 0]))}
    return gf.HeteroGraph(edges, {"i": 4, "u": 3}, weights={BUYS: [1, 3, 1, 0]})


def test_metapath_walk_alternates_between_its_relations(placement):
    graph, seeds = placement.store_graph(create_typed_graph()), placement.to_device([0] * 4000)
    walks = graph.sample_random_walks(seeds, 3, metapath=[BUYS, "bought"], weighted=True, seed=0)
    expected = {
        (0, 0, 0, 0): 2,
        (0, 0, 0, 1): 6,
        (0, 1, 0, 0): 3,
        (0, 1, 0, 1): 9,
        (0, 1, 1, 1): 12,
    }
    assert_frequencies(np.asarray(walks), {walk: count / 32 for walk, count in expected.items()})
    walks = graph.sample_random_walks({"i": [2, 3]}, 3, metapath=["bought", BUYS])
    assert walks.tolist() == [[2, 2, 2, 2], [3, -1, -1, -1]]
    options = {"metapath": ["follows", BUYS, BOUGHT], "restart_probability": 1}
    assert graph.sample_random_walks([0], 4, **options).tolist() == [[0, 1, 1, 0, 1]]
    walks = graph.sample_random_walks([0, 2], 2, 9, 9, metapath=["follows"])
    assert walks.tolist() == [[0, 1, 0], [2, -1, -1]]


@pytest.mark.parametrize(("count", "walk_count"), [(3, 150), (30, 4)])
def test_most_visited_ranks_the_nodes_of_the_walks(placement, count, walk_count):
    src, dst = generate_edges(40, 100)
    graph, seeds = gf.Graph.from_edges(src, dst, 40), np.arange(40)
    options = {"walk_count": walk_count, "traversal_count": 3, "stop_probability": 0, "seed": 5}
    actual = placement.store_graph(graph).sample_most_visited(
        placement.to_device(seeds), count, **options
    )
    walks = graph.sample_random_walks(seeds.repeat(walk_count), 3, seed=5)[:, 1:].reshape(40, -1)
    for visits, nodes, counts in zip(walks, *map(np.asarray, actual), strict=True):
        ranking = Counter(sorted(visits[visits >= 0])).most_common() + [(-1, 0)] * count
        assert list(zip(nodes, counts, strict=True)) == ranking[:count]


def test_most_visited_stops_after_a_traversal(device):
    graph = device.store_graph(create_typed_graph())
    options = {"walk_count": 4000, "traversal_count": 3, "stop_probability": 0.25, "seed": 0}
    nodes, counts = graph.sample_most_visited([2, 3], 2, metapath=[BOUGHT, BUYS], **options)
    assert nodes.tolist() == [[2, -1], [-1, -1]]
    assert abs(counts.tolist()[0][0] - 4000 * (1 + 0.75 + 0.75**2)) < 250


def test_walks_of_no_seeds_or_steps(device):
    graph, no_seeds = device.store_graph(create_small_graph()), device.to_device([])
    assert graph.sample_random_walks(no_seeds, 4, 2, 2).shape == (0, 5)
    assert graph.sample_most_visited(no_seeds, 4)[1].shape == (0, 4)
    assert graph.sample_random_walks([3], 0).tolist() == [[3]]
    assert device.create_graph([], 2).sample_random_walks([1], 1, 2).tolist() == [[1, -1]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"seeds": [3]}, gf.OutOfRangeError, r"seeds\[0\] is 3"),
        ({"seeds": {"i": [0]}}, gf.BadValueError, 'only the type "u"'),
        ({"length": -1}, gf.BadValueError, "length is -1"),
        ({"length": 2**62}, gf.OutOfMemoryError, "the limit is"),
        ({"p": 0}, gf.BadValueError, "p is 0"),
        ({"q": float("nan")}, gf.BadValueError, "q is NaN"),
        ({"q": 2}, gf.BadValueError, "one relation, but it has 2"),
        ({"restart_probability": 1.5}, gf.BadValueError, "restart_probability is 1.5"),
        ({"metapath": None}, gf.BadValueError, "must list the relations"),
        ({"metapath": "buys"}, gf.BadTypeError, "must be a list"),
        ({"metapath": [BUYS]}, gf.BadValueError, "must return to its first type"),
        ({"metapath": [BUYS, BUYS]}, gf.BadValueError, "starts at another node type"),
    ],
)
def test_sample_random_walks_rejects_invalid_arguments(device, arguments, error, message):
    arguments = {"seeds": [0], "length": 2, "metapath": [BUYS, BOUGHT], **arguments}
    with pytest.raises(error, match=message):
        device.store_graph(create_typed_graph()).sample_random_walks(**arguments)


def test_walks_need_the_attributes_that_they_use():
    graph = gf.Graph.from_edges([0], [1], times=[5])
    with pytest.raises(gf.BadValueError, match="temporal=False"):
        graph.sample_random_walks([0], 1)
    with pytest.raises(gf.BadValueError, match="no weights"):
        graph.sample_random_walks([0], 1, weighted=True, temporal=False)
    assert graph.sample_random_walks([0], 1, temporal=False).tolist() == [[0, 1]]


def test_sample_most_visited_costs_no_more_for_an_unreachable_traversal_count():
    graph = gf.Graph.from_edges(*np.random.default_rng(0).integers(0, 50, (2, 1000)))
    expected = graph.sample_most_visited(np.arange(50), 5, traversal_count=60, seed=1)
    actual = graph.sample_most_visited(np.arange(50), 5, traversal_count=2**40, seed=1)
    np.testing.assert_array_equal(actual, expected)
