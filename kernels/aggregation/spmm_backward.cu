// The steps of SpMM's backward pass other than the SpMM with the transposed matrix. `params`
// describes the forward pass, and `edge_rows` holds each edge's row.
#include "aggregation/spmm_params.cuh"

template <class Real>
DEVICE void divide_grad_by_degree_typed(const SpmmParams& params, const Real* grad,
                                        Real* scaled_grad) {
  u32 width = params.width;
  for (u64 tile = blockIdx.x; tile * TILE_SIZE < params.row_count * width; tile += gridDim.x) {
    u64 first_row = tile * TILE_SIZE / width;
    u32 first_column = tile * TILE_SIZE - first_row * width;
    Real values[ITEMS_PER_THREAD], degrees[ITEMS_PER_THREAD];
    FOR_EACH_ITEM(j) {
      if (get_item_index(tile, j) < params.row_count * width) {
        u64 row = first_row + (first_column + u32(get_item_index(0, j))) / width;
        values[j] = grad[get_item_index(tile, j)];
        degrees[j] = params.indptr[row + 1] - params.indptr[row];
      }
    }
    FOR_EACH_ITEM(j) {
      if (get_item_index(tile, j) < params.row_count * width) {
        scaled_grad[get_item_index(tile, j)] = values[j] / degrees[j];
      }
    }
  }
}

// For MEAN.
KERNEL divide_grad_by_degree(const __grid_constant__ SpmmParams params, const void* grad,
                           void* scaled_grad) {
  if (params.features.dtype == FLOAT64) {
    return divide_grad_by_degree_typed(params, (const double*)grad, (double*)scaled_grad);
  }
  divide_grad_by_degree_typed(params, (const float*)grad, (float*)scaled_grad);
}

// A thread's part of one head of one edge, which `group_size` threads share. `group_size` is a
// power of two up to 32.
struct EdgeHeadTask {
  u64 edge;
  u64 weight_index;                // edge * head_count + head
  u32 first_feature, end_feature;  // the thread takes every `group_size`-th feature of this range
  u64 output_offset;               // of the edge's row, in an array of the output's shape
  FloatArray source_features;

  DEVICE EdgeHeadTask(const SpmmParams& params, IndexArray edge_rows, u64 thread, u32 group_size) {
    u32 head_width = u32(params.width) / u32(params.head_count);
    weight_index = thread >> (31 - __clz(group_size));
    edge = params.head_count == 1 ? weight_index : weight_index / params.head_count;
    first_feature = u32(weight_index - edge * params.head_count) * head_width;
    end_feature = first_feature + head_width;
    first_feature += thread & (group_size - 1);
    if (edge >= min_u64(params.indptr[params.row_count], params.edge_count)) {
      end_feature = 0;
      return;
    }
    output_offset = edge_rows[edge] * params.width;
    source_features = {
        (void*)get_feature_address(params, get_feature_row(params, get_column(params, edge))),
        params.features.dtype};
  }
};

template <class Real>
DEVICE void mark_selected_edges_as(const SpmmParams& params, IndexArray edge_rows, u32 group_size,
                                   const Real* output, IndexArray selected_edges) {
  FOR_GRID_STRIDE(thread, params.edge_count * params.head_count * group_size) {
    EdgeHeadTask task(params, edge_rows, thread, group_size);
    Real weight = params.weights ? ((const Real*)params.weights)[task.weight_index] : 1;
    for (u32 feature = task.first_feature; feature < task.end_feature; feature += group_size) {
      Real term = multiply_unfused(weight, load_float<Real>(task.source_features, feature));
      u64 index = task.output_offset + feature, encoded_edge = params.edge_count - task.edge;
      if (term != output[index] && term == term) continue;
      if (selected_edges.is_int64) {
        atomicMax((u64*)selected_edges.address + index, encoded_edge);
      } else {
        atomicMax((u32*)selected_edges.address + index, u32(encoded_edge));
      }
    }
  }
}

// For MAX and MIN: finds the first edge whose term equals each element of `output`, or is NaN.
// `selected_edges` must be zero-initialized, and is encoded as in `SpmmParams`.
KERNEL mark_selected_edges(const __grid_constant__ SpmmParams params, IndexArray edge_rows,
                         u64 group_size, const void* output, IndexArray selected_edges) {
  if (params.features.dtype == FLOAT64) {
    return mark_selected_edges_as(params, edge_rows, group_size, (const double*)output,
                                  selected_edges);
  }
  mark_selected_edges_as(params, edge_rows, group_size, (const float*)output, selected_edges);
}

template <class Real>
DEVICE void compute_edge_weight_grad_typed(const SpmmParams& params, IndexArray edge_rows,
                                           u32 group_size, const Real* grad,
                                           IndexArray selected_edges, Real* weight_grad) {
  // The thread count is rounded up to whole warps, since every lane takes part in the shuffles.
  FOR_GRID_STRIDE(thread, (params.edge_count * params.head_count * group_size + 31) / 32 * 32) {
    EdgeHeadTask task(params, edge_rows, thread, group_size);
    Real sum = 0;
#pragma unroll 4
    for (u32 feature = task.first_feature; feature < task.end_feature; feature += group_size) {
      u64 index = task.output_offset + feature;
      if (!selected_edges.is_present() ||
          u64(selected_edges[index]) == params.edge_count - task.edge) {
        sum += load_float<Real>(task.source_features, feature) * grad[index];
      }
    }
    NO_UNROLL
    for (u32 distance = 1; distance < group_size; distance *= 2) {
      sum += __shfl_up_sync(FULL_WARP_MASK, sum, distance);
    }
    if (task.edge < params.edge_count && thread % group_size == group_size - 1) {
      weight_grad[task.weight_index] = sum;
    }
  }
}

// For each edge and head: the dot product of the source's features and the row's `grad`. With
// `selected_edges`, it includes only the features for which the edge produced the extremum.
KERNEL compute_edge_weight_grad(const __grid_constant__ SpmmParams params, IndexArray edge_rows,
                              u64 group_size, const void* grad, IndexArray selected_edges,
                              void* weight_grad) {
  if (params.features.dtype == FLOAT64) {
    return compute_edge_weight_grad_typed(params, edge_rows, group_size, (const double*)grad,
                                          selected_edges, (double*)weight_grad);
  }
  compute_edge_weight_grad_typed(params, edge_rows, group_size, (const float*)grad, selected_edges,
                                 (float*)weight_grad);
}
