// Finds the edges that a sample excludes. Edge IDs become an unsorted list of CSC positions, and
// node pairs become `ExclusionMasks`.
#include "cuda/scalar_result.cuh"
#include "primitives/scan.cuh"
#include "sampling/exclusion_masks.cuh"

DEVICE void append_position(const PositionList& list, i64 position) {
  u64 index = increment_accumulator(list.count);
  if (index < list.capacity) list.positions.set(index, position);
}

DEVICE u64 get_bucket(const EdgeIdIndex& id_index, u64 id) {
  return id < id_index.edge_count ? id : __umul64hi(hash_id(id, 0), id_index.edge_count);
}

// `index.heads` must be zero-initialized.
KERNEL build_edge_id_chains(EdgeIdIndex index) {
  FOR_GRID_STRIDE(position, index.edge_count) {
    u64 bucket = get_bucket(index, index.edge_ids[position]);
    u64 old_head = index.heads.is_int64
                       ? atomicExch((u64*)index.heads.address + bucket, position + 1)
                       : atomicExch((u32*)index.heads.address + bucket, u32(position + 1));
    if (index.next.is_present()) index.next.set(position, old_head);
  }
}

KERNEL find_edges_by_id(IdHashSet ids, EdgeIdIndex index, PositionList output) {
  // The word after the slots is the flag of ID 0.
  FOR_GRID_STRIDE(slot, get_capacity(ids) + 1) {
    if (ids.words[slot] == 0) continue;
    u64 id = slot < get_capacity(ids) ? ids.words[slot] : 0;
    if (!index.edge_ids.is_present()) {
      if (id < index.edge_count) append_position(output, id);
      continue;
    }
    for (i64 link = index.heads[get_bucket(index, id)]; link;
         link = index.next.is_present() ? index.next[link - 1] : 0) {
      if (u64(index.edge_ids[link - 1]) == id) append_position(output, link - 1);
    }
  }
  publish_accumulator(output.count);
}

DEVICE u64 make_pair_key(u64 row, u64 source) { return (row << 32 | source) + 1; }

// One bit in each half of `MaskedRow::source_filter`.
DEVICE u64 get_source_filter_bits(u32 source) {
  u32 mixed = source * 0x9E3779B1u;
  return u64(1u << (mixed >> 27)) << 32 | 1u << (mixed >> 22 & 31);
}

// Each half of the grid has a thread for each direction of each pair. The first half fills `pairs`,
// and the second half allocates the rows and chunks of `masks`. `is_bidirectional` is 0 or 1.
// `mask_excluded_pairs` publishes `first_invalid`.
KERNEL insert_excluded_pairs(IndexArray indptr, u64 node_count, IndexArray sources,
                           IndexArray destinations, u64 pair_count, u64 is_bidirectional,
                           PairSet pairs, ExclusionMasks masks, ScalarResult first_invalid) {
  u32 half_grid = gridDim.x / 2, i = blockIdx.x % half_grid * BLOCK_SIZE + threadIdx.x;
  u64 row = node_count, source = node_count;
  if (i < 2 * pair_count) {
    row = (i & is_bidirectional ? sources : destinations)[i / 2];
    source = (i & is_bidirectional ? destinations : sources)[i / 2];
  }
  bool is_valid = row < node_count && source < node_count, is_inserted = false;
  if (blockIdx.x < half_grid) {
    if (is_valid) find_or_insert(pairs.keys, make_pair_key(row, source), is_inserted);
    if (!is_valid && i < 2 * pair_count) flag_index(first_invalid, i / 2, pair_count);
    return;
  }
  i64 start = 0, end = 0;
  u32 slot = 0;
  if (is_valid) {
    start = indptr[row];
    end = indptr[row + 1];
    slot = find_or_insert(masks.nodes, row + 1, is_inserted);
    atomicOr(&masks.rows[slot].source_filter, get_source_filter_bits(source));
  }
  // One atomic allocates the chunks of the whole warp.
  u32 chunk_count = is_inserted ? count_mask_chunks(end - start) : 0;
  u32 inclusive_count = warp_inclusive_sum(chunk_count);
  u64 first_chunk = get_lane_id() == 31 ? atomicAdd(pairs.chunk_count, u64(inclusive_count)) : 0;
  first_chunk = __shfl_sync(FULL_WARP_MASK, first_chunk, 31) + inclusive_count - chunk_count;
  if (is_inserted) masks.rows[slot].first_chunk = first_chunk;
  NO_UNROLL
  for (u32 index = 0; index < chunk_count; ++index) {
    MaskChunk& chunk = masks.chunks[first_chunk + index];
    chunk.first_position = start;
    chunk.edge_count = min_u64(end - start, MASK_CHUNK_EDGES);
    chunk.row_chunk_count = chunk_count;
    chunk.node = row;
    chunk.row_slot = slot;
    chunk.index_in_row = index;
    chunk.kept_prefix = 0;
    start += MASK_CHUNK_EDGES;
  }
}

// Run by the last warp to finish a chunk of `row`. On entry, each `kept_prefix` holds the chunk's
// own count of excluded edges.
DEVICE void scan_row_chunks(MaskedRow& row, volatile MaskChunk* chunks, u32 chunk_count) {
  u32 excluded_total = 0;
  for (u32 index = get_lane_id(); index - get_lane_id() < chunk_count; index += 32) {
    u32 excluded_count = index < chunk_count ? chunks[index].kept_prefix : 0;
    u32 inclusive_count = excluded_total + warp_inclusive_sum(excluded_count);
    if (index < chunk_count) {
      chunks[index].kept_prefix = index * MASK_CHUNK_EDGES - (inclusive_count - excluded_count);
    }
    excluded_total = __shfl_sync(FULL_WARP_MASK, inclusive_count, 31);
  }
  if (get_lane_id() == 0) row.excluded_count = excluded_total;
}

// Fills each chunk's bitmask with the edges of `pairs` and those at the ascending
// `extra_positions`.
KERNEL_MIN_BLOCKS(6)
mask_excluded_pairs(IndexArray indices, PairSet pairs, ExclusionMasks masks,
                    IndexArray extra_positions, u64 extra_count, ScalarResult first_invalid) {
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) {
    publish_result(first_invalid, atomicExch(first_invalid.reduction_address, 0ull));
  }
  FOR_GRID_STRIDE(i, *pairs.chunk_count * 32) {
    MaskChunk& chunk = masks.chunks[i / 32];
    MaskedRow& row = masks.rows[chunk.row_slot];
    i64 first = chunk.first_position;
    u32 edge_count = chunk.edge_count, node = chunk.node, chunk_count = chunk.row_chunk_count;

    // Bit `word` of `matches` describes the chunk's edge `32 * word + get_lane_id()`.
    u64 source_filter = row.source_filter;
    u32 sources[MASK_CHUNK_WORDS], matches = 0;
#pragma unroll
    for (u32 word = 0; word < MASK_CHUNK_WORDS; ++word) {
      if (32 * word + get_lane_id() < edge_count) {
        sources[word] = indices.get_u32(first + get_lane_id() + 32 * word);
      }
    }
#pragma unroll
    for (u32 word = 0; word < MASK_CHUNK_WORDS; ++word) {
      if (32 * word + get_lane_id() < edge_count) {
        matches |= u32(!(get_source_filter_bits(sources[word]) & ~source_filter)) << word;
      }
    }
    // Clears the Bloom filter's false positives.
    NO_UNROLL
    for (u32 unverified = matches; unverified; unverified &= unverified - 1) {
      u32 word = __ffs(unverified) - 1;
      u32 source = indices.get_u32(first + get_lane_id() + 32 * word);
      matches ^= u32(!contains(pairs.keys, make_pair_key(node, source))) << word;
    }
    u64 extra = lower_bound(extra_positions, 0, extra_count, first);
    NO_UNROLL
    for (; extra < extra_count && extra_positions[extra] < first + edge_count; ++extra) {
      u32 offset = extra_positions[extra] - first;
      matches |= u32(offset % 32 == get_lane_id()) << offset / 32;
    }

    u32 excluded_count = 0, lane_word = 0;
#pragma unroll
    for (u32 word = 0; word < MASK_CHUNK_WORDS; ++word) {
      u32 bits = __ballot_sync(FULL_WARP_MASK, matches >> word & 1);
      if (get_lane_id() == word) lane_word = bits;
      excluded_count += __popc(bits);
    }
    if (get_lane_id() < MASK_CHUNK_WORDS) chunk.excluded_bits[get_lane_id()] = lane_word;
    if (chunk_count == 1) {
      row.excluded_count = excluded_count;
      continue;
    }
    u32 finished_count = 0;
    if (get_lane_id() == 0) {
      if (excluded_count) {
        chunk.kept_prefix = excluded_count;
        __threadfence();
      }
      finished_count = atomicAdd(&row.finished_chunk_count, 1u) + 1;
    }
    if (__shfl_sync(FULL_WARP_MASK, finished_count, 0) < chunk_count) continue;
    __threadfence();
    scan_row_chunks(row, &chunk - chunk.index_in_row, chunk_count);
  }
}

// Lists the union of the masked positions and the ascending `extra_positions`.
KERNEL list_masked_positions(PairSet pairs, ExclusionMasks masks, IndexArray extra_positions,
                           u64 extra_count, PositionList output) {
  FOR_GRID_STRIDE(i, *pairs.chunk_count * MASK_CHUNK_WORDS) {
    const MaskChunk& chunk = masks.chunks[i / MASK_CHUNK_WORDS];
    NO_UNROLL
    for (u32 bits = chunk.excluded_bits[i % MASK_CHUNK_WORDS]; bits; bits &= bits - 1) {
      i64 position = chunk.first_position + 32 * (i % MASK_CHUNK_WORDS) + __ffs(bits) - 1;
      u64 extra = lower_bound(extra_positions, 0, extra_count, position);
      if (extra == extra_count || extra_positions[extra] != position)
        append_position(output, position);
    }
  }
  FOR_GRID_STRIDE(i, extra_count) append_position(output, extra_positions[i]);
  publish_accumulator(output.count);
}

// Computes `PrefixSums::excluded_edges` in two launches, where the weight of position `p` is
// `edge_sums[p + 1] - edge_sums[p]`. With null `block_totals`, it writes each block's total to
// `output`. Given those totals, it writes the sum over the first `i` positions to `output[i]`.
// Sums wrap on overflow.
KERNEL scan_excluded_weights(IndexArray edge_sums, IndexArray positions, u64 count,
                           u64 items_per_block, const u64* block_totals, u64* output) {
  u64 first = blockIdx.x * items_per_block, prefix = 0, step_total;
  if (block_totals) {
    block_exclusive_sum<u64>(threadIdx.x < blockIdx.x ? block_totals[threadIdx.x] : 0, prefix);
  }
  u64 i = first + threadIdx.x;
  while (i - threadIdx.x < first + items_per_block) {
    __syncthreads();
    u64 weight = i < count ? u64(edge_sums[positions[i] + 1]) - edge_sums[positions[i]] : 0;
    u64 thread_prefix = block_exclusive_sum(weight, step_total);
    if (block_totals && i <= count) output[i] = prefix + thread_prefix;
    i += BLOCK_SIZE;
    prefix += step_total;
  }
  if (!block_totals && threadIdx.x == 0) output[blockIdx.x] = prefix;
}
