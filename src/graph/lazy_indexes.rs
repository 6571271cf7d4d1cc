//! Builds a graph's auxiliary indexes on first use, and caches them on the graph's device.
//!
//! For a graph on a GPU, each method's `executor` must run on that GPU.

use super::clustering::compute_cluster_order;
use super::csc::Csc;
use super::csc_rows::sort_rows;
use super::edge_id_index::{EdgeIdIndex, EdgeIdRange};
use super::node_timeline::NodeTimeline;
use super::storage::Graph;
use crate::base::sync::defer_fork;
use crate::base::{Device, Result};
use crate::execution::Executor;
use crate::tensor::IndexArray;
use crate::transfer;
use once_cell::sync::OnceCell;

/// More rounds barely change the cluster labels.
const LABEL_PROPAGATION_ROUNDS: usize = 4;

impl Graph {
    /// Returns the value of `cell`, first calling `build` on the graph's device if it is empty.
    /// Concurrent callers may each build a value; the first to finish stores it.
    pub(super) fn get_or_build_index<'a, T>(
        &self,
        executor: &Executor,
        cell: &'a OnceCell<T>,
        build: impl FnOnce(&Executor) -> Result<T>,
    ) -> Result<&'a T> {
        if let Some(index) = cell.get() {
            return Ok(index);
        }
        // `build` runs outside the cell's lock, which a fork could otherwise leave held.
        let build_executor = executor.with_nested_scope_on(self.get_device())?;
        let index = build(&build_executor)?;
        // Dropping the executor makes its allocations ready for use on other streams.
        drop(build_executor);
        Ok(defer_fork(|| cell.try_insert(index)).unwrap_or_else(|(existing, _)| existing))
    }

    /// Returns the map from edge IDs to positions.
    pub fn get_edge_id_index(&self, executor: &Executor) -> Result<&EdgeIdIndex> {
        self.get_or_build_index(executor, &self.lazy_indexes.edge_id_index, |executor| {
            let id_range = if self.edge_ids_are_permutation {
                EdgeIdRange::Contiguous
            } else {
                EdgeIdRange::Arbitrary
            };
            EdgeIdIndex::new(executor, &self.csc, id_range)
        })
    }

    /// Returns the result of `Csc::transpose`.
    pub fn get_transposed_csc(&self, executor: &Executor) -> Result<&Csc> {
        self.get_or_build_index(executor, &self.lazy_indexes.transposed_csc, |executor| {
            self.csc.transpose(executor, self.csc.count_nodes())
        })
    }

    /// Returns `indices` sorted within each row, or within each segment of a heterogeneous graph.
    pub fn get_sorted_sources(&self, executor: &Executor) -> Result<&IndexArray> {
        self.get_or_build_index(executor, &self.lazy_indexes.sorted_sources, |executor| {
            let move_to_host = |array| transfer::move_ids_to_device(executor, array, Device::Cpu);
            let offsets = move_to_host(self.edge_attributes.get_group_offsets(&self.csc))?;
            match sort_rows(&offsets, &move_to_host(&self.csc.indices)?)? {
                Some(sorted) => transfer::move_ids_to_device(executor, &sorted, self.get_device()),
                None => Ok(self.csc.indices.clone()),
            }
        })
    }

    /// Returns `None` if the graph has no node times.
    pub fn get_node_timeline(&self, executor: &Executor) -> Result<Option<&NodeTimeline>> {
        let Some(node_times) = &self.metadata.node_times else { return Ok(None) };
        self.get_or_build_index(executor, &self.lazy_indexes.node_timeline, |executor| {
            let node_ranges =
                (0..self.count_node_types()).map(|node_type| self.get_node_range(node_type));
            NodeTimeline::new(executor, node_times, node_ranges, self.csc.indices.get_index_type())
        })
        .map(Some)
    }

    /// Runs `compute_cluster_order`, and caches the result for `get_cluster_order`.
    pub fn build_cluster_order(&self, executor: &Executor) -> Result {
        self.get_or_build_index(executor, &self.lazy_indexes.cluster_order, |executor| {
            compute_cluster_order(executor, &self.csc, LABEL_PROPAGATION_ROUNDS)
        })?;
        Ok(())
    }

    /// Returns `None` before `build_cluster_order`, and if that found no clusters.
    pub fn get_cluster_order(&self) -> Option<&IndexArray> {
        self.lazy_indexes.cluster_order.get()?.as_ref()
    }
}
