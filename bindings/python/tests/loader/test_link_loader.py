"""`LinkLoader`: exclusion under time cutoffs, negative sampling and argument validation."""

import warnings

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges

BUYS, SOLD, WISHES = ("user", "buys", "item"), ("item", "sold", "user"), ("user", "wishes", "item")


def load_edge_ids(graph, pairs, seed_times, **options):
    options = {"negatives": 0, "shuffle": False, **options}
    (batch,) = gf.LinkLoader(graph, pairs, [-1], seed_times=seed_times, **options)
    (hop,) = batch.hops
    if isinstance(hop, dict):
        return {key[1]: edges.original_edge_ids.tolist() for key, edges in hop.items()}
    return hop.original_edge_ids.tolist()


@pytest.mark.parametrize(
    ("pairs", "seed_times", "options", "expected_ids", "is_excluded"),
    [
        (([0], [1]), [3], {}, [0, 1], False),
        (([1], [0]), [3], {}, [0, 1], False),
        (([0], [1]), [4], {}, [0, 1], False),
        (([0], [1]), [9], {}, [], True),
        (([1], [0]), [9], {}, [], True),
        (([0], [1]), [9], {"exclude": False}, [0, 1, 2], False),
        (([0], [1]), [9], {"window": 4}, [], False),
        (([0, 0], [1, 1]), [3, 9], {"labels": [1, 0]}, [0, 1, 0, 1, 2], False),
        (([0, 0], [1, 1]), [3, 9], {"labels": [2, 0]}, [], True),
    ],
)
def test_link_loader_excludes_a_target_edge_before_its_cutoff(
    placement, pairs, seed_times, options, expected_ids, is_excluded
):
    graph = placement.create_graph([(0, 1)] * 3, times=[1, 2, 5])
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        assert load_edge_ids(graph, pairs, seed_times, **options) == expected_ids
    assert ["exclude=False" in str(warning.message) for warning in caught_warnings] == [
        True
    ] * is_excluded


def test_link_loader_warns_of_a_single_target_edge_before_its_cutoff(device):
    src, dst = generate_edges(3000, 30_000)
    times = np.arange(30_000)
    graph, seed_times = device.store_graph(gf.Graph.from_edges(src, dst, times=times)), times.copy()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gf.LinkLoader(graph, (src, dst), [1], seed_times=seed_times)
    seed_times[29_000] = 30_000
    with pytest.warns(UserWarning, match="pair 29000"):
        gf.LinkLoader(graph, (src, dst), [1], seed_times=seed_times)


def test_link_loader_keeps_earlier_edges_when_some_relations_lack_times(device):
    edges = {BUYS: ([0] * 3, [0] * 3), SOLD: ([0], [0]), WISHES: ([0], [0])}
    graph = device.store_graph(gf.HeteroGraph(edges, reverse={BUYS: SOLD}, times={BUYS: [1, 2, 3]}))
    expected = {"buys": [0, 1], "sold": [], "wishes": [0]}
    assert load_edge_ids(graph, {BUYS: ([0], [0])}, [3]) == expected


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("strict", [False, True])
def test_link_loader_samples_negatives_that_exist_at_the_seed_time(placement, is_typed, strict):
    node_times, src, dst = np.random.default_rng(0).permutation(100), np.zeros(50, int), [1] * 50
    seed_times = np.arange(50) % 2 * 40 + 20
    graph = gf.Graph.from_edges([0], [1], 100, node_times=node_times)
    if is_typed:
        graph = gf.HeteroGraph({BUYS: ([0], [1])}, node_times={"item": node_times}, reverse={})
    options = {"negatives": 30, "strict": strict, "shuffle": False, "seed_times": seed_times}
    options["exclude"] = False
    pairs = {BUYS: (src, dst)} if is_typed else (src, dst)
    batches = [
        next(iter(gf.LinkLoader(instance, pairs, [1], **options)))
        for instance in (graph, placement.store_graph(graph))
    ]
    expected, negatives = (
        np.asarray(batch.nodes["item"] if is_typed else batch.nodes)[np.asarray(batch.negatives)]
        for batch in batches
    )
    np.testing.assert_array_equal(negatives, expected)
    for time in (20, 60):
        forbidden = {1} if is_typed else {0, 1}
        allowed = set(np.flatnonzero(node_times <= time)) - (forbidden if strict else set())
        assert set(negatives[seed_times == time].flat) == allowed


def test_sample_negatives_finds_the_only_existing_candidate(placement):
    edges = [(0, node) for node in range(1, 2000) if node != 77]
    graph = placement.create_graph(edges, 3000, node_times=np.arange(3000))
    negatives = graph.sample_negatives(placement.to_device([0]), count=9, seed_times=[1999])
    assert negatives.tolist() == [[77] * 9]
    with pytest.raises(gf.BadValueError, match="no candidate exists at time -1"):
        graph.sample_negatives(placement.to_device([0]), seed_times=[-1])


def test_link_loader_rejects_a_source_without_negatives_at_construction(device):
    graph = device.create_graph([(0, 1), (0, 2), (0, 3)])
    with pytest.raises(gf.BadValueError, match="node 0 has no negative.*strict=False"):
        gf.LinkLoader(graph, ([1, 2, 0], [0, 0, 1]), [1], batch_size=1, shuffle=False)


def test_link_loader_excludes_a_negative_that_is_an_edge(device):
    graph = device.create_graph([(0, 1), (0, 2), (1, 2)])
    (batch,) = gf.LinkLoader(graph, ([0], [1]), [-1], negatives=50, strict=False)
    assert batch.hops[0].original_edge_ids.tolist() == [2]


@pytest.mark.parametrize(
    ("options", "is_rejected"),
    [
        ({"batch_size": 5000}, True),
        ({"batch_size": 3000}, True),
        ({"batch_size": 2000}, False),
        ({"batch_size": 5000, "exclude": False}, False),
        ({"batch_size": 5000, "rank": 3, "world_size": 4}, False),
    ],
)
def test_link_loader_rejects_batches_that_exclude_most_edges(device, options, is_rejected):
    pairs = np.arange(5000), np.arange(5000) + 1
    graph = device.store_graph(gf.Graph.from_edges(*pairs))
    if is_rejected:
        with pytest.raises(gf.BadValueError, match=r"batch_size is \d000, so `exclude` removes"):
            gf.LinkLoader(graph, pairs, [1], **options)
    else:
        assert len(gf.LinkLoader(graph, pairs, [1], **options)) > 0


def test_link_loader_counts_parallel_edges_as_excluded(device):
    src = np.arange(5000) % 70
    graph = device.store_graph(gf.Graph.from_edges(src, src + 1))
    with pytest.raises(gf.BadValueError, match="batch_size is 64"):
        gf.LinkLoader(graph, (src, src + 1), [1], batch_size=64)
    assert len(gf.LinkLoader(graph, (src, src + 1), [1], batch_size=63)) == 80
