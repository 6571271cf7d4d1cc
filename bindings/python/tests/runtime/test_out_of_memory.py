"""A failed allocation raises `OutOfMemoryError`, leaks nothing and leaves the library usable."""

import ctypes
import gc
import itertools

import graphfeed as gf
import numpy as np
import pytest
from support.placement import IS_EMULATED
from support.processes import run_python
from support.workloads import create_workloads


@pytest.mark.skipif(not IS_EMULATED, reason="failures are injected by the mock driver")
def test_gpu_allocation_failure_leaks_nothing(placement):
    driver, workloads = ctypes.CDLL("libcuda.so.1"), create_workloads(placement, 100, 400)
    allocations_left, live_count = (
        ctypes.c_long.in_dll(driver, name)
        for name in ("mock_allocations_left", "mock_live_allocations")
    )

    def count_live_allocations():
        gc.collect()
        gf.empty_cache()
        return live_count.value

    for workload in workloads:
        expected, initial_count = workload(1), count_live_allocations()
        for allowed_count in itertools.count():
            allocations_left.value = allowed_count
            try:
                actual = workload(1)
            except gf.OutOfMemoryError:
                actual = None
            finally:
                allocations_left.value = -1
            gf.empty_cache()
            if actual is not None:
                break
        assert (actual, count_live_allocations()) == (expected, initial_count)


@pytest.mark.heavy
@pytest.mark.skipif(
    gf.cuda_available(), reason="the driver reserves more address space than the limit"
)
def test_host_allocation_failure_leaks_nothing():
    process = run_python(
        """
        import resource
        rng, node_count = np.random.default_rng(0), 500_000
        src, dst = rng.integers(0, node_count, (2, 3_000_000))
        dst[:1_000_000] = 0
        graph = gf.Graph.from_edges(src, dst, weights=src + 1)
        seeds, x = np.arange(node_count), np.ones((node_count, 8))
        workloads = [
            lambda: gf.Graph.from_edges(src, dst, weights=src, times=src),
            lambda: gf.HeteroGraph({("a", "r", "b"): (src, dst), ("b", "s", "a"): (dst, src)}),
            lambda: graph.sample(seeds, [-1], exclude_pairs=(src, dst)),
            lambda: graph.sample(seeds, [3], exclude_edges=src),
            lambda: graph.sample(seeds, [900_000], weighted=True),
            lambda: graph.sample_negatives(src[::3], dst[::3], strict=True),
            lambda: graph.subgraph(seeds),
            lambda: gf.gather(x, src),
            lambda: graph.spmm_backward(x, x),
            lambda: gf.Filter(src).find_included_indices(dst),
            lambda: list(
                gf.NodeLoader(graph, seeds, [5], batch_size=node_count, features={"x": x})
            ),
        ]

        def get_virtual_bytes():
            gf.empty_cache()
            return int(open("/proc/self/statm").read().split()[0]) * 4096

        def fails_without_leaking(workload):
            workload()
            baseline, failure_count = get_virtual_bytes(), 0
            for headroom in range(4 << 20, 1 << 30, 7 << 20):
                resource.setrlimit(resource.RLIMIT_AS, (baseline + headroom, -1))
                try:
                    workload()
                    break
                except gf.OutOfMemoryError:
                    failure_count += 1
                finally:
                    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
            return failure_count > 0 and get_virtual_bytes() - baseline < 4 << 20

        # Fragmentation can grow the heap once, whereas a leak grows it in every attempt.
        for index, workload in enumerate(workloads):
            print(index, any(fails_without_leaking(workload) for _ in range(3)))
        """,
        MALLOC_ARENA_MAX="1",
        MALLOC_MMAP_THRESHOLD_="131072",
    )
    assert (process.stdout, process.stderr) == (
        "".join(f"{index} True\n" for index in range(11)),
        "",
    )


def test_oversized_request_raises_and_the_next_call_succeeds(device):
    graph, table = device.create_graph([(1, 0)]), device.store_table(np.ones((1, 1 << 20)))
    with pytest.raises(gf.OutOfMemoryError, match="bytes free"):
        gf.gather(table, device.to_device(np.zeros(1 << 24, np.int32)))
    with pytest.raises(gf.OutOfMemoryError, match="limit"):
        graph.sample(device.to_device([0]), [2**40], replace=True)
    with pytest.raises(gf.OutOfRangeError, match="may have up to"):
        gf.Graph.from_edges(device.to_device([0]), device.to_device([10**18]))
    with pytest.raises(gf.OutOfRangeError, match="may have up to"):
        gf.HeteroGraph({("a", "r", "b"): (device.to_device([0]), device.to_device([10**18]))})
    assert graph.sample(device.to_device([0]), [2]).nodes.tolist() == [0, 1]
