//! Launches the kernels of label propagation.

use super::params::{MAX_NODES_PER_AGREEMENT, VOTES_PER_NODE};
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, kernels, launch};
use crate::execution::{Executor, ScalarResult, StreamScope};
use crate::graph::csc::Csc;
use crate::primitives;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};

kernels!(clustering: initialize_cluster_labels, update_cluster_labels);

pub fn order_by_cluster(
    executor: &Executor,
    stream: &StreamScope,
    csc: &Csc,
    round_count: usize,
) -> Result<Option<IndexArray>> {
    let node_count = csc.count_nodes();
    let labels = IndexArrayMut::new(executor, IndexType::Int32, node_count)?;
    let indptr = csc.indptr.to_kernel_input(stream)?;
    let indices = csc.indices.to_kernel_input(stream)?;
    let grid_size = (node_count * VOTES_PER_NODE).div_ceil(BLOCK_SIZE);
    // SAFETY: the stream retains the arrays, `indptr` is valid, and `labels` has an element for
    // each node.
    unsafe {
        launch!(
            stream,
            initialize_cluster_labels[grid_size](indptr, indices, node_count, labels.address)
        )
    }?;
    let grid_size = stream.get_gpu().limit_grid_size(node_count.div_ceil(BLOCK_SIZE));
    // SAFETY: as above, and the kernel clamps the sources.
    let launch_round = |round: usize, agreement_count: ScalarResult| unsafe {
        launch!(
            stream,
            update_cluster_labels[grid_size](
                indptr,
                indices,
                node_count,
                round,
                labels.address,
                agreement_count
            )
        )
    };
    let agreement_count = stream.compute_scalar(|result| launch_round(0, result))?;
    if agreement_count < node_count / MAX_NODES_PER_AGREEMENT {
        return Ok(None);
    }
    (1..round_count).try_for_each(|round| launch_round(round, ScalarResult::NONE))?;
    let label_bits = primitives::get_significant_bits(node_count);
    Ok(Some(primitives::sort_keys(executor, &labels, label_bits, IndexType::Int32)?.permutation))
}
