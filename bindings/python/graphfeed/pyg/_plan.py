"""Binds a sampler to a list of targets, and names the parts of the library's COO batches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.utils.data import get_worker_info
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import SubgraphType

from .. import config
from .._frameworks import NUMPY_CONTEXT, ArrayContext, infer_context
from .._native import call_function, lookup_function
from ..graph import Graph
from ..hetero import HeteroGraph
from ._topology import transpose_relation

_CREATE_COO_LOADER = lookup_function("loader.coo._CAPI_Create")
_LOAD_BATCH = lookup_function("loader.coo._CAPI_Load")
_DESCRIBE_LOADER = lookup_function("loader._CAPI_Describe")
_WITH_TABLES = lookup_function("loader._CAPI_WithTables")


class SamplerSettings(NamedTuple):
    """The attributes of a `NeighborSampler` that a program may assign after its construction."""

    num_neighbors: Any
    replace: bool
    subgraph_type: Any
    disjoint: bool
    temporal_strategy: str
    keep_orig_edges: bool


class SamplingSetup(NamedTuple):
    """A graph and the library's options for one `SamplerSettings`."""

    graph: Graph | HeteroGraph
    fanouts: Any
    options: dict[str, Any]
    layout: BatchLayout


class TargetField(NamedTuple):
    """An attribute of a batch that describes its targets."""

    store_key: Any
    name: str
    #: Its index in PyG's `metadata` tuple, or None if the batch must not have the attribute.
    metadata_index: int | None


@functools.cache
def get_array_context(device: torch.device) -> ArrayContext:
    """Return the context of calls for `device`.

    Host results are NumPy arrays, because `torch.from_numpy` is the fastest way to a tensor.
    """
    if device.type == "cpu":
        return NUMPY_CONTEXT
    return infer_context((torch.empty(0, device=device),))


def select_rows(column: torch.Tensor | None, indices: torch.Tensor) -> torch.Tensor | None:
    return None if column is None else column.index_select(0, indices)


class BatchLayout:
    """The index of each part of a batch in the lists that `loader.coo._CAPI_Load` returns.

    Attributes:
        nodes, trees, edge_index, edge_ids: Indices into the arrays, by node type or relation.
            `trees` is empty unless subgraphs are disjoint. `edge_ids` lacks a relation whose
            edges are merged with their reverses.
        first_link_array: The index of the first array that follows those.
        node_counts, edge_counts: Indices into the counts. Empty unless edges are ordered by hop.
        count_list_length: The length of the list of counts.
        is_transposed: Whether the graph has the reverse of each of the user's edges.
        needs_mirroring: Whether PyG must make the output bidirectional, because the library cannot.
    """

    def __init__(
        self,
        graph: Graph | HeteroGraph,
        relations: Mapping[Any, bool],
        settings: SamplerSettings,
        *,
        is_transposed: bool,
        needs_mirroring: bool,
    ) -> None:
        """`relations` tells for each of the user's relations whether its edges keep their IDs."""
        self.is_hetero = isinstance(graph, HeteroGraph)
        self.is_transposed, self.needs_mirroring = is_transposed, needs_mirroring
        self.keep_orig_edges = settings.keep_orig_edges
        node_types: list[Any] = list(graph.num_nodes) if isinstance(graph, HeteroGraph) else [None]
        graph_relations: list[Any] = (
            [None] if graph._relations is None else list(graph._relations.values())
        )
        first_edge_array = 1 + len(node_types) * (2 if settings.disjoint else 1)
        self.first_link_array = first_edge_array + 2 * len(graph_relations)
        self.count_list_length = len(node_types) + len(graph_relations)

        def index_types(start: int) -> dict[Any, int]:
            return {key: index for index, key in enumerate(node_types, start)}

        def index_relations(start: int) -> dict[Any, int]:
            indexed = enumerate(graph_relations, start)
            return {key: index for index, key in indexed if key in relations}

        self.nodes = index_types(1)
        self.trees = index_types(1 + len(node_types)) if settings.disjoint else {}
        self.edge_index = index_relations(first_edge_array)
        edge_ids = index_relations(first_edge_array + len(graph_relations))
        self.edge_ids = {key: index for key, index in edge_ids.items() if relations[key]}
        has_hops = needs_mirroring or settings.subgraph_type == SubgraphType.directional
        self.node_counts = index_types(0) if has_hops else {}
        self.edge_counts = index_relations(len(node_types)) if has_hops else {}

    def create_sampler_output(
        self, result: Any, convert_array: Callable[[Any], torch.Tensor], metadata: tuple[Any, ...]
    ) -> SamplerOutput | HeteroSamplerOutput:
        """Convert a batch of the library, whose arrays `convert_array` turns into tensors."""
        (arrays, counts), row_axis = result, int(self.is_transposed)
        if not self.is_hetero:
            # Without the dicts below, a batch of one seed takes a quarter less time.
            edges, edge_ids = arrays[self.edge_index[None]], arrays[self.edge_ids[None]]
            node_counts, edge_counts = counts if self.node_counts else (None, None)
            output = SamplerOutput(
                node=convert_array(arrays[self.nodes[None]]),
                row=convert_array(edges[row_axis]),
                col=convert_array(edges[1 - row_axis]),
                edge=convert_array(edge_ids),
                batch=convert_array(arrays[self.trees[None]]) if self.trees else None,
                num_sampled_nodes=node_counts,
                num_sampled_edges=edge_counts,
                metadata=metadata,
            )
        else:
            rows, columns, edge_ids, edge_counts = {}, {}, {}, {}
            for key, index in self.edge_index.items():
                relation, edges = transpose_relation(key) if row_axis else key, arrays[index]
                rows[relation] = convert_array(edges[row_axis])
                columns[relation] = convert_array(edges[1 - row_axis])
                has_ids = key in self.edge_ids
                edge_ids[relation] = convert_array(arrays[self.edge_ids[key]]) if has_ids else None
                if self.edge_counts:
                    edge_counts[relation] = counts[self.edge_counts[key]]
            trees = {key: convert_array(arrays[index]) for key, index in self.trees.items()}
            node_counts = {key: counts[index] for key, index in self.node_counts.items()}
            output = HeteroSamplerOutput(
                node={key: convert_array(arrays[index]) for key, index in self.nodes.items()},
                row=rows,
                col=columns,
                edge=edge_ids,
                batch=trees or None,
                num_sampled_nodes=node_counts or None,
                num_sampled_edges=edge_counts if node_counts else None,
                metadata=metadata,
            )
        return output.to_bidirectional(self.keep_orig_edges) if self.needs_mirroring else output


class SamplingPlan:
    """The library's loader for a list of targets. Subclasses describe nodes or links.

    Attributes:
        layout: The parts of each batch.
        array_count: The number of arrays that precede the rows of tables.
        metadata_length: The length of the result of `create_metadata`.
        target_fields: The attributes that `create_metadata` has values for.
        coo_loader: The library's loader without tables.
    """

    array_count: int
    metadata_length: int
    target_fields: list[TargetField]

    def __init__(
        self, setup: SamplingSetup, device: torch.device, loader: Any, link_layout: dict[str, Any]
    ) -> None:
        self.layout, self.device, self.context = setup.layout, device, get_array_context(device)
        self._loader, self._link_layout = loader, link_layout
        self.coo_loader = call_function(_CREATE_COO_LOADER, loader, link_layout)
        self.convert_array: Callable[[Any], torch.Tensor] = (
            torch.from_numpy if device.type == "cpu" else lambda tensor: tensor
        )

    def create_metadata(self, indices: torch.Tensor, *link_arrays: torch.Tensor) -> tuple[Any, ...]:
        """Return the `metadata` of PyG's sampler output for the targets at `indices`."""
        raise NotImplementedError

    def describe_loader(self, *, reset: bool = False) -> dict[str, Any]:
        """Return the loader's `length`, `warnings` and `timings`."""
        description: dict[str, Any] = call_function(
            _DESCRIBE_LOADER, self._loader, {"reset": reset}
        )
        return description

    def attach_tables(self, tables: dict[str, Any]) -> Any:
        """Return a `coo_loader` whose batches end with the rows of `tables`."""
        loader = self.context.call_function(_WITH_TABLES, self._loader, tables)
        return call_function(_CREATE_COO_LOADER, loader, self._link_layout)

    def call_sampler(self, function: Any, *arguments: Any) -> Any:
        """Call a function of the library that samples a batch on this thread."""
        if get_worker_info() is not None:
            # A `DataLoader` divides the cores among its workers by setting torch's thread count.
            config.set("threads", torch.get_num_threads())
        return self.context.call_function(function, *arguments)

    def load_batch(self, coo_loader: Any, indices: Any, epoch: int, batch_index: int) -> Any:
        """Return the library's batch of the targets at `indices`."""
        options = {"epoch": epoch, "batch": batch_index}
        return self.call_sampler(_LOAD_BATCH, coo_loader, indices, options)

    def convert_result(self, result: Any) -> SamplerOutput | HeteroSamplerOutput:
        """Convert a batch of `coo_loader` to PyG's sampler output."""
        arrays, first_link_array = result[0], self.layout.first_link_array
        target_arrays = map(self.convert_array, (arrays[0], *arrays[first_link_array:]))
        metadata = self.create_metadata(*target_arrays)
        return self.layout.create_sampler_output(result, self.convert_array, metadata)
