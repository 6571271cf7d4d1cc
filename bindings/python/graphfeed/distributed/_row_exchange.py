"""Gathers rows from any number of sharded tables, in three all-to-alls: headers, IDs and rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ..errors import ExecutionError
from ._collectives import exchange_headers
from ._messages import ALIGNMENT_BYTES, MessageExchange
from ._routing import Route, merge_rows, route_ids
from ._shard import TableShard

_ID_BYTES = 8


class EarlyExitError(Exception):
    """The local cause of a header that ends an epoch on all ranks."""


class _Header(NamedTuple):
    """What a rank sends to each rank at the start of an exchange."""

    #: An index into `_FAILURE_MESSAGES`, or -1.
    failure: int
    #: 1 if one of the sender's shards has changed since the tables' last generation.
    has_written_rows: int
    generation: int
    #: The number of rows that the sender requests from the receiver, over all tables.
    id_count: int


_FAILURE_MESSAGES = (
    "passed an invalid index or rows, or failed to load its batch",
    "left the epoch early, but every rank must take every batch, or all stop together",
)


class GatheredRows(NamedTuple):
    #: By table, a row for each ID.
    rows: list[torch.Tensor]
    #: The rows are current if this equals `RowExchange.get_generation`. It is equal on all ranks.
    generation: int


def _align_size(size_bytes: int) -> int:
    return -(-size_bytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


class RowExchange:
    """The collective operations on `tables`, which every rank lists in the same order."""

    def __init__(self, tables: Sequence[TableShard], messages: MessageExchange) -> None:
        self._tables, self._messages, self._transport = tables, messages, messages.transport
        self._table_key = hash(tuple(table.table_id for table in tables))

    def get_generation(self) -> int:
        """Return a number that grows on all ranks when they learn of a write to a shard."""
        return sum(table.generation for table in self._tables)

    def _exchange_headers(
        self, id_counts: Sequence[int], error: BaseException | None, *, polls_writes: bool
    ) -> list[_Header]:
        """Return each rank's header. If any rank has an `error`, all raise."""
        failure = -1 if error is None else int(isinstance(error, EarlyExitError))
        has_written_rows = polls_writes and any([table.poll_writes() for table in self._tables])
        header = _Header(failure, has_written_rows, self.get_generation(), 0)
        sent = [(*header[:-1], count) for count in id_counts]
        received = exchange_headers(self._transport, sent, self._table_key)
        if error is not None:
            raise error
        headers = [_Header(*values) for values in received]
        for rank, header in enumerate(headers):
            if header.failure >= 0:
                raise ExecutionError(f"rank {rank} {_FAILURE_MESSAGES[header.failure]}")
        if not any(header.has_written_rows for header in headers):
            return headers
        self.refresh_caches()
        return [header._replace(generation=self.get_generation()) for header in headers]

    def synchronize_writes(self, error: BaseException | None = None) -> None:
        """Start a new generation if any rank has written to a shard. With `error`, all raise."""
        id_counts = [0] * self._transport.world_size
        self._exchange_headers(id_counts, error, polls_writes=error is None)

    def refresh_caches(self) -> None:
        tables = self._tables
        for table in tables:
            table.acknowledge_writes()
        if any(table.any_rank_has_cache for table in tables):
            cached_ids = [table.cached_ids[:-1] for table in tables]
            caches = self.gather_rows(lambda: cached_ids, polls_writes=False, uses_cache=False).rows
            for table, cache in zip(tables, caches, strict=True):
                table.cache = cache
        # A concurrent gather reads the generation before the cache, so this comes last.
        for table in tables:
            table.generation += 1

    def gather_rows(
        self,
        list_ids: Callable[[], Sequence[torch.Tensor]],
        *,
        polls_writes: bool,
        uses_cache: bool = True,
    ) -> GatheredRows:
        """Gather the rows at the valid int64 IDs that `list_ids` returns for each table.

        If `list_ids` raises, every rank does.
        """
        tables, rank, world_size = self._tables, self._transport.rank, self._transport.world_size
        try:
            ids_by_table = list_ids()
            pairs = zip(tables, ids_by_table, strict=True)
            routes = [route_ids(table, ids, uses_cache) for table, ids in pairs]
        except Exception as error:
            self._exchange_headers([0] * world_size, error, polls_writes=False)
            raise
        # By rank and then by table. This rank's own rows need no message.
        requested_counts = [
            [len(route.ids_by_rank[peer]) * (peer != rank) for route in routes]
            for peer in range(world_size)
        ]
        id_counts = list(map(sum, requested_counts))
        headers = self._exchange_headers(id_counts, None, polls_writes=polls_writes)
        served_ids = self._exchange_ids(routes, requested_counts, headers)
        received_rows = self._exchange_rows(served_ids, requested_counts)

        results = [
            merge_rows(
                table, route, rank, [rows_by_table[index] for rows_by_table in received_rows]
            )
            for index, (table, route) in enumerate(zip(tables, routes, strict=True))
        ]
        if uses_cache:
            for index, (table, ids) in enumerate(zip(tables, ids_by_table, strict=True)):
                miss_count = sum(counts[index] for counts in requested_counts)
                table.hits += len(ids) - miss_count
                table.misses += miss_count
        return GatheredRows(results, min(header.generation for header in headers))

    def _exchange_ids(
        self,
        routes: Sequence[Route],
        requested_counts: list[list[int]],
        headers: Sequence[_Header],
    ) -> list[tuple[torch.Tensor, ...]]:
        """Return the IDs that each rank requests, by table. A message starts with their counts."""
        device, table_count, parts = self._transport.device, len(routes), []
        for peer, count_row in enumerate(torch.tensor(requested_counts, device=device)):
            parts.append(count_row)
            if peer != self._transport.rank:
                parts += [route.ids_by_rank[peer] for route in routes]
        send_counts = [table_count + sum(counts) for counts in requested_counts]
        receive_counts = [table_count + header.id_count for header in headers]
        received = torch.empty(sum(receive_counts), dtype=torch.int64, device=device)
        self._transport.run_all_to_all(
            torch.cat(parts),
            [count * _ID_BYTES for count in send_counts],
            received,
            [count * _ID_BYTES for count in receive_counts],
        )
        messages = received.split(receive_counts)
        served_counts = torch.stack([message[:table_count] for message in messages]).tolist()
        return [
            message[table_count:].split(counts)
            for message, counts in zip(messages, served_counts, strict=True)
        ]

    def _exchange_rows(
        self, served_ids: list[tuple[torch.Tensor, ...]], requested_counts: list[list[int]]
    ) -> list[list[torch.Tensor]]:
        """Return the rows from each rank, by table."""
        served_counts = [list(map(len, ids_by_table)) for ids_by_table in served_ids]

        def write_messages(messages: Sequence[torch.Tensor]) -> None:
            for message, counts, ids_by_table in zip(
                messages, served_counts, served_ids, strict=True
            ):
                rows_by_table = self._view_rows(message, counts)
                for table, ids, rows in zip(self._tables, ids_by_table, rows_by_table, strict=True):
                    if len(ids):
                        table.gather_local_rows(ids, out=rows)

        send_sizes, receive_sizes = (
            [sum(self._list_sizes(counts)) for counts in counts_by_rank]
            for counts_by_rank in (served_counts, requested_counts)
        )
        messages = self._messages.exchange_messages(send_sizes, write_messages, receive_sizes)
        return list(map(self._view_rows, messages, requested_counts))

    def _list_sizes(self, row_counts: list[int]) -> list[int]:
        """Return the size of each table's part of a message with `row_counts` rows by table."""
        pairs = zip(self._tables, row_counts, strict=True)
        return [_align_size(count * table.row_bytes) for table, count in pairs]

    def _view_rows(self, message: torch.Tensor, row_counts: list[int]) -> list[torch.Tensor]:
        parts = message.split(self._list_sizes(row_counts))
        return list(map(TableShard.view_rows, self._tables, parts, row_counts))
