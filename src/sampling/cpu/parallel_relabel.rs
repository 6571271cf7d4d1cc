//! Relabels a list on many threads, with the same result as a sequential pass.
//!
//! 1. Each chunk's task produces its entries and relabels the nodes that already have local IDs. It
//!    groups the other, "unresolved" entries by a hash partition of their nodes.
//! 2. Each partition's task visits its entries in list order, so it finds each node's first
//!    occurrence without atomics.
//! 3. Each chunk's task counts its first occurrences.
//! 4. A new node's local ID is the previous node count plus the number of earlier first
//!    occurrences.
//!
//! An entry is identified by its tag: `chunk * TAG_STRIDE` plus its offset in the chunk.

use super::chunk_offsets::ChunkOffsets;
use super::node_id_map::NodeIdMap;
use crate::base::Result;
use crate::memory::{ScratchArray, prefetch, prefetch_to_l2};
use crate::parallel::{self, DisjointSlice};
use crate::sampling::params::RelabelStage;
use crate::sampling::rule::MAX_FLOYD_FANOUT;
use crate::tensor::IndexElement;
use std::hint::select_unpredictable;
use std::ops::Range;

const TAG_STRIDE: usize = 1 << 13;
/// Aligning a chunk to row boundaries adds fewer than `MAX_FLOYD_FANOUT` entries.
pub const CHUNK_SIZE: usize = TAG_STRIDE - MAX_FLOYD_FANOUT;
const RANK_WORDS_PER_CHUNK: usize = TAG_STRIDE / 32;
const PARTITION_COUNT: usize = 32;
/// With fewer threads, one thread relabels as fast as the others sample.
const MIN_THREAD_COUNT: usize = 5;
/// The distance in list entries at which slots are prefetched.
const PREFETCH_DISTANCE: usize = 128;

/// For 32 consecutive tags: a mask of the first occurrences, and the number of first occurrences
/// that precede them in their chunk.
type RankWord = [u32; 2];
/// The start of each partition among a chunk's unresolved entries, followed by their count.
type PartitionOffsets = [u16; PARTITION_COUNT + 1];

/// Whether `relabel_list` applies to a list of `list_length` entries, and is faster than one
/// thread.
pub fn is_beneficial(map: &NodeIdMap, list_length: usize) -> bool {
    parallel::get_thread_count() >= MIN_THREAD_COUNT
        && list_length >= 4 * CHUNK_SIZE
        && map.can_store_tags(list_length.div_ceil(CHUNK_SIZE) * TAG_STRIDE)
}

/// Nodes whose slots share a cache line get the same partition, which avoids false sharing.
#[inline(always)]
fn get_partition(node: usize) -> usize {
    ((node as u32 >> 5).wrapping_mul(0x9E37_79B1) >> (32 - PARTITION_COUNT.ilog2())) as usize
}

/// Where the unresolved entries are. A chunk stores its own from the start of its range in the
/// list.
struct UnresolvedLayout<'a> {
    chunks: &'a ChunkOffsets,
    partition_offsets: Vec<PartitionOffsets>,
}

impl UnresolvedLayout<'_> {
    fn get_chunk_range(&self, chunk: usize) -> Range<usize> {
        let start = self.chunks.get_range(chunk).start;
        start..start + usize::from(self.partition_offsets[chunk][PARTITION_COUNT])
    }

    fn get_partition_range(&self, chunk: usize, partition: usize) -> Range<usize> {
        let (start, offsets) = (self.chunks.get_range(chunk).start, &self.partition_offsets[chunk]);
        start + usize::from(offsets[partition])..start + usize::from(offsets[partition + 1])
    }
}

/// Fills `list` with the local IDs of the nodes that `produce_chunk` writes, and appends the new
/// nodes to `nodes`. `is_beneficial` must hold, and no chunk may exceed `TAG_STRIDE` entries.
pub fn relabel_list<T: IndexElement>(
    map: &mut NodeIdMap,
    nodes: &mut [T],
    list: &mut [T],
    chunks: &ChunkOffsets,
    produce_chunk: impl Fn(Range<usize>, &mut [T]) + Sync,
    stage: RelabelStage,
) -> Result {
    let (known_count, chunk_count) = (map.get_node_count() as u32, chunks.count_chunks());
    let (slots, base) = map.get_slots_mut();
    // For each unresolved entry: its node, which step 2 replaces by `known_count` plus the tag of
    // its first occurrence, and its offset in its chunk.
    let mut values = ScratchArray::<u32>::new(list.len())?;
    let mut offsets = ScratchArray::<u16>::new(list.len())?;
    let mut rank_words = ScratchArray::<RankWord>::new(chunk_count * RANK_WORDS_PER_CHUNK)?;
    let (nodes, list) = (DisjointSlice::new(nodes), DisjointSlice::new(list));

    let (shared_values, shared_offsets) =
        (DisjointSlice::new(&mut values), DisjointSlice::new(&mut offsets));
    let partition_offsets = parallel::map_tasks(chunk_count, |chunk| {
        let range = chunks.get_range(chunk);
        // SAFETY: chunks do not overlap, and each belongs to one task.
        let (list, values, offsets) = unsafe {
            (
                list.get_range_mut(range.clone()),
                shared_values.get_range_mut(range.clone()),
                shared_offsets.get_range_mut(range.clone()),
            )
        };
        produce_chunk(range, list);
        let mut buffer = [0; TAG_STRIDE];
        let unresolved = relabel_known_nodes(slots, base, list, &mut buffer);
        group_by_partition(list, unresolved, values, offsets)
    });
    let layout = UnresolvedLayout { chunks, partition_offsets };

    find_first_occurrences(&layout, slots, base, known_count, &mut values, &offsets);

    let (values, offsets) = (&values[..], &offsets[..]);
    let shared_rank_words = DisjointSlice::new(&mut rank_words);
    let mut chunk_ranks = parallel::map_tasks(chunk_count, |chunk| {
        let range = layout.get_chunk_range(chunk);
        let words = chunk * RANK_WORDS_PER_CHUNK..(chunk + 1) * RANK_WORDS_PER_CHUNK;
        // SAFETY: each task has a separate range of words.
        let rank_words = unsafe { shared_rank_words.get_range_mut(words) };
        let first_value = known_count + (chunk * TAG_STRIDE) as u32;
        rank_first_occurrences(&values[range.clone()], &offsets[range], first_value, rank_words)
    });
    chunk_ranks.push(0);
    let new_node_count = parallel::compute_exclusive_sum(&mut chunk_ranks);

    let slots = DisjointSlice::new(slots);
    parallel::for_each_task(chunk_count, |chunk| {
        let [first_id, end_id] = [chunk, chunk + 1].map(|i| known_count as usize + chunk_ranks[i]);
        // SAFETY: chunks overlap neither in `list` nor in the local IDs of their new nodes.
        let (list, new_nodes) = unsafe {
            (list.get_range_mut(chunks.get_range(chunk)), nodes.get_range_mut(first_id..end_id))
        };
        collect_new_nodes(list, &rank_words[chunk * RANK_WORDS_PER_CHUNK..], new_nodes);
        let range = layout.get_chunk_range(chunk);
        let (values, offsets) = (&values[range.clone()], &offsets[range]);
        write_local_ids(values, offsets, known_count, &rank_words, &chunk_ranks, list);
        if stage == RelabelStage::Intermediate {
            for (local_id, node) in (first_id..end_id).zip(new_nodes) {
                // SAFETY: a node's first occurrence is in exactly one chunk.
                *unsafe { slots.get_mut(node.to_usize()) } = base + local_id as u32;
            }
        }
    });
    map.increase_node_count(new_node_count);
    Ok(())
}

/// Relabels the nodes of `list` that have local IDs, and returns the offsets of the others.
fn relabel_known_nodes<'a, T: IndexElement>(
    slots: &[u32],
    base: u32,
    list: &mut [T],
    buffer: &'a mut [u16; TAG_STRIDE],
) -> &'a [u16] {
    let prefetch_slot = |node: &T| prefetch_to_l2(slots.as_ptr().wrapping_add(node.to_usize()));
    list.iter().take(PREFETCH_DISTANCE).for_each(prefetch_slot);
    let mut count = 0;
    for offset in 0..list.len() {
        list.get(offset + PREFETCH_DISTANCE).into_iter().for_each(prefetch_slot);
        let (local_id, is_unresolved) = slots[list[offset].to_usize()].overflowing_sub(base);
        list[offset] =
            select_unpredictable(is_unresolved, list[offset], T::from_usize(local_id as usize));
        buffer[count % TAG_STRIDE] = offset as u16;
        count += usize::from(is_unresolved);
    }
    &buffer[..count]
}

/// Writes the node and the offset of each `unresolved` entry, in a stable counting sort by
/// partition.
fn group_by_partition<T: IndexElement>(
    list: &[T],
    unresolved: &[u16],
    nodes: &mut [u32],
    offsets: &mut [u16],
) -> PartitionOffsets {
    let mut starts = [0; PARTITION_COUNT + 1];
    for &offset in unresolved {
        starts[get_partition(list[usize::from(offset)].to_usize())] += 1;
    }
    parallel::compute_exclusive_sum(&mut starts);
    let mut cursors = starts;
    for &offset in unresolved {
        let node = list[usize::from(offset)].to_usize();
        let cursor = &mut cursors[get_partition(node)];
        (nodes[*cursor], offsets[*cursor]) = (node as u32, offset);
        *cursor += 1;
    }
    starts.map(|start| start as u16)
}

/// Replaces each node in `values` by `known_count` plus the tag of its first occurrence, which is
/// also stored in the node's slot.
fn find_first_occurrences(
    layout: &UnresolvedLayout,
    slots: &mut [u32],
    base: u32,
    known_count: u32,
    values: &mut [u32],
    offsets: &[u16],
) {
    let (slots, values) = (DisjointSlice::new(slots), DisjointSlice::new(values));
    let chunk_count = layout.chunks.count_chunks();
    parallel::for_each_task(PARTITION_COUNT, |partition| {
        for chunk in 0..chunk_count {
            let upcoming = layout.get_partition_range((chunk + 2).min(chunk_count - 1), partition);
            for index in upcoming.step_by(16) {
                prefetch(values.as_ptr().wrapping_add(index));
                prefetch(offsets.as_ptr().wrapping_add(index));
            }
            let range = layout.get_partition_range(chunk, partition);
            // SAFETY: the ranges of different partitions do not overlap.
            let values = unsafe { values.get_range_mut(range.clone()) };
            values.iter().for_each(|&node| prefetch(slots.as_ptr().wrapping_add(node as usize)));
            let first_value = base + known_count + (chunk * TAG_STRIDE) as u32;
            for (value, &offset) in values.iter_mut().zip(&offsets[range]) {
                // SAFETY: each node belongs to one partition, so no other task accesses its slot.
                let slot = unsafe { slots.get_mut(*value as usize) };
                *slot = select_unpredictable(*slot < base, first_value + u32::from(offset), *slot);
                *value = *slot - base;
            }
        }
    });
}

/// Fills one chunk's `rank_words`, and returns its number of first occurrences. An entry is a first
/// occurrence if its value is `first_value` plus its own offset.
fn rank_first_occurrences(
    values: &[u32],
    offsets: &[u16],
    first_value: u32,
    rank_words: &mut [RankWord],
) -> usize {
    rank_words.fill([0; 2]);
    for (&value, offset) in values.iter().zip(offsets.iter().map(|&offset| u32::from(offset))) {
        rank_words[offset as usize / 32][0] |=
            u32::from(value == first_value + offset) << (offset % 32);
    }
    let count = rank_words.iter_mut().fold(0, |count, [mask, rank]| {
        *rank = count;
        count + mask.count_ones()
    });
    count as usize
}

/// Copies the first occurrences in a chunk's `list` to `new_nodes`.
fn collect_new_nodes<T: IndexElement>(list: &[T], rank_words: &[RankWord], new_nodes: &mut [T]) {
    let mut outputs = new_nodes.iter_mut();
    for (nodes, &[mut mask, _]) in list.chunks(32).zip(rank_words) {
        for output in outputs.by_ref().take(mask.count_ones() as usize) {
            *output = nodes[mask.trailing_zeros() as usize];
            mask &= mask - 1;
        }
    }
}

/// Writes the local ID of each unresolved entry of a chunk to `list`. `chunk_ranks` has the number
/// of first occurrences before each chunk.
#[multiversion::multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn write_local_ids<T: IndexElement>(
    values: &[u32],
    offsets: &[u16],
    known_count: u32,
    rank_words: &[RankWord],
    chunk_ranks: &[usize],
    list: &mut [T],
) {
    for (&value, &offset) in values.iter().zip(offsets) {
        let tag = (value - known_count) as usize;
        let [mask, word_rank] = rank_words[tag / 32];
        let rank_in_chunk = word_rank + (mask & ((1 << (tag % 32)) - 1)).count_ones();
        list[usize::from(offset)] =
            T::from_usize((known_count + rank_in_chunk) as usize + chunk_ranks[tag / TAG_STRIDE]);
    }
}
