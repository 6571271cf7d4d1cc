// The edges that a row can sample, given its relation, time limit, weights and exclusions.
#pragma once
#include "graph/relation_segments.cuh"
#include "sampling/graph_view.cuh"
#include "sampling/row_segment.cuh"

// Consecutive CSC positions. An offset is relative to `start`.
struct alignas(16) EdgeRange {
  i64 start;
  u64 first_excluded;  // an index into `GraphView::excluded_positions`
  u32 length;
  u32 excluded_count;
  u32 degree;  // the number of candidates: edges that are not excluded and have a positive weight
  u32 tree;
};

// The sum over the range's first `count` edges.
DEVICE u64 sum_edges(const PrefixSums& sums, const EdgeRange& range, u32 count) {
  return u64(sums.all_edges[range.start + count]) - sums.all_edges[range.start];
}

// The sum over the range's first `count` excluded edges.
DEVICE u64 sum_excluded(const PrefixSums& sums, const EdgeRange& range, u32 count) {
  return count ? sums.excluded_edges[range.first_excluded + count] -
                     sums.excluded_edges[range.first_excluded]
               : 0;
}

// Maps a point among the non-excluded edges to a point among all edges of the range.
DEVICE u64 skip_excluded(const PrefixSums& sums, const EdgeRange& range,
                         IndexArray excluded_positions, u64 point) {
  auto is_before_point = [&](u64 i) {
    return sum_edges(sums, range, excluded_positions[range.first_excluded + i] - range.start) -
               sum_excluded(sums, range, i) <=
           point;
  };
  return point +
         sum_excluded(sums, range, partition_point(0, range.excluded_count, is_before_point));
}

// The offset of the edge whose interval contains `point`. `total` is the sum over the range.
// It is an exponential search from the offset that equal values would give.
DEVICE u32 find_offset(const PrefixSums& sums, const EdgeRange& range, u64 point, u64 total) {
  u64 origin = sums.all_edges[range.start], low = 0, high = range.length;
  auto starts_by_point = [&](u64 offset) {
    return sums.all_edges[range.start + offset] - origin <= point;
  };
  u64 probe = min_u64(float(point) / float(total) * range.length, range.length - 1);
  NO_UNROLL
  for (u64 step = 2; probe - low < high - low; step *= 2) {
    if (starts_by_point(probe)) {
      low = probe;
      probe += step;
    } else {
      high = probe;
      probe -= step;
    }
  }
  return partition_point(low + 1, high, starts_by_point) - 1;
}

DEVICE u64 derive_row_key(const CandidateEdges& edges, const RowSegment& segment, u64 row) {
  return derive_row_key(segment.rule, edges.row_ids.get_or_identity(row));
}

DEVICE EdgeRange make_range(const CandidateEdges& edges, i64 start, i64 end, u32 tree) {
  FilteredRow row = filter_positions(edges.graph, start, end);
  EdgeRange range = {start, row.first_excluded, u32(end - start), row.excluded_count, row.degree,
                     tree};
  if (edges.positive_counts.all_edges.is_present()) {
    range.degree = sum_edges(edges.positive_counts, range, range.length) -
                   sum_excluded(edges.positive_counts, range, range.excluded_count);
  }
  return range;
}

// The offset of the candidate edge with `rank`.
DEVICE u32 select_candidate(const CandidateEdges& edges, const EdgeRange& range, u32 rank) {
  if (range.degree + range.excluded_count == range.length) {
    return get_position(edges.graph,
                        {range.start, range.degree, range.excluded_count, range.first_excluded},
                        rank) -
           range.start;
  }
  return find_offset(
      edges.positive_counts, range,
      skip_excluded(edges.positive_counts, range, edges.graph.excluded_positions, rank),
      sum_edges(edges.positive_counts, range, range.length));
}

DEVICE bool is_excluded(const CandidateEdges& edges, const EdgeRange& range, u32 offset) {
  u64 end = range.first_excluded + range.excluded_count;
  u64 index =
      lower_bound(edges.graph.excluded_positions, range.first_excluded, end, range.start + offset);
  return index < end && edges.graph.excluded_positions[index] == range.start + offset;
}

// An out-of-range node has no edges. The call that received it reports the error.
DEVICE EdgeRange find_range(const CandidateEdges& edges, const RowSegment& segment,
                            IndexArray nodes, u64 frontier_index) {
  u64 node = nodes[frontier_index];
  bool is_sparse = edges.row_ids.is_present();
  if ((!is_sparse && node >= edges.graph.node_count) || segment.rule.fanout == 0) return {};
  u64 row = is_sparse ? node : find_row(edges.relation_segments, node, segment.relation);
  const IndexArray& offsets = edges.relation_segments.node_offsets.is_present()
                                  ? edges.relation_segments.edge_offsets
                                  : edges.graph.indptr;
  i64 start = offsets[row], end = offsets[row + 1];
  if (start == end) return {};
  u32 tree = edges.trees.is_present() ? edges.trees.get_u32(frontier_index) : 0;
  if (edges.times.is_present() && segment.is_timed) {
    i64 seed_time = edges.seed_times[tree];
    end = lower_bound(edges.times, start, end, seed_time);
    if (edges.window) {
      start = partition_point(
          start, end, [&](u64 i) { return u64(seed_time) - edges.times[i] >= edges.window; });
    }
  }
  EdgeRange range = make_range(edges, start, end, tree);
  if (!edges.is_recent || !segment.is_timed || range.degree <= segment.rule.fanout) return range;
  return make_range(
      edges, start + select_candidate(edges, range, range.degree - segment.rule.fanout), end, tree);
}
