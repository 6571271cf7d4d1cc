"""Recovers a graph's edges and their attributes in ascending order of edge ID, as NumPy arrays."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ._native import call_function, lookup_function

_GET_RELATIONS = lookup_function("graph._CAPI_Relations")

#: "edges" stands for the tuple `(src, dst)`.
EdgeField = Literal["edges", "weights", "times"]


def _order_by_edge_id(metadata: dict[str, Any], values: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of `values`, which are in CSC order."""
    if metadata["edge_ids"] is None:
        return values.copy()
    edge_ids = metadata["edge_ids"].numpy()
    if not metadata["numbered"]:
        return values[np.argsort(edge_ids, kind="stable")]
    ordered = np.empty_like(values)
    ordered[edge_ids] = values
    return ordered


def export_edge_field(graph: Any, field: EdgeField) -> Any:
    """Return the field of a `Graph`, or a dict by relation for a `HeteroGraph`; None if absent."""
    metadata = graph._metadata
    if field != "edges" and metadata[field] is None:
        return None
    if metadata["relations"] is not None:
        relations, _ = call_function(_GET_RELATIONS, graph._handle)
        return {
            tuple(relation["names"]): tuple(values) if field == "edges" else values
            for relation in relations
            if (values := relation[field]) is not None
        }
    if field != "edges":
        return _order_by_edge_id(metadata, metadata[field].numpy())
    src, degrees = metadata["indices"].numpy(), np.diff(metadata["indptr"].numpy())
    dst = np.repeat(np.arange(len(degrees), dtype=src.dtype), degrees)
    return _order_by_edge_id(metadata, src), _order_by_edge_id(metadata, dst)
