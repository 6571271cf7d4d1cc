// Scalars that a kernel passes to later kernels and to the host without a stream synchronization.
#pragma once
#include "cuda/common.cuh"

// A size that either the host knew at launch, or an earlier kernel published.

DEVICE u64 load_count(const DeviceCount& count) {
  return count.pending_address ? *count.pending_address : count.known_count;
}

DEVICE void publish_result(const ScalarResult& result, u64 value) {
  *result.device_address = value;
  *result.host_address = value;
}

DEVICE void accumulate_max(const ScalarResult& result, u64 value) {
  atomicMax(result.reduction_address, value);
}

// Uses one atomic for the warp. Every lane must call it.
DEVICE void accumulate_warp_max(const ScalarResult& result, u64 value) {
  for (u32 distance = 1; distance < 32; distance *= 2) {
    value = max_u64(value, __shfl_up_sync(FULL_WARP_MASK, value, distance));
  }
  if (get_lane_id() == 31 && value) accumulate_max(result, value);
}

// Returns the accumulator's previous value.
DEVICE u64 increment_accumulator(const ScalarResult& result) {
  return atomicAdd(result.reduction_address, 1ull);
}

// Flags `index` of `count` items. The result is `count` minus the lowest flagged index, or 0.
DEVICE void flag_index(const ScalarResult& result, u64 index, u64 count) {
  if (result.reduction_address) accumulate_max(result, count - index);
}

// Every thread must call this last. The last block to finish publishes the accumulated value.
DEVICE void publish_accumulator(const ScalarResult& result) {
  if (!result.reduction_address) return;
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (gridDim.x == 1) return publish_result(result, atomicExch(result.reduction_address, 0ull));
  __threadfence();
  if (atomicAdd(result.reduction_address + 1, 1ull) == gridDim.x - 1) {
    __threadfence();
    result.reduction_address[1] = 0;
    publish_result(result, atomicExch(result.reduction_address, 0ull));
  }
}
