// Stable sorts of keys, compared as unsigned. `permutation[i]` is the input index of sorted key
// `i`.
#include "primitives/scan.cuh"
#include "tensor/index_array.cuh"

// A quadratic rank sort, for a few thousand keys: each warp counts the keys that precede one key.
KERNEL sort_by_counting(IndexArray keys, u64 count, IndexArray sorted_keys, IndexArray permutation) {
  u32 index = blockIdx.x * WARPS_PER_BLOCK + get_warp_id();
  if (index >= count) return;
  u64 key = keys[index];
  u32 rank = 0;
#pragma unroll 8
  for (u32 other = get_lane_id(); other < u32(count); other += 32) {
    rank += other < index ? u64(keys[other]) <= key : u64(keys[other]) < key;
  }
  rank = warp_inclusive_sum(rank);
  if (get_lane_id() != 31) return;
  sorted_keys.set(rank, key);
  permutation.set(rank, index);
}

// One pass of an LSD radix sort is `count_digits`, `scan_digit_counts` and `scatter_by_digit`.
constexpr u32 RADIX = BLOCK_SIZE;
constexpr u32 KEYS_PER_THREAD = 8;

// Each warp has consecutive keys, so a tile is ordered by warp, then `round`, then lane.
DEVICE u64 get_key_index(u32 round) {
  return ((u64(blockIdx.x) * WARPS_PER_BLOCK + get_warp_id()) * KEYS_PER_THREAD + round) * 32 +
         get_lane_id();
}

// The index of this block's count of the digit `threadIdx.x`. The counts are digit-major.
DEVICE u64 get_digit_count_index() {
  return u64(threadIdx.x) * gridDim.x + blockIdx.x;
}

KERNEL count_digits(IndexArray keys, u64 count, u64 shift, u64* digit_counts) {
  __shared__ u32 tile_counts[RADIX];
  tile_counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (u32 round = 0; round < KEYS_PER_THREAD; ++round) {
    u64 index = get_key_index(round);
    if (index < count) atomicAdd(&tile_counts[u64(keys[index]) >> shift & (RADIX - 1)], 1u);
  }
  __syncthreads();
  digit_counts[get_digit_count_index()] = tile_counts[threadIdx.x];
}

// An in-place exclusive scan.
KERNEL scan_digit_counts(u64* digit_counts, u64 count, ScanState scan) {
  TileScan tile(digit_counts, 0, count);
  publish_tile_total(scan, tile.tile_total);
  u64 prefix = tile.thread_prefix + look_back(scan, tile.tile_total);
  FOR_EACH_ITEM(j) {
    if (tile.first_index + j < count) digit_counts[tile.first_index + j] = prefix;
    prefix += tile.values[j];
  }
}

// `permutation` is absent in the first pass.
KERNEL scatter_by_digit(IndexArray keys, IndexArray permutation, u64 count, u64 shift,
                      const u64* digit_offsets, IndexArray output_keys,
                      IndexArray output_permutation) {
  __shared__ u32 warp_counts[WARPS_PER_BLOCK][RADIX];
  __shared__ u64 tile_offsets[RADIX];
  for (u32 warp = 0; warp < WARPS_PER_BLOCK; ++warp) warp_counts[warp][threadIdx.x] = 0;
  tile_offsets[threadIdx.x] = digit_offsets[get_digit_count_index()];
  __syncthreads();

  u64 key[KEYS_PER_THREAD];
  u32 rank[KEYS_PER_THREAD];  // among the warp's keys with the same digit
#pragma unroll
  for (u32 round = 0; round < KEYS_PER_THREAD; ++round) {
    // Padding has the highest digit, so it ranks after every key.
    key[round] = get_key_index(round) < count ? keys[get_key_index(round)] : ~0ull;
  }
#pragma unroll
  for (u32 round = 0; round < KEYS_PER_THREAD; ++round) {
    u32 digit = key[round] >> shift & (RADIX - 1);
    u32 matching_lanes = __match_any_sync(FULL_WARP_MASK, digit);
    rank[round] =
        warp_counts[get_warp_id()][digit] + __popc(matching_lanes & make_low_mask(get_lane_id()));
    __syncwarp();
    if (matching_lanes >> get_lane_id() == 1) warp_counts[get_warp_id()][digit] = rank[round] + 1;
    __syncwarp();
  }
  __syncthreads();
  for (u32 warp = 0, prefix = 0; warp < WARPS_PER_BLOCK; ++warp) {
    u32 warp_count = warp_counts[warp][threadIdx.x];
    warp_counts[warp][threadIdx.x] = prefix;
    prefix += warp_count;
  }
  __syncthreads();
#pragma unroll
  for (u32 round = 0; round < KEYS_PER_THREAD; ++round) {
    if (get_key_index(round) >= count) break;
    u32 digit = key[round] >> shift & (RADIX - 1);
    u64 output_index = tile_offsets[digit] + warp_counts[get_warp_id()][digit] + rank[round];
    output_keys.set(output_index, key[round]);
    output_permutation.set(output_index, permutation.get_or_identity(get_key_index(round)));
  }
}
