//! Parallel loops on the CPU over the rows of a ragged array.
//!
//! Row `r` holds the positions `offsets[r]..offsets[r + 1]`. The offsets are validated and on the
//! host: a CSC's `indptr`, or the edge offsets of its relation segments.

use crate::base::Result;
use crate::execution::Executor;
use crate::parallel::{Chunks, DisjointSlice};
use crate::tensor::{IndexArray, IndexArrayMut, with_ids};
use std::ops::Range;

pub const EDGES_PER_TASK: usize = 1 << 16;

pub fn get_row_range(offsets: &IndexArray, row: usize) -> Range<usize> {
    offsets.get_value(row) as usize..offsets.get_value(row + 1) as usize
}

/// Divides the rows into tasks that have `EDGES_PER_TASK` edges on average.
pub fn partition_rows(offsets: &IndexArray) -> Chunks {
    let row_count = offsets.len() - 1;
    let mean_row_len = offsets.get_value(row_count) as usize / row_count.max(1);
    Chunks::new(row_count, EDGES_PER_TASK / (mean_row_len + 1))
}

pub fn are_rows_sorted(offsets: &IndexArray, values: &IndexArray) -> bool {
    let is_row_sorted = |row| {
        with_ids!(values.as_slice(), |values| values[get_row_range(offsets, row)].is_sorted())
    };
    !partition_rows(offsets).map(|mut rows| rows.all(is_row_sorted)).contains(&false)
}

/// Calls `fill_row` with the positions of each row, and with that range of `output`.
pub fn fill_rows<T: Send>(
    offsets: &IndexArray,
    output: &mut [T],
    fill_row: impl Fn(Range<usize>, &mut [T]) + Sync,
) {
    let output = DisjointSlice::new(output);
    partition_rows(offsets).for_each(|rows| {
        for positions in rows.map(|row| get_row_range(offsets, row)) {
            // SAFETY: validated offsets never decrease, so the rows are disjoint.
            let row_output = unsafe { output.get_range_mut(positions.clone()) };
            fill_row(positions, row_output);
        }
    });
}

/// Returns a copy of `values` with each row sorted, or `None` if the rows are already sorted.
pub fn sort_rows(offsets: &IndexArray, values: &IndexArray) -> Result<Option<IndexArray>> {
    if are_rows_sorted(offsets, values) {
        return Ok(None);
    }
    let mut sorted =
        IndexArrayMut::new(&Executor::for_cpu(), values.get_index_type(), values.len())?;
    with_ids!(sorted.as_slice_mut(), |sorted| {
        fill_rows(offsets, sorted, |positions, row| {
            row.copy_from_slice(&values.as_typed()[positions]);
            row.sort_unstable();
        });
    });
    Ok(Some(sorted.freeze()))
}
