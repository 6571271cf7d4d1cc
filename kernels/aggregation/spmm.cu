// SpMM, which also computes the gradient of its features.
// A thread reduces a vector of features over one edge chunk of a row.
//
// The chunks after a row's first are its tail chunks, which the grid's first blocks reduce. The
// other blocks reduce each row's first chunk, and combine it with the tail results in order.
#include "aggregation/spmm_params.cuh"
#include "primitives/scan.cuh"

#define FOR_EACH_LOAD(j) _Pragma("unroll") for (int j = 0; j < LOAD_COUNT; ++j)

KERNEL flag_invalid_matrix(IndexArray indptr, u64 row_count, IndexArray indices, u64 edge_count,
                         u64 column_count, u64 is_padded, ScalarResult validation_error) {
  if (is_padded) edge_count = min_u64(indptr[row_count], edge_count);
  bool is_invalid = indptr[0] != 0 || u64(indptr[row_count]) != edge_count;
  FOR_GRID_STRIDE(row, row_count) is_invalid |= indptr[row] > indptr[row + 1];
  for (u64 tile = blockIdx.x; tile * TILE_SIZE < edge_count; tile += gridDim.x) {
    FOR_EACH_ITEM(j) {
      if (get_item_index(tile, j) < edge_count) {
        is_invalid |= u64(indices[get_item_index(tile, j)]) >= column_count;
      }
    }
  }
  if (is_invalid) accumulate_max(validation_error, 1);
  publish_accumulator(validation_error);
}

// Lists the tail chunks in the order of `params.row_order`.
KERNEL list_tail_chunks(const __grid_constant__ SpmmParams params, TailChunks tails, ScanState scan) {
  u64 index = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x, tile_total;
  EdgeInterval edges = index < params.row_count && !load_count(params.validation_error)
                           ? get_row_edges(params, params.row_order.get_or_identity(index))
                           : EdgeInterval{};
  u64 output_index = block_exclusive_sum<u64>(
      edges.begin < edges.end ? (edges.end - edges.begin - 1) / EDGE_CHUNK_SIZE : 0, tile_total);
  publish_tile_total(scan, tile_total);
  u64 tile_prefix = look_back(scan, tile_total);
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) {
    *tails.count = min_u64(tile_prefix + tile_total, tails.capacity);
    *tails.finished_block_count = 0;
  }
  output_index += tile_prefix;
  NO_UNROLL
  for (u64 begin = edges.begin + EDGE_CHUNK_SIZE;
       begin < edges.end && output_index < tails.capacity; begin += EDGE_CHUNK_SIZE) {
    tails.intervals[output_index++] = {begin, min_u64(begin + EDGE_CHUNK_SIZE, edges.end)};
  }
}

// Makes the compiler keep a pointer to global memory in registers, instead of recomputing it.
DEVICE const char* keep_global_pointer(const char* pointer) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

// UNWEIGHTED_SUM supports SUM and MEAN without `weights` or `selected_edges`, in far fewer
// registers.
enum ReducerVariant { UNWEIGHTED_SUM, GENERAL };

constexpr u32 POSITIVE_INFINITY_BITS = 0x7F800000, NEGATIVE_INFINITY_BITS = 0xFF800000;

// Reduces the `LENGTH` features from `feature` on. They are stored as `Element` and accumulated as
// `Real`. A thread loads `LOAD_COUNT` feature rows at once.
template <class Element, class Real, u32 LENGTH, ReducerVariant VARIANT, int LOAD_COUNT>
struct ChunkReducer {
  using Accumulator = AlignedVector<Real, LENGTH>;
  static constexpr bool IS_GENERAL = VARIANT == GENERAL;

  const SpmmParams& params;
  u32 feature;

  DEVICE bool is_additive() const { return !IS_GENERAL || params.reduction <= MEAN; }

  // MAX and MIN propagate NaN.
  DEVICE Real combine(Real accumulated, Real term) const {
    if (is_additive()) return accumulated + term;
    return (params.reduction == MAX ? term > accumulated : term < accumulated) || term != term
               ? term
               : accumulated;
  }

  // Reduces `count` edges from position `edge` on.
  DEVICE Accumulator reduce_edges(u64 edge, int count) const {
    Accumulator result;
    for (Real& value : result.items) {
      value = is_additive() ? 0
                            : __uint_as_float(params.reduction == MAX ? NEGATIVE_INFINITY_BITS
                                                                      : POSITIVE_INFINITY_BITS);
    }
    const Real* head_weights =
        (const Real*)params.weights + feature / (u32(params.width) / u32(params.head_count));
    const char* features =
        keep_global_pointer((const char*)params.features.address + feature * sizeof(Element));
    u32 is_int64 = params.indices.is_int64, last_column = params.column_count - 1;
    const u32* columns = (const u32*)params.indices.address + (edge << is_int64);
    u32 next_columns[LOAD_COUNT];
    auto load_columns = [&](int remaining_count) {
      if (is_int64) {
        FOR_EACH_LOAD(j) next_columns[j] = j < remaining_count ? columns[2 * j] : 0;
      } else {
        FOR_EACH_LOAD(j) next_columns[j] = j < remaining_count ? columns[j] : 0;
      }
      columns += LOAD_COUNT << is_int64;
    };
    load_columns(count);
    // Reduces the next `batch_count` edges, at most `LOAD_COUNT`.
    auto reduce_batch = [&](int batch_count) {
      u32 rows[LOAD_COUNT];
      AlignedVector<Element, LENGTH> loaded[LOAD_COUNT];
      Real weights[LOAD_COUNT];
      FOR_EACH_LOAD(j) rows[j] = next_columns[j] < last_column ? next_columns[j] : last_column;
      if (params.column_map.is_present()) {
        FOR_EACH_LOAD(j) rows[j] = get_feature_row(params, rows[j]);
      }
      FOR_EACH_LOAD(j) {
        if (j >= batch_count) continue;
        loaded[j] =
            *(const AlignedVector<Element, LENGTH>*)(features +
                                                     u64(rows[j]) * u32(params.feature_stride));
        if (IS_GENERAL)
          weights[j] = params.weights ? head_weights[(edge + j) * params.head_count] : 1;
      }
      // These loads overlap those of the features.
      if (batch_count == LOAD_COUNT) load_columns(count - LOAD_COUNT);
      FOR_EACH_LOAD(j) {
        if (j >= batch_count) continue;
        bool is_masked = IS_GENERAL && params.selected_edges.is_present();
        u64 encoded_edge = is_masked ? params.edge_count - params.forward_positions[edge + j] : 0;
#pragma unroll
        for (u32 i = 0; i < LENGTH; ++i) {
          if (is_masked &&
              u64(params.selected_edges[rows[j] * params.width + feature + i]) != encoded_edge) {
            continue;
          }
          Real term = Real(loaded[j].items[i]);
          result.items[i] =
              combine(result.items[i], IS_GENERAL ? multiply_unfused(weights[j], term) : term);
        }
      }
    };
    // For a long row this loop is bound by instruction latency, so it has no predicated loads.
    NO_UNROLL
    for (; count >= LOAD_COUNT; count -= LOAD_COUNT, edge += LOAD_COUNT) reduce_batch(LOAD_COUNT);
    // The modulo tells the compiler that this batch is not full.
    if (count > 0) reduce_batch(count % u32(LOAD_COUNT));
    return result;
  }

  // For the tail chunk that begins at `position`.
  DEVICE Accumulator& get_partial_result(const TailChunks& tails, u64 position) const {
    return *(Accumulator*)((Real*)tails.partial_results +
                           position / EDGE_CHUNK_SIZE * params.width + feature);
  }

  template <class Output>
  DEVICE void store_result(void* output, u64 row, const Accumulator& result) const {
    AlignedVector<Output, LENGTH> converted;
#pragma unroll
    for (u32 i = 0; i < LENGTH; ++i) converted.items[i] = Output(result.items[i]);
    *(AlignedVector<Output, LENGTH>*)((Output*)output + row * params.width + feature) = converted;
  }

  // Reduces tail chunk `index` if `is_tail`, else completes row `params.row_order[index]`.
  DEVICE void reduce_chunk(u32 index, const TailChunks& tails, u32 tail_block_count, bool is_tail,
                           FloatArray output) const {
    // For a tail chunk, `row` is an index into `tails.intervals`.
    u32 row = is_tail || !params.row_order.is_present() ? index : params.row_order.get_u32(index);
    EdgeInterval edges = is_tail ? tails.intervals[row] : get_row_edges(params, row);
    Accumulator result =
        reduce_edges(edges.begin, min_u64(edges.end - edges.begin, EDGE_CHUNK_SIZE));
    // Forces a reload of `edges`, which is cheaper than keeping it in registers during the loop.
    asm volatile("" : "+r"(row));
    edges = is_tail ? tails.intervals[row] : get_row_edges(params, row);
    if (is_tail) {
      get_partial_result(tails, edges.begin) = result;
      return;
    }
    // The rows of an invalid matrix may overlap, so that the loop's total work would be quadratic.
    if (tails.partial_results && edges.end - edges.begin > EDGE_CHUNK_SIZE &&
        !load_count(params.validation_error)) {
      // The tail blocks precede this one in the grid, so all of them have started.
      NO_UNROLL
      while (*tails.finished_block_count < tail_block_count) __nanosleep(200);
      __threadfence();
#pragma unroll 4
      for (u64 begin = edges.begin + EDGE_CHUNK_SIZE; begin < edges.end; begin += EDGE_CHUNK_SIZE) {
        Accumulator tail = get_partial_result(tails, begin);
#pragma unroll
        for (u32 i = 0; i < LENGTH; ++i) result.items[i] = combine(result.items[i], tail.items[i]);
      }
    }
    if (edges.begin == edges.end) {
      result = {};
    } else if (params.reduction == MEAN) {
      for (Real& value : result.items) value /= Real(edges.end - edges.begin);
    }
    if (sizeof(Real) == 8 || output.dtype == FLOAT32) {
      store_result<Real>(output.address, row, result);
    } else if (output.dtype == FLOAT16) {
      store_result<Float16>(output.address, row, result);
    } else {
      store_result<BFloat16>(output.address, row, result);
    }
  }
};

template <class Element, class Real, u32 LENGTH, ReducerVariant VARIANT, int LOAD_COUNT = 4>
DEVICE void reduce_assigned_chunks(const SpmmParams& params, const TailChunks& tails,
                                   const WorkPartition& partition, FloatArray output) {
  bool is_tail = blockIdx.x < u32(partition.tail_block_count);
  u32 block = is_tail ? blockIdx.x : blockIdx.x - u32(partition.tail_block_count);
  u32 blocks_per_slice = is_tail ? partition.tail_blocks_per_slice : partition.row_blocks_per_slice;
  u32 group_size = partition.group_size;
  u32 group_count = blockDim.x / group_size, group = threadIdx.x / group_size;
  u32 feature = (block / blocks_per_slice * group_size + threadIdx.x % group_size) * LENGTH;
  u32 chunk_count = is_tail ? group_count : group_count * u32(partition.rows_per_group);
  u32 begin = block % blocks_per_slice * chunk_count;
  u32 end = min_u64(u64(begin) + chunk_count, is_tail ? *tails.count : params.row_count);
  if (group < group_count && feature < params.width) {
    NO_UNROLL
    for (u32 index = begin + group; index < end; index += group_count) {
      ChunkReducer<Element, Real, LENGTH, VARIANT, LOAD_COUNT>{params, feature}.reduce_chunk(
          index, tails, partition.tail_block_count, is_tail, output);
    }
  }
  if (blockIdx.x >= u32(partition.tail_block_count)) return;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    atomicAdd((u64*)tails.finished_block_count, 1ull);
  }
}

#define SPMM_PARAMETERS                                                                \
  const __grid_constant__ SpmmParams params, const __grid_constant__ TailChunks tails, \
      const __grid_constant__ WorkPartition partition, FloatArray output
#define SPMM_ARGUMENTS params, tails, partition, output

// Dispatches float16 and bfloat16, and float32 if `HAS_FLOAT32`.
template <u32 LENGTH, ReducerVariant VARIANT, bool HAS_FLOAT32 = true>
DEVICE void dispatch_feature_dtype(const SpmmParams& params, const TailChunks& tails,
                                   const WorkPartition& partition, FloatArray output) {
  if (HAS_FLOAT32 && params.features.dtype == FLOAT32) {
    reduce_assigned_chunks<float, float, LENGTH, VARIANT>(SPMM_ARGUMENTS);
  } else if (params.features.dtype == FLOAT16) {
    reduce_assigned_chunks<Float16, float, LENGTH, VARIANT>(SPMM_ARGUMENTS);
  } else {
    reduce_assigned_chunks<BFloat16, float, LENGTH, VARIANT>(SPMM_ARGUMENTS);
  }
}

KERNEL_MIN_BLOCKS(6)
sum_f32_rows_vec4(SPMM_PARAMETERS) {
  reduce_assigned_chunks<float, float, 4, UNWEIGHTED_SUM>(SPMM_ARGUMENTS);
}

// It has twice the loads in flight in each thread, and fewer resident threads.
KERNEL_MIN_BLOCKS(4)
sum_f32_rows_vec4_unrolled(SPMM_PARAMETERS) {
  reduce_assigned_chunks<float, float, 4, UNWEIGHTED_SUM, 8>(SPMM_ARGUMENTS);
}

KERNEL_MIN_BLOCKS(6)
sum_half_rows_vec4(SPMM_PARAMETERS) {
  dispatch_feature_dtype<4, UNWEIGHTED_SUM, false>(SPMM_ARGUMENTS);
}

KERNEL_MIN_BLOCKS(6)
sum_rows_vec2(SPMM_PARAMETERS) { dispatch_feature_dtype<2, UNWEIGHTED_SUM>(SPMM_ARGUMENTS); }

KERNEL_MIN_BLOCKS(4)
reduce_rows_vec4(SPMM_PARAMETERS) { dispatch_feature_dtype<4, GENERAL>(SPMM_ARGUMENTS); }

KERNEL_MIN_BLOCKS(4)
reduce_rows_scalar(SPMM_PARAMETERS) { dispatch_feature_dtype<1, GENERAL>(SPMM_ARGUMENTS); }

KERNEL_MIN_BLOCKS(4)
reduce_rows_f64(SPMM_PARAMETERS) {
  reduce_assigned_chunks<double, double, 1, GENERAL>(SPMM_ARGUMENTS);
}
