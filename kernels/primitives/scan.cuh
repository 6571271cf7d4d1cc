// Prefix sums over a warp, a block and a grid.
#pragma once
#include "cuda/common.cuh"

template <class T>
DEVICE T warp_inclusive_sum(T value) {
#pragma unroll
  for (u32 distance = 1; distance < 32; distance *= 2) {
    T other = __shfl_up_sync(FULL_WARP_MASK, value, distance);
    if (get_lane_id() >= distance) value += other;
  }
  return value;
}

// Returns the sum of `value` over the block's lower threads, and sets `total` to the sum over all.
// Consecutive calls need a barrier between them.
template <class T>
DEVICE T block_exclusive_sum(T value, T& total) {
  __shared__ T warp_totals[WARPS_PER_BLOCK];
  T inclusive_sum = warp_inclusive_sum(value);
  if (get_lane_id() == 31) warp_totals[get_warp_id()] = inclusive_sum;
  __syncthreads();
  T prefix = inclusive_sum - value;
  total = 0;
#pragma unroll
  for (u32 warp = 0; warp < WARPS_PER_BLOCK; ++warp) {
    if (warp < get_warp_id()) prefix += warp_totals[warp];
    total += warp_totals[warp];
  }
  return prefix;
}

// Loads and scans the block's tile. The arrangement is blocked: a thread's items are consecutive.
struct TileScan {
  u64 first_index = u64(blockIdx.x) * TILE_SIZE + threadIdx.x * ITEMS_PER_THREAD;
  u64 values[ITEMS_PER_THREAD];
  u64 thread_prefix;  // the sum of the tile's items before `first_index`
  u64 tile_total;

  // Items outside [start, end) count as 0.
  template <class Array>
  DEVICE TileScan(Array items, u64 start, u64 end) {
    u64 sum = 0;
    FOR_EACH_ITEM(j) {
      values[j] = first_index + j >= start && first_index + j < end ? items[first_index + j] : 0;
      sum += values[j];
    }
    thread_prefix = block_exclusive_sum(sum, tile_total);
  }
};

// A single-pass scan over the grid, by decoupled look-back (Merrill and Garland, 2016).
// Block `i` processes tile `i`. It waits only for lower blocks, which the GPU schedules first.

// Set if the sum includes all earlier tiles.
constexpr u64 INCLUSIVE = 1ull << 41;
// Sums saturate at this value.
constexpr u64 MAX_SUM = INCLUSIVE - 1;

DEVICE void store_tile_state(const ScanState& scan, u64 sum, u64 flag) {
  if (threadIdx.x == 0)
    scan.tile_states[blockIdx.x] = scan.epoch << 42 | flag | min_u64(sum, MAX_SUM);
}

// Call this early, and do independent work before `look_back`.
DEVICE void publish_tile_total(const ScanState& scan, u64 tile_total) {
  store_tile_state(scan, tile_total, blockIdx.x == 0 ? INCLUSIVE : 0);
}

// Returns the sum of all earlier tiles. The whole block reads BLOCK_SIZE states in each step.
DEVICE u64 look_back(const ScanState& scan, u64 tile_total) {
  __shared__ u32 nearest_inclusive;
  __shared__ u64 tile_prefix;
  if (blockIdx.x == 0) return 0;
  if (threadIdx.x == 0) {
    nearest_inclusive = blockIdx.x;
    tile_prefix = 0;
  }
  __syncthreads();
  u64 sum = 0;
  NO_UNROLL
  for (u32 distance = threadIdx.x;; distance += BLOCK_SIZE) {
    u64 state = 0;
    if (distance < blockIdx.x) {
      do {
        state = scan.tile_states[blockIdx.x - 1 - distance];
      } while (state >> 42 != scan.epoch);
    }
    u32 inclusive_lanes = __ballot_sync(FULL_WARP_MASK, (state & INCLUSIVE) != 0);
    if (inclusive_lanes && get_lane_id() == 0) {
      atomicMin(&nearest_inclusive, distance + __ffs(inclusive_lanes) - 1);
    }
    bool is_last_step = __syncthreads_or(inclusive_lanes);
    if (!is_last_step || distance <= nearest_inclusive) sum += state & MAX_SUM;
    if (is_last_step) break;
  }
  if (__ballot_sync(FULL_WARP_MASK, sum != 0)) {
    sum = warp_inclusive_sum(sum);
    if (get_lane_id() == 31) atomicAdd(&tile_prefix, sum);
  }
  __syncthreads();
  store_tile_state(scan, tile_prefix + tile_total, INCLUSIVE);
  return tile_prefix;
}

// An exclusive scan of boolean flags over the grid, for stream compaction. Items are striped.
struct FlagScan {
  u32 ballots[ITEMS_PER_THREAD];        // the flags of this warp's 32 items, for each `j`
  u32 warp_prefixes[ITEMS_PER_THREAD];  // the number of the tile's flagged items before those 32
  u32 tile_total;
  u64 tile_prefix;

  DEVICE FlagScan(const bool (&is_flagged)[ITEMS_PER_THREAD], ScanState scan) {
    __shared__ u32 counts[ITEMS_PER_THREAD * WARPS_PER_BLOCK];
    static_assert(ITEMS_PER_THREAD * WARPS_PER_BLOCK == 32, "one warp sums a tile's counts");
    FOR_EACH_ITEM(j) {
      ballots[j] = __ballot_sync(FULL_WARP_MASK, is_flagged[j]);
      if (get_lane_id() == 0) counts[j * WARPS_PER_BLOCK + get_warp_id()] = __popc(ballots[j]);
    }
    __syncthreads();
    u32 count = counts[get_lane_id()];
    u32 inclusive_sum = warp_inclusive_sum(count);
    tile_total = __shfl_sync(FULL_WARP_MASK, inclusive_sum, 31);
    publish_tile_total(scan, tile_total);
    tile_prefix = look_back(scan, tile_total);
    FOR_EACH_ITEM(j) {
      warp_prefixes[j] =
          __shfl_sync(FULL_WARP_MASK, inclusive_sum - count, j * WARPS_PER_BLOCK + get_warp_id());
    }
  }

  // The number of flagged items in the grid before this thread's item `j`.
  DEVICE u64 get_rank(u32 j) const {
    return tile_prefix + (warp_prefixes[j] + __popc(ballots[j] & make_low_mask(get_lane_id())));
  }
};
