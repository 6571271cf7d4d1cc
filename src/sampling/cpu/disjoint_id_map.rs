//! The map from (tree, node) pairs to local IDs, for temporal sampling.

use crate::base::Result;
use crate::base::random::hash_to_slot;
use crate::memory::{ScratchArray, prefetch};
use crate::parallel::Chunks;
use crate::primitives::ProbeSequence;
use crate::sampling::relabel_bounds::{RelabelBounds, TreeSlotLayout};
use crate::tensor::IndexElement;

/// The distance in list entries at which slots are prefetched.
const PREFETCH_DISTANCE: usize = 128;
const CLEARED_SLOTS_PER_TASK: usize = 1 << 17;

/// The key of each local ID. Both slices have one element beyond the final node count.
pub struct DisjointNodes<'a, T> {
    pub nodes: &'a mut [T],
    pub tree_ids: &'a mut [T],
}

/// A hash table with linear probing. It stores no keys: those are read from `DisjointNodes`.
pub struct DisjointIdMap {
    layout: TreeSlotLayout,
    /// A local ID plus 1, or 0 for an empty slot.
    slots: ScratchArray<u32>,
    node_count: usize,
}

#[inline(always)]
fn compute_initial_slot(layout: TreeSlotLayout, node: usize, tree: usize) -> usize {
    let TreeSlotLayout { slot_count, slots_per_tree } = layout;
    let range = if slots_per_tree > 0 { slots_per_tree } else { slot_count };
    tree * slots_per_tree + ((hash_to_slot((tree << 32 | node) as u64, 32) * range) >> 32)
}

impl DisjointIdMap {
    pub fn new() -> Result<Self> {
        Ok(Self { layout: TreeSlotLayout::default(), slots: ScratchArray::new(0)?, node_count: 0 })
    }

    pub fn get_node_count(&self) -> usize {
        self.node_count
    }

    /// Rehashes into a larger table if this one cannot hold `node_capacity` nodes.
    pub fn reserve_slots<T: IndexElement>(
        &mut self,
        bounds: RelabelBounds,
        node_capacity: usize,
        DisjointNodes { nodes, tree_ids }: DisjointNodes<T>,
    ) -> Result {
        if self.layout.can_hold(node_capacity) {
            return Ok(());
        }
        self.layout = bounds.choose_tree_slots(node_capacity);
        self.slots = ScratchArray::new(self.layout.slot_count)?;
        Chunks::new(self.layout.slot_count, CLEARED_SLOTS_PER_TASK)
            .for_each_mut(&mut self.slots, |_, slots| slots.fill(0));
        for local_id in 0..self.node_count {
            let (node, tree) = (nodes[local_id].to_usize(), tree_ids[local_id].to_usize());
            let initial_slot = compute_initial_slot(self.layout, node, tree);
            let slot = ProbeSequence::new(initial_slot, self.slots.len())
                .find_slot(|slot| self.slots[slot] == 0);
            self.slots[slot] = local_id as u32 + 1;
        }
        Ok(())
    }

    /// Replaces the global IDs in `list` by local IDs, and appends the new keys. `list_trees` has
    /// the tree of each entry.
    pub fn relabel_list<T: IndexElement>(
        &mut self,
        list: &mut [T],
        list_trees: &[T],
        DisjointNodes { nodes, tree_ids }: DisjointNodes<T>,
    ) {
        let (layout, slots, mut node_count) = (self.layout, &mut self.slots[..], self.node_count);
        let hash_and_prefetch = |node: T, tree: T, slots: &[u32]| {
            let slot = compute_initial_slot(layout, node.to_usize(), tree.to_usize());
            prefetch(slots.as_ptr().wrapping_add(slot));
            slot
        };
        // A ring buffer with the initial slots of the next entries.
        let mut initial_slots = [0; PREFETCH_DISTANCE];
        for (i, slot) in initial_slots.iter_mut().enumerate().take(list.len()) {
            *slot = hash_and_prefetch(list[i], list_trees[i], slots);
        }
        for i in 0..list.len() {
            let (node, tree) = (list[i], list_trees[i]);
            let initial_slot = initial_slots[i % PREFETCH_DISTANCE];
            let upcoming = i + PREFETCH_DISTANCE;
            if upcoming < list.len() {
                initial_slots[i % PREFETCH_DISTANCE] =
                    hash_and_prefetch(list[upcoming], list_trees[upcoming], slots);
            }
            (nodes[node_count], tree_ids[node_count]) = (node, tree);
            let slot = ProbeSequence::new(initial_slot, slots.len()).find_slot(|slot| {
                let local_id = (slots[slot] as usize).checked_sub(1);
                local_id.is_none_or(|id| nodes[id] == node && tree_ids[id] == tree)
            });
            if slots[slot] == 0 {
                node_count += 1;
                slots[slot] = node_count as u32;
            }
            list[i] = T::from_usize(slots[slot] as usize - 1);
        }
        self.node_count = node_count;
    }
}
