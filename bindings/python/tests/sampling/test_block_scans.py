"""Subgraphs and pair exclusion, on rows whose lengths surround the CPU's block lengths."""

import graphfeed as gf
import numpy as np
import pytest
from numpy.testing import assert_array_equal

NODE_COUNT = 4000


def generate_graph(index_dtype):
    """Return the graph, with the source and the destination of each edge."""
    rng = np.random.default_rng(0)
    degrees = rng.choice([0, 1, 15, 16, 17, 31, 32, 33, 48, 49, 97], NODE_COUNT)
    # The last row ends inside a block, at the end of `indices`.
    degrees[[0, -1]] = 5000, 3
    src = rng.integers(0, NODE_COUNT, degrees.sum()).astype(index_dtype)
    return gf.Graph(np.cumsum([0, *degrees]), src), src, np.repeat(np.arange(NODE_COUNT), degrees)


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("node_count", [3, 400, 2000, NODE_COUNT])
def test_subgraph_has_every_edge_between_its_nodes(node_count, index_dtype):
    graph, src, dst = generate_graph(index_dtype)
    nodes = np.linspace(0, NODE_COUNT - 1, node_count).astype(int)
    hop = graph.subgraph(nodes).hops[0]
    expected_edges = np.flatnonzero(np.isin(src, nodes) & np.isin(dst, nodes))
    assert_array_equal(hop.original_edge_ids, expected_edges)
    assert_array_equal(nodes[hop.indices], src[expected_edges])
    assert_array_equal(np.repeat(nodes, np.diff(hop.indptr)), dst[expected_edges])


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("pair_count", [2, 500, 20_000])
def test_sample_neighbors_omits_exactly_the_edges_between_pairs(pair_count, index_dtype):
    graph, src, dst = generate_graph(index_dtype)
    edges = np.linspace(0, len(src) - 1, pair_count).astype(int)
    # The edge after a row's last one is in the same block, but in another row.
    pairs = np.tile(src[edges], 2), np.concatenate([dst[edges], dst[edges - 1]])
    pair_keys = [first * NODE_COUNT + second for first, second in (pairs, pairs[::-1])]
    neighbors = graph.sample_neighbors(np.arange(NODE_COUNT), -1, exclude_pairs=pairs)
    expected_edges = np.flatnonzero(~np.isin(src * NODE_COUNT + dst, pair_keys))
    assert_array_equal(neighbors.original_edge_ids, expected_edges)


@pytest.mark.parametrize("excluded_count", [1, 6, 7, 8, 9, 33, 90])
def test_sample_neighbors_skips_any_number_of_excluded_edges_in_a_row(excluded_count):
    sources = np.random.default_rng(0).permutation(100) + 1
    excluded = np.arange(1, excluded_count + 1)
    kept = sources[sources > excluded_count]
    graph, reference = (gf.Graph.from_edges(src, 0 * src, 101) for src in (sources, kept))
    for seed in range(20):
        actual = graph.sample_neighbors([0], 8, exclude_pairs=(excluded, 0 * excluded), seed=seed)
        assert_array_equal(actual.indices, reference.sample_neighbors([0], 8, seed=seed).indices)
