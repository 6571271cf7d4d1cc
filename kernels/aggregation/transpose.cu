// The stable transpose of a padded matrix, by a counting sort of its edges.
#include "aggregation/padded_csc.cuh"

// Lists each edge's row and column for a sort. A padding edge gets the column `column_count`.
KERNEL list_edge_endpoints(PaddedCsc csc, IndexArray rows, IndexArray columns) {
  u64 edge_count = count_edges(csc);
  FOR_WARP_STRIDE(first_edge, csc.edge_capacity) {
    u64 edge = first_edge + get_lane_id(), row = find_warp_rows(csc, first_edge);
    if (edge >= csc.edge_capacity) return;
    rows.set(edge, row);
    columns.set(edge, edge < edge_count ? get_column(csc, edge) : csc.column_count);
  }
}

// Counts each column's edges in `offsets[column + 1]`, which must be zero-initialized.
KERNEL count_column_edges(PaddedCsc csc, CountingSort sort) {
  u64 edge_count = count_edges(csc);
  FOR_GRID_STRIDE(edge, csc.edge_capacity) {
    u32 column = sort.columns[edge] = edge < edge_count ? get_column(csc, edge) : csc.column_count;
    if (edge < edge_count) sort.arrival_ranks[edge] = atomicAdd(&sort.offsets[column + 1], 1u);
  }
}

// After the prefix sum of `offsets`: groups the edges by column, in an unspecified order.
KERNEL group_column_edges(PaddedCsc csc, CountingSort sort) {
  FOR_GRID_STRIDE(edge, csc.edge_capacity) {
    u32 column = sort.columns[edge];
    if (column == csc.column_count) continue;
    sort.grouped_edges[sort.offsets[column] + sort.arrival_ranks[edge]] = edge;
  }
}

// Orders each column's edges by position, so that sums over them are reproducible. The work is
// quadratic in a column's edge count.
KERNEL order_column_edges(PaddedCsc csc, CountingSort sort, u32* rows, u32* positions) {
  FOR_WARP_STRIDE(first_edge, csc.edge_capacity) {
    u32 edge = first_edge + get_lane_id(), row = find_warp_rows(csc, first_edge);
    if (edge >= csc.edge_capacity) return;
    u32 column = sort.columns[edge], output_index = edge;
    if (column < csc.column_count) {
      u32 begin = sort.offsets[column], end = sort.offsets[column + 1];
      output_index = begin;
#pragma unroll 16
      for (u32 i = begin; i < end; ++i) output_index += sort.grouped_edges[i] < edge;
    }
    rows[output_index] = row;
    positions[output_index] = edge;
  }
}
