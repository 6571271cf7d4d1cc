"""The inputs of one size, which are built on first use, and the description of a timed call."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import graphfeed as gf
import numpy as np

from .. import data

#: The node count, edge count and batch size.
SIZES = {"tiny": (30, 170, 3), "large": (700_001, 9_000_001, 3001)}
FEATURE_WIDTH, FANOUTS = 37, [7, 13]


class Operation(NamedTuple):
    name: str
    #: The name in the function table, followed by the arguments.
    call: tuple[Any, ...]
    #: None if Python reaches the function only through autograd or a layer.
    call_from_python: Callable[[], Any] | None
    #: The units of work, such as sampled edges. The first operation of a family defines the unit.
    work_count: float


class Inputs:
    def __init__(self, size: str, device: str) -> None:
        self.node_count, self.edge_count, self.batch_size = SIZES[size]
        self.device = device
        edges = data.generate_skewed_edges(self.node_count, self.edge_count)
        self.src, self.dst = map(self.to_device, edges)
        self.seeds, self.index = self.src[: self.batch_size], self.dst[: self.node_count // 3]

    def to_device(self, array: data.Array) -> Any:
        return array if self.device == "cpu" else sys.modules["torch"].from_numpy(array).cuda()

    def generate_floats(self, *shape: int, dtype: Any = np.float32) -> Any:
        return self.to_device(data.generate_uniform(shape, seed=9).astype(dtype, copy=False))

    @cached_property
    def x(self) -> Any:
        return self.generate_floats(self.node_count, FEATURE_WIDTH)

    @cached_property
    def edge_values(self) -> Any:
        """An integer from 1 to 999 for each edge, which serves as a weight or a time."""
        return self.to_device(np.random.default_rng(9).integers(1, 1000, self.edge_count))

    @cached_property
    def graph(self) -> gf.Graph:
        return gf.Graph.from_edges(self.src, self.dst, self.node_count)

    @cached_property
    def attributed_graph(self) -> gf.Graph:
        values = self.edge_values
        return gf.Graph.from_edges(self.src, self.dst, self.node_count, values, values)

    @cached_property
    def hop(self) -> Any:
        return self.graph.sample(self.seeds, FANOUTS, seed=0).hops[-1]

    def split_edges(self, relation_count: int) -> dict[tuple[str, str, str], Any]:
        bounds = np.linspace(0, self.edge_count, relation_count + 1).astype(int).tolist()
        return {
            ("a", f"r{index}", "a"): (self.src[start:end], self.dst[start:end])
            for index, (start, end) in enumerate(itertools.pairwise(bounds))
        }

    def build_typed_graph(self, relation_count: int) -> gf.HeteroGraph:
        return gf.HeteroGraph(self.split_edges(relation_count), {"a": self.node_count}, reverse={})

    @cached_property
    def typed_graph(self) -> gf.HeteroGraph:
        return self.build_typed_graph(5)

    @cached_property
    def many_relation_graph(self) -> gf.HeteroGraph:
        return self.build_typed_graph(83)
