//! The input and the output of the back ends' row listing.

use crate::base::Result;
use crate::execution::Executor;
use crate::graph::RelationSegments;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use std::ops::Range;

/// Asks for the relation segments of `nodes[node_range]`.
pub struct SparseRowQuery<'a> {
    pub segments: &'a RelationSegments,
    pub relation_count: usize,
    /// Valid global IDs.
    pub nodes: &'a IndexArray,
    pub node_range: Range<usize>,
    /// The tree of each of `nodes`, in a disjoint sample.
    pub tree_ids: Option<&'a IndexArray>,
    /// The index of each of `nodes` among those of its type. `None` if that is its own index.
    pub per_type_ids: Option<&'a IndexArray>,
}

/// A row for each relation segment of a query, sorted by relation and then by node index.
pub struct SparseRows<Array = IndexArray> {
    /// Each row's index in `RelationSegments::edge_offsets`.
    pub segment_ids: Array,
    /// The per-type local ID of each row's node, as int32.
    pub row_ids: Array,
    pub tree_ids: Option<Array>,
    /// The first row of each relation, then the row count.
    pub relation_offsets: Vec<usize>,
}

impl SparseRowQuery<'_> {
    /// Allocates the arrays of `row_count` rows. `relation_offsets` is left empty.
    pub(super) fn allocate_rows(
        &self,
        executor: &Executor,
        row_count: usize,
    ) -> Result<SparseRows<IndexArrayMut>> {
        let allocate_like =
            |array: &IndexArray| IndexArrayMut::new(executor, array.get_index_type(), row_count);
        Ok(SparseRows {
            segment_ids: IndexArrayMut::new(executor, IndexType::Int64, row_count)?,
            row_ids: IndexArrayMut::new(executor, IndexType::Int32, row_count)?,
            tree_ids: self.tree_ids.map(allocate_like).transpose()?,
            relation_offsets: Vec::new(),
        })
    }
}

impl SparseRows<IndexArrayMut> {
    pub(super) fn freeze(self, relation_offsets: Vec<usize>) -> SparseRows {
        SparseRows {
            segment_ids: self.segment_ids.freeze(),
            row_ids: self.row_ids.freeze(),
            tree_ids: self.tree_ids.map(IndexArrayMut::freeze),
            relation_offsets,
        }
    }
}
