"""Concurrent calls on shared objects."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import graphfeed as gf
from support.placement import IS_EMULATED, IS_SANITIZED
from support.workloads import create_workloads


def test_eight_threads_get_sequential_results_while_the_config_changes(placement):
    node_count, edge_count = (200, 1500) if IS_EMULATED or IS_SANITIZED else (2000, 30_000)
    expected = [
        workload(seed)
        for workload, seed in itertools.product(
            create_workloads(placement, node_count, edge_count), range(4)
        )
    ]
    # New objects have empty lazy caches, so the threads also race to initialize them.
    tasks = (
        list(itertools.product(create_workloads(placement, node_count, edge_count), range(4))) * 2
    )
    is_done = threading.Event()

    def toggle_config():
        for iteration in itertools.count():
            gf.config.set("threads", 1 + iteration % 6)
            gf.config.set("spmm.tuned", iteration % 2 == 0)
            for key in ("memory.host_cache", "memory.gpu_cache"):
                gf.config.set(key, iteration % 3 << 24)
            gf.empty_cache()
            if is_done.wait(0.002):
                return

    with ThreadPoolExecutor(9) as pool:
        toggle_future = pool.submit(toggle_config)
        try:
            assert list(pool.map(lambda task: task[0](task[1]), tasks)) == expected * 2
        finally:
            is_done.set()
        toggle_future.result()
