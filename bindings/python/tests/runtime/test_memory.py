"""Memory leaks, and the limits of the allocation caches."""

import ctypes
import gc
import json
import sys

import graphfeed as gf
import numpy as np
import pytest
from support.graphs import generate_edges
from support.placement import IS_EMULATED
from support.processes import get_resident_bytes, run_python


def test_sample_and_gather_reuse_cached_blocks(placement):
    graph = placement.store_graph(gf.Graph.from_edges(*generate_edges(20_000, 200_000)))
    table, seeds = placement.store_table(np.ones((20_000, 8))), placement.to_device(np.arange(256))

    def measure_memory_stats(iteration_count):
        for seed in range(iteration_count):
            gf.gather(table, graph.sample(seeds, [10, 10], seed=seed % 3).nodes)
        return gf.memory_stats()

    gf.empty_cache()
    # Every block returns to the cache, so an additional allocation would change its statistics.
    assert measure_memory_stats(6) == measure_memory_stats(12)


def run_in_fresh_process(measure, placement_name):
    """Return `measure(placement)`, a function of this module, from a new process.

    The resident size of a process that has run other tests changes by megabytes on its own, when
    the kernel merges the pages of its fragmented heap into huge pages.
    """
    result = run_python(f"""
        import ctypes, json, runpy
        from support.placement import Placement

        PR_SET_THP_DISABLE = 41
        ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
        measure = runpy.run_path({__file__!r})[{measure.__name__!r}]
        print(json.dumps(measure(Placement({placement_name!r}))))
    """)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def get_used_gpu_bytes():
    """Return the memory that all processes use on the first GPU."""
    driver, context, free_bytes, total_bytes = (
        ctypes.CDLL("libcuda.so.1"),
        *(ctypes.c_size_t() for _ in range(3)),
    )
    assert (
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        == driver.cuCtxPushCurrent_v2(context)
        == 0
    )
    assert (
        driver.cuMemGetInfo_v2(ctypes.byref(free_bytes), ctypes.byref(total_bytes))
        == driver.cuCtxPopCurrent_v2(None)
        == 0
    )
    return total_bytes.value - free_bytes.value


def measure_operation_leak(placement):
    """Return the median growth of the resident bytes, and that of an argument's reference count."""
    src, dst = generate_edges(50, 400)
    graph = placement.store_graph(gf.Graph.from_edges(src, dst))
    table = placement.store_table(np.ones((50, 4)))
    relation = ("a", "r", "a")
    typed_graph = placement.store_graph(
        gf.HeteroGraph({relation: (src, dst)}, weights={relation: src}, times={relation: dst})
    )
    input_ids = np.arange(5)
    seeds = placement.to_device(input_ids)

    def run_operations():
        edge_filter = gf.Filter(input_ids)
        batch = graph.sample(
            seeds, [3, 3], exclude_edges=edge_filter, exclude_pairs=(input_ids, input_ids)
        )
        sample = graph.sample_neighbors(seeds, 3, fetch_indices=False)
        sample.start_fetch(original_edge_ids=True)
        sample.without_edges(edge_filter).fetch_indices()
        edge_filter.find_included_indices(batch.hops[0].original_edge_ids)
        gf.scatter(table, batch.nodes, gf.gather(table, batch.nodes))
        typed_graph.sample(
            input_ids, [2], weighted=True, seed_times=input_ids, method="labor"
        ).start_fetch(original_edge_ids=True)
        typed_graph.subgraph(input_ids)
        graph.sample_negatives(input_ids, input_ids, strict=False)
        batch.hops[0].spmm_backward(
            table, batch.hops[0].spmm(table, nodes=batch.nodes), nodes=batch.nodes
        )
        gf.Tensor(input_ids).__dlpack__()
        gf.Graph.from_edges(input_ids, input_ids)
        with pytest.raises(IndexError):
            gf.gather(input_ids, [9])

    def measure_usage(iteration_count):
        for _ in range(iteration_count):
            run_operations()
        gc.collect()
        gf.empty_cache()
        return get_resident_bytes(), sys.getrefcount(input_ids)

    iteration_count = 100 if IS_EMULATED else 10_000
    usages = [measure_usage(iteration_count // 10)]
    # The heap reaches its final size in a few steps, which must not be most of the short intervals.
    interval_count = 15 if IS_EMULATED else 3
    usages += [measure_usage(iteration_count // 3) for _ in range(interval_count)]
    growth = np.diff(usages, axis=0)
    return float(np.median(growth[:, 0])), int(growth[:, 1].sum())


@pytest.mark.heavy
def test_operations_leak_no_memory_or_references(placement):
    leaked_bytes, leaked_references = run_in_fresh_process(measure_operation_leak, placement.name)
    assert leaked_references == 0
    # The smallest leak, one allocation per iteration, would be 106 kB.
    assert leaked_bytes < 96 << 10


def measure_loader_leak(device):
    """Return the median growth of the resident bytes and of the GPU's, over 30,000 batches."""
    graph = device.store_graph(gf.Graph.from_edges(*generate_edges(5000, 50_000)))
    tables = {"x": device.store_table(np.ones((5000, 16)))}
    loader = gf.NodeLoader(graph, np.arange(20_000) % 5000, [5, 5], batch_size=2, features=tables)

    def measure_usage(epoch_count):
        assert sum(1 for _ in range(epoch_count) for _ in loader) == 10_000 * epoch_count
        gf.empty_cache()
        return np.array(
            [get_resident_bytes(), get_used_gpu_bytes() if device.name == "cuda" else 0]
        )

    usages = [measure_usage(epoch_count) for epoch_count in (1, 3, 3, 3)]
    return np.median(np.diff(usages, axis=0), axis=0).tolist()


@pytest.mark.heavy
def test_loader_leaks_no_memory_over_100000_batches(device):
    if IS_EMULATED:
        pytest.skip("the mock driver is too slow")
    # The smallest leak, one allocation per batch, would be 960 kB.
    assert max(run_in_fresh_process(measure_loader_leak, device.name)) < 768 << 10


#: Defines `measure_leak`. With PYTHONMALLOC=malloc, glibc's statistics include Python's objects.
LEAK_MEASUREMENT_SOURCE = """
        import ctypes, gc, statistics, sys
        from support.graphs import generate_edges
        from support.placement import Placement

        class Mallinfo2(ctypes.Structure):
            _fields_ = [
                (name, ctypes.c_size_t)
                for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks "
                "fordblks keepcost".split()
            ]

        libc = ctypes.CDLL(None)
        libc.mallinfo2.restype, libc.malloc.restype = Mallinfo2, ctypes.c_void_p
        placement = Placement(os.environ["PLACEMENT"])
        edges = generate_edges(50, 400)
        graph = placement.store_graph(gf.Graph.from_edges(*edges))
        targets = placement.to_device(np.arange(4))
        options = {"batch_size": 2, "features": {"x": placement.store_table(np.ones((50, 4)))}}
        if os.environ["LOADER"] == "NodeLoader":
            loader = gf.NodeLoader(graph, targets, [2], labels=np.arange(50), **options)
        else:
            loader = gf.LinkLoader(graph, (targets, targets), [2], labels=np.arange(4), **options)
        epoch_count = 1000 if placement.name == "cpu" else 500

        def get_allocated_bytes():
            gc.collect()
            gf.empty_cache()
            usage = libc.mallinfo2()
            return usage.uordblks + usage.hblkhd

        def measure_leak(after_epoch=lambda: None):
            # Bytes per epoch. The first interval is a warm-up, and the median of the other three
            # ignores an allocation that happens once.
            allocated_bytes = []
            for _ in range(4):
                for _ in range(epoch_count):
                    assert sum(1 for _ in loader) == 2
                    after_epoch()
                allocated_bytes.append(get_allocated_bytes())
            return statistics.median(np.diff(allocated_bytes)) / epoch_count
"""
MAX_LEAKED_BYTES_PER_EPOCH = 50


def run_leak_measurement(source, placement_name, loader_name):
    """Run `source` after LEAK_MEASUREMENT_SOURCE in a subprocess. Return the printed numbers."""
    if not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("mallinfo2 requires glibc 2.33 or later")
    result = run_python(
        LEAK_MEASUREMENT_SOURCE + source,
        PLACEMENT=placement_name,
        LOADER=loader_name,
        PYTHONMALLOC="malloc",
    )
    assert (result.returncode, result.stderr) == (0, "")
    return list(map(float, result.stdout.split()))


@pytest.mark.heavy
@pytest.mark.parametrize("loader_name", ["NodeLoader", "LinkLoader"])
def test_loader_iter_leaks_no_memory_per_epoch(placement, loader_name):
    (bytes_per_epoch,) = run_leak_measurement(
        """
        print(measure_leak())
        """,
        placement.name,
        loader_name,
    )
    assert bytes_per_epoch < MAX_LEAKED_BYTES_PER_EPOCH


@pytest.mark.heavy
def test_measure_leak_detects_100_bytes_per_epoch():
    baseline, native_leak, python_leak = run_leak_measurement(
        """
        leaked_objects = [None] * (4 * epoch_count)
        free_indices = iter(range(len(leaked_objects)))

        def leak_python_object():
            leaked_objects[next(free_indices)] = bytes(100 - sys.getsizeof(b""))

        print(measure_leak())
        print(measure_leak(lambda: libc.malloc(100)))
        print(measure_leak(leak_python_object))
        """,
        "cpu",
        "NodeLoader",
    )
    for bytes_per_epoch in (native_leak, python_leak):
        assert bytes_per_epoch > MAX_LEAKED_BYTES_PER_EPOCH
        # glibc serves a request for 100 bytes with a chunk of 112.
        assert bytes_per_epoch - baseline == pytest.approx(112, abs=30)


def test_host_cache_limit_bounds_resident_memory():
    process = run_python("""
        def get_resident_mebibytes():
            return int(open("/proc/self/statm").read().split()[1]) // 256

        gf.config.set("memory.host_cache", 64 << 20)
        table, index = np.ones((1024, 256), np.float32), np.arange(1024)
        baseline = get_resident_mebibytes()
        results = [gf.gather(table, index) for _ in range(100)]
        del results
        print(get_resident_mebibytes() - baseline)
    """)
    assert int(process.stdout) <= 72


def test_cache_limit_includes_idle_node_id_maps(device):
    key, statistic = (
        ("memory.host_cache", "host_cached")
        if device.name == "cpu"
        else ("memory.gpu_cache", "gpu_cached")
    )
    graph = device.store_graph(gf.Graph.from_edges([0], [999_999]))
    gf.empty_cache()
    for limit in (1 << 30, 1 << 20):
        gf.config.set(key, limit)
        assert gf.memory_stats()[statistic] <= limit
        graph.sample(np.arange(2000), [1])
        assert (gf.memory_stats()[statistic] >= 4_000_000) == (limit > 4_000_000)
