"""Benchmark graphfeed and its peers, check the output of each, and write tables and plots."""

from __future__ import annotations

import argparse
import fnmatch
import importlib.util
import itertools
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import graphfeed as gf

from .cases import Comparison
from .comparison import format_comparison, release_inputs, run_comparison
from .cpu_suites import REAL_GRAPH_FILES, list_cpu_suites
from .data import REPOSITORY_ROOT, SYMMETRIC_SUFFIX
from .gpu_process import GpuProcess
from .gpu_suites import list_gpu_suites
from .plot import write_plots
from .results import Result, load_results, save_results
from .tables import format_table, replace_blocks
from .workloads import GRAPH_SHAPES

CPU_SECONDS, GPU_SECONDS = 0.2, 0.05


def _list_suites(graphs: Sequence[str], data: Path | None) -> dict[str, list[Comparison]]:
    """Return the comparisons of each suite, without those on a graph that `graphs` omits."""
    omitted_graphs = GRAPH_SHAPES.keys() - set(graphs)
    suites = list_cpu_suites(graphs, data) | list_gpu_suites(graphs, data)
    return {
        name: [entry for entry in comparisons if entry.case.graph_name not in omitted_graphs]
        for name, comparisons in suites.items()
    }


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    suite_names = ", ".join(_list_suites([], None))
    file_names = [file.removesuffix(SYMMETRIC_SUFFIX) for file in REAL_GRAPH_FILES.values()]
    parser.add_argument(
        "suites", nargs="*", default=["*"], help=f"names or patterns: {suite_names}"
    )
    parser.add_argument(
        "--graphs",
        nargs="*",
        default=[name for name in GRAPH_SHAPES if name != "papers"],
        choices=list(GRAPH_SHAPES),
        help="by default all but papers, which needs over 64 GB of host memory",
    )
    parser.add_argument(
        "--data",
        type=lambda text: Path(text).resolve(),
        help=f"adds real graphs: a directory of {', '.join(file_names)}, with arrays src and dst",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        help=f"per backend and case; by default {CPU_SECONDS}, or {GPU_SECONDS} on a GPU",
    )
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument(
        "--json",
        type=Path,
        default=REPOSITORY_ROOT / "build" / "bench.json",
        help="receives the time of every call",
    )
    parser.add_argument("--reuse", action="store_true", help="read --json instead of measuring")
    parser.add_argument(
        "--docs", type=Path, help="a directory: update its performance.md and its plots"
    )
    arguments = parser.parse_args()
    for name in file_names if arguments.data else ():
        if not (arguments.data / name).is_file():
            parser.error(f"--data is {arguments.data}, which has no file {name}")
    for pattern in arguments.suites:
        if not fnmatch.filter(_list_suites([], None), pattern):
            parser.error(f"no suite matches {pattern!r}; --help lists the suites")
    if arguments.docs and not (arguments.docs / "performance.md").is_file():
        parser.error(f"--docs is {arguments.docs}, which has no file performance.md")
    return arguments


def _select_suites(arguments: argparse.Namespace) -> dict[str, list[Comparison]]:
    suites = {}
    for name, comparisons in _list_suites(arguments.graphs, arguments.data).items():
        if not any(fnmatch.fnmatch(name, glob) for glob in arguments.suites):
            continue
        thread_count = max((item.case.thread_count or 1 for item in comparisons), default=1)
        if not comparisons:
            print(f"({name} is skipped: --graphs and --data select none of its graphs)")
        elif name.startswith("gpu") and not gf.cuda_available():
            print(f"({name} is skipped: no GPU)")
        elif name.startswith("gpu") and importlib.util.find_spec("torch") is None:
            print(f"({name} is skipped: {sys.executable} has no torch; set PYTHON)")
        elif thread_count > len(os.sched_getaffinity(0)):
            print(f"({name} is skipped: it needs {thread_count} cores)")
        else:
            suites[name] = comparisons
    return suites


def _run_suites(arguments: argparse.Namespace) -> list[Result]:
    results: list[Result] = []
    start_time, with_peers = time.perf_counter(), not arguments.no_peers
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    suites, gpu_process = _select_suites(arguments), None
    if not suites:
        sys.exit("every selected suite is skipped")
    for name, comparisons in suites.items():
        if name.startswith("gpu") and gpu_process is None:
            release_inputs(keeps_processes=False)
            gpu_suites = [suite for other, suite in suites.items() if other.startswith("gpu")]
            gpu_process = GpuProcess(list(itertools.chain(*gpu_suites)), with_peers)
        print(f"\n{name}", flush=True)
        for comparison in comparisons:
            results.append(
                gpu_process.run_comparison(name, comparison, arguments.seconds or GPU_SECONDS)
                if gpu_process
                else run_comparison(name, comparison, arguments.seconds or CPU_SECONDS, with_peers)
            )
            line = format_comparison(comparison, results[-1])
            print(f"{time.perf_counter() - start_time:5.1f} s  {line}", flush=True)
            save_results(arguments.json, results)
        gpu_process.release_inputs() if gpu_process else release_inputs()
    return results


def main() -> None:
    arguments = _parse_arguments()
    results = load_results(arguments.json) if arguments.reuse else _run_suites(arguments)
    tables = {
        suite: format_table(list(rows))
        for suite, rows in itertools.groupby(results, lambda result: result.suite)
    }
    printed_suites = list(tables)
    if arguments.docs:
        printed_suites = replace_blocks(arguments.docs / "performance.md", tables)
        write_plots(arguments.docs, [item for item in results if item.suite not in printed_suites])
        if printed_suites:
            print("\nThese tables lack peers or graphs, so the docs keep their own.")
    print("".join(f"\n## {suite}\n\n{tables[suite]}\n" for suite in printed_suites))
    if failed_cases := [result.case for result in results if result.errors]:
        sys.exit(f"a backend failed in these cases: {'; '.join(failed_cases)}")


if __name__ == "__main__":
    main()
