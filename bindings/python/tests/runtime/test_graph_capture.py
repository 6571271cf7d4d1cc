"""CUDA graph capture without a framework, on the mock driver."""

import contextlib
import ctypes

import graphfeed as gf
import numpy as np
import pytest
from graphfeed._operators import Edges, Operator
from support.layer_reference import BASIC_CASES, generate_csc
from support.placement import IS_EMULATED

pytestmark = pytest.mark.skipif(not IS_EMULATED, reason="needs the mock driver")


@pytest.fixture
def driver():
    return ctypes.CDLL("libcuda.so.1")


@contextlib.contextmanager
def capture_default_stream(driver):
    """Yield a graph handle, which is set on exit. The capture must stay valid."""
    cuda_graph = ctypes.c_void_p()
    driver.cuStreamBeginCapture_v2(None, 0)
    try:
        yield cuda_graph
    finally:
        status = driver.cuStreamEndCapture(None, ctypes.byref(cuda_graph))
    assert status == 0


@pytest.mark.parametrize("is_graph", [False, True])
@pytest.mark.parametrize("case", BASIC_CASES, ids=str)
def test_graph_owns_the_memory_of_its_replays(driver, cuda, case, is_graph):
    csc, inputs = generate_csc([3, 0, 300, 2], 4), case.generate_inputs(4, 305)
    operator = Operator(case.operation, Edges(csc), case.options)
    result, requests = operator.forward(inputs), [True] * len(inputs)
    expected = [result, *operator.backward(inputs, result, requests)]
    gf.empty_cache()
    live_allocations = ctypes.c_long.in_dll(driver, "mock_live_allocations")
    initial_count = live_allocations.value

    adjacency = (gf.Graph(*csc).to("cuda"),) if is_graph else tuple(map(cuda.to_device, csc))
    operator, inputs = operator._replace(edges=Edges(adjacency)), list(map(cuda.to_device, inputs))
    with capture_default_stream(driver) as cuda_graph:
        result = operator.forward(inputs)
        actual = [result, *operator.backward(inputs, result, requests)]
    del adjacency, operator, inputs, result
    gf.empty_cache()
    for _ in range(2):
        driver.cuGraphLaunch(cuda_graph, None)
        for position, expected_array in enumerate(expected):
            np.testing.assert_allclose(actual[position].numpy(), expected_array, atol=1e-11)
    del actual
    driver.cuGraphDestroy(cuda_graph)
    gf.empty_cache()
    assert live_allocations.value == initial_count


def test_call_that_needs_the_host_fails_and_leaves_the_capture_valid(driver, cuda):
    graph, index = gf.Graph([0, 1], [0]).to("cuda"), cuda.to_device([0, 9])
    table, pinned_table = cuda.to_device(np.ones(1)), gf.pin(np.ones(1))
    calls = [
        lambda: graph.sample(index, [1]),
        lambda: graph.spmm(np.ones(1)),
        lambda: gf.gather(pinned_table, index),
        lambda: gf.gather(table, [0]),
    ]
    with capture_default_stream(driver) as cuda_graph:
        for call in calls:
            with pytest.raises(gf.ExecutionError, match="capturing"):
                call()
        rows = gf.gather(table, index)
    driver.cuGraphLaunch(cuda_graph, None)
    assert rows.numpy()[0] == 1
    driver.cuGraphDestroy(cuda_graph)
