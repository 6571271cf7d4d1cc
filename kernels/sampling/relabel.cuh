// The kernels that replace the global node IDs of a list with local IDs. They are compiled into the
// module of sampling/uniform.cu, so that a uniform hop loads only one module.
#pragma once
#include "sampling/local_ids.cuh"

// Loads the tile's nodes from `list`, and inserts them.
DEVICE void insert_tile(const NodeIdMap& id_map, const ListTile& tile, IndexArray list,
                        ScalarResult first_invalid, u32 (&node)[ITEMS_PER_THREAD]) {
  tile.load_validated_nodes(list, id_map.node_count, first_invalid, node);
  FOR_EACH_ITEM(j) {
    if (tile.is_active[j]) insert(id_map, node[j], get_list_index(j));
  }
}

// Replaces each active `node[j]`, which has been inserted at its list index, with its local ID.
DEVICE void relabel_tile(const NodeIdMap& id_map, const NewNodes& new_nodes, ScanState scan,
                         const ListTile& tile, u32 (&node)[ITEMS_PER_THREAD]) {
  u32 slot[ITEMS_PER_THREAD], value[ITEMS_PER_THREAD], base = id_map.table.base;
  find_slots(id_map, node, tile.is_active, slot);
  FOR_EACH_ITEM(j) value[j] = tile.is_active[j] ? get_stored_value(id_map, slot[j]) : 0;
  FOR_EACH_ITEM(j) value[j] -= base;
  auto append_nodes = [&](const bool* is_new, const u32* local_ids) {
    FOR_EACH_ITEM(j) {
      if (!is_new[j]) continue;
      new_nodes.nodes.set(local_ids[j], node[j]);
      // Another block may read the slot before or after this store; both values give this local ID.
      if (!new_nodes.is_last_list) get_stored_value(id_map, slot[j]) = base + local_ids[j];
    }
  };
  assign_local_ids(id_map, new_nodes, scan, tile, value, append_nodes);
  FOR_EACH_ITEM(j) node[j] = value[j];
}

// Inserts a list that is not relabeled, and copies it.
KERNEL insert_node_list(NodeIdMap id_map, IndexArray list, u64 count, IndexArray list_copy,
                      ScalarResult first_invalid) {
  ListTile tile(count);
  u32 node[ITEMS_PER_THREAD];
  insert_tile(id_map, tile, list, first_invalid, node);
  tile.store_items(list_copy, node);
  publish_accumulator(first_invalid);
}

// Relabels, in place, a list that a sampling kernel has inserted.
KERNEL_MIN_BLOCKS(8)
relabel_node_list(NodeIdMap id_map, IndexArray list, DeviceCount list_length, NewNodes new_nodes,
                  ScanState scan) {
  ListTile tile(load_count(list_length));
  if (tile.is_past_end()) return;
  u32 node[ITEMS_PER_THREAD];
  tile.load_items(list, node);
  relabel_tile(id_map, new_nodes, scan, tile, node);
  tile.store_items(list, node);
}

// For the seeds, or for source nodes that were gathered in a separate step.
KERNEL_MIN_BLOCKS(4)
insert_and_relabel_node_list(NodeIdMap id_map, IndexArray list, u64 count, IndexArray local_ids,
                             NewNodes new_nodes, ScanState scan, ScalarResult first_invalid) {
  ListTile tile(count);
  u32 node[ITEMS_PER_THREAD];
  insert_tile(id_map, tile, list, first_invalid, node);
  wait_for_insertions(scan);
  relabel_tile(id_map, new_nodes, get_second_scan(scan), tile, node);
  tile.store_items(local_ids, node);
  publish_accumulator(first_invalid);
}
