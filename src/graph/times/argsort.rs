//! Dispatches the sort of each edge group by time.

use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::graph::edge_groups::EdgeGroups;
use crate::tensor::{IndexArray, IndexType};

/// Returns the permutation of positions that sorts each group stably by time, or `None` if every
/// group is already sorted. All arrays are on the executor's device.
pub fn argsort_by_time(
    executor: &Executor,
    groups: &EdgeGroups,
    times: &IndexArray,
    position_type: IndexType,
) -> Result<Option<IndexArray>> {
    // A temporary stream scope releases the sort's intermediate arrays on return.
    let temporary_executor = &executor.with_nested_scope()?;
    match temporary_executor.get_backend() {
        Backend::Cpu => cpu::argsort_groups(executor, groups, times, position_type),
        Backend::Cuda(stream) => {
            cuda::argsort_groups(temporary_executor, stream, groups, times, position_type)
        }
    }
}
