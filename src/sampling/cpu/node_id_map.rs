//! The map from global to local node IDs. Its storage is reused between calls without being
//! cleared.

use crate::base::random::hash_to_slot;
use crate::base::sync::Mutex;
use crate::base::{ProcessLocal, Result};
use crate::graph::Graph;
use crate::memory::{CacheReservation, MemoryPool, ScratchArray, prefetch};
use crate::primitives::ProbeSequence;
use crate::sampling::relabel_bounds::RelabelBounds;
use crate::tensor::IndexElement;

/// The distance in list entries at which slots are prefetched.
const PREFETCH_DISTANCE: usize = 192;

/// A slot's value is `base` plus a local ID. Each call raises `base` above the values that it
/// wrote, so smaller values denote empty slots.
struct SlotStorage {
    /// Either a value for each graph node, or hashed `[node, value]` pairs.
    words: ScratchArray<u32>,
    base: u32,
}

/// Storage that no call is using. It counts against `memory.host_cache`.
type FreeList = Vec<(SlotStorage, CacheReservation)>;

/// The free lists of direct-mapped and of hashed storage. They are separate because a stale node ID
/// could be mistaken for a value.
static FREE_LISTS: ProcessLocal<[Mutex<FreeList>; 2]> = ProcessLocal::new();

pub struct NodeIdMap {
    /// `None` only during `drop`.
    storage: Option<SlotStorage>,
    /// A power of two, or `None` if the slots are indexed by node ID.
    hash_slot_count: Option<usize>,
    /// This call writes only values in `base..base + value_count`.
    value_count: u32,
    node_count: usize,
}

fn get_free_list(hash_slot_count: Option<usize>) -> &'static Mutex<FreeList> {
    &FREE_LISTS.get()[usize::from(hash_slot_count.is_some())]
}

/// Frees the ID map storage that no call is using.
pub fn release_idle_id_maps() {
    FREE_LISTS.get().iter().for_each(|free_list| free_list.lock().clear());
}

impl NodeIdMap {
    /// Returns an empty map for lists within `bounds`, in cached storage if that is large enough.
    pub fn acquire(graph: &Graph, bounds: RelabelBounds) -> Result<Self> {
        let hash_slot_count = bounds.choose_hash_slot_count();
        let word_count = hash_slot_count.map_or(graph.node_count, |slots| 2 * slots);
        // Twice the list length covers the padded tags of `parallel_relabel`, which is not used if
        // this saturates.
        let value_count =
            (bounds.max_node_count + 2 * bounds.max_list_length).min(u32::MAX as usize - 1) as u32;
        let cached = get_free_list(hash_slot_count).lock().pop().map(|(storage, _)| storage);
        let mut storage = match cached.filter(|storage| storage.words.len() >= word_count) {
            Some(storage) => storage,
            None => SlotStorage { words: ScratchArray::zeroed(word_count)?, base: 1 },
        };
        if storage.base.checked_add(value_count).is_none() {
            storage.words.fill(0);
            storage.base = 1;
        }
        Ok(Self { storage: Some(storage), hash_slot_count, value_count, node_count: 0 })
    }

    pub fn get_node_count(&self) -> usize {
        self.node_count
    }

    /// Accounts for nodes that the caller inserted through `get_slots_mut`.
    pub fn increase_node_count(&mut self, new_node_count: usize) {
        self.node_count += new_node_count;
    }

    /// Whether the slots are indexed by node ID, and can store `tag_count` values above the local
    /// IDs so far.
    pub fn can_store_tags(&self, tag_count: usize) -> bool {
        self.hash_slot_count.is_none() && self.node_count + tag_count <= self.value_count as usize
    }

    /// Returns the words of the slots, and the base of their values.
    pub fn get_slots_mut(&mut self) -> (&mut [u32], u32) {
        let storage = self.storage.as_mut().expect("the storage is held until drop");
        (&mut storage.words, storage.base)
    }

    /// Appends `node` to `nodes` even if it has a local ID, which it then keeps in the map.
    pub fn append_node<T: IndexElement>(&mut self, node: T, nodes: &mut [T]) {
        let node_count = self.node_count;
        // This writes the node after the last one, whether or not it is new.
        self.relabel_list(&mut [node], nodes);
        self.node_count = node_count + 1;
    }

    /// Replaces the global IDs in `list` by local IDs, and appends the new ones to `nodes`, which
    /// must have one element beyond the final node count.
    pub fn relabel_list<T: IndexElement>(&mut self, list: &mut [T], nodes: &mut [T]) {
        let (node_count, hash_slot_count) = (self.node_count, self.hash_slot_count);
        let (words, base) = self.get_slots_mut();
        self.node_count = match hash_slot_count {
            None => {
                relabel_entries(list, nodes, node_count, base, words, |node| node, |_, node| node)
            }
            Some(slot_count) => {
                let shift = 64 - slot_count.ilog2();
                let hash_node = |node: usize| hash_to_slot(node as u64, shift);
                let insert_key = |words: &mut [u32], node: usize| {
                    let slot = ProbeSequence::new(hash_node(node), slot_count).find_slot(|slot| {
                        (words[2 * slot + 1] < base) | (words[2 * slot] == node as u32)
                    });
                    words[2 * slot] = node as u32;
                    2 * slot + 1
                };
                let get_first_word = |node| 2 * hash_node(node);
                relabel_entries(list, nodes, node_count, base, words, get_first_word, insert_key)
            }
        };
    }
}

/// Relabels `list`, and returns the new node count. `get_first_word` returns the index in `words`
/// to prefetch for a node, and `insert_key` returns the index of its value.
///
/// The loop is branchless, because whether a node is new is unpredictable.
#[inline(always)]
fn relabel_entries<T: IndexElement>(
    list: &mut [T],
    nodes: &mut [T],
    mut node_count: usize,
    base: u32,
    words: &mut [u32],
    get_first_word: impl Fn(usize) -> usize,
    insert_key: impl Fn(&mut [u32], usize) -> usize,
) -> usize {
    for node in list.iter().take(PREFETCH_DISTANCE) {
        prefetch(words.as_ptr().wrapping_add(get_first_word(node.to_usize())));
    }
    for i in 0..list.len() {
        if let Some(upcoming) = list.get(i + PREFETCH_DISTANCE) {
            prefetch(words.as_ptr().wrapping_add(get_first_word(upcoming.to_usize())));
        }
        let value = &mut words[insert_key(words, list[i].to_usize())];
        let is_new = *value < base;
        *value = std::hint::select_unpredictable(is_new, base + node_count as u32, *value);
        nodes[node_count] = list[i];
        list[i] = T::from_usize((*value - base) as usize);
        node_count += usize::from(is_new);
    }
    node_count
}

impl Drop for NodeIdMap {
    fn drop(&mut self) {
        if let Some(mut storage) = self.storage.take()
            && let Some(reservation) =
                MemoryPool::Host.reserve_cache(storage.words.get_allocated_bytes())
        {
            storage.base += self.value_count;
            get_free_list(self.hash_slot_count).lock().push((storage, reservation));
        }
    }
}
