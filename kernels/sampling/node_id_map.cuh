// Maps global node IDs to local IDs, which are assigned in order of first occurrence.
//
// A node's value is its local ID once it has one. Until then it is `pending_base` plus the node's
// lowest index in the list that is being relabeled. Insertion keeps the minimum value, so the
// result does not depend on the order in which threads run.
#pragma once
#include "cuda/common.cuh"
#include "primitives/linear_probing.cuh"

DEVICE u32 get_next_slot(const NodeIdMap& id_map, u32 slot) {
  return advance_slot(slot, u32(~0ull >> id_map.shift));
}

// Records that `node` occurs at `list_index`.
DEVICE void insert(const NodeIdMap& id_map, u32 node, u32 list_index) {
  if (list_index % 32 == 0) id_map.first_occurrences[list_index / 32] = 0;
  u32 value = u32(id_map.table.base) + u32(id_map.pending_base) + list_index;
  if (id_map.shift == 0) {
    atomicMin((u32*)id_map.table.slots + node, value);
    return;
  }
  u64 entry = u64(value) << 32 | node;
  NO_UNROLL
  for (u32 slot = hash_id(node, id_map.shift);; slot = get_next_slot(id_map, slot)) {
    u64* address = (u64*)id_map.table.slots + slot;
    u64 stored = *(volatile u64*)address;
    if (stored >> 32 >= id_map.table.base + id_map.table.value_count) {
      u64 stale = stored;
      stored = atomicCAS(address, stale, entry);
      if (stored == stale) return;
    }
    if (u32(stored) == node) {
      if (entry < stored) atomicMin(address, entry);
      return;
    }
  }
}

// Sets `slot[j]` for each active `node[j]`. The nodes must have been inserted, so no stale entry
// precedes theirs in the probe sequence.
DEVICE void find_slots(const NodeIdMap& id_map, const u32 (&node)[ITEMS_PER_THREAD],
                       const bool (&is_active)[ITEMS_PER_THREAD], u32 (&slot)[ITEMS_PER_THREAD]) {
  u32 stored_node[ITEMS_PER_THREAD];
  FOR_EACH_ITEM(j) stored_node[j] = slot[j] = node[j];
  if (id_map.shift == 0) return;
  FOR_EACH_ITEM(j) {
    if (is_active[j]) {
      slot[j] = hash_id(node[j], id_map.shift);
      stored_node[j] = ((u32*)id_map.table.slots)[2ull * slot[j]];
    }
  }
  FOR_EACH_ITEM(j) {
    NO_UNROLL
    while (stored_node[j] != node[j]) {
      slot[j] = get_next_slot(id_map, slot[j]);
      stored_node[j] = ((u32*)id_map.table.slots)[2ull * slot[j]];
    }
  }
}

// Includes `table.base`.
DEVICE u32& get_stored_value(const NodeIdMap& id_map, u32 slot) {
  return ((u32*)id_map.table.slots)[id_map.shift ? 2ull * slot + 1 : slot];
}
