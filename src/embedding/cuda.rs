//! Updates tables in GPU or pinned memory with kernels.

use super::params::{GRADIENT_CHUNK_SIZE, RowPartition, UpdateRule, UpdatedTables};
use crate::base::{Device, Result};
use crate::cuda::{BLOCK_SIZE, count_tiles, kernels, launch};
use crate::execution::{Executor, StreamScope};
use crate::memory::PooledBlock;
use crate::tensor::{IndexArray, Tensor};
use crate::transfer::row_copy::RowMapping;
use crate::transfer::row_copy::cuda::{SortedIndex, sort_by_table_row};
use crate::transfer::{GPU_CACHE_LINE_BYTES, RowLayout};
use std::ops::Range;

kernels!(optimizer_update: flag_repeated_rows, sum_gradient_chunks, update_embedding_rows);

/// The widest load or store that a thread issues.
const MAX_VECTOR_BYTES: usize = 16;
/// Enough thread blocks to saturate PCIe in both directions.
const PCIE_BLOCK_COUNT: usize = 64;
/// A shorter index is sorted by one kernel, which is as fast as testing it for repeated rows.
const MIN_TESTED_INDEX_LEN: usize = 1 << 13;
/// With more table rows for each index, clearing a bitmap of them takes about as long as a sort.
const MAX_TESTED_ROW_RATIO: usize = 1 << 12;

/// Uses the widest vector to which every row is aligned. For a host table, the threads of a warp
/// access whole cache lines, so that a line costs one PCIe request.
fn partition_rows(tables: &[Tensor], gradients: &Tensor) -> RowPartition {
    let layout = RowLayout::from_tensor(&tables[0]);
    let address_bits = (tables.iter().chain([gradients]))
        .fold(layout.row_bytes, |bits, array| bits | array.address | array.strides[0] as usize);
    let vector_bytes = 1 << (address_bits | MAX_VECTOR_BYTES).trailing_zeros();
    let is_line_aligned =
        tables[0].get_device() == Device::Cpu && layout.row_bytes > GPU_CACHE_LINE_BYTES / 2;
    let (covered_bytes, alignment_bytes) = if is_line_aligned {
        (layout.count_lines_per_row() * GPU_CACHE_LINE_BYTES, GPU_CACHE_LINE_BYTES)
    } else {
        (layout.row_bytes, vector_bytes)
    };
    RowPartition {
        vector_length: vector_bytes / size_of::<f32>(),
        threads_per_row: covered_bytes / vector_bytes,
        alignment_bytes,
    }
}

/// Enqueues the kernel that applies the `gradients` of `mapping` to `tables`.
///
/// # Safety
/// `tables` have been validated, and every row of `mapping` is in range. If `mapping` is sorted,
/// `chunk_sums` is the output of `sum_gradient_chunks`.
unsafe fn launch_update(
    stream: &StreamScope,
    rule: UpdateRule,
    tables: &[Tensor],
    mapping: RowMapping,
    gradients: &Tensor,
    chunk_sums: usize,
) -> Result {
    let partition = partition_rows(tables, gradients);
    tables.iter().try_for_each(|table| table.retain_for_write(stream).map(drop))?;
    let is_on_host = tables[0].get_device() == Device::Cpu;
    let max_grid_size = if is_on_host { PCIE_BLOCK_COUNT } else { i32::MAX as usize };
    let grid_size =
        (mapping.count * partition.threads_per_row).div_ceil(BLOCK_SIZE).min(max_grid_size);
    let (tables, gradients) = (UpdatedTables::new(tables), gradients.retain_for_read(stream)?);
    // SAFETY: the stream retains every array, and the caller guarantees the rest.
    unsafe {
        launch!(
            stream,
            update_embedding_rows[grid_size](
                tables, partition, rule, mapping, gradients, chunk_sums
            )
        )
    }
}

/// Enqueues the update without a sort, if `index` is in range and has no repeated row, like the
/// nodes of a batch. Returns whether it did. It may wait for a kernel.
///
/// `tables` have been validated. `index` and the dense `gradients` are on the GPU, and are not empty.
pub fn try_update_distinct_rows(
    stream: &StreamScope,
    rule: UpdateRule,
    tables: &[Tensor],
    index: &IndexArray,
    gradients: &Tensor,
) -> Result<bool> {
    let (count, row_count) = (index.len(), tables[0].shape[0] as usize);
    // Host memory is faster to access in sorted order.
    if tables[0].get_device() == Device::Cpu
        || !(MIN_TESTED_INDEX_LEN..=row_count).contains(&count)
        || row_count > count * MAX_TESTED_ROW_RATIO
    {
        return Ok(false);
    }
    let bitmap_bytes = row_count.div_ceil(32) * size_of::<u32>();
    let seen_rows = stream.allocate_from_pool(bitmap_bytes)?;
    let (rows, bitmap) = (index.to_kernel_input(stream)?, seen_rows.get_address());
    let grid_size = stream.get_gpu().limit_grid_size(count_tiles(count));
    // SAFETY: the stream retains `index`, and `seen_rows` is its scratch memory with a bit for each row.
    let has_repeat = stream.compute_scalar(|has_repeat| unsafe {
        stream.fill_zeros(bitmap, bitmap_bytes)?;
        launch!(stream, flag_repeated_rows[grid_size](rows, count, row_count, bitmap, has_repeat))
    })?;
    if has_repeat != 0 {
        return Ok(false);
    }
    let mapping = RowMapping::new(stream, Some(index), None, count)?;
    let gradients = gradients.reshape(&[count as i64, tables[0].shape[1]]);
    // SAFETY: the kernel above has checked the range, and `mapping` is not sorted.
    unsafe { launch_update(stream, rule, tables, mapping, &gradients, 0) }.map(|()| true)
}

/// An update whose index is sorted, so that launching it allocates no memory.
pub struct SortedUpdate<'a> {
    pub rule: UpdateRule,
    pub tables: &'a [Tensor],
    pub sorted: SortedIndex,
    /// A row for each element of the index.
    pub gradients: Tensor,
    /// Scratch memory with a row for each `GRADIENT_CHUNK_SIZE` entries.
    chunk_sums: PooledBlock,
}

impl<'a> SortedUpdate<'a> {
    /// `tables` have been validated. `index` and the dense `gradients` are on the GPU, and are not
    /// empty. `index` must be in range before a launch.
    pub fn new(
        executor: &Executor,
        stream: &StreamScope,
        rule: UpdateRule,
        tables: &'a [Tensor],
        index: &IndexArray,
        gradients: &Tensor,
    ) -> Result<Self> {
        let sorted = sort_by_table_row(executor, &tables[0], index, u64::BITS)?;
        let gradients = gradients.reshape(&[index.len() as i64, tables[0].shape[1]]);
        let row_bytes = RowLayout::from_tensor(&gradients).row_bytes;
        let chunk_sums =
            stream.allocate_from_pool(index.len().div_ceil(GRADIENT_CHUNK_SIZE) * row_bytes)?;
        Ok(Self { rule, tables, sorted, gradients, chunk_sums })
    }

    /// Enqueues the update of the sorted `entries`, which include all entries of their rows.
    pub fn launch_slice(&self, stream: &StreamScope, entries: Range<usize>) -> Result {
        let count = entries.len();
        let table_rows = self.sorted.table_rows.slice_range(entries.clone());
        let positions = self.sorted.positions.slice_range(entries);
        let mapping = RowMapping::new(stream, Some(&table_rows), Some(&positions), count)?;
        let (gradients, width) =
            (self.gradients.retain_for_read(stream)?, self.gradients.shape[1] as usize);
        let (chunk_sums, chunk_count) =
            (self.chunk_sums.get_address(), count.div_ceil(GRADIENT_CHUNK_SIZE));
        // SAFETY: the stream retains every array, every index is in range, and `chunk_sums` is
        // scratch memory of this stream with a row for each chunk.
        unsafe {
            launch!(
                stream,
                sum_gradient_chunks[chunk_count - 1](mapping, gradients, width, chunk_sums)
            )?;
            launch_update(stream, self.rule, self.tables, mapping, &self.gradients, chunk_sums)
        }
    }
}
