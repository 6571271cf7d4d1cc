"""Builds a `Graph` or a `HeteroGraph` from an `EdgeList`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import BadValueError
from ..graph import Graph
from ..hetero import HeteroGraph
from ..typing import Relation
from .edges import DEFAULT_NODE_TYPE, EdgeList

_DEFAULT_RELATION_NAME = "to"
_REVERSE_PREFIX = "rev_"
_MAX_RELATION_COUNT = 1 << 16

#: By parameter: "src", "dst", and optionally "weights" and "times".
_Arrays = dict[str, NDArray[Any]]


def _swap_endpoints(arrays: _Arrays) -> _Arrays:
    return arrays | {"src": arrays["dst"], "dst": arrays["src"]}


def _append_reverses(arrays: _Arrays) -> _Arrays:
    """A self-loop is its own reverse."""
    has_reverse, reverses = arrays["src"] != arrays["dst"], _swap_endpoints(arrays)
    return {name: np.concatenate([arrays[name], reverses[name][has_reverse]]) for name in arrays}


def _split_by_relation(arrays: _Arrays, names: list[str] | None) -> dict[str, _Arrays]:
    if not names:
        return {_DEFAULT_RELATION_NAME: arrays}
    if len(names) > _MAX_RELATION_COUNT:
        raise BadValueError(
            f"relation has {len(names)} distinct values; the limit is {_MAX_RELATION_COUNT}"
        )
    relations = arrays.pop("relation").astype(np.uint16)
    order, ends = np.argsort(relations, kind="stable"), np.cumsum(np.bincount(relations))
    return {
        name: {parameter: array[rows] for parameter, array in arrays.items()}
        for name, rows in zip(names, np.split(order, ends[:-1]), strict=True)
    }


def _build_hetero_graph(edges: EdgeList, reverse: Any) -> HeteroGraph:
    src_type, dst_type = edges.node_types or (DEFAULT_NODE_TYPE, DEFAULT_NODE_TYPE)
    relations: dict[Relation, _Arrays] = {}
    added_reverses = {}
    for name, arrays in _split_by_relation(edges.arrays, edges.relation_names).items():
        relation = src_type, name, dst_type
        relations[relation] = arrays
        if edges.is_undirected and src_type == dst_type:
            relations[relation], added_reverses[relation] = _append_reverses(arrays), relation
        elif edges.is_undirected:
            added_reverses[relation] = dst_type, _REVERSE_PREFIX + name, src_type
            relations[added_reverses[relation]] = _swap_endpoints(arrays)
    # Within one node type, only the user knows whether a relation is the reverse of another.
    if reverse is None and (edges.is_undirected or src_type != dst_type):
        reverse = added_reverses
    weights, times = (
        {relation: arrays[name] for relation, arrays in relations.items() if name in arrays}
        for name in ("weights", "times")
    )
    graph = HeteroGraph(
        {relation: (arrays["src"], arrays["dst"]) for relation, arrays in relations.items()},
        {node_type: len(id_map) for node_type, id_map in edges.id_maps.items()},
        reverse=reverse,
        weights=weights,
        times=times,
    )
    graph.id_map = edges.id_maps
    return graph


def build_graph(edges: EdgeList, reverse: Any) -> Graph | HeteroGraph:
    is_typed = edges.node_types is not None or edges.relation_names is not None
    if reverse is not None and (edges.is_undirected or not is_typed):
        raise BadValueError("reverse applies only to a directed graph with relations or node types")
    if is_typed:
        return _build_hetero_graph(edges, reverse)
    if edges.is_undirected:
        edges.arrays = _append_reverses(edges.arrays)
    arrays, id_map = edges.arrays, edges.id_maps[DEFAULT_NODE_TYPE]
    graph = Graph.from_edges(
        arrays["src"], arrays["dst"], len(id_map), arrays.get("weights"), arrays.get("times")
    )
    graph.id_map = id_map
    return graph
