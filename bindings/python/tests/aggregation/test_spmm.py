"""`spmm` and `spmm_backward` on every kernel, compared with support/spmm_reference.py."""

import pickle
import threading

import graphfeed as gf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import spmm_reference
from support.graphs import generate_edges
from support.placement import IS_EMULATED
from support.spmm_reference import DTYPES, REDUCTIONS, decode_array, encode_array, round_to_dtype

KERNEL_CONFIGS = [(False, "avx512"), (True, "baseline"), (True, "avx2"), (True, "avx512")]
DEGREES = [0, 1, 2, 3, 4, 5, 9, 255, 256, 257, 513, 1100]
ROW_SHAPES = [(), (1,), (3,), (4,), (6,), (16,), (33,), (100,), (2, 1), (3, 5), (2, 20), (2, 2, 2)]


def iterate_kernels(placement=None):
    """Select each SpMM kernel that the machine supports, and yield after each selection."""
    seen_paths = set()
    for is_tuned, instructions in (
        KERNEL_CONFIGS if placement is None or placement.name == "cpu" else KERNEL_CONFIGS[:1]
    ):
        gf.use_libxsmm(is_tuned)
        gf.config.set("spmm.instructions", instructions)
        if gf.spmm_path() not in seen_paths:
            seen_paths.add(gf.spmm_path())
            yield


@st.composite
def generate_spmm_case(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    degrees = draw(st.lists(st.sampled_from(DEGREES), max_size=6))
    indptr = np.cumsum([0, *degrees]).astype(draw(st.sampled_from(["i4", "i8"])))
    column_count, shape = draw(st.sampled_from([1, 7, 300])), draw(st.sampled_from(ROW_SHAPES))
    indices = rng.integers(0, column_count, indptr[-1]).astype(draw(st.sampled_from(["i4", "i8"])))
    dtype, weight_axis_count = draw(st.sampled_from(DTYPES)), draw(st.sampled_from([None, 0, 1]))
    x = round_to_dtype(rng.normal(size=(column_count, *shape)), dtype)
    weights = (
        None
        if weight_axis_count is None
        else rng.normal(size=(len(indices), *shape[:weight_axis_count]))
    )
    weights = None if weights is None else weights.astype(x.dtype)
    return indptr, indices, x, weights, draw(st.sampled_from(REDUCTIONS)), dtype


@given(case=generate_spmm_case())
def test_spmm_matches_the_reference_bitwise_on_every_kernel(placement, case):
    indptr, indices, x, weights, reduce, dtype = case
    expected = round_to_dtype(
        spmm_reference.compute_spmm(indptr, indices, x, weights, reduce), dtype
    )
    table = placement.store_table(encode_array(x, dtype))
    for _ in iterate_kernels(placement):
        y = gf.spmm(indptr, placement.to_device(indices), table, weights, reduce)
        assert str(y.dtype) == dtype
        assert_array_equal(decode_array(y), expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [(8,), (32,), (64,), (65,), (129,), (602,), (9, 16), (7, 40), (2, 64), (2, 300)]
)
@pytest.mark.parametrize(
    ("row_count", "degree"), [(3, 700), (9_000, 1)], ids=["sliced", "streamed"]
)
def test_spmm_cpu_kernels_agree_on_high_reuse_and_large_outputs(dtype, shape, row_count, degree):
    rng = np.random.default_rng(0)
    indptr, indices = np.arange(row_count + 1) * degree, rng.integers(0, 5, row_count * degree)
    x = encode_array(round_to_dtype(rng.normal(size=(5, *shape)), dtype), dtype)
    weights = rng.random((len(indices), *shape[:-1]))
    results = [
        decode_array(gf.spmm(indptr, indices, x, weights, "mean")) for _ in iterate_kernels()
    ]
    assert all(np.array_equal(result, results[0]) for result in results[1:])


@given(case=generate_spmm_case())
def test_spmm_backward_matches_the_reference(placement, case):
    indptr, indices, x, weights, reduce, dtype = case
    grad = round_to_dtype(
        np.random.default_rng(0).normal(size=(len(indptr) - 1, *x.shape[1:])), dtype
    )
    expected_x_grad, expected_weight_grad = spmm_reference.compute_spmm_gradients(
        indptr, indices, x, grad, weights, reduce
    )
    inputs = (
        placement.store_table(encode_array(x, dtype)),
        encode_array(grad, dtype),
        weights,
        reduce,
    )
    for _ in iterate_kernels(placement):
        actual = gf.spmm_backward(indptr, placement.to_device(indices), *inputs)
        assert str(actual.x.dtype) == dtype
        assert_allclose(
            decode_array(actual.x), expected_x_grad, 1e-2 if "16" in dtype else 1e-4, 1e-3
        )
        assert (actual.weights is None) == (weights is None)
        if weights is not None:
            assert_allclose(actual.weights, expected_weight_grad, 1e-4, 1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 4, 20])
def test_spmm_reduces_negative_values_and_zeroes_empty_rows(device, dtype, width):
    x = device.store_table(encode_array(np.repeat([[-3], [-5], [0]], width, 1), dtype))
    for _ in iterate_kernels(device):
        for reduce, expected in zip(REDUCTIONS, [-8, -4, -3, -5], strict=True):
            y = decode_array(gf.spmm([0, 0, 0, 2], [0, 1], x, reduce=reduce))
            assert y.tolist() == [[0] * width, [0] * width, [expected] * width]


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_spmm_propagates_nan_and_infinity(device, reduce, dtype):
    x = device.store_table(
        encode_array(np.repeat([[1], [np.nan], [np.inf], [-np.inf]], 20, 1), dtype)
    )
    rows = [[1, 0, 0], [0, 0, 1], [0] * 300 + [1] + [0] * 300, [2], [3]]
    indptr, indices = np.cumsum([0, *map(len, rows)]), np.concatenate(rows)
    for _ in iterate_kernels(device):
        for weights in (None, np.ones(len(indices))):
            y = decode_array(gf.spmm(indptr, indices, x, weights, reduce))
            assert_array_equal(y.T, [[np.nan, np.nan, np.nan, np.inf, -np.inf]] * 20)


def test_spmm_backward_selects_the_first_edge_of_a_tie_or_nan(device):
    x = device.store_table(np.array([[1, 5], [1, np.nan], [0, np.nan]]))
    actual = gf.spmm_backward([0, 3], [0, 1, 2], x, [[2.0, 3.0]], reduce="max")
    assert actual.x.tolist() == [[2, 0], [0, 3], [0, 0]]


def test_spmm_supports_a_graph_of_mostly_empty_rows(device):
    graph = device.store_graph(gf.Graph.from_edges(np.int32([3]), np.int32([7]), 100_000))
    x = np.arange(100_000, dtype=np.float32)
    for _ in iterate_kernels(device):
        assert_array_equal(graph.spmm(x), 3 * (x == 7), strict=False)


@pytest.mark.heavy
@pytest.mark.skipif(IS_EMULATED, reason="too slow on the mock driver")
def test_spmm_supports_edge_counts_beyond_int32(device):
    indptr = np.arange(65_537) * 32_769
    indices = device.to_device(np.zeros(indptr[-1], np.int32))
    for is_tuned in (True, False):
        gf.use_libxsmm(is_tuned)
        assert (np.asarray(gf.spmm(indptr, indices, np.ones(1, np.float32))) == 32_769).all()


def test_use_libxsmm_is_safe_during_a_concurrent_spmm():
    graph = gf.Graph.from_edges(*generate_edges(300, 20_000), 300)
    x, is_done = np.random.default_rng(0).random((300, 20), np.float32), threading.Event()
    expected, results = graph.spmm(x), []

    def run_spmm_repeatedly():
        results.extend(graph.spmm(x) for _ in range(100))
        is_done.set()

    threading.Thread(target=run_spmm_repeatedly).start()
    while not is_done.wait(0.0002):
        gf.use_libxsmm(not gf.is_libxsmm_enabled())
        assert (gf.spmm_path() != "plain") == gf.config.get("spmm.tuned")
    assert_array_equal(results, [expected] * 100)


def create_clustered_graph(node_count, degree):
    """Return a graph whose edges stay within clusters of 50 nodes with shuffled IDs."""
    rng = np.random.default_rng(0)
    ids, dst = rng.permutation(node_count), np.repeat(np.arange(node_count), degree)
    dst = np.concatenate([dst, np.repeat([0, 77, 150], 700)])
    return gf.Graph.from_edges(
        ids[dst // 50 * 50 + rng.integers(0, 50, len(dst))], ids[dst], node_count
    )


def test_spmm_is_independent_of_thread_count_and_row_order():
    graph = create_clustered_graph(40_000, 10)
    x = np.random.default_rng(1).random((40_000, 256), np.float32)
    gf.use_libxsmm(False)
    expected = graph.spmm(x), graph.spmm_backward(x, x).x
    gf.use_libxsmm(True)
    for thread_count in (1, 7):
        gf.config.set("threads", thread_count)
        assert_array_equal(gf.spmm(graph.indptr, graph.indices, x), expected[0])
        assert_array_equal(graph.spmm_backward(x, x).x, expected[1])
    with pytest.raises(IndexError, match=r"indices\[0\] is -5"):
        gf.spmm(graph.indptr, np.where(np.arange(graph.num_edges) % 3, graph.indices, -5), x)


@pytest.mark.heavy
def test_graph_spmm_that_orders_its_rows_on_a_gpu_has_the_same_bits(cuda):
    graph = create_clustered_graph(4200, 8)
    x = np.random.default_rng(1).random((4200, 1024), np.float32)
    assert_array_equal(cuda.store_graph(graph).spmm(cuda.to_device(x)), graph.spmm(x))


def test_prepare_spmm_does_not_change_results(placement):
    graph = create_clustered_graph(400, 20)
    x = np.random.default_rng(1).random((400, 8), np.float32)
    prepared_graph = placement.store_graph(create_clustered_graph(400, 20)).prepare_spmm()
    table = placement.store_table(x)
    nodes = placement.to_device(np.arange(400))
    assert_array_equal(prepared_graph.spmm(table, nodes=nodes), graph.spmm(x))
    assert_array_equal(
        prepared_graph.spmm_backward(table, x, nodes=nodes).x, graph.spmm_backward(x, x).x
    )


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_graph_spmm_indexes_weights_by_original_edge_id(placement, reduce):
    rng, graph = np.random.default_rng(0), gf.Graph.from_edges(*generate_edges(50, 900), 50)
    x, grad, weights = rng.random((50, 2, 3)), rng.random((50, 2, 3)), rng.random((900, 2))
    arrays = (graph.indptr, graph.indices, x)
    options = {"nodes": placement.to_device(np.arange(50))}
    for ids in (graph.edge_ids, graph.edge_ids // 2):
        stored_graph = placement.store_graph(
            graph if ids.max() == 899 else gf.Graph(*arrays[:2], ids)
        )
        y = stored_graph.spmm(x, weights, reduce, **options)
        assert_array_equal(y, spmm_reference.compute_spmm(*arrays, weights[ids], reduce))
        expected_x_grad, grad_by_position = spmm_reference.compute_spmm_gradients(
            *arrays, grad, weights[ids], reduce
        )
        np.add.at(grad_by_id := np.zeros_like(weights), ids, grad_by_position)
        actual = stored_graph.spmm_backward(x, grad, weights, reduce, **options)
        assert_allclose(actual.x, expected_x_grad)
        assert_allclose(actual.weights, grad_by_id)


def test_sample_spmm_reads_directly_from_a_feature_table(placement):
    graph = placement.store_graph(gf.Graph.from_edges(*generate_edges(400, 9000), 400))
    x = np.random.default_rng(0).random((400, 12), np.float32)
    seeds = placement.to_device(np.arange(9))
    batch = graph.sample(seeds, [-1, 3], fetch_indices=False)
    with pytest.raises(ValueError, match="not fetched"):
        batch.hops[1].spmm(x)
    batch.fetch_indices()
    one_hop, rows = graph.sample_neighbors(seeds, 5), x[np.asarray(batch.nodes)]
    feature_table = gf.FeatureTable(x.copy(), 4800, graph=graph, device=gf.Tensor(seeds).device)
    for table in (placement.store_table(x), feature_table):
        for hop in (*batch.hops, pickle.loads(pickle.dumps(batch.hops[0]))):
            expected = spmm_reference.compute_spmm(
                np.asarray(hop.indptr), np.asarray(hop.indices), rows
            )
            assert_array_equal(hop.spmm(table, nodes=batch.nodes), expected)
            assert_array_equal(hop.spmm(rows), expected)
        expected = spmm_reference.compute_spmm(
            np.asarray(one_hop.indptr), np.asarray(one_hop.indices), x
        )
        assert_array_equal(one_hop.spmm(table), expected)


def copy_unaligned(x):
    copy = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    copy[...] = x
    return copy


@pytest.mark.parametrize("edge_count", [10, 900])
@pytest.mark.parametrize(
    "convert_layout",
    [
        np.asfortranarray,
        copy_unaligned,
        lambda x: np.repeat(x, 2, 0)[::2],
        lambda x: np.pad(x, ((0, 0), (1, 2)))[:, 1:-2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
    ],
)
def test_spmm_is_independent_of_memory_layout(placement, convert_layout, edge_count):
    rng, graph = np.random.default_rng(0), gf.Graph.from_edges(*generate_edges(50, edge_count), 50)
    x, weights = rng.random((50, 20), np.float32), rng.random((edge_count, 1), np.float32)
    arrays = graph.indptr.astype("u2"), placement.to_device(np.repeat(graph.indices, 2)[::2])
    table = (
        convert_layout(x)
        if placement.name in ("cpu", "pageable")
        else placement.store_table(convert_layout(x).astype("f4"))
    )
    y = gf.spmm(*arrays, table, convert_layout(weights))
    assert_array_equal(y, spmm_reference.compute_spmm(graph.indptr, graph.indices, x, weights))
    actual = gf.spmm_backward(*arrays, table, convert_layout(x), convert_layout(weights))
    expected = gf.spmm_backward(*arrays, x, x, weights)
    assert_array_equal(actual.x, expected.x)
    assert_array_equal(actual.weights, expected.weights)


@pytest.mark.parametrize("weights", [[1, 0, 1], np.array([True, False, True]), np.half([1, 0, 1])])
def test_spmm_accepts_weights_of_any_real_dtype(device, weights):
    assert gf.spmm(
        [0, 3], [0, 1, 2], device.store_table(np.float32([1, 2, 4])), weights
    ).tolist() == [5]


def test_spmm_accepts_empty_inputs(device):
    for indptr, shape in [([0], (3, 2)), ([0, 0], (0, 2)), ([0, 0], (3, 0))]:
        x, y = device.store_table(np.ones(shape)), np.zeros((len(indptr) - 1, shape[1]))
        assert_array_equal(gf.spmm(indptr, [], x, []), y, strict=False)
        actual = gf.spmm_backward(indptr, [], x, y, [])
        assert_array_equal(np.asarray(actual.x), np.zeros(shape), strict=True)
        assert actual.weights.shape == (0,)


@pytest.mark.parametrize(
    ("overrides", "error_type", "message"),
    [
        ({"indices": [0, 3]}, IndexError, r"indices\[1\] is 3, but x has 3 rows"),
        ({"indices": [-1, 0]}, IndexError, r"indices\[0\] is -1"),
        ({"indices": [0, 2**32]}, IndexError, r"indices\[1\] is 4294967296"),
        ({"indices": [0.0, 1.0]}, TypeError, "indices has dtype float64"),
        ({"indptr": [0, 3, 2]}, ValueError, "must not decrease"),
        ({"indptr": [0, 1, 9]}, ValueError, "indptr ends at 9"),
        ({"indptr": [1, 1, 2]}, ValueError, "must start at 0"),
        ({"indptr": []}, ValueError, "indptr is empty"),
        ({"nodes": [2, 3]}, IndexError, r"nodes\[1\] is 3, but x has 3 rows"),
        ({"nodes": [2]}, IndexError, r"indices\[1\] is 1, but x\[nodes\] has 1 rows"),
        ({"x": np.ones((0, 2))}, IndexError, "x has 0 rows"),
        ({"x": np.ones((3, 2), int)}, TypeError, "x has dtype int64"),
        ({"x": np.array(1.0)}, ValueError, "x is a scalar"),
        ({"weights": [1.0]}, ValueError, "weights has 1 rows, for 2 edges"),
        ({"weights": np.ones((2, 3))}, ValueError, r"weights has shape \(2, 3\)"),
        ({"weights": [1j, 1j]}, TypeError, "weights has dtype complex128"),
        ({"reduce": "prod"}, ValueError, '"prod"'),
    ],
)
def test_spmm_rejects_invalid_arguments(placement, overrides, error_type, message):
    valid_arguments = {"indptr": [0, 1, 2], "indices": [0, 1], "x": np.ones((3, 2))}
    invalid_arguments = {**valid_arguments, **overrides}
    for name in {"indices", "nodes"} & invalid_arguments.keys():
        invalid_arguments[name] = placement.to_device(np.array(invalid_arguments[name]))
    invalid_arguments["x"] = placement.store_table(invalid_arguments["x"])
    for _ in iterate_kernels(placement):
        with pytest.raises(error_type, match=message):
            gf.spmm(**invalid_arguments)
        with pytest.raises(error_type, match=message):
            gf.spmm_backward(**invalid_arguments, grad=np.ones((2, 2)))
    assert gf.spmm(**{**valid_arguments, "indices": placement.to_device([0, 1])}).tolist() == [
        [1, 1],
        [1, 1],
    ]


def test_graph_spmm_rejects_arrays_with_too_few_rows(placement):
    graph, x = placement.store_graph(gf.Graph([0, 1, 2], [1, 0], [0, 5])), np.ones(2)
    with pytest.raises(ValueError, match="from 2 nodes, but x has only 1 rows"):
        graph.spmm(x[:1])
    with pytest.raises(IndexError, match=r"edge_ids\[1\] is 5, but weights has 2 rows"):
        graph.spmm(x, x)
    with pytest.raises(ValueError, match=r"grad has shape \(1,\), but the result has \(2,\)"):
        graph.spmm_backward(x, x[:1])
