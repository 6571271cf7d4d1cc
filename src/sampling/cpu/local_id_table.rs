//! A read-only map from the (tree, node) pairs of a finished batch to their local IDs.

use crate::base::Result;
use crate::base::random::hash_to_slot;
use crate::memory::{ScratchArray, prefetch};
use crate::primitives::ProbeSequence;
use crate::sampling::params::NodeList;
use crate::tensor::{IndexArray, IndexElement, with_ids};

/// The bitmap has at most about this many bits for each node. If the graph has more nodes than
/// that, they share bits, as in a Bloom filter with one hash function.
const BITS_PER_NODE: usize = 1024;
/// The same for a disjoint sample, in which the pairs always share bits.
const BITS_PER_TREE_NODE: usize = 32;
/// An odd number that spreads the trees over the bitmap.
const TREE_BIT_STRIDE: usize = 0x9E37_79B1;
/// The IDs are direct-mapped if the bitmap is exact, and the graph has at most this many nodes, or
/// `MAX_DIRECT_SLOTS_PER_NODE` for each node of the batch.
const MAX_DIRECT_SLOT_COUNT: usize = 1 << 22;
const MAX_DIRECT_SLOTS_PER_NODE: usize = 32;
const PREFETCH_DISTANCE: usize = 16;

/// A hash table or a direct-mapped array, with a bitmap that rejects most absent pairs. Without trees, the tree is 0.
pub struct LocalIdTable<'a> {
    /// Has the bit `get_first_bit(tree) + node`, modulo its size, of each pair. Its length is a
    /// power of two.
    pub bitmap: ScratchArray<u32>,
    /// If present, it replaces `slots`: the local ID of each node whose bit is set.
    pub direct_ids: Option<ScratchArray<u32>>,
    /// `[node, local ID + 1]`, or zeros for an empty slot.
    slots: ScratchArray<[u32; 2]>,
    shift: u32,
    tree_ids: Option<&'a IndexArray>,
}

impl<'a> LocalIdTable<'a> {
    /// A pair that `list` repeats gets its first index.
    pub fn new(list: NodeList<'a>, graph_node_count: usize) -> Result<Self> {
        let node_count = list.nodes.len();
        let bit_count = match list.tree_ids {
            Some(_) => BITS_PER_TREE_NODE * node_count,
            None => graph_node_count.min(BITS_PER_NODE * node_count),
        };
        let bit_count = bit_count.clamp(32, 1 << 32).next_power_of_two();
        let is_direct = list.tree_ids.is_none()
            && graph_node_count <= bit_count
            && graph_node_count
                <= MAX_DIRECT_SLOT_COUNT.max(MAX_DIRECT_SLOTS_PER_NODE * node_count);
        let slot_count = if is_direct { 2 } else { (2 * node_count).max(2).next_power_of_two() };
        let mut table = Self {
            bitmap: ScratchArray::zeroed(bit_count / 32)?,
            direct_ids: is_direct.then(|| ScratchArray::new(graph_node_count)).transpose()?,
            slots: ScratchArray::zeroed(slot_count)?,
            shift: 64 - slot_count.ilog2(),
            tree_ids: list.tree_ids,
        };
        if let Some(direct_ids) = table.direct_ids.as_deref_mut() {
            let bitmap = &mut table.bitmap[..];
            with_ids!(list.nodes.as_slice(), |nodes| {
                for (local_id, node) in nodes.iter().map(|node| node.to_usize()).enumerate().rev() {
                    let upcoming = nodes[local_id.saturating_sub(PREFETCH_DISTANCE)].to_usize();
                    prefetch(direct_ids.as_ptr().wrapping_add(upcoming));
                    bitmap[node / 32] |= 1 << (node % 32);
                    direct_ids[node] = local_id as u32;
                }
            });
            return Ok(table);
        }
        let get_node = |local_id| list.nodes.get_value(local_id) as usize;
        for local_id in 0..node_count {
            let upcoming = (local_id + PREFETCH_DISTANCE).min(node_count - 1);
            table.prefetch_slot(table.get_tree(upcoming), get_node(upcoming));
            let (tree, node) = (table.get_tree(local_id), get_node(local_id));
            let bit = (Self::get_first_bit(tree) + node) % bit_count;
            table.bitmap[bit / 32] |= 1 << (bit % 32);
            let slot = table.find_slot(tree, node);
            if table.slots[slot][1] == 0 {
                table.slots[slot] = [node as u32, local_id as u32 + 1];
            }
        }
        Ok(table)
    }

    #[inline(always)]
    pub fn get_first_bit(tree: usize) -> usize {
        tree * TREE_BIT_STRIDE
    }

    #[inline(always)]
    fn get_tree(&self, local_id: usize) -> usize {
        self.tree_ids.map_or(0, |tree_ids| tree_ids.get_value(local_id) as usize)
    }

    #[inline(always)]
    fn hash_pair(&self, tree: usize, node: usize) -> usize {
        hash_to_slot((tree << 32 | node) as u64, self.shift)
    }

    #[inline(always)]
    pub fn prefetch_slot(&self, tree: usize, node: usize) {
        prefetch(self.slots.as_ptr().wrapping_add(self.hash_pair(tree, node)));
    }

    /// Returns the slot of the pair, or the empty slot that ends its probe sequence.
    #[inline(always)]
    fn find_slot(&self, tree: usize, node: usize) -> usize {
        let slots = &self.slots[..];
        ProbeSequence::new(self.hash_pair(tree, node), slots.len()).find_slot(|slot| {
            let [stored_node, value] = slots[slot];
            value == 0 || (stored_node == node as u32 && self.get_tree(value as usize - 1) == tree)
        })
    }

    /// Searches `slots`, which are empty if the table has `direct_ids`.
    #[inline(always)]
    pub fn find_local_id(&self, tree: usize, node: usize) -> Option<u32> {
        self.slots[self.find_slot(tree, node)][1].checked_sub(1)
    }
}
