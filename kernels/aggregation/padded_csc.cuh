// A sparse matrix whose edge count is in device memory.
#pragma once
#include "primitives/search.cuh"

struct EdgeInterval {
  u64 begin, end;
};

// A grid-stride loop in which all lanes of a warp iterate together. It defines `first`, the index
// of lane 0.
#define FOR_WARP_STRIDE(first, count)                                                  \
  for (u64 first = u64(blockIdx.x) * BLOCK_SIZE + get_warp_id() * 32; first < (count); \
       first += u64(gridDim.x) * BLOCK_SIZE)

DEVICE u64 get_offset(const PaddedCsc& csc, u64 row) {
  return min_u64(csc.indptr[row], csc.edge_capacity);
}

DEVICE u64 count_edges(const PaddedCsc& csc) { return get_offset(csc, csc.row_count); }

DEVICE EdgeInterval get_row_edges(const PaddedCsc& csc, u64 row) {
  u64 end = get_offset(csc, row + 1);
  return {min_u64(csc.indptr[row], end), end};
}

DEVICE u32 get_column(const PaddedCsc& csc, u64 edge) {
  u32 column = csc.indices.get_u32(edge), last_column = csc.column_count - 1;
  return column < last_column ? column : last_column;
}

// For an `edge` below `count_edges()`.
DEVICE u32 find_row(const PaddedCsc& csc, u64 edge) {
  return find_containing_row(csc.indptr, csc.row_count, edge);
}

// `find_row(first_edge + lane)`, for a whole warp. Its lanes probe 32 offsets in each step, which
// takes a fifth of the dependent loads. The result for a padding edge is some valid row.
DEVICE u32 find_warp_rows(const PaddedCsc& csc, u64 first_edge) {
  auto load_offset = [&](u64 row) { return row < csc.row_count ? get_offset(csc, row) : ~0ull; };
  u64 first_row = 0;
  NO_UNROLL
  for (u64 span = csc.row_count; span > 1;) {
    span = (span + 31) / 32;
    u64 offset = load_offset(first_row + get_lane_id() * span);
    first_row += (31 - __clz(__ballot_sync(FULL_WARP_MASK, offset <= first_edge) | 1)) * span;
  }
  // The next 32 rows cover the warp's edges, unless some of them are empty.
  u32 row_end = min_u64(load_offset(first_row + 1 + get_lane_id()) - first_edge, 32), index = 0;
#pragma unroll
  for (u32 step = 16; step > 0; step /= 2) {
    if (__shfl_sync(FULL_WARP_MASK, row_end, index + step - 1) <= get_lane_id()) index += step;
  }
  bool is_covered = __shfl_sync(FULL_WARP_MASK, row_end, index) > get_lane_id();
  return is_covered ? min_u64(first_row + index, csc.row_count - 1)
                    : find_row(csc, first_edge + get_lane_id());
}
