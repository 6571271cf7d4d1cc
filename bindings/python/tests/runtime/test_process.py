"""Process-level behavior: fork, exit, interrupts, imports and a missing CUDA driver."""

import pytest
from support.placement import IS_EMULATED
from support.processes import run_python

GRAPH_SOURCE = """
        rng = np.random.default_rng(0)
        graph = gf.Graph.from_edges(*rng.integers(0, 20_000, (2, 300_000)))
        seeds = np.arange(1000)
"""


def test_sample_runs_on_the_cpu_in_a_forked_child(device):
    process = run_python(
        GRAPH_SOURCE
        + """
        expected = graph.sample(seeds, [10, 10], seed=1).nodes
        on_gpu = os.environ["DEVICE"] == "cuda"
        gpu_objects = on_gpu and [graph.to("cuda").sample(seeds, [5]), gf.pin(seeds)]
        if os.fork() == 0:
            del gpu_objects
            print((graph.sample(seeds, [10, 10], seed=1).nodes == expected).all())
            try:
                on_gpu and graph.to("cuda")
            except RuntimeError as error:
                print(error)
        else:
            assert os.wait()[1] == 0
        """,
        DEVICE=device.name,
        GRAPHFEED_THREADS="4",
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.startswith("True\n")
    assert ("forked child" in process.stdout) == (device.name == "cuda")


def test_exit_succeeds_with_live_objects_and_threads(device):
    process = run_python(
        GRAPH_SOURCE
        + """
        import threading
        if os.environ["DEVICE"] == "cuda":
            graph, table, seeds = graph.pin(), gf.pin(np.ones((9, 9))), gf.Tensor(seeds).to("cuda")
        batch = graph.sample(seeds, [5, 5], exclude_edges=gf.Filter([1]), fetch_indices=False)
        event = batch.start_fetch()
        gf.register_function("tests.Kept", lambda: batch)

        def sample_forever():
            while True:
                graph.sample(seeds, [2])

        threading.Thread(target=sample_forever, daemon=True).start()
        graph.sample(seeds, [5, 5])
        """,
        DEVICE=device.name,
    )
    assert (process.returncode, process.stderr) == (0, "")


def test_missing_gpu_fails_only_gpu_calls():
    process = run_python(
        GRAPH_SOURCE
        + """
        import sys
        print(gf.cuda_available(), "torch" in sys.modules, len(graph.sample(seeds, [0]).nodes))
        graph.to("cuda")
        """,
        CUDA_VISIBLE_DEVICES="",
        **({"LD_LIBRARY_PATH": ""} if IS_EMULATED else {}),
    )
    assert process.stdout == "False False 1000\n"
    assert "ExecutionError" in process.stderr
    assert "CUDA driver" in process.stderr


@pytest.mark.heavy
def test_loader_iter_completes_in_1000_children_forked_during_an_epoch():
    if IS_EMULATED:
        pytest.skip("this test uses only the CPU")
    result = run_python(
        GRAPH_SOURCE
        + """
        import signal, sys, time

        def create_loader():
            return gf.NodeLoader(graph, np.arange(6000), [10, 10], batch_size=300, prefetch=1)

        def count_nodes():
            node_counts = []
            for batch in create_loader():
                node_counts.append(len(batch.nodes))
                # The loader's threads block on the full queue, so each batch has to wake them.
                time.sleep(0.0005)
            return node_counts

        expected_counts = count_nodes()
        for fork_index in range(1000):
            iterator = iter(create_loader())
            next(iterator)
            # The fork finds the parent's threads running, spinning or blocked.
            time.sleep(fork_index % 4 * 0.001)
            if (child_pid := os.fork()) == 0:
                signal.alarm(10)
                os._exit(0 if count_nodes() == expected_counts else 1)
            if exit_code := os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]):
                outcome = "timed out" if exit_code == -signal.SIGALRM else f"returned {exit_code}"
                sys.exit(f"child {fork_index} {outcome}")
        print(fork_index + 1)
        """,
        GRAPHFEED_THREADS="2",
    )
    assert (result.returncode, result.stderr, result.stdout) == (0, "", "1000\n")


def test_keyboard_interrupt_cancels_the_batch_in_progress():
    process = run_python("""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        graph = gf.Graph.from_edges(np.arange(4_000_000), np.zeros(4_000_000, int))
        loader = gf.NodeLoader(graph, [0], [10] * 1000, method="labor")
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            list(loader)
        except KeyboardInterrupt:
            print(loader.timings()["batches"])
    """)
    assert (process.returncode, process.stdout, process.stderr) == (0, "0\n", "")


def test_second_import_has_its_own_classes():
    process = run_python("""
        import sys
        for name in [name for name in sys.modules if name.startswith("graphfeed")]:
            del sys.modules[name]
        import graphfeed as second

        for package in (gf, second):
            try:
                package.gather(package.Tensor([1]), [5])
            except package.OutOfRangeError:
                print(package.gather(package.Tensor([7]), [0]).tolist())
    """)
    assert process.stdout == "[7]\n[7]\n", process.stderr


def test_import_in_a_subinterpreter_raises():
    pytest.importorskip("_testcapi")
    process = run_python("""
        import _testcapi
        _testcapi.run_in_subinterp("import graphfeed; graphfeed.Graph.from_edges([0], [1])")
    """)
    assert "ImportError" in process.stderr


def test_import_loads_neither_cuda_nor_a_framework():
    process = run_python("""
        import sys
        gf.Graph.from_edges([0], [1]).sample([1], [1])
        frameworks = {"torch", "jax", "cupy"} & set(sys.modules)
        print("libcuda" in open("/proc/self/maps").read(), frameworks)
    """)
    assert process.stdout == "False set()\n"
