"""Time `graphfeed.pyg` and PyG's loaders in alternating rounds, or measure their peak memory.

Usage: python -m bench.pyg_loaders [--device cuda] [--data DIRECTORY] [--memory] [--sampler]
       [PATTERN]

PyG runs with each count of `--workers`, and its best is reported. Where pyg-lib is not installed,
PyG's loader replays stored samples instead of sampling, so the ratios are lower bounds.
"""

from __future__ import annotations

import argparse
import functools
import os
import re
import statistics
import time
import warnings
from pathlib import Path
from typing import Any

import graphfeed as gf
import torch_geometric

from ..allocator import restart_with_tuned_allocator
from ..idle import wait_until_idle
from .measure import (
    create_loader,
    create_sampler_loader,
    cycle_batches,
    measure_gpu_memory,
    measure_host_memory,
    time_batches,
)
from .workloads import Workload, list_workloads, load_data

_PREFETCHED_BATCH_COUNT = 4


def _parse_arguments() -> argparse.Namespace:
    core_count = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--device", default="cpu", help="where `data` is")
    parser.add_argument("--data", type=Path, help="the directory of the real graphs' .npz files")
    parser.add_argument("--memory", action="store_true", help="measure memory instead of time")
    parser.add_argument(
        "--sampler", action="store_true", help="replace only the sampler, in PyG's own loaders"
    )
    parser.add_argument("--workers", type=int, nargs="+", default=sorted({0, 1, core_count}))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="of each loader in a round")
    arguments = parser.parse_args()
    arguments.workers = [0] if arguments.sampler else arguments.workers
    return arguments


def _format_milliseconds(seconds: list[float]) -> str:
    low, median, high = (
        1000 * value for value in statistics.quantiles(seconds, method="inclusive")
    )
    return f"{median:.3g} ({low:.3g} to {high:.3g})"


def _compare_times(workload: Workload, data: Any, arguments: argparse.Namespace) -> float:
    """Print a row of the table, and return the speed-up."""
    # Forking PyG's workers would make the pool's cached blocks copy-on-write.
    gf.empty_cache()
    create = create_sampler_loader if arguments.sampler else create_loader
    loaders = {count: create(workload, data, count) for count in (*arguments.workers, None)}
    iterators = {count: cycle_batches(loader) for count, loader in loaders.items()}
    times: dict[int | None, list[float]] = {worker_count: [] for worker_count in iterators}
    for _ in range(arguments.rounds):
        for count in iterators:
            times[count].append(time_batches(iterators[count], arguments.seconds, data.is_cuda))
            # The loader refills its queue, which must not slow the next one.
            time.sleep(_PREFETCHED_BATCH_COUNT * times[count][-1])
            wait_until_idle()
    # This stops the persistent workers. The garbage collector would wait seconds for each.
    iterators.clear()
    for loader in loaders.values():
        loader._iterator = None
    best_count = min(arguments.workers, key=lambda count: statistics.median(times[count]))
    ratio = statistics.median(times[best_count]) / statistics.median(times[None])
    pyg_time, graphfeed_time = (_format_milliseconds(times[key]) for key in (best_count, None))
    print(f"| {workload.name} | {pyg_time} | {best_count} | {graphfeed_time} | {ratio:.1f} |")
    return ratio


def _compare_memory(workload: Workload, data: Any) -> None:
    cells = []
    for worker_count in (0, None):
        create = functools.partial(create_loader, workload, data, worker_count)
        sizes = measure_gpu_memory(create) if data.is_cuda else (measure_host_memory(create),)
        cells.append(", then ".join(f"{size / 1e6:.0f}" for size in sizes))
    print(f"| {workload.name} | {cells[0]} | {cells[1]} |")


def main() -> None:
    arguments, ratios = _parse_arguments(), []
    warnings.simplefilter("ignore")
    peer = "PyG" if torch_geometric.typing.WITH_PYG_LIB else "PyG without sampling"
    if arguments.memory:
        print(f"| Workload | {peer}, MB | graphfeed, MB |\n" + "| --- " * 3 + "|")
    else:
        restart_with_tuned_allocator()
        print(f"| Workload | {peer}, ms | Workers | graphfeed, ms | Ratio |\n" + "| --- " * 5 + "|")
    for workload in list_workloads():
        if not re.search(arguments.pattern, workload.name):
            continue
        data = load_data(workload.graph, arguments.data, arguments.device)
        if data is None:
            print(f"| {workload.name} | skipped: not in --data |")
        elif arguments.memory:
            _compare_memory(workload, data)
        else:
            ratios.append(_compare_times(workload, data, arguments))
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(
            f"\nOver {len(ratios)} workloads: geometric mean {mean:.2f}, lowest {min(ratios):.2f}"
        )


if __name__ == "__main__":
    main()
