// The weighted row sums of the fused layers. A warp sums one slice of the features for a few rows,
// and the block's warps share a long row. No launch depends on a size that is in device memory.
#pragma once
#include "aggregation/feature_rows.cuh"
#include "aggregation/padded_csc.cuh"

// A term is an edge or, for SHARED_HEADS_GRADIENT, one head of an edge. A row with more terms than
// this is shared by the block.
constexpr u32 MAX_TERMS_PER_WARP = 96;
// A warp sums a long row in chunks of up to this many terms, which bounds the rounding error.
constexpr u32 MAX_TERMS_PER_CHUNK = 1024;
// For SHARED_HEADS: the heads that a warp computes from one read of the features.
constexpr u32 HEADS_PER_WARP = 4;

// For long rows: each thread's sums so far.
template <class Real, u32 SUM_COUNT>
DEVICE Quad<Real>& get_partial_sum(u32 sum_index, u32 thread) {
  __shared__ Quad<Real> partial_sums[SUM_COUNT][BLOCK_SIZE];
  return partial_sums[sum_index][thread];
}

// A lane has QUAD_COUNT quads of features. The input is stored as `Format`.
template <RowSumMode MODE, u32 QUAD_COUNT, class Real, class Format>
struct RowSummer {
  static constexpr u32 HEAD_COUNT = MODE == SHARED_HEADS ? HEADS_PER_WARP : 1;
  static constexpr u32 SLICE_WIDTH = 32 * QUAD_LENGTH * QUAD_COUNT;
  static constexpr u32 SUM_COUNT = QUAD_COUNT * HEAD_COUNT;
  // The terms whose loads a lane has in flight.
  static constexpr u32 BATCH_SIZE = (!Format::IS_VECTOR           ? 3
                                     : MODE == WITH_ROOT_GRADIENT ? 4
                                                                  : 6) /
                                    QUAD_COUNT;
  static constexpr u64 NO_WINDOW = 1ull << 63;
  using Sums = Quad<Real>[SUM_COUNT];

  const RowSumParams& params;
  u32 first_feature;
  u32 first_head;
  // The lanes hold a window of 32 consecutive terms, which can serve several rows. It starts at
  // `window_edge`, unless that is NO_WINDOW.
  u64 window_edge = NO_WINDOW;
  u32 term_row = 0;
  Real term_weights[HEAD_COUNT] = {};

  DEVICE u32 count_terms_per_edge() const {
    return MODE == SHARED_HEADS_GRADIENT ? params.head_count : 1;
  }

  // Either all of a kernel's arrays are accessed as vectors, or none is.
  template <class Visit>
  DEVICE static void dispatch_row_format(const FeatureRows& rows, Visit visit) {
    if constexpr (sizeof(Real) == 8) {
      visit(Format{});
    } else {
      dispatch_element<Format::IS_VECTOR>(rows, visit);
    }
  }

  DEVICE QuadLocation locate_quad(u32 row, u32 quad, u32 feature_offset = 0) const {
    u32 feature = first_feature + quad * 32 * QUAD_LENGTH;
    return {row, feature_offset + feature, int(params.width) - int(feature)};
  }

  // Loads the input row and the weights of term `index`, counted from `first_edge`.
  DEVICE void load_term(u64 first_edge, u32 index) {
    const Real* weights = (const Real*)params.weights;
    u32 head_count = params.head_count;
    u64 edge = min_u64(first_edge + index / count_terms_per_edge(), params.csc.edge_capacity - 1);
    u32 column = get_column(params.csc, edge);
    term_row = MODE == WITH_ROOT || MODE == SHARED_HEADS ? map_row(params.input, column) : column;
    if (MODE == WITH_ROOT_GRADIENT) {
      i64 degree = params.forward_indptr[column + 1] - params.forward_indptr[column];
      term_weights[0] = params.is_mean ? 1 / Real(degree) : 1;
    } else if (MODE == SHARED_HEADS) {
      UNROLLED_FOR(h, HEAD_COUNT) {
        u32 head = first_head + h;
        term_weights[h] = head < head_count ? weights[edge * head_count + head] : 0;
      }
    } else if (MODE == SHARED_HEADS_GRADIENT) {
      term_row = column * head_count + index % head_count;
      term_weights[0] = weights[params.forward_positions[edge] * head_count + index % head_count];
    }
  }

  template <u32 COUNT>
  DEVICE void apply_relu(Quad<Real> (&quads)[COUNT]) const {
    if (!params.applies_relu) return;
    UNROLLED_FOR(j, COUNT) {
      for (Real& value : quads[j].items) value = value < 0 ? 0 : value;
    }
  }

  // Adds the terms of the lanes from `first_lane` to `end_lane`, which shuffles broadcast in turn.
  DEVICE void add_window_terms(u32 first_lane, u32 end_lane, Sums& sums) const {
    NO_UNROLL
    for (u32 lane = first_lane; lane < end_lane; lane += BATCH_SIZE) {
      u32 rows[BATCH_SIZE];
      UNROLLED_FOR(t, BATCH_SIZE) rows[t] = __shfl_sync(FULL_WARP_MASK, term_row, lane + t);
      Quad<Real> quads[BATCH_SIZE * QUAD_COUNT];
      load_quads(params.input, Format{}, quads, [&](u32 j) {
        QuadLocation location = locate_quad(rows[j / QUAD_COUNT], j % QUAD_COUNT);
        if (lane + j / QUAD_COUNT >= end_lane) location.remaining_count = 0;
        return location;
      });
      if constexpr (MODE == WITH_ROOT) apply_relu(quads);
      UNROLLED_FOR(t, BATCH_SIZE) {
        UNROLLED_FOR(h, HEAD_COUNT) {
          Real weight = 1;
          if (MODE != WITH_ROOT) {
            weight = __shfl_sync(FULL_WARP_MASK, term_weights[h], lane + t);
            // A later row's weight may not be finite.
            if (t > 0 && lane + t >= end_lane) weight = 0;
          }
          UNROLLED_FOR(q, QUAD_COUNT) {
            UNROLLED_FOR(i, QUAD_LENGTH) {
              sums[h * QUAD_COUNT + q].items[i] += weight * quads[t * QUAD_COUNT + q].items[i];
            }
          }
        }
      }
    }
  }

  DEVICE void add_edges(u64 first_edge, u32 edge_count, Sums& sums) {
    u32 term_count = edge_count * count_terms_per_edge();
    u32 lane = u32(min_u64(first_edge - window_edge, 32)) * count_terms_per_edge();
    NO_UNROLL
    for (u32 start = 0; start < term_count; start += 32, lane = 32) {
      u32 count = term_count - start < 32 ? term_count - start : 32;
      if (lane + count > 32) {
        load_term(first_edge, start + get_lane_id());
        window_edge = start == 0 ? first_edge : NO_WINDOW;
        lane = 0;
      }
      add_window_terms(lane, lane + count, sums);
    }
  }

  // The rows that `finish_row` reads at the index of the output row: roots or activations.
  DEVICE const FeatureRows& get_own_rows() const {
    return MODE == WITH_ROOT ? params.input : params.activations;
  }

  DEVICE bool reads_own_rows() const {
    return MODE == WITH_ROOT || (MODE == WITH_ROOT_GRADIENT && params.applies_relu);
  }

  DEVICE void finish_with_root(u32 row, u32 own_row, u32 degree, Sums& sums) const {
    Quad<Real> root[QUAD_COUNT];
    load_quads(params.input, Format{}, root, [&](u32 q) { return locate_quad(own_row, q); });
    apply_relu(root);
    Real scale = params.is_mean && degree ? 1 / Real(degree) : 1;
    u32 width = params.width, padding_start = 2 * width, padding_end = params.output_width;
    dispatch_row_format(params.output, [&](auto format) {
      UNROLLED_FOR(q, QUAD_COUNT) {
        for (Real& value : sums[q].items) value *= scale;
        store_quad(params.output, format, locate_quad(row, q), sums[q]);
        store_quad(params.output, format, locate_quad(row, q, width), root[q]);
      }
      if (first_feature >= SLICE_WIDTH) return;
      NO_UNROLL
      for (u32 feature = padding_start + first_feature; feature < padding_end;
           feature += 32 * QUAD_LENGTH) {
        Quad<Real> padding = {{Real(params.has_ones_column && feature == padding_start)}};
        store_quad(params.output, format, {row, feature, int(padding_end - feature)}, padding);
      }
    });
  }

  // Adds the gradient of the row's own features, and applies the derivative of ReLU.
  DEVICE void finish_root_gradient(u32 row, u32 own_row, Sums& sums) const {
    Quad<Real> quads[QUAD_COUNT];
    if (row < params.csc.column_count) {
      auto locate_root_grad = [&](u32 q) { return locate_quad(row, q, params.width); };
      load_quads(params.input, Format{}, quads, locate_root_grad);
      UNROLLED_FOR(q, QUAD_COUNT) {
        UNROLLED_FOR(i, QUAD_LENGTH) sums[q].items[i] += quads[q].items[i];
      }
    }
    if (!params.applies_relu) return;
    dispatch_row_format(params.activations, [&](auto format) {
      load_quads(params.activations, format, quads, [&](u32 q) { return locate_quad(own_row, q); });
    });
    UNROLLED_FOR(q, QUAD_COUNT) {
      UNROLLED_FOR(i, QUAD_LENGTH) {
        if (quads[q].items[i] <= 0) sums[q].items[i] = 0;
      }
    }
  }

  DEVICE void store_sums(u32 row, const Sums& sums) const {
    dispatch_row_format(params.output, [&](auto format) {
      UNROLLED_FOR(s, SUM_COUNT) {
        u32 head = first_head + s / QUAD_COUNT;
        if (MODE == SHARED_HEADS && head >= u32(params.head_count)) break;
        QuadLocation location = locate_quad(row, s % QUAD_COUNT, head * u32(params.width));
        store_quad(params.output, format, location, sums[s]);
      }
    });
  }

  DEVICE void finish_row(u32 row, u32 own_row, u32 degree, Sums& sums) const {
    if constexpr (MODE == WITH_ROOT) {
      finish_with_root(row, own_row, degree, sums);
    } else {
      if constexpr (MODE == WITH_ROOT_GRADIENT) finish_root_gradient(row, own_row, sums);
      store_sums(row, sums);
    }
  }

  DEVICE static void add_partial_sums(u32 thread, Sums& sums) {
    UNROLLED_FOR(s, SUM_COUNT) {
      Quad<Real> partial_sum = get_partial_sum<Real, SUM_COUNT>(s, thread);
      UNROLLED_FOR(i, QUAD_LENGTH) sums[s].items[i] += partial_sum.items[i];
    }
  }

  // Sets `sums` for one row, and returns whether this warp has the result. For a long row, every
  // warp of the block must call this, and they add their chunks in a fixed order.
  DEVICE bool sum_row(u64 first_edge, u32 degree, bool is_long, Sums& sums) {
    u32 chunk_size = degree, start = 0;
    if (is_long) {
      u32 max_chunk_size = (MAX_TERMS_PER_CHUNK - 1) / count_terms_per_edge() + 1;
      chunk_size = min_u64((degree - 1) / WARPS_PER_BLOCK + 1, max_chunk_size);
      start = get_warp_id() * chunk_size;
      UNROLLED_FOR(s, SUM_COUNT) get_partial_sum<Real, SUM_COUNT>(s, threadIdx.x) = {};
    }
    NO_UNROLL
    for (; start < degree || !is_long; start += WARPS_PER_BLOCK * chunk_size) {
      for (Quad<Real>& sum : sums) sum = {};
      add_edges(first_edge + start, degree - start < chunk_size ? degree - start : chunk_size,
                sums);
      if (!is_long) return true;
      add_partial_sums(threadIdx.x, sums);
      UNROLLED_FOR(s, SUM_COUNT) get_partial_sum<Real, SUM_COUNT>(s, threadIdx.x) = sums[s];
    }
    __syncthreads();
    for (Quad<Real>& sum : sums) sum = {};
    NO_UNROLL
    for (u32 thread = threadIdx.x; get_warp_id() == 0 && thread < BLOCK_SIZE; thread += 32) {
      add_partial_sums(thread, sums);
    }
    __syncthreads();
    return get_warp_id() == 0;
  }

  // Consecutive blocks have the slices and the heads of the same rows.
  DEVICE static void sum_block_rows(const RowSumParams& params) {
    u32 slice_count = (u32(params.width) - 1) / SLICE_WIDTH + 1;
    u32 head_groups = MODE == SHARED_HEADS ? (u32(params.head_count) - 1) / HEAD_COUNT + 1 : 1;
    u32 slice = blockIdx.x % slice_count, group = blockIdx.x / slice_count;
    u32 rows_per_warp = params.rows_per_warp, rows_per_block = rows_per_warp * WARPS_PER_BLOCK;
    u32 first_row = group / head_groups * rows_per_block;
    RowSummer summer{params, slice * SLICE_WIDTH + get_lane_id() * QUAD_LENGTH,
                     group % head_groups * HEAD_COUNT};

    // Lane `i` of every warp describes the block's row `i`, so the warps agree on the long rows.
    u32 lane_row = first_row + get_lane_id(), own_row = 0;
    bool has_row = get_lane_id() < rows_per_block && lane_row < params.csc.row_count;
    EdgeInterval edges = has_row ? get_row_edges(params.csc, lane_row) : EdgeInterval{};
    if (has_row && summer.reads_own_rows()) own_row = map_row(summer.get_own_rows(), lane_row);
    // The bound keeps the chunk offsets of an invalid row within 32 bits.
    u32 degree = min_u64(edges.end - edges.begin, 0xFFFF0000);
    bool is_long = u64(degree) * summer.count_terms_per_edge() > MAX_TERMS_PER_WARP;
    u32 long_rows = __ballot_sync(FULL_WARP_MASK, is_long);
    u32 warp_rows = __ballot_sync(FULL_WARP_MASK, has_row) & make_low_mask(rows_per_warp)
                                                                 << get_warp_id() * rows_per_warp;

    NO_UNROLL
    for (u32 rows = warp_rows | long_rows; rows; rows &= rows - 1) {
      u32 lane = __ffs(rows) - 1, row_degree = __shfl_sync(FULL_WARP_MASK, degree, lane);
      u32 row_to_read = __shfl_sync(FULL_WARP_MASK, own_row, lane);
      u64 first_edge = __shfl_sync(FULL_WARP_MASK, edges.begin, lane);
      UNROLLED_FOR(q, QUAD_COUNT) {
        if (!summer.reads_own_rows()) break;
        prefetch_quad(summer.get_own_rows(), summer.locate_quad(row_to_read, q));
      }
      Sums sums;
      if (summer.sum_row(first_edge, row_degree, long_rows >> lane & 1, sums)) {
        summer.finish_row(first_row + lane, row_to_read, row_degree, sums);
      }
    }
  }
};

template <RowSumMode MODE, u32 QUAD_COUNT, bool IS_VECTORIZED>
DEVICE void dispatch_input_dtype(const RowSumParams& params) {
  dispatch_element<IS_VECTORIZED>(params.input, [&](auto format) {
    RowSummer<MODE, QUAD_COUNT, float, decltype(format)>::sum_block_rows(params);
  });
}

#define ROW_SUM_PARAMETERS const __grid_constant__ RowSumParams params

// Each variant is a separate kernel, so that it has only the registers that it needs.
#define DEFINE_ROW_SUM_KERNELS(name, MODE, min_blocks)                                          \
  KERNEL_MIN_BLOCKS(min_blocks)                                                                 \
  name##_narrow(ROW_SUM_PARAMETERS) { dispatch_input_dtype<MODE, 1, true>(params); }            \
  KERNEL name##_unaligned(ROW_SUM_PARAMETERS) { dispatch_input_dtype<MODE, 1, false>(params); } \
  KERNEL name##_f64(ROW_SUM_PARAMETERS) {                                                       \
    RowSummer<MODE, 1, double, QuadFormat<double, false>>::sum_block_rows(params);              \
  }

#define DEFINE_WIDE_ROW_SUM_KERNEL(name, MODE, min_blocks) \
  KERNEL_MIN_BLOCKS(min_blocks)                            \
  name##_wide(ROW_SUM_PARAMETERS) { dispatch_input_dtype<MODE, 2, true>(params); }
