// Converts a sampled hop from CSC to a part of a COO edge list.
#include "primitives/search.cuh"

// The edges of one relation in a hop, which end at the next span's `first_edge`.

DEVICE u64 get_start(const EdgeSpan& span) {
  return span.first_edge;
}

// `endpoints` is absent if only the values are requested.
KERNEL write_hop_edge_list(const __grid_constant__ InlineList<EdgeSpan> spans, HopColumns hop,
                         IndexArray endpoints, IndexArray values) {
  FOR_GRID_STRIDE(edge, hop.edge_count) {
    EdgeSpan span = find_containing_range(spans, edge);
    u64 index = edge - span.first_edge;
    values.set(span.value_start + index, hop.values[edge] + span.value_offset);
    if (!endpoints.is_present()) continue;
    u64 row = find_containing_row(hop.indptr, hop.row_count, edge);
    endpoints.set(span.source_start + index, hop.per_type_ids.get_or_identity(hop.sources[edge]));
    endpoints.set(span.destination_start + index,
                  hop.row_ids.is_present() ? hop.row_ids[row] : row - span.first_row);
  }
}
