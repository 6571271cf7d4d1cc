//! Splits the arrays of a fused hop by relation.

use crate::tensor::IndexArray;
use std::ops::Range;

/// The first row and the first edge of each relation in a fused hop, followed by the totals.
#[derive(Clone)]
pub struct RelationOffsets {
    pub rows: Vec<usize>,
    pub edges: Vec<usize>,
}

impl RelationOffsets {
    pub fn get_row_range(&self, relation: usize) -> Range<usize> {
        self.rows[relation]..self.rows[relation + 1]
    }

    pub fn get_edge_range(&self, relation: usize) -> Range<usize> {
        self.edges[relation]..self.edges[relation + 1]
    }
}

/// Returns consecutive views of `ids` with the given lengths.
pub fn split_by_lengths(
    ids: &IndexArray,
    lengths: impl IntoIterator<Item = usize>,
) -> Vec<IndexArray> {
    let mut end = 0;
    let take_next = |length| {
        end += length;
        ids.slice_range(end - length..end)
    };
    lengths.into_iter().map(take_next).collect()
}

/// Returns the differences of adjacent `offsets`.
pub fn compute_lengths(offsets: &[usize]) -> impl Iterator<Item = usize> {
    offsets.windows(2).map(|pair| pair[1] - pair[0])
}
