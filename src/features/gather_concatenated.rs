//! Gathers from several host tables as if they were one, without concatenating them.

use super::shape::{count_rows, get_selected_shape};
use crate::base::{Device, Result, ensure, fail};
use crate::execution::Executor;
use crate::parallel::compute_exclusive_sum;
use crate::primitives::IdBound;
use crate::tensor::{IndexArray, ShapeDisplay, Tensor};
use crate::transfer::row_copy;

/// Returns `concatenate(tables)[index]`. `index` is on the host.
pub fn gather_concatenated(tables: &[&Tensor], index: &IndexArray) -> Result<Tensor> {
    let Some(first) = tables.first() else { fail!(ValueError, "tables is empty") };
    let mut first_rows = Vec::with_capacity(tables.len() + 1);
    for (position, table) in tables.iter().enumerate() {
        first_rows.push(count_rows(table)?);
        ensure!(
            table.get_device() == Device::Cpu && table.is_dense(),
            ValueError,
            "tables[{position}] must be contiguous and in host memory"
        );
        ensure!(
            table.dtype == first.dtype && table.shape[1..] == first.shape[1..],
            ValueError,
            "tables[{position}] has dtype {} and shape {}, but tables[0] has {} and {}",
            table.dtype,
            ShapeDisplay(&table.shape),
            first.dtype,
            ShapeDisplay(&first.shape)
        );
    }
    let row_count = first_rows.iter().copied().fold(0, usize::saturating_add);
    ensure!(row_count <= isize::MAX as usize, ValueError, "tables have 2^63 rows or more");
    compute_exclusive_sum(&mut first_rows);
    let cpu = &Executor::for_cpu();
    IdBound::for_rows("index", row_count).validate_ids(cpu, index)?;
    let output =
        Tensor::empty(cpu, first.dtype, &get_selected_shape(first, &[index.len() as i64]))?;
    row_copy::cpu::gather_concatenated_rows(tables, &first_rows, index, &output);
    Ok(output)
}
