"""Statistical assertions on samples. Each has a tolerance of five standard deviations."""

import math

import numpy as np


def assert_uniform(outcomes, category_count, scale=1.0):
    """Apply a two-sided chi-square test. `scale` is the variance relative to i.i.d. samples."""
    counts = np.bincount(np.ravel(outcomes), minlength=category_count)
    assert len(counts) == category_count
    statistic = ((counts - counts.mean()) ** 2).sum() / counts.mean() / scale
    assert abs(statistic - (category_count - 1)) < 5 * math.sqrt(2 * (category_count - 1))


def assert_frequencies(samples, expected):
    """Assert that value `i` occurs `expected[i]` times per row of `samples`, on average."""
    actual = np.bincount(samples.ravel(), minlength=len(expected)) / len(samples)
    expected = np.array(expected)
    assert (
        abs(actual - expected) <= 5 * np.sqrt(expected * abs(1 - expected) / len(samples)) + 1e-12
    ).all()
