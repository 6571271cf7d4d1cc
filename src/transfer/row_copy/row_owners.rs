//! Partitions the rows of a host table among the tasks of a scatter, so that no write needs a lock.

use super::short_rows::RowPair;
use crate::base::random::{hash_to_slot, scale_to_bound};
use crate::memory::CACHE_LINE_BYTES;
use crate::parallel::{self, Chunks};
use crate::tensor::{IndexArray, IndexElement, with_ids};
use crate::transfer::row_layout::RowLayout;

const BATCH_SIZE: usize = 1024;
/// Finding a short row's owner takes as long as writing the row, unless that misses the caches.
const MIN_PARALLEL_SHORT_TABLE_BYTES: usize = 16 << 20;

/// Every task reads all of `index`, so there is at most one task for each thread.
pub fn count_owner_tasks(table: &RowLayout, index: &IndexArray) -> usize {
    let chunks = Chunks::new(index.len(), table.count_rows_per_task());
    chunks.count_chunks().min(parallel::get_thread_count())
}

/// Returns the number of tasks for a scatter that only copies or adds each row.
pub fn count_scatter_tasks(table: &RowLayout, index: &IndexArray) -> usize {
    let is_cached = table.count_spanned_bytes() < MIN_PARALLEL_SHORT_TABLE_BYTES;
    if table.row_bytes < CACHE_LINE_BYTES && is_cached {
        1
    } else {
        count_owner_tasks(table, index)
    }
}

/// Runs `process_batch` on consecutive batches of the elements of `index` whose table rows `task`
/// owns. No task owns a row that is out of range.
pub fn for_each_owned_batch(
    table: &RowLayout,
    index: &IndexArray,
    [task, task_count]: [usize; 2],
    process_batch: &mut dyn FnMut(&[RowPair]),
) {
    let row_count = table.row_count;
    // Each 16 consecutive rows share a task, which limits false sharing.
    let is_owned = |row: usize| {
        task_count == 1
            || scale_to_bound(hash_to_slot(row as u64 >> 4, 0) as u64, task_count as u32)
                == task as u32
    };
    let mut pairs = vec![RowPair::default(); BATCH_SIZE.min(index.len())];
    with_ids!(index.as_slice(), |index| {
        for (batch, table_rows) in index.chunks(BATCH_SIZE).enumerate() {
            let mut owned_count = 0;
            for (dense_row, table_row) in (batch * BATCH_SIZE..).zip(table_rows) {
                let table_row = table_row.to_usize();
                pairs[owned_count] = RowPair { dense_row, table_row };
                owned_count += usize::from((table_row < row_count) & is_owned(table_row));
            }
            process_batch(&pairs[..owned_count]);
        }
    })
}
