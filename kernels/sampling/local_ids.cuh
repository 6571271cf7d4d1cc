// Assigns local IDs to the nodes of a list, of which each block has one tile in registers.
//
// A tile needs only the insertions of itself and of earlier tiles, because a later one cannot lower
// a node's first index. One kernel can therefore both insert and relabel a list.
#pragma once
#include "cuda/scalar_result.cuh"
#include "primitives/scan.cuh"
#include "sampling/node_id_map.cuh"
#include "tensor/index_array.cuh"

DEVICE u32 get_list_index(u32 j) { return blockIdx.x * TILE_SIZE + u32(get_item_index(0, j)); }

// The block's tile of a list in memory.
struct ListTile {
  u32 list_length;
  bool is_active[ITEMS_PER_THREAD];

  DEVICE ListTile(u32 length) : list_length(length) {
    FOR_EACH_ITEM(j) is_active[j] = get_list_index(j) < list_length;
  }

  // Block 0 runs even for an empty list, to publish the node count.
  DEVICE bool is_past_end() const {
    return blockIdx.x > 0 && blockIdx.x * TILE_SIZE >= list_length;
  }
  DEVICE bool is_last() const { return blockIdx.x * TILE_SIZE + TILE_SIZE >= list_length; }

  DEVICE void load_items(IndexArray list, u32 (&items)[ITEMS_PER_THREAD]) const {
    FOR_EACH_ITEM(j) items[j] = is_active[j] ? list.get_u32(get_list_index(j)) : 0;
  }

  // An out-of-range node is treated as node 0, so that kernels stay in bounds until the host reads
  // `first_invalid`.
  DEVICE void load_validated_nodes(IndexArray list, u64 node_count, ScalarResult first_invalid,
                                   u32 (&nodes)[ITEMS_PER_THREAD]) const {
    u64 ids[ITEMS_PER_THREAD];
    FOR_EACH_ITEM(j) ids[j] = is_active[j] ? list[get_list_index(j)] : 0;
    FOR_EACH_ITEM(j) {
      bool is_valid = !is_active[j] || ids[j] < node_count;
      if (!is_valid) flag_index(first_invalid, get_list_index(j), list_length);
      nodes[j] = is_valid ? ids[j] : 0;
    }
  }

  DEVICE void store_items(IndexArray list, const u32 (&items)[ITEMS_PER_THREAD]) const {
    FOR_EACH_ITEM(j) {
      if (is_active[j]) list.set(get_list_index(j), items[j]);
    }
  }
};

// Publishes that the block has inserted its tile, and waits until the earlier blocks have.
DEVICE void wait_for_insertions(const ScanState& scan) {
  __syncthreads();
  if (gridDim.x == 1) return;
  if (threadIdx.x == 0) __threadfence();
  publish_tile_total(scan, 0);
  look_back(scan, 0);
  __threadfence();
}

// The state for `assign_local_ids` in a kernel that has passed `scan` to `wait_for_insertions`.
// `scan` has two states for each block.
DEVICE ScanState get_second_scan(const ScanState& scan) {
  return {scan.tile_states + gridDim.x, scan.epoch};
}

// Replaces each active `value[j]`, an inserted node's value in `id_map`, with its local ID. Every
// thread calls `append_nodes(is_new, local_ids)` once, with those of its nodes that are new.
template <class AppendNodes>
DEVICE void assign_local_ids(const NodeIdMap& id_map, const NewNodes& new_nodes, ScanState scan,
                             const ListTile& tile, u32 (&value)[ITEMS_PER_THREAD],
                             AppendNodes append_nodes) {
  u32 first_local_id = load_count(new_nodes.old_node_count), pending_base = id_map.pending_base;
  bool is_first[ITEMS_PER_THREAD];
  FOR_EACH_ITEM(j) {
    value[j] = tile.is_active[j] ? value[j] : 0;
    is_first[j] = value[j] == pending_base + get_list_index(j);
  }

  FlagScan first_flags(is_first, scan);
  first_local_id += first_flags.tile_prefix;
  if (tile.is_last() && threadIdx.x == 0) {
    publish_result(new_nodes.node_count, first_local_id + first_flags.tile_total);
  }
  FOR_EACH_ITEM(j) {
    u32 next_local_id = first_local_id + first_flags.warp_prefixes[j];
    if (get_lane_id() == 0 && first_flags.ballots[j]) {
      id_map.first_occurrences[get_list_index(j) / 32] =
          u64(next_local_id) << 32 | first_flags.ballots[j];
    }
    if (is_first[j]) {
      value[j] = next_local_id + __popc(first_flags.ballots[j] & make_low_mask(get_lane_id()));
    }
  }
  append_nodes(is_first, value);
  __syncthreads();

  // A duplicate's first occurrence is in this tile or an earlier one, so polling its word
  // terminates.
  u64 word[ITEMS_PER_THREAD];
  FOR_EACH_ITEM(j) {
    if (value[j] >= pending_base)
      word[j] = id_map.first_occurrences[(value[j] - pending_base) / 32];
  }
  FOR_EACH_ITEM(j) {
    if (value[j] >= pending_base) {
      u32 first_index = value[j] - pending_base;
      NO_UNROLL
      while (u32(word[j]) == 0) word[j] = id_map.first_occurrences[first_index / 32];
      value[j] = (word[j] >> 32) + __popc(u32(word[j]) & make_low_mask(first_index % 32));
    }
  }
}
