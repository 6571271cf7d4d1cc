//! The inputs of the back ends.
//!
//! Random word `i` of step `s` of walk `w` is `generate_u64(generate_u64(key, w), s * WORDS_PER_STEP
//! + i)`. Word 0 decides on a restart, and attempt `a` of the step has the next three words from
//! `1 + 3 * a`: for the edge, for its acceptance, and for an immediate return. Each later round of
//! attempts adds `WORDS_PER_ROUND` to those indices.

use crate::graph::{AdjacencyList, OutEdgeWeights};
use crate::tensor::{IndexArray, IndexArrayMut};

pub const WORDS_PER_STEP: u64 = 128;
// The CUDA kernel has the same constants.
pub const ATTEMPTS_PER_ROUND: u64 = 24;
pub const WORDS_PER_ROUND: u64 = 1 << 40;
const EDGES_PER_ROUND: u64 = 64;
const MAX_ROUND_COUNT: u64 = 1 << 23;

/// Returns the rounds of rejection sampling after which a node2vec step samples from its exact
/// distribution. That costs time in proportion to `min_degree`, the smaller of its two nodes'
/// degrees, so it must become improbable as that grows.
pub fn count_rounds(min_degree: usize) -> u64 {
    (1 + min_degree as u64 / EDGES_PER_ROUND).min(MAX_ROUND_COUNT)
}

/// The edges of one relation of a metapath.
pub struct StepEdges<'a> {
    pub out_edges: &'a AdjacencyList,
    /// `None` if the weights are equal.
    pub weights: Option<&'a OutEdgeWeights>,
}

/// node2vec's factors on an edge's weight. The larger of `common` and `other` is 1.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct WalkBiases {
    /// For an edge to the previous node.
    pub back: f64,
    /// For an edge to a node that has an edge to the previous node.
    pub common: f64,
    pub other: f64,
}

/// The scalar parameters of a set of walks.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct WalkSettings {
    pub key: u64,
    /// Walk `w` starts at seed `w / walks_per_seed`.
    pub walks_per_seed: usize,
    pub step_count: usize,
    /// A step that completes the metapath returns to the seed if its word 0 is below this.
    pub restart_threshold: u64,
    /// The walk ends after such a step if the next step's word 0 is below this. With
    /// `restart_threshold`, it is 0.
    pub stop_threshold: u64,
    /// 0 to record the seed and the node after each step. 1 to record only the node after each
    /// traversal of the metapath.
    pub records_traversals: u64,
}

pub struct WalkParams<'a> {
    /// Step `s` follows `metapath[s % metapath.len()]`.
    pub metapath: Vec<StepEdges<'a>>,
    /// `Some` for node2vec, whose metapath has one relation: its in-edges, and the biases.
    pub second_order: Option<(&'a AdjacencyList, WalkBiases)>,
    /// Valid per-type IDs.
    pub seeds: IndexArray,
    pub settings: WalkSettings,
}

impl WalkParams<'_> {
    pub fn count_walks(&self) -> usize {
        self.seeds.len() * self.settings.walks_per_seed
    }

    /// Returns the number of nodes that each walk records.
    pub fn count_columns(&self) -> usize {
        match self.settings.records_traversals {
            0 => self.settings.step_count + 1,
            _ => self.settings.step_count / self.metapath.len(),
        }
    }
}

/// The sizes and the outputs of ranking each seed's visited nodes.
pub struct VisitRanking {
    /// The number of consecutive visits that belong to one seed, including those that are -1.
    pub visits_per_seed: usize,
    /// An exclusive upper bound on the visited IDs.
    pub node_count: usize,
    /// The number of outputs for each seed.
    pub column_count: usize,
    pub nodes: IndexArrayMut,
    /// int32.
    pub visit_counts: IndexArrayMut,
}
