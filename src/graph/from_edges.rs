//! Builds a homogeneous graph from an edge list.

use super::attach_attributes::{AttributeInputs, BuildExecutors};
use super::csc::Csc;
use super::sparse_ids::{validate_inferable_ids, validate_inferred_count};
use super::storage::Graph;
use super::validation::{MAX_NODE_COUNT, validate_indptr, validate_node_count};
use crate::base::{Result, ensure};
use crate::execution::Executor;
use crate::primitives::{self, IdBound};
use crate::tensor::{IndexArray, Tensor};
use crate::transfer;

impl Graph {
    /// Builds the graph on the executor's device. Edge `i` runs from `src[i]` to `dst[i]`, and has
    /// ID `i`. `num_nodes` defaults to the largest node ID plus 1.
    pub fn from_edges(
        executor: &Executor,
        src: &Tensor,
        dst: &Tensor,
        num_nodes: Option<i64>,
        attributes: AttributeInputs,
    ) -> Result<Self> {
        let executors = BuildExecutors { transfer: executor, compute: executor };
        let ([src, dst], node_count) = load_edge_list(executors, [src, dst], num_nodes)?;
        // A time for each node confirms the node count, as `num_nodes` would.
        let is_node_count_inferred = num_nodes.is_none()
            && attributes.node_times.is_none_or(|times| times.len() != node_count);
        if is_node_count_inferred {
            validate_inferred_count("src and dst", node_count, src.len())?;
        }
        let mut graph =
            Self::from_edge_list_csc(executor, Csc::from_edges(executor, &src, &dst, node_count)?)?;
        let only_node_type = 0;
        graph.metadata.inferred_node_types.extend(is_node_count_inferred.then_some(only_node_type));
        let input_positions = graph.csc.edge_ids.clone();
        graph.with_attributes(executor, attributes, input_positions.as_ref())
    }

    /// Returns a graph without attributes for `csc`, a result of `Csc::from_edges`.
    pub(super) fn from_edge_list_csc(executor: &Executor, csc: Csc) -> Result<Self> {
        let max_degree = validate_indptr(executor, &csc.indptr, csc.count_edges())?;
        Ok(Self { edge_ids_are_permutation: true, ..Self::new(csc, max_degree) })
    }
}

/// Returns the validated `src` and `dst` on the compute device, and the number of nodes.
pub(super) fn load_edge_list(
    executors: BuildExecutors,
    [src, dst]: [&Tensor; 2],
    num_nodes: Option<i64>,
) -> Result<([IndexArray; 2], usize)> {
    let load_array = |name, input| {
        let ids = transfer::to_1d_index_array(executors.transfer, name, input)?;
        executors.move_to_compute_device(&ids)
    };
    let (src, dst) = (load_array("src", src)?, load_array("dst", dst)?);
    ensure!(
        dst.len() == src.len(),
        ValueError,
        "src has {} entries, but dst has {}",
        src.len(),
        dst.len()
    );
    let node_count = resolve_node_count(executors.compute, &src, &dst, num_nodes)?;
    Ok(([src, dst], node_count))
}

/// Returns the number of nodes, after checking that every ID in `src` and `dst` is below it.
fn resolve_node_count(
    executor: &Executor,
    src: &IndexArray,
    dst: &IndexArray,
    num_nodes: Option<i64>,
) -> Result<usize> {
    // The maximum is unsigned, so a negative ID exceeds every node count.
    let max_id = primitives::find_max(executor, src)?.max(primitives::find_max(executor, dst)?);
    let required_count = if src.len() == 0 { 0 } else { max_id.saturating_add(1) };
    let node_count = match num_nodes {
        Some(count) => {
            ensure!(count >= 0, ValueError, "num_nodes is {count}; it must not be negative");
            validate_node_count(count as usize, src.get_index_type())?;
            count as usize
        }
        None => required_count.min(MAX_NODE_COUNT),
    };
    if required_count > node_count {
        for (name, ids) in [("src", src), ("dst", dst)] {
            match num_nodes {
                Some(_) => IdBound::for_nodes(name, node_count).validate_ids(executor, ids)?,
                None => validate_inferable_ids(executor, name, ids)?,
            }
        }
    }
    validate_node_count(node_count, src.get_index_type())?;
    Ok(node_count)
}
