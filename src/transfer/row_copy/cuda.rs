//! Launches the row copy kernels, which access a pinned host table directly over PCIe.

use super::params::{CacheLineLayout, CopyDirection, DeviceRowLayout, MAX_UNIT_BYTES, RowMapping};
use crate::base::{Device, Result};
use crate::cuda::{BLOCK_SIZE, count_tiles, kernels, launch};
use crate::execution::{Executor, ScalarResult, StreamScope};
use crate::primitives;
use crate::tensor::{IndexArray, IndexType, Tensor};
use crate::transfer::row_layout::{GPU_CACHE_LINE_BYTES, RowLayout};

kernels!(row_copy: gather_rows, gather_and_validate_rows, scatter_rows, copy_strided_rows);
kernels!(cache_line_copy: gather_cache_lines, scatter_cache_lines);

/// Enough thread blocks to saturate PCIe with reads. More would only slow the GPU's other work.
const PCIE_READ_BLOCK_COUNT: usize = 48;
/// The same for the side stream, which reads single IDs and so spends a PCIe request on each.
const SIDE_STREAM_BLOCK_COUNT: usize = 6;
/// Enough thread blocks to saturate PCIe with writes.
const PCIE_WRITE_BLOCK_COUNT: usize = 128;

/// An index in the order of its table rows.
pub struct SortedIndex {
    pub table_rows: IndexArray,
    /// The position of each of `table_rows` in the original index.
    pub positions: IndexArray,
}

/// Stably sorts `index` by the top `sort_bits` bits of a row number of `table`. The order also
/// holds for an index equal to the row count, which marks a skipped row.
pub fn sort_by_table_row(
    executor: &Executor,
    table: &Tensor,
    index: &IndexArray,
    sort_bits: u32,
) -> Result<SortedIndex> {
    let end_bit = primitives::get_significant_bits(RowLayout::from_tensor(table).row_count + 1).end;
    let bits = end_bit.saturating_sub(sort_bits)..end_bit;
    let sorted =
        primitives::sort_keys(executor, index, bits, IndexType::for_max_value(index.len()))?;
    Ok(SortedIndex { table_rows: sorted.keys, positions: sorted.permutation })
}

/// Copies the rows that `mapping` pairs, with the kernel that suits the table's layout and device.
///
/// `table` is in GPU or pinned memory, and `dense` is a dense GPU array that has every dense row of
/// `mapping`. A scatter's `mapping` must be sorted stably by table row, so that the last of
/// duplicate rows takes effect.
pub fn launch_row_copy(
    stream: &StreamScope,
    table: &Tensor,
    mapping: RowMapping,
    dense: &Tensor,
    direction: CopyDirection,
) -> Result {
    let host_layout = RowLayout::from_tensor(table);
    let layout = DeviceRowLayout::new(&host_layout, dense)?;
    let is_scatter = direction == CopyDirection::Scatter;
    let (input, output) = if is_scatter { (dense, table) } else { (table, dense) };
    input.retain_for_read(stream)?;
    output.retain_for_write(stream)?;

    let is_host_table = table.get_device() == Device::Cpu;
    let max_grid_size = match (is_host_table, direction) {
        // With small units, one tile is too little work to amortize the start of a thread block.
        (false, _) if layout.unit_bytes < MAX_UNIT_BYTES => {
            stream.get_gpu().limit_grid_size(usize::MAX) / 2
        }
        (false, _) => i32::MAX as usize,
        (true, CopyDirection::Scatter) => PCIE_WRITE_BLOCK_COUNT,
        (true, CopyDirection::Gather) if stream.is_side_stream() => SIDE_STREAM_BLOCK_COUNT,
        (true, CopyDirection::Gather) => PCIE_READ_BLOCK_COUNT,
    };
    let unit_count = mapping.count * layout.units_per_row;

    if layout.axis_count > 0 {
        let grid_size = unit_count.div_ceil(BLOCK_SIZE).max(1).min(max_grid_size);
        let is_scatter = u64::from(is_scatter);
        // SAFETY: the stream retains both tensors and the arrays of `mapping`. The kernel skips
        // table rows that are out of range, and `dense` has every dense row of `mapping`.
        unsafe {
            launch!(
                stream,
                copy_strided_rows[grid_size](layout, mapping, dense.address, is_scatter)
            )
        }
    } else if is_host_table && host_layout.row_bytes >= GPU_CACHE_LINE_BYTES / 2 {
        let table_range = table.get_address_range();
        let vectors_per_line = GPU_CACHE_LINE_BYTES / MAX_UNIT_BYTES;
        let lines = CacheLineLayout {
            vectors_per_row: host_layout.count_lines_per_row() * vectors_per_line,
            table_begin: table_range.start,
            table_end: table_range.end,
        };
        let grid_size = count_tiles(mapping.count * lines.vectors_per_row).min(max_grid_size);
        let kernel = if is_scatter { &scatter_cache_lines } else { &gather_cache_lines };
        // SAFETY: as above, and `lines` confines reads of whole vectors to the table.
        unsafe { launch!(stream, kernel[grid_size](layout, lines, mapping, dense.address)) }
    } else {
        let grid_size = count_tiles(unit_count).min(max_grid_size);
        let kernel = if is_scatter { &scatter_rows } else { &gather_rows };
        // SAFETY: as for `copy_strided_rows`.
        unsafe { launch!(stream, kernel[grid_size](layout, mapping, dense.address)) }
    }
}

/// Computes `output = table[index]` and validates `index` in one launch, and returns the result for
/// `IdBound::finish_validation`. The rows of `table` are contiguous, and `output` is not empty.
pub fn launch_validating_gather(
    stream: &StreamScope,
    table: &Tensor,
    index: &IndexArray,
    output: &Tensor,
) -> Result<ScalarResult> {
    let layout = DeviceRowLayout::new(&RowLayout::from_tensor(table), output)?;
    let mapping = RowMapping::new(stream, Some(index), None, index.len())?;
    table.retain_for_read(stream)?;
    let (output, first_invalid) = (output.retain_for_write(stream)?, stream.allocate_scalar()?);
    let grid_size = count_tiles(mapping.count * layout.units_per_row);
    // SAFETY: the stream retains the three arrays, and the kernel skips rows that are out of range.
    unsafe {
        launch!(stream, gather_and_validate_rows[grid_size](layout, mapping, output, first_invalid))
    }?;
    Ok(first_invalid)
}

/// Copies row `i` of `table` to row `output_rows[i]` of the dense `output`, or to row `i` if
/// `output_rows` is `None`.
pub fn copy_all_rows(
    stream: &StreamScope,
    table: &Tensor,
    output_rows: Option<&IndexArray>,
    output: &Tensor,
) -> Result {
    let row_count = RowLayout::from_tensor(table).row_count;
    let mapping = RowMapping::new(stream, None, output_rows, row_count)?;
    launch_row_copy(stream, table, mapping, output, CopyDirection::Gather)
}
