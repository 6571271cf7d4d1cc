"""The operations under torch's autograd, `torch.compile` and CUDA graph capture."""

import gc

import graphfeed as gf
import numpy as np
import pytest
from support.layer_reference import BASIC_CASES, generate_csc

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

DEGREES, SOURCE_COUNT, CAPACITY = [3, 0, 300, 2, 5], 9, 320


@pytest.fixture(autouse=True)
def _reset_compiler():
    torch.compiler.reset()


def create_csc(device, seed=0, degrees=DEGREES):
    indptr, indices = generate_csc(degrees, SOURCE_COUNT, seed)
    padded_indices = np.r_[indices, [-1] * (CAPACITY - len(indices))].astype(np.int32)
    return torch.tensor(indptr, device=device), torch.tensor(padded_indices, device=device)


def create_inputs(case, device, seed=0, dtype=torch.float64):
    arrays = case.generate_inputs(SOURCE_COUNT, CAPACITY, seed)
    return [torch.tensor(array, device=device, dtype=dtype).requires_grad_() for array in arrays]


def bind_layer_operation(case):
    from graphfeed import _torch_operations

    if case.name == "compute_edge_softmax":
        return lambda indptr, _, scores: _torch_operations.compute_edge_softmax(indptr, scores)
    function, overrides = getattr(_torch_operations, case.name), case.overrides
    return lambda *arguments: function(*arguments, **overrides)


def compute_with_gradients(function, *arguments):
    result = function(*arguments)
    inputs = [value for value in arguments if getattr(value, "requires_grad", False)]
    return result.detach(), *torch.autograd.grad(result.square().sum(), inputs)


@pytest.mark.heavy
@pytest.mark.parametrize("case", BASIC_CASES, ids=str)
def test_compiled_operation_has_no_graph_break(torch_device, case):
    function = bind_layer_operation(case)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for degrees in (DEGREES, DEGREES[:3], DEGREES[:4]):
        arguments = *create_csc(torch_device, 0, degrees), *create_inputs(case, torch_device)
        expected = compute_with_gradients(function, *arguments)
        torch.testing.assert_close(compute_with_gradients(compiled, *arguments), expected)


@pytest.mark.parametrize("case", BASIC_CASES, ids=str)
def test_operation_passes_opcheck(torch_device, case):
    from graphfeed import _torch_operations  # noqa: F401

    inputs = create_inputs(case, torch_device)
    arguments = *create_csc(torch_device), None, True, *inputs, *case.options.values()
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    torch.library.opcheck(getattr(torch.ops.graphfeed, case.name), arguments, test_utils=checks)


def compute_attention_layer(edges, table, nodes):
    """Use each public operation."""
    x = gf.gather(table, nodes)
    weights = edges.compute_edge_softmax(edges.compute_sddmm(x, x))
    attended = edges.aggregate_with_attention(x, x[:, 0], x[:, 1], self_loops=True)
    return edges.spmm(table, weights, "mean", nodes=nodes) + attended


def create_edges(kind, device):
    endpoints = torch.tensor(np.random.default_rng(0).integers(6, size=(2, 30)), device=device)
    if kind == "graph":
        return gf.Graph.from_edges(*endpoints, 6)
    # With 6 nodes, a random hop that has only 5 would reject the 6 rows as indexed by global IDs.
    return gf.Graph.from_edges(*endpoints, 7).sample(torch.arange(3, device=device), [4]).hops[0]


@pytest.mark.parametrize("kind", ["graph", "hop"])
def test_public_operations_compile_without_a_graph_break(torch_device, kind):
    table = torch.randn(8, 3, device=torch_device, dtype=torch.float64, requires_grad=True)
    nodes = torch.tensor([7, 1, 1, 0, 3, 4], device=torch_device)
    backend = "inductor" if torch_device == "cuda" else "aot_eager"
    compiled = torch.compile(compute_attention_layer, fullgraph=True, backend=backend)
    for _ in range(2):
        arguments = create_edges(kind, torch_device), table, nodes
        expected = compute_with_gradients(compute_attention_layer, *arguments)
        torch.testing.assert_close(compute_with_gradients(compiled, *arguments), expected)
    assert torch.autograd.gradcheck(compute_attention_layer, arguments)


def test_compiled_call_validates_arrays_and_accepts_a_feature_table(torch_device):
    x, indices = torch.ones(2, 3, device=torch_device), torch.tensor([1, 2], device=torch_device)
    compiled = torch.compile(lambda x, indices: gf.spmm([0, 2], indices, x), backend="aot_eager")
    with pytest.raises(gf.OutOfRangeError, match=r"indices\[1\] is 2"):
        compiled(x, indices)
    table = gf.FeatureTable(torch.ones(3, 3), 0, device=torch_device)
    assert compiled(table, indices).tolist() == [[2, 2, 2]]


@pytest.mark.parametrize("case", BASIC_CASES, ids=str)
def test_registered_operation_raises_in_unsupported_modes(torch_device, case):
    from graphfeed import _torch_operations  # noqa: F401

    first, *others = create_inputs(case, torch_device)
    operation, csc = getattr(torch.ops.graphfeed, case.name), create_csc(torch_device)

    def compute_loss(first):
        return operation(*csc, None, True, first, *others, *case.options.values()).square().sum()

    (gradient,) = torch.autograd.grad(compute_loss(first), first, create_graph=True)
    with pytest.raises(gf.ExecutionError, match="second derivative"):
        torch.autograd.grad(gradient.sum(), first)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(gf.Error, match="forward-mode"):
        compute_loss(torch.autograd.forward_ad.make_dual(first.detach(), first.detach()))
    for transform in (torch.func.grad, torch.func.jacfwd):
        with pytest.raises((RuntimeError, gf.Error)):
            transform(compute_loss)(first.detach())


def test_registered_gather_is_differentiable_in_both_modes(torch_device):
    from graphfeed._torch_operations import gather

    table = torch.randn(4, 2, device=torch_device, dtype=torch.float64, requires_grad=True)
    arguments = table, torch.tensor([[3, 0], [3, 1]], device=torch_device)
    assert torch.autograd.gradcheck(gather, arguments, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda *arguments: gather(*arguments) ** 2, arguments)


def capture_function(function):
    """Return a CUDA graph of `function`, and its results."""
    stream, cuda_graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    with torch.cuda.graph(cuda_graph, stream=stream):
        return cuda_graph, function()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("case", BASIC_CASES, ids=str)
def test_replay_reads_new_edges_and_survives_invalid_ones_cuda(torch_cuda, case, dtype):
    function, dtype = bind_layer_operation(case), getattr(torch, dtype)
    arguments = *create_csc("cuda"), *create_inputs(case, "cuda", 0, dtype)
    cuda_graph, results = capture_function(lambda: compute_with_gradients(function, *arguments))
    gc.collect()
    gf.empty_cache()
    for array in arguments[:2]:
        array.random_(-(2**30), 2**30)
    cuda_graph.replay()
    for seed, degrees in enumerate([[0, 1, 0, 0, 2], DEGREES[::-1]]):
        new_arguments = (
            *create_csc("cuda", seed, degrees),
            *create_inputs(case, "cuda", seed, dtype),
        )
        for array, new_array in zip(arguments, new_arguments, strict=True):
            array.data.copy_(new_array)
        cuda_graph.replay()
        expected = compute_with_gradients(function, *new_arguments)
        torch.testing.assert_close(results, expected, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["graph", "hop"])
def test_public_operations_can_be_captured_cuda(torch_cuda, kind):
    table = torch.randn(8, 3, device="cuda", requires_grad=True)
    nodes = torch.tensor([7, 1, 1, 0, 3, 4], device="cuda")
    arguments = compute_attention_layer, create_edges(kind, "cuda"), table, nodes
    cuda_graph, results = capture_function(lambda: compute_with_gradients(*arguments))
    nodes += 2**40
    cuda_graph.replay()
    nodes -= 2**40
    table.data.normal_()
    cuda_graph.replay()
    torch.testing.assert_close(results, compute_with_gradients(*arguments))


def test_dropout_differs_between_replays_cuda(torch_cuda):
    indptr, ones = torch.arange(101, device="cuda"), torch.ones(100, device="cuda")
    arguments = indptr, indptr[:100], ones, ones, ones
    cuda_graph, result = capture_function(
        lambda: gf.aggregate_with_attention(*arguments, dropout=0.5)
    )
    cuda_graph.replay()
    first_result = result.clone()
    cuda_graph.replay()
    assert set(result.tolist()) == {0, 2}
    assert not torch.equal(result, first_result)


@pytest.mark.parametrize("tracer", ["jit", "make_fx"])
def test_traced_calls_follow_their_inputs(tracer):
    from torch.fx.experimental.proxy_tensor import make_fx

    def compute_sums(x, index):
        return gf.spmm(torch.tensor([0, 2]), torch.tensor([0, 1]), gf.gather(x, index))

    example = torch.zeros(3, 1), torch.tensor([0, 0])
    is_jit = tracer == "jit"
    if is_jit and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no jit.trace")
    traced = torch.jit.trace(compute_sums, example) if is_jit else make_fx(compute_sums)(*example)
    assert traced(torch.tensor([[1.0], [2.0], [4.0]]), torch.tensor([2, 1])).tolist() == [[6]]


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no jit.trace")
def test_jit_trace_rejects_a_call_that_it_would_record_as_a_constant():
    with pytest.raises(gf.BadTypeError, match="only on torch tensors"):
        torch.jit.trace(lambda index: gf.gather(gf.Tensor(np.ones(3)), index), torch.tensor([0]))


def test_loader_rejects_a_sparse_table():
    with pytest.raises(gf.BadTypeError, match=r"labels has layout torch\.sparse_coo"):
        gf.NodeLoader(gf.Graph.from_edges([0], [1]), [0], [1], labels=torch.eye(2).to_sparse())
