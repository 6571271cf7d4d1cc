"""The structure, times and weights of a PyG graph, and the graphfeed graphs built from them."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData, remote_backend_utils

from .._frameworks import NUMPY_CONTEXT
from .._native import lookup_function
from ..device import empty_cache
from ..errors import BadValueError
from ..graph import Graph
from ..hetero import HeteroGraph
from ..typing import Relation
from ._adjacency import read_edge_index
from ._build_memory import suspend_host_cache
from ._inputs import convert_edge_index, convert_times, convert_to_tensor, rename_parameters
from ._stores import (
    AttributeLevel,
    count_nodes,
    format_store_path,
    has_level,
    is_remote_data,
    list_stores,
)

_ALLOCATE_TENSOR = lookup_function("tensor._CAPI_Allocate")
_INT32_LIMIT = 2**31
_SORT_TEST_CHUNK_SIZE = 1 << 22

_MAX_TIME = 2**63 - 1


def _copy_as_int32(ids: torch.Tensor) -> torch.Tensor:
    if not ids.is_cpu:
        return ids.int()
    # The library's memory has huge pages, and unlike that of `malloc` it returns to the system.
    output = NUMPY_CONTEXT.call_function(_ALLOCATE_TENSOR, list(ids.shape), "int32")
    return torch.from_numpy(output).copy_(ids)


def _cast_edge_index(edge_index: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Cast to `dtype` only if every ID fits in int32, so that an invalid ID is reported as is."""
    if edge_index.dtype == dtype or dtype == torch.int64 or not edge_index.numel():
        return edge_index.to(dtype)
    min_id, max_id = map(int, edge_index.aminmax())
    return _copy_as_int32(edge_index) if 0 <= min_id <= max_id < _INT32_LIMIT else edge_index


def _is_sorted(ids: torch.Tensor) -> bool:
    starts = range(0, len(ids), _SORT_TEST_CHUNK_SIZE)
    chunks = (ids[start : start + _SORT_TEST_CHUNK_SIZE + 1] for start in starts)
    return not any((chunk[1:] < chunk[:-1]).any() for chunk in chunks)


def _compress_sorted_edges(edge_index: torch.Tensor, node_count: int) -> tuple[Any, Any] | None:
    """Return CSC arrays if the edges are valid and sorted by destination, and otherwise None.

    Their positions are then their IDs, so the graph needs no sort and no array of edge IDs. Arrays
    on the host share no memory with `edge_index`.
    """
    sources, destinations = edge_index
    if not (len(sources) and node_count < _INT32_LIMIT and _is_sorted(destinations)):
        return None
    extremes = list(map(int, (*sources.aminmax(), destinations[0], destinations[-1])))
    if min(extremes) < 0 or max(extremes) >= node_count:
        return None
    indptr = torch._convert_indices_from_coo_to_csr(destinations.contiguous(), node_count)
    return indptr, _copy_as_int32(sources)


def transpose_relation(relation: Any) -> Any:
    return relation and relation[::-1]


class Topology:
    """What sampling reads of a PyG graph. The dicts have the key None if it has no types.

    Attributes:
        node_counts: By node type.
        edge_indices: By relation, the int32 or int64 edges of shape (2, edges).
        node_times, edge_times, weights: The arrays of the node types or relations that have them.
        device: The device that samples.
    """

    def __init__(
        self, data: Any, time_attr: str | None, weight_attr: str | None, device: torch.device
    ) -> None:
        self.device, self._weight_attr = device, weight_attr
        self.node_counts: dict[Any, int] = {}
        self.edge_indices: dict[Any, torch.Tensor] = {}
        self._graphs: dict[Any, Graph | HeteroGraph] = {}
        if is_remote_data(data):
            self._read_remote_structure(*data)
        else:
            self._read_structure(data)
        self.is_hetero = None not in self.edge_indices
        self._infer_missing_node_counts()
        self.node_times, self.edge_times = (
            {
                key: convert_times(values, f"{format_store_path(key)}.{time_attr}")
                for key, values in by_key.items()
            }
            for by_key in self._read_attribute(data, "time_attr", time_attr, "node", "edge")
        )
        if self.node_times and self.edge_times:
            raise BadValueError(
                f"`time_attr` is {time_attr!r}, which both nodes and edges have; rename one of them"
            )
        self.has_times = bool(self.node_times or self.edge_times)
        (weights,) = self._read_attribute(data, "weight_attr", weight_attr, "edge")
        weights = {
            key: convert_to_tensor(values, f"{format_store_path(key)}.{weight_attr}")
            for key, values in weights.items()
        }
        # A loader does not prefetch the rows of a tensor that has a `detach()`.
        self.weights = {
            key: values.detach() if values.requires_grad else values
            for key, values in weights.items()
        }

    def to_inclusive_cutoff(self, times: np.ndarray[Any, Any]) -> Any:
        """Return exclusive `seed_times` that include the edges at `times`, as PyG does."""
        if times.max(initial=0) < _MAX_TIME:
            return times + 1
        graph_times = [*self.node_times.values(), *self.edge_times.values()]
        if any((values == _MAX_TIME).any() for values in graph_times):
            raise BadValueError(
                f"a target and `time_attr` both have the time {_MAX_TIME}, which no cutoff can "
                "include; use a smaller time"
            )
        return times + (times < _MAX_TIME)

    def _read_structure(self, data: Data | HeteroData) -> None:
        # PyG derives counts from the shape of `edge_index`, so that is validated first.
        for key, store in list_stores(data, "edge").items():
            self.edge_indices[key] = read_edge_index(store, format_store_path(key))
        for key, store in list_stores(data, "node").items():
            if (node_count := count_nodes(store)) is not None:
                self.node_counts[key] = int(node_count)
        if isinstance(data, HeteroData):
            self.node_counts = {key: self.node_counts.get(key, -1) for key in data.node_types}

    def _read_remote_structure(self, features: FeatureStore, graph: GraphStore) -> None:
        attributes = graph.get_all_edge_attrs()
        sources, destinations, _ = graph.coo()
        if not isinstance(sources, dict):
            sources, destinations = {None: sources}, {None: destinations}
            sizes = [max(attribute.size) for attribute in attributes if attribute.size]
            self.node_counts[None] = max(sizes, default=-1)
        else:
            groups = (attribute.group_name for attribute in features.get_all_tensor_attrs())
            endpoint_types = (node_type for relation in sources for node_type in relation[::2])
            for node_type in dict.fromkeys((*groups, *endpoint_types)):
                if isinstance(node_type, str):
                    node_count = remote_backend_utils.num_nodes(features, graph, node_type)
                    self.node_counts[node_type] = node_count
        for key, ids in sources.items():
            edge_index = torch.stack([ids, destinations[key]])
            self.edge_indices[key] = convert_edge_index(edge_index, f"the edges of {key!r}")

    def _infer_missing_node_counts(self) -> None:
        """Give each node type whose count is absent or -1 the count that its edges need."""
        known_types = {key for key, count in self.node_counts.items() if count >= 0}
        self.node_counts = {key: max(count, 0) for key, count in self.node_counts.items()}
        for relation, edge_index in self.edge_indices.items():
            for node_type, row in zip(
                relation[::2] if relation else (None, None), (0, 1), strict=True
            ):
                if node_type not in known_types:
                    count = int(edge_index[row].max()) + 1 if edge_index.numel() else 0
                    self.node_counts[node_type] = max(count, self.node_counts.get(node_type, 0))

    def _read_attribute(
        self, data: Any, parameter: str, name: str | None, *levels: AttributeLevel
    ) -> list[dict[Any, Any]]:
        """Return, for each level, the attribute `name` by key. It must have one of `levels`."""
        if name is None:
            return [{} for _ in levels]
        if is_remote_data(data):
            values = self._read_remote_attribute(data[0], name)
            # Without types, only its name tells the level of an attribute. This is PyG's rule.
            is_node_attribute = {
                key: name == "time" if key is None else isinstance(key, str) for key in values
            }
            by_level = [
                {key: values[key] for key in values if is_node_attribute[key] == (level == "node")}
                for level in levels
            ]
        else:
            values = {store._key: store[name] for store in data.stores if name in store._mapping}
            by_level = [
                {
                    key: store[name]
                    for key, store in list_stores(data, level).items()
                    if has_level(store, name, level)
                }
                for level in levels
            ]
        # Sampling a type without its times would reveal the future.
        misshaped = [key for key in values if not any(key in found for found in by_level)]
        if self.is_hetero and None in misshaped:
            misshaped.remove(None)
        if misshaped or not any(by_level):
            shapes = [tuple(np.shape(values[key])) for key in misshaped]
            problem = f"has shape {shapes[0]}" if shapes else "is no attribute of `data`"
            raise BadValueError(
                f"`{parameter}` is {name!r}, which {problem}; it needs a row for each "
                + " or ".join(levels)
            )
        return by_level

    @staticmethod
    def _read_remote_attribute(features: FeatureStore, name: str) -> dict[Any, Any]:
        attributes = features.get_all_tensor_attrs()
        attributes = [copy.copy(item) for item in attributes if item.attr_name == name]
        for attribute in attributes:
            attribute.index = None
        keys = (attribute.group_name for attribute in attributes)
        return dict(zip(keys, features.multi_get_tensor(attributes), strict=True))

    def transpose_edges(self) -> None:
        """Reverse every edge and relation, so that out-edges are sampled."""
        self.edge_indices = {key: edges.flip(0) for key, edges in self.edge_indices.items()}
        for by_relation in (self.edge_indices, self.edge_times, self.weights):
            items = list(by_relation.items())
            by_relation.clear()
            by_relation.update((transpose_relation(key), value) for key, value in items)

    def get_graph(
        self, reverse: Mapping[Relation, Relation], target_relation: Relation | None
    ) -> Graph | HeteroGraph:
        """Return a graph, which is built on first use.

        Args:
            reverse: The `reverse` of a `HeteroGraph`.
            target_relation: A relation that the graph must have. It is empty if `data` lacks it.
        """
        added_relation = None if target_relation in self.edge_indices else target_relation
        key = tuple(reverse.items()), added_relation
        if key not in self._graphs:
            edge_count = sum(edges.shape[1] for edges in self.edge_indices.values())
            with suspend_host_cache(edge_count if self.device.type == "cpu" else 0):
                self._graphs[key] = self._build_graph(reverse, added_relation)
            if self.device.type == "cuda":
                # Both pools now cache scratch arrays of the graph's size, which no batch needs.
                empty_cache()
                torch.cuda.empty_cache()
        return self._graphs[key]

    def _build_graph(
        self, reverse: Mapping[Relation, Relation], added_relation: Any
    ) -> Graph | HeteroGraph:
        def move_array(array: torch.Tensor) -> torch.Tensor:
            return array.to(self.device) if array.is_cuda else array

        def to_argument(by_key: Mapping[Any, torch.Tensor]) -> Any:
            moved = {key: move_array(array) for key, array in by_key.items()}
            return moved if self.is_hetero else moved.get(None)

        edge_indices = dict(self.edge_indices)
        if added_relation is not None:
            edge_indices[added_relation] = torch.empty((2, 0), dtype=torch.long)
        id_dtype = torch.int32 if sum(self.node_counts.values()) < _INT32_LIMIT else torch.int64

        def split_edges(edge_index: torch.Tensor) -> Any:
            return tuple(move_array(_cast_edge_index(edge_index, id_dtype)))

        attributes = {
            "weights": to_argument(self.weights),
            "times": to_argument(self.edge_times),
            "node_times": to_argument(self.node_times),
        }
        pyg_names = {
            "src": "data.edge_index[0]",
            "dst": "data.edge_index[1]",
            "edges": "edge_index",
            "weights": f"data.{self._weight_attr}",
        }
        graph: Graph | HeteroGraph
        with rename_parameters(pyg_names):
            if self.is_hetero:
                edges = {key: split_edges(edge_index) for key, edge_index in edge_indices.items()}
                graph = HeteroGraph(edges, self.node_counts, reverse=dict(reverse), **attributes)
            elif csc := _compress_sorted_edges(edge_indices[None], self.node_counts[None]):
                is_on_cpu = self.device.type == "cpu" and csc[1].is_cpu
                indptr, indices = (ids.numpy() if is_on_cpu else move_array(ids) for ids in csc)
                graph = Graph(indptr, indices, copy=not is_on_cpu, **attributes)
            else:
                src, dst = split_edges(edge_indices[None])
                graph = Graph.from_edges(src, dst, self.node_counts[None], **attributes)
        return graph.pin() if self.device.type == "cuda" and graph.device == "cpu" else graph

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_graphs": {}}
