"""Time a GPU training step with its loader, in alternating rounds, and print a Markdown table.

A case is MODEL[:DTYPE[:BATCH_SIZE[:GRAPH]]], with the model sage, gat or link. A backend is:

  graphfeed             static shapes, graphfeed.nn and capture_step
  graphfeed+eager       graphfeed.nn on unpadded batches, without a capture
  graphfeed+pyg         graphfeed's loader with PyG's layers
  wholegraph[+thread][+csr][+compile]   with PyG's layers

Whole epochs, with their set-up, are the suites gpu-epoch and cpu-epoch of `python -m bench`.
"""

from __future__ import annotations

import argparse
import gc
import itertools
import math
import sys
import time
from typing import Any

import numpy as np
import torch

from . import workload
from .backends import prepare_backend
from .workload import RunEpoch, StepCase

DEFAULT_CASES = [
    "sage",
    "sage:bfloat16",
    "gat",
    "gat:bfloat16",
    "sage:float32:64",
    "sage:float32:8192",
    "link",
]
DEFAULT_BACKENDS = [
    "graphfeed",
    "graphfeed+eager",
    "graphfeed+pyg",
    "wholegraph",
    "wholegraph+thread",
    "wholegraph+thread+compile",
]
PROFILED_KERNEL_COUNT, PROFILED_STEP_COUNT = 32, 20


def measure_step_milliseconds(run_epoch: RunEpoch) -> float:
    start_time = time.perf_counter()
    losses = list(run_epoch())
    last_loss = losses[-1].item()
    duration = time.perf_counter() - start_time
    if not math.isfinite(last_loss):
        sys.exit(f"the loss is {last_loss}")
    return 1000 * duration / len(losses)


def get_free_gpu_bytes(*, empties_caches: bool = False) -> int:
    if empties_caches:
        gc.collect()
        torch.cuda.empty_cache()
        if "graphfeed" in sys.modules:
            sys.modules["graphfeed"].empty_cache()
    return int(torch.cuda.mem_get_info()[0])


def warm_up_backend(backend: str, case: StepCase, targets: Any) -> tuple[RunEpoch, str]:
    """Run an epoch, and also return its peak memory beyond the graph and the tables."""
    inputs = workload.load_inputs(case.graph)
    initial_bytes = get_free_gpu_bytes(empties_caches=True) - sum(array.nbytes for array in inputs)
    run_epoch = prepare_backend(backend, case, inputs, targets)
    peak_bytes = max(initial_bytes - get_free_gpu_bytes() for _ in run_epoch())
    return run_epoch, f"{peak_bytes / 2**20:.0f}"


def print_profile(run_epoch: RunEpoch) -> None:
    """Print the microseconds per step of the most expensive kernels."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        losses = list(itertools.islice(run_epoch(), PROFILED_STEP_COUNT))
        losses[-1].item()
    rows = [
        (event.self_device_time_total, event.count, event.key) for event in profile.key_averages()
    ]
    print(f"{sum(row[0] for row in rows) / len(losses):9.1f} us in total")
    for duration, count, name in sorted(rows, reverse=True)[:PROFILED_KERNEL_COUNT]:
        print(f"{duration / len(losses):9.1f} us {count / len(losses):5.1f} x {name[:130]}")


def run_case(text: str, arguments: argparse.Namespace) -> None:
    case = StepCase.parse_case(text)
    targets = workload.generate_targets(case, arguments.steps)
    backends = {name: warm_up_backend(name, case, targets) for name in arguments.backends}
    durations: dict[str, list[float]] = {name: [] for name in backends}
    for _ in range(arguments.rounds):
        for name, (run_epoch, _) in backends.items():
            durations[name].append(measure_step_milliseconds(run_epoch))
    baseline = np.median(durations[arguments.backends[0]])
    for name, (_, peak_memory) in backends.items():
        lower, median, upper = np.percentile(durations[name], [25, 50, 75])
        cells = (
            text,
            name,
            f"{median:.3f}",
            f"{lower:.3f} to {upper:.3f}",
            f"{median / baseline:.2f}",
        )
        print("|", " | ".join([*cells, peak_memory]), "|", flush=True)
    if arguments.profile:
        print_profile(backends[arguments.backends[0]][0])


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench.training_step",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES)
    parser.add_argument("--backends", nargs="+", default=DEFAULT_BACKENDS)
    parser.add_argument("--steps", type=int, default=200, help="per round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--profile", action="store_true", help="profile the first backend")
    return parser.parse_args(argv)


def run_benchmark(argv: list[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Case | Backend | ms per step | Quartiles | Ratio | Peak MiB |\n" + "| --- " * 6 + "|")
    for text in arguments.cases:
        run_case(text, arguments)


if __name__ == "__main__":
    run_benchmark()
