"""Splits a gather's IDs among the ranks and the cache, and merges the rows that come back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._frameworks import infer_context
from .._native import lookup_function
from ..rows import gather
from ._shard import TableShard

_GROUP_ROWS = lookup_function("sharding._CAPI_GroupRows")
_GATHER_CONCATENATED = lookup_function("sharding._CAPI_GatherConcatenated")


class Route(NamedTuple):
    """Where the rows for one table's IDs come from."""

    #: The global IDs that each rank serves.
    ids_by_rank: Sequence[torch.Tensor]
    cache_slots: torch.Tensor
    #: The position of each ID's row among those of all ranks, followed by the cached ones.
    positions: torch.Tensor


def group_ids_with_torch(
    ids: torch.Tensor, end_offsets: list[int]
) -> tuple[torch.Tensor, torch.Tensor, list[int]]:
    """Compute the results of `sharding._CAPI_GroupRows` on any device."""
    shards = torch.bucketize(ids, ids.new_tensor(end_offsets), right=True, out_int32=True)
    order = shards.argsort(stable=True)
    positions = torch.empty_like(order).scatter_(
        0, order, torch.arange(len(ids), device=ids.device)
    )
    return ids[order], positions, shards.bincount(minlength=len(end_offsets)).tolist()


def route_ids(table: TableShard, ids: torch.Tensor, uses_cache: bool) -> Route:
    # The cache counts as one more shard, whose IDs follow those of the last rank.
    row_count, cached_count = table.end_offsets[-1], len(table.cached_ids) - 1
    end_offsets = [*table.end_offsets, row_count + cached_count]
    if uses_cache and cached_count:
        cache_slots = torch.searchsorted(table.cached_ids, ids)
        ids = torch.where(table.cached_ids[cache_slots] == ids, cache_slots + row_count, ids)
    if ids.is_cpu:
        result = infer_context((ids,)).call_function(_GROUP_ROWS, ids, end_offsets)
        grouped, positions, counts = (result[key] for key in ("grouped", "positions", "counts"))
    else:
        grouped, positions, counts = group_ids_with_torch(ids, end_offsets)
    *ids_by_rank, cached_ids = grouped.split(counts)
    return Route(ids_by_rank, cached_ids - row_count, positions)


def merge_rows(
    table: TableShard, route: Route, rank: int, rows_by_rank: Sequence[torch.Tensor]
) -> torch.Tensor:
    """Return a new array with the row of each ID. `rows_by_rank[rank]` is ignored."""
    parts = [*rows_by_rank, gather(table.cache, route.cache_slots)]
    local_ids, positions = route.ids_by_rank[rank], route.positions
    if not positions.is_cpu:
        parts[rank] = table.gather_local_rows(local_ids)
        return gather(torch.cat(parts), positions)
    if table.is_contiguous_on_host():
        # The local rows are read directly from the shard, which saves a copy of them.
        start = sum(map(len, parts[:rank]))
        index = torch.arange(len(positions), device="cpu")
        index[start : start + len(local_ids)] = local_ids + (start - table.local_offset)
        index[start + len(local_ids) :] += len(table.rows) - len(local_ids)
        parts[rank], positions = table.rows, gather(index, positions)
    else:
        parts[rank] = table.gather_local_rows(local_ids)
    rows: torch.Tensor = infer_context((positions,)).call_function(
        _GATHER_CONCATENATED, parts, positions
    )
    return rows
