//! The CPU side of a gather from pinned memory that a kernel and CPU threads perform together.
//!
//! PCIe carries about 600 million read requests a second, however small they are. CPU threads can
//! pack scattered rows faster than that, and the GPU then reads the packed rows in full cache
//! lines.
//!
//! The rows are divided into chunks. The kernel gathers chunks itself from the front, and offers
//! chunks to the CPU from the back. It never waits for the CPU.

use super::params::HybridGatherParams;
use crate::base::Result;
use crate::cuda::{TILE_SIZE, kernels, launch};
use crate::execution::StreamScope;
use crate::parallel;
use crate::tensor::{DeviceIndexArray, IndexElement, IndexType, Tensor};
use crate::transfer::row_copy::cpu::gather_on_current_thread;
use crate::transfer::row_copy::{DeviceRowLayout, RowMapping};
use crate::transfer::{GPU_CACHE_LINE_BYTES, RowLayout};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

kernels!(hybrid_gather: gather_rows_hybrid);

const MAX_BLOCK_COUNT: usize = 32;
/// The number of chunks that each thread block offers to the CPU at a time.
const RING_SLOT_COUNT: usize = 8;
const MAX_CHUNK_BYTES: usize = 64 << 10;
/// The kernel can finish alone, so the CPU threads stop once one has waited this long for an offer.
const POLL_TIMEOUT: Duration = Duration::from_millis(2);

// The values of the kernel's `ChunkState` that the CPU reads or writes.
const CHUNK_PENDING: u32 = 0;
const CHUNK_OFFERED: u32 = 1;
const CHUNK_STAGED: u32 = 2;

/// Copies the rows that `mapping` pairs from the pinned `table` to the dense `output`. The table's
/// rows are contiguous, and neither they nor `mapping` are empty.
pub fn gather_with_cpu_threads(
    stream: &StreamScope,
    table: &Tensor,
    mapping: RowMapping,
    output: &Tensor,
) -> Result {
    let (layout, row_count) = (RowLayout::from_tensor(table), mapping.count);
    // Larger chunks need fewer state changes; smaller chunks balance the load better.
    let max_rows_per_chunk = TILE_SIZE * (row_count >> 18).clamp(1, 4);
    let rows_per_chunk = (MAX_CHUNK_BYTES / layout.row_bytes).clamp(1, max_rows_per_chunk);
    let chunk_count = row_count.div_ceil(rows_per_chunk);
    let block_count = chunk_count.min(MAX_BLOCK_COUNT);
    let index_type = IndexType::for_max_value(layout.row_count);

    // One staging buffer holds the rows, then the indices, then the chunk states.
    let ring_rows = block_count * RING_SLOT_COUNT * rows_per_chunk;
    let [rows_bytes, indices_bytes] = [layout.row_bytes, index_type.to_dtype().get_size_bytes()]
        .map(|item_bytes| (ring_rows * item_bytes).next_multiple_of(GPU_CACHE_LINE_BYTES));
    let buffer_bytes = rows_bytes + indices_bytes + size_of::<AtomicU32>() * chunk_count;
    let rows_address = Tensor::allocate_staging(stream, buffer_bytes)?.address;
    let indices_address = rows_address + rows_bytes;
    let states_address = indices_address + indices_bytes;
    // SAFETY: this is the aligned last section of the buffer, which the stream retains.
    let states = unsafe { slice::from_raw_parts(states_address as *const AtomicU32, chunk_count) };
    states.iter().for_each(|state| state.store(CHUNK_PENDING, Relaxed));

    let params = HybridGatherParams {
        chunk_states: states_address,
        offered_indices: DeviceIndexArray::new(indices_address, index_type),
        staged_rows: rows_address,
        rows_per_chunk,
        ring_slot_count: RING_SLOT_COUNT,
    };
    table.retain_for_read(stream)?;
    let device_layout = DeviceRowLayout::new(&layout, output)?;
    let output_address = output.retain_for_write(stream)?;
    // SAFETY: the stream retains both tensors, the arrays of `mapping`, and the staging buffer,
    // which has a ring for each of `block_count` thread blocks.
    unsafe {
        launch!(
            stream,
            gather_rows_hybrid[block_count](device_layout, mapping, output_address, params)
        )
    }?;

    let has_timed_out = AtomicBool::new(false);
    parallel::for_each_task(chunk_count, |task| {
        let chunk = chunk_count - 1 - task;
        if !wait_for_offer(&states[chunk], &has_timed_out) {
            return;
        }
        let slot = chunk % block_count * RING_SLOT_COUNT + chunk / block_count % RING_SLOT_COUNT;
        let first_row = slot * rows_per_chunk;
        let chunk_len = rows_per_chunk.min(row_count - chunk * rows_per_chunk);
        let slot_address = rows_address + first_row * layout.row_bytes;
        // SAFETY: the kernel has written the slot's indices, and does not read its rows until the
        // state is `CHUNK_STAGED`.
        unsafe {
            match index_type {
                IndexType::Int32 => {
                    let index = (indices_address as *const i32).add(first_row);
                    stage_rows(&layout, index, chunk_len, slot_address)
                }
                IndexType::Int64 => {
                    let index = (indices_address as *const i64).add(first_row);
                    stage_rows(&layout, index, chunk_len, slot_address)
                }
            }
        }
        states[chunk].store(CHUNK_STAGED, Release);
    });
    Ok(())
}

/// Spins until the kernel offers the chunk or claims it, or until any thread times out. Returns
/// whether the chunk is offered.
fn wait_for_offer(state: &AtomicU32, has_timed_out: &AtomicBool) -> bool {
    let mut start_time = None;
    parallel::spin_until(|| {
        let is_done = state.load(Relaxed) != CHUNK_PENDING || has_timed_out.load(Relaxed);
        if !is_done && start_time.get_or_insert_with(Instant::now).elapsed() > POLL_TIMEOUT {
            has_timed_out.store(true, Relaxed);
        }
        is_done
    });
    state.load(Acquire) == CHUNK_OFFERED
}

/// Copies the rows `table[index]` densely to `output_address`.
///
/// # Safety
/// `index` is valid for reads of `row_count` elements. `table` and `output_address` are as
/// `gather_on_current_thread` requires.
unsafe fn stage_rows<T: IndexElement>(
    table: &RowLayout,
    index: *const T,
    row_count: usize,
    output_address: usize,
) {
    // SAFETY: guaranteed by the caller.
    unsafe {
        gather_on_current_thread(table, slice::from_raw_parts(index, row_count), output_address)
    }
}
