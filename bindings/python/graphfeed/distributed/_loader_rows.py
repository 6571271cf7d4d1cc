"""Adds the rows of a loader's sharded tables to its batches."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from typing import Any

import torch

from .._batch_rows import TableKey, list_row_indices, list_row_slots
from .._frameworks import ArrayContext
from .._loaded_batch import LoadedBatch
from .._native import lookup_function
from .._tables import is_sharded_graph
from .._torch_tensors import as_torch_index
from ._channel import POLL_SECONDS
from ._collectives import check_batch_counts, get_group_timeout
from ._messages import MessageExchange
from ._prefetch import RowEpoch, RowPrefetcher
from ._row_exchange import RowExchange
from ._table import ShardedTable

_PEEK_BATCH = lookup_function("loader._CAPI_Peek")

_RESTART_POLL_SECONDS = 0.0005
#: The label of a padded target, as for a table that the library gathers.
_IGNORED_LABEL = -100


def _pad_labels(labels: torch.Tensor, target_count: int) -> torch.Tensor:
    """Overwrite the padding of `labels` if they are class indices."""
    is_signed_integer = labels.dtype in (torch.int8, torch.int16, torch.int32, torch.int64)
    if is_signed_integer and labels.numel() == len(labels):
        labels[target_count:] = _IGNORED_LABEL
    return labels


def _can_prefetch_rows(table: ShardedTable) -> bool:
    """Return whether a background thread may gather `table`, which is otherwise read on delivery.

    NCCL can deadlock if two groups' collectives start in different orders on two ranks. A GPU shard
    must be read on the caller's stream, after any write that the caller has enqueued.
    """
    shard = table._shard
    uses_gpu = table.device.type != "cpu" or shard.any_rank_has_gpu_rows
    return not (uses_gpu or shard.any_rank_has_untracked_writes)


class LoaderRows:
    """The sharded tables of one loader, each with the entry of a batch that it fills.

    Args:
        entries: In the same order on every rank.
        graph: The loader's graph. A `ShardedGraph` sets the timeout.
        context: That of the loader's batches.
        static_shapes: The loader's option. A padded batch's IDs are not final until its delivery.

    Attributes:
        wait_seconds: The time that the caller has spent waiting for rows.
    """

    def __init__(
        self,
        entries: Sequence[tuple[ShardedTable, TableKey]],
        graph: Any,
        context: ArrayContext,
        static_shapes: bool,
    ) -> None:
        self._keys_by_table: dict[ShardedTable, list[TableKey]] = {}
        for table, key in entries:
            self._keys_by_table.setdefault(table, []).append(key)
        label_keys = [key for _, key in entries if key.parameter == "labels"]
        self._padded_labels_key = label_keys[0] if static_shapes and label_keys else None
        # Tables with the same group and device share their all-to-alls.
        table_groups: dict[Any, list[ShardedTable]] = {}
        for table in self._keys_by_table:
            table_groups.setdefault((table.group, table.device), []).append(table)
        self._table_groups = list(table_groups.values())
        host_groups = [
            tables
            for tables in self._table_groups
            if not static_shapes and all(map(_can_prefetch_rows, tables))
        ]
        self._prefetched_tables = host_groups[0] if host_groups else []
        self._timeout = graph._channel.timeout if is_sharded_graph(graph) else None
        self._context, self._relations = context, graph._relations
        self.prefetcher: RowPrefetcher | None = None
        self.wait_seconds = 0.0

    def _list_indices(self, table: ShardedTable, batch: Any) -> list[torch.Tensor]:
        keys = self._keys_by_table[table]
        return [as_torch_index(index) for key in keys for index in list_row_indices(key, batch)]

    def _list_ids(self, tables: list[ShardedTable], batch: Any) -> list[torch.Tensor]:
        indices_by_table = [self._list_indices(table, batch) for table in tables]
        return [
            table._convert_ids(torch.cat(indices or [torch.arange(0)]))
            for table, indices in zip(tables, indices_by_table, strict=True)
        ]

    def peek_ids(self, epoch_handle: Any, batch_number: int) -> list[torch.Tensor] | None:
        """Return the prefetched tables' IDs for a batch, or None if it is not in the queue yet."""
        result = epoch_handle and self._context.call_function(
            _PEEK_BATCH, epoch_handle, batch_number, {"timeout_ms": round(POLL_SECONDS * 1e3)}
        )
        if result is None:
            # The library's workers are starting, restarting or stopping.
            time.sleep(_RESTART_POLL_SECONDS)
        if not result:
            return None
        result |= {"labels": None, "features": {}, "edge_features": {}}
        batch = LoadedBatch(result, self._context, self._relations, 0, batch_number)
        return self._list_ids(self._prefetched_tables, batch)

    def start_epoch(self, batch_numbers: range) -> EpochRows:
        if self._prefetched_tables and self.prefetcher is None:
            timeout = self._timeout or get_group_timeout(self._prefetched_tables[0].group)
            self.prefetcher = RowPrefetcher(self._prefetched_tables, timeout)
        if self.prefetcher is None:
            check_batch_counts(self._table_groups[0][0]._transport, len(batch_numbers))
        return EpochRows(self, batch_numbers)

    def add_rows(self, batch: Any, prefetched_rows: list[torch.Tensor] | None) -> None:
        """Store each table's rows in `batch`. It gathers those that `prefetched_rows` lacks."""
        gpu_index = self._context.gpu_index
        device = torch.device("cpu") if gpu_index is None else torch.device("cuda", gpu_index)
        for tables in self._table_groups:
            if tables is self._prefetched_tables and prefetched_rows is not None:
                rows_by_table = prefetched_rows
            else:
                messages = MessageExchange(tables[0]._transport)
                exchange = RowExchange([table._shard for table in tables], messages)
                list_ids = functools.partial(self._list_ids, tables, batch)
                rows_by_table = exchange.gather_rows(list_ids, polls_writes=True).rows
            for table, rows in zip(tables, rows_by_table, strict=True):
                keys = self._keys_by_table[table]
                slots = [slot for key in keys for slot in list_row_slots(key, batch)]
                # Each slot holds empty rows, one for each index.
                parts = table._decode_rows(rows, device).split(
                    [len(container[key]) for container, key in slots]
                )
                for (container, key), part in zip(slots, parts, strict=True):
                    container[key] = part
        if self._padded_labels_key:
            ((container, key),) = list_row_slots(self._padded_labels_key, batch)
            container[key] = _pad_labels(container[key], batch.target_count)


class EpochRows:
    """Adds the rows to one epoch's batches."""

    def __init__(self, loader_rows: LoaderRows, batch_numbers: range) -> None:
        self._loader_rows, self._batch_numbers = loader_rows, batch_numbers
        self._epoch_handle: Any = None
        self._next_rows: list[torch.Tensor] | None = None
        self._background: RowEpoch | None = None
        if loader_rows.prefetcher:
            self._background = loader_rows.prefetcher.start_epoch(
                batch_numbers, lambda number: loader_rows.peek_ids(self._epoch_handle, number)
            )

    def wait_for_rows(self, epoch_handle: Any, batch_number: int) -> None:
        """Call this before taking the batch from `epoch_handle`, whose queue must hold it."""
        self._epoch_handle, background = epoch_handle, self._background
        if background is None or background.is_stopped:
            return
        if self._next_rows is None and batch_number in self._batch_numbers:
            start_time = time.perf_counter()
            self._next_rows = background.take_rows()
            self._loader_rows.wait_seconds += time.perf_counter() - start_time

    def add_rows(self, batch: LoadedBatch) -> LoadedBatch:
        rows, self._next_rows, start_time = self._next_rows, None, time.perf_counter()
        self._loader_rows.add_rows(batch, rows)
        self._loader_rows.wait_seconds += time.perf_counter() - start_time
        return batch

    def stop(self) -> None:
        if self._background is not None:
            self._background.stop()
