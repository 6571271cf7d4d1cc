"""One rank's rows of a sharded table, its cache of other ranks' rows, and its write detection."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._arguments import generate_random_seed
from .._arrays import check_node_order, has_non_dlpack_dtype
from .._borrowing import borrow_array
from .._frameworks import infer_context
from .._grad_mode import check_no_grad
from .._native import call_function, lookup_function
from .._shared_guard import SharedGuard
from .._table_locks import TableLocks, lock_copied_table
from .._tables import convert_table
from .._torch_tensors import as_torch
from ..quantization import QuantizedTable
from ..rows import gather, pin
from ..typing import ArrayLike

_CREATE_WRITE_WATCH = lookup_function("rows._CAPI_CreateWriteWatch")
_POLL_VERSION = lookup_function("rows._CAPI_PollVersion")


class ShardInfo(NamedTuple):
    """The description of its shard that each rank sends to the others."""

    row_count: int
    row_shape: tuple[int, ...]
    dtype: torch.dtype
    #: The format and the decoded row shape of a quantized shard, or None.
    encoding: tuple[Any, tuple[int, ...]] | None
    is_on_gpu: bool
    has_untracked_writes: bool
    #: That of rank 0 becomes `TableShard.table_id`.
    random_id: int


class TableShard:
    """The state that `RowExchange` reads. The rows of a quantized table stay encoded.

    Attributes:
        end_offsets: The end of each rank's global row indices.
        cached_ids: Sorted. The last is the row count, a sentinel that keeps a search in range.
        generation: How often the ranks have learned of a write to any shard.
    """

    def __init__(self, rows: ArrayLike | QuantizedTable) -> None:
        encoding = None
        if isinstance(rows, QuantizedTable):
            rows, encoding = rows.data, (rows.format, rows.shape[1:])
        check_node_order(rows, "rows")
        self._argument, self.rows = rows, convert_table(rows, "rows")
        check_no_grad(self.rows, "rows", "a ShardedTable")
        self._create_write_watch()
        empty_rows = as_torch(gather(self.rows, torch.arange(0)))
        # CuPy has neither a version counter nor a read-only flag.
        is_cupy = hasattr(self.rows, "__cuda_array_interface__") and not torch.is_tensor(rows)
        is_untracked_tensor = bool(self._borrowed and self._borrowed.describe_untracked_writes())
        self.info = ShardInfo(
            row_count=len(self.rows),
            row_shape=tuple(empty_rows.shape[1:]),
            dtype=empty_rows.dtype,
            encoding=encoding,
            is_on_gpu=infer_context((self.rows,)).gpu_index is not None,
            has_untracked_writes=is_cupy or is_untracked_tensor,
            random_id=generate_random_seed() >> 1,  # The shift makes it fit in int64.
        )
        self.row_bytes = math.prod(self.info.row_shape) * empty_rows.element_size()
        self.generation = self.hits = self.misses = 0
        self.any_rank_has_cache = False

    def set_layout(self, shards: Sequence[ShardInfo], rank: int, device: torch.device) -> None:
        """Complete the state, given every rank's shard and the device of the exchange."""
        row_counts = [shard.row_count for shard in shards]
        self.table_id, self.device = shards[0].random_id, device
        self.any_rank_has_untracked_writes = any(shard.has_untracked_writes for shard in shards)
        self.any_rank_has_gpu_rows = any(shard.is_on_gpu for shard in shards)
        self._pinned_rows = (
            pin(self.rows) if device.type == "cuda" and not self.info.is_on_gpu else None
        )
        self.end_offsets = list(itertools.accumulate(row_counts))
        self.local_offset = sum(row_counts[:rank])
        self.cached_ids = torch.tensor(self.end_offsets[-1:], device=device)
        self.cache = self.gather_local_rows(self.cached_ids[:0])

    def _create_write_watch(self) -> None:
        self._borrowed, native_rows = borrow_array(self.rows, "rows")
        self._locks = TableLocks([self._borrowed] if self._borrowed else [])
        self._write_watch = call_function(_CREATE_WRITE_WATCH, native_rows)
        self.acknowledge_writes()

    def acknowledge_writes(self) -> None:
        self._acknowledged_version = call_function(_POLL_VERSION, self._write_watch)

    def poll_writes(self) -> bool:
        """Return whether the rows have changed since `acknowledge_writes`."""
        if self._borrowed is not None and self._borrowed.poll_changes():
            self._create_write_watch()
            self._acknowledged_version = None
        return bool(call_function(_POLL_VERSION, self._write_watch) != self._acknowledged_version)

    def lock_writes(self) -> list[SharedGuard]:
        """Make NumPy rows read-only while the returned guards are alive."""
        if isinstance(self._argument, np.ndarray) and has_non_dlpack_dtype(self._argument):
            return lock_copied_table(self._argument)
        return self._locks.lock_writes()

    def is_contiguous_on_host(self) -> bool:
        """Return False for any NumPy view, since a mapped file needs the paging of `gather`."""
        rows = self.rows
        if isinstance(rows, np.ndarray):
            return rows.flags.owndata and rows.flags.c_contiguous
        return bool(torch.is_tensor(rows) and rows.is_cpu and rows.is_contiguous())

    def gather_local_rows(self, ids: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
        """Return this rank's rows at the global `ids`, on the device of the exchange."""
        if out is not None and out.is_cpu and not self.info.is_on_gpu:
            return as_torch(gather(self.rows, ids - self.local_offset, out=out))
        rows = as_torch(gather(self.rows, ids - self.local_offset))
        return rows.to(self.device) if out is None else out.copy_(rows)

    def view_rows(self, buffer: torch.Tensor, row_count: int) -> torch.Tensor:
        """Return the start of the uint8 `buffer` as rows."""
        shape = (row_count, *self.info.row_shape)
        if not row_count * self.row_bytes:
            return buffer.new_empty(shape, dtype=self.info.dtype)
        return buffer[: row_count * self.row_bytes].view(self.info.dtype).view(shape)
