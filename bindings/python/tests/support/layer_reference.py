"""NumPy definitions of the layers' sparse operations, and inputs for testing them."""

from typing import NamedTuple

import numpy as np
from graphfeed import _operators


def generate_csc(degrees, source_count, seed=0):
    """Return `indptr` and `indices`. A third of the edges come from source 1, a hub."""
    rng, indptr = np.random.default_rng(seed), np.cumsum([0, *degrees])
    indices = rng.integers(source_count, size=indptr[-1])
    return indptr, np.where(rng.random(len(indices)) < 1 / 3, min(1, source_count - 1), indices)


def list_rows(indptr):
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def sum_by_row(rows, values, row_count):
    result = np.zeros((row_count, *values.shape[1:]))
    np.add.at(result, rows, values)
    return result


def normalize_by_row(rows, scores, row_count):
    maxima = np.full((row_count, *scores.shape[1:]), -np.inf)
    np.maximum.at(maxima, rows, scores)
    terms = np.exp(scores - maxima[rows])
    return terms / sum_by_row(rows, terms, row_count)[rows]


def compute_spmm(indptr, indices, x, weights, *, nodes, reduce):
    rows, row_count = list_rows(indptr), len(indptr) - 1
    messages = (x if nodes is None else x[nodes])[indices]
    if weights is not None:
        messages = messages * weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim))
    if reduce == "max":
        result = np.full((row_count, *x.shape[1:]), -np.inf)
        np.maximum.at(result, rows, messages)
        return np.where(result == -np.inf, 0, result)
    degrees = np.maximum(np.diff(indptr), 1) if reduce == "mean" else 1
    return (sum_by_row(rows, messages, row_count).T / degrees).T


def aggregate_with_root(indptr, indices, x, *, nodes, reduce, relu, ones_column, width, dtype):
    x, row_count = x if nodes is None else x[nodes], len(indptr) - 1
    x = np.maximum(x, 0) if relu else x
    neighbors = compute_spmm(indptr, indices, x, None, nodes=None, reduce=reduce)
    result = np.hstack([neighbors, x[:row_count], np.ones((row_count, int(ones_column)))])
    return np.pad(result, [(0, 0), (0, width - result.shape[1] if width else 0)])


def compute_sddmm(indptr, indices, source_rows, destination_rows, *, operation):
    left, right = source_rows[indices], destination_rows[list_rows(indptr)]
    result = left + right if operation == "add" else left * right
    return result.sum(-1) if operation == "dot" and result.ndim > 1 else result


def compute_edge_softmax(indptr, indices, edge_scores):
    return normalize_by_row(list_rows(indptr), edge_scores, len(indptr) - 1)


def aggregate_with_attention(indptr, indices, x, source_scores, destination_scores, **options):
    rows, row_count = list_rows(indptr), len(indptr) - 1
    x = x if options["nodes"] is None else x[options["nodes"]]
    if options["self_loops"]:
        loops, is_kept = np.arange(row_count), rows != indices
        rows, indices = np.r_[rows[is_kept], loops], np.r_[indices[is_kept], loops]
    scores = source_scores[indices] + destination_scores[rows]
    scores = scores.reshape(scores.shape[:2])
    scores = np.where(scores > 0, scores, scores * options["negative_slope"])
    weights = normalize_by_row(rows, scores, row_count)
    x = x[:, None] if x.ndim == weights.ndim == 2 else x
    weights = weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim))
    return sum_by_row(rows, weights * x[indices], row_count)


REFERENCE_BY_NAME = {
    "spmm": compute_spmm,
    "aggregate_with_root": aggregate_with_root,
    "compute_sddmm": compute_sddmm,
    "compute_edge_softmax": compute_edge_softmax,
    "aggregate_with_attention": aggregate_with_attention,
}
DEFAULT_OPTIONS = {
    **dict.fromkeys(["nodes", "width", "dtype", "seed"]),
    **dict.fromkeys(["relu", "ones_column", "self_loops"], False),
    **{"reduce": "mean", "operation": "dot", "negative_slope": 0.2, "dropout": 0.0},
}


class Case(NamedTuple):
    """An operation with its input shapes. "N" is the source count, and "E" the edge count."""

    name: str
    shapes: list
    overrides: dict

    @property
    def operation(self):
        return _operators.OPERATION_BY_NAME[self.name]

    @property
    def options(self):
        options = {**DEFAULT_OPTIONS, **self.overrides}
        return {name: options[name] for name in self.operation.option_types}

    def generate_inputs(self, source_count, edge_count, seed=0):
        """Return float64 arrays whose values every float dtype represents exactly."""
        rng, sizes = np.random.default_rng(seed), {"N": source_count, "E": edge_count}
        return [
            shape
            and (rng.integers(-64, 64, [sizes.get(size, size) for size in shape]) * 2 + 1) / 64
            for shape in self.shapes
        ]

    def compute_expected(self, indptr, indices, inputs, **options):
        return REFERENCE_BY_NAME[self.name](indptr, indices, *inputs, **{**self.options, **options})

    def __str__(self):
        return f"{self.name}-{self.shapes[0]}-{self.overrides}".replace(" ", "").replace("'", "")


def create_attention_case(x_shape, head_shape, **options):
    return Case("aggregate_with_attention", [x_shape, *[("N", *head_shape)] * 2], options)


#: One case for each operation.
BASIC_CASES = [
    Case("spmm", [("N", 2, 4), ("E", 2)], {}),
    Case("aggregate_with_root", [("N", 8)], {"relu": True, "ones_column": True, "width": 24}),
    Case("compute_sddmm", [("N", 2, 4)] * 2, {}),
    Case("compute_edge_softmax", [("E", 2)], {}),
    create_attention_case(("N", 2, 4), (2,), self_loops=True),
]
#: The widths and head counts cover each kernel's vectorized, scalar and sliced variants.
CASES = [
    *BASIC_CASES,
    Case("spmm", [("N", 3), None], {"reduce": "sum"}),
    Case("aggregate_with_root", [("N", 3)], {"reduce": "sum", "width": 140}),
    Case("aggregate_with_root", [("N", 260)], {"relu": True}),
    Case("aggregate_with_root", [("N", 131)], {"ones_column": True}),
    Case("compute_sddmm", [("N",)] * 2, {}),
    Case("compute_sddmm", [("N", 3, 47)] * 2, {}),
    Case("compute_sddmm", [("N", 5)] * 2, {"operation": "add"}),
    Case("compute_sddmm", [("N", 2, 4)] * 2, {"operation": "mul"}),
    Case("compute_edge_softmax", [("E",)], {}),
    create_attention_case(("N", 5), ()),
    create_attention_case(("N", 132), (2,)),
    create_attention_case(("N", 3, 7), (3, 1), negative_slope=-0.5),
    create_attention_case(("N", 100), (4,), self_loops=True),
    create_attention_case(("N", 131), (5,)),
    create_attention_case(("N", 4), (1,)),
]
