// The launch geometry of every kernel, and the macros that declare kernels and loops.
#pragma once
#include "params.h"

constexpr u32 BLOCK_SIZE = 256;
constexpr u32 WARPS_PER_BLOCK = BLOCK_SIZE / 32;
// The number of independent loads that a thread keeps in flight.
constexpr u32 ITEMS_PER_THREAD = 4;
// A tile is the items that a block processes at a time.
constexpr u32 TILE_SIZE = BLOCK_SIZE * ITEMS_PER_THREAD;
constexpr u32 FULL_WARP_MASK = 0xFFFFFFFF;

#define KERNEL extern "C" __global__ __launch_bounds__(BLOCK_SIZE) void
// Limits register use, so that `block_count` blocks can be resident on one multiprocessor.
#define KERNEL_MIN_BLOCKS(block_count) \
  extern "C" __global__ __launch_bounds__(BLOCK_SIZE, block_count) void

#define FOR_EACH_ITEM(j) _Pragma("unroll") for (u32 j = 0; j < ITEMS_PER_THREAD; ++j)
#define FOR_GRID_STRIDE(i, count)                                       \
  for (u64 i = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x; i < (count); \
       i += u64(gridDim.x) * BLOCK_SIZE)
// For a loop that rarely iterates twice, where unrolling only increases register use.
#define NO_UNROLL _Pragma("unroll 1")

DEVICE u32 get_lane_id() { return threadIdx.x % 32; }
DEVICE u32 get_warp_id() { return threadIdx.x / 32; }

// The index of this thread's item `j` in `tile`. The arrangement is striped: for each `j`, a warp
// has 32 consecutive items.
DEVICE u64 get_item_index(u64 tile, u32 j) {
  return tile * TILE_SIZE + j * BLOCK_SIZE + threadIdx.x;
}
