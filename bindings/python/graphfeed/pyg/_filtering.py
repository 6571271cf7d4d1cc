"""Builds a batch from any sampler output, such as one that the user's code has changed."""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Callable
from typing import Any

import torch

from ._adjacency import MATRIX_NAMES, MatrixSlicer
from ._attributes import RowAttribute, list_row_attributes
from ._stores import count_nodes, count_table_rows, is_remote_data, list_stores


def _is_unsupported_by_pyg(attribute: RowAttribute) -> bool:
    value = attribute.value
    is_text_array = getattr(getattr(value, "dtype", None), "kind", "f") not in "biufc"
    return isinstance(value, (list, tuple)) or count_table_rows(value) is not None or is_text_array


def _get_field(output: Any, name: str, key: Any) -> Any:
    """Return a field of a sampler's output for one store."""
    field = getattr(output, name)
    return field if key is None or field is None else field.get(key)


class OutputFilter:
    """Runs PyG's `filter_fn`, and selects the attributes that it does not support."""

    def __init__(self, data: Any, device: torch.device | None) -> None:
        """`device` is that of the batches. None leaves each attribute on its device."""
        self._data, self._device = data, device
        self._selectors: list[tuple[RowAttribute, Callable[[torch.Tensor], Any]]] = []
        self._slicers: list[tuple[Any, str, MatrixSlicer]] = []
        if is_remote_data(data):
            return
        for attribute in filter(_is_unsupported_by_pyg, list_row_attributes(data)):
            selector = attribute.create_selector(device or torch.device("cpu"))
            self._selectors.append((attribute, selector))
        for key, store in list_stores(data, "edge").items():
            names = (name for name in MATRIX_NAMES if name in store._mapping)
            self._slicers += [(key, name, MatrixSlicer(name, store[name])) for name in names]

    def _copy_supported_attributes(self) -> Any:
        removed = [(attribute.store_key, attribute.name) for attribute, _ in self._selectors]
        removed += [(key, name) for key, name, _ in self._slicers]
        if not removed:
            return self._data
        data = copy.copy(self._data)
        stores = list_stores(data, "node") | list_stores(data, "edge")
        for key, _ in removed:
            # PyG classifies the other attributes by these counts, which it may no longer infer.
            store = stores[key]
            if not isinstance(key, tuple):
                store["num_nodes"] = count_nodes(store)
            if not isinstance(key, str):
                store["num_edges"] = store.num_edges
        for key, name in removed:
            del stores[key][name]
        return data

    def _sort_edges(self, output: Any) -> Any:
        """Return `output` with the edges of each store that has a matrix in that matrix's order."""
        for key, _, slicer in self._slicers:
            fields = {name: _get_field(output, name, key) for name in ("row", "col", "edge")}
            order = slicer.argsort_edges(torch.stack([fields["row"], fields["col"]]))
            output = copy.copy(output)
            for name, ids in fields.items():
                ids = None if ids is None else ids[order]
                setattr(output, name, ids if key is None else getattr(output, name) | {key: ids})
        return output

    def filter_output(self, loader: Any, pyg_filter: Callable[[Any, Any], Any], output: Any) -> Any:
        """Return the batch for `output`. `pyg_filter` is the unbound `filter_fn` of PyG's class."""
        data, output = self._copy_supported_attributes(), self._sort_edges(output)
        overrides = {"data": data, "transform": None, "transform_sampler_output": None}
        batch = pyg_filter(types.SimpleNamespace(**{**vars(loader), **overrides}), output)
        get_field = functools.partial(_get_field, output)

        def get_edge_ids(key: Any) -> Any:
            edges, order = get_field("edge", key), loader._get_sampler().edge_permutation
            order = order if key is None or order is None else order.get(key)
            return edges if edges is None or order is None else order[edges.long()]

        if data is not self._data:
            stores = list_stores(batch, "node") | list_stores(batch, "edge")
            for (level, key, name, _, _), select_rows in self._selectors:
                ids = get_field("node", key) if level == "node" else get_edge_ids(key)
                stores[key][name] = None if ids is None else select_rows(ids)
                del stores[key]["num_edges"]
            for key, name, slicer in self._slicers:
                edge_index = torch.stack([get_field("row", key), get_field("col", key)])
                sources, destinations = (get_field("node", key and key[end]) for end in (0, 2))
                size = len(sources), len(destinations)
                stores[key][name] = slicer.build_matrix(edge_index, get_edge_ids(key), size)
                del stores[key]["num_edges"]
        return batch if self._device is None else batch.to(self._device)
