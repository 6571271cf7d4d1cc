//! The parameters of a scatter.

use crate::tensor::NumericType;

/// How a scatter combines an input row with its table row.
#[derive(Clone, Copy, PartialEq)]
pub enum RowUpdate {
    /// Of duplicate indices, the last takes effect.
    Overwrite,
    /// Adds elements of this type, in the order of the index. Each sum is rounded once.
    Add(NumericType),
}
