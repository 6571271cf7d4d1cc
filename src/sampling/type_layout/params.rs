//! The input of the back ends' search for type boundaries.

use crate::execution::DeferredCount;
use crate::graph::NodeType;
use crate::tensor::IndexArray;

/// Asks where each node type ends in `nodes[first_node..node_count]`, and for `indptr[row]` for
/// each of `rows`. A back end returns both in one list, in that order, so that a GPU synchronizes
/// once.
pub struct TypeOffsetQuery<'a> {
    pub node_types: &'a [NodeType],
    /// Global IDs, which are grouped by node type within the searched range.
    pub nodes: &'a IndexArray,
    pub first_node: usize,
    pub node_count: DeferredCount,
    /// Not read if `rows` is empty.
    pub indptr: &'a IndexArray,
    pub rows: &'a [usize],
}

impl TypeOffsetQuery<'_> {
    /// Returns the end of each node type's range of global IDs.
    pub fn iter_type_ends(&self) -> impl Iterator<Item = usize> {
        self.node_types.iter().map(|node_type| node_type.node_range.end)
    }
}
