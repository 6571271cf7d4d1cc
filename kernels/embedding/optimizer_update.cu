// Sparse optimizer updates. `mapping` pairs table rows with gradient rows, and is stably sorted by
// table row, unless the rows are distinct: its `dense_rows` are then absent. A run is the entries
// that have one table row.
#include "cuda/scalar_result.cuh"
#include "primitives/search.cuh"
#include "tensor/numeric_type.cuh"
#include "transfer/row_copy.cuh"

// A run is summed in chunks of this many entries, counted from its start.
constexpr u32 GRADIENT_CHUNK_SIZE = 256;

// The operations and their order are those of the CPU implementation.
DEVICE void apply_update_rule(const UpdateRule& rule, float gradient, float& weight, float& first,
                              float& second) {
  float direction = gradient = multiply_unfused(gradient, float(rule.gradient_sign));
  if (rule.kind == ADAGRAD) {
    first += multiply_unfused(gradient, gradient);
    direction = gradient / (sqrtf(first) + float(rule.epsilon));
  } else if (rule.kind == ADAM) {
    first += multiply_unfused(gradient - first, float(rule.average_weights[0]));
    second += multiply_unfused(multiply_unfused(gradient, gradient) - second,
                               float(rule.average_weights[1]));
    direction = first / (sqrtf(second) + float(rule.epsilon));
  }
  weight -= multiply_unfused(float(rule.step_size), direction);
}

DEVICE char* get_row(const UpdatedTables& tables, u32 table, u64 row) {
  return tables.addresses[table] + i64(row) * tables.row_strides[table];
}

template <u32 LENGTH>
struct alignas(4 * LENGTH) GradientVector {
  float values[LENGTH];

  DEVICE void add(GradientVector other) {
#pragma unroll
    for (u32 i = 0; i < LENGTH; ++i) values[i] += other.values[i];
  }
};

// Returns the end of the run that contains `entry`.
DEVICE u64 find_run_end(RowMapping mapping, u64 entry, u64 row) {
  // Most runs are short.
  for (u32 step = 0; step < 4; ++step, ++entry) {
    if (!has_later_duplicate(mapping, entry, row)) return entry + 1;
  }
  return lower_bound(mapping.table_rows, entry, mapping.count, row + 1);
}

// Sums one column of the chunk that starts at `entry`. A row of `column` has `stride` vectors.
template <class Vector>
DEVICE Vector sum_chunk(RowMapping mapping, u64 entry, u64 run_end, const Vector* column,
                        u64 stride) {
  Vector sum{};
  u64 end = min_u64(run_end, entry + GRADIENT_CHUNK_SIZE);
#pragma unroll 4
  for (; entry < end; ++entry) sum.add(column[mapping.dense_rows[entry] * stride]);
  return sum;
}

// Sums each chunk except the first of its run, to row `start / GRADIENT_CHUNK_SIZE` of
// `chunk_sums`. No two such chunks have the same row, and none has row 0.
KERNEL sum_gradient_chunks(RowMapping mapping, const GradientVector<1>* gradients, u64 width,
                         GradientVector<1>* chunk_sums) {
  u64 chunk = blockIdx.x + 1, boundary = chunk * GRADIENT_CHUNK_SIZE;
  u64 row = mapping.table_rows[boundary];
  // A run with such a chunk covers the boundary, and one of the entries at this distance from it.
  constexpr u32 HALF = GRADIENT_CHUNK_SIZE / 2;
  if (u64(mapping.table_rows[boundary - HALF]) != row &&
      !has_later_duplicate(mapping, boundary + HALF - 1, row)) {
    return;
  }
  u64 run_start = lower_bound(mapping.table_rows, 0, boundary, row);
  u64 run_end = find_run_end(mapping, boundary, row);
  u64 start = boundary + run_start % GRADIENT_CHUNK_SIZE;
  if (start == run_start || start >= run_end) return;
  for (u64 column = threadIdx.x; column < width; column += BLOCK_SIZE) {
    chunk_sums[chunk * width + column] =
        sum_chunk(mapping, start, run_end, gradients + column, width);
  }
}

// Publishes 1 if a row of `index` repeats or is out of range. `seen_rows` is a zeroed bitmap.
KERNEL flag_repeated_rows(IndexArray index, u64 count, u64 row_count, u32* seen_rows,
                        ScalarResult has_repeat) {
  bool is_flagged = false;
  FOR_GRID_STRIDE(i, count) {
    u64 row = index[i];
    is_flagged |=
        row >= row_count || atomicOr(seen_rows + row / 32, 1u << row % 32) >> row % 32 & 1;
  }
  if (__syncthreads_or(is_flagged) && threadIdx.x == 0) accumulate_max(has_repeat, 1);
  publish_accumulator(has_repeat);
}

// The threads of a run's first entry update its row.
template <u32 VECTOR_LENGTH>
DEVICE void update_row_vectors(const UpdatedTables& tables, RowPartition partition,
                               const UpdateRule& rule, RowMapping mapping, const float* gradients,
                               const float* chunk_sums) {
  using Vector = GradientVector<VECTOR_LENGTH>;
  u64 vectors_per_row = tables.width / VECTOR_LENGTH;
  bool is_sorted = mapping.dense_rows.is_present();
  FOR_GRID_STRIDE(i, mapping.count * partition.threads_per_row) {
    u64 entry = i / partition.threads_per_row, row = mapping.table_rows[entry];
    u64 skipped_bytes = u64(get_row(tables, 0, row)) & (partition.alignment_bytes - 1);
    u64 column = i - entry * partition.threads_per_row - skipped_bytes / sizeof(Vector);
    bool is_duplicate = is_sorted && entry > 0 && u64(mapping.table_rows[entry - 1]) == row;
    if (column >= vectors_per_row || is_duplicate) continue;

    Vector state[MAX_UPDATED_TABLES] = {};
#pragma unroll
    for (u32 table = 0; table < MAX_UPDATED_TABLES; ++table) {
      if (tables.addresses[table]) state[table] = ((Vector*)get_row(tables, table, row))[column];
    }
    Vector sum{};
    if (is_sorted) {
      u64 run_end = find_run_end(mapping, entry, row);
      sum = sum_chunk(mapping, entry, run_end, (const Vector*)gradients + column, vectors_per_row);
      for (u64 start = entry + GRADIENT_CHUNK_SIZE; start < run_end; start += GRADIENT_CHUNK_SIZE) {
        sum.add(
            ((const Vector*)chunk_sums)[start / GRADIENT_CHUNK_SIZE * vectors_per_row + column]);
      }
    } else {
      sum.add(((const Vector*)gradients)[entry * vectors_per_row + column]);
    }
#pragma unroll
    for (u32 j = 0; j < VECTOR_LENGTH; ++j) {
      apply_update_rule(rule, sum.values[j], state[0].values[j], state[1].values[j],
                        state[2].values[j]);
    }
#pragma unroll
    for (u32 table = 0; table < MAX_UPDATED_TABLES; ++table) {
      if (tables.addresses[table]) ((Vector*)get_row(tables, table, row))[column] = state[table];
    }
  }
}

KERNEL_MIN_BLOCKS(4)
update_embedding_rows(const __grid_constant__ UpdatedTables tables, RowPartition partition,
                      const __grid_constant__ UpdateRule rule, RowMapping mapping,
                      const float* gradients, const float* chunk_sums) {
  switch (partition.vector_length) {
    case 4:
      return update_row_vectors<4>(tables, partition, rule, mapping, gradients, chunk_sums);
    case 2:
      return update_row_vectors<2>(tables, partition, rule, mapping, gradients, chunk_sums);
    default:
      return update_row_vectors<1>(tables, partition, rule, mapping, gradients, chunk_sums);
  }
}
