//! Dispatches the conversion from COO to CSC, and transposes a CSC with it.

use super::params::Coo;
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::graph::csc::Csc;
use crate::primitives;
use crate::tensor::{IndexArray, IndexType};

impl Csc {
    /// Sorts the edges stably by destination. An edge's ID is its index in the input. Both arrays
    /// are on the executor's device, and every destination is below `row_count`.
    pub fn from_edges(
        executor: &Executor,
        sources: &IndexArray,
        destinations: &IndexArray,
        row_count: usize,
    ) -> Result<Self> {
        let offset_type = sources.get_index_type().max(IndexType::for_max_value(sources.len()));
        let coo = Coo { sources, destinations, row_count, offset_type };
        match executor.get_backend() {
            Backend::Cpu => cpu::convert_to_csc(executor, coo),
            Backend::Cuda(_) => cuda::convert_to_csc(executor, coo),
        }
    }

    /// Reverses every edge. The result has `source_count` rows, and its edge IDs are positions in
    /// `self`. Every value of `indices` must be below `source_count`.
    pub fn transpose(&self, executor: &Executor, source_count: usize) -> Result<Self> {
        let id_type =
            self.indices.get_index_type().max(IndexType::for_max_value(self.count_nodes()));
        let row_ids =
            primitives::expand_offsets(executor, &self.indptr, self.count_edges(), id_type)?;
        Self::from_edges(executor, &row_ids, &self.indices, source_count)
    }
}
