//! Searches in sorted index arrays.

use super::params::SearchQueries;
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};

/// Returns the row of each of the `edge_count` edges that `indptr` covers: CSR to COO.
pub fn expand_offsets(
    executor: &Executor,
    indptr: &IndexArray,
    edge_count: usize,
    index_type: IndexType,
) -> Result<IndexArray> {
    let mut rows = IndexArrayMut::new(executor, index_type, edge_count)?;
    match executor.get_backend() {
        Backend::Cpu => cpu::expand_offsets(indptr, &mut rows),
        Backend::Cuda(stream) => cuda::expand_offsets(stream, indptr, &rows)?,
    }
    Ok(rows.freeze())
}

/// Returns for each query the number of smaller elements in `sorted`, like `numpy.searchsorted`.
pub fn search_sorted(
    executor: &Executor,
    sorted: &IndexArray,
    queries: SearchQueries,
    index_type: IndexType,
) -> Result<IndexArray> {
    let mut lower_bounds = IndexArrayMut::new(executor, index_type, queries.len())?;
    match executor.get_backend() {
        Backend::Cpu => cpu::search_sorted(sorted, queries, &mut lower_bounds),
        Backend::Cuda(stream) => cuda::search_sorted(stream, sorted, queries, &lower_bounds)?,
    }
    Ok(lower_bounds.freeze())
}
