"""Flattens sampled batches into dicts of arrays, and compares such dicts."""

import numpy as np
from numpy.testing import assert_array_equal


def batch_to_arrays(batch):
    """Return every field of `batch` as a NumPy array.

    The keys are "<field><node type>" and "<field> <hop index><relation name>". The node type and
    the relation name of an untyped graph are empty.
    """
    fields = {}
    for name in ("nodes", "seed_index", "tree"):
        value = getattr(batch, name)
        for node_type, array in (value if isinstance(value, dict) else {"": value}).items():
            if array is not None:
                fields[name + node_type] = array
    for hop_index, hop in enumerate(batch.hops):
        edges_by_relation = hop if isinstance(hop, dict) else {("", "", ""): hop}
        for (_, relation_name, _), edges in edges_by_relation.items():
            for name in ("indptr", "indices", "original_edge_ids", "num_src", "num_dst"):
                fields[f"{name} {hop_index}{relation_name}"] = getattr(edges, name)
    return {name: np.asarray(array) for name, array in fields.items()}


def batch_to_lists(batch):
    """Return the result of `batch_to_arrays` with Python lists, for comparison with `==`."""
    return {name: array.tolist() for name, array in batch_to_arrays(batch).items()}


def assert_arrays_equal(actual, expected):
    """Assert that two dicts of arrays have equal keys, shapes and values."""
    assert actual.keys() == expected.keys(), (list(actual), list(expected))
    for name, values in expected.items():
        assert np.shape(actual[name]) == np.shape(values), f"shape of {name}"
        assert_array_equal(actual[name], values, err_msg=name)


def assert_same_arrays(actual, expected):
    """Assert that two dicts of arrays have equal keys, shapes, values and dtypes."""
    assert_arrays_equal(actual, expected)
    for name, array in expected.items():
        assert actual[name].dtype == array.dtype, f"dtype of {name}"
