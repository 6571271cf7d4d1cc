"""Runs GPU comparisons in a child process, which is replaced after a crash or a timeout."""

from __future__ import annotations

import faulthandler
import gc
import importlib.util
import multiprocessing
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from . import data
from .backends import wholegraph_allocator
from .cases import Comparison
from .comparison import list_backend_names, release_inputs, run_comparison
from .results import Result
from .workloads import GRAPH_SHAPES

TIMEOUT_SECONDS = 60
#: For the papers graph, and for an epoch, whose peer runs `torch.compile`.
LONG_TIMEOUT_SECONDS = 900


def _import_libraries() -> None:
    faulthandler.enable()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    import torch
    import torch._dynamo

    if importlib.util.find_spec("torch_geometric"):
        import torch_geometric  # noqa: F401
    print(f"({torch.cuda.get_device_name()}, torch {torch.__version__})")
    gc.freeze()  # Collections then skip the imported modules.


def _run_with_timeout(
    suite: str, comparison: Comparison, budget_seconds: float, with_peers: bool
) -> Result:
    is_long = comparison.case.graph_name == "papers" or comparison.case.operation == "epoch"
    timeout = LONG_TIMEOUT_SECONDS if is_long else TIMEOUT_SECONDS
    faulthandler.dump_traceback_later(timeout, exit=True)
    result = run_comparison(suite, comparison, budget_seconds, with_peers)
    sys.modules["torch"].cuda.synchronize()  # raises if an error has destroyed the CUDA context
    faulthandler.cancel_dump_traceback_later()
    return result


def _build_allocator() -> None:
    """If this fails, WholeGraph reports that it uses its Python allocator."""
    is_installed = importlib.util.find_spec("pylibwholegraph") is not None
    if is_installed and not wholegraph_allocator.get_module_path().exists():
        command = [sys.executable, "-m", wholegraph_allocator.__name__]
        subprocess.run(command, cwd=data.REPOSITORY_ROOT, check=False)


class GpuProcess:
    def __init__(self, comparisons: Sequence[Comparison], with_peers: bool) -> None:
        """Generate the graphs of `comparisons` while the child imports its libraries."""
        self._with_peers = with_peers
        if any("WholeGraph" in list_backend_names(entry, with_peers) for entry in comparisons):
            _build_allocator()
        names = {comparison.case.graph_name for comparison in comparisons}
        self._graph_names = sorted(names & GRAPH_SHAPES.keys())
        self._start_child()

    def _start_child(self) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        imports = self._pool.submit(_import_libraries)
        with ThreadPoolExecutor() as threads:
            list(threads.map(data.save_generated_graph, self._graph_names))
        imports.result()
        self._pool.submit(data.retain_graphs, self._graph_names).result()

    def _replace_child(self) -> None:
        for child in multiprocessing.active_children():
            child.kill()
        self._pool.shutdown()
        self._start_child()

    def run_comparison(self, suite: str, comparison: Comparison, budget_seconds: float) -> Result:
        arguments = suite, comparison, budget_seconds, self._with_peers
        try:
            return self._pool.submit(_run_with_timeout, *arguments).result()
        except Exception as error:
            print(f"(the GPU process is replaced after {error!r})", flush=True)
            self._replace_child()
            return Result(suite, str(comparison.case), {}, {"the GPU process": repr(error)})

    def release_inputs(self) -> None:
        try:
            self._pool.submit(release_inputs, keeps_processes=False).result()
        except Exception as error:
            print(f"(the GPU process is replaced after {error!r})", flush=True)
            self._replace_child()
