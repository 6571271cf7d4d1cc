"""Borrows a loader's feature and label tables, and connects their rows to autograd."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arguments import encode_type_key
from ._arrays import check_node_order, has_non_dlpack_dtype
from ._batch_rows import TableKey, TableParameter, list_row_indices, list_row_slots
from ._borrowing import BorrowedArray, Borrower, borrow_array
from ._grad_mode import needs_grad
from ._shared_guard import SharedGuard
from ._table_locks import TableLocks, lock_copied_table
from ._tables import convert_table, is_embedding, is_sharded_table
from .errors import BadTypeError

if TYPE_CHECKING:
    from ._loader_embedding import LoaderEmbedding


def _is_table_dict(value: Any) -> bool:
    """Return whether `value` is a `Mapping`, or torch's `ModuleDict` or `ParameterDict`."""
    is_module_dict = hasattr(value, "named_parameters") and hasattr(value, "items")
    return is_module_dict or isinstance(value, Mapping)


def _is_contiguous_vector(table: Any) -> bool:
    return isinstance(table, np.ndarray) and table.ndim == 1 and table.flags.c_contiguous


def _attach_table_gradients(table: Any, table_key: TableKey, batch: Any) -> None:
    """Make every array of `batch` that was gathered from the torch `table` differentiable."""
    # Deferred, because they import torch.
    from ._autograd import gather_with_autograd
    from ._torch_tensors import as_torch

    slots, indices = list_row_slots(table_key, batch), list_row_indices(table_key, batch)
    for (container, key), index in zip(slots, indices, strict=True):
        rows = as_torch(container[key])
        gpu_index = rows.get_device() if rows.is_cuda else None
        container[key] = gather_with_autograd(table, index, rows.detach, gpu_index, None)


class LoaderTables:
    """The `features`, `edge_features` and `labels` of a loader.

    Attributes:
        arguments: The constructor's arguments, with which a table that has moved is borrowed again.
        context_inputs: The unconverted tables, which select the framework of the batches.
        options: The tables as options of the library's loader.
        sharded_tables: Each `ShardedTable`, whose rows the library does not gather.
    """

    def __init__(self, features: Any, edge_features: Any, labels: Any) -> None:
        self.arguments = features, edge_features, labels
        self.context_inputs: list[Any] = []
        self._borrowed_arrays: list[BorrowedArray] = []
        self._locks: TableLocks | None = None
        #: Set if `labels` is a contiguous NumPy vector.
        self._label_vector: BorrowedArray | None = None
        self._torch_tables: list[tuple[Any, TableKey]] = []
        self._embeddings: list[LoaderEmbedding] = []
        self._copied_table_locks: list[SharedGuard] = []
        self.sharded_tables: list[tuple[Any, TableKey]] = []
        self.options: dict[str, Any] = {
            "features": self._borrow_tables(features, "features"),
            "edge_features": self._borrow_tables(edge_features, "edge_features"),
            "labels": None,
        }
        if labels is not None:
            self.options["labels"] = self._borrow_table(labels, "labels", TableKey("labels"))
        # All ranks must gather in the same order, whatever the order of their dicts.
        self.sharded_tables.sort(key=lambda entry: entry[0].table_id)
        self.context_inputs[:0] = [table.cache for table, _ in self.sharded_tables]

    def _borrow_tables(self, tables: Any, parameter: TableParameter) -> dict[str, Any]:
        if tables is not None and not _is_table_dict(tables):
            raise BadTypeError(
                f"{parameter} must be a dict of arrays by name, got {type(tables).__name__}"
            )
        native_tables: dict[str, Any] = {}
        for name, table in (tables or {}).items():
            path = f"{parameter}[{name!r}]"
            if _is_table_dict(table):
                native_tables[name] = {}
                for key, rows in table.items():
                    type_key = encode_type_key(key)
                    native_tables[name][type_key] = self._borrow_table(
                        rows, f"{path}[{key!r}]", TableKey(parameter, name, type_key)
                    )
            else:
                native_tables[name] = self._borrow_table(table, path, TableKey(parameter, name))
        return native_tables

    def _borrow_table(self, argument: Any, path: str, table_key: TableKey) -> Borrower:
        """Return the object to pass to the library. `path` names `argument` in error messages."""
        if is_sharded_table(argument):
            self.sharded_tables.append((argument, table_key))
            # The library checks the row count of this empty table, and makes the batch's entry.
            argument = np.empty((argument.shape[0], 0), np.uint8)
            return borrow_array(argument, path)[1]
        if is_module := is_embedding(argument):
            from ._loader_embedding import LoaderEmbedding  # Deferred, because it imports torch.

            self._embeddings.append(LoaderEmbedding(argument, table_key))
            argument = self._embeddings[-1].create_table()
        if table_key.parameter == "features":
            check_node_order(argument, path)
        self.context_inputs.append(argument)
        table = convert_table(argument, path)
        if table is None:
            raise BadTypeError(f"{path} is None; it must be an array")
        if has_non_dlpack_dtype(argument) and isinstance(argument, np.ndarray):
            # The loader reads a copy of a byte-swapped table, which a write would not reach.
            self._copied_table_locks += lock_copied_table(argument)
        if not isinstance(table, Borrower) and not hasattr(table, "__dlpack__"):
            raise BadTypeError(f"{path} must be an array, got {type(table).__name__}")
        borrowed, native_table = borrow_array(table, path)
        if borrowed is not None:
            self._borrowed_arrays.append(borrowed)
            if table_key.parameter == "labels" and _is_contiguous_vector(table):
                self._label_vector = borrowed
            if borrowed.torch_tensor is not None and not is_module:
                self._torch_tables.append((borrowed.torch_tensor, table_key))
        return native_table

    def lock_writes(self, *, is_on_host: bool) -> list[SharedGuard]:
        """Guard the tables of a running epoch while the returned guards are alive.

        If the batches are on the host, a vector of labels is gathered on delivery instead. That
        takes microseconds, which is less than the search for its aliases.
        """
        unlocked = self._label_vector if is_on_host else None
        if unlocked is not None:
            unlocked.notify_write()
        if self._locks is None:
            tables = [table for table in self._borrowed_arrays if table is not unlocked]
            self._locks = TableLocks(tables, is_for_epochs=True)
        return self._locks.lock_writes()

    def poll_changes(self) -> bool:
        """Notify the library of any write. Return whether a table has moved to other memory."""
        if self._embeddings and any(entry.is_outdated() for entry in self._embeddings):
            return True
        # A plain loop is faster than `any` for so few tables.
        for borrowed in self._borrowed_arrays:  # noqa: SIM110
            if borrowed.poll_changes():
                return True
        return False

    def attach_gradients(self, batch: Any) -> None:
        for table, table_key in self._torch_tables:
            if needs_grad(table):
                _attach_table_gradients(table, table_key, batch)
        for embedding in self._embeddings:
            embedding.complete_rows(batch)
