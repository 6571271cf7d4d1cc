"""The loaders' background threads: prefetching, errors, cancellation, fork and exit."""

import contextlib
import gc
import signal
import threading
import time
from pathlib import Path

import graphfeed as gf
import numpy as np
import pytest
from support.loader_inputs import DST, NODE_COUNT, NODE_ID_FEATURES, SRC, create_loader_graph
from support.placement import IS_EMULATED, IS_SANITIZED
from support.processes import run_python, wait_until


def count_loader_threads():
    count = 0
    for path in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            count += path.read_text().startswith("graphfeed-load")
    return count


def test_loader_raises_a_background_error_with_its_batch(device):
    graph = device.store_graph(gf.Graph([0, 1, 2, 3], [0, 1, 2], edge_ids=[0, 7, 1]))
    tables = {"w": device.store_table(np.ones(2))}
    loader = gf.NodeLoader(graph, [0, 1, 2], [1], batch_size=1, shuffle=False, edge_features=tables)
    batches = iter(loader)
    assert next(batches).number == 0
    with pytest.raises(gf.OutOfRangeError, match=r'is 7, but edge_features\["w"\] has 2 rows'):
        next(batches)
    loader.set_epoch(0, 2)
    assert [batch.number for batch in loader] == [2]


def test_loader_bounds_prefetching_and_stops_its_threads_on_break(device):
    loader = gf.NodeLoader(
        create_loader_graph(device), np.arange(NODE_COUNT), [2], batch_size=1, prefetch=4
    )
    for _ in loader:
        wait_until(lambda: loader.timings()["batches"] == 5)
        time.sleep(0.05)
        assert count_loader_threads() > 0
        break
    wait_until(lambda: count_loader_threads() == 0)
    assert loader.timings()["batches"] == 5


@pytest.mark.parametrize(("prefetch", "worker_count"), [(None, 8), (5, 4), (1, 1)])
def test_cpu_loader_adds_workers_once_the_loop_waits(prefetch, worker_count):
    rng = np.random.default_rng(0)
    graph = gf.Graph.from_edges(*rng.integers(0, 20_000, (2, 400_000)))

    def create_loader(prefetch):
        seeds = np.arange(20_000)
        return gf.NodeLoader(graph, seeds, [10, 10], batch_size=200, seed=1, prefetch=prefetch)

    expected = [batch.nodes for batch in create_loader(1)]
    gf.config.set("threads", 8)
    actual, max_thread_count = [], 0
    for batch in create_loader(prefetch):
        actual.append(batch.nodes)
        if batch.number % 10 == 9:
            max_thread_count = max(max_thread_count, count_loader_threads())
    assert max_thread_count == worker_count
    np.testing.assert_equal(actual, expected)


def test_loader_stays_correct_after_dropping_a_full_prefetch_queue(placement):
    batch_count = 100 if IS_EMULATED or IS_SANITIZED else 1000
    features = {"x": placement.store_table(NODE_ID_FEATURES)}
    loader = gf.NodeLoader(
        create_loader_graph(placement),
        np.arange(batch_count) % NODE_COUNT,
        [5],
        batch_size=1,
        prefetch=batch_count,
        features=features,
        device=placement.compute_device,
    )
    retained_batches, dropped_iterator = list(loader), iter(loader)
    next(dropped_iterator)
    wait_until(lambda: loader.timings()["batches"] == 2 * batch_count)
    del dropped_iterator
    for batch in [*loader, *retained_batches]:
        assert np.asarray(batch.features["x"])[:, 2].tolist() == batch.nodes.tolist()


def test_loader_stops_its_threads_on_keyboard_interrupt():
    loader = gf.NodeLoader(
        gf.Graph.from_edges(SRC, DST), np.arange(10**6) % NODE_COUNT, [-1] * 5, batch_size=2
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore SIGINT
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        sum(1 for _ in loader)
    gc.collect()
    wait_until(lambda: count_loader_threads() == 0)


def test_loader_supports_fork_and_exit_during_an_epoch(placement):
    result = run_python(f"""
        graph = gf.Graph.from_edges(*np.random.default_rng(0).integers(0, 999, (2, 9999)))
        options = dict(features={{"x": np.ones((999, 9))}}, device="{placement.compute_device}")
        loader = gf.NodeLoader(graph, np.arange(999), [5, 5], batch_size=2, prefetch=400, **options)
        batches = iter(loader)
        next(batches)
        if os.fork() == 0:
            try:
                next(batches)
            except RuntimeError as error:
                print("fork" in str(error), flush=True)
            os._exit(0)
        os.wait()
        batches = iter(loader)
        next(batches)
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\n", "")
