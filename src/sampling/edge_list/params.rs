//! The input and the output of the back ends that write one hop into an edge list.

use crate::tensor::{IndexArray, IndexArrayMut};
use bytemuck::NoUninit;

/// The edges of one relation in a hop, which end at the next span's `first_edge`.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct EdgeSpan {
    pub first_edge: usize,
    /// The hop's row of the relation's destination 0. It is unused if the rows are sparse.
    pub first_row: usize,
    /// The output indices of the first edge's source, destination and value.
    pub source_start: usize,
    pub destination_start: usize,
    pub value_start: usize,
    /// Added to each value.
    pub value_offset: i64,
}

/// The arrays of a `FusedHop`.
pub struct HopColumns<'a> {
    /// Not empty, and without a span that has no edges.
    pub spans: &'a [EdgeSpan],
    pub indptr: &'a IndexArray,
    pub row_ids: Option<&'a IndexArray>,
    pub sources: &'a IndexArray,
    pub per_type_ids: Option<&'a IndexArray>,
    /// One value for each edge.
    pub values: &'a IndexArray,
}

/// The int64 arrays of an edge list.
pub struct EdgeListOutput {
    /// Empty if only the values are requested.
    pub endpoints: IndexArrayMut,
    pub values: IndexArrayMut,
}
