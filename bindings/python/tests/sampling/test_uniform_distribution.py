"""Chi-square tests of uniform neighbor sampling, with fixed seeds."""

import graphfeed as gf
import numpy as np
import pytest
from support.frequencies import assert_uniform
from support.graphs import create_star_graph


def sample_star_graph(device, degree, fanout, row_count, **options):
    """Sample one node of in-degree `degree` `row_count` times, and return a row for each."""
    sample = device.store_graph(create_star_graph(1, degree)).sample_neighbors(
        device.to_device(np.zeros(row_count, int)), fanout, seed=1, **options
    )
    return np.asarray(sample.indices).reshape(row_count, fanout)


def test_sample_neighbors_is_uniform_over_pairs(device):
    pairs = np.sort(sample_star_graph(device, 5, 2, 20_000), axis=1)
    assert_uniform(np.unique(pairs @ [5, 1], return_inverse=True)[1], 10)


@pytest.mark.parametrize(
    ("degree", "fanout"), [(11, 10), (50_000, 2), (65, 64), (66, 65), (300, 100), (50_000, 500)]
)
def test_sample_neighbors_returns_distinct_uniform_edges(device, degree, fanout):
    samples = np.sort(sample_star_graph(device, degree, fanout, 300_000 // fanout), axis=1)
    assert (np.diff(samples) > 0).all()
    # `scale` is the finite population correction for sampling without replacement.
    assert_uniform(samples, degree, scale=(degree - fanout) / (degree - 1))


def test_sample_neighbors_omits_a_uniform_pair_at_a_large_fanout(device):
    is_sampled = np.zeros((12_000, 67), bool)
    np.put_along_axis(is_sampled, sample_star_graph(device, 67, 65, len(is_sampled)), True, axis=1)
    first, second = np.nonzero(~is_sampled)[1].reshape(-1, 2).T
    assert_uniform(second * (second - 1) // 2 + first, 67 * 66 // 2)


def test_sample_neighbors_with_replacement_is_independent(device):
    assert_uniform(sample_star_graph(device, 7, 3, 20_000, replace=True) @ [49, 7, 1], 343)


def test_sample_is_independent_across_rows_seeds_and_hops(device):
    graph, rows = device.store_graph(create_star_graph(1000, 50)), device.to_device(np.arange(1000))
    batches = [graph.sample(rows, [1, 1, 1], seed=seed) for seed in range(30)]
    samples = np.array([[np.asarray(hop.indices) for hop in batch.hops] for batch in batches])
    for axis in range(3):
        samples_by_axis = np.moveaxis(samples, axis, 0)
        assert_uniform(samples_by_axis[1:] * 50 + samples_by_axis[:-1], 2500)


def test_sample_neighbors_is_uniform_over_the_edges_not_excluded(device):
    samples = sample_star_graph(device, 9, 1, 12_000, exclude_edges=gf.Filter([0, 1, 2]))
    assert_uniform(samples - 3, 6)
