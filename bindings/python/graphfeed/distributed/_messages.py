"""Exchanges large messages that the sender writes in place, with one all-to-all."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from .._native import call_function, lookup_function
from ._collectives import Transport, exchange_headers
from ._shared_buffers import create_shared_buffer, open_shared_buffer

_ALLOCATE_TENSOR = lookup_function("tensor._CAPI_Allocate")

#: Each message's size is a multiple of this, so that any dtype can view the next one.
ALIGNMENT_BYTES = 16

#: Fills the uint8 message to each rank.
WriteMessages: TypeAlias = Callable[[Sequence[torch.Tensor]], None]


def _allocate_bytes(size_bytes: int, device: torch.device) -> torch.Tensor:
    if device.type != "cpu" or not size_bytes:
        return torch.empty(size_bytes, dtype=torch.uint8, device=device)
    # The library reuses host memory, whereas torch would fault in new pages for each batch.
    return torch.from_numpy(call_function(_ALLOCATE_TENSOR, [size_bytes], "uint8"))


class MessageExchange:
    """Sends every message through `transport`."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def exchange_messages(
        self, send_sizes: list[int], write_messages: WriteMessages, receive_sizes: list[int]
    ) -> Sequence[torch.Tensor]:
        """Return the message from each rank. Both lists have a size in bytes for each rank."""
        sent = _allocate_bytes(sum(send_sizes), self.transport.device)
        write_messages(sent.split(send_sizes))
        received = _allocate_bytes(sum(receive_sizes), self.transport.device)
        self.transport.run_all_to_all(sent, send_sizes, received, receive_sizes)
        return list(received.split(receive_sizes))


class SharedMessageExchange(MessageExchange):
    """Writes the messages for this host's ranks to shared memory, and sends only their offsets.

    Creating it is collective. A received message is valid until this rank starts its next
    all-to-all on `transport`. The ranks must complete one between two `exchange_messages` calls,
    which tells each sender that its buffer is free.

    Args:
        is_enabled: If False, this rank neither shares a buffer nor reads one.
    """

    def __init__(self, transport: Transport, is_enabled: bool) -> None:
        super().__init__(transport)
        self._buffer, address = create_shared_buffer() if is_enabled else (None, [0, -1, 0])
        addresses = exchange_headers(transport, [address] * transport.world_size)
        self._peer_buffers = [
            open_shared_buffer(*address) if is_enabled and rank != transport.rank else None
            for rank, address in enumerate(addresses)
        ]
        flags = exchange_headers(transport, [[bool(buffer)] for buffer in self._peer_buffers])
        #: The ranks that read this rank's buffer.
        self.reader_ranks = [rank for rank, (is_reader,) in enumerate(flags) if is_reader]

    def exchange_messages(
        self, send_sizes: list[int], write_messages: WriteMessages, receive_sizes: list[int]
    ) -> Sequence[torch.Tensor]:
        offsets = [0, *itertools.accumulate(send_sizes[rank] for rank in self.reader_ranks)]

        def write_offsets_and_messages(parts: Sequence[torch.Tensor]) -> None:
            messages = list(parts)
            if self._buffer:
                self._buffer.reserve_bytes(offsets[-1])
                for rank, offset in zip(self.reader_ranks, offsets, strict=False):
                    parts[rank].view(torch.int64).fill_(offset)
                    messages[rank] = self._buffer.view_bytes(offset, send_sizes[rank])
            write_messages(messages)

        part_sizes = list(send_sizes)
        for rank in self.reader_ranks:
            part_sizes[rank] = ALIGNMENT_BYTES
        sources = list(zip(self._peer_buffers, receive_sizes, strict=True))
        parts = super().exchange_messages(
            part_sizes,
            write_offsets_and_messages,
            [ALIGNMENT_BYTES if buffer else size for buffer, size in sources],
        )
        return [
            buffer.view_bytes(int(part.view(torch.int64)[0]), size) if buffer else part
            for part, (buffer, size) in zip(parts, sources, strict=True)
        ]
