"""SDDMM, the edge softmax and the fused aggregations, with their gradients, against NumPy."""

import graphfeed as gf
import numpy as np
import pytest
from graphfeed._operators import Edges, Operator
from support.layer_reference import BASIC_CASES, CASES, Case, create_attention_case, generate_csc
from support.placement import IS_EMULATED

#: Empty rows, and a row for each of a thread, a warp and a block of the GPU kernels.
DEGREES = [0, 3, 1100, 0, 1, 33, 97, 10, 2, 0, 7]
SOURCE_COUNT = 14
TOLERANCES = {"float64": 1e-11, "float32": 8e-5, "float16": 2e-3, "bfloat16": 1.5e-2}


def to_numpy(array):
    tensor = gf.Tensor(array)
    if tensor.dtype == "bfloat16":
        tensor = gf.Tensor(gf.gather(tensor, np.arange(tensor.shape[0]), dtype="float32"))
    return tensor.numpy().astype(np.float64)


def store_floats(device, array, dtype="float64"):
    if array is None or dtype != "bfloat16":
        return array if array is None else device.to_device(array.astype(dtype))
    torch = pytest.importorskip("torch")
    return gf.Tensor(torch.tensor(array).bfloat16()).to(device.name)


def run_case(case, edges, inputs, grad, **options):
    """Return the result and the gradient of each input that is present."""
    operator = Operator(case.operation, edges, {**case.options, **options})
    gradients = operator.backward(inputs, grad, [True] * len(inputs))
    return [
        to_numpy(array) for array in (operator.forward(inputs), *gradients) if array is not None
    ]


def generate_grad(shape):
    return np.random.default_rng(1).integers(-64, 64, shape) / 64


def assert_close(actual, expected, tolerance=1e-11):
    assert actual.shape == expected.shape
    scale = np.abs(expected).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale / 8)


def assert_gradients_match_differences(compute_result, inputs, grad, gradients):
    rng, step = np.random.default_rng(2), 1e-6
    for position, gradient in enumerate(gradients):
        direction, losses = rng.normal(size=gradient.shape), []
        for offset in (step, -step):
            shifted = [*inputs[:position], inputs[position] + offset * direction]
            losses.append((compute_result(shifted + inputs[position + 1 :]) * grad).sum())
        expected = (losses[0] - losses[1]) / (2 * step)
        assert (gradient * direction).sum() == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    "case", [*CASES, Case("spmm", [("N", 3), ("E",)], {"reduce": "max"})], ids=str
)
def test_float64_result_and_gradients_match_numpy(device, case):
    csc, rng = generate_csc(DEGREES, SOURCE_COUNT), np.random.default_rng(0)
    # The noise moves the inputs off the points where the derivative is discontinuous.
    inputs = [
        None if array is None else array + rng.normal(size=array.shape) / 100
        for array in case.generate_inputs(SOURCE_COUNT, sum(DEGREES))
    ]
    expected = case.compute_expected(*csc, inputs)
    grad, edges = generate_grad(expected.shape), Edges(tuple(map(device.to_device, csc)))
    stored_inputs = [store_floats(device, array) for array in inputs]
    result, *gradients = run_case(case, edges, stored_inputs, grad)
    assert_close(result, expected)
    assert_gradients_match_differences(
        lambda inputs: case.compute_expected(*csc, inputs), inputs, grad, gradients
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_padded_int32_edges_and_narrow_floats_match_float64(device, case, dtype):
    indptr, indices = generate_csc(DEGREES, SOURCE_COUNT)
    padded_indices = np.r_[indices, [-1, 2**31 - 1, 5] * 20].astype(np.int32)
    inputs = case.generate_inputs(SOURCE_COUNT, len(padded_indices))
    is_per_edge = [shape is not None and shape[0] == "E" for shape in case.shapes]
    unpadded = [
        a[: len(indices)] if flag else a for a, flag in zip(inputs, is_per_edge, strict=True)
    ]
    arrays = device.to_device(indptr.astype(np.int32)), device.to_device(padded_indices)
    edges = Edges(arrays, padded=True)
    grad = generate_grad(Operator(case.operation, edges, case.options).infer_shape(inputs))
    expected = run_case(case, Edges((indptr, indices)), unpadded, grad[: len(indices)])
    stored_inputs = [store_floats(device, array, dtype) for array in inputs]
    actual = run_case(case, edges, stored_inputs, store_floats(device, grad, dtype))
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_close(actual_array[: len(expected_array)], expected_array, TOLERANCES[dtype])
        assert not actual_array[len(expected_array) :].any()


@pytest.mark.parametrize("case", BASIC_CASES, ids=str)
def test_graph_uses_original_edge_ids(placement, case):
    rng = np.random.default_rng(0)
    graph = gf.Graph.from_edges(*rng.integers(SOURCE_COUNT, size=(2, 60)), SOURCE_COUNT)
    inputs, edge_ids = case.generate_inputs(SOURCE_COUNT, 60), graph.edge_ids

    def to_csc_order(array):
        return array[edge_ids] if len(array) == 60 else array

    edges = Edges((placement.store_graph(graph),))
    grad = generate_grad(Operator(case.operation, edges, case.options).infer_shape(inputs))
    csc_inputs = [to_csc_order(array) for array in inputs]
    expected = run_case(case, Edges((graph.indptr, graph.indices)), csc_inputs, to_csc_order(grad))
    actual = run_case(case, edges, [placement.to_device(array) for array in inputs], grad)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_close(to_csc_order(actual_array), expected_array)


@pytest.mark.parametrize("case", [CASES[1], CASES[4], CASES[-3]], ids=str)
def test_nodes_equal_a_gather_of_x(placement, case):
    edges = Edges(tuple(map(placement.to_device, generate_csc([3, 0, 5], 6))))
    (table, *_), nodes = case.generate_inputs(20, 8), np.array([19, 4, 4, 0, 7, 11])
    scores = case.generate_inputs(6, 8)[1:]
    shape = Operator(case.operation, edges, case.options).infer_shape([table, *scores])
    expected = run_case(case, edges, [table[nodes], *scores], generate_grad(shape))
    inputs = [placement.store_table(table), *scores]
    actual = run_case(case, edges, inputs, generate_grad(shape), nodes=placement.to_device(nodes))
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


@pytest.mark.parametrize("case", [CASES[1], CASES[-3]], ids=str)
def test_warps_with_several_rows_match_the_cpu(cuda, case):
    row_count = 1101 if IS_EMULATED else 40_001
    degrees = np.resize(
        [1, 0, 2, 10, 1, 1, 31, 3, 0, 0, 5, 40, 1, 7] * 5 + [120] + [0, 1, 0] * 30, row_count
    )
    csc, inputs = generate_csc(degrees, row_count), case.generate_inputs(row_count, 0)
    grad = generate_grad(Operator(case.operation, Edges(csc), case.options).infer_shape(inputs))
    expected = run_case(case, Edges(csc), inputs, grad)
    actual = run_case(case, Edges(csc), [store_floats(cuda, a, "float32") for a in inputs], grad)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_close(actual_array, expected_array, TOLERANCES["float32"])


@pytest.mark.parametrize("degrees", [[], [0, 0]])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_matrix_without_edges(device, case, degrees):
    csc, inputs = generate_csc(degrees, 2), case.generate_inputs(2, 0)
    expected, edges = case.compute_expected(*csc, inputs), Edges(tuple(map(device.to_device, csc)))
    grad = generate_grad(expected.shape)
    result, *gradients = run_case(case, edges, inputs, grad)
    assert_close(result, expected)
    assert_gradients_match_differences(
        lambda inputs: case.compute_expected(*csc, inputs), inputs, grad, gradients
    )


@pytest.mark.parametrize("case", BASIC_CASES + CASES[-3:-2], ids=str)
def test_gpu_clamps_invalid_edges_without_validation(cuda, case):
    inputs = [cuda.to_device(array) for array in case.generate_inputs(5, 6)]
    for indptr in ([0, 2, 4, 6], [3, -1, 2**40, 2], [0, 6, 0, 7]):
        arrays = cuda.to_device(indptr), cuda.to_device([0, -1, 5, 2**40, -(2**31), 4])
        edges = Edges(arrays, padded=True, validate=False)
        shape = Operator(case.operation, edges, case.options).infer_shape(inputs)
        assert run_case(case, edges, inputs, generate_grad(shape))[0].shape == shape
        with pytest.raises((gf.OutOfRangeError, gf.BadValueError), match="indices|indptr"):
            run_case(case, Edges(arrays, padded=True), inputs, generate_grad(shape))


@pytest.mark.heavy
def test_gradient_of_a_large_padded_matrix_has_the_bits_of_the_cpu(cuda):
    indptr, indices = generate_csc([3] * 1000, 500)
    x, grad = np.ones((500, 1), np.float32), np.float32(generate_grad((1000, 1)) / 3)
    expected = gf.spmm_backward(indptr, indices, x, grad).x
    for capacity in (3001, 2**18 + 1):
        padded_indices = cuda.to_device(np.resize(indices, capacity))
        actual = gf.spmm_backward(indptr, padded_indices, x, grad, padded=True).x
        np.testing.assert_array_equal(to_numpy(actual), expected)


def test_typed_hop_has_other_destinations_than_sources(device):
    relation = ("user", "buys", "item")
    graph = device.store_graph(gf.HeteroGraph({relation: ([0, 1, 1, 1], [0, 0, 1, 2])}))
    hop = graph.sample({"item": device.to_device([0, 1, 2])}, [-1]).hops[0][relation]
    users, items = np.array([[1.0], [3.0]]), np.array([[1.0], [2.0], [4.0]])
    assert to_numpy(hop.compute_sddmm(users, items)).tolist() == [1, 3, 6, 12]
    assert to_numpy(hop.compute_edge_softmax(np.zeros(4))).tolist() == [0.5, 0.5, 1, 1]
    result = hop.aggregate_with_attention(users, np.zeros(2), np.zeros(3))
    assert to_numpy(result).tolist() == [[2], [3], [3]]
    with pytest.raises(gf.BadValueError, match="self_loops.*3 destinations and 2 sources"):
        hop.aggregate_with_attention(users, np.zeros(2), np.zeros(3), self_loops=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_edge_softmax_of_extreme_scores(device, dtype):
    scores = [1e30, 1e30, -1e30, -np.inf, 0, -np.inf, -np.inf, np.nan, 1, 5]
    scores = device.to_device(np.array(scores, dtype))
    weights = to_numpy(gf.compute_edge_softmax([0, 3, 5, 7, 9, 10], np.zeros(10, int), scores))
    np.testing.assert_array_equal(weights, [0.5, 0.5, 0, 0, 1, 0, 0, np.nan, np.nan, 1])


def test_dropout_follows_the_seed_and_has_the_matching_gradient(device):
    indptr, indices, scores = (
        np.arange(2001),
        device.to_device(np.zeros(2000, int)),
        np.zeros((2000, 2)),
    )

    def compute_weights(device_indices=indices, **options):
        arguments = indptr, device_indices, np.ones((2000, 1)), scores, scores
        return to_numpy(gf.aggregate_with_attention(*arguments, **{"dropout": 0.2, **options}))

    weights = compute_weights(seed=3)
    assert set(weights.flat) == {0, 1.25}
    assert (weights == 0).mean() == pytest.approx(0.2, abs=0.025)
    np.testing.assert_array_equal(weights, compute_weights(np.zeros(2000, int), seed=3))
    assert (compute_weights() != compute_weights()).any()
    assert not compute_weights(dropout=1).any()

    case = create_attention_case(("N", 2, 3), (2,), dropout=0.5, seed=np.array([7]))
    edges = Edges(tuple(map(device.to_device, generate_csc([4, 40, 6], 5))))
    inputs = [array + 0.001 for array in case.generate_inputs(5, 0)]
    grad, operator = generate_grad((3, 2, 3)), Operator(case.operation, edges, case.options)
    gradients = run_case(case, edges, inputs, grad)[1:]
    assert_gradients_match_differences(
        lambda inputs: to_numpy(operator.forward(inputs)), inputs, grad, gradients
    )


ROWS, SCORES = np.ones((2, 3)), np.ones((2, 4))
INVALID_CALLS = [
    (gf.compute_sddmm, (ROWS, ROWS, "sub"), gf.BadValueError, "operation.*sub"),
    (gf.compute_sddmm, (ROWS, SCORES), gf.BadValueError, r"\(2, 3\).*\(2, 4\)"),
    (gf.compute_sddmm, (ROWS, np.float32(ROWS)), gf.BadTypeError, "float64.*float32"),
    (gf.compute_sddmm, (ROWS[:1], ROWS), gf.OutOfRangeError, r"indices\[1\] is 1.*source_rows"),
    (gf.compute_sddmm, (ROWS, ROWS[:1]), gf.BadValueError, "destination_rows has only 1"),
    (gf.compute_edge_softmax, (ROWS,), gf.BadValueError, "edge_scores has 2 rows, for 3 edges"),
    (gf.compute_edge_softmax, ([1, 2, 3],), gf.BadTypeError, "edge_scores has dtype int64"),
    (gf.compute_edge_softmax, (np.array(1.0),), gf.BadValueError, "edge_scores is a scalar"),
    (gf.aggregate_with_attention, (np.ones((2, 3, 1)), SCORES, SCORES), gf.BadValueError, "heads"),
    (gf.aggregate_with_attention, (ROWS, SCORES[:1], SCORES), gf.BadValueError, "source_scores"),
    (gf.aggregate_with_attention, (ROWS, SCORES, ROWS), gf.BadValueError, "destination_scores"),
    (gf.aggregate_with_attention, (ROWS, SCORES, SCORES, np.nan), gf.BadValueError, "slope is NaN"),
]


@pytest.mark.parametrize(("function", "arguments", "error_class", "message"), INVALID_CALLS)
def test_invalid_argument_is_named(device, function, arguments, error_class, message):
    with pytest.raises(error_class, match=message):
        function([0, 1, 3], device.to_device([0, 1, 1]), *arguments)


def test_padding_and_arbitrary_edge_ids_need_a_declaration(device):
    with pytest.raises(gf.BadValueError, match="indptr ends at 1, but indices has 2"):
        gf.compute_sddmm([0, 1], device.to_device([0, 1]), ROWS, ROWS)
    graph = device.store_graph(gf.Graph([0, 1, 2], [1, 0], edge_ids=[7, 7]))
    with pytest.raises(gf.BadValueError, match="numbered=True"):
        graph.compute_sddmm(ROWS, ROWS)


@pytest.mark.parametrize("case", BASIC_CASES, ids=str)
def test_output_array_is_filled_and_must_not_overlap_an_input(device, case):
    csc, host_inputs = generate_csc([2, 1, 1], 3), case.generate_inputs(3, 4)
    operator = Operator(case.operation, Edges(csc), case.options)
    inputs = [device.to_device(array) for array in host_inputs]
    out = device.to_device(np.full(operator.infer_shape(inputs), np.nan))
    operator.forward(inputs, out)
    assert_close(to_numpy(out), case.compute_expected(*csc, host_inputs))
    with pytest.raises(gf.BadValueError, match="overlaps"):
        operator.forward(inputs, inputs[0])
    with pytest.raises(gf.BadValueError, match="overlaps"):
        operator.backward(inputs, out, inputs)
    np.testing.assert_array_equal(to_numpy(inputs[0]), host_inputs[0])
