// Relabels the nodes of a disjoint sample, in which each seed has its own tree, and each
// (tree, node) pair has its own local ID.
//
// A slot has a value as in `NodeIdMap`, but no key: the value is an index into the relabeled pairs
// or into the list, which has the key.
#include "sampling/local_ids.cuh"

struct TreeNode {
  u32 tree, node;
};

// The keys of the values in the slots.
struct TreeKeys {
  TreeNodes relabeled, list;
  u32 pending_base;
  u64 node_count;

  // An out-of-range node is treated as node 0. The loads are volatile, because another block may
  // just have appended the pair to `relabeled`.
  DEVICE u32 get_node(u32 value) const {
    if (value < pending_base) return load_volatile(relabeled.nodes, value);
    u64 node = list.nodes[value - pending_base];
    return node < node_count ? node : 0;
  }
  DEVICE u32 get_tree(u32 value) const {
    return value < pending_base ? load_volatile(relabeled.trees, value)
                                : list.trees.get_u32(value - pending_base);
  }

  static DEVICE u32 load_volatile(IndexArray ids, u64 index) {
    return ((const volatile u32*)ids.address)[index << u32(ids.is_int64)];
  }
};

// Inserts the tile's pairs of `keys.list`, and sets their `key[j]` and `slot[j]`. The items probe
// in lockstep, so that their accesses overlap.
DEVICE void insert_pairs(const NodeIdMap& id_map, const TreeSlotLayout& layout,
                         const TreeKeys& keys, const ListTile& tile, ScalarResult first_invalid,
                         TreeNode (&key)[ITEMS_PER_THREAD], u32 (&slot)[ITEMS_PER_THREAD]) {
  u32 *slots = (u32*)id_map.table.slots, base = id_map.table.base;
  u32 region_stride = layout.slots_per_tree,
      region_size = region_stride ? region_stride : layout.slot_count;
  auto get_entry = [&](u32 j) { return base + keys.pending_base + get_list_index(j); };
  u32 tree[ITEMS_PER_THREAD], node[ITEMS_PER_THREAD];
  tile.load_items(keys.list.trees, tree);
  tile.load_validated_nodes(keys.list.nodes, id_map.node_count, first_invalid, node);
  bool is_pending[ITEMS_PER_THREAD];
  FOR_EACH_ITEM(j) {
    is_pending[j] = tile.is_active[j];
    key[j] = {tree[j], node[j]};
    slot[j] = tree[j] * region_stride +
              u32(hash_id(u64(tree[j]) << 32 | node[j], 32) * region_size >> 32);
  }
  NO_UNROLL
  for (bool has_pending = true; has_pending;) {
    u32 stored[ITEMS_PER_THREAD], current[ITEMS_PER_THREAD];
    bool is_match[ITEMS_PER_THREAD];
    FOR_EACH_ITEM(j) stored[j] = is_pending[j] ? ((volatile u32*)slots)[slot[j]] : base;
    auto is_stale = [&](u32 j) { return stored[j] - base >= u32(id_map.table.value_count); };
    FOR_EACH_ITEM(j) {
      current[j] = is_stale(j) ? atomicCAS(slots + slot[j], stored[j], get_entry(j)) : stored[j];
    }
    FOR_EACH_ITEM(j) {
      is_pending[j] &= !is_stale(j) || current[j] != stored[j];
      is_match[j] = is_pending[j] && keys.get_node(current[j] - base) == key[j].node;
    }
    has_pending = false;
    FOR_EACH_ITEM(j) {
      if (is_match[j] && (region_stride || keys.get_tree(current[j] - base) == key[j].tree)) {
        if (get_entry(j) < current[j]) atomicMin(slots + slot[j], get_entry(j));
        is_pending[j] = false;
      } else if (is_pending[j]) {
        u32 region_start = key[j].tree * region_stride;
        slot[j] = slot[j] + 1 - region_start < region_size ? slot[j] + 1 : region_start;
        has_pending = true;
      }
    }
  }
}

// Fills a new table with the relabeled pairs.
KERNEL reinsert_pairs(NodeIdMap id_map, TreeSlotLayout layout, TreeNodes relabeled,
                    DeviceCount count) {
  TreeNode key[ITEMS_PER_THREAD];
  u32 slot[ITEMS_PER_THREAD];
  // With a `pending_base` of 0, each pair's value is its index, which is its local ID.
  insert_pairs(id_map, layout, {{}, relabeled, 0, id_map.node_count}, ListTile(load_count(count)),
               {}, key, slot);
}

// Writes the local ID of each pair of `list`, and appends the new pairs to `relabeled`.
// `first_invalid` needs a grid with no block past the end of the list.
KERNEL_MIN_BLOCKS(4)
insert_and_relabel_pairs(NodeIdMap id_map, TreeSlotLayout layout, TreeNodes relabeled,
                         TreeNodes list, DeviceCount list_length, IndexArray local_ids,
                         NewNodes new_nodes, ScanState scan, ScalarResult first_invalid) {
  ListTile tile(load_count(list_length));
  if (tile.is_past_end()) return;
  TreeNode key[ITEMS_PER_THREAD];
  u32 slot[ITEMS_PER_THREAD], value[ITEMS_PER_THREAD], base = id_map.table.base;
  insert_pairs(id_map, layout, {relabeled, list, u32(id_map.pending_base), id_map.node_count}, tile,
               first_invalid, key, slot);
  if (threadIdx.x < TILE_SIZE / 32) {
    id_map.first_occurrences[blockIdx.x * (TILE_SIZE / 32) + threadIdx.x] = 0;
  }
  wait_for_insertions(scan);
  FOR_EACH_ITEM(j) value[j] = tile.is_active[j] ? get_stored_value(id_map, slot[j]) : 0;
  FOR_EACH_ITEM(j) value[j] -= base;
  auto append_nodes = [&](const bool* is_new, const u32* new_ids) {
    FOR_EACH_ITEM(j) {
      if (!is_new[j]) continue;
      relabeled.nodes.set(new_ids[j], key[j].node);
      relabeled.trees.set(new_ids[j], key[j].tree);
    }
    if (new_nodes.is_last_list) return;
    // A later tile that finds a local ID in a slot reads that pair.
    __threadfence();
    FOR_EACH_ITEM(j) {
      if (is_new[j]) get_stored_value(id_map, slot[j]) = base + new_ids[j];
    }
  };
  assign_local_ids(id_map, new_nodes, get_second_scan(scan), tile, value, append_nodes);
  tile.store_items(local_ids, value);
  publish_accumulator(first_invalid);
}
