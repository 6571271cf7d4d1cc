// The relations of a heterogeneous graph's edges, run-length encoded. A relation segment is the
// consecutive in-edges of one node that have the same relation.
#pragma once
#include "primitives/search.cuh"

// Returns the sentinel segment if `node` has no in-edge of `relation`.
DEVICE u64 find_segment(const RelationSegments& segments, u64 node, u64 relation) {
  u64 end = segments.node_offsets[node + 1];
  u64 segment = lower_bound(segments.relations, segments.node_offsets[node], end, relation);
  return segment < end && u64(segments.relations[segment]) == relation ? segment : segments.count;
}

// Locates the in-edges of `node` that have `relation`. The result is an index into
// `edge_offsets`, or into the graph's `indptr` if the graph is homogeneous.
DEVICE u64 find_row(const RelationSegments& segments, u64 node, u64 relation) {
  return segments.node_offsets.is_present() ? find_segment(segments, node, relation) : node;
}
