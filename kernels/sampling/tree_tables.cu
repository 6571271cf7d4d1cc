// Relabels the last list of a disjoint sample with a hash table in shared memory for each tree.
#include "sampling/local_ids.cuh"

// The (tree, node) pairs that are relabeled, and those of the list, in chunks of 32. Chunk `2 * i`
// is the `i`th of the former, and chunk `2 * i + 1` is the `i`th of the latter.
struct PairChunks {
  const TreeNodes &relabeled, &list;
  u32 relabeled_count, list_length;

  static DEVICE bool is_in_list(u32 chunk) { return chunk % 2; }
  // The index of this lane's pair in `relabeled` or in `list`.
  static DEVICE u32 get_index(u32 chunk) { return chunk / 2 * 32 + get_lane_id(); }

  DEVICE bool has_pair(u32 chunk) const {
    return get_index(chunk) < (is_in_list(chunk) ? list_length : relabeled_count);
  }
  // Returns ~0 for a lane without a pair.
  DEVICE u32 get_tree(u32 chunk) const {
    return has_pair(chunk)
               ? (is_in_list(chunk) ? list.trees : relabeled.trees).get_u32(get_index(chunk))
               : ~0u;
  }
  DEVICE u32 get_node(u32 chunk) const {
    return has_pair(chunk)
               ? (is_in_list(chunk) ? list.nodes : relabeled.nodes).get_u32(get_index(chunk))
               : 0;
  }
};

// Lists the chunks in which each tree has a pair, in any order.
KERNEL list_tree_chunks(NodeIdMap id_map, TreeNodes relabeled, DeviceCount relabeled_count,
                      TreeNodes list, DeviceCount list_length, TreeChunks tree_chunks) {
  PairChunks chunks = {relabeled, list, u32(load_count(relabeled_count)),
                       u32(load_count(list_length))};
  u64 relabeled_chunk_count = (chunks.relabeled_count + 31) / 32;
  FOR_GRID_STRIDE(i, 32 * (relabeled_chunk_count + (chunks.list_length + 31) / 32)) {
    bool is_in_list = i / 32 >= relabeled_chunk_count;
    u32 chunk = 2 * (i / 32 - is_in_list * relabeled_chunk_count) + is_in_list;
    if (is_in_list && get_lane_id() == 0) id_map.first_occurrences[chunk / 2] = 0;
    u32 tree = chunks.get_tree(chunk);
    u32 lower_matches = __match_any_sync(FULL_WARP_MASK, tree) & make_low_mask(get_lane_id());
    if (~tree && !lower_matches) {
      tree_chunks.chunks[tree * tree_chunks.capacity + atomicAdd(tree_chunks.counts + tree, 1u)] =
          chunk;
    }
  }
}

// With this many, five blocks fit in the shared memory of a multiprocessor of an H100.
constexpr u32 MAX_TREE_SLOT_COUNT = 5376;
constexpr u32 EMPTY_KEY = ~0u;
// The chunks that a warp loads at a time. A typical tree then takes one iteration.
constexpr u32 CHUNKS_PER_WARP = 6;

// Block `i` sets `list_values` for the list's pairs in tree `i`, to their values as in `NodeIdMap`.
// A tree has at most `tree_size` pairs, which is less than MAX_TREE_SLOT_COUNT.
KERNEL_MIN_BLOCKS(5)
find_first_pairs(NodeIdMap id_map, u64 tree_size, TreeNodes relabeled, DeviceCount relabeled_count,
                 TreeNodes list, DeviceCount list_length, TreeChunks tree_chunks,
                 IndexArray list_values) {
  __shared__ u32 keys[MAX_TREE_SLOT_COUNT], values[MAX_TREE_SLOT_COUNT];
  PairChunks chunks = {relabeled, list, u32(load_count(relabeled_count)),
                       u32(load_count(list_length))};
  u32 chunk_count = tree_chunks.counts[blockIdx.x],
      slot_count = min_u64(2 * tree_size, MAX_TREE_SLOT_COUNT);
  const u32* chunk_list = tree_chunks.chunks + blockIdx.x * tree_chunks.capacity;
  // Calls `visit(chunk, slot)` for each pair of the tree, with the slot of its node.
  auto visit_pairs = [&](auto visit) {
    NO_UNROLL
    for (u32 first = get_warp_id(); first < chunk_count;
         first += CHUNKS_PER_WARP * WARPS_PER_BLOCK) {
      u32 chunk[CHUNKS_PER_WARP], tree[CHUNKS_PER_WARP], node[CHUNKS_PER_WARP];
#pragma unroll
      for (u32 j = 0; j < CHUNKS_PER_WARP; ++j) {
        u32 index = first + j * WARPS_PER_BLOCK;
        // No list reaches the last chunk.
        chunk[j] = index < chunk_count ? chunk_list[index] : ~0u >> 4;
      }
#pragma unroll
      for (u32 j = 0; j < CHUNKS_PER_WARP; ++j) {
        tree[j] = chunks.get_tree(chunk[j]);
        node[j] = chunks.get_node(chunk[j]);
      }
#pragma unroll
      for (u32 j = 0; j < CHUNKS_PER_WARP; ++j) {
        if (tree[j] != blockIdx.x) continue;
        u32 slot = __umulhi(hash_id(node[j], 32), slot_count);
        NO_UNROLL
        for (;; slot = slot + 1 < slot_count ? slot + 1 : 0) {
          u32 key = ((volatile u32*)keys)[slot];
          if (key == EMPTY_KEY) key = atomicCAS(keys + slot, EMPTY_KEY, node[j]);
          if (key == EMPTY_KEY || key == node[j]) break;
        }
        visit(chunk[j], slot);
      }
    }
  };

  for (u32 i = threadIdx.x; i < slot_count; i += BLOCK_SIZE) keys[i] = values[i] = EMPTY_KEY;
  __syncthreads();
  visit_pairs([&](u32 chunk, u32 slot) {
    atomicMin(values + slot,
              chunks.is_in_list(chunk) * u32(id_map.pending_base) + chunks.get_index(chunk));
  });
  __syncthreads();
  visit_pairs([&](u32 chunk, u32 slot) {
    if (chunks.is_in_list(chunk)) list_values.set(chunks.get_index(chunk), values[slot]);
  });
}

// Replaces `list_values` with local IDs, and appends the new pairs of `list` to `relabeled`.
KERNEL_MIN_BLOCKS(6)
relabel_pair_values(NodeIdMap id_map, TreeNodes relabeled, TreeNodes list, DeviceCount list_length,
                    IndexArray list_values, NewNodes new_nodes, ScanState scan) {
  ListTile tile(load_count(list_length));
  if (tile.is_past_end()) return;
  u32 value[ITEMS_PER_THREAD], tree[ITEMS_PER_THREAD], node[ITEMS_PER_THREAD];
  tile.load_items(list_values, value);
  tile.load_items(list.trees, tree);
  tile.load_items(list.nodes, node);
  auto append_nodes = [&](const bool* is_new, const u32* local_ids) {
    FOR_EACH_ITEM(j) {
      if (!is_new[j]) continue;
      relabeled.nodes.set(local_ids[j], node[j]);
      relabeled.trees.set(local_ids[j], tree[j]);
    }
  };
  assign_local_ids(id_map, new_nodes, scan, tile, value, append_nodes);
  tile.store_items(list_values, value);
}
