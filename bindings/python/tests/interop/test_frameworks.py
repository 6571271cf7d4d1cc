"""Arrays of torch, CuPy and JAX as inputs. Results have the type of the inputs."""

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges
from support.placement import IS_EMULATED
from support.processes import run_python


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["torch", "cupy", "jax"])
def convert(request, device):
    """A function that converts a NumPy array to a framework's array on `device`."""
    if device.name == "cpu" and request.param == "cupy":
        return np.array
    framework = pytest.importorskip(request.param)
    if device.name == "cuda" and IS_EMULATED:
        pytest.skip("no GPU")
    if request.param == "torch":
        return lambda array: framework.tensor(array, device=device.name)
    if request.param == "jax":
        return lambda array: framework.device_put(array, framework.devices(device.name)[0])
    return framework.asarray


def test_results_have_the_array_type_of_the_inputs(convert):
    src, dst = generate_edges(100, 1000)
    seeds, table = np.arange(9, dtype=np.int32), np.arange(300, dtype=np.float32).reshape(100, 3)
    expected = gf.Graph.from_edges(src, dst).sample(seeds, [3, 3], seed=1, exclude_edges=seeds)
    graph, framework_seeds = gf.Graph.from_edges(convert(src), convert(dst)), convert(seeds)
    batch = graph.sample(framework_seeds, [3, 3], seed=1, exclude_edges=framework_seeds)
    for actual, expected_array in [
        (batch.nodes, expected.nodes),
        (batch.hops[1].original_edge_ids, expected.hops[1].original_edge_ids),
        (graph.sample([], [1]).nodes, seeds[:0]),
        (gf.gather(convert(table), batch.nodes), table[expected.nodes]),
        (gf.Filter([3]).find_included_indices(framework_seeds), seeds[3:4]),
    ]:
        assert type(actual) is type(framework_seeds)
        assert getattr(actual, "device", None) == getattr(framework_seeds, "device", None)
        assert actual.tolist() == expected_array.tolist()


def test_sample_returns_a_tensor_on_a_gpu_without_a_framework(pinned):
    nodes = gf.Graph([0, 1, 1], [1]).to("cuda").sample(np.array([0]), [1]).nodes
    assert isinstance(nodes, gf.Tensor)
    assert (nodes.device, nodes.shape, nodes.dtype) == ("cuda:0", (2,), "int64")
    assert np.from_dlpack(nodes.to("cpu")).tolist() == [0, 1]


def test_gather_accepts_any_dlpack_producer():
    class Producer:
        __dlpack_device__ = np.zeros(0).__dlpack_device__

        def __dlpack__(self, stream=None):
            return np.array([2, 0]).__dlpack__()

    assert gf.gather(np.arange(5, 8), Producer()).tolist() == [7, 5]


def test_gather_accepts_torch_parameters_and_views(torch):
    table = torch.nn.Parameter(torch.arange(6.0).reshape(3, 2).to(torch.bfloat16))
    assert gf.gather(table, [2]).tolist() == [[4, 5]]
    assert gf.gather(table.T, torch.tensor([[1, 0]])[:, 0]).dtype == torch.bfloat16
    assert gf.gather(torch.tensor([1j]).conj(), [0]).tolist() == [-1j]
    with pytest.raises(gf.BadTypeError):
        gf.gather(torch.eye(2).to_sparse(), [0])


def test_integer_parameters_accept_torch_scalars(torch):
    endpoints, one = torch.tensor([0, 1]), torch.tensor(1)
    graph = gf.Graph.from_edges(endpoints, endpoints.flip(0), num_nodes=endpoints.max() + 2)
    assert (graph.num_nodes, graph.sample_neighbors(endpoints, one, seed=one).indices.tolist()) == (
        3,
        [1, 0],
    )


def test_scatter_increments_the_torch_version_counter(torch):
    weights = torch.ones(3, requires_grad=True)
    loss = (weights * weights).sum()
    gf.scatter(weights, [0], [5])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_callback_returns_negative_strides_for_a_torch_input(torch):
    reverse = gf.get_function("registry._CAPI_Echo")(lambda array: array[::-1])
    assert reverse(torch.arange(3)).tolist() == [2, 1, 0]


def test_pin_preserves_memory_that_torch_pinned_cuda(torch_cuda):
    table, index = torch_cuda.arange(64.0).pin_memory(), torch_cuda.tensor([9], device="cuda")
    select = gf.get_function("ndarray.uvm._CAPI_DGLIndexSelectCPUFromGPU")
    assert select(gf.pin(table), index).tolist() == select(table, index).tolist() == [9]
    assert table.is_pinned()
    assert gf.pin(torch_cuda.zeros(4)).is_pinned()


@pytest.mark.parametrize(
    "array", ["torch.arange(3).cuda()", "cupy.arange(3)", "jax.numpy.arange(3)"]
)
def test_exit_succeeds_with_live_framework_results(torch_cuda, array):
    framework = array.partition(".")[0]
    pytest.importorskip(framework)
    process = run_python(f"import {framework}; x = {array}; held = gf.Filter(x), gf.gather(x, x)")
    assert process.returncode == 0, process.stderr


def test_hetero_sample_results_support_framework_arithmetic(convert):
    """The arrays of a typed batch are views into one allocation, at arbitrary offsets."""
    endpoints = [convert(ids) for ids in generate_edges(50, 301)]
    graph = gf.HeteroGraph({("a", "r", "b"): endpoints, ("b", "s", "a"): endpoints[::-1]})
    batch = graph.sample({"a": endpoints[0][:3], "b": endpoints[1][:5]}, [3, 3], seed=1)
    for array in [
        *batch.nodes.values(),
        *(
            getattr(edges, name)
            for hop in batch.hops
            for edges in hop.values()
            for name in ("indptr", "indices", "original_edge_ids")
        ),
    ]:
        assert type(array) is type(endpoints[0])
        assert (array + array).tolist() == [2 * item for item in array.tolist()]
