"""Each of the GPU's relabeling kernels gives the CPU's local IDs."""

import graphfeed as gf
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.batches import assert_same_arrays, batch_to_arrays
from support.graphs import generate_edges
from support.placement import IS_EMULATED

NODE_COUNT = 6000
# Most sources are among a few nodes, so that a tree has many duplicates.
SRC, DST = generate_edges(NODE_COUNT, 30_000 if IS_EMULATED else 120_000)
SRC = np.where(np.arange(len(SRC)) % 3, SRC % 60, SRC)


def assert_gpu_sample_equals_cpu_sample(cuda, graph, seeds, fanouts, **options):
    expected = graph.sample(seeds, fanouts, seed=3, **options)
    batch = cuda.store_graph(graph).sample(cuda.to_device(seeds), fanouts, seed=3, **options)
    assert_same_arrays(batch_to_arrays(batch), batch_to_arrays(expected))
    if expected.tree is not None:
        assert_array_equal(batch.tree, expected.tree)


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("expand", ["all", "new"])
@pytest.mark.parametrize("seed_shape", [(600,), (200, 3)])
def test_trees_in_shared_memory_equal_the_cpu_trees(cuda, seed_shape, expand, index_dtype):
    host_graph = gf.Graph.from_edges(SRC, DST, NODE_COUNT)
    graph = gf.Graph(host_graph.indptr, host_graph.indices.astype(index_dtype))
    seeds = np.random.default_rng(0).integers(0, NODE_COUNT, seed_shape)
    options = {"disjoint": True, "expand": expand}
    assert_gpu_sample_equals_cpu_sample(cuda, graph, seeds, [10, 10, 10], **options)


def test_trees_of_interleaved_relations_equal_the_cpu_trees(cuda):
    relations = {("a", name, "a"): (SRC[i::2], DST[i::2]) for i, name in enumerate("xy")}
    graph = gf.HeteroGraph(relations, {"a": NODE_COUNT})
    seeds, fanouts = np.arange(600), [3, 3, 30]
    expected, batch = (
        stored.sample({"a": ids}, fanouts, seed=3, disjoint=True)
        for stored, ids in ((graph, seeds), (cuda.store_graph(graph), cuda.to_device(seeds)))
    )
    assert_array_equal(batch.nodes["a"], expected.nodes["a"])
    assert_array_equal(batch.tree["a"], expected.tree["a"])
    for relation in relations:
        assert_array_equal(batch.hops[-1][relation].indices, expected.hops[-1][relation].indices)


@pytest.mark.parametrize("fanouts", [[40, 40], [200, 30]])
def test_trees_in_the_global_table_equal_the_cpu_trees(cuda, fanouts):
    graph = gf.Graph.from_edges(SRC, DST, NODE_COUNT)
    assert_gpu_sample_equals_cpu_sample(cuda, graph, np.arange(40), fanouts, disjoint=True)


@pytest.mark.parametrize("fanout", [1, 7, 33, 64])
@pytest.mark.parametrize("seed_count", [1024, 1025, 40_000])
def test_hops_of_any_tile_count_equal_the_cpu_hops(cuda, seed_count, fanout):
    """From 40,000 rows of 64 edges, the sampling kernel no longer relabels."""
    src, dst = generate_edges(50_000, 100_000)
    graph = gf.Graph.from_edges(np.append(src, src[:70]), np.append(dst, [0] * 70), 50_000)
    assert_gpu_sample_equals_cpu_sample(cuda, graph, np.arange(seed_count), [fanout, 2])
