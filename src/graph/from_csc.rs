//! Builds a graph from a user's CSC arrays.

use super::attach_attributes::AttributeInputs;
use super::csc::{Csc, map_index_array};
use super::storage::Graph;
use super::validation::{is_immutable, validate_indptr, validate_node_count};
use crate::base::{Device, Result, ensure};
use crate::execution::Executor;
use crate::primitives::{self, IdBound};
use crate::tensor::{IndexArray, Tensor};
use crate::transfer;

/// Whether a graph copies its CSC arrays.
#[derive(Clone, Copy, PartialEq)]
pub enum ArrayOwnership {
    /// It copies each array that is not a read-only file mapping.
    Owned,
    /// It borrows each array that it can read in place.
    Borrowed,
}

impl Graph {
    /// Builds the graph on the executor's device.
    pub fn from_csc(
        executor: &Executor,
        [indptr, indices]: [&Tensor; 2],
        edge_ids: Option<&Tensor>,
        attributes: AttributeInputs,
        ownership: ArrayOwnership,
    ) -> Result<Self> {
        let load_array = |name, input: &Tensor| {
            let ids = transfer::to_1d_index_array(executor, name, input)?;
            let ids = transfer::move_ids_to_device(executor, &ids, executor.get_device())?;
            if ownership == ArrayOwnership::Owned && is_mutable_alias(&ids, input) {
                let exact_executor = executor.with_exact_allocations()?;
                map_index_array(&ids, |ids| transfer::copy_dense(&exact_executor, ids))
            } else {
                Ok(ids)
            }
        };
        let csc = Csc {
            indptr: load_array("indptr", indptr)?,
            indices: load_array("indices", indices)?,
            edge_ids: edge_ids.map(|ids| load_array("edge_ids", ids)).transpose()?,
        };
        ensure!(
            csc.indptr.len() > 0,
            ValueError,
            "indptr is empty; it has one entry more than there are nodes"
        );
        let (node_count, edge_count) = (csc.count_nodes(), csc.count_edges());
        validate_node_count(node_count, csc.indices.get_index_type())?;
        if let Some(edge_ids) = &csc.edge_ids {
            ensure!(
                edge_ids.len() == edge_count,
                ValueError,
                "edge_ids has {} entries, but indices has {edge_count}",
                edge_ids.len()
            );
        }
        let max_degree = validate_indptr(executor, &csc.indptr, edge_count)?;
        IdBound::for_nodes("indices", node_count).validate_ids(executor, &csc.indices)?;
        Self::new(csc, max_degree).with_attributes(executor, attributes, None)
    }

    /// Checks that the edge IDs are a permutation of `0..edge_count`, and records that they are.
    pub fn with_contiguous_edge_ids(self, executor: &Executor) -> Result<Self> {
        if let Some(edge_ids) = &self.csc.edge_ids {
            let edge_ids = transfer::move_ids_to_device(executor, edge_ids, Device::Cpu)?;
            IdBound::for_edges("edge_ids", edge_ids.len()).validate_ids(executor, &edge_ids)?;
            ensure!(
                primitives::is_permutation(&edge_ids)?,
                ValueError,
                "`numbered` is set, but edge_ids repeats an ID"
            );
        }
        Ok(Self { edge_ids_are_permutation: true, ..self })
    }
}

/// Returns whether `ids` is a view of `input` whose contents could change after validation.
fn is_mutable_alias(ids: &IndexArray, input: &Tensor) -> bool {
    ids.get_device() == input.get_device() && ids.address == input.address && !is_immutable(ids)
}
