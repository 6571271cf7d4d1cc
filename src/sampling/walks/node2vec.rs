//! One node's out-edges as a distribution on the CPU, and node2vec's exact step within it.

use super::params::{StepEdges, WalkBiases};
use crate::graph::get_guide_bucket;
use std::ops::{ControlFlow, Range};

/// Returns `floor(word * bound / 2^64)`.
#[inline(always)]
pub fn scale_word(word: u64, bound: u64) -> u64 {
    ((u128::from(word) * u128::from(bound)) >> 64) as u64
}

/// Maps `word` to `0.0..1.0`.
#[inline(always)]
pub fn to_unit_interval(word: u64) -> f64 {
    (word >> 11) as i64 as f64 * (1.0 / (1_u64 << 53) as f64)
}

/// Returns the first index in `range` whose node is at least `node`.
#[inline(always)]
fn find_lower_bound(nodes: &[u32], range: Range<usize>, node: u32) -> usize {
    range.start + nodes[range].partition_point(|&other| other < node)
}

/// Returns the positions of `node` within `range`. Node IDs are below `u32::MAX`.
#[inline(always)]
pub fn find_equal_range(nodes: &[u32], range: Range<usize>, node: u32) -> Range<usize> {
    let start = find_lower_bound(nodes, range.clone(), node);
    match nodes[start..range.end] {
        [_, second, ..] if second == node => {
            start..find_lower_bound(nodes, start..range.end, node + 1)
        }
        [first, ..] if first == node => start..start + 1,
        _ => start..start,
    }
}

/// The arrays of a `StepEdges`. A row's edges are consecutive intervals with the lengths of their
/// weights, and a *point* is an integer in one of them, counted from the row's start.
#[derive(Clone, Copy)]
pub struct EdgeIntervals<'a> {
    pub destinations: &'a [u32],
    /// The prefix sums and the guides of `OutEdgeWeights`. `None` if every weight is 1.
    pub weights: Option<(&'a [i64], &'a [u32])>,
}

impl<'a> EdgeIntervals<'a> {
    pub fn new(edges: &StepEdges<'a>) -> Self {
        Self {
            destinations: edges.out_edges.get_host_nodes(),
            weights: edges.weights.map(|weights| {
                (
                    weights.prefix_sums.as_typed(),
                    bytemuck::cast_slice(weights.guides.as_typed::<i32>()),
                )
            }),
        }
    }

    #[inline(always)]
    pub fn sum_weights(self, positions: Range<usize>) -> u64 {
        match self.weights {
            None => (positions.end - positions.start) as u64,
            Some((sums, _)) => sums[positions.end].wrapping_sub(sums[positions.start]) as u64,
        }
    }

    /// Returns the position of the edge of `row` that contains `point`.
    #[inline(always)]
    pub fn find_position(self, row: Range<usize>, point: u64) -> usize {
        let Some((sums, guides)) = self.weights else { return row.start + point as usize };
        let (guides, bucket) = (&guides[row.clone()], get_guide_bucket(point, row.len()));
        let first = row.start + guides[bucket] as usize;
        let last =
            guides.get(bucket + 1).map_or(row.end - 1, |&offset| row.start + offset as usize);
        let base = sums[row.start];
        first
            + sums[first + 1..last + 1]
                .partition_point(|sum| sum.wrapping_sub(base) as u64 <= point)
    }

    /// Calls `visit` with the positions in `row` of each node of `sources` other than `previous`, in
    /// ascending order. Its cost follows the shorter of the two lists.
    fn visit_common_nodes(
        self,
        Range { mut start, end }: Range<usize>,
        mut sources: &[u32],
        previous: u32,
        mut visit: impl FnMut(Range<usize>) -> ControlFlow<()>,
    ) {
        while start < end {
            let node = self.destinations[start];
            sources = &sources[find_lower_bound(sources, 0..sources.len(), node)..];
            let Some(&source) = sources.first() else { return };
            let positions = find_equal_range(self.destinations, start..end, source);
            start = positions.end;
            if !positions.is_empty() && source != previous && visit(positions).is_break() {
                return;
            }
        }
    }

    /// Samples the next node without rejection. `row` has a positive total weight, `sources` are the
    /// nodes with an edge to `previous`, and `words` are random.
    pub fn sample_exactly(
        self,
        row: Range<usize>,
        sources: &[u32],
        previous: u32,
        biases: WalkBiases,
        [class_word, edge_word]: [u64; 2],
    ) -> u32 {
        let back_edges = find_equal_range(self.destinations, row.clone(), previous);
        let (back_weight, mut common_weight) = (self.sum_weights(back_edges.clone()), 0);
        self.visit_common_nodes(row.clone(), sources, previous, |positions| {
            common_weight += self.sum_weights(positions);
            ControlFlow::Continue(())
        });
        let other_weight = self.sum_weights(row.clone()) - back_weight - common_weight;
        let back_end = back_weight as f64 * biases.back;
        let common_end = back_end + common_weight as f64 * biases.common;
        let total = common_end + other_weight as f64 * biases.other;
        let class_point = to_unit_interval(class_word) * total;
        if class_point < back_end || common_weight + other_weight == 0 {
            return previous;
        }
        if class_point < common_end || other_weight == 0 {
            let (mut point, mut node) = (scale_word(edge_word, common_weight), previous);
            self.visit_common_nodes(row, sources, previous, |positions| {
                node = self.destinations[positions.start];
                let Some(remainder) = point.checked_sub(self.sum_weights(positions)) else {
                    return ControlFlow::Break(());
                };
                point = remainder;
                ControlFlow::Continue(())
            });
            return node;
        }
        // Move the point past the intervals of the common nodes, and then past the edges back.
        let mut point = scale_word(edge_word, other_weight);
        self.visit_common_nodes(row.clone(), sources, previous, |positions| {
            let skipped_weight = if positions.start > back_edges.start { back_weight } else { 0 };
            if self.sum_weights(row.start..positions.start) - skipped_weight > point {
                return ControlFlow::Break(());
            }
            point += self.sum_weights(positions);
            ControlFlow::Continue(())
        });
        if point >= self.sum_weights(row.start..back_edges.start) {
            point += back_weight;
        }
        self.destinations[self.find_position(row, point)]
    }
}
