"""Heterogeneous graphs: several node types and edge types."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from ._arguments import (
    convert_by_type,
    convert_pairs,
    encode_type_key,
    find_pair_axis,
    order_columns_by_type,
)
from ._arrays import as_node_values, as_numeric_array, to_builtin
from ._frameworks import NUMPY_CONTEXT, ArrayContext, infer_context
from ._native import lookup_function
from .errors import BadTypeError, BadValueError
from .samples import Neighbors
from .sampling import BaseGraph
from .typing import ArrayLike, ByType, Pairs, Relation

_FROM_RELATIONS = lookup_function("graph._CAPI_FromRelations")
_GET_RELATIONS = lookup_function("graph._CAPI_Relations")


def _as_mapping(value: Any, name: str) -> Mapping[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise BadTypeError(f"{name} must be a dict by type, got {type(value).__name__}")
    return value or {}


def _add_edge_attribute(
    relations: list[dict[str, Any]], name: str, arrays: Any, context_inputs: list[Any]
) -> None:
    """Store each of `arrays`, a dict by relation, as the entry `name` of its relation."""
    relations_by_key = defaultdict(list)
    for relation in relations:
        for key in (encode_type_key(relation["names"]), relation["names"][1]):
            relations_by_key[key].append(relation)
    converted = convert_by_type(_as_mapping(arrays, name), name, as_numeric_array, context_inputs)
    for key, array in converted.items():
        matches = relations_by_key[key]
        if len(matches) != 1 or name in matches[0]:
            raise BadValueError(f"{name} names {key!r}, which must be one relation, given once")
        matches[0][name] = array


def convert_relations(
    edges: Any, num_nodes: Any, *, reverse: Any, weights: Any, times: Any, node_times: Any
) -> tuple[list[dict[str, Any]], dict[str, Any], ArrayContext]:
    """Convert the arguments of `HeteroGraph` to the library's relations and options."""
    context_inputs: list[Any] = []
    for key in _as_mapping(edges, "edges"):
        if not isinstance(key, tuple) or len(key) != 3:
            raise BadValueError(
                f"edges has the key {key!r}; expected (source type, name, destination type)"
            )
    convert = functools.partial(convert_pairs, default_axis=find_pair_axis(edges.values()))
    relations: list[dict[str, Any]] = [
        {
            "names": relation,
            "edges": convert_by_type(
                order_columns_by_type(pairs, relation),
                f"edges[{relation!r}]",
                convert,
                context_inputs,
            ),
        }
        for relation, pairs in edges.items()
    ]
    _add_edge_attribute(relations, "weights", weights, context_inputs)
    _add_edge_attribute(relations, "times", times, context_inputs)
    options = {
        "num_nodes": {
            node_type: to_builtin(count)
            for node_type, count in _as_mapping(num_nodes, "num_nodes").items()
        },
        "node_times": convert_by_type(
            _as_mapping(node_times, "node_times"),
            "node_times",
            as_node_values,
            context_inputs,
        ),
    }
    if reverse is not None:
        options["reverse"] = {
            encode_type_key(relation): encode_type_key(reverse_relation)
            for relation, reverse_relation in _as_mapping(reverse, "reverse").items()
        }
    return relations, options, infer_context(context_inputs)


def count_edges_by_relation(metadata: Mapping[str, Any]) -> dict[Relation, int]:
    """`metadata` is a result of `graph._CAPI_Describe`."""
    return {
        tuple(names): metadata["num_edges"][key] for key, names in metadata["relations"].items()
    }


class HeteroGraph(BaseGraph[dict[Relation, Neighbors]]):
    """An immutable directed graph whose nodes and edges have types.

    Node IDs start at 0 for each node type, and edge IDs for each relation. The sampling methods
    take and return dicts by node type or by relation.

    Args:
        edges: The `(src, dst)` arrays of each `(source type, name, destination type)`.
        num_nodes: The node count of each type. By default, it is the largest ID plus 1.
        reverse: Maps a relation to the one that holds the same edges in the opposite direction.
            Exclusion requires it, and `{}` declares that there are none.
        weights: Edge weights by relation. A relation without them is sampled uniformly.
        times: Integer edge times by relation. `seed_times` does not restrict a relation without
            them.
        node_times: Integer node times by node type. An edge then has the time of its source.

    Raises:
        BadValueError: A key is not a relation of the graph, or an array has an invalid shape.
        OutOfRangeError: A node ID is negative, or not below the count of its type.
        BadTypeError: An argument is not a dict, or IDs or times are not integers.

    Example:
        >>> import graphfeed as gf
        >>> buys = ("user", "buys", "item")
        >>> graph = gf.HeteroGraph({buys: ([0, 1, 2], [0, 0, 1])})
        >>> graph.sample({"item": [0]}, [-1]).nodes["user"].tolist()
        [0, 1]
    """

    __slots__ = ()

    def __init__(
        self,
        edges: Mapping[Relation, Pairs],
        num_nodes: Mapping[str, int] | None = None,
        *,
        reverse: ByType[Relation | str] | None = None,
        weights: ByType[ArrayLike] | None = None,
        times: ByType[ArrayLike] | None = None,
        node_times: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        relations, options, context = convert_relations(
            edges, num_nodes, reverse=reverse, weights=weights, times=times, node_times=node_times
        )
        self._init_from_handle(context.call_function(_FROM_RELATIONS, relations, options), context)

    @property
    def num_nodes(self) -> dict[str, int]:
        """The node count of each node type."""
        return dict(self._metadata["num_nodes"])

    @property
    def num_edges(self) -> dict[Relation, int]:
        """The edge count of each relation."""
        return count_edges_by_relation(self._metadata)

    def _reduce_host_graph(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _unpickle_graph, tuple(NUMPY_CONTEXT.call_function(_GET_RELATIONS, self._handle))


def _unpickle_graph(relations: list[Any], options: dict[str, Any]) -> HeteroGraph:
    handle = NUMPY_CONTEXT.call_function(_FROM_RELATIONS, relations, options)
    return HeteroGraph.__new__(HeteroGraph)._init_from_handle(handle, NUMPY_CONTEXT)
