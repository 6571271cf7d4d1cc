//! Launches the kernels for uniform sampling of a homogeneous graph without timestamps.

use super::params::{HopInput, HopOutput, SMALL_HOP_BLOCK_COUNT};
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, TILE_SIZE, kernels, launch};
use crate::execution::{DeferredCount, ScalarResult};
use crate::sampling::rule::{MAX_FLOYD_FANOUT, SamplingRule};
use crate::tensor::IndexArrayMut;

kernels!(uniform: count_edges, sample_small_fanout, sample_large_fanout);

/// Samples a hop that has one segment.
pub struct UniformSampler<'a> {
    input: &'a HopInput<'a>,
    rule: SamplingRule,
    /// At least 1.
    max_row_length: usize,
}

impl<'a> UniformSampler<'a> {
    pub fn new(input: &'a HopInput) -> Self {
        let rule = input.frontier.segments[0].rule;
        Self { input, rule, max_row_length: rule.get_max_row_length(input.context.graph).max(1) }
    }

    /// Whether `launch_sampling` computes `indptr` and the edge count without `launch_count`.
    pub fn has_fused_count(&self) -> bool {
        self.max_row_length <= MAX_FLOYD_FANOUT
    }

    /// Enqueues the kernel that fills `indptr` and writes the total to `edge_count`.
    pub fn launch_count(&self, indptr: &IndexArrayMut, edge_count: ScalarResult) -> Result {
        let HopInput { stream, device_graph, ref device_frontier, max_row_count, .. } = *self.input;
        assert!(indptr.len() > max_row_count);
        let grid_size = max_row_count.div_ceil(BLOCK_SIZE).max(1);
        let scan_state = stream.allocate_scan_state(grid_size)?;
        // SAFETY: `stream` retains the inputs, and `indptr` has an offset for each row and the
        // total.
        unsafe {
            launch!(
                stream,
                count_edges[grid_size](
                    device_graph,
                    *device_frontier,
                    self.rule,
                    indptr.to_kernel_output(),
                    scan_state,
                    edge_count
                )
            )
        }
    }

    /// Enqueues the kernel that samples the edges. With `has_fused_count`, it also writes a pending
    /// `edge_count`.
    ///
    /// # Safety
    ///
    /// `output` must have capacity for `max_row_count` rows and for the upper bound of
    /// `edge_count`. Without `has_fused_count`, `launch_count` must have been called for its
    /// `indptr`.
    pub unsafe fn launch_sampling(&self, output: HopOutput, edge_count: DeferredCount) -> Result {
        let HopInput { stream, device_graph, ref device_frontier, max_row_count, .. } = *self.input;
        let Self { rule, max_row_length, .. } = *self;
        if !self.has_fused_count() {
            let block_count = edge_count.get_upper_bound().div_ceil(BLOCK_SIZE);
            let grid_size = stream.get_gpu().limit_grid_size(block_count);
            // SAFETY: `stream` retains the inputs, and the caller guarantees `output`.
            return unsafe {
                launch!(
                    stream,
                    sample_large_fanout[grid_size](
                        device_graph,
                        *device_frontier,
                        rule,
                        edge_count.to_device_count(),
                        output.arrays,
                        output.id_map
                    )
                )
            };
        }
        let rows_per_block = (max_row_count / SMALL_HOP_BLOCK_COUNT)
            .clamp(BLOCK_SIZE / max_row_length, (TILE_SIZE / max_row_length).min(BLOCK_SIZE));
        let grid_size = max_row_count.div_ceil(rows_per_block).max(1);
        let scan_state = stream.allocate_scan_state(grid_size)?;
        let total = match edge_count {
            DeferredCount::Pending { scalar, .. } => scalar,
            // A scalar is written only once. A second write could arrive during the next call.
            DeferredCount::Known(_) => stream.allocate_scalar()?,
        };
        // SAFETY: as above. The edges of `rows_per_block` rows fit in a block's tile.
        unsafe {
            launch!(
                stream,
                sample_small_fanout[grid_size](
                    device_graph,
                    *device_frontier,
                    rule,
                    max_row_length,
                    rows_per_block,
                    output.arrays,
                    output.id_map,
                    scan_state,
                    total
                )
            )
        }
    }
}
