// Validation, reductions, searches and concatenation for index arrays.
#include "cuda/scalar_result.cuh"
#include "primitives/search.cuh"

// Flags the IDs outside [0, limit).
KERNEL flag_out_of_range(IndexArray ids, u64 count, u64 limit, ScalarResult first_invalid) {
  FOR_GRID_STRIDE(i, count) {
    if (u64(ids[i]) >= limit) flag_index(first_invalid, i, count);
  }
  publish_accumulator(first_invalid);
}

KERNEL flag_unequal(IndexArray left, IndexArray right, u64 count, ScalarResult has_mismatch) {
  bool is_unequal = false;
  FOR_GRID_STRIDE(i, count) is_unequal |= left[i] != right[i];
  accumulate_warp_max(has_mismatch, is_unequal);
  publish_accumulator(has_mismatch);
}

// The maximum of `ids[i]`, or with `use_differences` of `ids[i + 1] - ids[i]`, as unsigned values.
// It is clamped to 2^63, so that it differs from the host's sentinel for an unpublished result.
KERNEL reduce_max_id(IndexArray ids, u64 count, u64 use_differences, ScalarResult maximum) {
  u64 thread_max = 0;
  FOR_GRID_STRIDE(i, count) {
    thread_max = max_u64(thread_max, use_differences ? u64(ids[i + 1]) - u64(ids[i]) : ids[i]);
  }
  accumulate_warp_max(maximum, min_u64(thread_max, 1ull << 63));
  publish_accumulator(maximum);
}

// Every ID must be a valid index into `histogram`. A bin wraps on overflow.
KERNEL accumulate_id_histogram(IndexArray ids, u64 count, u32* histogram) {
  FOR_GRID_STRIDE(i, count) atomicAdd(histogram + ids[i], 1u);
}

// If `queries` is absent, query `i` is `i`.
KERNEL search_lower_bounds(IndexArray sorted, u64 sorted_count, IndexArray queries, u64 query_count,
                         IndexArray output) {
  FOR_GRID_STRIDE(i, query_count) {
    output.set(i, lower_bound(sorted, 0, sorted_count, queries.get_or_identity(i)));
  }
}

// Converts CSC offsets to the row of each edge.
KERNEL expand_indptr_to_rows(IndexArray indptr, u64 row_count, u64 edge_count, IndexArray edge_rows) {
  FOR_GRID_STRIDE(edge, edge_count) {
    edge_rows.set(edge, find_containing_row(indptr, row_count, edge));
  }
}

DEVICE u64 get_start(const ConcatSegment& segment) { return segment.first_item; }

// Writes each of `segments` to its output. An invalid ID is replaced by 0, so that later kernels
// stay in bounds until the host reads `first_invalid`.
KERNEL concatenate_segments(const __grid_constant__ InlineList<ConcatSegment> segments, u64 count,
                          IndexArray lookup_table, ScalarResult first_invalid) {
  FOR_GRID_STRIDE(i, count) {
    ConcatSegment segment = find_containing_range(segments, i);
    u64 index = i - segment.first_item;
    u64 id = segment.ids.is_present() ? segment.ids[index] : index / segment.bound;
    if (segment.ids.is_present() && id >= segment.bound && ~segment.bound) {
      flag_index(first_invalid, i, count);
      id = 0;
    }
    id += segment.offset;
    segment.output.set(index, segment.uses_lookup_table ? lookup_table[id] : id);
  }
  publish_accumulator(first_invalid);
}
