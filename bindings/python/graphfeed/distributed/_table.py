"""`ShardedTable`: a feature table whose rows are divided among the ranks."""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from .._arrays import as_numeric_array, has_non_dlpack_dtype, to_builtin
from .._grad_mode import check_no_grad
from .._native import call_function, lookup_function
from .._torch_tensors import as_torch, as_torch_index, check_index_range
from ..errors import BadTypeError, BadValueError
from ..graph import Graph
from ..quantization import QuantizedTable
from ..rows import gather
from ..typing import ArrayLike
from ._channel import Channel
from ._collectives import (
    GroupTransport,
    run_on_all_ranks,
    select_exchange_device,
    share_argument_errors,
)
from ._messages import MessageExchange
from ._row_exchange import RowExchange
from ._shard import ShardInfo, TableShard

_MOST_ACCESSED_NODES = lookup_function("sampling._CAPI_HottestNodes")

#: By process group. Its tables share the names, so that ranks which read different tables still
#: connect, and get an error. A new table restarts them, which realigns the ranks after a failure.
_channel_names: weakref.WeakKeyDictionary[Any, Iterator[str]] = weakref.WeakKeyDictionary()


class ShardedTable:
    """A feature table that is the concatenation of every rank's rows, in rank order.

    A loader accepts it in `features`, `edge_features` and `labels`. Each rank caches the remote
    rows that it accesses most. After a rank writes to its rows, the next gather refreshes every
    cache.

    Args:
        rows: This rank's shard, which is borrowed. All shards have the same row shape and dtype.
            The rows of a `QuantizedTable` are exchanged and cached in encoded form.
        cache_bytes: The size limit of this rank's cache.
        graph, seeds, fanouts: Select the remote rows to cache, as in `FeatureTable`.
        cached_rows: The global indices of the rows to cache, in order of priority. They take
            precedence over `graph`.
        group: The process group. None is the default group.
        shared_memory: Whether a loader passes rows to the ranks of the same host through shared
            memory, where that is possible, instead of through gloo's sockets.

    Attributes:
        shape: The shape of the whole table.
        device: The device on which the ranks exchange rows, and which holds `cache`.
        table_id: An ID that is the same on every rank, and differs between tables.

    Raises:
        BadValueError: The shards differ in row shape or dtype, `rows` requires a gradient, or
            there is a cache but neither `cached_rows` nor `graph`.
        OutOfRangeError: A value of `cached_rows` is out of range.
        ExecutionError: Another rank failed.
    """

    @share_argument_errors
    def __init__(
        self,
        rows: ArrayLike | QuantizedTable,
        cache_bytes: float = 0,
        *,
        graph: Graph | None = None,
        seeds: ArrayLike | None = None,
        fanouts: Sequence[int] | None = None,
        cached_rows: ArrayLike | None = None,
        group: dist.ProcessGroup | None = None,
        shared_memory: bool = True,
    ) -> None:
        def create_shard() -> ShardInfo:
            self._shard = TableShard(rows)
            return self._shard.info

        shards = run_on_all_ranks(create_shard, group)
        layouts = [(shard.row_shape, shard.dtype, *(shard.encoding or ())) for shard in shards]
        if len(set(layouts)) > 1:
            raise BadValueError(f"rows differs among the ranks in shape or dtype: {layouts}")
        shard, encoding = self._shard, shards[0].encoding
        row_shape = encoding[1] if encoding else shards[0].row_shape
        self.shape: tuple[int, ...] = (sum(info.row_count for info in shards), *row_shape)
        self.group, self.rows, self._uses_shared_memory = group, shard.rows, shared_memory
        has_gpu_rows = any(info.is_on_gpu for info in shards)
        self.device = select_exchange_device(group, has_gpu_rows=has_gpu_rows)
        self._transport = GroupTransport(group, self.device)
        shard.set_layout(shards, self._transport.rank, self.device)
        self.table_id: int = shard.table_id
        _channel_names[group or dist.group.WORLD] = map(
            f"{self.table_id:x}/{{}}".format, itertools.count()
        )

        def set_cached_ids() -> int:
            max_bytes = cache_bytes
            if max_bytes and shard.any_rank_has_untracked_writes:
                message = "writes to a rank's rows cannot be detected, so no rows are cached"
                warnings.warn(f"{message}; pass a copy, as a NumPy array or a tensor", stacklevel=4)
                max_bytes = 0
            ids = self._select_cached_ids(max_bytes, cached_rows, graph, seeds, fanouts)
            shard.cached_ids = torch.cat([ids, shard.cached_ids])
            return len(ids)

        shard.any_rank_has_cache = any(run_on_all_ranks(set_cached_ids, group))
        if shard.any_rank_has_cache or has_non_dlpack_dtype(rows):
            self._write_locks = shard.lock_writes()
        self._exchange = RowExchange([shard], MessageExchange(self._transport))
        self._exchange.refresh_caches()

    @property
    def cache(self) -> torch.Tensor:
        """This rank's copy of remote rows."""
        return self._shard.cache

    @property
    def hits(self) -> int:
        """The number of rows that gathers have read from this rank's shard or cache."""
        return self._shard.hits

    @hits.setter
    def hits(self, count: int) -> None:
        self._shard.hits = count

    @property
    def misses(self) -> int:
        """The number of rows that gathers have received from other ranks."""
        return self._shard.misses

    @misses.setter
    def misses(self, count: int) -> None:
        self._shard.misses = count

    def _select_cached_ids(
        self,
        max_bytes: float,
        candidates: ArrayLike | None,
        graph: Graph | None,
        seeds: ArrayLike | None,
        fanouts: Sequence[int] | None,
    ) -> torch.Tensor:
        """Return the first distinct remote `candidates` that fit in `max_bytes`, sorted."""
        row_bytes = max(1, self._shard.row_bytes)
        local_offset, local_count = self._shard.local_offset, len(self.rows)
        capacity = int(min(max_bytes / row_bytes, self.shape[0] - local_count))
        if capacity <= 0:
            return self._shard.cached_ids[:0]
        if candidates is None and graph is None:
            raise BadValueError(
                "cache_bytes needs `cached_rows` or `graph`, to select the rows to cache"
            )
        if candidates is None and not isinstance(graph, Graph):
            raise BadTypeError(
                f"graph must be a Graph, got {type(graph).__name__}; pass `cached_rows` instead"
            )
        if candidates is None:
            options = {"seeds": as_numeric_array(seeds, "seeds"), "fanouts": to_builtin(fanouts)}
            candidates = call_function(_MOST_ACCESSED_NODES, graph, capacity + local_count, options)
        ids = as_torch_index(as_numeric_array(candidates, "cached_rows"), "cached_rows")
        ids = ids.flatten().to(self.device)
        check_index_range(ids, self.shape[0], "cached_rows")
        is_local = (ids >= local_offset) & (ids < local_offset + local_count)
        remote_ids, first_indices = np.unique(ids[~is_local].cpu().numpy(), return_index=True)
        selected_ids = remote_ids[first_indices.argsort()[:capacity]]
        return torch.from_numpy(np.sort(selected_ids)).to(self.device)

    def _create_channel(self, timeout: float) -> Channel:
        name = next(_channel_names[self.group or dist.group.WORLD])
        return Channel(name, self._transport.rank, self._transport.world_size, timeout)

    def _convert_ids(self, index: torch.Tensor) -> torch.Tensor:
        """Return `index` as validated 1-D IDs on the device of the exchange."""
        check_no_grad(self.rows, "rows", "a ShardedTable")
        check_index_range(ids := index.flatten().to(self.device), self.shape[0])
        return ids

    def _decode_rows(self, rows: torch.Tensor, device: torch.device) -> torch.Tensor:
        """Return exchanged `rows` on `device`, in the table's dtype and row shape."""
        rows, encoding = rows.to(device), self._shard.info.encoding
        if encoding is None:
            return rows
        all_rows = torch.arange(len(rows), device=device)
        return as_torch(gather(QuantizedTable(rows, *encoding), all_rows))

    def gather_with_peers(self, index: ArrayLike) -> torch.Tensor:
        """Compute `table[index]`. All ranks must call this together, each with its own `index`.

        Args:
            index: Global row indices, in any shape. It may be empty.

        Returns:
            The rows, on the device of `index`.

        Raises:
            OutOfRangeError: An index is negative, or not below the row count.
            BadTypeError: `index` is not integer.
            ExecutionError: Another rank passed an invalid index, or is reading another table.
        """
        index_tensor = torch.empty(0)

        def list_ids() -> list[torch.Tensor]:
            nonlocal index_tensor
            index_tensor = as_torch_index(as_numeric_array(index, "index"))
            return [self._convert_ids(index_tensor)]

        (rows,) = self._exchange.gather_rows(list_ids, polls_writes=True).rows
        rows = self._decode_rows(rows, index_tensor.device)
        return rows.reshape((*index_tensor.shape, *self.shape[1:]))
