//! The inputs and outputs of the back ends.
//!
//! With `n` sampled edges, *entry* `i < n` is edge `i`, and entry `n + i` is its mirror. The rows of
//! all relations are numbered consecutively, and an entry's *key* is `row << source_bits | source`.

use crate::tensor::{IndexArray, IndexArrayMut};
use bytemuck::NoUninit;

/// The `mirror_first_row` of a relation whose edges have no mirrors. Such an entry repeats its edge.
pub const NO_MIRROR: usize = usize::MAX;

/// One relation of an edge list.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct MirrorSpan {
    pub first_edge: usize,
    pub edge_count: usize,
    /// The row of the relation's destination 0.
    pub first_row: usize,
    /// `first_row` of the relation that receives the mirrors, or `NO_MIRROR`.
    pub mirror_first_row: usize,
    /// 1 if an edge's ID is also valid for its mirror, else 0.
    pub shares_edge_ids: u64,
}

/// The sampled edges, as int64 arrays in the layout of an `EdgeList`.
pub struct MirrorInput<'a> {
    /// One for each relation.
    pub spans: &'a [MirrorSpan],
    pub endpoints: &'a IndexArray,
    pub positions: &'a IndexArray,
    /// `None` for a homogeneous graph, whose IDs are gathered on demand.
    pub edge_ids: Option<&'a IndexArray>,
    pub source_bits: u32,
    /// Every key is below `2^key_bits`.
    pub key_bits: u32,
}

/// The distinct keys in ascending order, as int64, and the first entry of each, as int32.
pub struct DistinctKeys {
    pub keys: IndexArray,
    pub entries: IndexArray,
}

/// An edge for each distinct key.
pub struct MirrorOutput {
    pub sources: IndexArrayMut,
    /// int32.
    pub destinations: IndexArrayMut,
    pub positions: IndexArrayMut,
    /// -1 for a mirror whose relation does not share its edge IDs. Empty unless the input has IDs.
    pub edge_ids: IndexArrayMut,
}
