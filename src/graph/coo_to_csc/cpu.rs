//! Converts COO to CSC on the CPU, with a parallel counting sort in two passes.
//!
//! The first pass partitions the edges into buckets of consecutive destinations, directly in the
//! output arrays. The second sorts each bucket. Neither pass has a cache miss for every edge, as a
//! single counting sort would. A graph that fits in the caches takes that single pass.

use super::params::Coo;
use crate::base::Result;
use crate::execution::Executor;
use crate::graph::csc::Csc;
use crate::graph::csc_rows::EDGES_PER_TASK;
use crate::memory::{ScratchArray, prefetch};
use crate::parallel::{self, Chunks, DisjointSlice};
use crate::primitives;
use crate::tensor::{IndexArrayMut, IndexElement, with_ids};
use std::mem;

/// With up to 2^10 buckets, the cache lines being written in all of them fit in the CPU caches.
const BUCKET_BITS: u32 = 10;
/// A node's index within its bucket is stored as `u16`.
const MAX_LOCAL_NODE_BITS: u32 = 16;
/// Up to this many nodes and edges in total, one pass on one thread is the faster.
const MAX_SINGLE_PASS_SIZE: usize = 1 << 18;

pub fn convert_to_csc(executor: &Executor, coo: Coo) -> Result<Csc> {
    let Coo { sources, destinations, row_count, offset_type } = coo;
    let mut indptr = IndexArrayMut::new(executor, offset_type, row_count + 1)?;
    let mut indices = IndexArrayMut::new(executor, sources.get_index_type(), sources.len())?;
    let mut edge_ids = IndexArrayMut::new(executor, offset_type, sources.len())?;
    with_ids!(sources.as_slice(), |sources| {
        with_ids!(destinations.as_slice(), |destinations| {
            with_ids!(indptr.as_slice_mut(), |indptr| {
                let (indices, edge_ids) = (indices.as_typed_mut(), edge_ids.as_typed_mut());
                if sources.len() + row_count <= MAX_SINGLE_PASS_SIZE {
                    sort_in_one_pass(sources, destinations, indptr, indices, edge_ids);
                    Ok(())
                } else {
                    sort_in_two_passes(sources, destinations, indptr, indices, edge_ids)
                }
            })
        })
    })?;
    Ok(Csc {
        indptr: indptr.freeze(),
        indices: indices.freeze(),
        edge_ids: Some(edge_ids.freeze()),
    })
}

/// Fills `indptr`, `indices` and `edge_ids`.
fn sort_in_one_pass<Source: IndexElement, Destination: IndexElement, Offset: IndexElement>(
    sources: &[Source],
    destinations: &[Destination],
    indptr: &mut [Offset],
    indices: &mut [Source],
    edge_ids: &mut [Offset],
) {
    let increment =
        |count: &mut Offset| mem::replace(count, Offset::from_usize(count.to_usize() + 1));
    indptr.fill(Offset::from_usize(0));
    // A node's cursor ends at the start of the next node.
    let cursors = &mut indptr[1..];
    for node in destinations {
        increment(&mut cursors[node.to_usize()]);
    }
    let mut next_position = 0;
    for cursor in &mut *cursors {
        next_position += mem::replace(cursor, Offset::from_usize(next_position)).to_usize();
    }
    for (edge, (&source, node)) in sources.iter().zip(destinations).enumerate() {
        let position = increment(&mut cursors[node.to_usize()]).to_usize();
        (indices[position], edge_ids[position]) = (source, Offset::from_usize(edge));
    }
}

/// Has the same results as `sort_in_one_pass`.
fn sort_in_two_passes<Source: IndexElement, Destination: IndexElement, Offset: IndexElement>(
    sources: &[Source],
    destinations: &[Destination],
    indptr: &mut [Offset],
    indices: &mut [Source],
    edge_ids: &mut [Offset],
) -> Result {
    let (edge_count, node_count) = (sources.len(), indptr.len() - 1);
    let bucket_bits = BUCKET_BITS.min((edge_count / EDGES_PER_TASK).max(1).ilog2());
    let node_bits = primitives::get_significant_bits(node_count).end;
    let local_bits = node_bits.saturating_sub(bucket_bits).min(MAX_LOCAL_NODE_BITS);
    let buckets = Chunks::new(node_count, 1 << local_bits);
    let bucket_count = buckets.count_chunks();
    let edges_per_thread = edge_count.div_ceil(parallel::get_thread_count());
    let edge_chunks = Chunks::new(edge_count, edges_per_thread.max(EDGES_PER_TASK));

    // Each chunk's histogram over the buckets becomes its first output position in each bucket.
    let mut chunk_cursors = edge_chunks.map(|edges| {
        let mut histogram = vec![0; bucket_count];
        destinations[edges].iter().for_each(|node| histogram[node.to_usize() >> local_bits] += 1);
        histogram
    });
    let mut bucket_offsets = vec![0; bucket_count + 1];
    let mut next_position = 0;
    for bucket in 0..bucket_count {
        for cursors in &mut chunk_cursors {
            next_position += mem::replace(&mut cursors[bucket], next_position);
        }
        bucket_offsets[bucket + 1] = next_position;
    }

    // The destination of the edge at each position, as an index within its bucket.
    let mut local_nodes = ScratchArray::<u16>::new(edge_count)?;
    indptr[node_count] = Offset::from_usize(edge_count);
    let (indptr, indices) = (DisjointSlice::new(indptr), DisjointSlice::new(indices));
    let edge_ids = DisjointSlice::new(edge_ids);
    let local_nodes = DisjointSlice::new(&mut local_nodes);
    parallel::for_each_task(edge_chunks.count_chunks(), |chunk| {
        let mut cursors = chunk_cursors[chunk].clone();
        for edge in edge_chunks.get_range(chunk) {
            let node = destinations[edge].to_usize();
            let cursor = &mut cursors[node >> local_bits];
            let position = mem::replace(cursor, *cursor + 1);
            prefetch(indices.as_ptr().wrapping_add(position + 16));
            prefetch(edge_ids.as_ptr().wrapping_add(position + 16));
            prefetch(local_nodes.as_ptr().wrapping_add(position + 32));
            // SAFETY: the histograms gave each chunk a disjoint range of positions in each bucket.
            unsafe {
                *indices.get_mut(position) = sources[edge];
                *edge_ids.get_mut(position) = Offset::from_usize(edge);
                *local_nodes.get_mut(position) = (node & ((1 << local_bits) - 1)) as u16;
            }
        }
    });

    let sort_bucket = |bucket| {
        let positions = bucket_offsets[bucket]..bucket_offsets[bucket + 1];
        // SAFETY: the buckets have disjoint ranges of nodes, and disjoint ranges of positions.
        let (indptr, local_nodes, indices, edge_ids) = unsafe {
            (
                indptr.get_range_mut(buckets.get_range(bucket)),
                &*local_nodes.get_range_mut(positions.clone()),
                indices.get_range_mut(positions.clone()),
                edge_ids.get_range_mut(positions.clone()),
            )
        };
        let mut local_offsets = vec![0; indptr.len()];
        local_nodes.iter().for_each(|&node| local_offsets[usize::from(node)] += 1);
        parallel::compute_exclusive_sum(&mut local_offsets);
        for (offset, local_offset) in indptr.iter_mut().zip(&local_offsets) {
            *offset = Offset::from_usize(positions.start + local_offset);
        }
        distribute_by_node(indices, local_nodes, local_offsets.clone())?;
        distribute_by_node(edge_ids, local_nodes, local_offsets)
    };
    parallel::map_tasks(bucket_count, sort_bucket).into_iter().collect()
}

/// Sorts `values` stably by `local_nodes`. `cursors` has each node's first output position.
fn distribute_by_node<T: IndexElement>(
    values: &mut [T],
    local_nodes: &[u16],
    mut cursors: Vec<usize>,
) -> Result {
    let mut buffer = ScratchArray::new(values.len())?;
    let sorted = &mut buffer[..];
    for (&value, &node) in values.iter().zip(local_nodes) {
        let cursor = &mut cursors[usize::from(node)];
        sorted[*cursor] = value;
        *cursor += 1;
    }
    values.copy_from_slice(sorted);
    Ok(())
}
