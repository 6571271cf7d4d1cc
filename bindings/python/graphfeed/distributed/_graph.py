"""`ShardedGraph`: a graph whose rows are divided among the ranks."""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn, TypedDict, TypeVar, cast

import numpy as np
import torch.distributed as dist

from .._arguments import convert_by_type, generate_random_seed
from .._arrays import as_node_values, as_numeric_array, check_node_order, to_builtin
from .._frameworks import NUMPY_CONTEXT, ArrayContext, infer_context
from .._native import call_function, lookup_function
from ..dataset import open_id_map
from ..errors import BadTypeError, BadValueError
from ..hetero import convert_relations, count_edges_by_relation
from ..sampling import BaseGraph
from ..typing import ArrayLike, ByType, Pairs, Relation
from ._channel import Channel
from ._collectives import get_group_timeout, run_on_all_ranks

_FROM_EDGES = lookup_function("sharding._CAPI_FromEdges")
_FROM_RELATIONS = lookup_function("sharding._CAPI_FromRelations")
_FROM_DATASET = lookup_function("sharding._CAPI_FromDataset")
_WITH_TRANSPORT = lookup_function("sharding._CAPI_WithTransport")
_REPORT_ERROR = lookup_function("sharding._CAPI_ReportError")
_DESCRIBE_SHARD = lookup_function("sharding._CAPI_Describe")

_NO_IDS = np.empty(0, np.int32)

_Method = TypeVar("_Method", bound=Callable[..., Any])


class ShardStatistics(TypedDict):
    """This rank's part of a `ShardedGraph`, and its traffic.

    Attributes:
        node_count, edge_count: The nodes that the rank owns, and their in-edges.
        byte_count: The size of its arrays, without the indexes that are built on first use.
        collective_count: The all-to-alls so far, including those of the construction.
        message_count: The non-empty parts of them that this rank sent to another.
        sent_bytes: The total size of those parts.
    """

    node_count: int
    edge_count: int
    byte_count: int
    collective_count: int
    message_count: int
    sent_bytes: int


def _create_channel(group: dist.ProcessGroup | None, timeout: float | None) -> Channel:
    def validate_timeout() -> int:
        seconds = to_builtin(timeout)
        if seconds is not None and not (
            isinstance(seconds, (int, float)) and 0 < seconds < math.inf
        ):
            raise BadValueError(f"timeout is {timeout!r}; it must be a positive number of seconds")
        return generate_random_seed()

    if not dist.is_initialized():
        raise BadValueError("a ShardedGraph needs torch.distributed; call init_process_group first")
    name = f"{run_on_all_ranks(validate_timeout, group)[0]:x}"
    seconds = get_group_timeout(group) if timeout is None else float(timeout)
    return Channel(name, dist.get_rank(group), dist.get_world_size(group), seconds)


def _get_shard_options(channel: Channel, node_ranks: Any = None) -> dict[str, Any]:
    return {"rank": channel.rank, "world_size": channel.world_size, "node_ranks": node_ranks}


@contextmanager
def _report_errors(channel: Channel) -> Iterator[None]:
    """Make the other ranks fail too if this one fails before its call reaches `channel`."""
    collective_count = channel.collective_count
    try:
        yield
    except Exception as error:
        if channel.collective_count == collective_count:
            options = _get_shard_options(channel)
            call_function(_REPORT_ERROR, channel.exchange_words, options, str(error))
        raise


def _make_collective(method: _Method) -> _Method:
    @functools.wraps(method)
    def call_method(self: ShardedGraph, *args: Any, **kwargs: Any) -> Any:
        if self._process_id != os.getpid():
            raise BadValueError("a ShardedGraph cannot be used in a forked process")
        with self._lock, _report_errors(self._channel):
            return method(self, *args, **kwargs)

    return cast(_Method, call_method)


class ShardedGraph(BaseGraph[Any]):
    """A graph whose nodes are divided among the ranks, each of which stores its nodes' in-edges.

    Every call is collective: all ranks make it, each with its own arguments. A result has the same
    bytes as that of a `Graph` or `HeteroGraph` of all ranks' edges. If a call fails on one rank,
    the others raise `ExecutionError`. `NodeLoader` and `LinkLoader` take it in place of a graph.
    """

    __slots__ = ("_channel", "_lock", "_process_id")

    _channel: Channel
    _lock: threading.Lock
    _process_id: int

    def __init__(self) -> None:
        raise BadTypeError("create a ShardedGraph with from_edges, from_relations or from_dataset")

    @classmethod
    def _from_handle(cls, handle: Any, context: ArrayContext, channel: Channel) -> ShardedGraph:
        graph = cls.__new__(cls)._init_from_handle(handle, context)
        graph._channel, graph._lock, graph._process_id = channel, threading.Lock(), os.getpid()
        return graph

    @classmethod
    def from_edges(
        cls,
        src: ArrayLike,
        dst: ArrayLike,
        num_nodes: int,
        *,
        weights: ArrayLike | None = None,
        times: ArrayLike | None = None,
        node_times: ArrayLike | None = None,
        node_ranks: ArrayLike | None = None,
        group: dist.ProcessGroup | None = None,
        timeout: float | None = None,
    ) -> ShardedGraph:
        """Build a graph from each rank's part of an edge list.

        Args:
            src, dst: This rank's edges, which may be any part of the graph, or empty. Edge IDs
                count through the edges of rank 0, then those of rank 1, and so on.
            num_nodes: The node count of the whole graph.
            weights, times: As in `Graph.from_edges`, for this rank's edges.
            node_times: As in `Graph.from_edges`. Every rank passes those of all nodes.
            node_ranks: The rank that stores each node's in-edges, the same on every rank. By
                default, the ranks get about equally many nodes plus edges.
            group: The process group. None is the default group.
            timeout: The seconds after which a wait for an unresponsive rank fails. None is the
                timeout of `group`.

        Returns:
            The graph, in host memory.

        Raises:
            BadValueError, BadTypeError, OutOfRangeError: As for `Graph.from_edges`, or the ranks
                disagree about the graph.
            ExecutionError: Another rank failed.
        """
        channel = _create_channel(group, timeout)
        with _report_errors(channel):
            context = infer_context((src, dst, weights, times, node_times, node_ranks))
            check_node_order(node_times, "node_times")
            attributes = {"weights": weights, "times": times, "node_times": node_times}
            handle = context.call_function(
                _FROM_EDGES,
                as_numeric_array(src, "src"),
                as_numeric_array(dst, "dst"),
                to_builtin(num_nodes),
                channel.exchange_words,
                _get_shard_options(channel, as_node_values(node_ranks, "node_ranks")),
                {name: as_numeric_array(array, name) for name, array in attributes.items()},
            )
        return cls._from_handle(handle, context, channel)

    @classmethod
    def from_relations(
        cls,
        edges: Mapping[Relation, Pairs],
        num_nodes: Mapping[str, int],
        *,
        reverse: ByType[Relation | str] | None = None,
        weights: ByType[ArrayLike] | None = None,
        times: ByType[ArrayLike] | None = None,
        node_times: Mapping[str, ArrayLike] | None = None,
        node_ranks: Mapping[str, ArrayLike] | None = None,
        group: dist.ProcessGroup | None = None,
        timeout: float | None = None,
    ) -> ShardedGraph:
        """Build a heterogeneous graph from each rank's part of its relations.

        Args:
            edges: This rank's `(src, dst)` of each relation. It may omit relations. Each relation's
                edge IDs count through the ranks in order.
            num_nodes: The node count of every type in the whole graph.
            reverse, weights, times, node_times: As in `HeteroGraph`.
            node_ranks: By node type, as in `from_edges`.
            group, timeout: As in `from_edges`.

        Returns:
            The graph. Its node types and relations are in the order in which the ranks first list
            them.

        Raises:
            BadValueError, BadTypeError, OutOfRangeError: As for `HeteroGraph`, or the ranks
                disagree about the graph.
            ExecutionError: Another rank failed.
        """

        def list_keys() -> list[list[Any]]:
            for name, value in [("edges", edges), ("num_nodes", num_nodes)]:
                if not isinstance(value, Mapping):
                    raise BadTypeError(f"{name} must be a dict by type, got {type(value).__name__}")
            return [list(edges), list(num_nodes)]

        channel = _create_channel(group, timeout)
        relation_keys, node_types = (
            dict.fromkeys(key for keys in keys_by_rank for key in keys)
            for keys_by_rank in zip(*run_on_all_ranks(list_keys, group), strict=True)
        )
        with _report_errors(channel):
            relations, options, context = convert_relations(
                {key: edges.get(key, (_NO_IDS, _NO_IDS)) for key in relation_keys},
                {name: num_nodes[name] for name in node_types if name in num_nodes},
                reverse=reverse,
                weights=weights,
                times=times,
                node_times=node_times,
            )
            shard_options = _get_shard_options(channel, _convert_node_ranks(node_ranks))
            handle = context.call_function(
                _FROM_RELATIONS, relations, channel.exchange_words, shard_options, options
            )
        return cls._from_handle(handle, context, channel)

    @classmethod
    def from_dataset(
        cls,
        path: str | os.PathLike[str],
        *,
        node_ranks: ArrayLike | Mapping[str, ArrayLike] | None = None,
        group: dist.ProcessGroup | None = None,
        timeout: float | None = None,
    ) -> ShardedGraph:
        """Load the graph of a stored dataset. Each rank reads and verifies a part of the edges.

        Args:
            path: A directory from `save_dataset`, which has the same contents on every rank.
            node_ranks, group, timeout: As in `from_edges`.

        Returns:
            The graph, with its stored edge IDs, weights, times, types and `id_map`.

        Raises:
            BadValueError: The dataset is missing or corrupt, or differs among the ranks.
            ExecutionError: Another rank failed.
        """
        channel = _create_channel(group, timeout)
        with _report_errors(channel):
            options = _get_shard_options(channel, _convert_node_ranks(node_ranks))
            id_map = open_id_map(path)
            handle = call_function(_FROM_DATASET, os.fspath(path), channel.exchange_words, options)
        graph = cls._from_handle(handle, NUMPY_CONTEXT, channel)
        graph.id_map = id_map
        return graph

    sample = _make_collective(BaseGraph.sample)
    sample_neighbors = _make_collective(BaseGraph.sample_neighbors)
    subgraph = _make_collective(BaseGraph.subgraph)
    sample_negatives = _make_collective(BaseGraph.sample_negatives)

    def _refuse_export(self) -> NoReturn:
        """Raise `BadTypeError`, because no rank has all edges."""
        raise BadTypeError("a sharded graph cannot list its edges, since no rank has them all")

    to_edges = get_edge_weights = get_edge_times = _refuse_export

    @property
    def num_nodes(self) -> Any:
        """The node count of the whole graph, or a dict of them by node type."""
        counts = self._metadata["num_nodes"]
        return counts if self._relations is None else dict(counts)

    @property
    def num_edges(self) -> Any:
        """The edge count of the whole graph, or a dict of them by relation."""
        if self._relations is None:
            return self._metadata["num_edges"]
        return count_edges_by_relation(self._metadata)

    def get_statistics(self) -> ShardStatistics:
        """Report this rank's memory and traffic. This call is not collective.

        Returns:
            The statistics. The traffic omits that of loaders.
        """
        sizes, channel = call_function(_DESCRIBE_SHARD, self._handle), self._channel
        return ShardStatistics(
            node_count=sizes["node_count"],
            edge_count=sizes["edge_count"],
            byte_count=sizes["byte_count"],
            collective_count=channel.collective_count,
            message_count=channel.message_count,
            sent_bytes=channel.sent_bytes,
        )

    @contextmanager
    def _connect_loader(self) -> Iterator[ShardedGraph]:
        """Yield this graph with a channel of its own, for a loader that is being created."""
        channel = self._channel.create_child()
        handle = call_function(_WITH_TRANSPORT, self._handle, channel.exchange_words)
        with _report_errors(channel):
            yield self._from_handle(handle, self._context, channel)

    def __copy__(self) -> ShardedGraph:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        raise BadTypeError("a ShardedGraph cannot be pickled; create it on every rank")


def _convert_node_ranks(node_ranks: Any) -> Any:
    return convert_by_type(node_ranks, "node_ranks", as_numeric_array, [])
