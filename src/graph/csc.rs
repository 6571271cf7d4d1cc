//! The arrays of an adjacency matrix in compressed sparse column (CSC) form.

use crate::base::{Device, Result};
use crate::execution::Executor;
use crate::tensor::{IndexArray, Tensor};
use crate::transfer;

/// `indices[indptr[v]..indptr[v + 1]]` are the sources of the edges into node `v`.
#[derive(Clone)]
pub struct Csc {
    pub indptr: IndexArray,
    pub indices: IndexArray,
    /// The user's ID of the edge at each position. `None` means that the ID is the position.
    /// In the transpose that SpMM's backward pass builds, it is the edge's forward position.
    pub edge_ids: Option<IndexArray>,
}

impl Csc {
    pub fn count_nodes(&self) -> usize {
        self.indptr.len() - 1
    }

    pub fn count_edges(&self) -> usize {
        self.indices.len()
    }

    /// See `transfer::move_to_device` for the requirements on `executor`.
    pub fn to_device(&self, executor: &Executor, device: Device) -> Result<Self> {
        self.map_arrays(|array| transfer::move_to_device(executor, array, device))
    }

    /// Returns a view of `indptr` and `indices` alone, so that a transfer skips the edge IDs.
    pub fn without_edge_ids(&self) -> Self {
        Self { edge_ids: None, ..self.clone() }
    }

    /// Applies `map_index_array` to each array.
    pub(super) fn map_arrays(
        &self,
        transform: impl Fn(&IndexArray) -> Result<Tensor>,
    ) -> Result<Self> {
        let map_array = |array| map_index_array(array, &transform);
        Ok(Self {
            indptr: map_array(&self.indptr)?,
            indices: map_array(&self.indices)?,
            edge_ids: self.edge_ids.as_ref().map(map_array).transpose()?,
        })
    }
}

/// Applies `transform`, such as a transfer or pinning, which must keep `array` dense and keep its
/// dtype.
pub(super) fn map_index_array(
    array: &IndexArray,
    transform: impl Fn(&IndexArray) -> Result<Tensor>,
) -> Result<IndexArray> {
    Ok(IndexArray::from_tensor(&transform(array)?).expect("`transform` returns dense IDs"))
}
