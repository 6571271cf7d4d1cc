"""Selects the rows of a PyG graph's attributes, and detects changes to those attributes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.utils import index_select

from .._alias_watches import AliasWatches
from .._arrays import convert_to_numpy
from .._borrowing import BorrowedArray, borrow_array
from .._shared_guard import SharedGuard
from .._storage_layout import get_address_reader, get_tensor_layout
from .._storage_tracker import StorageTracker
from .._table_locks import TableLocks
from .._tables import convert_table
from .._torch_tensors import as_torch
from ..errors import BadValueError
from ..feature_table import FeatureTable
from ..nn.embedding import Embedding
from ..quantization import QuantizedTable
from ..rows import gather, pin
from ..tensor import BaseArray
from ._adjacency import check_edge_orders
from ._inputs import TensorState
from ._stores import (
    AttributeLevel,
    count_table_rows,
    format_store_path,
    has_level,
    is_remote_data,
    list_stores,
)

_get_write_state = operator.attrgetter("_version", "requires_grad")
_get_needs_polls = operator.attrgetter("needs_polls")
_get_value = operator.attrgetter("value")


class RowAttribute(NamedTuple):
    """An attribute with a row for each node or for each edge."""

    level: AttributeLevel
    store_key: Any
    name: str
    value: Any
    #: The axis of `value` that indexes the rows.
    axis: int

    @property
    def path(self) -> str:
        return f"{format_store_path(self.store_key)}.{self.name}"

    def can_gather_in_background(self) -> bool:
        """Return whether the library's loader can gather the rows, and no gradient is needed."""
        value = self.value
        if isinstance(value, BaseArray):
            return True
        is_dense_tensor = type(value) is torch.Tensor and value.layout == torch.strided
        return (
            is_dense_tensor
            and self.axis == 0
            and not (value.requires_grad or value.is_quantized or "float8" in str(value.dtype))
        )

    def create_selector(self, device: torch.device) -> Callable[[torch.Tensor], Any]:
        """Return a function that selects rows on the calling thread, and moves them to `device`."""
        value, axis = self.value, self.axis
        if isinstance(value, (list, tuple)):
            return lambda ids: [value[index] for index in ids.tolist()]
        if isinstance(value, Embedding):
            return lambda ids: value(ids).to(device)
        if isinstance(value, np.ndarray):
            # A masked array is converted, or rejected, because indexing would drop the mask.
            if np.ma.isMaskedArray(value):
                unmasked = convert_to_numpy(value, self.path)
                return self._replace(value=np.asarray(unmasked)).create_selector(device)
            if value.dtype.kind not in "biufc":
                return lambda ids: np.take(value, ids.numpy(force=True), axis)
        if isinstance(value, (np.ndarray, BaseArray)) and axis == 0:
            return lambda ids: as_torch(gather(self.value, ids)).to(device)
        value_device = getattr(value, "device", "cpu")
        return lambda ids: index_select(value, ids.to(value_device), axis).to(device)


def _check_table_rows(store: Any, path: str) -> None:
    """Reject a table that each batch would get whole, as if it were a graph-level attribute."""
    for name, value in store._mapping.items():
        is_table = isinstance(value, (FeatureTable, QuantizedTable)) or (
            isinstance(value, Embedding) and name in ("x", "edge_attr")
        )
        if is_table and not (has_level(store, name, "node") or has_level(store, name, "edge")):
            raise BadValueError(
                f"{path}.{name} ({type(value).__name__}) has {count_table_rows(value)} rows; it "
                "needs a row for each node, or for each edge"
            )


def list_row_attributes(data: Data | HeteroData) -> list[RowAttribute]:
    attributes = []
    for level in ("node", "edge"):
        for key, store in list_stores(data, level).items():
            for name, value in store._mapping.items():
                if has_level(store, name, level):
                    is_array = isinstance(value, (torch.Tensor, np.ndarray))
                    axis = data.__cat_dim__(name, value, store) % value.ndim if is_array else 0
                    attributes.append(RowAttribute(level, key, name, value, axis))
    for key, store in (list_stores(data, "node") | list_stores(data, "edge")).items():
        _check_table_rows(store, format_store_path(key))
    edge_keys = {attribute.store_key for attribute in attributes if attribute.level == "edge"}
    for key, store in list_stores(data, "edge").items():
        check_edge_orders(store, format_store_path(key), has_edge_attributes=key in edge_keys)
    return attributes


def find_trainable_attribute(data: Any) -> RowAttribute | None:
    """Return an attribute whose rows have a gradient, which cannot leave a worker process."""
    for attribute in [] if is_remote_data(data) else list_row_attributes(data):
        value = attribute.value
        if getattr(value.weight if isinstance(value, Embedding) else value, "requires_grad", False):
            return attribute
    return None


def list_attribute_states(data: Any) -> list[TensorState]:
    """Return values that change with each assignment or write that other processes do not see."""
    stores = [] if is_remote_data(data) else data.stores
    values = [value for store in stores for value in store._mapping.values()]
    return [
        TensorState(value.untyped_storage() if _is_in_shared_memory(value) else value)
        for value in values
    ]


def _is_in_shared_memory(value: Any) -> bool:
    return type(value) is torch.Tensor and value.layout is torch.strided and value.is_shared()


class AttributeWatch:
    """Borrows tables for the library, and detects changes to `data` between batches."""

    def __init__(self, data: Data | HeteroData) -> None:
        self.data = data
        self._stores = list(data.stores)
        self._mappings = [store._mapping for store in self._stores]
        self._names = [list(mapping) for mapping in self._mappings]
        # The references keep the values alive, so that no `id` is reused.
        self._values = self._list_values()
        self._ids = list(map(id, self._values))
        self._pinned_views: list[Any] = []
        self._borrowed: list[BorrowedArray] = []
        self._locks = TableLocks(self._borrowed, is_for_epochs=True)
        self._detectors: list[StorageTracker | AliasWatches] = []
        #: The trackers' `live_fields`, and their values at the last poll.
        self._live_fields: list[Any] = []
        self._field_values: list[int] = []
        #: The tensors that have a version counter, and their states at the last poll.
        self._tensors: list[torch.Tensor] = []
        self._addresses: list[int] = []
        self._offsets: list[int] = []
        self._write_states: list[tuple[int, bool]] = []
        self._layouts: list[tuple[Any, ...]] = []
        self._has_untracked_writes = False

    def _list_values(self) -> list[Any]:
        return list(itertools.chain.from_iterable(map(dict.values, self._mappings)))

    def borrow_table(self, attribute: RowAttribute, device: torch.device) -> Any:
        """Return the object to pass to the library. A host table is pinned for a GPU."""
        value = attribute.value
        borrowed, native_table = borrow_array(convert_table(value, attribute.path), attribute.path)
        if borrowed is not None:
            self._borrowed.append(borrowed)
            self._detectors.append(borrowed.alias_watches)
            if borrowed.storage_tracker is not None:
                self._detectors.append(borrowed.storage_tracker)
                self._live_fields += borrowed.storage_tracker.live_fields
            self._has_untracked_writes |= any(borrowed.external_writers)
        if not torch.is_tensor(value) or value.is_inference():
            self._has_untracked_writes = True
        else:
            self._tensors.append(value)
            self._addresses.append(get_address_reader()(value))
            self._offsets.append(value.storage_offset())
            self._write_states.append(_get_write_state(value))
            self._layouts.append(get_tensor_layout(value))
        if torch.is_tensor(value) and device.type == "cuda" and not value.is_cuda:
            self._pinned_views.append(pin(value))
        return native_table

    def lock_writes(self) -> list[SharedGuard]:
        """Make the tables' NumPy arrays read-only while the returned guards are alive."""
        return self._locks.lock_writes()

    def poll_changes(self) -> bool:
        """Notify the library of writes. Return whether an attribute was replaced or reallocated.

        This runs for each batch, so its loops are those of built-in functions.
        """
        values = itertools.chain.from_iterable(map(dict.values, self._mappings))
        if list(map(id, values)) != self._ids:
            return True
        if (
            list(map(get_address_reader(), self._tensors)) != self._addresses
            or list(map(torch.Tensor.storage_offset, self._tensors)) != self._offsets
        ):
            return True
        write_states = list(map(_get_write_state, self._tensors))
        field_values = list(map(_get_value, self._live_fields))
        needs_poll = (
            self._has_untracked_writes
            or field_values != self._field_values
            or any(map(_get_needs_polls, self._detectors))
        )
        if write_states == self._write_states and not needs_poll:
            return False
        if any(requires_grad for _, requires_grad in write_states):
            return True
        if any(map(BorrowedArray.poll_changes, self._borrowed)):
            return True
        self._write_states, self._field_values = write_states, field_values
        return False

    def poll_structure_changes(self) -> bool:
        """Like `poll_changes`, and also detect new stores, new names and views of a table."""
        stores = self.data.stores
        return (
            len(stores) != len(self._stores)
            or not all(map(operator.is_, (store._mapping for store in stores), self._mappings))
            or list(map(list, self._mappings)) != self._names
            or list(map(get_tensor_layout, self._tensors)) != self._layouts
            or self.poll_changes()
        )
