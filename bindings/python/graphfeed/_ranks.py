"""Resolves the rank and the world size by which a loader partitions its targets."""

from __future__ import annotations

import os
import sys
from collections import Counter
from typing import Any, NamedTuple

from ._arrays import to_builtin
from ._native import call_function, lookup_function
from .errors import BadTypeError, BadValueError

_DIVIDE_THREADS = lookup_function("global_config._CAPI_DivideThreads")


class RankInfo(NamedTuple):
    rank: int
    world_size: int


_SINGLE_RANK = RankInfo(0, 1)
#: How many loaders of each length have called `check_same_seed` in this process.
_loader_count_by_length: Counter[int] = Counter()


def detect_ranks() -> RankInfo:
    """Read torch.distributed's default group, or else torchrun's environment variables."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return RankInfo(distributed.get_rank(), distributed.get_world_size())
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return RankInfo(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    return _SINGLE_RANK


def _divide_threads(world_size: int) -> None:
    """Divide the default thread count among the ranks of this host.

    Ranks from `mp.spawn` have no launcher variable with that count. This assumes one rank for each
    GPU, or a single host if there are no GPUs.
    """
    torch = sys.modules.get("torch")
    gpu_count = torch.cuda.device_count() if torch else 0
    call_function(_DIVIDE_THREADS, min(world_size, gpu_count or world_size))


def resolve_ranks(rank: Any, world_size: Any, *, distributed: bool | None) -> RankInfo:
    """Combine a loader's `rank`, `world_size` and `distributed` with the detected values."""
    rank, world_size, detected = to_builtin(rank), to_builtin(world_size), detect_ranks()
    if detected.world_size > 1:
        _divide_threads(detected.world_size)
    if distributed not in (None, True, False):
        raise BadTypeError(f"distributed is {distributed!r}; it must be True, False or None")
    if distributed is not None and not distributed:
        if world_size not in (None, 1) or rank not in (None, 0):
            raise BadValueError(
                f"distributed is False, but rank is {rank} and world_size is {world_size}"
            )
        return _SINGLE_RANK
    if world_size is None:
        if distributed is None and detected.world_size > 1:
            raise BadValueError(
                f"this process is one of {detected.world_size} ranks; pass distributed=True to "
                "split the targets among them, or distributed=False to load them all here"
            )
        world_size = detected.world_size
    if rank is not None:
        return RankInfo(rank, world_size)
    if isinstance(world_size, int) and world_size > 1:
        if world_size != detected.world_size:
            raise BadValueError(
                f"world_size is {world_size}, but {detected.world_size} ranks are detected; "
                "pass this process's rank too"
            )
        return detected
    return RankInfo(0, world_size)


def check_same_seed(seed: int, ranks: RankInfo, batch_count: int) -> None:
    """Raise if another rank has shuffled the corresponding loader with a different `seed`.

    The first rank publishes its seed in the default group's store, so no rank waits for another.
    Loaders correspond by their `batch_count` and their order of creation.
    """
    distributed = sys.modules.get("torch.distributed")
    has_group = distributed and distributed.is_available() and distributed.is_initialized()
    if not (distributed and has_group) or ranks.world_size == 1 or ranks != detect_ranks():
        return
    _loader_count_by_length[batch_count] += 1
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    key = f"graphfeed/seed/{attempt}/{batch_count}/{_loader_count_by_length[batch_count]}"
    try:
        store = distributed.distributed_c10d._get_default_store()
        first_seed = int(store.compare_set(key, "", str(seed)))
    except RuntimeError:
        # The store's host has exited, or the store lacks `compare_set`.
        return
    if first_seed != seed:
        raise BadValueError(
            f"seed is {seed} on rank {ranks.rank}, but {first_seed} on another rank, so they would "
            "shuffle differently and repeat targets; give them all the same seed"
        )
