//! Row segments: ranges of a hop's rows that share a relation, a rule and an algorithm.

use super::context::SamplingContext;
use super::request::SamplingMethod;
use super::rule::SamplingRule;
use bytemuck::NoUninit;

/// How a row with more candidate edges than its fanout selects among them.
#[repr(u64)]
#[derive(Clone, Copy, PartialEq, NoUninit)]
pub enum SamplingAlgorithm {
    /// The offsets from `SamplingRule`. This also covers rows that take all their edges, or their
    /// most recent ones.
    Uniform,
    /// Weighted sampling by searching the prefix sums of the weights for random values.
    InverseCdf,
    /// The edges with the smallest random keys. This reads the whole row.
    TopK,
}

/// Consecutive rows of a hop, up to the next segment's `first_row`. A hop of a homogeneous graph
/// has one segment.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct RowSegment {
    pub first_row: usize,
    /// The index in the frontier's nodes of the node of `first_row`.
    pub first_node: usize,
    pub relation: usize,
    /// 1 if the relation's edges have timestamps, else 0.
    is_timed: u64,
    pub algorithm: SamplingAlgorithm,
    pub rule: SamplingRule,
}

impl RowSegment {
    /// Selects the algorithm for `rule`. The segment starts at row 0 and node 0.
    pub fn new(context: &SamplingContext, relation: usize, rule: SamplingRule) -> Self {
        let is_timed = match context.graph.get_schema() {
            Some(schema) => schema.relations[relation].has_times,
            None => context.graph.edge_attributes.times.is_some(),
        };
        let takes_all_edges =
            !rule.has_replacement() && rule.get_fanout() >= context.graph.max_degree;
        let algorithm = match context.options.method {
            _ if takes_all_edges || rule.get_fanout() == 0 => SamplingAlgorithm::Uniform,
            SamplingMethod::Recent if is_timed => SamplingAlgorithm::Uniform,
            SamplingMethod::Labor => SamplingAlgorithm::TopK,
            _ if !context.options.weighted => SamplingAlgorithm::Uniform,
            _ if rule.has_replacement() || rule.uses_floyd() => SamplingAlgorithm::InverseCdf,
            _ => SamplingAlgorithm::TopK,
        };
        Self { first_row: 0, first_node: 0, relation, is_timed: is_timed.into(), algorithm, rule }
    }

    pub fn is_timed(&self) -> bool {
        self.is_timed != 0
    }

    /// Whether the samples of a row depend on each other, so that one task must compute them all.
    pub fn requires_whole_rows(&self) -> bool {
        self.algorithm == SamplingAlgorithm::TopK || self.rule.uses_floyd()
    }
}
