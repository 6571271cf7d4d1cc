"""Gathers a loader's rows from sharded tables while the caller trains on earlier batches.

The gathers run on a thread, over one channel. On delivery, the ranks exchange one header over a
second channel, and gather again if any has written to a shard. On each channel, every rank either
completes all batches or ends in the same failed exchange.
"""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from ..errors import ExecutionError
from ._channel import Channel, is_exiting, start_background_thread
from ._collectives import check_batch_counts
from ._messages import SharedMessageExchange
from ._row_exchange import EarlyExitError, GatheredRows, RowExchange
from ._table import ShardedTable

#: Returns each table's IDs for the batch with a number, or None if that is not sampled yet.
PeekIds: TypeAlias = Callable[[int], Sequence[torch.Tensor] | None]


class RowPrefetcher:
    """The channels of one loader, which run one epoch at a time. Creating it is collective."""

    def __init__(self, tables: Sequence[ShardedTable], timeout: float) -> None:
        self.shards = [table._shard for table in tables]
        self.channels: list[Channel] = [tables[0]._create_channel(timeout) for _ in range(2)]
        uses_shared_memory = all(table._uses_shared_memory for table in tables)
        self.messages = [
            SharedMessageExchange(channel, uses_shared_memory) for channel in self.channels
        ]
        self._last_epoch: RowEpoch | None = None

    def start_epoch(self, batch_numbers: range, peek_ids: PeekIds) -> RowEpoch:
        """Stop the last epoch, wait until all ranks have, and start the next."""
        if self._last_epoch is not None:
            self._last_epoch.stop()
            self._last_epoch.join_threads()
        check_batch_counts(self.channels[1], len(batch_numbers))
        background, delivery = (RowExchange(self.shards, messages) for messages in self.messages)
        self._last_epoch = RowEpoch(background, delivery, batch_numbers, peek_ids)
        self._last_epoch.write_locks = [
            guard for shard in self.shards for guard in shard.lock_writes()
        ]
        return self._last_epoch


class RowEpoch:
    def __init__(
        self,
        background: RowExchange,
        delivery: RowExchange,
        batch_numbers: range,
        peek_ids: PeekIds,
    ) -> None:
        self.is_stopped = False
        self.write_locks: list[object] = []
        self._delivery = delivery
        #: The exchanges on `_delivery` that the other ranks expect.
        self._remaining_count = len(batch_numbers)
        self._results: queue.SimpleQueue[tuple[Sequence[torch.Tensor], GatheredRows] | Exception]
        self._results = queue.SimpleQueue()
        self._threads = [
            start_background_thread(
                lambda: self._gather_batches(background, batch_numbers, peek_ids)
            )
        ]

    def _gather_batches(
        self, exchange: RowExchange, batch_numbers: range, peek_ids: PeekIds
    ) -> None:
        results, ids_by_table = self._results, []

        def wait_for_ids() -> Sequence[torch.Tensor]:
            nonlocal ids_by_table
            while not (self.is_stopped or is_exiting.is_set()):
                if (ids := peek_ids(number)) is not None:
                    ids_by_table = list(ids)
                    return ids
            raise EarlyExitError

        try:
            for number in batch_numbers:  # noqa: B007
                rows = exchange.gather_rows(wait_for_ids, polls_writes=False)
                results.put((ids_by_table, rows))
                del rows
        except Exception as error:
            results.put(error)

    def take_rows(self) -> list[torch.Tensor]:
        """Return each table's current rows for the next batch."""
        remaining_count, self._remaining_count = self._remaining_count, 0
        self._delivery.synchronize_writes()
        self._remaining_count = remaining_count - 1
        result = self._results.get()
        if isinstance(result, Exception):
            raise result
        ids_by_table, gathered = result
        if gathered.generation == self._delivery.get_generation():
            return gathered.rows
        del gathered, result
        return self._delivery.gather_rows(lambda: ids_by_table, polls_writes=False).rows

    def stop(self) -> None:
        """End the epoch without waiting. If batches remain, the other ranks get an error."""
        if self.is_stopped:
            return
        # The thread keeps the old queue, whose rows are freed when it ends.
        self.is_stopped, self._results, self.write_locks = True, queue.SimpleQueue(), []
        if self._remaining_count and not is_exiting.is_set():
            self._threads.append(start_background_thread(self._announce_exit))

    def _announce_exit(self) -> None:
        with contextlib.suppress(EarlyExitError, ExecutionError):
            self._delivery.synchronize_writes(EarlyExitError())

    def join_threads(self) -> None:
        for thread in self._threads:
            thread.join()
