//! Lists sparse rows on the CPU, with a counting sort by relation.

use super::params::{SparseRowQuery, SparseRows};
use crate::base::Result;
use crate::base::sync::Mutex;
use crate::execution::Executor;
use crate::memory::prefetch;
use crate::parallel::{self, Chunks, DisjointSlice};
use crate::sampling::limits::check_item_count;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, with_ids};
use std::ops::Range;

const MIN_NODES_PER_TASK: usize = 2048;
/// The distance in nodes between the prefetch of a node's relations and their use. Its offsets are
/// prefetched twice as far ahead.
const PREFETCH_DISTANCE: usize = 8;

/// Calls `visit(node_index, segment, relation)` for each segment of the nodes in `node_range`.
#[inline(always)]
fn for_each_segment(
    query: &SparseRowQuery,
    node_range: Range<usize>,
    mut visit: impl FnMut(usize, usize, usize),
) {
    let relations = query.segments.relations.as_typed::<i32>();
    with_ids!(query.nodes.as_slice(), |nodes| {
        with_ids!(query.segments.node_offsets.as_slice(), |offsets| {
            let get_node = |index: usize| nodes[index.min(node_range.end - 1)].to_usize();
            for index in node_range.clone() {
                prefetch(&offsets[get_node(index + 2 * PREFETCH_DISTANCE)]);
                let upcoming_segment = offsets[get_node(index + PREFETCH_DISTANCE)].to_usize();
                prefetch(relations.as_ptr().wrapping_add(upcoming_segment));
                let node = get_node(index);
                let segments = offsets[node].to_usize()..offsets[node + 1].to_usize();
                for (segment, &relation) in segments.clone().zip(&relations[segments]) {
                    visit(index, segment, relation as usize);
                }
            }
        })
    });
}

pub fn list_rows(executor: &Executor, query: &SparseRowQuery) -> Result<SparseRows> {
    let (node_range, relation_count) = (&query.node_range, query.relation_count);
    // Each task has a counter for each relation, so it takes at least as many nodes.
    let tasks = Chunks::new(node_range.len(), MIN_NODES_PER_TASK.max(relation_count));
    let to_node_range =
        |range: Range<usize>| node_range.start + range.start..node_range.start + range.end;
    // Each task's row count by relation, which the prefix sum below replaces with its first row.
    let mut next_rows_by_task = tasks.map(|range| {
        let mut counts = vec![0; relation_count];
        for_each_segment(query, to_node_range(range), |_, _, relation| counts[relation] += 1);
        counts
    });
    let (mut relation_offsets, mut row_count) = (Vec::with_capacity(relation_count + 1), 0);
    for relation in 0..relation_count {
        relation_offsets.push(row_count);
        for next_rows in &mut next_rows_by_task {
            row_count += std::mem::replace(&mut next_rows[relation], row_count);
        }
    }
    relation_offsets.push(row_count);
    check_item_count("rows in a hop, over all relations", row_count)?;

    let mut rows = query.allocate_rows(executor, row_count)?;
    let segment_ids = DisjointSlice::new(rows.segment_ids.as_typed_mut::<i64>());
    let row_ids = DisjointSlice::new(rows.row_ids.as_typed_mut::<i32>());
    let next_rows_by_task: Vec<_> = next_rows_by_task.into_iter().map(Mutex::new).collect();
    parallel::for_each_task(tasks.count_chunks(), |task| {
        let mut next_rows = next_rows_by_task[task].lock();
        let next_rows = &mut next_rows[..];
        for_each_segment(
            query,
            to_node_range(tasks.get_range(task)),
            |index, segment, relation| {
                let row = next_rows[relation];
                next_rows[relation] += 1;
                // SAFETY: the counting pass gave each task and relation a separate range of rows.
                unsafe {
                    *segment_ids.get_mut(row) = segment as i64;
                    *row_ids.get_mut(row) = index as i32;
                }
            },
        );
    });

    // `row_ids` holds indices into `query.nodes`, until their conversion to per-type IDs below.
    let row_ids = rows.row_ids.as_typed_mut::<i32>();
    if let Some((output, tree_ids)) = rows.tree_ids.as_mut().zip(query.tree_ids) {
        with_ids!(tree_ids.as_slice(), |tree_ids| {
            for (tree, &index) in output.as_typed_mut().iter_mut().zip(&*row_ids) {
                *tree = tree_ids[index as usize];
            }
        });
    }
    if let Some(per_type_ids) = query.per_type_ids {
        with_ids!(per_type_ids.as_slice(), |per_type_ids| {
            row_ids.iter_mut().for_each(|id| *id = per_type_ids[*id as usize].to_usize() as i32);
        });
    }
    Ok(rows.freeze(relation_offsets))
}

/// Writes an offset for every destination, given `offsets` for only the rows `row_ids`.
pub fn expand_sparse_offsets(
    offsets: &IndexArray,
    row_ids: &IndexArray,
    output: &mut IndexArrayMut,
) {
    with_ids!(offsets.as_slice(), |offsets| {
        let output = output.as_typed_mut();
        let ends = row_ids.as_typed::<i32>().iter().map(|&row_id| row_id as usize + 1);
        let mut start = 0;
        for (end, &offset) in ends.chain([output.len()]).zip(offsets) {
            output[start..end].fill(offset - offsets[0]);
            start = end;
        }
    });
}
