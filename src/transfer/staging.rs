//! Copies rows between a GPU and pageable host memory through two pinned staging buffers.
//!
//! CPU threads fill or drain one buffer while the other is being transferred over PCIe.

use super::row_copy::cpu;
use super::row_layout::RowLayout;
use crate::base::{Device, Result};
use crate::cuda::Event;
use crate::execution::{Backend, Executor, StreamScope};
use crate::parallel::{self, Chunks};
use crate::tensor::{IndexArray, Tensor};
use std::ops::Range;
use std::sync::Arc;

/// Large enough to divide among threads, and small enough that the first transfer starts early.
const STAGING_BUFFER_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
enum TransferDirection {
    HostToDevice,
    DeviceToHost,
}

/// A double-buffered transfer of rows. Chunk `i` of the rows uses buffer `i % 2`.
struct StagingPipeline<'a> {
    stream: &'a StreamScope,
    row_bytes: usize,
    chunks: Chunks,
    buffers: [Tensor; 2],
    /// For each buffer, the completion event of the last transfer that used it.
    copy_events: [Option<Arc<Event>>; 2],
}

impl<'a> StagingPipeline<'a> {
    /// `row_count` and `row_bytes` must be positive.
    fn new(stream: &'a StreamScope, row_count: usize, row_bytes: usize) -> Result<Self> {
        let rows_per_chunk = (STAGING_BUFFER_BYTES / row_bytes).clamp(1, row_count);
        let allocate_buffer = || Tensor::allocate_staging(stream, rows_per_chunk * row_bytes);
        Ok(Self {
            stream,
            row_bytes,
            chunks: Chunks::new(row_count, rows_per_chunk),
            buffers: [allocate_buffer()?, allocate_buffer()?],
            copy_events: [None, None],
        })
    }

    /// Returns the byte offsets of `chunk` in the dense GPU array.
    fn get_byte_range(&self, chunk: usize) -> Range<usize> {
        let Range { start, end } = self.chunks.get_range(chunk);
        start * self.row_bytes..end * self.row_bytes
    }

    /// Waits for the last transfer that used the buffer of `chunk`, and returns the buffer.
    fn wait_for_buffer(&self, chunk: usize) -> Result<Tensor> {
        if let Some(event) = &self.copy_events[chunk % 2] {
            event.synchronize()?;
        }
        Ok(self.buffers[chunk % 2].slice_rows(0..self.get_byte_range(chunk).len()))
    }

    /// Enqueues the transfer of `chunk` between its buffer and `gpu_rows`, which the stream
    /// retains.
    fn enqueue_copy(
        &mut self,
        chunk: usize,
        gpu_rows: &Tensor,
        direction: TransferDirection,
    ) -> Result {
        let byte_range = self.get_byte_range(chunk);
        assert!(byte_range.end <= gpu_rows.get_size_bytes());
        let gpu_address = gpu_rows.address + byte_range.start;
        let buffer_address = self.buffers[chunk % 2].address;
        let (destination, source) = match direction {
            TransferDirection::HostToDevice => (gpu_address, buffer_address),
            TransferDirection::DeviceToHost => (buffer_address, gpu_address),
        };
        // SAFETY: the range lies in `gpu_rows` and fits the buffer, and the stream retains both.
        unsafe { self.stream.copy_bytes(destination, source, byte_range.len()) }?;
        self.copy_events[chunk % 2] = Some(self.stream.record_event()?);
        Ok(())
    }

    /// Fills the dense `gpu_rows`. `fill_buffer` writes a range of the rows to a staging buffer.
    fn upload_rows(
        mut self,
        gpu_rows: &Tensor,
        fill_buffer: impl Fn(Range<usize>, &Tensor),
    ) -> Result {
        gpu_rows.retain_for_write(self.stream)?;
        for chunk in 0..self.chunks.count_chunks() {
            fill_buffer(self.chunks.get_range(chunk), &self.wait_for_buffer(chunk)?);
            self.enqueue_copy(chunk, gpu_rows, TransferDirection::HostToDevice)?;
        }
        Ok(())
    }

    /// Reads the dense `gpu_rows`. `drain_buffer` receives each range of rows in a staging buffer.
    fn download_rows(
        mut self,
        gpu_rows: &Tensor,
        drain_buffer: impl Fn(Range<usize>, &Tensor),
    ) -> Result {
        gpu_rows.retain_for_read(self.stream)?;
        self.enqueue_copy(0, gpu_rows, TransferDirection::DeviceToHost)?;
        for chunk in 0..self.chunks.count_chunks() {
            if chunk + 1 < self.chunks.count_chunks() {
                self.enqueue_copy(chunk + 1, gpu_rows, TransferDirection::DeviceToHost)?;
            }
            drain_buffer(self.chunks.get_range(chunk), &self.wait_for_buffer(chunk)?);
        }
        Ok(())
    }
}

/// Computes `output = table[index]`. `table` and `index` are on the host, and `output` is dense, on
/// the GPU, and not empty.
pub fn gather_rows(
    stream: &StreamScope,
    table: &Tensor,
    index: &IndexArray,
    output: &Tensor,
) -> Result {
    let row_bytes = RowLayout::from_tensor(table).row_bytes;
    StagingPipeline::new(stream, index.len(), row_bytes)?.upload_rows(output, |range, buffer| {
        cpu::gather_rows(table, Some(&index.slice_range(range)), buffer)
    })
}

/// Computes `table[index] = rows`. `table` and `index` are on the host, and `rows` is dense, on the
/// GPU, and not empty.
pub fn scatter_rows(
    stream: &StreamScope,
    table: &Tensor,
    index: &IndexArray,
    rows: &Tensor,
) -> Result {
    let row_bytes = RowLayout::from_tensor(table).row_bytes;
    StagingPipeline::new(stream, index.len(), row_bytes)?.download_rows(rows, |range, buffer| {
        cpu::scatter_rows(table, &index.slice_range(range), buffer)
    })
}

/// Returns whether `copy_through_staging` is faster than the driver's copy of pageable memory. The
/// driver also stages, on one thread, but its buffers are already allocated.
pub(super) fn should_stage_copy(size_bytes: usize) -> bool {
    size_bytes >= 2 * STAGING_BUFFER_BYTES && parallel::get_thread_count() > 1
}

/// Copies between two dense tensors, one on the host and one on the executor's GPU, and
/// synchronizes the stream.
pub(super) fn copy_through_staging(executor: &Executor, input: &Tensor, output: &Tensor) -> Result {
    // A stream scope retains its staging buffers until it is dropped. A temporary scope releases
    // them on return, so the next copy of the same call reuses them.
    let temporary_executor = executor.with_nested_scope()?;
    let Backend::Cuda(stream) = temporary_executor.get_backend() else {
        unreachable!("a staged copy needs a CUDA executor")
    };
    let pipeline = StagingPipeline::new(stream, input.len(), input.dtype.get_size_bytes())?;
    let [input, output] = &[input, output].map(|tensor| tensor.reshape(&[tensor.len() as i64]));
    if input.get_device() == Device::Cpu {
        pipeline.upload_rows(output, |range, buffer| {
            cpu::copy_bytes(&input.slice_rows(range), buffer)
        })?;
    } else {
        pipeline.download_rows(input, |range, buffer| {
            cpu::copy_bytes(buffer, &output.slice_rows(range))
        })?;
    }
    executor.synchronize()
}
