// Combines each edge's source row with its destination row. A warp takes 32 consecutive edges, so
// the work is balanced whatever the degrees. Padding edges get zeros.
#include "aggregation/feature_rows.cuh"
#include "aggregation/padded_csc.cuh"

// The quads of each operand that a lane loads at once.
constexpr u32 DOT_BATCH_SIZE = 4;
constexpr u32 NO_ROW = ~0u;

// The endpoints of a warp's edges, one edge in each lane.
struct WarpEdges {
  u64 first_edge = (u64(blockIdx.x) * WARPS_PER_BLOCK + get_warp_id()) * 32;
  u32 edge_count = 0;
  u32 source = 0, destination = NO_ROW;

  DEVICE explicit WarpEdges(const SddmmParams& params) {
    if (first_edge >= params.csc.edge_capacity) return;
    edge_count = min_u64(params.csc.edge_capacity - first_edge, 32);
    u64 edge = first_edge + get_lane_id();
    bool is_edge = edge < count_edges(params.csc);
    if (is_edge) source = map_row(params.sources, get_column(params.csc, edge));
    u32 row = find_warp_rows(params.csc, first_edge);
    if (is_edge) destination = row;
  }
};

template <class Real>
DEVICE void compute_dot_products_typed(const SddmmParams& params) {
  WarpEdges edges(params);
  u32 head_count = params.head_count, head_width = params.head_width;
  u32 group_size = params.group_size, group_shift = 31 - __clz(group_size);
  u32 quad_stride = group_size * QUAD_LENGTH, product_count = edges.edge_count * head_count;
  u32 lane_feature = (get_lane_id() & (group_size - 1)) * QUAD_LENGTH;
  NO_UNROLL
  for (u32 first_product = 0; first_product < product_count; first_product += 32 >> group_shift) {
    u32 product_index = first_product + (get_lane_id() >> group_shift);
    u32 edge_offset = product_index / head_count, head = product_index - edge_offset * head_count;
    u32 source = __shfl_sync(FULL_WARP_MASK, edges.source, edge_offset % 32);
    u32 destination = __shfl_sync(FULL_WARP_MASK, edges.destination, edge_offset % 32);
    u32 width = product_index < product_count && destination != NO_ROW ? head_width : 0;
    Real sum = 0;
    NO_UNROLL
    for (u32 start = lane_feature; start < width; start += DOT_BATCH_SIZE * quad_stride) {
      auto locate_quad = [&](u32 row, u32 head_offset, u32 j) {
        u32 feature = start + j * quad_stride;
        return QuadLocation{row, head_offset + feature, int(width) - int(feature)};
      };
      Quad<Real> left[DOT_BATCH_SIZE], right[DOT_BATCH_SIZE];
      u32 source_offset = head * u32(params.source_head_stride);
      load_quads(params.sources, left,
                 [&](u32 j) { return locate_quad(source, source_offset, j); });
      load_quads(params.destinations, right,
                 [&](u32 j) { return locate_quad(destination, head * head_width, j); });
      UNROLLED_FOR(j, DOT_BATCH_SIZE) {
        UNROLLED_FOR(i, QUAD_LENGTH) sum += left[j].items[i] * right[j].items[i];
      }
    }
    NO_UNROLL
    for (u32 distance = 1; distance < group_size; distance *= 2) {
      sum += __shfl_xor_sync(FULL_WARP_MASK, sum, distance);
    }
    if (product_index < product_count && lane_feature == 0) {
      store_float(params.output.values, edges.first_edge * head_count + product_index, sum);
    }
  }
}

// The heads and the edges whose dot products `compute_shared_dot_products` reduces together.
constexpr u32 HEADS_PER_REDUCTION = 4;
constexpr u32 EDGES_PER_REDUCTION = 4;
static_assert(HEADS_PER_REDUCTION * EDGES_PER_REDUCTION == 16, "two lanes get each sum");

// Sums each of `values` over the warp, in fewer shuffles than separate reductions: each step halves
// the values that a lane keeps. Returns the sum of `values[lane * COUNT / 32]`.
template <u32 COUNT, u32 DISTANCE = 16>
DEVICE float reduce_scatter(const float (&values)[COUNT]) {
  if constexpr (DISTANCE == 0) {
    return values[0];
  } else {
    constexpr u32 HALF = COUNT / 2;
    float sums[COUNT - HALF];
    bool is_upper = get_lane_id() & DISTANCE;
    UNROLLED_FOR(i, COUNT - HALF) {
      float kept = is_upper ? values[HALF + i] : values[i];
      float sent = is_upper ? values[i] : values[HALF + i];
      sums[i] = kept + __shfl_xor_sync(FULL_WARP_MASK, sent, DISTANCE);
    }
    return reduce_scatter<COUNT - HALF, DISTANCE / 2>(sums);
  }
}

// For the heads from `first_head` and one quad of features in each lane: adds the warp's dot
// products to the output. A destination's features stay in registers for all of its edges.
template <class Format>
DEVICE void add_shared_dot_products(const SddmmParams& params, const WarpEdges& edges,
                                    u32 first_head, u32 feature) {
  u32 head_count = params.head_count, width = params.head_width, loaded_row = NO_ROW;
  int remaining_count = int(width) - int(feature);
  float* output = (float*)params.output.values.address + edges.first_edge * head_count;
  Quad<float> destination[HEADS_PER_REDUCTION] = {};
  NO_UNROLL
  for (u32 first_edge_offset = 0; first_edge_offset < edges.edge_count;
       first_edge_offset += EDGES_PER_REDUCTION) {
    Quad<float> sources[EDGES_PER_REDUCTION];
    load_quads(params.sources, Format{}, sources, [&](u32 j) {
      return QuadLocation{__shfl_sync(FULL_WARP_MASK, edges.source, first_edge_offset + j), feature,
                          remaining_count};
    });
    float products[EDGES_PER_REDUCTION * HEADS_PER_REDUCTION] = {};
    UNROLLED_FOR(j, EDGES_PER_REDUCTION) {
      u32 row = __shfl_sync(FULL_WARP_MASK, edges.destination, first_edge_offset + j);
      if (row == NO_ROW) continue;
      if (row != loaded_row) {
        loaded_row = row;
        dispatch_element<true>(params.destinations, [&](auto format) {
          load_quads(params.destinations, format, destination, [&](u32 h) {
            u32 head = first_head + h;
            return QuadLocation{row, head * width + feature,
                                head < head_count ? remaining_count : 0};
          });
        });
      }
      UNROLLED_FOR(h, HEADS_PER_REDUCTION) {
        UNROLLED_FOR(i, QUAD_LENGTH) {
          products[j * HEADS_PER_REDUCTION + h] += sources[j].items[i] * destination[h].items[i];
        }
      }
    }
    float sum = reduce_scatter(products);
    u32 product_index = get_lane_id() / 2,
        edge = first_edge_offset + product_index / HEADS_PER_REDUCTION;
    u32 head = first_head + product_index % HEADS_PER_REDUCTION;
    if (get_lane_id() % 2 == 0 && edge < edges.edge_count && head < head_count) {
      float& result = output[edge * head_count + head];
      bool is_first_feature_tile = feature < 32 * QUAD_LENGTH;
      result = is_first_feature_tile ? sum : result + sum;
    }
  }
}

// For ADD and MUL. A row is one head.
template <class Real>
DEVICE void combine_elements_typed(const SddmmParams& params) {
  WarpEdges edges(params);
  u32 width = params.head_width, quads_per_edge = (width + QUAD_LENGTH - 1) / QUAD_LENGTH;
  u32 quad_count = edges.edge_count * quads_per_edge;
  FeatureRows output = params.output;
  output.values.address = (char*)output.values.address + edges.first_edge * output.row_stride;
  NO_UNROLL
  for (u32 first_quad = 0; first_quad < quad_count; first_quad += 32) {
    u32 quad_index = first_quad + get_lane_id(), edge_offset = quad_index / quads_per_edge;
    u32 feature = (quad_index - edge_offset * quads_per_edge) * QUAD_LENGTH;
    u32 source = __shfl_sync(FULL_WARP_MASK, edges.source, edge_offset % 32);
    u32 destination = __shfl_sync(FULL_WARP_MASK, edges.destination, edge_offset % 32);
    int output_count = quad_index < quad_count ? width - feature : 0;
    int input_count = destination == NO_ROW ? 0 : output_count;
    Quad<Real> left[1], right[1];
    load_quads(params.sources, left,
               [&](u32) { return QuadLocation{source, feature, input_count}; });
    load_quads(params.destinations, right,
               [&](u32) { return QuadLocation{destination, feature, input_count}; });
    UNROLLED_FOR(i, QUAD_LENGTH) {
      Real &result = left[0].items[i], operand = right[0].items[i];
      result = params.operation == ADD ? result + operand : result * operand;
    }
    dispatch_format<Real>(output, [&](auto format) {
      store_quad(output, format, {edge_offset, feature, output_count}, left[0]);
    });
  }
}

#define SDDMM_PARAMETERS const __grid_constant__ SddmmParams params

KERNEL_MIN_BLOCKS(4)
compute_dot_products(SDDMM_PARAMETERS) { compute_dot_products_typed<float>(params); }
// For DOT with a `source_head_stride` of 0, vectorized inputs and a float32 output.
KERNEL_MIN_BLOCKS(3)
compute_shared_dot_products(SDDMM_PARAMETERS) {
  WarpEdges edges(params);
  NO_UNROLL
  for (u32 head = 0; head < u32(params.head_count); head += HEADS_PER_REDUCTION) {
    NO_UNROLL
    for (u32 start = 0; start < u32(params.head_width); start += 32 * QUAD_LENGTH) {
      dispatch_element<true>(params.sources, [&](auto format) {
        add_shared_dot_products<decltype(format)>(params, edges, head,
                                                  start + get_lane_id() * QUAD_LENGTH);
      });
    }
  }
}
KERNEL compute_dot_products_f64(SDDMM_PARAMETERS) { compute_dot_products_typed<double>(params); }
KERNEL combine_elements(SDDMM_PARAMETERS) { combine_elements_typed<float>(params); }
KERNEL combine_elements_f64(SDDMM_PARAMETERS) { combine_elements_typed<double>(params); }
