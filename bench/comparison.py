"""Runs the backends of one comparison in alternating rounds."""

from __future__ import annotations

import contextlib
import gc
import math
import traceback
from collections.abc import Iterator
from dataclasses import replace

from .cases import Case, Comparison
from .results import PAIRED_PEERS, Measurement, Result, is_peer
from .runner import BACKENDS, LONG_CALL_SECONDS, RemoteRunner, Runner
from .spmm_trials import count_accessed_bytes

#: By whether the case runs on the GPU, and by its operation.
PEER_NAMES = {
    (False, "epoch"): ["PyG", "DGL"],
    (False, "load"): ["PyG", "DGL", "GraphBolt"],
    (False, "sample"): ["DGL", "GraphBolt", "pyg-lib"],
    (False, "negatives"): ["DGL"],
    (False, "subgraph"): ["DGL", "pyg-lib"],
    (False, "filter"): ["NumPy", "GraphBolt", "Polars"],
    (False, "build"): ["SciPy"],
    (False, "gather"): ["NumPy", "torch-cpu"],
    (False, "spmm"): ["libxsmm", "MKL", "torch.sparse", "embedding_bag"],
    (True, "epoch"): [
        "WholeGraph",
        "WholeGraph with a thread",
        "WholeGraph with CSR",
        "WholeGraph with torch.compile",
    ],
    (True, "load"): ["WholeGraph", "WholeGraph with a thread"],
    (True, "sample_epoch"): ["WholeGraph", "WholeGraph with a thread"],
    (True, "spmm"): ["cuSPARSE"],
    (True, "spmm_backward"): ["PyG's scatter", "cuSPARSE"],
    (True, "gather"): ["WholeGraph", "torch"],
    (True, "scatter"): ["WholeGraph", "torch"],
    (True, "sample"): ["WholeGraph", "torch"],
    (True, "filter"): ["torch", "torch with a mask"],
}
#: By operation: the worker processes that a peer's loader tries, on two threads.
WORKER_COUNTS = {"epoch": (1, 0), "load": (2, 0)}
ROUND_COUNT = 5
#: The rounds of a case that times whole epochs, or whose call takes over `SLOW_CASE_SECONDS`.
SLOW_CASE_ROUND_COUNT, SLOW_CASE_SECONDS = 3, 0.25
#: A peer with long calls gets no further round once it is this much slower than another peer.
MAX_PEER_SLOWDOWN = 1.3

_runners: dict[tuple[str, bool, str], Runner | RemoteRunner | None] = {}


def _get_runner(name: str, on_gpu: bool, label: str) -> Runner | RemoteRunner | None:
    """GPU backends share this process and its graphs. A baseline has a separate runner."""
    key = name, on_gpu, label
    runner = _runners.get(key)
    if key not in _runners or (isinstance(runner, RemoteRunner) and runner.has_exited()):
        try:
            is_local = on_gpu and not BACKENDS[name].needs_process
            _runners[key] = Runner(name) if is_local else RemoteRunner(name)
        except (ImportError, FileNotFoundError) as error:
            print(f"({name} is skipped: {error}. docs/performance.md says how to install it.)")
            _runners[key] = None
    return _runners[key]


def release_inputs(keeps_processes: bool = True) -> None:
    """Free the inputs of every backend. Those of several suites would exhaust host memory."""
    for key, runner in list(_runners.items()):
        if isinstance(runner, RemoteRunner) and keeps_processes and not runner.has_exited():
            runner.release_inputs()
        elif runner:
            del _runners[key]
    gc.collect()


def _list_participants(comparison: Comparison, with_peers: bool) -> list[tuple[str, str, Case]]:
    """Return the label, the backend name and the case of each participant."""
    case, on_gpu = comparison.case, comparison.case.memory != "cpu"
    includes_c = case.operation == "call" or (
        on_gpu
        and case.operation in ("sample", "filter")
        and comparison.min_speedup_from_c is not None
    )
    # A call with one seed is bound by the interpreter, so it gets that of the peers.
    needs_torch = not on_gpu and (case.operation in WORKER_COUNTS or case.id_count == 1)
    participants = [("Python", "Python with torch" if needs_torch else "Python", case)]
    participants += [("C", "C", case)] * includes_c
    if case.operation == "epoch":
        label = "PyG's layers" if on_gpu else "graphfeed.pyg"
        participants.append((label, label, case))
    if comparison.baseline:
        participants.append(("baseline", "Python", comparison.baseline))
    elif with_peers:
        names = comparison.peer_names
        names = PEER_NAMES.get((on_gpu, case.operation), []) if names is None else names
        participants += [(name, name, case) for name in names]
    if comparison.min_efficiency is not None:
        participants.append(("hardware limit", "hardware limit", case))
    return participants


def list_backend_names(comparison: Comparison, with_peers: bool) -> list[str]:
    return [name for _, name, _ in _list_participants(comparison, with_peers)]


def _prepare_fastest_loader(runner: Runner | RemoteRunner, case: Case) -> Measurement | None:
    """Prepare `case` with the worker count that is fastest in one round."""
    trials = []
    for worker_count in WORKER_COUNTS[case.operation]:
        measurement = runner.prepare_case(replace(case, worker_count=worker_count))
        if measurement is None:
            return None
        trials.append(measurement)
    fastest = min(trials, key=lambda measurement: measurement.initial_seconds)
    if fastest is not trials[-1]:
        runner.prepare_case(replace(case, worker_count=fastest.worker_count))
    return fastest


def _can_skip_round(label: str, measurements: dict[str, Measurement]) -> bool:
    is_paired_peer = any(PAIRED_PEERS.get(name, ())[:1] == (label,) for name in measurements)
    if not (is_peer(label) and measurements[label].rounds) or is_paired_peer:
        return False
    min_seconds = {
        name: measurement.get_min_seconds()
        for name, measurement in measurements.items()
        if is_peer(name)
    }
    limit = max(LONG_CALL_SECONDS, MAX_PEER_SLOWDOWN * min(min_seconds.values()))
    return limit < min_seconds[label]


def run_comparison(
    suite: str, comparison: Comparison, budget_seconds: float, with_peers: bool
) -> Result:
    """Measure each backend that supports the case. One that raises an exception is reported."""
    case, on_gpu = comparison.case, comparison.case.memory != "cpu"
    runners: dict[str, Runner | RemoteRunner] = {}
    result = Result(suite, str(case), {})
    measurements = result.measurements

    @contextlib.contextmanager
    def record_error(label: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            print(f"({label} FAILS on {case})\n{traceback.format_exc()}", end="", flush=True)
            result.errors[label] = repr(error)
            measurements.pop(label, None)

    for label, name, backend_case in _list_participants(comparison, with_peers):
        with record_error(label):
            if (runner := _get_runner(name, on_gpu, label)) is None:
                continue
            has_workers = is_peer(label) and not on_gpu and case.operation in WORKER_COUNTS
            measurement = (
                _prepare_fastest_loader(runner, backend_case)
                if has_workers
                else runner.prepare_case(backend_case)
            )
            if measurement:
                runners[label], measurements[label] = runner, measurement
    is_slow = case.batch_count or (
        "Python" in measurements
        and SLOW_CASE_SECONDS < measurements["Python"].initial_seconds < math.inf
    )
    for _ in range(SLOW_CASE_ROUND_COUNT if is_slow else ROUND_COUNT):
        for label, runner in runners.items():
            if label in measurements and not _can_skip_round(label, measurements):
                with record_error(label):
                    seconds = runner.measure_case(budget_seconds / ROUND_COUNT)
                    measurements[label].rounds.append(seconds)
    for runner in runners.values():
        if isinstance(runner, Runner):
            runner.release_trial()
    return result


def format_comparison(comparison: Comparison, result: Result) -> str:
    """Return a line of progress, which marks each missed target."""
    medians = {
        label: measurement.get_median_ms() for label, measurement in result.measurements.items()
    }
    peers, cells = result.list_peers(), []
    for label, measurement in result.measurements.items():
        cell = f"{label} {medians[label]:.3g} ms"
        if not math.isnan(measurement.peak_bytes):
            cell += f", {measurement.peak_bytes / 1e6:.0f} MB"
        if (comparison.case.operation, label) == (
            "spmm",
            "Python",
        ) and comparison.case.memory == "cpu":
            cell += f", {count_accessed_bytes(comparison.case) / medians[label] / 1e6:.0f} GB/s"
        if peers and label in ("Python", "C"):
            speedup = medians[peers[0]] / medians[label]
            min_speedup = (
                comparison.min_speedup if label == "Python" else comparison.min_speedup_from_c
            )
            cell += f", {speedup:.2f}x"
            if min_speedup and speedup < min_speedup:
                cell += f" MISSES {min_speedup:.3g}x"
        if label == "Python" and medians[label] > (comparison.max_ms or math.inf):
            cell += f" MISSES {comparison.max_ms} ms"
        if label == "Python" and "hardware limit" in medians:
            efficiency = medians["hardware limit"] / medians[label]
            cell += f", {efficiency:.0%} of the hardware limit"
            if efficiency < (comparison.min_efficiency or 0):
                cell += f" MISSES {comparison.min_efficiency:.0%}"
        cells.append(cell)
    cells += [f"{label} FAILS" for label in result.errors]
    return f"{result.case:<36} " + " | ".join(cells)
