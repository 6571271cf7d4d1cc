// Uniform neighbor sampling on a graph without relations, times or weights.
//
// A hop is two launches: one samples edges and inserts their sources into a `NodeIdMap`, and one
// relabels those sources. Sizes stay on the GPU, so grids are sized for the worst case, and the
// blocks past the end return immediately.
#include "sampling/hop.cuh"
#include "sampling/relabel.cuh"
#include "sampling/rule.cuh"

// For rows with at most `max_row_length` <= MAX_FLOYD_FANOUT samples. Each step of Floyd's
// algorithm is a separate item, and the steps run in parallel: a step's proposal is replaced if it
// duplicates an earlier proposal, or equals the replacement of an earlier step that was itself
// replaced.
KERNEL_MIN_BLOCKS(6)
sample_small_fanout(GraphView graph, Frontier frontier, SamplingRule rule, u64 max_row_length,
                    u64 rows_per_tile, HopArrays hop, NodeIdMap id_map, ScanState scan,
                    ScalarResult edge_count) {
  __shared__ FilteredRow rows[BLOCK_SIZE];
  __shared__ u64 row_keys[BLOCK_SIZE];
  __shared__ u32 row_prefixes[BLOCK_SIZE];
  __shared__ u32 proposals[TILE_SIZE];
  __shared__ bool is_duplicate[TILE_SIZE];

  RowTile tile(frontier, rows_per_tile);
  if (tile.is_past_end()) return;
  FilteredRow thread_row = tile.load_row(graph, frontier);
  rows[threadIdx.x] = thread_row;
  if (tile.has_row) row_keys[threadIdx.x] = derive_row_key(rule, tile.row);
  u32 tile_total;
  row_prefixes[threadIdx.x] =
      block_exclusive_sum(count_samples(rule, thread_row.degree), tile_total);
  publish_tile_total(scan, tile_total);

  // The tile's items form a row-major matrix with `width` steps for each row.
  u32 width = max_row_length, reciprocal = (1 << 16) / width + 1;
  auto get_row = [&](u32 j) { return u32(get_item_index(0, j)) * reciprocal >> 16; };
  auto get_step = [&](u32 j) { return u32(get_item_index(0, j)) - get_row(j) * width; };
  u32 rank[ITEMS_PER_THREAD];
  bool is_active[ITEMS_PER_THREAD], is_floyd_row[ITEMS_PER_THREAD];
  FOR_EACH_ITEM(j) {
    u32 degree = get_row(j) < u32(rows_per_tile) ? rows[get_row(j)].degree : 0;
    is_active[j] = get_step(j) < count_samples(rule, degree);
    is_floyd_row[j] = is_active[j] && uses_floyd(rule, degree);
    if (is_active[j]) {
      rank[j] = propose_rank(rule, row_keys[get_row(j)], degree, get_step(j));
      proposals[get_item_index(0, j)] = rank[j];
    }
  }
  __syncthreads();
  FOR_EACH_ITEM(j) {
    if (is_floyd_row[j]) {
      u32 item = get_item_index(0, j), first_match = item - get_step(j);
      NO_UNROLL
      while (proposals[first_match] != rank[j]) ++first_match;
      is_duplicate[item] = first_match < item;
    }
  }
  __syncthreads();

  i64 position[ITEMS_PER_THREAD];
  u32 source[ITEMS_PER_THREAD];
  FOR_EACH_ITEM(j) {
    if (is_active[j]) {
      if (is_floyd_row[j]) {
        // The replacement of step `i` is the rank `first_replacement + i`.
        u32 first_item = get_row(j) * width, first_replacement = rows[get_row(j)].degree - width;
        u32 step = get_step(j);
        NO_UNROLL
        while (!is_duplicate[first_item + step] &&
               proposals[first_item + step] - first_replacement < step) {
          step = proposals[first_item + step] - first_replacement;
        }
        if (is_duplicate[first_item + step]) rank[j] = first_replacement + get_step(j);
      }
      position[j] = get_position(graph, rows[get_row(j)], rank[j]);
    }
  }
  FOR_EACH_ITEM(j) {
    if (is_active[j] && graph.indices.is_present()) source[j] = graph.indices.get_u32(position[j]);
  }

  u32 tile_prefix = look_back(scan, tile_total);
  tile.write_indptr(hop.indptr, tile_prefix + row_prefixes[threadIdx.x], tile_prefix + tile_total,
                    edge_count);
  FOR_EACH_ITEM(j) {
    if (is_active[j]) {
      u32 edge = tile_prefix + row_prefixes[get_row(j)] + get_step(j);
      hop.positions.set(edge, position[j]);
      if (graph.indices.is_present()) hop.sources.set(edge, source[j]);
      if (id_map.table.slots) insert(id_map, source[j], edge);
    }
  }
}

// Computes the hop's `indptr` for `sample_large_fanout`.
KERNEL count_edges(GraphView graph, Frontier frontier, SamplingRule rule, IndexArray indptr,
                 ScanState scan, ScalarResult edge_count) {
  RowTile tile(frontier, BLOCK_SIZE);
  if (tile.is_past_end()) return;
  tile.scan_sample_counts(count_samples(rule, tile.load_row(graph, frontier).degree), indptr, scan,
                          edge_count);
}

// For rows of any length. The samples are independent, so each output edge has a thread, and the
// load is balanced whatever the degrees.
KERNEL sample_large_fanout(GraphView graph, Frontier frontier, SamplingRule rule,
                         DeviceCount edge_count, HopArrays hop, NodeIdMap id_map) {
  u64 row_count = load_count(frontier.row_count), count = load_count(edge_count);
  FOR_GRID_STRIDE(edge, count) {
    u64 row_index = find_containing_row(hop.indptr, row_count, edge);
    FilteredRow row = get_row(graph, frontier.nodes[row_index]);
    i64 position = get_position(graph, row,
                                sample_independent_rank(rule, derive_row_key(rule, row_index),
                                                        row.degree, edge - hop.indptr[row_index]));
    hop.positions.set(edge, position);
    if (!graph.indices.is_present()) continue;
    u32 source = graph.indices.get_u32(position);
    hop.sources.set(edge, source);
    if (id_map.table.slots) insert(id_map, source, edge);
  }
}
