//! Combines a request's excluded edge IDs and node pairs into the form that its sampler reads.

use super::cuda::{DeviceExclusionMasks, ExclusionMasks};
use super::homogeneous::{self, validate_pair_nodes};
use super::index::ExclusionIndex;
use super::params::{PairQuery, RowKind};
use super::positions::{ExcludedPositions, ExcludedWeightSums};
use super::{cpu, heterogeneous, sharded};
use crate::base::{Result, ensure};
use crate::execution::{Backend, Context};
use crate::graph::{Graph, OwnerRequest};
use crate::sampling::context::SamplingContext;
use crate::sampling::request::{Exclusions, SamplingRequest};
use crate::sharding::{Message, pack_integers};
use crate::tensor::IndexArray;
use std::sync::Arc;

/// The GPU hash sets have eight slots for each pair, and 32-bit slot indices.
const MAX_PAIR_COUNT: usize = 1 << 28;

/// The edges that a sampling call skips.
pub struct ExcludedEdges {
    /// Never an empty list.
    listed: Option<Arc<ExcludedPositions>>,
    /// `Some` if a GPU excludes pairs. The uniform kernels read the masks directly. For the other
    /// kernels, the masked edges are also in `listed`.
    masks: Option<ExclusionMasks>,
    /// The number of edges that the owners of a sharded graph's rows skip.
    remote_count: usize,
}

/// What the owner of a shard keeps of one requester's exclusions.
pub struct RequesterExclusions {
    pub excluded: ExcludedEdges,
    /// Those that are excluded by ID.
    id_positions: Option<Arc<ExcludedPositions>>,
}

impl RequesterExclusions {
    pub const NONE: Self = Self { excluded: ExcludedEdges::NONE, id_positions: None };

    /// Replaces the exclusions, and responds with the number of edges that they remove from `rows`.
    pub fn serve_request(&mut self, rows: &Arc<Graph>, request: &OwnerRequest) -> Result<Message> {
        let listed = sharded::find_requested_positions(rows, request, &mut self.id_positions)?;
        self.excluded.listed = Some(listed).filter(|listed| listed.positions.len() > 0);
        Ok(vec![pack_integers([self.excluded.count_edges()])?])
    }
}

/// Returns the number of edges that the exclusions of `request` remove from its graph.
pub fn count_excluded_edges(call_context: &Context, request: &SamplingRequest) -> Result<usize> {
    let executor = request.create_executor(call_context)?;
    let mut context = SamplingContext::new(&executor, request)?;
    // A GPU lists the positions between pairs only for non-uniform sampling.
    context.is_uniform = false;
    let excluded = ExcludedEdges::new(&context, &request.exclude)?;
    excluded.finish_validation(&context)?;
    Ok(excluded.count_edges())
}

impl ExcludedEdges {
    pub const NONE: Self = Self { listed: None, masks: None, remote_count: 0 };

    /// Finds the excluded edges. The caller must call `finish_validation` before it returns a
    /// sample.
    pub fn new(context: &SamplingContext, exclusions: &Exclusions) -> Result<Self> {
        if let Some(schema) = context.graph.get_schema() {
            heterogeneous::validate_reverses(schema, exclusions)?;
        }
        if let Some(shard) = &context.graph.shard {
            return Ok(Self {
                remote_count: sharded::send_exclusions(context, shard, exclusions)?,
                ..Self::NONE
            });
        }
        let edge_sets = exclusions.edges.as_ref();
        let (listed, query) = match context.graph.get_schema() {
            Some(schema) => {
                let listed = edge_sets.map(|edge_sets| {
                    heterogeneous::find_edge_positions(context, schema, edge_sets)
                });
                (listed.transpose()?, heterogeneous::build_pair_query(context, schema, exclusions)?)
            }
            None => {
                let query = homogeneous::build_pair_query(context, exclusions);
                let listed = edge_sets.map(|edge_sets| {
                    ExcludedPositions::from_edge_set(
                        context,
                        edge_sets.get_single("exclude_edges")?,
                    )
                });
                (listed.transpose()?, query?)
            }
        };
        let mut excluded = Self { listed, ..Self::NONE };
        if let Some(query) = query {
            excluded.add_pairs(context, query)?;
        }
        excluded.listed.take_if(|listed| listed.positions.len() == 0);
        Ok(excluded)
    }

    fn add_pairs(&mut self, context: &SamplingContext, query: PairQuery) -> Result {
        let pair_count = query.sources.len();
        ensure!(
            pair_count <= MAX_PAIR_COUNT,
            MemoryError,
            "exclude_pairs has {pair_count} pairs; the limit is {MAX_PAIR_COUNT}"
        );
        let (worker, max_degree) = (context.get_worker(), context.graph.max_degree);
        let id_positions = self.listed.as_ref().map(|listed| &listed.positions);
        let positions = match worker.get_backend() {
            Backend::Cpu => {
                if query.row_kind == RowKind::Nodes {
                    validate_pair_nodes(context, &query)?;
                }
                cpu::find_pair_positions(&query, id_positions)?
            }
            Backend::Cuda(stream) if context.is_uniform => {
                self.masks = Some(ExclusionMasks::new(stream, query, max_degree, id_positions)?);
                return Ok(());
            }
            Backend::Cuda(stream) => {
                let masks =
                    self.masks.insert(ExclusionMasks::new(stream, query, max_degree, None)?);
                masks.list_positions(worker, stream, id_positions)?
            }
        };
        self.listed = Some(Arc::new(ExcludedPositions::new(context, positions)));
        Ok(())
    }

    /// Returns ascending, distinct int64 positions on the worker's device, or `None` if there are
    /// none.
    pub fn get_positions(&self) -> Option<&IndexArray> {
        Some(&self.listed.as_ref()?.positions)
    }

    /// Returns the number of excluded edges, without those that only the masks have.
    pub fn count_edges(&self) -> usize {
        self.remote_count + self.get_positions().map_or(0, IndexArray::len)
    }

    /// Returns the index of `get_positions`, if the worker is the CPU.
    pub fn get_index(&self) -> Option<&ExclusionIndex> {
        self.listed.as_ref()?.index.as_ref()
    }

    /// Returns the prefix sums over `get_positions`. They are absent if there are no positions, or
    /// if the sample is unweighted.
    pub fn get_weight_sums(&self, context: &SamplingContext) -> Result<&ExcludedWeightSums> {
        static ABSENT: ExcludedWeightSums =
            ExcludedWeightSums { weight_prefix_sums: None, positive_weight_counts: None };
        match (&self.listed, &context.attributes.weight_prefix_sums) {
            (Some(listed), Some(_)) => listed.get_weight_sums(context),
            _ => Ok(&ABSENT),
        }
    }

    pub fn get_device_masks(&self) -> DeviceExclusionMasks {
        self.masks.as_ref().map(|masks| masks.kernel_arg).unwrap_or_default()
    }

    /// Reads the result of the GPU's range check of the pairs. At the end of a call it is normally
    /// available without blocking.
    pub fn finish_validation(&self, context: &SamplingContext) -> Result {
        match (&self.masks, context.get_worker().get_backend()) {
            (Some(masks), Backend::Cuda(stream))
                if stream.wait_for_scalar(masks.validation)? != 0 =>
            {
                // Validating again finds the invalid ID for the error message.
                validate_pair_nodes(context, &masks.query)
            }
            _ => Ok(()),
        }
    }
}
