"""Loading the CUDA driver, and compatibility with the caller's streams and graph captures."""

import ctypes
import subprocess
import time

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges
from support.placement import IS_EMULATED
from support.processes import run_python

DRIVER_SOURCE = """
int cuInit(unsigned flags) { return %d; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
"""
STUB_LIBRARY_ERROR = 34


def compile_driver(path, init_result):
    command = ["cc", "-shared", "-xc", "-", "-o", path]
    subprocess.run(command, input=DRIVER_SOURCE % init_result, text=True, check=True)


@pytest.mark.heavy
def test_cuda_available_ignores_the_toolkit_stub(tmp_path):
    compile_driver(tmp_path / "libcuda.so", STUB_LIBRARY_ERROR)
    compile_driver(tmp_path / "libcuda.so.1", 0)
    assert run_python("print(gf.cuda_available())", LD_LIBRARY_PATH=tmp_path).stdout == "True\n"


@pytest.mark.heavy
def test_error_reports_a_driver_code_newer_than_the_bindings(tmp_path):
    compile_driver(tmp_path / "libcuda.so.1", 915)
    process = run_python("gf.Tensor([1]).to('cuda:0')", LD_LIBRARY_PATH=tmp_path)
    assert "ExecutionError: cuInit failed with CUDA error 915" in process.stderr


@pytest.fixture
def mock_driver():
    if not IS_EMULATED:
        pytest.skip("only the mock driver counts these calls")
    return ctypes.CDLL("libcuda.so.1")


def create_gpu_loader(seed_count=40, **options):
    graph = gf.Graph.from_edges(*generate_edges(500, 5000), 500).to("cuda")
    options = {"batch_size": 10, "features": {"x": gf.pin(np.ones((500, 4)))}, **options}
    return gf.NodeLoader(graph, np.arange(seed_count) % 500, [3, 3], **options)


def test_loader_makes_no_call_that_invalidates_a_capture(mock_driver):
    violations = ctypes.c_long.in_dll(mock_driver, "mock_capture_violations")
    initial_count = violations.value
    assert len(list(create_gpu_loader())) == 4
    gf.empty_cache()
    assert violations.value == initial_count


def test_record_stream_allows_a_result_to_outlive_the_stream(mock_driver):
    stream, use_count = 9999, ctypes.c_long.in_dll(mock_driver, "mock_destroyed_stream_uses")
    gf.empty_cache()
    rows = gf.gather(gf.Tensor(np.ones(4)).to("cuda"), [0])
    gf.record_stream(rows, stream)
    mock_driver.cuStreamDestroy_v2(ctypes.c_void_p(stream))
    cached_bytes = gf.memory_stats()["gpu_cached"]
    del rows
    assert gf.memory_stats()["gpu_cached"] > cached_bytes
    gf.empty_cache()
    assert (use_count.value, gf.memory_stats()["gpu_cached"]) == (0, 0)


def test_loader_batch_can_outlive_a_cupy_stream_cuda(torch_cuda):
    cupy = pytest.importorskip("cupy")
    graph = gf.Graph.from_edges(*map(cupy.asarray, generate_edges(500, 5000)))
    for _ in range(20):
        with cupy.cuda.Stream(non_blocking=True):
            batches = list(gf.NodeLoader(graph, cupy.arange(40), [3], batch_size=10))
            seed_count = sum(len(batch.seed_index) for batch in batches)
        del batches
    assert seed_count == 40


@pytest.mark.parametrize("cache_bytes", [0, 2 << 30])
@pytest.mark.parametrize("is_consumer_stream", [False, True])
def test_running_loader_leaves_a_capture_valid_cuda(torch_cuda, is_consumer_stream, cache_bytes):
    torch = torch_cuda
    gf.config.set("memory.gpu_cache", cache_bytes)
    graph = gf.Graph.from_edges(*torch.randint(100_000, (2, 2_000_000), device="cuda"))
    features = {"x": gf.pin(torch.ones(100_000, 64))}
    loader = gf.NodeLoader(graph, torch.arange(100_000), [10] * 3, features=features, prefetch=64)
    value = torch.ones(8, device="cuda")
    stream = torch.cuda.Stream()
    cuda_graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream if is_consumer_stream else None):
        batches = iter(loader)
        batch = next(batches)
    with torch.cuda.stream(stream):
        cuda_graph.capture_begin()
        del batch
        time.sleep(0.1)
        with pytest.raises(gf.ExecutionError, match="capturing"):
            gf.gather(value, [0])
        result = value * 2
        cuda_graph.capture_end()
    cuda_graph.replay()
    assert (result.sum().item(), next(batches).number) == (16, 1)


def test_torch_record_stream_protects_a_result_cuda(torch_cuda):
    torch = torch_cuda
    table, slow_stream, copies = torch.arange(100, device="cuda"), torch.cuda.Stream(), []
    for row in range(100):
        rows = gf.gather(table, torch.full((500,), row, device="cuda"))
        slow_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(slow_stream):
            torch.cuda._sleep(2_000_000)
            copies.append(rows.clone())
        rows[1:].record_stream(slow_stream)
    torch.cuda.synchronize()
    assert [rows.unique().tolist() for rows in copies] == [[row] for row in range(100)]
