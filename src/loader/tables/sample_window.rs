//! Samples batches ahead of their gathers, so that a feature cache knows which rows to keep.

use super::table_set::LoaderTables;
use super::upcoming_rows::{GatherQueue, UpcomingRows};
use crate::base::sync::Mutex;
use crate::base::{Device, Result};
use crate::execution::{Context, Executor};
use crate::features::RowSet;
use crate::tensor::IndexArray;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// A sampled batch of type `T`. The worker that locks an empty slot fills it.
type Slot<T> = Arc<Mutex<Option<SampledEntry<T>>>>;

struct SampledEntry<T> {
    /// `None` once its gather has taken it. An error is raised at that time.
    batch: Option<Result<T>>,
    /// For each table, the batch's rows if the table's cache looks ahead for this batch.
    row_sets: Vec<Option<RowSet>>,
}

struct WindowState<T> {
    /// The batches that have no slot yet.
    unopened: Range<usize>,
    /// The slots whose gather has not started.
    slots: BTreeMap<usize, Slot<T>>,
}

/// The batches of one epoch that have been sampled and not yet gathered.
pub struct SampleWindow<T> {
    device: Device,
    /// The number of batches to sample ahead. It is 0 unless a table has a cache that can look ahead.
    depth: usize,
    state: Mutex<WindowState<T>>,
    gather_queue: GatherQueue,
}

impl<T> SampleWindow<T> {
    /// `device` is that of the loader's batches.
    pub fn new(tables: &LoaderTables, device: Device, batch_indices: Range<usize>) -> Self {
        let state = WindowState { unopened: batch_indices, slots: BTreeMap::new() };
        let depth = tables.get_look_ahead_depth();
        Self { device, depth, state: Mutex::new(state), gather_queue: GatherQueue::default() }
    }

    /// Returns batch `batch_index`, and the rows of the batches that follow it.
    ///
    /// `sample_batch` samples a batch by its index, on the stream of `context`. `get_nodes` returns
    /// a batch's nodes of each type.
    pub fn take_batch(
        &self,
        context: &Context,
        tables: &LoaderTables,
        batch_index: usize,
        sample_batch: impl Fn(usize) -> Result<T>,
        get_nodes: impl Fn(&T) -> &[IndexArray],
    ) -> Result<(T, UpcomingRows<'_>)> {
        let Some((current_slot, upcoming_slots)) = self.open_slots(batch_index) else {
            return Ok((sample_batch(batch_index)?, UpcomingRows::default()));
        };
        let ticket = self.gather_queue.add_batch(batch_index);
        let sample_entry = |index: usize| {
            let mut row_sets = Vec::new();
            let batch = sample_batch(index).and_then(|batch| {
                let executor = Executor::for_device(context, self.device)?;
                row_sets = tables.create_row_sets(&executor, get_nodes(&batch))?;
                // Another worker, with another stream, may gather the batch and deliver it.
                executor.synchronize().map(|()| batch)
            });
            SampledEntry { batch: Some(batch), row_sets }
        };

        let mut guard = current_slot.lock();
        let entry = guard.get_or_insert_with(|| sample_entry(batch_index));
        let batch = entry.batch.take().expect("only one call removes a slot from the window")?;
        let mut by_table: Vec<_> =
            entry.row_sets.iter().map(|rows| rows.as_ref().map(|_| Vec::new())).collect();
        drop(guard);

        if by_table.iter().all(Option::is_none) {
            return Ok((batch, UpcomingRows::default()));
        }
        // The farthest batch is first, since another worker may be sampling a nearer one.
        for (index, slot) in upcoming_slots.iter().rev() {
            let mut guard = slot.lock();
            let entry = guard.get_or_insert_with(|| sample_entry(*index));
            for (upcoming, rows) in by_table.iter_mut().zip(&entry.row_sets) {
                if let (Some(upcoming), Some(rows)) = (upcoming, rows) {
                    upcoming.insert(0, rows.clone());
                }
            }
        }
        ticket.wait_for_earlier_batches();
        Ok((batch, UpcomingRows { by_table, _ticket: Some(ticket) }))
    }

    /// Removes the slot of `batch_index`, and returns it with the following slots and their indices.
    /// Returns `None` if there is no look-ahead, or if that batch has been taken before.
    #[allow(clippy::type_complexity)]
    fn open_slots(&self, batch_index: usize) -> Option<(Slot<T>, Vec<(usize, Slot<T>)>)> {
        if self.depth == 0 {
            return None;
        }
        let last_index = batch_index + self.depth;
        let WindowState { unopened, slots } = &mut *self.state.lock();
        while unopened.start <= last_index
            && let Some(index) = unopened.next()
        {
            slots.insert(index, Slot::default());
        }
        let current_slot = slots.remove(&batch_index)?;
        let upcoming_slots = slots.range(batch_index..=last_index);
        Some((current_slot, upcoming_slots.map(|(&index, slot)| (index, slot.clone())).collect()))
    }
}
