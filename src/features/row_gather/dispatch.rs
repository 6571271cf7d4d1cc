//! Selects the back end of a gather: the CPU, a kernel, or a staged copy from pageable memory.

use super::cuda;
use super::params::{AccessPattern, RowSelection};
use super::plan::GatherPlan;
use crate::base::{Device, Result};
use crate::execution::{Backend, Executor};
use crate::features::shape::get_selected_shape;
use crate::tensor::{IndexArray, Tensor};
use crate::transfer::{self, RowLayout, row_copy, staging};

/// A read of this size over PCIe takes much longer than the launches around it.
const MIN_LONG_READ_BYTES: usize = 32 << 20;

/// Returns `table[index]` on the executor's device, for an index that the library computed. It
/// neither validates `index` nor synchronizes the stream.
pub fn take_rows(executor: &Executor, table: &Tensor, index: &IndexArray) -> Result<Tensor> {
    let output = Tensor::empty(executor, table.dtype, &get_selected_shape(table, &index.shape))?;
    let selection =
        RowSelection { index, output_rows: None, access_pattern: AccessPattern::Clustered };
    gather_selection_into(executor, table, selection, &output)?;
    Ok(output)
}

/// `take_rows` for a table of IDs.
pub fn take_ids(executor: &Executor, table: &IndexArray, index: &IndexArray) -> Result<IndexArray> {
    let output = take_rows(executor, table, index)?;
    Ok(IndexArray::from_tensor(&output).expect("a new allocation is aligned"))
}

/// Whether a gather of `row_count` random rows of the host `table` is one kernel that saturates PCIe,
/// and that the calling thread does not wait for.
pub fn is_long_pinned_read(executor: &Executor, table: &Tensor, row_count: usize) -> bool {
    if row_count.saturating_mul(RowLayout::from_tensor(table).row_bytes) < MIN_LONG_READ_BYTES {
        return false;
    }
    let plan = GatherPlan::new(table, row_count, AccessPattern::Random);
    !(plan.is_hybrid || plan.copies_table)
        && transfer::get_gpu_accessible_view(executor, table).is_some()
}

/// Computes `output = table[index]`, skipping each index that is out of range. `output` is dense
/// and on the executor's device.
pub fn gather_into(
    executor: &Executor,
    table: &Tensor,
    index: &IndexArray,
    output: &Tensor,
) -> Result {
    gather_selection_into(executor, table, RowSelection::from_index(index), output)
}

/// `gather_into` for a `RowSelection`.
pub fn gather_selection_into(
    executor: &Executor,
    table: &Tensor,
    selection: RowSelection,
    output: &Tensor,
) -> Result {
    if output.get_size_bytes() == 0 || selection.index.len() == 0 {
        return Ok(());
    }
    let accessible_table = transfer::get_gpu_accessible_view(executor, table);
    let index_device = if accessible_table.is_some() { executor.get_device() } else { Device::Cpu };
    let index = &transfer::move_ids_to_device(executor, selection.index, index_device)?;
    match (executor.get_backend(), accessible_table) {
        (Backend::Cpu, _) => {
            row_copy::cpu::gather_rows(table, Some(index), output);
            Ok(())
        }
        (Backend::Cuda(stream), Some(table)) => {
            cuda::gather_rows(executor, stream, &table, RowSelection { index, ..selection }, output)
        }
        (Backend::Cuda(stream), None) if selection.output_rows.is_none() => {
            staging::gather_rows(stream, table, index, output)
        }
        (Backend::Cuda(stream), None) => {
            // A staged copy writes consecutive rows, so a kernel then moves them to `output_rows`.
            let shape = get_selected_shape(table, &index.shape);
            let packed_rows = Tensor::empty(executor, table.dtype, &shape)?;
            staging::gather_rows(stream, table, index, &packed_rows)?;
            row_copy::cuda::copy_all_rows(stream, &packed_rows, selection.output_rows, output)
        }
    }
}
