//! A sorted list of excluded positions, and its lookup from original edge IDs.

use super::index::ExclusionIndex;
use super::{cpu, cuda};
use crate::base::sync::defer_fork;
use crate::base::{Device, Result};
use crate::execution::{Backend, Executor};
use crate::filter::Filter;
use crate::primitives::IdBound;
use crate::sampling::context::SamplingContext;
use crate::sampling::request::EdgeSet;
use crate::tensor::{IndexArray, Tensor};
use crate::transfer;
use once_cell::sync::OnceCell;
use std::sync::Arc;

/// Excluded positions, with the data that the samplers derive from them. A `Filter` caches this
/// between calls.
pub struct ExcludedPositions {
    /// Ascending, distinct int64 positions, on the worker's device.
    pub positions: IndexArray,
    /// `Some` on the CPU, unless there are no positions.
    pub index: Option<ExclusionIndex>,
    weight_sums: OnceCell<ExcludedWeightSums>,
}

/// The int64 prefix sums of the `EdgeAttributes` fields of the same names, over the excluded edges
/// only.
pub struct ExcludedWeightSums {
    pub weight_prefix_sums: Option<IndexArray>,
    pub positive_weight_counts: Option<IndexArray>,
}

impl ExcludedPositions {
    pub fn new(context: &SamplingContext, positions: IndexArray) -> Self {
        let needs_index = context.get_worker().get_device() == Device::Cpu && positions.len() > 0;
        let index = needs_index.then(|| ExclusionIndex::new(&positions, context.csc.count_edges()));
        Self { positions, index, weight_sums: OnceCell::new() }
    }

    /// Returns the positions of the edges whose original IDs are in `edge_set`.
    pub fn from_edge_set(context: &SamplingContext, edge_set: &EdgeSet) -> Result<Arc<Self>> {
        match edge_set {
            EdgeSet::Ids(edge_ids) => Self::from_edge_ids(context, edge_ids),
            EdgeSet::Filter(filter) => {
                let cache_key = (context.graph.unique_id, context.get_worker().get_device());
                filter.get_or_compute(cache_key, || {
                    Self::from_filter(context, &context.executor.with_nested_scope()?, filter)
                })
            }
        }
    }

    pub fn from_edge_ids(context: &SamplingContext, edge_ids: &Tensor) -> Result<Arc<Self>> {
        let (executor, cpu_executor) = (context.executor, &Executor::for_cpu());
        let edge_ids = transfer::to_index_array(executor, "exclude_edges", edge_ids)?;
        // Arbitrary edge IDs may refer to a larger graph, so only contiguous ones are
        // range-checked.
        let bound = IdBound::for_edges("exclude_edges", context.csc.count_edges());
        let validation = if context.graph.edge_ids_are_permutation {
            bound.start_validation(executor, &edge_ids)?
        } else {
            None
        };
        let lookup_executor = if uses_host_lookup(context) { cpu_executor } else { executor };
        let keys = transfer::move_ids_to_device(executor, &edge_ids, lookup_executor.get_device())?;
        let excluded = Self::from_filter(context, executor, &Filter::new(lookup_executor, &keys)?)?;
        bound.finish_validation(executor, &edge_ids, validation)?;
        Ok(Arc::new(excluded))
    }

    fn from_filter(
        context: &SamplingContext,
        executor: &Executor,
        filter: &Filter,
    ) -> Result<Self> {
        let index = context.graph.get_edge_id_index(executor)?;
        let device = context.get_worker().get_device();
        let positions = match executor.get_backend() {
            Backend::Cuda(stream) if !uses_host_lookup(context) => {
                let edge_ids = filter.get_hash_set(executor, device)?;
                let edge_count = context.csc.count_edges();
                cuda::find_positions_by_id(executor, stream, edge_count, index, &edge_ids)?
            }
            _ => cpu::find_positions_by_id(index, &filter.get_hash_set(executor, Device::Cpu)?)?,
        };
        Ok(Self::new(context, transfer::move_ids_to_device(executor, &positions, device)?))
    }

    /// Returns the weight sums, which are computed on first use.
    pub fn get_weight_sums(&self, context: &SamplingContext) -> Result<&ExcludedWeightSums> {
        // They are computed outside the cell, because a fork could leave its lock held.
        if self.weight_sums.get().is_none() {
            let sums = self.compute_weight_sums(context)?;
            _ = defer_fork(|| self.weight_sums.set(sums));
        }
        Ok(self.weight_sums.get().expect("the cell is set above"))
    }

    fn compute_weight_sums(&self, context: &SamplingContext) -> Result<ExcludedWeightSums> {
        // Dropping this executor makes the arrays ready for other threads and streams.
        let executor = &context.get_worker().with_nested_scope()?;
        let scan_excluded = |prefix_sums: &Option<IndexArray>| {
            let sums = prefix_sums.as_ref().map(|sums| match executor.get_backend() {
                Backend::Cpu => cpu::scan_at_positions(executor, sums, &self.positions),
                Backend::Cuda(stream) => {
                    cuda::scan_at_positions(executor, stream, sums, &self.positions)
                }
            });
            sums.transpose()
        };
        Ok(ExcludedWeightSums {
            weight_prefix_sums: scan_excluded(&context.attributes.weight_prefix_sums)?,
            positive_weight_counts: scan_excluded(&context.attributes.positive_weight_counts)?,
        })
    }
}

/// Whether the CPU looks up edge IDs. It also does so for a GPU worker if the graph's `edge_ids`
/// are in host memory, so that their index takes no GPU memory.
fn uses_host_lookup(context: &SamplingContext) -> bool {
    let graph = context.graph;
    context.get_worker().get_device() == Device::Cpu
        || (graph.get_device() == Device::Cpu && graph.csc.edge_ids.is_some())
}
