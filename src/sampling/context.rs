//! The state of one sampling call: the device that samples, and the graph arrays that it reads.

use super::request::{SamplingMethod, SamplingOptions, SamplingRequest, SubgraphType};
use crate::base::{Device, Result};
use crate::execution::Executor;
use crate::graph::{Csc, EdgeAttributes, Graph};
use crate::primitives::{self, BoundedIds, IdBound};
use crate::tensor::{IndexArray, IndexType, Tensor};
use crate::transfer;
use std::ops::Range;
use std::sync::Arc;

/// What every step of a sampling call needs. The "worker" is the executor that runs those steps.
pub struct SamplingContext<'a> {
    /// The executor of the device that receives the results.
    pub executor: &'a Executor,
    /// `Some` when `executor` is a GPU and the graph is in pageable memory. Sampling then runs on
    /// the CPU, and the result is copied to the GPU.
    cpu_fallback: Option<Executor>,
    pub graph: &'a Arc<Graph>,
    /// The graph's structure, in memory that the worker can read.
    pub csc: Csc,
    /// The graph's edge attributes, likewise. It has no weights unless `options.weighted` is set,
    /// and no times unless the request has seed times.
    pub attributes: EdgeAttributes,
    pub options: SamplingOptions,
    /// Whether the call samples a homogeneous graph uniformly, without trees. The GPU has
    /// specialized kernels for this case.
    pub is_uniform: bool,
}

/// An input array of node or edge IDs of one type.
pub struct TypedIds<'a> {
    /// The argument name in error messages.
    pub name: String,
    /// Per-type IDs, which count from 0.
    pub ids: &'a Tensor,
    /// The global IDs of the type.
    pub global_range: Range<usize>,
}

impl<'a> SamplingContext<'a> {
    pub fn new(executor: &'a Executor, request: &SamplingRequest<'a>) -> Result<Self> {
        let SamplingRequest { graph, options, .. } = *request;
        let gpu_view = graph.get_gpu_view(executor)?;
        let needs_fallback = gpu_view.is_none() && executor.get_device() != Device::Cpu;
        let (csc, mut attributes) =
            gpu_view.unwrap_or_else(|| (graph.csc.clone(), graph.edge_attributes.clone()));
        if !options.weighted {
            attributes.weight_prefix_sums = None;
            attributes.positive_weight_counts = None;
        }
        if request.seed_times.is_none() {
            attributes.times = None;
        }
        // The search for induced edges needs the excluded pairs as a list of positions.
        let needs_pair_positions =
            options.subgraph_type == SubgraphType::Induced && request.exclude.pairs.is_some();
        let is_uniform = attributes.segments.is_none()
            && options.method == SamplingMethod::Neighbor
            && !(request.has_trees() || options.weighted || needs_pair_positions);
        let cpu_fallback = needs_fallback.then(Executor::for_cpu);
        Ok(Self { executor, cpu_fallback, graph, csc, attributes, options, is_uniform })
    }

    /// Returns the executor that samples.
    pub fn get_worker(&self) -> &Executor {
        self.cpu_fallback.as_ref().unwrap_or(self.executor)
    }

    /// Returns `ids` on the worker's device, without a copy if they are already there.
    pub fn copy_to_worker(&self, ids: &IndexArray) -> Result<IndexArray> {
        transfer::move_ids_to_device(self.executor, ids, self.get_worker().get_device())
    }

    /// Converts the argument `name` to an index array on the worker's device.
    pub fn import_ids(&self, name: &str, ids: &Tensor) -> Result<IndexArray> {
        self.copy_to_worker(&transfer::to_index_array(self.executor, name, ids)?)
    }

    /// Validates `inputs`, converts them to global IDs, and concatenates them on the worker.
    /// `item_noun` is "nodes" or "edges", for error messages.
    pub fn concatenate_typed_ids(
        &self,
        inputs: &[TypedIds],
        item_noun: &str,
        index_type: IndexType,
    ) -> Result<IndexArray> {
        let segments = inputs.iter().map(|TypedIds { name, ids, global_range }| {
            let bound = IdBound::for_type(name, global_range.len(), item_noun);
            let ids = self.import_ids(name, ids)?;
            Ok(BoundedIds { bound, ids, offset: global_range.start as i64 })
        });
        let segments = segments.collect::<Result<Vec<_>>>()?;
        primitives::concatenate_validated(self.get_worker(), &segments, index_type)
    }

    /// Returns `ids[..length]` on the output device, in a buffer without much excess capacity.
    pub fn copy_to_output(&self, ids: &IndexArray, length: usize) -> Result<IndexArray> {
        let device = self.executor.get_device();
        let output =
            transfer::move_ids_to_device(self.executor, &ids.slice_prefix(length), device)?;
        transfer::shrink_ids_to_fit(self.executor, &output)
    }
}
