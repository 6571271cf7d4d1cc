// A CSC graph as the samplers read it: as if its excluded edges were deleted. A row is a node's
// in-edges, and a position is an index into the CSC arrays.
#pragma once
#include "sampling/exclusion_masks.cuh"

constexpr u64 MASKED_ROW_FLAG = 1ull << 63;

struct FilteredRow {
  i64 start;
  u32 degree;  // the number of non-excluded edges
  u32 excluded_count;
  // An index into `GraphView::excluded_positions`, or MASKED_ROW_FLAG plus an index into
  // `ExclusionMasks::chunks`.
  u64 first_excluded;
};

// Applies `excluded_positions`, but not `masks`, to [start, end).
DEVICE FilteredRow filter_positions(const GraphView& graph, i64 start, i64 end) {
  u64 first = lower_bound(graph.excluded_positions, 0, graph.excluded_count, start), last = first;
  if (first < graph.excluded_count && graph.excluded_positions[first] < end) {
    last = lower_bound(graph.excluded_positions, first,
                       min_u64(graph.excluded_count, first + (end - start)), end);
  }
  return {start, u32(end - start - (last - first)), u32(last - first), first};
}

// An out-of-range `node` has no edges. The call that received it reports the error.
DEVICE FilteredRow get_row(const GraphView& graph, u64 node) {
  if (node >= graph.node_count) return {};
  i64 start = graph.indptr[node], end = graph.indptr[node + 1];
  if (const MaskedRow* masked = find_row(graph.masks, node)) {
    return {start, u32(end - start - masked->excluded_count), masked->excluded_count,
            masked->first_chunk + MASKED_ROW_FLAG};
  }
  return filter_positions(graph, start, end);
}

// Not inlined, since few rows have excluded edges.
static __device__ __noinline__ u32 convert_rank_to_offset(FilteredRow row, u32 rank,
                                                          const i64* excluded,
                                                          const MaskChunk* chunks) {
  if (row.first_excluded >= MASKED_ROW_FLAG) {
    return select_kept_edge(chunks + (row.first_excluded - MASKED_ROW_FLAG),
                            row.degree + row.excluded_count, rank);
  }
  return rank + partition_point(0, row.excluded_count, [&](u64 i) {
           return excluded[row.first_excluded + i] - i64(i) <= row.start + rank;
         });
}

// The position of the row's non-excluded edge with `rank`.
DEVICE i64 get_position(const GraphView& graph, const FilteredRow& row, u32 rank) {
  return row.start +
         (row.excluded_count
              ? convert_rank_to_offset(row, rank, (const i64*)graph.excluded_positions.address,
                                       graph.masks.chunks)
              : rank);
}
