// Consecutive rows of a hop that have the same relation and sampling parameters. A hop on a
// homogeneous graph has one segment.
#pragma once
#include "cuda/inline_list.cuh"
#include "primitives/search.cuh"
#include "sampling/rule.cuh"

DEVICE u64 get_start(const RowSegment& segment) { return segment.first_row; }
DEVICE u64 get_frontier_index(const RowSegment& segment, u64 row) {
  return segment.first_node + (row - segment.first_row);
}

using RowSegments = InlineList<RowSegment>;
