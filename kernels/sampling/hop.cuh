// The input rows and output arrays of one sampling hop.
#pragma once
#include "cuda/scalar_result.cuh"
#include "primitives/scan.cuh"
#include "sampling/graph_view.cuh"

// The frontier rows of one block, with at most one row for each thread.
struct RowTile {
  u32 row_count, first_row, row;
  bool has_row, is_last_tile;

  DEVICE RowTile(const Frontier& frontier, u32 rows_per_tile)
      : row_count(load_count(frontier.row_count)) {
    first_row = blockIdx.x * rows_per_tile;
    row = first_row + threadIdx.x;
    has_row = threadIdx.x < rows_per_tile && row < row_count;
    is_last_tile = first_row + rows_per_tile >= row_count;
  }

  // Block 0 runs even for an empty frontier, to publish the edge count.
  DEVICE bool is_past_end() const {
    return blockIdx.x > 0 && first_row >= row_count;
  }

  DEVICE FilteredRow load_row(const GraphView& graph, const Frontier& frontier) const {
    return has_row && row >= load_count(frontier.first_row) ? get_row(graph, frontier.nodes[row])
                                                            : FilteredRow{};
  }

  // `row_start` is the offset of this thread's row, and `tile_end` the end of the tile's last row.
  DEVICE void write_indptr(IndexArray indptr, u64 row_start, u64 tile_end,
                           ScalarResult edge_count) const {
    if (has_row) indptr.set(row, row_start);
    if (is_last_tile && threadIdx.x == 0) {
      indptr.set(row_count, tile_end);
      publish_result(edge_count, tile_end);
    }
  }

  // Scans each row's `sample_count` over the grid, into `indptr`.
  DEVICE void scan_sample_counts(u64 sample_count, IndexArray indptr, ScanState scan,
                                 ScalarResult edge_count) const {
    u64 tile_total, row_prefix = block_exclusive_sum(sample_count, tile_total);
    publish_tile_total(scan, tile_total);
    u64 tile_prefix = look_back(scan, tile_total);
    write_indptr(indptr, tile_prefix + row_prefix, tile_prefix + tile_total, edge_count);
  }
};
