"""Times gathers and an epoch on a mapped .npy file that is not in the page cache.

    python -m bench.features.cold_file gather table.npy --gigabytes 4 --width 100
    python -m bench.features.cold_file epoch table.npy --gigabytes 8 --available-gigabytes 2

The file is generated unless it exists, and is not deleted. Each round starts with the file evicted
by `posix_fadvise`. `--available-gigabytes` first allocates the rest of the machine's memory, which
limits the page cache on a machine without swap.
"""

from __future__ import annotations

import argparse
import os
import re
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import graphfeed as gf
import numpy as np

#: Takes row indices, and returns the rows.
Reader = Callable[[Any], Any]
FANOUTS, BATCH_SIZE, DEGREE = [5, 5], 1024, 8
GATHERED_BYTES = 15_000_000


def evict_file(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def generate_file(path: Path, row_count: int, width: int) -> None:
    """Column 0 identifies the row, modulo 2**24."""
    rows = np.random.default_rng(0).random(((1 << 26) // width, width), np.float32)
    header = {"descr": "<f4", "fortran_order": False, "shape": (row_count, width)}
    with path.open("xb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for first_row in range(0, row_count, len(rows)):
            rows[:, 0] = np.arange(first_row, first_row + len(rows)) % 2**24
            file.write(rows[: row_count - first_row].data)
            evict_file(path)


def occupy_memory(available_bytes: float) -> Any:
    """Return an array that leaves `available_bytes` for the process and the page cache."""
    kilobytes = int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0])
    return np.ones(max(0, int(1024 * kilobytes - available_bytes)), np.uint8)


def open_reader(name: str, path: Path) -> Reader:
    table = np.load(path, mmap_mode="r")
    return table.__getitem__ if name == "NumPy" else lambda index: gf.gather(table, index)


def measure_reads(run: Callable[[], Any]) -> tuple[float, float]:
    """Return the seconds that `run` takes, and the megabytes that it reads from storage."""
    block_count = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    start_time = time.perf_counter()
    run()
    seconds = time.perf_counter() - start_time
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - block_count) * 512e-6


def check_rows(rows: Any, index: Any) -> None:
    if not np.array_equal(rows[:, 0], index % 2**24):
        raise AssertionError("the rows do not match their indices")


def time_gather(name: str, path: Path, shape: tuple[int, ...]) -> list[tuple[float, float]]:
    """Return the measurements of a cold gather, and of the same gather when it is warm."""
    read_rows = open_reader(name, path)
    index = np.random.default_rng().integers(0, shape[0], GATHERED_BYTES // (4 * shape[1]))
    cold = measure_reads(lambda: read_rows(index))
    check_rows(read_rows(index), index)
    return [cold, measure_reads(lambda: read_rows(index))]


def time_epoch(name: str, path: Path, graph: gf.Graph, batch_count: int) -> tuple[float, float]:
    """NumPy reads the rows of the same batches, which graphfeed samples in the background."""
    seeds = np.arange(batch_count * BATCH_SIZE) * (graph.num_nodes // (batch_count * BATCH_SIZE))
    features = {"x": np.load(path, mmap_mode="r")} if name == "graphfeed" else {}
    loader = gf.NodeLoader(graph, seeds, FANOUTS, batch_size=BATCH_SIZE, seed=0, features=features)
    read_rows = open_reader(name, path)

    def run_epoch() -> None:
        for batch in loader:
            check_rows(batch.features["x"] if features else read_rows(batch.nodes), batch.nodes)

    return measure_reads(run_epoch)


def generate_graph(node_count: int) -> gf.Graph:
    """Half of the edges come from the first 6% of a random order of the nodes."""
    rng = np.random.default_rng(1)
    ranks = (rng.random(node_count * DEGREE, np.float32) ** 4 * (node_count - 1)).astype(np.int32)
    sources = rng.permutation(node_count).astype(np.int32)[ranks]
    return gf.Graph(np.arange(node_count + 1) * DEGREE, sources, copy=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["gather", "epoch"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--available-gigabytes", type=float)
    parser.add_argument("--width", type=int, default=100)
    parser.add_argument("--batches", type=int, default=20, help="in an epoch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--readers", nargs="+", choices=["graphfeed", "NumPy"])
    arguments = parser.parse_args()
    path, width = arguments.path, arguments.width
    if not path.exists():
        generate_file(path, int(arguments.gigabytes * 1e9) // (4 * width), width)
    shape = np.load(path, mmap_mode="r").shape
    names = arguments.readers or ["graphfeed", "NumPy"]
    graph = generate_graph(shape[0]) if arguments.mode == "epoch" else None
    available_gigabytes = arguments.available_gigabytes
    occupied_memory = available_gigabytes and occupy_memory(available_gigabytes * 1e9)

    measurements: dict[str, list[tuple[float, float]]] = {}
    for _ in range(arguments.rounds):
        for name in names:
            evict_file(path)
            if graph is None:
                results = dict(zip(["cold", "warm"], time_gather(name, path, shape), strict=True))
            else:
                results = {"epoch": time_epoch(name, path, graph, arguments.batches)}
            for state, result in results.items():
                measurements.setdefault(f"{name}, {state}", []).append(result)
    del occupied_memory
    evict_file(path)
    print(f"table of shape {shape}: seconds, median (quartiles), and megabytes read")
    for name, values in measurements.items():
        lower, median, upper = np.percentile(values, [25, 50, 75], axis=0)
        print(f"  {name:20} {median[0]:8.4f} ({lower[0]:.4f} to {upper[0]:.4f}) {median[1]:8.0f}")


if __name__ == "__main__":
    main()
