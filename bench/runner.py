"""Runs one backend, in this process or in a subprocess whose environment has its library."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import math
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from .allocator import get_tuned_environment
from .cases import Case
from .data import REPOSITORY_ROOT, load_graph
from .loader_trials import generate_features
from .results import Measurement
from .trial import Trial, time_runs


class Backend(NamedTuple):
    #: A class in `bench.backends`.
    class_path: str
    #: A directory under `PEERS_DIRECTORY`. None selects the current interpreter.
    environment: str | None = None
    #: Imported beforehand, so that no set-up time includes them.
    modules: tuple[str, ...] = ()
    #: Whether it has its own process in a GPU case too, because it forks workers.
    needs_process: bool = False


# torch's optimizers import torch._dynamo.
_PYG_MODULES = "torch._dynamo", "torch_geometric.loader", "torch_geometric.nn"
_GRAPHFEED_MODULES = *_PYG_MODULES, "graphfeed.nn", "graphfeed.pyg"
BACKENDS = {
    "Python": Backend("graphfeed_backends.GraphfeedPython"),
    "Python with torch": Backend("graphfeed_backends.GraphfeedPython", "pyg", _GRAPHFEED_MODULES),
    "graphfeed.pyg": Backend("graphfeed_backends.GraphfeedPyg", "pyg", _GRAPHFEED_MODULES),
    "C": Backend("graphfeed_backends.GraphfeedC"),
    "PyG's layers": Backend("graphfeed_backends.GraphfeedWithPygLayers"),
    "WholeGraph": Backend("gpu_peers.WholeGraph"),
    "WholeGraph with a thread": Backend("gpu_peers.PrefetchingWholeGraph"),
    "WholeGraph with CSR": Backend("gpu_peers.CsrWholeGraph"),
    "WholeGraph with torch.compile": Backend("gpu_peers.CompiledWholeGraph"),
    "PyG's loader": Backend("cpu_peers.Pyg", None, ("torch_geometric.loader",), True),
    "pyg-lib on the host": Backend("cpu_peers.PygLib"),
    "torch with a mask": Backend("gpu_peers.TorchWithMask"),
    "torch": Backend("gpu_peers.Torch"),
    "hardware limit": Backend("gpu_peers.HardwareLimit"),
    "torch-cpu": Backend("cpu_peers.Torch", "pyg"),
    "DGL": Backend("cpu_peers.Dgl", "dgl", ("torch._dynamo", "dgl", "dgl.nn")),
    "GraphBolt": Backend("cpu_peers.GraphBolt", "dgl"),
    "PyG": Backend("cpu_peers.Pyg", "pyg", _PYG_MODULES),
    "pyg-lib": Backend("cpu_peers.PygLib", "pyg"),
    "NumPy": Backend("cpu_peers.NumPy", "pyg"),
    "Polars": Backend("cpu_peers.Polars", "pyg"),
    "SciPy": Backend("cpu_peers.SciPy", "pyg"),
    "libxsmm": Backend("spmm_peers.Dgl", "dgl", ("dgl",)),
    "MKL": Backend("spmm_peers.Mkl", "pyg"),
    "torch.sparse": Backend("spmm_peers.TorchSparse", "pyg"),
    "cuSPARSE": Backend("spmm_peers.TorchSparse"),
    "embedding_bag": Backend("spmm_peers.EmbeddingBag", "pyg"),
    "PyG's scatter": Backend("spmm_peers.Pyg"),
}
PEERS_DIRECTORY = Path(os.environ.get("PEERS", REPOSITORY_ROOT / ".peers"))
WARM_UP_CALL_COUNT, MAX_CALL_COUNT = 3, 200
#: A call that takes longer than this is timed once per round, without a warm-up.
LONG_CALL_SECONDS = 0.05
#: A call that takes longer than this has no memory figure, which would need one more call.
MAX_MEMORY_CALL_SECONDS = 0.25
#: torch's aligned arrays make a heap grow for up to eight calls, each of which takes page faults.
MAX_WARM_GROWTH_BYTES, HEAP_WARM_UP_SECONDS = 1 << 20, 3


def _read_status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next((int(line.split()[1]) << 10 for line in lines if line.startswith(field)), 0)


def _reset_peak_memory() -> float:
    """Return the resident bytes, which become the peak, or NaN if the system does not allow it."""
    ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM, the peak RSS
    except OSError:
        return math.nan
    return _read_status_bytes("VmRSS")


def _track_gpu_memory() -> Callable[[], float]:
    """Return a function that gives the peak growth of the GPU memory in use.

    It omits the free blocks of torch's cache, and includes those of graphfeed's pool.
    """
    cuda = sys.modules["torch"].cuda
    cuda.reset_peak_memory_stats()

    def get_non_torch_bytes() -> float:
        return float(-cuda.mem_get_info()[0] - cuda.memory_reserved())

    initial_bytes = get_non_torch_bytes() + cuda.memory_allocated()
    return lambda: float(get_non_torch_bytes() + cuda.max_memory_allocated() - initial_bytes)


class Runner:
    def __init__(self, name: str) -> None:
        module, class_name = BACKENDS[name].class_path.split(".")
        for preloaded_module in BACKENDS[name].modules:
            importlib.import_module(preloaded_module)
        backend_class = getattr(importlib.import_module(f"bench.backends.{module}"), class_name)
        self.backend = backend_class()
        self.trial: Trial | None = None
        self.next_index = 0
        self.on_gpu = False

    def release_trial(self) -> None:
        # The garbage collector would wait five seconds for each of a loader's workers.
        for worker in multiprocessing.active_children():
            worker.terminate()
            worker.join()
        self.trial = None

    def _release_caches(self) -> None:
        gc.collect()
        getattr(self.backend, "release_caches", lambda: None)()

    def release_inputs(self, kept_functions: Sequence[Any] = ()) -> None:
        """Free the trial, and what the benchmark's functions but `kept_functions` have cached."""
        self.release_trial()
        modules = [module for name, module in sys.modules.items() if name.startswith("bench.")]
        for value in (value for module in modules for value in vars(module).values()):
            if hasattr(value, "cache_clear") and value not in kept_functions:
                value.cache_clear()
        self._release_caches()
        _reset_peak_memory()

    def prepare_case(self, case: Case) -> Measurement | None:
        """Check the output, and measure the memory. Return None if `case` is unsupported."""
        self.release_trial()
        self.on_gpu = case.memory != "cpu"
        prepare_trial = getattr(self.backend, f"prepare_{case.operation}", None)
        if prepare_trial is None or not getattr(self.backend, "supports_case", bool)(case):
            return None
        if case.has_setup:
            measure_setup = self._measure_gpu_setup if self.on_gpu else self._measure_setup
            return measure_setup(case, prepare_trial)
        self.trial = prepare_trial(case)
        if self.trial is None:
            return None
        start_time, result = time.perf_counter(), self.trial.run(0)
        first_seconds = time.perf_counter() - start_time
        self.trial.check(result)
        del result
        if case.batch_count or (self.on_gpu and case.operation not in ("sample", "spmm")):
            return Measurement(worker_count=case.worker_count)
        if self.on_gpu:
            return Measurement(self._measure_peak_bytes(self.trial))
        is_long = first_seconds > MAX_MEMORY_CALL_SECONDS and case.operation in ("sample", "spmm")
        peak_bytes = math.nan if is_long else self._measure_peak_bytes(self.trial)
        return Measurement(peak_bytes, initial_seconds=self._warm_up_heap())

    def _warm_up_heap(self) -> float:
        """Repeat the call until the heap stops growing. Return the seconds of the last one."""
        deadline = time.perf_counter() + HEAP_WARM_UP_SECONDS
        while True:
            initial_bytes = _read_status_bytes("VmRSS")
            (seconds,) = self._time_calls(1)
            is_warm = _read_status_bytes("VmRSS") - initial_bytes < MAX_WARM_GROWTH_BYTES
            if is_warm or time.perf_counter() > deadline:
                return seconds

    def _measure_setup(self, case: Case, prepare_trial: Callable[[Case], Trial]) -> Measurement:
        """Start from the graph's CSC arrays and its features, with nothing else cached.

        An untimed set-up comes first, since a virtual machine's first use of a page is far slower.
        """
        self.release_inputs([load_graph, generate_features])
        prepare_trial(replace(case, worker_count=0)).run(0)
        self.release_inputs([load_graph, generate_features])
        load_graph(case.graph_name)
        if case.fanouts:
            generate_features(case.graph_name)
        initial_bytes, start_time = _reset_peak_memory(), time.perf_counter()
        self.trial = prepare_trial(case)
        result = self.trial.run(0)
        setup_seconds = time.perf_counter() - start_time
        self.trial.check(result)
        del result
        self._time_calls(1)
        peak_bytes = _read_status_bytes("VmHWM") - initial_bytes
        return Measurement(peak_bytes, setup_seconds, self._warm_up_heap(), case.worker_count)

    def _measure_gpu_setup(self, case: Case, prepare_trial: Callable[[Case], Trial]) -> Measurement:
        """Start from host arrays. An untimed first set-up loads the libraries and their kernels."""
        prepare_trial(case).run(0)
        self._release_caches()
        sys.modules["torch"].cuda.empty_cache()
        get_peak_bytes, start_time = _track_gpu_memory(), time.perf_counter()
        self.trial = prepare_trial(case)
        result = self.trial.run(0)
        setup_seconds = time.perf_counter() - start_time
        self.trial.check(result)
        (initial_seconds,) = self._time_calls(1)
        return Measurement(get_peak_bytes(), setup_seconds, initial_seconds)

    def _measure_peak_bytes(self, trial: Trial) -> float:
        """Return the peak memory of one call, including its result, starting with empty caches."""
        self._release_caches()
        if self.on_gpu:
            get_peak_bytes = _track_gpu_memory()
            trial.run(1)
            return get_peak_bytes()
        initial_bytes = _reset_peak_memory()
        trial.run(1)
        return _read_status_bytes("VmHWM") - initial_bytes

    def _time_calls(self, call_count: int) -> list[float]:
        assert self.trial is not None
        input_indices = range(self.next_index, self.next_index + call_count)
        self.next_index = self.next_index + call_count
        synchronize = sys.modules["torch"].cuda.synchronize if self.on_gpu else lambda: None
        return (
            self.trial.measure(input_indices)
            if self.trial.measure
            else time_runs(self.trial.run, synchronize, input_indices)
        )

    def measure_case(self, budget_seconds: float) -> list[float]:
        """Return the seconds of each warm call that fits in `budget_seconds`."""
        start_time = time.perf_counter()
        cold_seconds = self._time_calls(1)
        if time.perf_counter() - start_time > LONG_CALL_SECONDS:
            return cold_seconds
        if (time.perf_counter() - start_time) * WARM_UP_CALL_COUNT < budget_seconds:
            self._time_calls(WARM_UP_CALL_COUNT)
        start_time = time.perf_counter()
        first_seconds = self._time_calls(1)
        return first_seconds + self._time_calls(
            min(MAX_CALL_COUNT, int(budget_seconds / (time.perf_counter() - start_time)))
        )


def _terminate_process(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class RemoteRunner:
    """A proxy for a `Runner` in a subprocess.

    The subprocess and its workers are suspended between requests. Their spinning threads then slow
    no other backend, and a loader prefetches only while it is timed.
    """

    def __init__(self, name: str) -> None:
        environment = BACKENDS[name].environment
        python = (
            str(PEERS_DIRECTORY / environment / "bin" / "python") if environment else sys.executable
        )
        self.process = subprocess.Popen(
            [python, "-W", "ignore", "-m", "bench.runner", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=REPOSITORY_ROOT,
            env=get_tuned_environment() | {"DGLBACKEND": "pytorch"},
            preexec_fn=os.setpgrp,
        )
        weakref.finalize(self, _terminate_process, self.process)

    def has_exited(self) -> bool:
        return self.process.poll() is not None

    def _call_method(self, method: str, *arguments: Any) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        os.killpg(self.process.pid, signal.SIGCONT)
        pickle.dump((method, arguments), self.process.stdin)
        self.process.stdin.flush()
        response = pickle.load(self.process.stdout)
        os.killpg(self.process.pid, signal.SIGSTOP)
        if isinstance(response, RuntimeError):
            raise response
        return response

    def release_inputs(self) -> None:
        self._call_method("release_inputs")

    def prepare_case(self, case: Case) -> Measurement | None:
        measurement: Measurement | None = self._call_method("prepare_case", case)
        return measurement

    def measure_case(self, budget_seconds: float) -> list[float]:
        return list(self._call_method("measure_case", budget_seconds))


def _serve_requests(name: str) -> None:
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Output from libraries must not mix with the responses.
    runner = Runner(name)
    gc.freeze()  # Collections then skip the imported modules.
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            response = getattr(runner, method)(*arguments)
        except Exception:
            response = RuntimeError(traceback.format_exc())
        pickle.dump(response, responses)
        responses.flush()


if __name__ == "__main__":
    _serve_requests(sys.argv[1])
