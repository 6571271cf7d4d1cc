"""Inputs that reach the multithreaded, hash table and multi-block code paths."""

import graphfeed as gf
import numpy as np
import pytest
from support.batches import assert_same_arrays, batch_to_arrays
from support.graphs import generate_edges

NODE_COUNT = 30_000
SRC, DST = generate_edges(NODE_COUNT, 400_000)
SEED_NODES = np.random.default_rng(1).integers(0, NODE_COUNT, 1500)

SAMPLING_CASES = {
    "default": ([10, 5, 3], {}),
    "expand_new": ([10, 10], {"expand": "new"}),
    "replace": ([7, 7], {"replace": True}),
    "large_fanout": ([100, 2], {}),
    "large_fanout_replace": ([70], {"replace": True}),
    "all_neighbors": ([-1, -1], {}),
    "exclude_pairs": ([10, 10], {"exclude_pairs": (SRC[:9000], DST[:9000])}),
    "exclude_edges": ([10, 80], {"exclude_edges": np.arange(0, 400_000, 7)}),
    "deferred_fetch": ([10, 10], {"fetch_indices": False}),
}


def assert_edges_exist(batch, src, dst):
    nodes = batch["nodes"]
    assert len(np.unique(nodes)) == len(nodes)
    for hop in range((len(batch) - 2) // 5):
        edge_ids = batch[f"original_edge_ids {hop}"]
        rows = np.repeat(nodes[: batch[f"num_dst {hop}"]], np.diff(batch[f"indptr {hop}"]))
        np.testing.assert_array_equal(dst[edge_ids], rows)
        np.testing.assert_array_equal(src[edge_ids], nodes[batch[f"indices {hop}"]])


@pytest.mark.parametrize("case_name", SAMPLING_CASES)
def test_sample_is_identical_at_any_thread_count_and_placement(placement, case_name):
    fanouts, options = SAMPLING_CASES[case_name]
    graph = gf.Graph.from_edges(SRC, DST, NODE_COUNT)
    gf.config.set("threads", 1)
    expected = batch_to_arrays(graph.sample(SEED_NODES, fanouts, seed=5, **options).fetch_indices())
    assert_edges_exist(expected, SRC, DST)
    for thread_count in (2, 3, 7) if placement.name == "cpu" else (2,):
        gf.config.set("threads", thread_count)
        batch = placement.store_graph(graph).sample(
            placement.to_device(SEED_NODES), fanouts, seed=5, **options
        )
        assert_same_arrays(batch_to_arrays(batch.fetch_indices()), expected)


def test_sample_is_correct_on_repeated_calls(placement):
    gf.config.set("threads", 2)
    graph = placement.store_graph(gf.Graph.from_edges(SRC, DST, NODE_COUNT))
    for iteration in range(3):
        assert_edges_exist(
            batch_to_arrays(graph.sample(placement.to_device(SEED_NODES[iteration::3]), [8, 8])),
            SRC,
            DST,
        )


@pytest.mark.parametrize("thread_count", [1, 7])
def test_sample_is_equivalent_in_sparse_and_dense_id_spaces(placement, thread_count):
    gf.config.set("threads", thread_count)
    id_stride = 300
    dense_graph, sparse_graph = (
        gf.Graph.from_edges(SRC * step, DST * step, NODE_COUNT * step) for step in (1, id_stride)
    )
    sparse_graph = placement.store_graph(sparse_graph)
    for seed_count in (20, 1500):
        expected = batch_to_arrays(dense_graph.sample(SEED_NODES[:seed_count], [9, 9], seed=2))
        expected["nodes"] *= id_stride
        assert_same_arrays(
            batch_to_arrays(
                sparse_graph.sample(
                    placement.to_device(SEED_NODES[:seed_count] * id_stride), [9, 9], seed=2
                )
            ),
            expected,
        )


@pytest.mark.parametrize("thread_count", [1, 3])
def test_from_edges_sorts_a_large_edge_list(device, thread_count):
    gf.config.set("threads", thread_count)
    graph = gf.Graph.from_edges(device.to_device(SRC), device.to_device(DST), NODE_COUNT)
    order = np.argsort(DST, kind="stable")
    np.testing.assert_array_equal(graph.edge_ids, order)
    np.testing.assert_array_equal(graph.indices, SRC[order])
    np.testing.assert_array_equal(np.diff(graph.indptr), np.bincount(DST, minlength=NODE_COUNT))
