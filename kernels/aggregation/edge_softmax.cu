// The softmax over each row's edges, for each head, and its gradient. A thread, a warp or the whole
// block processes one head of one row, depending on the degree.
#include "aggregation/padded_csc.cuh"
#include "base/random.cuh"
#include "tensor/numeric_type.cuh"

constexpr u32 MAX_THREAD_DEGREE = 32;
constexpr u32 MAX_WARP_DEGREE = 1024;

// Combines `value` over an aligned group of GROUP_SIZE threads, and returns the result to each.
template <u32 GROUP_SIZE, class Real, class Combine>
DEVICE Real reduce_over_group(Real value, Combine combine) {
  if constexpr (GROUP_SIZE > 1) {
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
      value = combine(value, __shfl_xor_sync(FULL_WARP_MASK, value, distance));
    }
  }
  if constexpr (GROUP_SIZE == BLOCK_SIZE) {
    __shared__ Real warp_values[WARPS_PER_BLOCK];
    if (get_lane_id() == 0) warp_values[get_warp_id()] = value;
    __syncthreads();
    value = warp_values[0];
    for (u32 warp = 1; warp < WARPS_PER_BLOCK; ++warp) value = combine(value, warp_values[warp]);
    __syncthreads();
  }
  return value;
}

DEVICE float compute_exp(float value) { return expf(value); }
DEVICE double compute_exp(double value) { return exp(value); }

// `Real` is the type of every array. `item` is `row * head_count + head`.
template <class Real, u32 GROUP_SIZE>
DEVICE void normalize_row_head(const SoftmaxParams& params, u64 item) {
  u32 head_count = params.head_count, row = item / head_count, head = item - u64(row) * head_count;
  EdgeInterval edges = get_row_edges(params.csc, row);
  const Real negative_infinity = __uint_as_float(0xFF800000), slope = params.negative_slope;
  const Real* __restrict__ scores = (const Real*)params.scores.address;
  const Real* __restrict__ weights_grad = (const Real*)params.weights_grad.address;
  Real* __restrict__ weights = (Real*)params.weights.address;
  Real* __restrict__ scores_grad = (Real*)params.scores_grad.address;
  u64 seed = params.dropout_threshold ? params.dropout_seed[0] : 0;

  auto for_each_edge = [&](auto visit) {
#pragma unroll 4
    for (u64 edge = edges.begin + threadIdx.x % GROUP_SIZE; edge < edges.end; edge += GROUP_SIZE) {
      u64 index = edge * head_count + head;
      Real score = scores[index], derivative = score > 0 ? 1 : slope;
      bool is_masked = params.has_appended_self_loops && get_column(params.csc, edge) == row &&
                       edge + 1 < edges.end;
      visit(index, is_masked ? negative_infinity : score * derivative, derivative);
    }
  };
  auto get_dropout_factor = [&](u64 index) {
    if (!params.dropout_threshold) return Real(1);
    bool is_dropped = generate_random_word(seed, index) >> 32 < params.dropout_threshold;
    return is_dropped ? 0 : Real(params.dropout_scale);
  };
  auto take_maximum = [](Real a, Real b) { return a < b ? b : a; };
  auto add = [](Real a, Real b) { return a + b; };

  Real maximum = negative_infinity;
  for_each_edge([&](u64, Real score, Real) { maximum = take_maximum(maximum, score); });
  maximum = reduce_over_group<GROUP_SIZE>(maximum, take_maximum);
  if (maximum == negative_infinity) maximum = 0;

  Real total = 0, mean_grad = 0;
  for_each_edge([&](u64 index, Real score, Real) {
    Real term = compute_exp(score - maximum);
    total += term;
    if (weights_grad) mean_grad += term * get_dropout_factor(index) * weights_grad[index];
  });
  total = reduce_over_group<GROUP_SIZE>(total, add);
  Real scale = total == 0 ? 0 : 1 / total;
  if (weights_grad) mean_grad = reduce_over_group<GROUP_SIZE>(mean_grad, add) * scale;

  for_each_edge([&](u64 index, Real score, Real derivative) {
    Real probability = compute_exp(score - maximum) * scale, factor = get_dropout_factor(index);
    if (weights) weights[index] = probability * factor;
    if (!weights_grad) return;
    Real grad = factor * weights_grad[index] - mean_grad;
    scores_grad[index] = probability * grad * derivative;
  });
}

// A warp has `items_per_warp` consecutive items. A lower value gives long rows more warps.
template <class Real>
DEVICE void normalize_block_items(const SoftmaxParams& params, u32 items_per_warp) {
  u64 padding_start = count_edges(params.csc) * params.head_count;
  FOR_GRID_STRIDE(i, params.csc.edge_capacity * params.head_count - padding_start) {
    if (params.weights.address) store_float(params.weights, padding_start + i, 0.f);
    if (params.scores_grad.address) store_float(params.scores_grad, padding_start + i, 0.f);
  }

  auto get_first_item = [&](u32 warp) {
    return (u64(blockIdx.x) * WARPS_PER_BLOCK + warp) * items_per_warp;
  };
  u64 first_item = get_first_item(get_warp_id()), item = first_item + get_lane_id(), degree = 0;
  if (get_lane_id() < items_per_warp && item < params.csc.row_count * params.head_count) {
    EdgeInterval edges = get_row_edges(params.csc, item / params.head_count);
    degree = edges.end - edges.begin;
  }
  if (degree > 0 && degree <= MAX_THREAD_DEGREE) normalize_row_head<Real, 1>(params, item);
  u32 block_lanes = __ballot_sync(FULL_WARP_MASK, degree > MAX_WARP_DEGREE);
  u32 warp_lanes = __ballot_sync(FULL_WARP_MASK, degree > MAX_THREAD_DEGREE) & ~block_lanes;
  NO_UNROLL
  for (; warp_lanes; warp_lanes &= warp_lanes - 1) {
    normalize_row_head<Real, 32>(params, first_item + __ffs(warp_lanes) - 1);
  }

  __shared__ u32 block_lanes_by_warp[WARPS_PER_BLOCK];
  if (get_lane_id() == 0) block_lanes_by_warp[get_warp_id()] = block_lanes;
  __syncthreads();
  NO_UNROLL
  for (u32 warp = 0; warp < WARPS_PER_BLOCK; ++warp) {
    NO_UNROLL
    for (u32 lanes = block_lanes_by_warp[warp]; lanes; lanes &= lanes - 1) {
      normalize_row_head<Real, BLOCK_SIZE>(params, get_first_item(warp) + __ffs(lanes) - 1);
    }
  }
}

#define SOFTMAX_PARAMETERS const __grid_constant__ SoftmaxParams params, u64 items_per_warp

KERNEL normalize_edges_f32(SOFTMAX_PARAMETERS) {
  normalize_block_items<float>(params, items_per_warp);
}
KERNEL normalize_edges_f64(SOFTMAX_PARAMETERS) {
  normalize_block_items<double>(params, items_per_warp);
}

// Copies `csc` with the edge `row -> row` after the edges of each row.
KERNEL copy_with_self_loops(PaddedCsc csc, IndexArray indptr, IndexArray indices) {
  FOR_GRID_STRIDE(row, csc.row_count + 1) {
    u64 offset = get_offset(csc, row) + row;
    indptr.set(row, offset);
    if (row > 0) indices.set(offset - 1, row - 1);
  }
  u64 edge_count = count_edges(csc);
  FOR_WARP_STRIDE(first_edge, edge_count) {
    u64 edge = first_edge + get_lane_id(), row = find_warp_rows(csc, first_edge);
    if (edge < edge_count) indices.set(edge + row, get_column(csc, edge));
  }
}
