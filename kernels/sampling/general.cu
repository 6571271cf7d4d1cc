// Neighbor sampling with relations, times, weights or LABOR.
//
// `find_edge_ranges` computes each row's `EdgeRange` and the hop's `indptr`. Each of the other
// kernels then samples the rows of one algorithm, and skips the rest. `count_and_sample_uniform`
// does both for the commonest hops.
#include "sampling/sample_output.cuh"
#include "sampling/top_k.cuh"

// A row of a hop, and the number of its edges to sample.
struct CandidateRow {
  RowSegment segment;
  EdgeRange range;
  u32 sample_count;
};

// Returns this thread's row of `tile`. Without samples, only `sample_count` is valid.
DEVICE CandidateRow find_candidate_row(const RowSegments& segments, const CandidateEdges& edges,
                                       const Frontier& frontier, const RowTile& tile) {
  if (!tile.has_row || tile.row < load_count(frontier.first_row)) return {};
  RowSegment segment = find_containing_range(segments, tile.row);
  EdgeRange range =
      find_range(edges, segment, frontier.nodes, get_frontier_index(segment, tile.row));
  return {segment, range, count_samples(segment.rule, range.degree)};
}

KERNEL find_edge_ranges(const __grid_constant__ RowSegments segments, CandidateEdges edges,
                      Frontier frontier, EdgeRange* ranges, IndexArray indptr, ScanState scan,
                      ScalarResult edge_count) {
  RowTile tile(frontier, BLOCK_SIZE);
  if (tile.is_past_end()) return;
  CandidateRow row = find_candidate_row(segments, edges, frontier, tile);
  if (row.sample_count) ranges[tile.row] = row.range;
  tile.scan_sample_counts(row.sample_count, indptr, scan, edge_count);
}

// Whether one thread samples a whole row of a UNIFORM or INVERSE_CDF segment. The host selects the
// kernels to launch by the same condition.
DEVICE bool uses_thread_per_row(const RowSegment& segment, const CandidateEdges& edges) {
  return segment.algorithm == UNIFORM
             ? count_samples(segment.rule, edges.max_degree) <= MAX_FLOYD_FANOUT
             : !segment.rule.replace;
}

// The upper bound of `width * rows_per_tile`, where `width` is the most samples that a row has.
constexpr u32 MAX_TILE_SAMPLES = 2 * TILE_SIZE;

// The samples of a block's rows in shared memory, where each thread samples one row.
struct TileSamples {
  // `width` for each row, relative to the row's entry in `starts`.
  u32 offsets[MAX_TILE_SAMPLES];
  u32 sample_counts[BLOCK_SIZE], first_edges[BLOCK_SIZE], trees[BLOCK_SIZE];
  i64 starts[BLOCK_SIZE];

  // Returns where this thread writes the offsets of its row.
  DEVICE u32* start_row(const EdgeRange& range, u32 width) {
    starts[threadIdx.x] = range.start;
    trees[threadIdx.x] = range.tree;
    return offsets + threadIdx.x * width;
  }

  // Loads the sources, and writes the edges with coalesced accesses. Every thread passes the sample
  // count of its row, and the output index of the row's first edge.
  DEVICE void write_edges(const GraphView& graph, const SampleOutput& output, u32 sample_count,
                          u32 first_edge, u32 width, u32 rows_per_tile) {
    sample_counts[threadIdx.x] = sample_count;
    first_edges[threadIdx.x] = first_edge;
    if (!__syncthreads_or(sample_count)) return;

    u32 reciprocal = (1 << 18) / width + 1;
    for (u32 tile = 0; tile * TILE_SIZE < rows_per_tile * width; ++tile) {
      auto get_row = [&](u32 j) { return u32(get_item_index(tile, j)) * reciprocal >> 18; };
      auto get_step = [&](u32 j) { return u32(get_item_index(tile, j)) - get_row(j) * width; };
      auto get_position = [&](u32 j) {
        return starts[get_row(j)] + offsets[get_item_index(tile, j)];
      };
      bool is_active[ITEMS_PER_THREAD];
      u32 source[ITEMS_PER_THREAD];
      FOR_EACH_ITEM(j)
        is_active[j] = get_row(j) < rows_per_tile && get_step(j) < sample_counts[get_row(j)];
      FOR_EACH_ITEM(j) {
        if (is_active[j]) source[j] = load_source(output, graph, get_position(j));
      }
      FOR_EACH_ITEM(j) {
        if (is_active[j]) {
          write_edge(output, first_edges[get_row(j)] + get_step(j), get_position(j), source[j],
                     trees[get_row(j)]);
        }
      }
    }
  }
};

// Samples the block's rows of `algorithm`, after `find_edge_ranges`. Each thread calls
// `sample_row(range, rule, row_key, sample_count, offsets)` for one row.
template <class SampleRow>
DEVICE void sample_row_tile(const RowSegments& segments, const CandidateEdges& edges,
                            const SampleOutput& output, SamplingAlgorithm algorithm, u32 width,
                            u32 rows_per_tile, SampleRow sample_row) {
  __shared__ TileSamples samples;
  u32 first_row = blockIdx.x * rows_per_tile, row = first_row + threadIdx.x;
  u32 row_count = load_count(output.row_count), first_edge = 0;
  if (first_row >= row_count) return;
  u32 sample_count =
      threadIdx.x < rows_per_tile && row < row_count ? count_samples(output, row) : 0;
  if (sample_count) {
    RowSegment segment = find_containing_range(segments, row);
    if (segment.algorithm == algorithm && uses_thread_per_row(segment, edges)) {
      EdgeRange range = output.ranges[row];
      first_edge = output.hop.indptr[row];
      sample_row(range, segment.rule, derive_row_key(edges, segment, row), sample_count,
                 samples.start_row(range, width));
    } else {
      sample_count = 0;
    }
  }
  samples.write_edges(edges.graph, output, sample_count, first_edge, width, rows_per_tile);
}

DEVICE void sample_uniform_row(const CandidateEdges& edges, const EdgeRange& range,
                               SamplingRule rule, u64 row_key, u32 sample_count, u32* offsets) {
  NO_UNROLL
  for (u32 step = 0; step < sample_count; ++step) {
    u32 rank = propose_rank(rule, row_key, range.degree, step);
    bool is_duplicate = false;
    if (uses_floyd(rule, range.degree)) {
      for (u32 earlier = 0; earlier < step; ++earlier) is_duplicate |= offsets[earlier] == rank;
    }
    offsets[step] = is_duplicate ? range.degree - sample_count + step : rank;
  }
  // Ranks equal offsets if every edge is a candidate.
  if (range.degree < range.length) {
    NO_UNROLL
    for (u32 step = 0; step < sample_count; ++step) {
      offsets[step] = select_candidate(edges, range, offsets[step]);
    }
  }
}

KERNEL sample_rows_uniform(const __grid_constant__ RowSegments segments, CandidateEdges edges,
                         SampleOutput output, u64 width, u64 rows_per_tile) {
  sample_row_tile(segments, edges, output, UNIFORM, width, rows_per_tile,
                  [&](auto... arguments) { sample_uniform_row(edges, arguments...); });
}

// `find_edge_ranges` and `sample_rows_uniform` in one launch, for a hop that needs no other kernel.
KERNEL_MIN_BLOCKS(5)
count_and_sample_uniform(const __grid_constant__ RowSegments segments, CandidateEdges edges,
                         Frontier frontier, SampleOutput output, u64 width, u64 rows_per_tile,
                         ScanState scan, ScalarResult edge_count) {
  __shared__ TileSamples samples;
  RowTile tile(frontier, rows_per_tile);
  if (tile.is_past_end()) return;
  CandidateRow row = find_candidate_row(segments, edges, frontier, tile);
  u32 tile_total, row_prefix = block_exclusive_sum(row.sample_count, tile_total);
  publish_tile_total(scan, tile_total);
  if (row.sample_count) {
    sample_uniform_row(edges, row.range, row.segment.rule,
                       derive_row_key(edges, row.segment, tile.row), row.sample_count,
                       samples.start_row(row.range, width));
  }
  u32 tile_prefix = look_back(scan, tile_total);
  tile.write_indptr(output.hop.indptr, tile_prefix + row_prefix, tile_prefix + tile_total,
                    edge_count);
  samples.write_edges(edges.graph, output, row.sample_count, tile_prefix + row_prefix, width,
                      rows_per_tile);
}

// Weighted sampling without replacement. Each step samples a point in the remaining weight, and
// removes the interval of the edge that contains it.
KERNEL sample_rows_inverse_cdf(const __grid_constant__ RowSegments segments, CandidateEdges edges,
                             SampleOutput output, u64 width, u64 rows_per_tile) {
  // For each earlier step of each row: where its interval was removed from the remaining weight,
  // and the interval's length. The arrays are step-major.
  __shared__ u64 removed_starts[MAX_TILE_SAMPLES], removed_weights[MAX_TILE_SAMPLES];
  auto sample_row = [&](const EdgeRange& range, SamplingRule, u64 row_key, u32 sample_count,
                        u32* offsets) {
    if (sample_count == range.degree) {
      NO_UNROLL
      for (u32 step = 0; step < sample_count; ++step) {
        offsets[step] = select_candidate(edges, range, step);
      }
      return;
    }
    const PrefixSums& sums = edges.weight_sums;
    u64 total = sum_edges(sums, range, range.length);
    u64 remaining = total - sum_excluded(sums, range, range.excluded_count);
    u32 stride = rows_per_tile, step = 0, end = threadIdx.x;
    NO_UNROLL
    while (step < sample_count) {
      u64 sampled_point = __umul64hi(generate_random_word(row_key, step), remaining);
      u64 point = sampled_point;
      for (u32 i = threadIdx.x; i < end; i += stride) {
        point += removed_starts[i] <= sampled_point ? removed_weights[i] : 0;
      }
      point = skip_excluded(sums, range, edges.graph.excluded_positions, point);
      u32 offset = offsets[step] = find_offset(sums, range, point, total);
      u64 start = sum_edges(sums, range, offset),
          weight = sum_edges(sums, range, offset + 1) - start;
      for (u32 i = threadIdx.x; i < end; i += stride) {
        removed_starts[i] -= removed_starts[i] > sampled_point ? weight : 0;
      }
      removed_starts[end] = sampled_point - (point - start);
      removed_weights[end] = weight;
      remaining -= weight;
      ++step;
      end += stride;
    }
  };
  sample_row_tile(segments, edges, output, INVERSE_CDF, width, rows_per_tile, sample_row);
}

// For rows whose samples are independent of each other. Each output edge has a thread.
KERNEL sample_independent_edges(const __grid_constant__ RowSegments segments, CandidateEdges edges,
                              SampleOutput output) {
  u64 row_count = load_count(output.row_count), edge_count = output.hop.indptr[row_count];
  FOR_GRID_STRIDE(edge, edge_count) {
    u64 row = find_containing_row(output.hop.indptr, row_count, edge);
    RowSegment segment = find_containing_range(segments, row);
    if (segment.algorithm == TOP_K || uses_thread_per_row(segment, edges)) continue;
    EdgeRange range = output.ranges[row];
    u64 row_key = derive_row_key(edges, segment, row);
    u32 step = edge - output.hop.indptr[row], offset;
    if (segment.algorithm == UNIFORM) {
      offset = select_candidate(edges, range,
                                sample_independent_rank(segment.rule, row_key, range.degree, step));
    } else {
      const PrefixSums& sums = edges.weight_sums;
      u64 total = sum_edges(sums, range, range.length);
      u64 point = __umul64hi(generate_random_word(row_key, step),
                             total - sum_excluded(sums, range, range.excluded_count));
      offset = find_offset(
          sums, range, skip_excluded(sums, range, edges.graph.excluded_positions, point), total);
    }
    copy_edge(output, edges.graph, edge, range, offset);
  }
}

// A warp samples a row of up to this many edges, and the whole block samples a longer one.
constexpr u32 MAX_WARP_ROW_LENGTH = 2048;

KERNEL_MIN_BLOCKS(4)
sample_rows_top_k(const __grid_constant__ RowSegments segments, CandidateEdges edges,
                  SampleOutput output, u64 rows_per_tile) {
  __shared__ KeyBuffer buffers[WARPS_PER_BLOCK];
  // Short rows fill `row_queue` from the front, and long rows from the back. `queued_counts` counts
  // the short rows, then the long rows.
  __shared__ u32 row_queue[BLOCK_SIZE], queued_counts[2], next_short_row;
  u32 first_row = blockIdx.x * rows_per_tile, row = first_row + threadIdx.x;
  u32 row_count = load_count(output.row_count);
  if (first_row >= row_count) return;
  if (threadIdx.x == 0) queued_counts[0] = queued_counts[1] = next_short_row = 0;
  __syncthreads();
  if (threadIdx.x < rows_per_tile && row < row_count && count_samples(output, row) &&
      find_containing_range(segments, row).algorithm == TOP_K) {
    bool is_long = output.ranges[row].length > MAX_WARP_ROW_LENGTH;
    u32 index = atomicAdd(queued_counts + is_long, 1u);
    row_queue[is_long ? BLOCK_SIZE - 1 - index : index] = row;
  }
  __syncthreads();
  NO_UNROLL
  for (u32 i = 0; i < queued_counts[1]; ++i) {
    TopKSampler<BLOCK_SIZE>(segments, edges, output, buffers[0], row_queue[BLOCK_SIZE - 1 - i])
        .sample_row();
  }
  __syncthreads();
  NO_UNROLL
  for (;;) {
    u32 i = __shfl_sync(FULL_WARP_MASK, get_lane_id() == 0 ? atomicAdd(&next_short_row, 1u) : 0, 0);
    if (i >= queued_counts[0]) return;
    TopKSampler<32>(segments, edges, output, buffers[get_warp_id()], row_queue[i]).sample_row();
  }
}
