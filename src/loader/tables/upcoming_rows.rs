//! The rows of the batches that follow a batch, and the order in which workers use a cache.

use crate::base::sync::{Condvar, Mutex};
use crate::features::RowSet;
use std::collections::BTreeSet;

/// Makes workers enqueue their gathers in batch order. A batch that overtook its predecessor would
/// evict the rows that the cache has kept for it.
#[derive(Default)]
pub struct GatherQueue {
    batch_indices: Mutex<BTreeSet<usize>>,
    has_removed_batch: Condvar,
}

/// A batch's entry in a `GatherQueue`, which dropping it removes.
pub struct GatherTicket<'a> {
    queue: &'a GatherQueue,
    batch_index: usize,
}

/// The argument of a gather that looks ahead. Later batches wait until it is dropped.
#[derive(Default)]
pub struct UpcomingRows<'a> {
    /// By table index, nearest batch first. `None` or absent unless that table's cache looks ahead.
    pub(super) by_table: Vec<Option<Vec<RowSet>>>,
    pub(super) _ticket: Option<GatherTicket<'a>>,
}

impl GatherQueue {
    pub fn add_batch(&self, batch_index: usize) -> GatherTicket<'_> {
        self.batch_indices.lock().insert(batch_index);
        GatherTicket { queue: self, batch_index }
    }
}

impl GatherTicket<'_> {
    pub fn wait_for_earlier_batches(&self) {
        let GatherQueue { batch_indices, has_removed_batch } = self.queue;
        drop(has_removed_batch.wait_while(batch_indices.lock(), None, |indices| {
            indices.first().is_some_and(|&first| first < self.batch_index)
        }));
    }
}

impl Drop for GatherTicket<'_> {
    fn drop(&mut self) {
        self.queue.batch_indices.lock().remove(&self.batch_index);
        self.queue.has_removed_batch.notify_all();
    }
}
