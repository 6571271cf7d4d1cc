"""The inputs and trials of the SpMM benchmarks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from . import data
from .cases import Case
from .data import Array
from .trial import Trial, check_output, to_numpy

CHECKED_ROW_COUNT = 200


@functools.lru_cache(maxsize=1)
def _generate_features(row_count: int, width: int) -> Array:
    # The array starts at a cache line, as torch's do.
    memory = np.empty(row_count * width + 16, np.float32)
    x = memory[-memory.ctypes.data % 64 // 4 :][: row_count * width]
    return data.fill_uniform(x, seed=6).reshape(row_count, width)


def get_features(case: Case) -> Array:
    csc = data.load_graph(case.graph_name)
    return _generate_features(
        int(csc.indices.max()) + 1 if case.graph_name == "hop" else csc.node_count,
        case.feature_width,
    )


def get_arrays(case: Case) -> tuple[Array, Array]:
    """Return indptr and indices as int32: the peers need one dtype, and int32 is their fastest."""
    indptr, indices = data.load_graph(case.graph_name)
    return indptr.astype(np.int32), indices


def count_accessed_bytes(case: Case) -> int:
    """Return the memory traffic without caching: a row and an index per edge, and the output."""
    csc = data.load_graph(case.graph_name)
    return len(csc.indices) * (4 * case.feature_width + 4) + csc.node_count * 4 * case.feature_width


def create_spmm_trial(case: Case, aggregate: Callable[[], Any]) -> Trial:
    def check(result: Any) -> None:
        (indptr, indices), x = data.load_graph(case.graph_name), get_features(case)
        rows = np.random.default_rng(7).integers(0, len(indptr) - 1, CHECKED_ROW_COUNT)
        for row, actual in zip(rows, to_numpy(result[rows]), strict=True):
            source_rows = x[indices[indptr[row] : indptr[row + 1]]].astype(np.float64)
            if len(source_rows):
                check_output(
                    np.allclose(actual, getattr(source_rows, case.reduce)(0), 1e-3),
                    "rows equal the float64 reference",
                )

    return Trial(lambda input_index: aggregate(), check)


def create_backward_trial(case: Case, x: Any, aggregate_mean: Callable[[Any], Any]) -> Trial:
    """Return a trial of mean aggregation and its gradient, through torch's autograd."""
    import torch

    indptr, indices = data.load_graph(case.graph_name)
    degrees, grad = np.diff(indptr), x.new_ones(len(indptr) - 1, case.feature_width)
    expected = np.bincount(indices, np.repeat(1 / np.maximum(degrees, 1), degrees))
    x.requires_grad_()
    return Trial(
        lambda input_index: torch.autograd.grad(aggregate_mean(x), x, grad)[0],
        lambda actual: check_output(
            np.allclose(to_numpy(actual[:, -1]), expected, 1e-3),
            "the gradient equals the reference",
        ),
    )
