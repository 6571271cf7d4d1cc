"""Iterates over the library's prefetched batches, for the loader's own order or a sampler's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data as torch_data

from .._epoch_loop import (
    EpochFunctions,
    EpochPosition,
    RunningEpoch,
    convert_position,
    generate_batches,
)
from .._native import lookup_function
from .._shared_guard import SharedGuard
from ..errors import BadValueError
from ._inputs import convert_target_indices, generate_torch_seed
from ._plan import SamplingPlan

_START_EPOCH = lookup_function("loader.coo._CAPI_Start")
_EPOCH_FUNCTIONS = EpochFunctions(
    lookup_function("loader.coo._CAPI_Next"), lookup_function("loader.coo._CAPI_Stop")
)

#: A sampler is read ahead until it has yielded both this many batches and this many indices.
_MIN_CHUNK_BATCH_COUNT = 32
_MIN_CHUNK_INDEX_COUNT = 1 << 14

#: The `__iter__` of the samplers whose output is fixed once an iteration has started.
_STATELESS_ITERATORS = frozenset(
    sampler_class.__iter__
    for sampler_class in (
        list,
        tuple,
        range,
        np.ndarray,
        torch.Tensor,
        torch_data.SequentialSampler,
        torch_data.RandomSampler,
        torch_data.SubsetRandomSampler,
        torch_data.WeightedRandomSampler,
        torch_data.DistributedSampler,
    )
)


class BatchConverter(NamedTuple):
    """A loader of the library, and how to turn its batches into the user's."""

    plan: SamplingPlan
    coo_loader: Any
    convert_result: Callable[[Any], Any]
    #: Runs before each batch, and returns whether the converter must be replaced.
    poll_changes: Callable[[], bool]
    lock_writes: Callable[[], list[SharedGuard]] = list


class EpochCounter:
    """Numbers a loader's epochs, and maps them to the epochs of the library's loader."""

    def __init__(self) -> None:
        self._next_position, self._is_position_set = EpochPosition(0, 0), False
        self._random_epochs: dict[int, int] = {}

    def set_position(self, epoch: Any, batch: Any) -> None:
        position = convert_position(epoch, batch)
        for name, value in zip(("epoch", "batch"), position, strict=True):
            if value < 0:
                raise BadValueError(f"{name} is {value}; it must not be negative")
        self._next_position, self._is_position_set = position, True

    def begin_epoch(self, generator: torch.Generator | None, *, is_random: bool) -> EpochPosition:
        """Advance to the next epoch, and return the library's position for it.

        With `is_random`, the library's epoch is a random number from torch, as the seed of a
        `DataLoader` is. It is kept, so that `set_position` can repeat the epoch.
        """
        (epoch, batch_index), is_set = self._next_position, self._is_position_set
        self._next_position, self._is_position_set = EpochPosition(epoch + 1, 0), False
        if is_random:
            if not (is_set and epoch in self._random_epochs):
                self._random_epochs[epoch] = generate_torch_seed(generator)
            epoch = self._random_epochs[epoch]
        return EpochPosition(epoch, batch_index)


def can_read_ahead(batch_sampler: Any) -> bool:
    """Return whether reading `batch_sampler` early cannot change what it yields."""
    if type(batch_sampler).__iter__ is torch_data.BatchSampler.__iter__:
        batch_sampler = batch_sampler.sampler
    return getattr(type(batch_sampler), "__iter__", None) in _STATELESS_ITERATORS


def split_into_chunks(batches: Iterable[Any]) -> Iterator[list[Any]]:
    """Group batches of indices, so that an endless sampler is read in bounded steps."""
    chunk, index_count = [], 0
    for batch in batches:
        chunk.append(batch)
        index_count += max(len(batch), 1)
        if index_count >= _MIN_CHUNK_INDEX_COUNT and len(chunk) >= _MIN_CHUNK_BATCH_COUNT:
            yield chunk
            chunk, index_count = [], 0
    if chunk:
        yield chunk


def _flatten_batches(batches: Sequence[Any]) -> dict[str, Any]:
    if isinstance(batches[0], (torch.Tensor, np.ndarray)):
        arrays = (convert_target_indices(torch.as_tensor(batch)) for batch in batches)
        indices = np.concatenate(list(arrays))
    else:
        indices = convert_target_indices(itertools.chain.from_iterable(batches))
    return {"indices": indices, "sizes": list(map(len, batches))}


def generate_prefetched_batches(
    get_converter: Callable[[], BatchConverter],
    start: EpochPosition,
    batch_count: int,
    batches: Sequence[Any] | None,
    timeout: float,
) -> Iterator[Any]:
    """Yield `batch_count` converted batches from `start` on: `batches`, or the rest of the epoch.

    `timeout` limits the seconds of waiting for one batch, unless it is 0.
    """

    def start_epoch(batch_index: int) -> RunningEpoch | None:
        options: dict[str, Any] = {"epoch": start.epoch, "batch": batch_index}
        if batches is not None:
            if not (remaining_batches := batches[batch_index - start.batch_index :]):
                return None
            options |= _flatten_batches(remaining_batches)
        plan, coo_loader, convert_result, poll_changes, lock_writes = get_converter()
        handle = plan.context.call_function(_START_EPOCH, coo_loader, options)
        return RunningEpoch(plan.context, handle, lock_writes(), poll_changes, convert_result)

    batch_indices = range(start.batch_index, start.batch_index + batch_count)
    return generate_batches(_EPOCH_FUNCTIONS, start_epoch, batch_indices, timeout)


class BatchIterator:
    """An iterator over an epoch that has a length, as that of a `DataLoader` does."""

    def __init__(self, batches: Iterator[Any], count_batches: Callable[[], int]) -> None:
        self._batches, self._count_batches = batches, count_batches

    def __iter__(self) -> BatchIterator:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return self._count_batches()


class KeyedIndices(list[int]):
    """The target indices of a batch, with the position that determines its random numbers."""

    position: EpochPosition


class TargetDataset(Sequence[int]):
    """`range(target_count)`, through which a `DataLoader` passes `KeyedIndices` unchanged."""

    def __init__(self, target_count: int) -> None:
        self._indices = range(target_count)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        return self._indices[index]

    def __getitems__(self, indices: list[int]) -> list[int]:
        return indices
