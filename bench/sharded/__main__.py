"""Time loaders on a graph that is divided among ranks, over the loopback interface.

Each backend's ranks stay alive, and the variants run in alternating rounds. Each figure is the
largest of the ranks', and its median over the rounds.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..allocator import get_tuned_environment
from ..data import REPOSITORY_ROOT, load_graph
from .workload import Workload

#: The environment that runs each backend. graphfeed's needs torch, which PyG's has.
ENVIRONMENTS = {"graphfeed": "pyg", "pyg": "pyg", "dgl": "dgl"}


def find_free_port() -> str:
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        return str(port_socket.getsockname()[1])


def build_command(environment: str, module: str, workload: Workload) -> list[str]:
    """Use this interpreter if the peers' `environment` is not installed."""
    python = Path(os.environ.get("PEERS", REPOSITORY_ROOT / ".peers"), environment, "bin/python")
    interpreter = str(python) if python.exists() else sys.executable
    return [interpreter, "-m", f"bench.sharded.{module}", json.dumps(workload)]


class Ranks:
    """The processes of one backend."""

    def __init__(
        self, backend: str, workload: Workload, timeout: float, exit_stack: contextlib.ExitStack
    ) -> None:
        self.backend, self._timeout = backend, timeout
        self.variant_names: list[str] = []
        thread_count = max(1, len(os.sched_getaffinity(0)) // workload.world_size)
        environment = get_tuned_environment() | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": find_free_port(),
            "RPC_PORT": find_free_port(),
            "GLOO_SOCKET_IFNAME": "lo",
            "TP_SOCKET_IFNAME": "lo",
            "DGLBACKEND": "pytorch",
            "WORLD_SIZE": str(workload.world_size),
            "LOCAL_WORLD_SIZE": str(workload.world_size),
            "OMP_NUM_THREADS": str(thread_count),
        }
        self._processes: list[Any] = []
        self._result_pipes: list[Any] = []
        for rank in range(workload.world_size):
            read_descriptor, write_descriptor = os.pipe()
            process = subprocess.Popen(
                build_command(ENVIRONMENTS[backend], f"{backend}_rank", workload),
                env=environment | {"RANK": str(rank), "RESULT_DESCRIPTOR": str(write_descriptor)},
                cwd=REPOSITORY_ROOT,
                stdin=subprocess.PIPE,
                stdout=sys.stderr,
                pass_fds=[write_descriptor],
                text=True,
                start_new_session=True,
            )
            exit_stack.callback(os.killpg, process.pid, signal.SIGKILL)
            os.close(write_descriptor)
            self._processes.append(process)
            self._result_pipes.append(os.fdopen(read_descriptor))

    def wait_for_variants(self) -> None:
        self.variant_names = self._read_results()[0]
        self._send_signal(signal.SIGSTOP)

    @contextlib.contextmanager
    def skip_on_failure(self) -> Iterator[None]:
        """Let the other backends continue if a rank of this one exits or stops responding."""
        try:
            yield
        except (BrokenPipeError, EOFError, TimeoutError) as error:
            print(f"{self.backend} is skipped: {error}")
            self.variant_names = []
            self._send_signal(signal.SIGSTOP)

    def _send_signal(self, signal_number: int) -> None:
        for process in self._processes:
            os.killpg(process.pid, signal_number)

    def _read_results(self) -> list[Any]:
        results, pipes = [], list(self._result_pipes)
        while pipes:
            if not (ready_pipes := select.select(pipes, [], [], self._timeout)[0]):
                raise TimeoutError(f"no result within --timeout of {self._timeout:g} s")
            pipe = ready_pipes[0]
            if not (line := pipe.readline()):
                raise EOFError(f"rank {self._result_pipes.index(pipe)} has exited")
            results.append(json.loads(line))
            pipes.remove(pipe)
        return results

    def measure_variant(self, name: str) -> dict[str, float]:
        """Run an epoch of the variant `name`, and return the largest of each result over the ranks.

        The ranks are suspended otherwise, because some peers poll while they are idle.
        """
        self._send_signal(signal.SIGCONT)
        for process in self._processes:
            print(name, file=process.stdin, flush=True)
        results = self._read_results()
        self._send_signal(signal.SIGSTOP)
        return {key: max(result[key] for result in results) for key in results[0]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sharded", description=__doc__)
    parser.add_argument("--graph", default="arxiv", choices=["arxiv", "products"])
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--batches", type=int, default=10, help="for each rank, in an epoch")
    parser.add_argument("--rounds", type=int, default=3, help="after one that warms up")
    parser.add_argument("--backends", nargs="+", default=list(ENVIRONMENTS), choices=ENVIRONMENTS)
    parser.add_argument("--skip", nargs="+", default=[], metavar="VARIANT")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to start or run")
    arguments = parser.parse_args()
    load_graph(arguments.graph)  # Generates it once, instead of on every rank.
    load_graph.cache_clear()
    workload = Workload.from_arguments(arguments)
    if not workload.node_ranks_path.exists():
        subprocess.run(build_command("pyg", "partition", workload), cwd=REPOSITORY_ROOT, check=True)
    results: dict[str, list[dict[str, float]]] = defaultdict(list)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the ranks are stopped.
    with contextlib.ExitStack() as exit_stack:
        backends = [
            Ranks(name, workload, arguments.timeout, exit_stack) for name in arguments.backends
        ]
        for ranks in backends:
            with ranks.skip_on_failure():
                ranks.wait_for_variants()
        for _ in range(arguments.rounds + 1):
            for ranks in backends:
                with ranks.skip_on_failure():
                    for name in ranks.variant_names:
                        if name not in arguments.skip:
                            result = ranks.measure_variant(name)
                            results[f"{ranks.backend}: {name}"].append(result)
            print(".", end="", file=sys.stderr, flush=True)
    print(f"\n{workload}: median (quartiles)")
    for name, rounds in results.items():
        print(name)
        for key in rounds[0] if len(rounds) > 1 else []:
            lower, median, upper = np.percentile([row[key] for row in rounds[1:]], [25, 50, 75])
            print(f"  {key:32} {median:10.2f} ({lower:.2f} to {upper:.2f})")


if __name__ == "__main__":
    main()
