// A gather from pinned memory whose work the GPU and CPU threads share.
//
// The entries are split into chunks, and each block owns every `gridDim.x`-th chunk. A block
// gathers its chunks from the front, and offers chunks from the back to the CPU, which packs their
// rows into a contiguous staging buffer. The block copies the chunks that are staged, and never
// waits.
#include "transfer/row_copy.cuh"

enum ChunkState : u32 { UNASSIGNED, OFFERED, STAGED, TAKEN_BY_GPU };

KERNEL gather_rows_hybrid(const __grid_constant__ RowLayout table, RowMapping mapping, void* dense,
                        HybridGatherParams params) {
  __shared__ bool is_back_staged;
  u64 chunk_count = (mapping.count + params.rows_per_chunk - 1) / params.rows_per_chunk;
  // `chunk`, `front` and `back` are indices among this block's chunks.
  auto get_global_chunk = [&](i64 chunk) { return chunk * gridDim.x + blockIdx.x; };
  auto get_start = [&](i64 chunk) { return get_global_chunk(chunk) * params.rows_per_chunk; };
  auto get_length = [&](i64 chunk) {
    return min_u64(params.rows_per_chunk, mapping.count - get_start(chunk));
  };
  auto get_slot_start = [&](i64 chunk) {
    return (blockIdx.x * params.ring_slot_count + u32(chunk) % u32(params.ring_slot_count)) *
           params.rows_per_chunk;
  };

  i64 front = 0, back = (chunk_count - 1 - blockIdx.x) / gridDim.x, next_offer = back;
  while (front <= back) {
    i64 unpublished = next_offer;
    for (; next_offer > front && next_offer > back - i64(params.ring_slot_count); --next_offer) {
      for (u32 i = threadIdx.x; i < get_length(next_offer); i += BLOCK_SIZE) {
        params.offered_indices.set(get_slot_start(next_offer) + i,
                                   mapping.table_rows[get_start(next_offer) + i]);
      }
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      is_back_staged = params.chunk_states[get_global_chunk(back)] == STAGED;
      // Orders the writes of `offered_indices` before OFFERED, and the reads of `staged_rows` after
      // STAGED.
      if (is_back_staged || unpublished > next_offer) __threadfence_system();
      for (; unpublished > next_offer; --unpublished) {
        params.chunk_states[get_global_chunk(unpublished)] = OFFERED;
      }
      if (!is_back_staged) params.chunk_states[get_global_chunk(front)] = TAKEN_BY_GPU;
    }
    __syncthreads();

    i64 chunk = is_back_staged ? back-- : front++;
    char* staged = is_back_staged ? params.staged_rows + get_slot_start(chunk) *
                                                             table.units_per_row * table.unit_bytes
                                  : nullptr;
    RowMapping chunk_mapping{mapping.table_rows, mapping.dense_rows,
                             get_start(chunk) + get_length(chunk)};
    dispatch_unit_type(table, dense, [&](auto* dense_units) {
      for (u64 tile = 0; tile * TILE_SIZE < get_length(chunk) * table.units_per_row; ++tile) {
        copy_unit_tile<GATHER>(table, chunk_mapping, get_start(chunk), tile, dense_units,
                               decltype(dense_units)(staged));
      }
    });
    // Every thread must finish reading the slot before it is reused.
    __syncthreads();
  }
}
