//! Filters a frontier's in-edges by source through a bitmap, without materializing the other edges.

use super::candidates::EdgeRange;
use super::hop_sampler::HopSampler;
use super::local_id_table::LocalIdTable;
use super::source_filter::{BLOCK_LENGTH, FilteredEdges, filter_edges};
use crate::base::Result;
use crate::execution::DeferredCount;
use crate::memory::ScratchArray;
use crate::parallel::{self, Chunks, DisjointSlice};
use crate::primitives::EdgeBlocks;
use crate::sampling::context::SamplingContext;
use crate::sampling::params::{Frontier, NodeList, SampledHop};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, with_ids};
use std::ops::Range;

/// The edges that an average task scans. Its buffers then fit in the L2 cache.
const EDGES_PER_TASK: usize = 1 << 15;
/// The distance in matches at which the slots of the hash table are prefetched.
const SLOT_PREFETCH_DISTANCE: usize = 16;

/// Returns the induced edges of `task_rows` with local source IDs.
/// `row_ends` receives the number of them up to the end of each row.
fn find_task_edges(
    sampler: &HopSampler,
    table: &LocalIdTable,
    task_rows: Range<usize>,
    row_ends: &mut [usize],
) -> Result<FilteredEdges> {
    let rows = &sampler.get_rows()[task_rows.clone()];
    let blocks = EdgeBlocks::<BLOCK_LENGTH>::new(rows.iter().map(EdgeRange::get_positions))?;
    let first_bits: Vec<_> = if table.direct_ids.is_some() {
        vec![0; rows.len()]
    } else {
        let get_first_bit = |row| LocalIdTable::get_first_bit(sampler.get_tree(row)) as u32;
        task_rows.clone().map(get_first_bit).collect()
    };
    let mut edges = with_ids!(sampler.get_candidates().csc.indices.as_slice(), |indices| {
        filter_edges(&blocks, indices, &table.bitmap, &first_bits, row_ends)
    })?;
    resolve_matches(sampler, task_rows, table, &mut edges, row_ends);
    Ok(edges)
}

/// Compacts the result of `filter_edges` to the candidate edges whose sources are in `table`, and
/// converts those sources to local IDs.
fn resolve_matches(
    sampler: &HopSampler,
    task_rows: Range<usize>,
    table: &LocalIdTable,
    matches: &mut FilteredEdges,
    row_ends: &mut [usize],
) {
    let match_count = row_ends[row_ends.len() - 1];
    let (positions, sources) = (&mut matches.positions[..], &mut matches.sources[..match_count]);
    let direct_ids = table.direct_ids.as_deref();
    if let Some(direct_ids) = direct_ids {
        sources.iter_mut().for_each(|source| *source = direct_ids[*source as usize]);
        if sampler.get_rows()[task_rows.clone()].iter().all(|row| row.skipped_count == 0) {
            return;
        }
    }
    let (mut start, mut end) = (0, 0);
    for (row_index, row_end) in task_rows.zip(row_ends) {
        let (row, tree) = (&sampler.get_rows()[row_index], sampler.get_tree(row_index));
        for index in start..*row_end {
            let local_id = if direct_ids.is_some() {
                Some(sources[index])
            } else {
                let upcoming = sources[(index + SLOT_PREFETCH_DISTANCE).min(match_count - 1)];
                table.prefetch_slot(tree, upcoming as usize);
                table.find_local_id(tree, sources[index] as usize)
            };
            if let Some(local_id) = local_id
                && (row.skipped_count == 0
                    || sampler.get_candidates().is_candidate(positions[index]))
            {
                (positions[end], sources[end]) = (positions[index], local_id);
                end += 1;
            }
        }
        start = std::mem::replace(row_end, end);
    }
}

/// Writes `get_values(task)` to `output` from `task_offsets[task]` on, for each task.
fn concatenate_values<Values: ExactSizeIterator<Item = usize>>(
    output: &mut IndexArrayMut,
    task_offsets: &[usize],
    get_values: impl Fn(usize) -> Values + Sync,
) {
    with_ids!(output.as_slice_mut(), |output| {
        let output = DisjointSlice::new(output);
        parallel::for_each_task(task_offsets.len(), |task| {
            let (start, values) = (task_offsets[task], get_values(task));
            // SAFETY: each offset is the number of values before it, so the ranges are disjoint.
            let output = unsafe { output.get_range_mut(start..start + values.len()) };
            output
                .iter_mut()
                .zip(values)
                .for_each(|(id, value)| *id = IndexElement::from_usize(value));
        });
    });
}

/// See `hop::find_induced_edges`.
pub fn find_induced_edges(
    context: &SamplingContext,
    frontier: &Frontier,
    list: NodeList,
) -> Result<SampledHop> {
    let csc = &context.csc;
    let table = LocalIdTable::new(list, context.graph.node_count)?;
    let sampler = HopSampler::new(context, frontier)?;
    let row_count = sampler.get_rows().len();
    let rows_per_task =
        (EDGES_PER_TASK / (sampler.count_edges() / row_count.max(1) + BLOCK_LENGTH)).max(1);
    let (tasks, mut row_ends) =
        (Chunks::new(row_count, rows_per_task), ScratchArray::new(row_count)?);
    let task_row_ends = DisjointSlice::new(&mut row_ends);
    let edges_by_task = tasks.map(|rows| {
        // SAFETY: the tasks' row ranges do not overlap.
        find_task_edges(&sampler, &table, rows.clone(), unsafe {
            task_row_ends.get_range_mut(rows)
        })
    });
    let edges_by_task: Vec<_> = edges_by_task.into_iter().collect::<Result<_>>()?;
    let count_task_edges = |task| row_ends[tasks.get_range(task).end - 1];
    let mut task_offsets: Vec<_> = (0..tasks.count_chunks()).map(count_task_edges).collect();
    let edge_count = parallel::compute_exclusive_sum(&mut task_offsets);

    let allocate_like = |array: &IndexArray, length| {
        IndexArrayMut::new(context.get_worker(), array.get_index_type(), length)
    };
    let mut indptr = allocate_like(&csc.indptr, row_count + 1)?;
    let mut positions = allocate_like(&csc.indptr, edge_count)?;
    let mut sources = allocate_like(&csc.indices, edge_count)?;
    with_ids!(indptr.as_slice_mut(), |indptr| {
        indptr[0] = 0;
        let task_rows = indptr[1..].chunks_mut(rows_per_task).zip(row_ends.chunks(rows_per_task));
        for ((offsets, ends), task_offset) in task_rows.zip(&task_offsets) {
            for (offset, end) in offsets.iter_mut().zip(ends) {
                *offset = IndexElement::from_usize(task_offset + end);
            }
        }
    });
    concatenate_values(&mut positions, &task_offsets, |task| {
        edges_by_task[task].positions[..count_task_edges(task)].iter().copied()
    });
    concatenate_values(&mut sources, &task_offsets, |task| {
        edges_by_task[task].sources[..count_task_edges(task)].iter().map(|&source| source as usize)
    });
    Ok(SampledHop {
        indptr: indptr.freeze(),
        positions: positions.freeze(),
        sources: Some(sources.freeze()),
        tree_ids: None,
        edge_count: DeferredCount::Known(edge_count),
    })
}
