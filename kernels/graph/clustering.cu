// Label propagation. `indptr` is valid, but `indices` may hold any value.
#include "cuda/scalar_result.cuh"
#include "primitives/scan.cuh"
#include "tensor/index_array.cuh"

// As in src/graph/clustering/params.rs.
constexpr u32 MIN_HASH_SOURCE_COUNT = 256;
constexpr u32 VOTES_PER_NODE = 8;
constexpr u32 LABEL_MULTIPLIER = 0x9E3779B1;

DEVICE u32 hash_to_label(u32 node) { return node * LABEL_MULTIPLIER; }

// Labels each node with the minimum hash of itself and its first sources. A node has
// VOTES_PER_NODE consecutive threads.
KERNEL initialize_cluster_labels(IndexArray indptr, IndexArray indices, u64 node_count, u32* labels) {
  u64 node = (u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x) / VOTES_PER_NODE;
  u32 label = hash_to_label(node), lane = threadIdx.x % VOTES_PER_NODE;
  if (node < node_count) {
    u64 start = indptr[node], end = min_u64(indptr[node + 1], start + MIN_HASH_SOURCE_COUNT);
#pragma unroll 4
    for (u64 position = start + lane; position < end; position += VOTES_PER_NODE) {
      label = min_u64(label, hash_to_label(indices.get_u32(position)));
    }
  }
  for (u32 distance = 1; distance < VOTES_PER_NODE; distance *= 2) {
    label = min_u64(label, __shfl_xor_sync(FULL_WARP_MASK, label, distance));
  }
  if (node < node_count && lane == 0) labels[node] = label;
}

// Gives each node the most frequent label among a few of its sources, which vary with `round`. The
// smallest label wins a tie. `agreement_count` counts the nodes that have two equal votes.
KERNEL update_cluster_labels(IndexArray indptr, IndexArray indices, u64 node_count, u64 round,
                           u32* labels, ScalarResult agreement_count) {
  u64 thread_agreement_count = 0;
  FOR_GRID_STRIDE(node, node_count) {
    u64 start = indptr[node], end = indptr[node + 1];
    u32 vote_count = min_u64(end - start, VOTES_PER_NODE), votes[VOTES_PER_NODE];
    start = min_u64(start + round * VOTES_PER_NODE, end - vote_count);
#pragma unroll
    for (u32 i = 0; i < VOTES_PER_NODE; ++i) {
      votes[i] = i < vote_count ? labels[min_u64(indices.get_u32(start + i), node_count - 1)] : 0;
    }
    // The frequency, above the complement of the label.
    u64 best_vote = 0;
#pragma unroll
    for (u32 i = 0; i < VOTES_PER_NODE; ++i) {
      u32 frequency = 1;
#pragma unroll
      for (u32 earlier = 0; earlier < i; ++earlier) frequency += votes[earlier] == votes[i];
      if (i < vote_count) best_vote = max_u64(best_vote, u64(frequency) << 32 | ~votes[i]);
    }
    bool has_agreement = best_vote >> 32 > 1;
    if (has_agreement || vote_count == 1) labels[node] = ~u32(best_vote);
    thread_agreement_count += has_agreement;
  }
  u64 warp_agreement_count = warp_inclusive_sum(thread_agreement_count);
  if (get_lane_id() == 31 && agreement_count.reduction_address) {
    atomicAdd(agreement_count.reduction_address, warp_agreement_count);
  }
  publish_accumulator(agreement_count);
}
