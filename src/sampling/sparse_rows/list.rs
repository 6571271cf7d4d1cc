//! Chooses between sparse and dense rows, and dispatches the conversions between them.

use super::params::{SparseRowQuery, SparseRows};
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::tensor::{IndexArray, IndexArrayMut};

/// Up to this many dense rows for each node, searching each node's segments is faster than sorting
/// them.
const MAX_DENSE_ROWS_PER_NODE: usize = 6;
/// A GPU samples this many dense rows in less time than the listing's two synchronizations take.
const MAX_GPU_DENSE_ROW_COUNT: usize = 1 << 19;

/// Whether sparse rows are faster than `dense_row_count` rows for `node_count` nodes. The sample is
/// the same with both.
pub fn prefers_sparse_rows(executor: &Executor, dense_row_count: usize, node_count: usize) -> bool {
    dense_row_count > MAX_DENSE_ROWS_PER_NODE * node_count
        && match executor.get_backend() {
            Backend::Cpu => true,
            Backend::Cuda(_) => dense_row_count > MAX_GPU_DENSE_ROW_COUNT,
        }
}

/// The arrays of `query` are on the executor's device. A GPU synchronizes.
pub fn list_sparse_rows(executor: &Executor, query: &SparseRowQuery) -> Result<SparseRows> {
    match executor.get_backend() {
        Backend::Cpu => cpu::list_rows(executor, query),
        Backend::Cuda(stream) => cuda::list_rows(executor, stream, query),
    }
}

/// Returns zero-based offsets with a row for each of `destination_count` nodes. `offsets` are those
/// of one relation's sparse rows, and `row_ids` their destinations, which do not decrease.
pub fn expand_sparse_offsets(
    executor: &Executor,
    offsets: &IndexArray,
    row_ids: &IndexArray,
    destination_count: usize,
) -> Result<IndexArray> {
    let mut output = IndexArrayMut::new(executor, offsets.get_index_type(), destination_count + 1)?;
    match executor.get_backend() {
        Backend::Cpu => cpu::expand_sparse_offsets(offsets, row_ids, &mut output),
        Backend::Cuda(stream) => cuda::launch_offset_expansion(stream, offsets, row_ids, &output)?,
    }
    Ok(output.freeze())
}
