"""Data loaders that shuffle, sample and gather mini-batches on background threads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from ._arguments import convert_by_type, convert_pairs, select_target_type
from ._arrays import as_ids_or_mask, as_node_values, check_node_order, to_builtin
from ._base_loader import Loader, LoaderTargets, Timings, connect_sharded_graph
from ._loaded_batch import LoadedBatch
from ._native import lookup_function
from ._padded_batch import PaddedBatch, PaddedHop
from ._sampling_options import (
    BatchOptions,
    check_option_names,
    expand_signature,
    get_option_defaults,
)
from ._tables import SupportsPeerGather, is_sharded_table
from .errors import BadTypeError
from .feature_table import FeatureTable
from .sampling import BaseGraph
from .typing import ArrayLike, ByType, DeviceLike, Fanouts, Pairs

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "LinkLoader",
    "LoadedBatch",
    "Loader",
    "NodeLoader",
    "PaddedBatch",
    "PaddedHop",
    "Timings",
]

_CREATE_NODE_LOADER = lookup_function("loader._CAPI_CreateNodeLoader")
_CREATE_LINK_LOADER = lookup_function("loader._CAPI_CreateLinkLoader")

#: A loader's table: in pageable, pinned or GPU memory, and for a `HeteroGraph` a dict by type.
TableLike: TypeAlias = ArrayLike | FeatureTable | ByType[ArrayLike | FeatureTable]


class NodeLoader(Loader):
    """Loads mini-batches around seed nodes, for node classification and regression.

    Each iteration runs the next epoch, and yields `LoadedBatch`es. The seeds of a batch are
    `batch.nodes[batch.seed_index]`. During an epoch, a NumPy table is read-only except through
    `scatter`. A torch table that requires a gradient receives it.

    Args:
        graph: A `Graph`, a `HeteroGraph` or a `ShardedGraph`.
        seeds: Node IDs or a boolean mask. For a `HeteroGraph`, a dict with one node type.
        fanouts: As in `Graph.sample`.
        batch_size: The number of targets in a batch, on each rank.
        features: Tables by name, each with a row for each node. For a `Graph`, a table may be a
            `ShardedTable`.
        edge_features: Tables by name, each with a row for each original edge ID.
        labels: A table with a row for each node.
        shuffle: Whether each epoch visits the targets in a new random order.
        drop_last: Whether to drop a last batch that is smaller than `batch_size`.
        seed: The random seed. Together with the epoch, it determines every batch on every device.
            None takes one from the operating system.
        device: The device of the batches. By default, it is the GPU that holds an input, or else
            the CPU. An integer is a GPU index.
        prefetch: The number of batches to prepare in advance. None means 3, or 4 if the graph and
            all tables are on the GPU. On the CPU, it then grows to give each thread a batch, within
            2 GiB, once the loop waits for the loader.
        rank, world_size: Select this process's partition of the targets explicitly.
        distributed: True partitions the targets by the detected rank and world size, and False
            loads all of them. With several ranks, either this or `world_size` is required.
        edge_list: Whether batches also have `edge_index` and `edge_ids`, which list the edges of
            all hops in COO format.
        static_shapes: Whether to yield `PaddedBatch`es, whose arrays have the same shapes in every
            batch, as `graphfeed.torch.capture_step` and `jax.jit` need.
        replace, weighted, method, expand, window, temporal, exclude_edges: As in `Graph.sample`.
        subgraph_type, disjoint: As in `Graph.sample`.
        seed_times: An integer time for each target, with the meaning that it has in `Graph.sample`.

    Raises:
        BadValueError: An option is invalid, or a table does not match the graph.
        BadTypeError: An argument has an invalid type or dtype.
        OutOfRangeError: A seed is not a node of the graph.

    Example:
        >>> import graphfeed as gf
        >>> import numpy as np
        >>> graph = gf.Graph.from_edges(src=[1, 2, 3], dst=[0, 0, 2])
        >>> tables = {"x": np.array([0.0, 0.1, 0.2, 0.3])}
        >>> loader = gf.NodeLoader(graph, [0], [-1], features=tables)
        >>> [batch.features["x"].tolist() for batch in loader]
        [[0.0, 0.1, 0.2]]
    """

    @connect_sharded_graph
    @expand_signature(BatchOptions)
    def __init__(
        self,
        graph: BaseGraph[Any],
        seeds: ArrayLike | ByType[ArrayLike],
        fanouts: Fanouts,
        *,
        batch_size: int = 1024,
        features: Mapping[str, TableLike | SupportsPeerGather] | None = None,
        edge_features: Mapping[str, TableLike | SupportsPeerGather] | None = None,
        labels: TableLike | SupportsPeerGather | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int | None = 0,
        device: DeviceLike | int | None = None,
        prefetch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        distributed: bool | None = None,
        edge_list: bool = False,
        static_shapes: bool = False,
        **sampling_options: Unpack[BatchOptions],
    ) -> None:
        options = _select_common_options(locals())
        context_inputs: list[Any] = []
        ids = convert_by_type(seeds, "seeds", as_ids_or_mask, context_inputs)
        select_target_type(options, ids)
        check_node_order(options["labels"], "labels")
        targets = LoaderTargets(_CREATE_NODE_LOADER, ids, context_inputs)
        super().__init__(graph, targets, fanouts, options)


#: The keyword-only parameters of `NodeLoader`, all of which `LinkLoader` has too.
_COMMON_OPTION_NAMES = tuple(vars(NodeLoader.__init__)["__wrapped__"].__kwdefaults__)


def _select_common_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that both loaders have, from a constructor's `locals()`."""
    sampling_options = arguments["sampling_options"]
    check_option_names(sampling_options, BatchOptions, type(arguments["self"]).__name__)
    options = {name: arguments[name] for name in _COMMON_OPTION_NAMES}
    return {**options, **get_option_defaults(BatchOptions), **sampling_options}


class LinkLoader(Loader):
    """Loads mini-batches around node pairs, with negatives, for link prediction.

    Each iteration runs the next epoch, and yields `LoadedBatch`es. By default, the edges between a
    batch's pairs and their reverses are excluded from that batch, so that labels do not leak.

    Args:
        graph: A `Graph`, a `HeteroGraph` or a `ShardedGraph`.
        pairs: The target pairs. For a `HeteroGraph`, a dict with one relation.
        fanouts: As in `Graph.sample`.
        negatives: The number of negative destinations for each pair.
        strict: Whether to reject negatives that are self-loops, edges of the graph or any of
            `pairs`, each in both directions.
        negative_weights: A weight for each node of the destination type, in proportion to which
            it is sampled as a negative. By default, the weights are equal.
        exclude: True excludes every edge between a pair of the batch: on a `HeteroGraph`, from the
            pairs' relation, its declared reverse, and any relation that holds many of the pairs.
            False excludes none. None acts as True, except with `seed_times` on edges that have
            times. The time cutoff then hides the target edge, and the pair's earlier edges remain.
        labels: A table with a row for each pair.
        seed_times: An integer time for each pair. A pair and its negatives share one tree.
        batch_size, features, edge_features, shuffle, drop_last, seed, device: As in `NodeLoader`.
        prefetch, rank, world_size, distributed, edge_list, static_shapes: As in `NodeLoader`.
        replace, weighted, method, expand, window, temporal, exclude_edges: As in `Graph.sample`.
        subgraph_type, disjoint: As in `Graph.sample`.

    Raises:
        BadValueError: An option is invalid, a source has no valid strict negative, or batches of
            64 or more pairs would each exclude over half of the graph's edges.
        BadTypeError: An argument has an invalid type or dtype.
        OutOfRangeError: An endpoint is not a node of the graph.

    Example:
        >>> import graphfeed as gf
        >>> graph = gf.Graph.from_edges(src=[1, 2, 3], dst=[0, 0, 2])
        >>> (batch,) = gf.LinkLoader(graph, ([2], [0]), [-1], negatives=0)
        >>> batch.nodes[batch.src].tolist(), batch.nodes[batch.dst].tolist()
        ([2], [0])
        >>> sorted(batch.hops[0].original_edge_ids.tolist())  # Edge 1 is the target.
        [0, 2]
    """

    @connect_sharded_graph
    @expand_signature(BatchOptions)
    def __init__(
        self,
        graph: BaseGraph[Any],
        pairs: Pairs | ByType[Pairs],
        fanouts: Fanouts,
        *,
        negatives: int = 1,
        strict: bool = True,
        negative_weights: ArrayLike | None = None,
        exclude: bool | None = None,
        batch_size: int = 1024,
        features: Mapping[str, TableLike | SupportsPeerGather] | None = None,
        edge_features: Mapping[str, TableLike | SupportsPeerGather] | None = None,
        labels: TableLike | SupportsPeerGather | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int | None = 0,
        device: DeviceLike | int | None = None,
        prefetch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        distributed: bool | None = None,
        edge_list: bool = False,
        static_shapes: bool = False,
        **sampling_options: Unpack[BatchOptions],
    ) -> None:
        options = _select_common_options(locals())
        context_inputs: list[Any] = []
        ids = convert_by_type(pairs, "pairs", convert_pairs, context_inputs)
        select_target_type(options, ids)
        compares_times = options["seed_times"] is not None and exclude is None
        if compares_times and is_sharded_table(options["labels"]):
            raise BadTypeError(
                "labels is a ShardedTable, but with seed_times the loader reads every label to "
                "choose the exclusion; pass an array with a label for each pair, or set `exclude`"
            )
        link_options = {
            "negatives": to_builtin(negatives),
            "strict": strict,
            "negative_weights": as_node_values(negative_weights, "negative_weights"),
            "exclude": exclude,
        }
        context_inputs.append(negative_weights)
        targets = LoaderTargets(_CREATE_LINK_LOADER, ids, context_inputs, (link_options,))
        super().__init__(graph, targets, fanouts, options)
