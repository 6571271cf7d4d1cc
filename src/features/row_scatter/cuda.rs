//! Scatters to GPU or pinned memory with kernels.

use super::params::RowUpdate;
use crate::base::{Device, Result};
use crate::cuda::{count_tiles, kernels, launch};
use crate::execution::{Executor, StreamScope};
use crate::tensor::{IndexArray, NumericType, Tensor};
use crate::transfer::RowLayout;
use crate::transfer::row_copy::cuda::{launch_row_copy, sort_by_table_row};
use crate::transfer::row_copy::{CopyDirection, DeviceRowLayout, RowMapping};

kernels!(arithmetic: add_rows);

/// Enough thread blocks for `add_rows` to saturate PCIe. Each thread has only one element in
/// flight, so it needs more blocks than a gather.
const PCIE_BLOCK_COUNT: usize = 128;

/// A scatter whose index is sorted, so that running it allocates no memory.
pub struct PreparedScatter<'a> {
    stream: &'a StreamScope,
    table: &'a Tensor,
    /// Sorted stably by table row, which makes the result deterministic for duplicate indices.
    mapping: RowMapping,
}

impl<'a> PreparedScatter<'a> {
    /// `index` is on the GPU. An index that equals the table's row count is skipped.
    pub fn new(
        executor: &Executor,
        stream: &'a StreamScope,
        table: &'a Tensor,
        index: &IndexArray,
    ) -> Result<Self> {
        let sorted = sort_by_table_row(executor, table, index, u64::BITS)?;
        let mapping = RowMapping::new(
            stream,
            Some(&sorted.table_rows),
            Some(&sorted.positions),
            index.len(),
        )?;
        Ok(Self { stream, table, mapping })
    }

    /// `rows` is dense and aligned on the GPU, and has a row for each index. `RowUpdate::Add` also
    /// needs an aligned table.
    pub fn write_rows(self, rows: &Tensor, update: RowUpdate) -> Result {
        match update {
            RowUpdate::Overwrite => {
                launch_row_copy(self.stream, self.table, self.mapping, rows, CopyDirection::Scatter)
            }
            RowUpdate::Add(numeric_type) => self.launch_addition(rows, numeric_type),
        }
    }

    fn launch_addition(self, rows: &Tensor, numeric_type: NumericType) -> Result {
        let Self { stream, table, mapping } = self;
        let element_bytes = table.dtype.get_size_bytes();
        let layout =
            DeviceRowLayout::with_unit_bytes(&RowLayout::from_tensor(table), element_bytes)?;
        let mut grid_size = stream.get_gpu().limit_grid_size(count_tiles(rows.len()));
        if table.get_device() == Device::Cpu {
            grid_size = grid_size.min(PCIE_BLOCK_COUNT);
        }
        table.retain_for_write(stream)?;
        let rows_address = rows.retain_for_read(stream)?;
        // SAFETY: the stream retains both tensors and the arrays of `mapping`. Both tensors hold
        // aligned elements of `numeric_type`, and the kernel skips table rows that are out of
        // range.
        unsafe { launch!(stream, add_rows[grid_size](layout, mapping, rows_address, numeric_type)) }
    }
}
