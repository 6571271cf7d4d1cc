// Bitmasks of the excluded in-edges of each node that is an endpoint of an excluded pair. Unlike a
// list of positions, their size has a bound that the host knows, and they need no sort.
#pragma once
#include "filter/id_hash_set.cuh"
#include "primitives/search.cuh"

// A row's mask is split into chunks, and a warp processes one chunk at a time.
constexpr u32 MASK_CHUNK_WORDS = 16, MASK_CHUNK_EDGES = 32 * MASK_CHUNK_WORDS;

DEVICE u32 count_mask_chunks(u64 edge_count) {
  return (edge_count + MASK_CHUNK_EDGES - 1) / MASK_CHUNK_EDGES;
}

struct alignas(16) MaskChunk {
  u32 excluded_bits[MASK_CHUNK_WORDS];
  i64 first_position;
  u32 edge_count;
  u32 row_chunk_count;
  u32 node;
  u32 row_slot;  // the index into `ExclusionMasks::rows`
  u32 index_in_row;
  u32 kept_prefix;  // the number of non-excluded edges in the row's earlier chunks
};

struct MaskedRow {
  u64 source_filter;  // a Bloom filter of the sources of the row's excluded pairs
  u64 first_chunk;
  u32 finished_chunk_count;
  u32 excluded_count;
};

// Returns null if `node` has no mask.
DEVICE const MaskedRow* find_row(const ExclusionMasks& masks, u64 node) {
  if (!masks.nodes.words) return nullptr;
  u64 slot = find_slot(masks.nodes, node + 1);
  return masks.nodes.words[slot] ? masks.rows + slot : nullptr;
}

// The offset of the non-excluded edge with `rank`, in a row of `edge_count` edges.
DEVICE u32 select_kept_edge(const MaskChunk* row_chunks, u32 edge_count, u32 rank) {
  // The offset is at least `rank`, and usually in the same chunk.
  u32 chunk = rank / MASK_CHUNK_EDGES, chunk_count = count_mask_chunks(edge_count);
  if (chunk + 1 < chunk_count && row_chunks[chunk + 1].kept_prefix <= rank) {
    chunk = partition_point(chunk + 2, chunk_count,
                            [&](u64 i) { return row_chunks[i].kept_prefix <= rank; }) -
            1;
  }
  u32 remaining = rank - row_chunks[chunk].kept_prefix, offset = 0, kept_bits = 0;
#pragma unroll
  for (u32 word = 0, prefix = 0, rank_in_chunk = remaining; word < MASK_CHUNK_WORDS; ++word) {
    u32 bits = ~row_chunks[chunk].excluded_bits[word];
    if (prefix <= rank_in_chunk) {
      offset = 32 * word;
      kept_bits = bits;
      remaining = rank_in_chunk - prefix;
    }
    prefix += __popc(bits);
  }
#pragma unroll
  for (u32 half = 16; half > 0; half /= 2) {
    u32 low_count = __popc(kept_bits & make_low_mask(half));
    if (low_count <= remaining) {
      offset += half;
      kept_bits >>= half;
      remaining -= low_count;
    }
  }
  return chunk * MASK_CHUNK_EDGES + offset;
}
