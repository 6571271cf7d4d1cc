"""Time every operation from C, typed C++ and Python, on inputs that no other suite uses.

Operations form families, each with a unit of work such as a sampled edge. "Cost" is the time per
unit from C, as a multiple of that of the family's first, ordinary operation. On the tiny input,
fixed costs dominate, so it compares whole calls. The output ends with the worst cases.
"""

from __future__ import annotations

import argparse
import ctypes
import importlib
import math
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import graphfeed as gf

from .. import data
from ..backends.graphfeed_backends import get_c_timer
from ..trial import time_runs
from . import graph_operations, id_operations, table_operations
from .inputs import SIZES, Inputs, Operation

FAMILIES: dict[str, Callable[[Inputs], Iterator[Operation]]] = {
    "build": graph_operations.list_builds,
    "sample": graph_operations.list_samples,
    "walk": graph_operations.list_walks,
    "epoch": graph_operations.list_epochs,
    "aggregate": table_operations.list_aggregations,
    "rows": table_operations.list_row_copies,
    "transfer": table_operations.list_transfers,
    "ids": id_operations.list_id_lookups,
    "dataset": id_operations.list_dataset_files,
}
#: By device: the time for each operation and language.
BUDGET_SECONDS = {"cpu": 0.06, "cuda": 0.01}
ROUND_COUNT, MAX_CALL_COUNT, WORST_CASE_COUNT = 3, 60, 8

#: Returns the seconds of each of a number of calls.
Timer = Callable[[int], list[float]]


class Row(NamedTuple):
    name: str
    #: The times are NaN where a language has no such call.
    c_us: float
    cpp_us: float
    python_us: float
    cost: float


def _create_timers(operation: Operation, device: str) -> list[Timer | None]:
    """Return the timers of C, typed C++ and Python."""
    synchronized_device, run = None if device == "cpu" else device, operation.call_from_python
    synchronize = sys.modules["torch"].cuda.synchronize if synchronized_device else lambda: None

    def time_c_calls(count: int) -> Any:
        function_name, *arguments = operation.call
        return get_c_timer()(function_name, [arguments] * count, 1, synchronized_device)

    def time_cpp_calls(count: int) -> Any:
        function_name, *arguments = operation.call
        return gf.get_function("bench.TimeTyped")(function_name, arguments, count, device)

    def time_python_calls(count: int) -> list[float]:
        assert run is not None
        return time_runs(lambda input_index: run(), synchronize, range(count))

    native_timers: list[Timer | None] = [time_c_calls, time_cpp_calls]
    return [*(native_timers if operation.call else [None, None]), run and time_python_calls]


def _measure_median_us(timers: list[Timer | None], budget_seconds: float) -> list[float]:
    """The timers alternate, after one untimed call."""
    active_timers = list(filter(None, timers))
    start_time = time.perf_counter()
    active_timers[0](1)
    call_count = int(budget_seconds / ROUND_COUNT / (time.perf_counter() - start_time))
    seconds: dict[Timer | None, list[float]] = {timer: [] for timer in active_timers}
    for _ in range(ROUND_COUNT):
        for timer in active_timers:
            seconds[timer] += timer(max(1, min(MAX_CALL_COUNT, call_count)))
    return [1e6 * statistics.median(seconds.get(timer, [math.nan])) for timer in timers]


def _measure_family(family: str, size: str, inputs: Inputs) -> Iterator[Row]:
    reference_us = None
    for operation in FAMILIES[family](inputs):
        timers = _create_timers(operation, inputs.device)
        c_us, cpp_us, python_us = _measure_median_us(timers, BUDGET_SECONDS[inputs.device])
        unit_count = 1 if size == "tiny" else operation.work_count
        unit_us = (c_us if operation.call else python_us) / unit_count
        reference_us = reference_us or unit_us
        yield Row(operation.name, c_us, cpp_us, python_us, unit_us / reference_us)


def _print_worst_cases(rows: list[Row]) -> None:
    measures: dict[str, Callable[[Row], float]] = {
        "cost": lambda row: row.cost,
        "Python / C": lambda row: row.python_us / row.c_us,
        "C++ / C": lambda row: row.cpp_us / row.c_us,
    }
    for title, measure in measures.items():
        values = [(measure(row), row.name) for row in rows if not math.isnan(measure(row))]
        worst_cases = sorted(values, reverse=True)[:WORST_CASE_COUNT]
        print(
            f"\nHighest {title}:", "; ".join(f"{name} {value:.3g}" for value, name in worst_cases)
        )


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.breadth", description=__doc__)
    parser.add_argument("device", nargs="?", default="cpu", choices=list(BUDGET_SECONDS))
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=list(SIZES))
    parser.add_argument("--families", nargs="+", default=list(FAMILIES), choices=list(FAMILIES))
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    if arguments.device == "cuda":
        importlib.import_module("torch")
    if ctypes.CDLL(str(data.REPOSITORY_ROOT / "build" / "bench_typed.so")).register_typed_timer():
        sys.exit("register_typed_timer failed")
    failed_families = []
    for size in arguments.sizes:
        inputs, rows = Inputs(size, arguments.device), []
        print(f"\n| {size} input | C, us | C++ | Python | Cost |\n" + "| --- " * 5 + "|")
        for family in arguments.families:
            try:
                for row in _measure_family(family, size, inputs):
                    cells = ["" if math.isnan(value) else f"{value:,.1f}" for value in row[1:]]
                    print(
                        f"| {row.name:<40}", *(f"| {cell:>11}" for cell in cells), "|", flush=True
                    )
                    rows.append(row)
            except Exception:
                traceback.print_exc()
                failed_families.append(f"{family} ({size})")
        _print_worst_cases(rows)
    if failed_families:
        sys.exit(f"these families failed: {', '.join(failed_families)}")


if __name__ == "__main__":
    main()
