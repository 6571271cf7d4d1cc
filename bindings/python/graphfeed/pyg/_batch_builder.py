"""Builds the `Data` or `HeteroData` of a batch from the library's flat lists."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import EdgeStorage, NodeStorage

from .._arguments import encode_type_key
from ..rows import gather
from ._adjacency import MATRIX_NAMES, MatrixSlicer
from ._attributes import AttributeWatch, RowAttribute, list_row_attributes
from ._node_plan import NodePlan
from ._plan import SamplingPlan
from ._stores import list_stores

#: Computes a value of a batch from the earlier ones.
_ValueFunction = Callable[[list[Any]], Any]


class _StoreRecipe(NamedTuple):
    """How to derive one store of a batch from that of the graph."""

    store_class: type
    #: The graph's store's `__dict__` and attributes, which the batch's start from.
    state: dict[str, Any]
    attributes: dict[str, Any]
    assigned_names: tuple[str, ...]
    deleted_names: tuple[str, ...]


def _convert_any_array(array: Any) -> torch.Tensor:
    return torch.from_numpy(array) if type(array) is np.ndarray else torch.from_dlpack(array)


def _has_numpy_rows(table: Any) -> bool:
    return torch.is_tensor(table) and table.dtype not in (torch.bfloat16, torch.complex32)


def has_custom_copy(data: Data | HeteroData) -> bool:
    """Return whether the class of `data` overrides `__copy__`, which a builder does not call."""
    return type(data).__copy__ not in (Data.__copy__, HeteroData.__copy__)


class BatchBuilder:
    """Converts the batches of a plan, for one state of the attributes of `data`.

    A batch's *values* are one list: the library's tensors, its counts, the plan's metadata, and
    then the results of `_value_functions`. The constructor finds the index of each attribute in it.

    Attributes:
        coo_loader: The library's loader, with the attributes that it can gather as its tables.
        watch: Tells when the builder is outdated.
        has_python_selectors: Whether some attribute is slow to select, such as a `TensorFrame`.
    """

    def __init__(self, data: Data | HeteroData, plan: SamplingPlan) -> None:
        self.plan, self.watch, self._data = plan, AttributeWatch(data), data
        #: By store key and name, the index of an attribute's value, or None to delete it.
        self._indices: dict[Any, dict[str, int | None]] = defaultdict(dict)
        self._value_functions: list[_ValueFunction] = []
        self._stores = list_stores(data, "node") | list_stores(data, "edge")

        replaced = {(field.store_key, field.name) for field in plan.target_fields}
        attributes = [
            attribute
            for attribute in list_row_attributes(data)
            if (attribute.store_key, attribute.name) not in replaced
        ]
        tables, selected = [], []
        new_keys = self._stores.keys() - plan.layout.nodes.keys() - plan.layout.edge_index.keys()
        for attribute in attributes:
            if attribute.store_key in new_keys:
                selected.append(attribute)
            elif self._find_id_index(attribute) is None:
                self._indices[attribute.store_key][attribute.name] = None
            elif attribute.can_gather_in_background():
                tables.append(attribute)
            else:
                selected.append(attribute)
        self.coo_loader = plan.attach_tables(self._borrow_tables(tables))
        self.has_python_selectors = any(
            not isinstance(attribute.value, (torch.Tensor, torch.nn.Module, np.ndarray))
            for attribute in selected
        )
        self._convert_array: Callable[[Any], torch.Tensor] | None = None
        if plan.device.type == "cpu":
            has_numpy_rows = all(_has_numpy_rows(table.value) for table in tables)
            self._convert_array = torch.from_numpy if has_numpy_rows else _convert_any_array
        self._link_arrays = slice(plan.layout.first_link_array, plan.array_count)

        self._first_count = plan.array_count + len(tables)
        first_metadata = self._first_count + plan.layout.count_list_length
        self._first_computed = first_metadata + plan.metadata_length
        # A matrix reorders the edge IDs, so it precedes the attributes that they select.
        for key in plan.layout.edge_index.keys() & self._stores.keys():
            for name in filter(self._stores[key]._mapping.__contains__, MATRIX_NAMES):
                self._add_matrix(key, name, tables)
        for attribute in selected:
            self._add_selected_attribute(attribute)
        self._add_structure_attributes()
        for key in new_keys:
            self._add_empty_structure(key)
        for key, name, index in plan.target_fields:
            self._indices[key][name] = None if index is None else first_metadata + index
        if isinstance(plan, NodePlan):
            self._add_length(plan.target_fields[0].store_key, "batch_size", 0)
        self._create_recipes()

    def _find_id_index(self, attribute: RowAttribute) -> int | None:
        """Return the index of the IDs that select the rows of `attribute`, if a batch has them."""
        layout = self.plan.layout
        indices = layout.nodes if attribute.level == "node" else layout.edge_ids
        return indices.get(attribute.store_key)

    def _borrow_tables(self, attributes: list[RowAttribute]) -> dict[str, Any]:
        """Return the library's table options, and record where each table's rows will be."""
        # The library orders tables by level, then by name, and then as its graph orders the types.
        groups: dict[tuple[str, str], list[RowAttribute]] = defaultdict(list)
        for attribute in attributes:
            groups[attribute.level, attribute.name].append(attribute)
        options: dict[str, dict[str, Any]] = {"features": {}, "edge_features": {}}
        row_indices = itertools.count(self.plan.array_count)
        for (level, name), group in groups.items():
            tables = {}
            for attribute in sorted(group, key=lambda item: self._find_id_index(item) or 0):
                key = attribute.store_key
                self._indices[key][name] = next(row_indices)
                tables[key and encode_type_key(key)] = self.watch.borrow_table(
                    attribute, self.plan.device
                )
            parameter = "features" if level == "node" else "edge_features"
            options[parameter][str(name)] = tables.get(None, tables)
        return options

    def _add_computed_value(self, key: Any, name: str, function: _ValueFunction) -> None:
        self._indices[key][name] = self._first_computed + len(self._value_functions)
        self._value_functions.append(function)

    def _add_length(self, key: Any, name: str, index: int) -> None:
        self._add_computed_value(key, name, lambda values: values[index].shape[0])

    def _add_selected_attribute(self, attribute: RowAttribute) -> None:
        select_rows = attribute.create_selector(self.plan.device)
        index, key, name = self._find_id_index(attribute), attribute.store_key, attribute.name
        if index is None:
            self._add_computed_value(key, name, lambda values: select_rows(values[0][:0]))
        else:
            self._add_computed_value(key, name, lambda values: select_rows(values[index]))

    def _add_empty_structure(self, key: Any) -> None:
        """Give no nodes or edges to a type that `data` has gained since the graph was built."""
        names = self._stores[key]._mapping
        self._indices[key].update(dict.fromkeys(names.keys() & MATRIX_NAMES))
        if "edge_index" in names:
            self._add_computed_value(key, "edge_index", lambda values: values[0].new_empty(2, 0))
        if "num_nodes" in names:
            self._add_computed_value(key, "num_nodes", lambda values: 0)
        id_name = "e_id" if isinstance(key, tuple) else "n_id"
        if id_name not in names:
            self._add_computed_value(key, id_name, lambda values: values[0].new_empty(0))

    def _add_matrix(self, key: Any, name: str, tables: list[RowAttribute]) -> None:
        """Add a sparse matrix, and sort the store's other per-edge arrays into its order."""
        layout, slicer = self.plan.layout, MatrixSlicer(name, self._stores[key][name])
        sources, destinations = (layout.nodes[key and key[end]] for end in (0, 2))
        edge_index, edge_ids = layout.edge_index[key], layout.edge_ids.get(key)
        edge_tables = (table for table in tables if (table.level, table.store_key) == ("edge", key))
        edge_arrays = [edge_ids, *(self._indices[key][table.name] for table in edge_tables)]

        def build_matrix(values: list[Any]) -> Any:
            order = slicer.argsort_edges(values[edge_index])
            values[edge_index] = values[edge_index][:, order]
            for index in filter(None, edge_arrays):
                values[index] = gather(values[index], order)
            size = values[sources].shape[0], values[destinations].shape[0]
            return slicer.build_matrix(values[edge_index], edge_ids and values[edge_ids], size)

        self._add_computed_value(key, name, build_matrix)

    def _add_structure_attributes(self) -> None:
        """Add the edges, and the attributes that PyG's loaders give to every store."""
        layout = self.plan.layout

        def get_names(key: Any) -> Any:
            return self._stores[key]._mapping if key in self._stores else ()

        for key, index in layout.nodes.items():
            if "num_nodes" in get_names(key):
                self._add_length(key, "num_nodes", index)
            if "n_id" not in get_names(key):
                self._indices[key]["n_id"] = index
        for key, index in layout.edge_index.items():
            if "edge_index" in get_names(key):
                self._indices[key]["edge_index"] = index
            if "e_id" not in get_names(key) and key in layout.edge_ids:
                self._indices[key]["e_id"] = layout.edge_ids[key]
        for name, indices, start in [
            ("batch", layout.trees, 0),
            ("num_sampled_nodes", layout.node_counts, self._first_count),
            ("num_sampled_edges", layout.edge_counts, self._first_count),
        ]:
            for key, index in indices.items():
                self._indices[key][name] = start + index
            if not indices and not layout.is_hetero:
                self._indices[None][name] = None

    def _create_recipes(self) -> None:
        """Set `_recipes` and `_order_values`, which lists the values in the recipes' order."""
        data, stores = self._data, self._stores
        if isinstance(data, HeteroData):
            for key in self._indices.keys() - stores.keys():
                stores[key] = (EdgeStorage if isinstance(key, tuple) else NodeStorage)(_key=key)
            self._node_keys = [key for key in stores if not isinstance(key, tuple)]
            self._edge_keys = [key for key in stores if isinstance(key, tuple)]
            keys = [*self._node_keys, *self._edge_keys, None]
            stores[None] = data._global_store
        else:
            keys = [None]
        self._recipes: list[_StoreRecipe] = []
        order: list[int] = []
        for key in keys:
            store, indices = stores[key], self._indices[key]
            assigned = {name: index for name, index in indices.items() if index is not None}
            deleted = tuple(name for name in store._mapping if indices.get(name, 0) is None)
            recipe = _StoreRecipe(
                type(store), vars(store), store._mapping, tuple(assigned), deleted
            )
            self._recipes.append(recipe)
            order += assigned.values()
        # The extra index makes the result a tuple even if there is one value.
        self._order_values = operator.itemgetter(*[*order, 0])

    def convert_result(self, result: Any) -> Data | HeteroData:
        """Return a shallow copy of `data` with the nodes and edges of a batch of `coo_loader`."""
        values, counts = result
        if self._convert_array is not None:
            values = list(map(self._convert_array, values))
        values += counts
        values += self.plan.create_metadata(values[0], *values[self._link_arrays])
        for compute_value in self._value_functions:
            values.append(compute_value(values))

        # PyG's `__copy__` and `__setattr__` would take several times as long as sampling does.
        data, create_object = self._data, object.__new__
        batch = create_object(type(data))
        batch.__dict__.update(data.__dict__)
        parent, ordered_values, stores = weakref.ref(batch), iter(self._order_values(values)), []
        for store_class, state, attributes, assigned_names, deleted_names in self._recipes:
            attributes = attributes.copy()
            attributes.update(zip(assigned_names, ordered_values))  # noqa: B905
            for name in deleted_names:
                del attributes[name]
            store: Any = create_object(store_class)
            store_state = store.__dict__
            store_state.update(state)
            store_state.pop("_cached_attr", None)
            store_state["_mapping"], store_state["_parent"] = attributes, parent
            stores.append(store)

        batch_state = batch.__dict__
        if self.plan.layout.is_hetero:
            batch_state["_global_store"], remaining_stores = stores.pop(), iter(stores)
            batch_state["_node_store_dict"] = dict(zip(self._node_keys, remaining_stores))  # noqa: B905
            batch_state["_edge_store_dict"] = dict(zip(self._edge_keys, remaining_stores))  # noqa: B905
        else:
            batch_state["_store"] = stores[0]
        return batch
