// Selects the candidate edges of a hop whose sources are in the batch. The candidates of all rows
// are numbered consecutively, and only one bit is stored for each.
#include "primitives/linear_probing.cuh"
#include "sampling/candidate_edges.cuh"

constexpr u32 NO_LOCAL_ID = ~0u;

DEVICE u64 hash_pair(const LocalIdTable& table, u32 tree, u32 node) {
  return hash_id(u64(tree) << 32 | node, table.shift);
}
DEVICE u64 get_next_slot(const LocalIdTable& table, u64 slot) {
  return advance_slot(slot, ~0ull >> table.shift);
}
DEVICE u32 get_tree(const LocalIdTable& table, u32 local_id) {
  return table.trees.is_present() ? table.trees.get_u32(local_id) : 0;
}
DEVICE bool has_pair(const LocalIdTable& table, u64 entry, u32 tree, u32 node) {
  return u32(entry) == node && get_tree(table, (entry >> 32) - 1) == tree;
}

DEVICE u32 find_local_id(const LocalIdTable& table, u32 tree, u32 node) {
  u64 slot = hash_pair(table, tree, node);
  while (table.slots[slot] && !has_pair(table, table.slots[slot], tree, node))
    slot = get_next_slot(table, slot);
  return u32(table.slots[slot] >> 32) - 1;
}

KERNEL insert_local_ids(LocalIdTable table, IndexArray nodes, u64 count) {
  FOR_GRID_STRIDE(i, count) {
    u32 node = nodes.get_u32(i), tree = get_tree(table, i);
    u64 entry = (i + 1) << 32 | node;
    for (u64 slot = hash_pair(table, tree, node);; slot = get_next_slot(table, slot)) {
      u64 stored = atomicCAS(table.slots + slot, 0ull, entry);
      if (stored == 0) break;
      if (!has_pair(table, stored, tree, node)) continue;
      atomicMin(table.slots + slot, entry);
      break;
    }
  }
}

// Returns the local ID of the source of `candidate`, or NO_LOCAL_ID, and sets its CSC position.
DEVICE u32 find_source(const InducedCandidates& candidates, const CandidateEdges& edges,
                       u64 candidate, i64& position) {
  u64 row = find_containing_row(candidates.offsets, candidates.row_count, candidate);
  EdgeRange range = candidates.ranges[row];
  position = range.start + select_candidate(edges, range, candidate - candidates.offsets[row]);
  return find_local_id(candidates.table, range.tree, edges.graph.indices.get_u32(position));
}

// Writes a mask of the selected among each 32 candidates, and the counts for their prefix sum.
KERNEL mark_induced_edges(CandidateEdges edges, InducedCandidates input, IndexArray masks,
                        IndexArray counts) {
  FOR_GRID_STRIDE(i, (input.candidate_count + 31) / 32 * 32) {
    i64 position;
    bool is_selected =
        i < input.candidate_count && find_source(input, edges, i, position) != NO_LOCAL_ID;
    u32 mask = __ballot_sync(FULL_WARP_MASK, is_selected);
    if (get_lane_id() == 0) {
      masks.set(i / 32, mask);
      counts.set(i / 32 + 1, __popc(mask));
    }
  }
}

// `ranks` is the prefix sum of the counts.
KERNEL write_induced_edges(CandidateEdges edges, InducedCandidates input, IndexArray masks,
                         IndexArray ranks, IndexArray indptr, IndexArray positions,
                         IndexArray sources) {
  auto count_selected_before = [&](u64 i) {
    return ranks[i / 32] + (i % 32 ? __popc(masks.get_u32(i / 32) & make_low_mask(i % 32)) : 0);
  };
  FOR_GRID_STRIDE(row, input.row_count + 1) {
    indptr.set(row, count_selected_before(input.offsets[row]));
  }
  FOR_GRID_STRIDE(i, input.candidate_count) {
    if (!(masks.get_u32(i / 32) >> i % 32 & 1)) continue;
    i64 position, edge = count_selected_before(i);
    sources.set(edge, find_source(input, edges, i, position));
    positions.set(edge, position);
  }
}
