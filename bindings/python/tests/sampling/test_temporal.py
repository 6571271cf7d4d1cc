"""Temporal sampling: `seed_times`, `window`, `method="recent"` and the trees of a batch."""

import graphfeed as gf
import numpy as np
import pytest
from support.batches import assert_same_arrays, batch_to_arrays
from support.graphs import generate_edges


@pytest.mark.parametrize("time_parameter", ["times", "node_times"])
def test_sample_neighbors_returns_only_edges_before_the_seed_time(placement, time_parameter):
    times = {"times": [9, 1, 6, 4], "node_times": [0, 9, 1, 6, 4]}
    graph = placement.create_graph(
        [(1, 0), (2, 0), (3, 0), (4, 0)], **{time_parameter: times[time_parameter]}
    )

    def sample_edge_times(fanout, **options):
        sample = graph.sample_neighbors(placement.to_device([0]), fanout, seed_times=[6], **options)
        return [times["times"][edge] for edge in sample.original_edge_ids.tolist()]

    assert sample_edge_times(-1) == sample_edge_times(3) == [1, 4]
    assert sample_edge_times(1, method="recent") == sample_edge_times(-1, window=3) == [4]
    assert sample_edge_times(-1, window=2) == []


def test_sample_applies_each_seed_time_to_every_hop_of_its_tree(placement):
    graph = placement.create_graph([(1, 0), (2, 0), (3, 1), (4, 1)], times=[3, 8, 4, 7])
    batch = graph.sample(
        placement.to_device([0, 0]), [-1, -1], seed_times=placement.to_device([5, 10]), expand="new"
    )
    assert batch.nodes.tolist() == [0, 0, 1, 1, 2, 3, 3, 4]
    assert batch.tree.tolist() == [0, 1, 0, 1, 1, 0, 1, 1]
    assert [hop.original_edge_ids.tolist() for hop in batch.hops] == [[0, 0, 1], [2, 2, 3]]


def test_sample_assigns_one_time_and_tree_to_each_row_of_seeds(device):
    graph = device.create_graph([(2, 0), (2, 1)], times=[1, 2])
    for times in ([3, 2], [[3], [2]], [3.0, 2.0]):
        batch = graph.sample(device.to_device([[0, 1], [0, 1]]), [-1], seed_times=times)
        assert (batch.nodes.tolist(), batch.tree.tolist()) == (
            [0, 1, 0, 1, 2, 2],
            [0, 0, 1, 1, 0, 1],
        )
        assert batch.hops[0].indices.tolist() == [4, 4, 5]
    assert graph.sample(device.to_device([0, 1]), [-1], seed_times=3).tree.tolist() == [0, 0, 0]


def test_sample_neighbors_supports_times_at_the_int64_limits(device):
    min_time, max_time = -(2**63), 2**63 - 1
    graph = device.create_graph([(1, 0)] * 3, times=[min_time, 0, max_time])
    sample = graph.sample_neighbors(
        device.to_device([0] * 3),
        -1,
        seed_times=[min_time, min_time + 1, max_time],
        window=max_time,
    )
    assert (sample.indptr.tolist(), sample.original_edge_ids.tolist()) == ([0, 0, 1, 1], [0])


@pytest.mark.parametrize("fanouts", [[5, 5, 5], [-1, 40, 2]])
def test_temporal_sample_is_identical_at_any_thread_count_and_placement(placement, fanouts):
    src, dst = generate_edges(3000, 60_000)
    graph = gf.Graph.from_edges(src, dst, times=np.random.default_rng(0).integers(0, 100, len(src)))
    seeds, times = np.arange(200) % 150, np.arange(200) // 2
    gf.config.set("threads", 1)
    expected = batch_to_arrays(graph.sample(seeds, fanouts, seed=1, seed_times=times))
    pairs = expected["tree"].astype(np.int64) << 32 | expected["nodes"]
    assert len(np.unique(pairs)) == len(pairs) > 5000
    gf.config.set("threads", 6)
    assert_same_arrays(
        batch_to_arrays(
            placement.store_graph(graph).sample(
                placement.to_device(seeds), fanouts, seed=1, seed_times=times
            )
        ),
        expected,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass `seed_times`, or `temporal=False`"),
        ({"seed_times": [1, 1], "temporal": False}, "no meaning"),
        ({"temporal": False, "window": 2}, "needs `seed_times`"),
        ({"seed_times": [1, 1], "window": 0}, "1 or more"),
        ({"seed_times": [1]}, r"shape \(1,\), but the seeds have \(2,\)"),
        ({"seed_times": [1, 1.5]}, "whole numbers"),
        ({"seed_times": [1, 1], "method": "recent", "replace": True}, "no meaning"),
    ],
)
def test_sample_rejects_invalid_temporal_options(device, options, message):
    with pytest.raises(gf.BadValueError, match=message):
        device.create_graph([(0, 1)], times=[0]).sample(device.to_device([1, 0]), [1], **options)


def test_temporal_sample_rejects_an_invalid_seed_and_the_next_call_succeeds(device):
    graph = device.create_graph([(0, 1)], times=[0])
    with pytest.raises(gf.OutOfRangeError, match=r"seeds\[1\] is 7"):
        graph.sample(device.to_device([[1, 7, -1, 9]]), [1], seed_times=[1])
    assert graph.sample(device.to_device([1]), [1], seed_times=[1]).nodes.tolist() == [1, 0]


def test_from_edges_rejects_datetime64_times():
    with pytest.raises(gf.BadTypeError, match="in one unit"):
        gf.Graph.from_edges([0], [1], times=np.array(["2020-01-01"], "datetime64[D]"))


def test_reverse_preserves_edge_ids_times_and_weights(placement):
    graph = placement.create_graph(
        [(0, 3), (0, 1), (2, 0), (0, 2)], times=[5, 1, 0, 2], weights=[1, 1, 1, 0]
    ).reverse()
    sample = graph.sample_neighbors(
        placement.to_device([0, 0]), -1, seed_times=[9, 3], weighted=True
    )
    assert (sample.indices.tolist(), sample.original_edge_ids.tolist()) == ([1, 3, 1], [1, 0, 1])
    assert graph.is_pinned == (placement.name == "pinned")


def test_temporal_sample_rejects_weights_that_lose_precision_in_quantization(device):
    times = np.array([0, 1, 2, 3, 100])
    graph = gf.Graph.from_edges(
        device.to_device(times * 0), times * 0, weights=np.exp(times), times=times
    )
    with pytest.raises(gf.BadValueError, match="slower decay"):
        graph.sample([0], [1], weighted=True, seed_times=[50])
    sample = graph.sample_neighbors([0], 1, weighted=True, temporal=False)
    assert sample.original_edge_ids.tolist() == [4]
