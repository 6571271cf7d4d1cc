//! Selects the back end of a scatter: the CPU, a kernel, or a staged copy to pageable memory.

use super::cpu;
use super::cuda::PreparedScatter;
use super::params::RowUpdate;
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Executor};
use crate::features::write_watch::notify_write;
use crate::tensor::{IndexArray, Tensor};
use crate::transfer::{self, row_copy, staging};

/// Returns `input` dense and aligned on `device`, in memory that does not overlap `table`.
pub fn copy_if_aliased(
    executor: &Executor,
    input: &Tensor,
    table: &Tensor,
    device: Device,
) -> Result<Tensor> {
    let is_aliased = input.overlaps(table) && input.get_device() == device;
    if input.is_aligned() && !is_aliased {
        transfer::move_to_device(executor, input, device)
    } else {
        transfer::move_to_device(executor, &transfer::copy_dense(executor, input)?, device)
    }
}

/// Applies `rows` to `table[index]`, skipping each index that equals the table's row count. The
/// writes to a host table are complete on return.
pub fn write_rows(
    executor: &Executor,
    table: &Tensor,
    index: &IndexArray,
    rows: &Tensor,
    update: RowUpdate,
) -> Result {
    if rows.get_size_bytes() == 0 {
        return Ok(());
    }
    // Only the CPU can add to misaligned elements.
    let needs_cpu = update != RowUpdate::Overwrite && !table.is_aligned();
    ensure!(
        !needs_cpu || table.get_device() == Device::Cpu,
        ValueError,
        "table is not aligned to its dtype"
    );
    let accessible_table =
        transfer::get_gpu_accessible_view(executor, table).filter(|_| !needs_cpu);
    let index_device = if accessible_table.is_some() { executor.get_device() } else { Device::Cpu };
    let index = IndexArray::from_tensor(&copy_if_aliased(executor, index, table, index_device)?)
        .expect("the index is dense and aligned");
    if accessible_table.is_none() {
        row_copy::request_uncached_rows(table, &index);
    }
    let move_rows = |device| copy_if_aliased(executor, rows, table, device);
    let can_stage = update == RowUpdate::Overwrite && rows.get_device() != Device::Cpu;
    match (executor.get_backend(), accessible_table) {
        (Backend::Cuda(stream), Some(table)) => {
            let rows = move_rows(executor.get_device())?;
            PreparedScatter::new(executor, stream, &table, &index)?.write_rows(&rows, update)?;
        }
        (Backend::Cuda(stream), None) if can_stage => {
            staging::scatter_rows(stream, table, &index, &move_rows(rows.get_device())?)?;
        }
        _ => {
            let rows = move_rows(Device::Cpu)?;
            match update {
                RowUpdate::Overwrite => row_copy::cpu::scatter_rows(table, &index, &rows),
                RowUpdate::Add(numeric_type) => cpu::add_rows(table, &index, &rows, numeric_type)?,
            }
        }
    }
    if table.get_device() == Device::Cpu {
        executor.synchronize()?;
    }
    notify_write(table);
    Ok(())
}
