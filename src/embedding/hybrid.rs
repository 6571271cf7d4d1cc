//! An update of pinned tables that the GPU and CPU threads share.
//!
//! A row that the GPU updates crosses PCIe twice for each table. For a row that the CPU updates,
//! only its gradient crosses. The sorted index is divided into slices, which the GPU takes from
//! the front and the CPU from the back, each at its own rate. Their results are bitwise identical.

use super::cpu;
use super::cuda::SortedUpdate;
use crate::base::{Device, Result};
use crate::cuda::Event;
use crate::execution::{Executor, StreamScope};
use crate::parallel;
use crate::tensor::{IndexArray, Tensor, with_ids};
use crate::transfer::row_copy::cuda::launch_row_copy;
use crate::transfer::row_copy::{CopyDirection, RowMapping};
use crate::transfer::{self, RowLayout};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// The size of the gradients of a slice, before it is extended past the repeats of its last row ID.
const SLICE_BYTES: usize = 4 << 20;
const MIN_SLICE_COUNT: usize = 4;
/// Fewer threads are much slower than the GPU, and may be busy with a loader.
const MIN_THREAD_COUNT: usize = 4;
/// The number of slices whose gradients are copied ahead of the CPU.
const STAGING_BUFFER_COUNT: usize = 4;

/// A slice whose gradients are being copied to `buffer`.
struct StagedSlice {
    sorted_range: Range<usize>,
    buffer: Tensor,
    copy_event: Arc<Event>,
}

/// Returns whether CPU threads make an update of `tables` with `gradients` faster.
pub fn should_use_cpu_threads(tables: &[Tensor], gradients: &Tensor) -> bool {
    tables[0].get_device() == Device::Cpu
        && gradients.get_size_bytes() >= MIN_SLICE_COUNT * SLICE_BYTES
        && parallel::get_thread_count() >= MIN_THREAD_COUNT
}

/// Divides the positions of `sorted_rows` into ranges of at least `min_len`, except the last, so
/// that no row is in two of them.
fn divide_into_slices(sorted_rows: &IndexArray, min_len: usize) -> Vec<Range<usize>> {
    let (mut slices, mut start) = (Vec::new(), 0);
    with_ids!(sorted_rows.as_slice(), |rows| {
        while start < rows.len() {
            let last_row = rows[rows.len().min(start + min_len) - 1];
            let end = rows.partition_point(|&row| row <= last_row);
            slices.push(start..end);
            start = end;
        }
    });
    slices
}

/// Applies `update`. The GPU's part is only enqueued.
pub fn update_with_cpu_threads(
    executor: &Executor,
    stream: &StreamScope,
    update: &SortedUpdate,
) -> Result {
    let (gradients, sorted) = (&update.gradients, &update.sorted);
    let row_bytes = RowLayout::from_tensor(gradients).row_bytes;
    let slice_len = SLICE_BYTES.div_ceil(row_bytes);
    // The margin is for the extension. The GPU takes any slice that a frequent ID makes longer.
    let buffer_len = slice_len + slice_len / 4;
    let mut free_buffers = (0..STAGING_BUFFER_COUNT)
        .map(|_| Tensor::allocate_staging(stream, buffer_len * row_bytes))
        .collect::<Result<Vec<_>>>()?;
    let host_rows = transfer::move_ids_to_device(executor, &sorted.table_rows, Device::Cpu)?;
    let stage_gradients = |sorted_range: Range<usize>, buffer: Tensor| {
        let positions = sorted.positions.slice_range(sorted_range.clone());
        let mapping = RowMapping::new(stream, Some(&positions), None, sorted_range.len())?;
        launch_row_copy(stream, gradients, mapping, &buffer, CopyDirection::Gather)?;
        stream.record_event().map(|copy_event| StagedSlice { sorted_range, buffer, copy_event })
    };

    let slices = divide_into_slices(&host_rows, slice_len).into_iter();
    let (mut unassigned_slices, oversized_slices): (VecDeque<_>, VecDeque<_>) =
        slices.partition(|sorted_range| sorted_range.len() <= buffer_len);
    oversized_slices
        .into_iter()
        .try_for_each(|sorted_range| update.launch_slice(stream, sorted_range))?;
    let (mut staged_slices, mut gpu_events) = (VecDeque::new(), Vec::<Arc<Event>>::new());
    let mut gpu_queue_depth = 1;
    while !unassigned_slices.is_empty() || !staged_slices.is_empty() {
        while !free_buffers.is_empty()
            && let Some(sorted_range) = unassigned_slices.pop_back()
        {
            staged_slices.push_back(stage_gradients(sorted_range, free_buffers.swap_remove(0))?);
        }
        gpu_events.retain(|event| !event.is_complete());
        // The GPU needs enough slices to stay busy while this thread works on one.
        let is_gpu_idle = gpu_events.is_empty();
        gpu_queue_depth += usize::from(is_gpu_idle);
        while gpu_events.len() < gpu_queue_depth {
            let steal_staged =
                || is_gpu_idle.then(|| staged_slices.pop_back())?.map(|slice| slice.sorted_range);
            let Some(sorted_range) = unassigned_slices.pop_front().or_else(steal_staged) else {
                break;
            };
            update.launch_slice(stream, sorted_range)?;
            gpu_events.push(stream.record_event()?);
        }
        if let Some(StagedSlice { sorted_range, buffer, copy_event }) = staged_slices.pop_front() {
            copy_event.synchronize()?;
            let rows = host_rows.slice_range(sorted_range.clone());
            // The CPU fails only for lack of memory, and before it writes.
            cpu::update_rows(update.rule, update.tables, &rows, buffer.as_elements())
                .or_else(|_| update.launch_slice(stream, sorted_range))?;
            free_buffers.push(buffer);
        }
    }
    Ok(())
}
