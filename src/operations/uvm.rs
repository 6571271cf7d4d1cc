//! The `ndarray.uvm` namespace: gather and scatter with DGL's function names and preconditions.

use crate::base::{Device, Result, ensure};
use crate::execution::{Context, Executor};
use crate::features::{self, RowTable, ScatterMode};
use crate::registry::{FunctionTable, operation};
use crate::tensor::{PinState, ShapeDisplay, Tensor};
use crate::transfer;

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "ndarray.uvm._CAPI_DGLIndexSelectCPUFromGPU",
        "Gathers the rows of a pinned `table` at a 1-D GPU `index` into GPU memory.",
        gather_rows(table: &Tensor, index: &Tensor) -> "tensor");
    operation!(table, "ndarray.uvm._CAPI_DGLIndexScatterGPUToCPU",
        "Scatters GPU `rows` into a pinned `table` at a 1-D GPU `index`.",
        scatter_rows(table: &Tensor, index: &Tensor, rows: &Tensor) -> "none");
}

fn validate_placement(executor: &Executor, table: &Tensor, index: &Tensor) -> Result {
    let (shape, table_device) = (ShapeDisplay(&index.shape), table.get_device());
    ensure!(index.shape.len() == 1, ValueError, "index has shape {shape}; it must be 1-D");
    ensure!(
        index.get_device() != Device::Cpu,
        ValueError,
        "index is on the cpu; it must be on a GPU"
    );
    ensure!(
        table_device == Device::Cpu,
        ValueError,
        "table is on {table_device}; it must be pinned host memory"
    );
    let is_pinned = table.pin_state != PinState::Unknown
        || transfer::get_gpu_accessible_view(executor, table).is_some();
    ensure!(is_pinned, ValueError, "table is not pinned; pin it, or use gather and scatter");
    Ok(())
}

fn gather_rows(context: &Context, table: &Tensor, index: &Tensor) -> Result<Tensor> {
    let executor = Executor::for_inputs(context, [("index", index.get_device())])?;
    validate_placement(&executor, table, index)?;
    features::gather(&executor, &RowTable::Array(table), index, None, None)
}

fn scatter_rows(context: &Context, table: &Tensor, index: &Tensor, rows: &Tensor) -> Result {
    let executor = Executor::for_inputs(
        context,
        [("index", index.get_device()), ("rows", rows.get_device())],
    )?;
    validate_placement(&executor, table, index)?;
    ensure!(
        rows.get_device() != Device::Cpu,
        ValueError,
        "rows is on the cpu; the source must be on a GPU"
    );
    features::scatter(&executor, &RowTable::Array(table), index, rows, ScatterMode::Overwrite)
}
