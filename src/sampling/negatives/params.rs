//! The inputs of the negative sampling back ends.

use crate::base::{Device, Result};
use crate::execution::Executor;
use crate::filter::IdHashSet;
use crate::graph::{Graph, RelationSegments};
use crate::tensor::IndexArray;
use crate::transfer;
use std::ops::Range;

/// After this many rejected candidates, a negative is sampled from a list of all valid ones. The
/// CUDA kernel has the same limit.
pub const MAX_REJECTION_ATTEMPTS: u64 = 64;
/// An unused entry of `ForbiddenPairs::relations`.
pub const NO_RELATION: usize = usize::MAX;

/// The candidates of each negative. Negative `i` belongs to source `i / negatives_per_source`.
pub struct NegativeParams {
    /// Global int64 node IDs.
    pub sources: IndexArray,
    pub negatives_per_source: usize,
    pub random_key: u64,
    /// The global IDs of the destination node type.
    pub destination_range: Range<usize>,
    pub candidates: CandidateNodes,
}

/// The order of the destination type's nodes, and which of them each source samples from.
pub struct CandidateNodes {
    /// Their per-type IDs, sorted by time. `None` means the order of the IDs.
    pub sorted_nodes: Option<IndexArray>,
    /// For each source, the length of its prefix of the nodes, which has a node of positive weight.
    /// `None` means all nodes.
    pub counts: Option<IndexArray>,
    /// See `NodeWeights::prefix_sums`. `None` means equal weights.
    pub weight_sums: Option<IndexArray>,
}

/// A graph's edges in the form for testing whether a pair is one.
pub struct EdgeSearch {
    pub indptr: IndexArray,
    /// The graph's `indices`, sorted within each row or relation segment for binary search.
    pub sorted_sources: IndexArray,
    /// `Some` for a heterogeneous graph.
    pub segments: Option<RelationSegments>,
}

/// The pairs that strict sampling rejects, in addition to self-loops.
pub struct ForbiddenPairs {
    pub edges: EdgeSearch,
    /// The relation to search for `src -> dst`, then up to two to search for `dst -> src`.
    pub relations: [usize; 3],
    /// Keys from `pack_pair`. Both orders of a pair are looked up.
    pub positive_pairs: IdHashSet,
}

/// Returns the hash set key of a pair of global node IDs.
#[inline(always)]
pub fn pack_pair(src: usize, dst: usize) -> i64 {
    (src << 32 | dst) as i64
}

impl NegativeParams {
    pub fn copy_to(&self, executor: &Executor, device: Device) -> Result<Self> {
        Ok(Self {
            sources: transfer::move_ids_to_device(executor, &self.sources, device)?,
            destination_range: self.destination_range.clone(),
            candidates: self.candidates.copy_to(executor, device)?,
            ..*self
        })
    }
}

impl CandidateNodes {
    pub fn copy_to(&self, executor: &Executor, device: Device) -> Result<Self> {
        let copy_ids = |ids: &Option<IndexArray>| {
            ids.as_ref().map(|ids| transfer::move_ids_to_device(executor, ids, device)).transpose()
        };
        Ok(Self {
            sorted_nodes: copy_ids(&self.sorted_nodes)?,
            counts: copy_ids(&self.counts)?,
            weight_sums: copy_ids(&self.weight_sums)?,
        })
    }
}

impl EdgeSearch {
    /// `executor` runs on the graph's device.
    pub fn new(executor: &Executor, graph: &Graph) -> Result<Self> {
        Ok(Self {
            indptr: graph.csc.indptr.clone(),
            sorted_sources: graph.get_sorted_sources(executor)?.clone(),
            segments: graph.edge_attributes.segments.clone(),
        })
    }
}

impl ForbiddenPairs {
    pub fn copy_to(&self, executor: &Executor, device: Device) -> Result<Self> {
        let copy_ids = |ids: &IndexArray| transfer::move_ids_to_device(executor, ids, device);
        let segments = self.edges.segments.as_ref().map(|segments| {
            segments.map_arrays(|array| transfer::move_to_device(executor, array, device))
        });
        Ok(Self {
            edges: EdgeSearch {
                segments: segments.transpose()?,
                indptr: copy_ids(&self.edges.indptr)?,
                sorted_sources: copy_ids(&self.edges.sorted_sources)?,
            },
            relations: self.relations,
            positive_pairs: IdHashSet::new(copy_ids(self.positive_pairs.get_words())?),
        })
    }
}
