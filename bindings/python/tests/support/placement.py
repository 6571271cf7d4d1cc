"""Stores a test's inputs in host or GPU memory."""

import os
from dataclasses import dataclass

import graphfeed as gf
import numpy as np

#: Whether the GPU is the mock driver in tests/emulator.
IS_EMULATED = os.environ.get("GRAPHFEED_TEST_GPU") == "emulated"
#: Whether the tests run under compute-sanitizer.
IS_SANITIZED = os.environ.get("GRAPHFEED_TEST_GPU") == "sanitized"


@dataclass(frozen=True)
class Placement:
    """A combination of compute device and storage for graphs and feature tables.

    | `name`     | Compute device and IDs | Graphs and tables    |
    | "cpu"      | CPU                    | host memory          |
    | "cuda"     | GPU                    | GPU memory           |
    | "pinned"   | GPU                    | pinned host memory   |
    | "pageable" | GPU                    | pageable host memory |
    """

    name: str

    @property
    def compute_device(self):
        return "cpu" if self.name == "cpu" else "cuda"

    def to_device(self, values, dtype=None):
        """Return `values` as an array on the compute device. A list defaults to int64."""
        array = np.asarray(values, dtype or getattr(values, "dtype", np.int64))
        return array if self.name == "cpu" else gf.Tensor(array).to("cuda")

    def store_table(self, array):
        if self.name == "cuda":
            return gf.Tensor(array).to("cuda")
        return gf.pin(array) if self.name == "pinned" else array

    def store_graph(self, graph):
        if self.name == "cuda":
            return graph.to("cuda")
        return graph.pin() if self.name == "pinned" else graph

    def create_graph(self, edges, num_nodes=None, **attributes):
        """Build a graph from a list of (source, destination) tuples, and store it."""
        src, dst = np.array(edges, np.int64).reshape(-1, 2).T
        return self.store_graph(gf.Graph.from_edges(src, dst, num_nodes, **attributes))
