"""Lists the stores of a PyG `Data` or `HeteroData`, and classifies their attributes.

A store is PyG's container for the attributes of one node type or relation, which is its key. A
`Data` has one store for both nodes and edges, with the key None.
"""

from __future__ import annotations

from typing import Any, Literal

import torch
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.data.storage import N_KEYS

from ..errors import BadTypeError
from ..nn.embedding import Embedding
from ..tensor import BaseArray
from ._adjacency import MATRIX_NAMES, find_adjacency_name

#: Whether an attribute has a row for each node or for each edge.
AttributeLevel = Literal["node", "edge"]

_STRUCTURE_NAMES = frozenset(("num_nodes", "edge_index", *MATRIX_NAMES))


def is_remote_data(data: Any) -> bool:
    """Return whether `data` is a feature store and a graph store. Raise if it is no PyG graph."""
    if isinstance(data, (Data, HeteroData)):
        return False
    is_pair = isinstance(data, (list, tuple)) and len(data) == 2
    if not (is_pair and isinstance(data[0], FeatureStore) and isinstance(data[1], GraphStore)):
        raise BadTypeError(
            "`data` must be a Data, a HeteroData or (FeatureStore, GraphStore), "
            f"got {type(data).__name__}"
        )
    return True


def list_stores(data: Data | HeteroData, level: AttributeLevel) -> dict[Any, Any]:
    """Return the node stores or the edge stores by key."""
    if not isinstance(data, HeteroData):
        return {None: data._store}
    return dict(data.node_items() if level == "node" else data.edge_items())


def format_store_path(key: Any) -> str:
    return "data" if key is None else f"data[{key!r}]"


def count_table_rows(value: Any) -> int | None:
    """Return the row count of one of graphfeed's tables, which PyG does not know, or else None."""
    if isinstance(value, BaseArray):
        return value.shape[0] if value.shape else None
    return int(value.num_embeddings) if isinstance(value, Embedding) else None


def _find_implied_node_count(store: Any) -> int | None:
    """Return a node count that PyG's store misses: a `Data` subclass's, or a graphfeed table's."""
    data = store._parent() if store._key is None else None
    if isinstance(data, Data) and type(data).num_nodes is not Data.num_nodes:
        return data.num_nodes  # type: ignore[no-any-return]
    if "num_nodes" in store._mapping or isinstance(store._key, tuple):
        return None
    # As in PyG, the first array with one of its standard names decides, or else with "node".
    names = [name for name in store._mapping if name in N_KEYS]
    names += [name for name in store._mapping if "node" in str(name)]
    for name in names:
        value = store._mapping[name]
        if hasattr(value, "shape") or isinstance(value, Embedding):
            return count_table_rows(value)
    return None


def count_nodes(store: Any) -> int | None:
    """Return PyG's `num_nodes` of a node store, for which graphfeed's tables count as tensors."""
    row_count = _find_implied_node_count(store)
    return store.num_nodes if row_count is None else row_count


def has_level(store: Any, name: Any, level: AttributeLevel) -> bool:
    """Return whether `store` has an attribute `name` with a row for each node, or for each edge."""
    if name in _STRUCTURE_NAMES or name not in store._mapping:
        return False
    value, has_edges = store[name], bool(find_adjacency_name(store))
    row_count = count_table_rows(value)
    if row_count is None and _find_implied_node_count(store) is None:
        if level == "node":
            return bool(store.is_node_attr(name))
        return bool(has_edges and store.is_edge_attr(name) and not store.is_node_attr(name))
    # PyG would not recognize the attribute, or would compare it with a wrong node count.
    if isinstance(value, (list, tuple)):
        row_count = len(value)
    elif row_count is None and getattr(value, "ndim", None):
        row_count = value.shape[store._parent().__cat_dim__(name, value, store)]
    is_node_row = not isinstance(store._key, tuple) and row_count == count_nodes(store)
    is_edge_row = has_edges and row_count == store.num_edges
    if is_node_row and is_edge_row:
        return (level == "edge") == ("edge" in name)
    return bool(is_node_row if level == "node" else is_edge_row)


def list_gpus(data: Any) -> list[torch.device]:
    """Return the distinct GPUs that hold attributes of `data`, in the order of the attributes."""
    if is_remote_data(data):
        return []
    values = (value for store in data.stores for value in store._mapping.values())
    # `device` is a method of a `torch_sparse.SparseTensor`, and a string of graphfeed's tables.
    devices = (getattr(value, "device", None) for value in values)
    names = dict.fromkeys(str(device() if callable(device) else device) for device in devices)
    return [torch.device(name) for name in names if name.startswith("cuda")]
