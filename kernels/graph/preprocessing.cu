// Prepares a graph's edge weights, times and relations for sampling.
//
// `group_ids` holds each edge's group: its CSC row, or its relation segment in a heterogeneous
// graph.
#include "cuda/scalar_result.cuh"
#include "primitives/search.cuh"
#include "tensor/numeric_type.cuh"

constexpr double MAX_FINITE_DOUBLE = 1.7976931348623157e308;

// Flags the weights that are negative, infinite or NaN.
KERNEL flag_invalid_weights(FloatArray weights, u64 count, ScalarResult first_invalid) {
  FOR_GRID_STRIDE(i, count) {
    double weight = load_float<double>(weights, i);
    if (!(weight >= 0 && weight <= MAX_FINITE_DOUBLE)) flag_index(first_invalid, i, count);
  }
  publish_accumulator(first_invalid);
}

// Three kernels quantize the weights to integers, whose sums do not depend on the order of
// addition.

// The approximate sum of a group's quantized weights.
constexpr double QUANTIZED_GROUP_TOTAL = 1ull << 62;
// The fixed-point scale of `group_totals`.
constexpr double GROUP_TOTAL_SCALE = 1ull << 31;
constexpr u64 MIN_NORMAL_DOUBLE_BITS = 1ull << 52;
// A positive weight that quantizes to less than this is reported as imprecise.
constexpr u64 MIN_PRECISE_WEIGHT = 1 << 8;

// The edge's weight divided by its group's maximum.
DEVICE double get_normalized_weight(const QuantizeWeightsParams& params, u64 edge) {
  return load_float<double>(params.weights, edge) /
         __longlong_as_double(
             max_u64(params.group_max_bits[params.group_ids[edge]], MIN_NORMAL_DOUBLE_BITS));
}

KERNEL find_row_max_weights(QuantizeWeightsParams params, ScalarResult has_zero_weight) {
  bool is_zero = false;
  FOR_GRID_STRIDE(edge, params.edge_count) {
    double weight = load_float<double>(params.weights, edge);
    u64 *max_bits = params.group_max_bits + params.group_ids[edge],
        bits = __double_as_longlong(weight);
    // The load spares a large group most of its atomics, which would serialize.
    if (weight > 0 && bits > *(volatile u64*)max_bits) atomicMax(max_bits, bits);
    is_zero |= weight == 0;
  }
  accumulate_warp_max(has_zero_weight, is_zero);
  publish_accumulator(has_zero_weight);
}

KERNEL sum_normalized_weights(QuantizeWeightsParams params) {
  FOR_GRID_STRIDE(edge, params.edge_count) {
    atomicAdd(params.group_totals + params.group_ids[edge],
              u64(get_normalized_weight(params, edge) * GROUP_TOTAL_SCALE) + 1);
  }
}

// Writes the outputs at `edge + 1`, for an in-place prefix sum. `positive_flags` may be absent.
KERNEL quantize_edge_weights(QuantizeWeightsParams params, IndexArray quantized_weights,
                           IndexArray positive_flags, ScalarResult has_imprecise_weight) {
  bool is_imprecise = false;
  FOR_GRID_STRIDE(edge, params.edge_count) {
    bool is_positive = load_float<double>(params.weights, edge) > 0;
    double scale = QUANTIZED_GROUP_TOTAL * GROUP_TOTAL_SCALE /
                   double(params.group_totals[params.group_ids[edge]]);
    u64 quantized = is_positive ? max_u64(u64(get_normalized_weight(params, edge) * scale), 1) : 0;
    quantized_weights.set(edge + 1, quantized);
    if (positive_flags.is_present()) positive_flags.set(edge + 1, is_positive);
    is_imprecise |= is_positive && quantized < MIN_PRECISE_WEIGHT;
  }
  accumulate_warp_max(has_imprecise_weight, is_imprecise);
  publish_accumulator(has_imprecise_weight);
}

// Finds how many low bits cover every difference between the times of adjacent edges in a group.
// With `decreases_only`, it ignores the pairs that are in ascending order.
KERNEL find_differing_time_bits(IndexArray times, IndexArray group_ids, u64 pair_count,
                              u64 decreases_only, ScalarResult bit_count) {
  u64 differing_bits = 0;
  FOR_GRID_STRIDE(i, pair_count) {
    if (group_ids[i] == group_ids[i + 1] && !(decreases_only && times[i] < times[i + 1])) {
      differing_bits |= times[i] ^ times[i + 1];
    }
  }
  accumulate_warp_max(bit_count, 64 - __clzll(differing_bits));
  publish_accumulator(bit_count);
}

DEVICE u64 find_relation(const EdgeRelationParams& params, u64 edge) {
  return lower_bound(params.relation_ends, 0, params.relation_count, params.edge_ids[edge] + 1);
}

// Flags the first edge of each relation segment at `edge + 1`, for an in-place prefix sum.
KERNEL flag_segment_starts(EdgeRelationParams edges, IndexArray edge_rows, IndexArray flags) {
  FOR_GRID_STRIDE(edge, edges.edge_count) {
    flags.set(edge + 1, edge == 0 || edge_rows[edge] != edge_rows[edge - 1] ||
                            find_relation(edges, edge) != find_relation(edges, edge - 1));
  }
}

// Fills the arrays of `RelationSegments`. `segment_ranks` counts the segments that start before
// each edge.
KERNEL list_relation_segments(EdgeRelationParams edges, IndexArray segment_ranks,
                            IndexArray relations, IndexArray edge_offsets) {
  FOR_GRID_STRIDE(edge, edges.edge_count) {
    if (segment_ranks[edge] != segment_ranks[edge + 1]) {
      relations.set(segment_ranks[edge], find_relation(edges, edge));
      edge_offsets.set(segment_ranks[edge], edge);
    }
  }
  // The start and end of the empty sentinel segment.
  if (blockIdx.x == 0 && threadIdx.x < 2) {
    edge_offsets.set(segment_ranks[edges.edge_count] + threadIdx.x, edges.edge_count);
  }
}
