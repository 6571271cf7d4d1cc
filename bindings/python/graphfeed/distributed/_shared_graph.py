"""`share_graph`: one copy of a graph for all ranks of a host."""

from __future__ import annotations

import os
import pickle
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch.distributed as dist

from ..errors import BadTypeError
from ..graph import Graph
from ._collectives import all_gather_objects, run_on_all_ranks


def share_graph(
    build: Callable[[], Graph],
    *,
    directory: str = "/dev/shm",
    group: dist.ProcessGroup | None = None,
) -> Graph:
    """Build a graph once on each host, and memory-map its arrays in all ranks of that host.

    Args:
        build: Returns the graph. Only the first rank of each host calls it.
        directory: Where to write the temporary files. They are unlinked once they are mapped, so
            their memory is freed when the last rank releases the graph.
        group: The process group. None is the default group.

    Returns:
        The graph, on the CPU. Each rank has its own copy of its `id_map`.

    Raises:
        BadTypeError: `build` did not return a `Graph`.
        ExecutionError: Another rank failed. The rank that failed raises its original exception.
    """
    hostnames = all_gather_objects(socket.gethostname(), group)
    builder_rank = hostnames.index(hostnames[dist.get_rank(group)])
    # Filled as a side effect, because `run_on_all_ranks` would send a return value to every rank.
    mapped_graphs: list[Graph] = []

    def save_graph() -> dict[str, Any]:
        """Return the arguments of `Graph`, with a file path for each array."""
        if builder_rank != dist.get_rank(group):
            return {}
        graph = build()
        if not isinstance(graph, Graph):
            raise BadTypeError(f"build must return a Graph, got {type(graph).__name__}")
        temporary_directory = exit_stack.enter_context(
            tempfile.TemporaryDirectory(prefix="graphfeed-", dir=directory)
        )
        arguments = graph.to("cpu")._get_constructor_arguments()
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                arguments[name] = os.path.join(temporary_directory, f"{name}.npy")
                np.save(arguments[name], value)
        arguments["id_map"] = os.path.join(temporary_directory, "id_map.pickle")
        Path(arguments["id_map"]).write_bytes(pickle.dumps(graph.id_map))
        return arguments

    def map_graph() -> None:
        id_map = pickle.loads(Path(saved_arguments.pop("id_map")).read_bytes())
        arguments: dict[str, Any] = {
            name: np.load(value, mmap_mode="r") if isinstance(value, str) else value
            for name, value in saved_arguments.items()
        }
        mapped_graphs.append(Graph(**arguments))
        mapped_graphs[0].id_map = id_map

    with ExitStack() as exit_stack:
        saved_arguments = run_on_all_ranks(save_graph, group)[builder_rank]
        run_on_all_ranks(map_graph, group)
    return mapped_graphs[0]
