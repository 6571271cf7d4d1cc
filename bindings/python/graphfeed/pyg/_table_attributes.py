"""Makes PyG's stores treat graphfeed's tables as node or edge attributes.

PyG takes a value of an unknown class for a graph-level attribute. `subgraph`, `sort` and the
transforms would then reorder the nodes or the edges, and leave the table's rows as they are.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable
from typing import Any

from torch_geometric.data import HeteroData
from torch_geometric.data.storage import EdgeStorage, GlobalStorage, NodeStorage
from torch_geometric.transforms import ToUndirected

from ..errors import BadTypeError
from ..nn.embedding import Embedding
from ._stores import AttributeLevel, count_table_rows, has_level


def _patch_level_method(store_class: Any, level: AttributeLevel) -> None:
    method_name = f"is_{level}_attr"
    pyg_method = getattr(store_class, method_name)

    @functools.wraps(pyg_method)
    def has_attribute_level(store: Any, key: str) -> Any:
        if count_table_rows(store._mapping.get(key)) is None:
            return pyg_method(store, key)
        return has_level(store, key, level)

    setattr(store_class, method_name, has_attribute_level)


def _patch_width_property(store_class: Any, level: AttributeLevel, attribute_name: str) -> None:
    property_name = f"num_{level}_features"
    pyg_property = getattr(store_class, property_name)

    def count_features(store: Any) -> Any:
        table = store._mapping.get(attribute_name)
        if count_table_rows(table) is None:
            return pyg_property.fget(store)
        return table.embedding_dim if isinstance(table, Embedding) else (1, *table.shape[1:])[-1]

    setattr(store_class, property_name, property(count_features))


def _create_table_error(operation: str, name: str, table: Any) -> BadTypeError:
    return BadTypeError(
        f"{operation} cannot select the rows of {name} ({type(table).__name__}); "
        "make that table afterwards"
    )


def _reject_tables(
    operation: str, stores: Iterable[Any], level: AttributeLevel, names: Container[str] | None
) -> None:
    """Raise if an attribute of `level` is a table. `names` restricts the attributes."""
    for store in stores:
        for name, value in store._mapping.items():
            is_used_table = count_table_rows(value) is not None and (names is None or name in names)
            if is_used_table and has_level(store, name, level):
                raise _create_table_error(operation, name, value)


def _check_coalesce(store: Any, *_args: Any, **_kwargs: Any) -> None:
    table = store._mapping.get("edge_attr")
    if count_table_rows(table) is not None:
        raise _create_table_error("coalesce", "edge_attr", table)


def _check_to_undirected(_transform: Any, data: Any) -> None:
    _reject_tables("ToUndirected", data.edge_stores, "edge", None)


def _check_to_homogeneous(
    data: Any, node_attrs: Any = None, edge_attrs: Any = None, *_args: Any, **_kwargs: Any
) -> None:
    _reject_tables("to_homogeneous", data.node_stores, "node", node_attrs)
    _reject_tables("to_homogeneous", data.edge_stores, "edge", edge_attrs)


def _add_argument_check(owner: Any, method_name: str, check_arguments: Callable[..., None]) -> None:
    pyg_method = getattr(owner, method_name)

    @functools.wraps(pyg_method)
    def call_checked_method(*args: Any, **kwargs: Any) -> Any:
        check_arguments(*args, **kwargs)
        return pyg_method(*args, **kwargs)

    setattr(owner, method_name, call_checked_method)


def patch_pyg_stores() -> None:
    """Extend PyG's methods to graphfeed's tables. Their results for other values are unchanged."""
    for store_class in (NodeStorage, GlobalStorage):
        _patch_level_method(store_class, "node")
    for store_class in (EdgeStorage, GlobalStorage):
        _patch_level_method(store_class, "edge")
    _patch_width_property(NodeStorage, "node", "x")
    _patch_width_property(EdgeStorage, "edge", "edge_attr")
    # These methods test for tensors themselves, and would drop or overwrite a table.
    _add_argument_check(EdgeStorage, "coalesce", _check_coalesce)
    _add_argument_check(ToUndirected, "forward", _check_to_undirected)
    _add_argument_check(HeteroData, "to_homogeneous", _check_to_homogeneous)
