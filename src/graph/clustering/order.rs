//! Labels the nodes on the executor's device, and sorts them by label.

use super::params::VOTES_PER_NODE;
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::graph::csc::Csc;
use crate::tensor::{IndexArray, IndexType};

/// Returns the node IDs sorted by cluster, or `None` if the graph has no cluster structure. On a
/// GPU, it waits for a kernel.
///
/// `csc` is on the executor's device. Its `indptr` must have been validated, but its `indices` need
/// not be.
pub fn compute_cluster_order(
    executor: &Executor,
    csc: &Csc,
    round_count: usize,
) -> Result<Option<IndexArray>> {
    let has_int32_ids = IndexType::for_max_value(csc.count_nodes()) == IndexType::Int32;
    if !has_int32_ids || csc.count_edges() < VOTES_PER_NODE {
        return Ok(None);
    }
    match executor.get_backend() {
        Backend::Cpu => cpu::order_by_cluster(executor, csc, round_count),
        Backend::Cuda(stream) => cuda::order_by_cluster(executor, stream, csc, round_count),
    }
}
