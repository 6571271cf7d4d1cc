"""The work that every backend does, and how a rank reports its epochs."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

from ..data import REPOSITORY_ROOT, load_graph, to_edge_list
from ..workloads import GRAPH_SHAPES

FANOUTS = [10, 10, 10]
CLASS_COUNT = 47


class Workload(NamedTuple):
    graph_name: str
    batch_size: int
    #: For each rank, in an epoch.
    batch_count: int
    world_size: int

    @classmethod
    def from_command_line(cls) -> Workload:
        return cls(*json.loads(sys.argv[1]))

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Workload:
        return cls(arguments.graph, arguments.batch_size, arguments.batches, arguments.ranks)

    @property
    def node_count(self) -> int:
        return GRAPH_SHAPES[self.graph_name].node_count

    def load_edges(self) -> tuple[Any, Any]:
        return to_edge_list(load_graph(self.graph_name))

    def generate_features(self, row_count: int) -> torch.Tensor:
        return torch.rand(row_count, GRAPH_SHAPES[self.graph_name].feature_width)

    def select_seeds(self, candidates: Any) -> torch.Tensor:
        """Return one rank's seeds. A peer passes the nodes of that rank's partition."""
        rng = np.random.default_rng(get_rank())
        seeds = rng.choice(np.asarray(candidates), self.batch_size * self.batch_count, False)
        return torch.from_numpy(seeds).long()

    def get_partition_directory(self, backend: str) -> Path:
        name = f"{backend}-{self.graph_name}-{self.world_size}"
        return REPOSITORY_ROOT / "build" / "partitions" / name

    @property
    def node_ranks_path(self) -> Path:
        return self.get_partition_directory("metis").with_suffix(".npy")

    def load_node_ranks(self) -> torch.Tensor:
        return torch.from_numpy(np.load(self.node_ranks_path)).long()


def get_rank() -> int:
    return int(os.environ["RANK"])


def serve_measurements(variants: dict[str, Callable[[], dict[str, float]]]) -> None:
    """Run the variant that each line of standard input names. Report its result as JSON."""
    # The peers print to standard output.
    with open(int(os.environ["RESULT_DESCRIPTOR"]), "w") as results:
        print(json.dumps(list(variants)), file=results, flush=True)
        for line in sys.stdin:
            dist.barrier()
            print(json.dumps(variants[line.strip()]()), file=results, flush=True)


def time_epoch(loader: Iterable[Any], count_nodes: Callable[[Any], int]) -> dict[str, float]:
    start_time = time.perf_counter()
    node_counts = list(map(count_nodes, loader))
    dist.barrier()
    milliseconds = (time.perf_counter() - start_time) * 1e3 / len(node_counts)
    return {"ms a batch": milliseconds, "nodes a batch": float(np.mean(node_counts))}
