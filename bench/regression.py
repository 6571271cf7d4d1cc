"""Compare the speed of two builds of the Python package in one run."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from .data import REPOSITORY_ROOT
from .regression_cases import list_cases, save_inputs

#: The duration of one measurement, unless a single run takes longer.
MEASUREMENT_SECONDS = 0.015
MAX_RUN_COUNT = 500
#: The smallest relative difference that is reported as "slower" or "faster".
REPORTED_DIFFERENCE = 0.03


class CaseError(Exception):
    """A case raised an exception in a worker process."""


class Worker:
    """A process that has imported the build in `package_directory`."""

    def __init__(self, package_directory: Path, device: str) -> None:
        self.package_directory = package_directory
        environment = dict(os.environ)
        environment.pop("GRAPHFEED_LIBRARY", None)
        environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(package_directory), environment.get("PYTHONPATH")])
        )
        arguments = ["-W", "ignore", "-m", "bench.regression_cases", str(package_directory), device]
        self.process = subprocess.Popen(
            [sys.executable, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=REPOSITORY_ROOT,
            env=environment,
            text=True,
        )

    def send_request(self, *request: str | int) -> None:
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def read_response(self) -> dict[str, Any]:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            sys.exit(f"a worker of {self.package_directory} exited with {self.process.wait()}")
        return dict(json.loads(line))

    def get_result(self, response: dict[str, Any]) -> float:
        if "error" in response:
            raise CaseError(f"{self.package_directory}:\n{response['error']}")
        return float(response["result"])

    def measure_case(self, name: str, first_index: int, run_count: int) -> float:
        """Return the median seconds per batch."""
        self.send_request("measure", name, first_index, run_count)
        return self.get_result(self.read_response())

    def stop_process(self) -> None:
        self.process.kill()
        self.process.communicate()


def measure_pairs(
    name: str, baselines: list[Worker], candidates: list[Worker], round_count: int
) -> list[tuple[float, float]]:
    """Return pairs of (baseline, candidate) seconds, measured consecutively on the same inputs."""
    workers = baselines + candidates
    for worker in workers:
        worker.send_request("prepare", name)
    responses = [worker.read_response() for worker in workers]
    batch_count = max(map(Worker.get_result, workers, responses))
    run_seconds = baselines[0].measure_case(name, 0, 3) * batch_count
    run_count = max(1, min(MAX_RUN_COUNT, round(MEASUREMENT_SECONDS / run_seconds)))
    pairs: list[tuple[float, float]] = []
    for round_index in range(round_count):
        # The order within a pair alternates, and the pairing of the workers rotates.
        for worker_index, baseline in enumerate(baselines):
            candidate = candidates[(worker_index + round_index // 2) % len(candidates)]
            first_index = len(pairs) * run_count
            order = (candidate, baseline) if round_index % 2 else (baseline, candidate)
            seconds = {
                worker: worker.measure_case(name, first_index, run_count) for worker in order
            }
            pairs.append((seconds[baseline], seconds[candidate]))
    return pairs


def compute_median_interval(values: list[float]) -> tuple[float, float]:
    """Return the sign test's 95% confidence interval for the median, by normal approximation."""
    ordered = sorted(values)
    index = max(0, round(len(values) / 2 - 0.98 * math.sqrt(len(values))) - 1)
    return ordered[index], ordered[-1 - index]


def format_comparison(pairs: list[tuple[float, float]]) -> str:
    baseline_ms, candidate_ms = (
        statistics.median(seconds) * 1e3 for seconds in zip(*pairs, strict=True)
    )
    ratios = [candidate / baseline for baseline, candidate in pairs]
    lower_quartile, median, upper_quartile = statistics.quantiles(ratios, method="inclusive")
    lower_bound, upper_bound = compute_median_interval(ratios)
    conclusion = ""
    if median >= 1 + REPORTED_DIFFERENCE and lower_bound > 1:
        conclusion = "SLOWER"
    elif median <= 1 - REPORTED_DIFFERENCE and upper_bound < 1:
        conclusion = "faster"
    elif upper_bound - lower_bound > 2 * REPORTED_DIFFERENCE:
        conclusion = "noisy"
    return (
        f"{baseline_ms:11.4g} {candidate_ms:12.4g}  {median:5.3f}  "
        f"{lower_quartile:5.3f} {upper_quartile:5.3f}  {lower_bound:5.3f} {upper_bound:5.3f}  "
        f"{conclusion}"
    ).rstrip()


def parse_package_directory(text: str) -> Path:
    if not (library_path := Path(text, "graphfeed", "libgraphfeed.so")).exists():
        raise argparse.ArgumentTypeError(f"{library_path} does not exist")
    return Path(text).resolve()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.regression", description=__doc__)
    for build in ("baseline", "candidate"):
        parser.add_argument(
            build,
            type=parse_package_directory,
            metavar=f"{build.upper()}_PACKAGE_DIRECTORY",
            help="a directory that holds graphfeed/ with its libgraphfeed.so",
        )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="select cases by name")
    parser.add_argument("--rounds", type=int, default=16, help="measurements per worker and case")
    parser.add_argument("--workers", type=int, default=3, help="processes per build")
    args = parser.parse_args()
    if args.rounds < 2 or args.workers < 1:
        parser.error("--rounds must be at least 2, and --workers at least 1")
    if not (names := [name for name in list_cases(args.device) if args.only in name]):
        parser.error(f"--only {args.only!r} matches none of {list(list_cases(args.device))}")

    save_inputs()
    baselines: list[Worker] = []
    candidates: list[Worker] = []
    name_width, exit_code = max(map(len, names)), 0
    with contextlib.ExitStack() as cleanup:
        for _ in range(args.workers):
            for workers, directory in ((baselines, args.baseline), (candidates, args.candidate)):
                workers.append(Worker(directory, args.device))
                cleanup.callback(workers[-1].stop_process)
        print(f"ratio: candidate time / baseline time, in {args.rounds * args.workers} pairs")
        print(f"{'':{name_width}} baseline ms candidate ms  ratio    quartiles  95% interval")
        for name in names:
            try:
                row = format_comparison(measure_pairs(name, baselines, candidates, args.rounds))
            except CaseError as error:
                row, exit_code = f"failed in {error}", 1
            print(f"{name:{name_width}} {row}", flush=True)
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
