// Builds a set of IDs, and selects the positions of an array by membership in it.
#include "cuda/scalar_result.cuh"
#include "filter/id_hash_set.cuh"
#include "primitives/scan.cuh"
#include "tensor/index_array.cuh"

KERNEL insert_ids(IdHashSet set, IndexArray ids, u64 count) {
  FOR_GRID_STRIDE(i, count) insert(set, ids[i]);
}

// The latency of a few dependent loads and of the scan dominates, so a thread has many queries.
constexpr u32 QUERIES_PER_THREAD = 16;
#define FOR_EACH_QUERY(j) _Pragma("unroll") for (u32 j = 0; j < QUERIES_PER_THREAD; ++j)

// Lists the positions of the `queries` that are in `set` if `select_members`, else of the others.
KERNEL_MIN_BLOCKS(2)
find_positions(IdHashSet set, IndexArray queries, u64 count, u64 select_members,
               IndexArray positions, ScanState scan, ScalarResult selected_count) {
  u64 first_index =
      (u64(blockIdx.x) * WARPS_PER_BLOCK + get_warp_id()) * QUERIES_PER_THREAD * 32 + get_lane_id();
  u64 id[QUERIES_PER_THREAD];
  // Bit `j` of each mask describes query `j`.
  u32 valid_mask = 0, probing_mask = 0, member_mask = 0;
  FOR_EACH_QUERY(j) valid_mask |= u32(first_index + 32 * j < count) << j;
  if (queries.is_int64) {
    FOR_EACH_QUERY(j)
      id[j] = valid_mask >> j & 1 ? ((const i64*)queries.address)[first_index + 32 * j] : 0;
  } else {
    FOR_EACH_QUERY(j)
      id[j] = valid_mask >> j & 1 ? ((const int*)queries.address)[first_index + 32 * j] : 0;
  }
  bool has_zero = get_zero_flag(set);
  FOR_EACH_QUERY(j) probing_mask |= u32(may_contain(set, id[j]) & (id[j] != 0)) << j;
  FOR_EACH_QUERY(j) member_mask |= u32(has_zero && id[j] == 0) << j;
  NO_UNROLL
  for (u32 distance = 0; probing_mask; ++distance) {
    u64 stored_id[QUERIES_PER_THREAD];
    FOR_EACH_QUERY(j) {
      if (probing_mask >> j & 1) {
        stored_id[j] = set.words[advance_slot(hash_id(id[j], set.hash_shift), get_capacity(set) - 1,
                                              distance)];
      }
    }
    FOR_EACH_QUERY(j) {
      if (probing_mask >> j & 1) {
        member_mask |= u32(stored_id[j] == id[j]) << j;
        probing_mask ^= u32(stored_id[j] == id[j] || stored_id[j] == 0) << j;
      }
    }
  }

  u32 selected_mask = (select_members ? member_mask : ~member_mask) & valid_mask;
  u32 tile_total;
  u32 warp_prefix =
      __shfl_sync(FULL_WARP_MASK, block_exclusive_sum<u32>(__popc(selected_mask), tile_total), 0);
  publish_tile_total(scan, tile_total);
  u64 tile_prefix = look_back(scan, tile_total);
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) {
    publish_result(selected_count, tile_prefix + tile_total);
  }
  FOR_EACH_QUERY(j) {
    u32 selected_lanes = __ballot_sync(FULL_WARP_MASK, selected_mask >> j & 1);
    if (selected_mask >> j & 1) {
      positions.set(
          tile_prefix + warp_prefix + __popc(selected_lanes & make_low_mask(get_lane_id())),
          first_index + 32 * j);
    }
    warp_prefix += __popc(selected_lanes);
  }
}
