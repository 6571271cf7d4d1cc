//! The parameters of a conversion from COO to CSC.

use crate::tensor::{IndexArray, IndexType};

/// An edge list on the executor's device.
#[derive(Clone, Copy)]
pub struct Coo<'a> {
    pub sources: &'a IndexArray,
    /// Each is below `row_count`.
    pub destinations: &'a IndexArray,
    pub row_count: usize,
    /// The type of the result's `indptr` and `edge_ids`.
    pub offset_type: IndexType,
}
