//! `table[index] = rows` and `table[index] += rows` for a user's arguments.

use super::row_scatter::{RowUpdate, write_rows};
use super::row_table::RowTable;
use super::shape::{count_rows, validate_selected_shape, validate_writable};
use crate::base::{Result, ensure, fail};
use crate::execution::Executor;
use crate::primitives::IdBound;
use crate::tensor::{NumericType, Tensor};
use crate::transfer;

#[derive(Clone, Copy)]
pub enum ScatterMode {
    /// Of duplicate indices, the last takes effect.
    Overwrite,
    /// All rows are added, in the order of the index.
    Add,
}

/// Writes `rows` to `target[index]`. The writes to a host table are complete on return.
pub fn scatter(
    executor: &Executor,
    target: &RowTable,
    index: &Tensor,
    rows: &Tensor,
    mode: ScatterMode,
) -> Result {
    ensure!(
        !target.is_quantized(),
        TypeError,
        "table is quantized, so it cannot be written; scatter to the original, and quantize it again"
    );
    let table = target.get_array();
    let index_bound = IdBound::for_rows("index", count_rows(table)?);
    let dtype = table.dtype;
    validate_writable("table", table)?;
    ensure!(
        rows.dtype == dtype,
        TypeError,
        "rows has dtype {}, but table has dtype {dtype}",
        rows.dtype
    );
    validate_selected_shape("rows", rows, &table.shape, index)?;
    let update = match (mode, NumericType::from_dtype(dtype)) {
        (ScatterMode::Overwrite, _) => RowUpdate::Overwrite,
        (ScatterMode::Add, Some(numeric_type)) => RowUpdate::Add(numeric_type),
        (ScatterMode::Add, None) => {
            fail!(TypeError, "table has dtype {dtype}; adding needs a float type, int32 or int64")
        }
    };
    let index = transfer::to_index_array(executor, "index", index)?;
    index_bound.validate_ids(executor, &index)?;
    match target {
        RowTable::Cached(feature_table) => feature_table.write_rows(executor, &index, rows, update),
        _ => write_rows(executor, table, &index, rows, update),
    }
}
