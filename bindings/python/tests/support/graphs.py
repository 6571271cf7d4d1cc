"""Synthetic and real input graphs, and feature tables."""

import os

import graphfeed as gf
import numpy as np
import pytest


def create_star_graph(row_count, degree):
    """Return a graph whose first `row_count` nodes each have the sources 0 to `degree` - 1."""
    node_count = max(row_count, degree)
    indptr = np.minimum(np.arange(node_count + 1), row_count) * degree
    return gf.Graph(indptr, np.tile(np.arange(degree, dtype=np.int32), row_count))


def generate_edges(node_count, edge_count, seed=0, dtype=np.int32):
    """Return (src, dst) with heavy-tailed in-degrees, parallel edges and self-loops."""
    rng = np.random.default_rng(seed)
    dst = rng.permutation(node_count)[(rng.random(edge_count) ** 3 * node_count).astype(int)]
    return rng.integers(0, node_count, edge_count).astype(dtype), dst.astype(dtype)


def load_real_graph(name):
    """Return the arrays of `$GRAPHFEED_TEST_DATA/<name>.npz`, or skip the test."""
    data_directory = os.environ.get("GRAPHFEED_TEST_DATA")
    if not data_directory:
        pytest.skip("GRAPHFEED_TEST_DATA is not set to a directory of real graphs")
    return dict(np.load(os.path.join(data_directory, f"{name}.npz")))


def create_sequential_table(row_count, width=3):
    """Return a float32 table whose elements are 0, 1, 2 and so on."""
    return np.arange(row_count * width, dtype=np.float32).reshape(row_count, width)
