"""A graph with weights, times and types is identical whether the GPU or the CPU builds it."""

import ctypes
import pickle

import graphfeed as gf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.batches import assert_same_arrays, batch_to_arrays
from support.graphs import generate_edges
from support.placement import IS_EMULATED

#: The last count requires the radix sort, and prefix sums over many tiles.
EDGE_COUNTS = [0, 1, 40, 1500, 9000]
INT64_LIMITS = (-(2**63), 2**63 - 1)
TIME_GENERATORS = [
    lambda rng, edge_count: np.arange(edge_count),
    lambda rng, edge_count: rng.integers(0, 5, edge_count, np.int32),
    lambda rng, edge_count: rng.integers(-300, 300, edge_count, np.int32),
    lambda rng, edge_count: rng.integers(0, 2**32, edge_count) - 2**50,
    lambda rng, edge_count: rng.integers(0, 2**40, edge_count).astype(float),
    lambda rng, edge_count: rng.choice([*INT64_LIMITS, -1, 0], edge_count),
]
WEIGHT_GENERATORS = [
    lambda rng, edge_count: rng.random(edge_count, np.float32),
    lambda rng, edge_count: rng.random(edge_count).astype(np.float16),
    lambda rng, edge_count: rng.integers(0, 3, edge_count),
    lambda rng, edge_count: rng.choice([1.7e308, 1e308, -0.0], edge_count),
    lambda rng, edge_count: rng.choice([5e-324, 2e-323, 1e-320], edge_count),
]


def generate_attribute(rng, generators, edge_count):
    return generators[rng.integers(len(generators))](rng, edge_count)


def copy_to_gpu(value):
    if isinstance(value, dict):
        return {key: copy_to_gpu(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(copy_to_gpu, value))
    return gf.Tensor(value).to("cuda") if isinstance(value, np.ndarray) else value


def generate_untyped_case(rng, edge_count):
    src, dst = generate_edges(50, edge_count, rng.integers(99), rng.choice([np.int32, np.int64]))
    time_parameter, length = [("times", edge_count), ("node_times", 50)][rng.integers(2)]
    attributes = {
        "weights": generate_attribute(rng, WEIGHT_GENERATORS, edge_count),
        time_parameter: generate_attribute(rng, TIME_GENERATORS, length),
    }
    return gf.Graph.from_edges, {"src": src, "dst": dst, "num_nodes": 50, **attributes}


def generate_typed_case(rng, edge_count):
    src, dst = generate_edges(50, edge_count, rng.integers(99))
    reverse_edges = (dst, src) if rng.integers(2) else (dst[::-1], src[::-1])
    edges = {
        ("a", "r", "b"): (src, dst),
        ("b", "s", "a"): reverse_edges,
        ("b", "t", "b"): (src[:9], dst[:9]),
    }
    return gf.HeteroGraph, {
        "edges": edges,
        "num_nodes": {"a": 50, "b": 50},
        "reverse": {"r": "s"},
        "weights": {"r": generate_attribute(rng, WEIGHT_GENERATORS, edge_count)},
        "times": {
            "r": generate_attribute(rng, TIME_GENERATORS, edge_count),
            "s": generate_attribute(rng, TIME_GENERATORS, edge_count),
        },
    }


def has_mirrored_edge_ids(graph):
    """Return whether "s" mirrors "r" edge by edge, which `exclude_edges` requires."""
    try:
        graph.sample({"b": [0]}, [1], temporal=False, exclude_edges={"r": [0]})
    except (gf.BadValueError, gf.OutOfRangeError):
        return False
    return True


def assert_same_graph(actual, expected):
    assert (actual.device, expected.device) == ("cuda:0", "cpu")
    graphs, seeds = (actual.to("cpu"), expected), np.arange(50)
    if isinstance(expected, gf.HeteroGraph):
        seeds = {"a": seeds, "b": seeds}
        assert has_mirrored_edge_ids(actual) == has_mirrored_edge_ids(expected)
    for fanout, weighted in [(-1, False), (3, True)]:
        options = {"seed": 1, "temporal": False, "weighted": weighted}
        assert_same_arrays(
            *(batch_to_arrays(graph.sample(seeds, [fanout], **options)) for graph in graphs)
        )
    assert pickle.dumps(graphs[0]) == pickle.dumps(expected)


@pytest.mark.parametrize("generate_case", [generate_untyped_case, generate_typed_case])
@settings(max_examples=15 if IS_EMULATED else settings.default.max_examples)
@given(st.integers(0, 2**32), st.sampled_from(EDGE_COUNTS))
def test_construction_is_identical_on_both_devices(cuda, generate_case, seed, edge_count):
    create_graph, arguments = generate_case(np.random.default_rng(seed), edge_count)
    assert_same_graph(create_graph(**copy_to_gpu(arguments)), create_graph(**arguments))


@pytest.mark.heavy
@pytest.mark.skipif(IS_EMULATED, reason="too slow on the mock driver")
@pytest.mark.parametrize("generate_case", [generate_untyped_case, generate_typed_case])
def test_construction_supports_rows_of_a_million_edges(cuda, generate_case):
    create_graph, arguments = generate_case(np.random.default_rng(3), 3_000_000)
    assert_same_graph(
        create_graph(**copy_to_gpu(arguments)).reverse(), create_graph(**arguments).reverse()
    )


def test_construction_falls_back_to_the_cpu_above_1024_relations(cuda):
    create_graph, arguments = generate_typed_case(np.random.default_rng(5), 300)
    for index in range(1024):
        arguments["edges"]["a", f"more{index}", "a"] = generate_edges(50, 2, index)
    assert_same_graph(create_graph(**copy_to_gpu(arguments)), create_graph(**arguments))


@pytest.mark.skipif(not IS_EMULATED, reason="only the mock driver can report a full GPU")
@pytest.mark.parametrize("generate_case", [generate_untyped_case, generate_typed_case])
def test_construction_falls_back_to_the_cpu_when_gpu_memory_is_full(cuda, generate_case):
    free_bytes = ctypes.c_long.in_dll(ctypes.CDLL("libcuda.so.1"), "mock_free_bytes")
    create_graph, arguments = generate_case(np.random.default_rng(0), 300)
    initial_free_bytes, free_bytes.value = free_bytes.value, 0
    try:
        assert_same_graph(create_graph(**copy_to_gpu(arguments)), create_graph(**arguments))
    finally:
        free_bytes.value = initial_free_bytes
