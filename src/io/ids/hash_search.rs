//! The lookup of many strings through a temporary hash table.

use super::id_list::{IDS_PER_TASK, StringList};
use super::keys::Key;
use super::search::UNKNOWN_NODE;
use crate::base::{Result, random};
use crate::execution::Executor;
use crate::memory::{ScratchArray, prefetch};
use crate::parallel::Chunks;
use crate::primitives::ProbeSequence;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};

/// One query saves about the time of inserting this many IDs.
const IDS_PER_QUERY: usize = 4;
/// The lookups that advance in lockstep, so that their cache misses overlap.
const GROUP_SIZE: usize = 64;

/// The low 32 bits of an ID's hash, and its node plus 1. An empty slot is zero.
type Slot = [u32; 2];

/// Returns whether `find_nodes` is faster than a binary search, and a slot can hold every node.
pub fn should_hash_ids(id_count: usize, query_count: usize) -> bool {
    (1..u32::MAX as usize).contains(&id_count) && query_count > id_count / IDS_PER_QUERY
}

/// Returns the int64 index of each of `queries` in the distinct `ids`. `should_hash_ids` holds.
pub fn find_nodes(ids: &StringList, queries: &StringList) -> Result<IndexArray> {
    let (id_count, query_count) = (ids.count_strings(), queries.count_strings());
    let (get_id, get_query) = (ids.view_strings(), queries.view_strings());
    let (mut slots, seed) = (ScratchArray::<Slot>::zeroed(2 * id_count)?, random::generate_seed()?);
    let mut hashes = [0; GROUP_SIZE];
    for first_node in (0..id_count).step_by(GROUP_SIZE) {
        for (hash, node) in hashes.iter_mut().zip(first_node..id_count) {
            *hash = hash_and_prefetch(&slots, get_id(node), seed);
        }
        for (&hash, node) in hashes.iter().zip(first_node..id_count) {
            let index = find_slot(&slots, hash, |_| false);
            slots[index] = [hash as u32, node as u32 + 1];
        }
    }

    let slots = &slots[..];
    let mut nodes = IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, query_count)?;
    Chunks::new(query_count, IDS_PER_TASK).for_each_mut(nodes.as_typed_mut(), |indices, nodes| {
        let (mut hashes, mut candidates) = ([0; GROUP_SIZE], [0; GROUP_SIZE]);
        for (start, nodes) in indices.step_by(GROUP_SIZE).zip(nodes.chunks_mut(GROUP_SIZE)) {
            let hashes = &mut hashes[..nodes.len()];
            for (hash, index) in hashes.iter_mut().zip(start..) {
                *hash = hash_and_prefetch(slots, get_query(index), seed);
            }
            for (candidate, &hash) in candidates.iter_mut().zip(&*hashes) {
                *candidate = slots[find_slot(slots, hash, |_| true)][1].saturating_sub(1);
            }
            candidates.iter().for_each(|&node| prefetch(get_id(node as usize).as_ptr()));
            for ((node, &hash), index) in nodes.iter_mut().zip(&*hashes).zip(start..) {
                let slot = find_slot(slots, hash, |node| get_id(node) == get_query(index));
                *node = slots[slot][1].checked_sub(1).map_or(UNKNOWN_NODE, i64::from);
            }
        }
    });
    Ok(nodes.freeze())
}

#[inline(always)]
fn get_initial_slot(slots: &[Slot], hash: u64) -> usize {
    ((u128::from(hash) * slots.len() as u128) >> 64) as usize
}

#[inline(always)]
fn hash_and_prefetch(slots: &[Slot], id: &[u8], seed: u64) -> u64 {
    let hash = id.compute_hash(seed);
    prefetch(slots.as_ptr().wrapping_add(get_initial_slot(slots, hash)));
    hash
}

/// Returns the first slot that is empty, or that has `hash` and a node that `is_match` accepts.
#[inline(always)]
fn find_slot(slots: &[Slot], hash: u64, is_match: impl Fn(usize) -> bool) -> usize {
    ProbeSequence::new(get_initial_slot(slots, hash), slots.len()).find_slot(|index| {
        let [low_bits, biased_node] = slots[index];
        biased_node == 0 || (low_bits == hash as u32 && is_match(biased_node as usize - 1))
    })
}
