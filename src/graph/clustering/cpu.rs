//! Label propagation on the thread pool.

use super::params::{
    LABEL_MULTIPLIER, MAX_NODES_PER_AGREEMENT, MIN_HASH_SOURCE_COUNT, VOTES_PER_NODE,
};
use crate::base::Result;
use crate::execution::Executor;
use crate::graph::csc::Csc;
use crate::memory::prefetch;
use crate::parallel::Chunks;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};
use multiversion::multiversion;
use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The number of nodes whose votes are counted together, in SIMD lanes.
const LANE_COUNT: usize = 64;
const NODES_PER_TASK: usize = 1 << 14;
/// In nodes.
const PREFETCH_DISTANCE: usize = 32;

type LaneValues = [u32; LANE_COUNT];

#[inline(always)]
fn hash_node(node: u32) -> u32 {
    node.wrapping_mul(LABEL_MULTIPLIER)
}

#[inline(always)]
fn invert_node_hash(hash: u32) -> u32 {
    hash.wrapping_mul(0x0E8B_2F51)
}

pub fn order_by_cluster(
    executor: &Executor,
    csc: &Csc,
    round_count: usize,
) -> Result<Option<IndexArray>> {
    let node_count = csc.count_nodes();
    let mut labels = IndexArrayMut::new(executor, IndexType::Int32, node_count)?;
    let has_clusters = with_ids!(csc.indptr.as_slice(), |indptr| {
        with_ids!(csc.indices.as_slice(), |indices| {
            propagate_labels(indptr, indices, round_count, labels.as_typed_mut())
        })
    });
    if !has_clusters {
        return Ok(None);
    }
    // With the labels as destinations, the edge IDs are the stable argsort of the labels.
    Ok(Csc::from_edges(executor, &labels, &labels, node_count)?.edge_ids)
}

/// Labels each node with the ID of one node of its cluster. Returns false, leaving the labels
/// unspecified, if in any round too few nodes have two sources with equal labels.
fn propagate_labels<Offset: IndexElement, NodeId: IndexElement>(
    indptr: &[Offset],
    indices: &[NodeId],
    round_count: usize,
    labels: &mut [i32],
) -> bool {
    let node_count = labels.len();
    let chunks = Chunks::new(node_count, NODES_PER_TASK);
    chunks.for_each_mut(labels, |nodes, labels| initialize_labels(indptr, indices, nodes, labels));
    // SAFETY: `AtomicU32` has the size and alignment of `i32`, and `labels` is borrowed
    // exclusively.
    let shared_labels = unsafe { &*(std::ptr::from_mut(labels) as *const [AtomicU32]) };
    for round in 0..round_count {
        let agreement_counts =
            chunks.map(|nodes| update_labels(indptr, indices, nodes, round, shared_labels));
        if agreement_counts.into_iter().sum::<usize>() < node_count / MAX_NODES_PER_AGREEMENT {
            return false;
        }
    }
    // The clamp is needed because `indices` may hold invalid IDs.
    for label in labels {
        *label = invert_node_hash(*label as u32).min(node_count as u32 - 1) as i32;
    }
    true
}

/// Labels each of `nodes` with the minimum hash of itself and its first sources. Nodes with many
/// common sources are likely to get the same label.
#[multiversion(targets("x86_64+avx2"))]
fn initialize_labels<Offset: IndexElement, NodeId: IndexElement>(
    indptr: &[Offset],
    indices: &[NodeId],
    nodes: Range<usize>,
    labels: &mut [i32],
) {
    for (node, label) in nodes.zip(labels) {
        let prefetch_position = indptr[(node + PREFETCH_DISTANCE).min(indptr.len() - 1)].to_usize();
        prefetch(indices.as_ptr().wrapping_add(prefetch_position));
        prefetch(indices.as_ptr().wrapping_add(prefetch_position + 16));
        let sources = &indices[indptr[node].to_usize()..indptr[node + 1].to_usize()];
        let hashes = (sources.iter().take(MIN_HASH_SOURCE_COUNT))
            .map(|source| hash_node(source.to_usize() as u32));
        *label = hashes.fold(hash_node(node as u32), u32::min) as i32;
    }
}

/// Gives each of `nodes` the most frequent label among a few of its sources, which vary with
/// `round`. Returns the number of nodes for which at least two of those labels were equal.
#[multiversion(targets("x86_64+avx2"))]
fn update_labels<Offset: IndexElement, NodeId: IndexElement>(
    indptr: &[Offset],
    indices: &[NodeId],
    nodes: Range<usize>,
    round: usize,
    labels: &[AtomicU32],
) -> usize {
    let last_node = labels.len() - 1;
    // Returns the first of `VOTES_PER_NODE` valid positions, and how many of them count as votes.
    let get_vote_window = |node: usize| {
        let node = node.min(last_node);
        let (start, end) = (indptr[node].to_usize(), indptr[node + 1].to_usize());
        let vote_count = (end - start).min(VOTES_PER_NODE);
        let first_position = (start + round * VOTES_PER_NODE).min(end - vote_count);
        (first_position.min(indices.len() - VOTES_PER_NODE), vote_count)
    };
    let mut votes = [[0; LANE_COUNT]; VOTES_PER_NODE];
    let mut vote_counts = [0; LANE_COUNT];
    let mut agreement_count = 0;
    for first_node in nodes.clone().step_by(LANE_COUNT) {
        let batch = first_node..nodes.end.min(first_node + LANE_COUNT);
        for (lane, node) in (0..LANE_COUNT).zip(batch.clone()) {
            let (prefetch_position, _) = get_vote_window(node + 2 * PREFETCH_DISTANCE);
            let prefetch_address = indices.as_ptr().wrapping_add(prefetch_position);
            prefetch(prefetch_address);
            prefetch(prefetch_address.wrapping_add(VOTES_PER_NODE - 1));
            let (first_position, vote_count) = get_vote_window(node);
            let sources = indices[first_position..]
                .first_chunk::<VOTES_PER_NODE>()
                .expect("the window lies within `indices`");
            for (lane_votes, source) in votes.iter_mut().zip(sources) {
                lane_votes[lane] = labels[source.to_usize().min(last_node)].load(Relaxed);
            }
            vote_counts[lane] = vote_count as u32;
        }
        let (majority_labels, frequencies) = find_majority_labels(&votes, &vote_counts);
        for (lane, label) in (0..LANE_COUNT).zip(&labels[batch]) {
            let has_majority = (frequencies[lane] > 1) | (vote_counts[lane] == 1);
            let new_label =
                select_unpredictable(has_majority, majority_labels[lane], label.load(Relaxed));
            label.store(new_label, Relaxed);
            agreement_count += usize::from(frequencies[lane] > 1);
        }
    }
    agreement_count
}

/// For each lane, returns the most frequent of its first `vote_counts[lane]` votes, and the
/// frequency of that label. The smallest label wins a tie.
#[multiversion(targets("x86_64+avx2"))]
fn find_majority_labels(
    votes: &[LaneValues; VOTES_PER_NODE],
    vote_counts: &LaneValues,
) -> (LaneValues, LaneValues) {
    let (mut best_labels, mut best_frequencies) = ([0; LANE_COUNT], [0; LANE_COUNT]);
    for lane in 0..LANE_COUNT {
        // Counting only the earlier votes suffices: a label's last occurrence has its frequency.
        for vote_index in 0..VOTES_PER_NODE {
            let (label, mut frequency) = (votes[vote_index][lane], 1);
            for earlier_votes in &votes[..vote_index] {
                frequency += u32::from(earlier_votes[lane] == label);
            }
            let is_better = (frequency > best_frequencies[lane])
                | ((frequency == best_frequencies[lane]) & (label < best_labels[lane]));
            let is_best = is_better & ((vote_index as u32) < vote_counts[lane]);
            best_labels[lane] = if is_best { label } else { best_labels[lane] };
            best_frequencies[lane] = if is_best { frequency } else { best_frequencies[lane] };
        }
    }
    (best_labels, best_frequencies)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_invert_node_hash_recovers_the_node() {
        for node in [0, 1, 12_345, u32::MAX] {
            assert_eq!(invert_node_hash(hash_node(node)), node);
        }
    }
}
