//! Computes and validates the shapes of the arguments of a gather or a scatter.

use crate::base::{Result, ensure};
use crate::tensor::{Dims, ShapeDisplay, Tensor};

/// Fails if `table` is a scalar.
pub fn count_rows(table: &Tensor) -> Result<usize> {
    ensure!(
        !table.shape.is_empty(),
        ValueError,
        "table is a scalar; it needs at least 1 dimension"
    );
    Ok(table.shape[0] as usize)
}

/// Returns the shape of `table[index]`.
pub fn get_selected_shape(table: &Tensor, index_shape: &[i64]) -> Dims {
    index_shape.iter().chain(table.shape.iter().skip(1)).copied().collect()
}

/// Checks that `rows`, the argument called `name`, has the shape of `table[index]`.
pub fn validate_selected_shape(
    name: &str,
    rows: &Tensor,
    table_shape: &[i64],
    index: &Tensor,
) -> Result {
    let expected_shape: Dims = index.shape.iter().chain(&table_shape[1..]).copied().collect();
    ensure!(
        rows.shape == expected_shape,
        ValueError,
        "{name} has shape {}, but an index of shape {} into a table of shape {} needs {}",
        ShapeDisplay(&rows.shape),
        ShapeDisplay(&index.shape),
        ShapeDisplay(table_shape),
        ShapeDisplay(&expected_shape)
    );
    Ok(())
}

/// Checks that `array`, the argument called `name`, is neither read-only nor broadcast.
pub fn validate_writable(name: &str, array: &Tensor) -> Result {
    ensure!(array.is_writable, ValueError, "{name} is read-only, and the call writes to it");
    let mut axes = array.shape.iter().zip(&array.strides);
    let is_broadcast = array.len() > 0 && axes.any(|(&extent, &stride)| extent > 1 && stride == 0);
    ensure!(!is_broadcast, ValueError, "{name} is broadcast: its elements share memory");
    Ok(())
}
