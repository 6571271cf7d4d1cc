// The operands of one SpMM. The index arrays may not be validated yet, or may have changed since
// validation, so every accessor clamps what it reads.
#pragma once
#include "aggregation/feature_rows.cuh"
#include "aggregation/padded_csc.cuh"
#include "cuda/scalar_result.cuh"

// A row is reduced in chunks of this many edges, which fixes the order of floating-point addition.
constexpr u32 EDGE_CHUNK_SIZE = 256;

DEVICE EdgeInterval get_row_edges(const SpmmParams& params, u64 row) {
  u64 end = min_u64(params.indptr[row + 1], params.edge_count);
  return {min_u64(params.indptr[row], end), end};
}

DEVICE u32 get_column(const SpmmParams& params, u64 edge) {
  u32 column = params.indices.get_u32(edge), last_column = params.column_count - 1;
  return column < last_column ? column : last_column;
}

DEVICE u32 get_feature_row(const SpmmParams& params, u32 column) {
  return params.column_map.is_present()
             ? min_u64(params.column_map.get_u32(column), params.feature_row_count - 1)
             : column;
}

DEVICE const char* get_feature_address(const SpmmParams& params, u32 feature_row) {
  return (const char*)params.features.address + feature_row * params.feature_stride;
}
