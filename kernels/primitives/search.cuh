// Binary searches by one thread.
#pragma once
#include "cuda/common.cuh"
#include "cuda/inline_list.cuh"
#include "tensor/index_array.cuh"

// The first index in [low, high) for which `is_before` is false, or `high`.
template <class Predicate>
DEVICE u64 partition_point(u64 low, u64 high, Predicate is_before) {
  NO_UNROLL
  while (low < high) {
    u64 middle = (low + high) / 2;
    if (is_before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

DEVICE u64 lower_bound(IndexArray sorted, u64 low, u64 high, i64 value) {
  return partition_point(low, high, [&](u64 i) { return sorted[i] < value; });
}

// The row for which `indptr[row] <= position < indptr[row + 1]`.
DEVICE u64 find_containing_row(IndexArray indptr, u64 row_count, i64 position) {
  return lower_bound(indptr, 1, row_count, position + 1) - 1;
}

// The last of `ranges` whose `get_start()` is at most `index`. The starts ascend from 0.
template <class Range>
DEVICE Range find_containing_range(const InlineList<Range>& ranges, u64 index) {
  return ranges[partition_point(1, ranges.count,
                                [&](u64 i) { return get_start(ranges[i]) <= index; }) -
                1];
}
