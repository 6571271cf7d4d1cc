//! The per-edge arrays that a sample gathers from the graph on demand, and their cache.

use crate::base::sync::ForkSafeMutex;
use crate::tensor::IndexArray;

/// A per-edge array of the graph, which a sample gathers at its CSC positions.
#[derive(Clone, Copy, PartialEq)]
pub enum EdgeColumn {
    /// The source node of each edge.
    Indices,
    /// The original ID of each edge.
    EdgeIds,
}

/// The columns that have been gathered, indexed by `EdgeColumn`.
pub struct ColumnCache(ForkSafeMutex<[Option<IndexArray>; 2]>);

impl ColumnCache {
    pub fn new(indices: Option<IndexArray>, edge_ids: Option<IndexArray>) -> Self {
        Self(ForkSafeMutex::new([indices, edge_ids]))
    }

    pub fn get(&self, column: EdgeColumn) -> Option<IndexArray> {
        self.0.with_lock(|columns| columns[column as usize].clone())
    }

    /// Stores `ids` unless `column` is already cached, and returns the cached array.
    pub fn get_or_insert(&self, column: EdgeColumn, ids: IndexArray) -> IndexArray {
        // The clone keeps the last reference from being dropped under the lock.
        self.0.with_lock(|columns| {
            columns[column as usize].get_or_insert_with(|| ids.clone()).clone()
        })
    }
}
