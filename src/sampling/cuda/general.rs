//! Launches the kernels for weighted, temporal, LABOR and heterogeneous sampling. The number of
//! launches in a hop does not depend on the number of relations.

use super::params::{
    DeviceEdgeRange, DeviceGraphView, DeviceNodeIdMap, HopArrays, HopInput, HopOutput,
    SMALL_HOP_BLOCK_COUNT,
};
use crate::base::{ConstAddress, Result};
use crate::cuda::{BLOCK_SIZE, TILE_SIZE, WARP_SIZE, kernels, launch};
use crate::execution::{DeviceCount, InlineList, ScalarResult};
use crate::graph::{DeviceRelationSegments, RelationSegments};
use crate::memory::PooledBlock;
use crate::sampling::request::SamplingMethod;
use crate::sampling::rule::MAX_FLOYD_FANOUT;
use crate::sampling::segment::{RowSegment, SamplingAlgorithm};
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut};

kernels!(
    general: find_edge_ranges, sample_rows_uniform, sample_rows_inverse_cdf,
    sample_independent_edges, sample_rows_top_k, count_and_sample_uniform
);

/// The size of the kernels' struct for the candidate edges of one row.
const EDGE_RANGE_BYTES: usize = 32;
/// The capacity of the shared memory in which a block collects the samples of its rows.
const MAX_SAMPLES_PER_BLOCK: usize = 2 * TILE_SIZE;
/// The top-k kernel reads whole rows, so its rows are spread over about this many blocks.
const TOP_K_BLOCK_COUNT: usize = 4096;

/// Prefix sums of a per-edge value. They lay a range's edges out as consecutive intervals, and a
/// point is an integer in one of those intervals.
#[repr(C)]
struct DevicePrefixSums {
    all_edges: DeviceIndexArray,
    /// Over `GraphView::excluded_positions`.
    excluded_edges: ConstAddress<u64>,
}

/// What determines the candidate edges of each row. `cpu::CandidateEdges` is the CPU equivalent.
#[repr(C)]
pub(super) struct DeviceCandidateEdges {
    graph: DeviceGraphView,
    max_degree: usize,
    /// The relation segments of a heterogeneous graph.
    relation_segments: DeviceRelationSegments,
    /// The edge weights. Null unless the sample is weighted.
    weight_sums: DevicePrefixSums,
    /// The counts of positive weights. Also null if no weight is zero.
    positive_counts: DevicePrefixSums,
    /// Absent unless the sample has seed times.
    times: DeviceIndexArray,
    /// The tree of each frontier node. Null unless the sample is temporal.
    trees: DeviceIndexArray,
    /// The time cutoff of each tree.
    seed_times: DeviceIndexArray,
    /// 0 if there is no time window.
    window: i64,
    /// 1 for `SamplingMethod::Recent`, else 0.
    is_recent: u64,
    /// The graph's `indices` for LABOR, else null.
    labor_sources: DeviceIndexArray,
    labor_key: u64,
    /// Present if the rows are sparse: the index from which each row derives its random key. The
    /// frontier then has indices into `relation_segments.edge_offsets` in place of nodes.
    row_ids: DeviceIndexArray,
}

/// The rows that the sampling kernels read, and the arrays that they fill.
#[repr(C)]
struct DeviceSampleOutput {
    /// The row count.
    row_count: DeviceCount,
    /// From `find_edge_ranges`. Uninitialized for a row without samples.
    ranges: ConstAddress<DeviceEdgeRange>,
    hop: HopArrays,
    /// Of each sampled edge; may be absent.
    trees: DeviceIndexArray,
    id_map: DeviceNodeIdMap,
}

/// Each kernel is launched over all rows, and skips the segments that belong to another one.
#[derive(Clone, Copy, PartialEq)]
enum SamplingKernel {
    Uniform,
    InverseCdf,
    /// One thread for each edge, for samples that do not depend on each other.
    IndependentEdges,
    TopK,
}

impl SamplingKernel {
    const ALL: [Self; 4] = [Self::Uniform, Self::InverseCdf, Self::IndependentEdges, Self::TopK];

    fn for_segment(segment: &RowSegment, max_row_length: usize) -> Self {
        match segment.algorithm {
            SamplingAlgorithm::Uniform if max_row_length <= MAX_FLOYD_FANOUT => Self::Uniform,
            SamplingAlgorithm::InverseCdf if !segment.rule.has_replacement() => Self::InverseCdf,
            SamplingAlgorithm::TopK => Self::TopK,
            _ => Self::IndependentEdges,
        }
    }
}

impl DeviceCandidateEdges {
    fn new(input: &HopInput) -> Result<Self> {
        let HopInput { context, stream, frontier, .. } = *input;
        let (attributes, method) = (&context.attributes, context.options.method);
        let to_input = |ids: Option<&IndexArray>| IndexArray::to_optional_kernel_input(ids, stream);
        let to_prefix_sums = |all: &Option<IndexArray>, excluded: &Option<IndexArray>| {
            let all = to_input(all.as_ref())?;
            let excluded = excluded.as_ref().map_or(Ok(0), |sums| sums.retain_for_read(stream));
            excluded.map(|excluded_edges| DevicePrefixSums { all_edges: all, excluded_edges })
        };
        let (excluded, trees) =
            (frontier.excluded.get_weight_sums(context)?, frontier.trees.as_ref());
        Ok(Self {
            graph: input.device_graph,
            max_degree: context.graph.max_degree,
            relation_segments: RelationSegments::to_kernel_arg(
                attributes.segments.as_ref(),
                stream,
            )?,
            weight_sums: to_prefix_sums(
                &attributes.weight_prefix_sums,
                &excluded.weight_prefix_sums,
            )?,
            positive_counts: to_prefix_sums(
                &attributes.positive_weight_counts,
                &excluded.positive_weight_counts,
            )?,
            times: to_input(attributes.times.as_ref())?,
            trees: to_input(trees.map(|trees| trees.tree_ids))?,
            seed_times: to_input(trees.map(|trees| trees.times))?,
            window: context.options.window.unwrap_or(0),
            is_recent: (method == SamplingMethod::Recent).into(),
            labor_sources: to_input(
                (method == SamplingMethod::Labor).then_some(&context.csc.indices),
            )?,
            labor_key: frontier.labor_key,
            row_ids: to_input(frontier.row_ids)?,
        })
    }
}

/// Samples a hop with any number of segments, in a counting pass and a sampling pass.
pub struct GeneralSampler<'a> {
    input: &'a HopInput<'a>,
    pub(super) candidates: DeviceCandidateEdges,
    segments: InlineList,
    /// Owns the part of `segments` that does not fit in the kernel parameters.
    _segment_storage: Option<PooledBlock>,
    /// The candidate edges of each row, which the counting pass writes for the sampling pass.
    edge_ranges: Option<PooledBlock>,
}

impl<'a> GeneralSampler<'a> {
    pub fn new(input: &'a HopInput) -> Result<Self> {
        let candidates = DeviceCandidateEdges::new(input)?;
        let (segments, _segment_storage) = InlineList::new(input.stream, input.frontier.segments)?;
        Ok(Self { input, candidates, segments, _segment_storage, edge_ranges: None })
    }

    /// Returns the ranges that `launch_count` writes, or null before it.
    pub(super) fn get_edge_ranges(&self) -> ConstAddress<DeviceEdgeRange> {
        self.edge_ranges.as_ref().map_or(0, PooledBlock::get_address)
    }

    /// Enqueues the kernel that finds each row's candidates, fills `indptr`, and writes the total
    /// to `edge_count`.
    pub fn launch_count(&mut self, indptr: &IndexArrayMut, edge_count: ScalarResult) -> Result {
        let HopInput { stream, ref device_frontier, max_row_count, .. } = *self.input;
        assert!(indptr.len() > max_row_count);
        self.edge_ranges = Some(stream.allocate_from_pool(max_row_count * EDGE_RANGE_BYTES)?);
        let grid_size = max_row_count.div_ceil(BLOCK_SIZE).max(1);
        let scan_state = stream.allocate_scan_state(grid_size)?;
        // SAFETY: `stream` retains the inputs. `edge_ranges` and `indptr` have an entry for each
        // row.
        unsafe {
            launch!(
                stream,
                find_edge_ranges[grid_size](
                    self.segments,
                    self.candidates,
                    *device_frontier,
                    self.get_edge_ranges(),
                    indptr.to_kernel_output(),
                    scan_state,
                    edge_count
                )
            )
        }
    }

    /// Returns the maximum row length among the segments of `kernel`, or 0 if it has none.
    fn compute_max_row_length(&self, kernel: SamplingKernel) -> usize {
        let lengths = self.input.frontier.segments.iter().filter_map(|segment| {
            let length = segment.rule.get_max_row_length(self.input.context.graph);
            (SamplingKernel::for_segment(segment, length) == kernel).then_some(length)
        });
        lengths.fold(0, usize::max)
    }

    /// Whether `launch_fused` can replace `launch_count` and `launch_sampling`.
    pub fn has_fused_count(&self) -> bool {
        SamplingKernel::ALL.into_iter().all(|kernel| {
            (self.compute_max_row_length(kernel) > 0) == (kernel == SamplingKernel::Uniform)
        })
    }

    fn choose_rows_per_block(&self, kernel: SamplingKernel, max_row_length: usize) -> usize {
        let max_row_count = self.input.max_row_count;
        match kernel {
            SamplingKernel::TopK => {
                (max_row_count / TOP_K_BLOCK_COUNT).clamp(BLOCK_SIZE / WARP_SIZE, BLOCK_SIZE)
            }
            _ => (max_row_count / SMALL_HOP_BLOCK_COUNT)
                .max(WARP_SIZE)
                .min((MAX_SAMPLES_PER_BLOCK / max_row_length).clamp(1, BLOCK_SIZE)),
        }
    }

    fn to_device_output(&self, output: HopOutput) -> DeviceSampleOutput {
        DeviceSampleOutput {
            row_count: self.input.frontier.row_count.to_device_count(),
            ranges: self.get_edge_ranges(),
            hop: output.arrays,
            trees: output.tree_ids,
            id_map: output.id_map,
        }
    }

    /// Enqueues one kernel that counts and samples the edges, and writes their total to
    /// `edge_count`.
    ///
    /// # Safety
    ///
    /// `has_fused_count` must be true. `output` must have capacity for `max_row_count` rows, and
    /// for the most edges that they can have.
    pub unsafe fn launch_fused(&self, output: HopOutput, edge_count: ScalarResult) -> Result {
        let HopInput { stream, ref device_frontier, max_row_count, .. } = *self.input;
        let max_row_length = self.compute_max_row_length(SamplingKernel::Uniform);
        let rows_per_block = self.choose_rows_per_block(SamplingKernel::Uniform, max_row_length);
        let grid_size = max_row_count.div_ceil(rows_per_block).max(1);
        let scan_state = stream.allocate_scan_state(grid_size)?;
        // SAFETY: `stream` and `self` keep the inputs allocated, and the caller guarantees
        // `output`. The samples of `rows_per_block` rows fit in a block's shared memory.
        unsafe {
            launch!(
                stream,
                count_and_sample_uniform[grid_size](
                    self.segments,
                    self.candidates,
                    *device_frontier,
                    self.to_device_output(output),
                    max_row_length,
                    rows_per_block,
                    scan_state,
                    edge_count
                )
            )
        }
    }

    /// Enqueues each sampling kernel that has a segment to process.
    ///
    /// # Safety
    ///
    /// `launch_count` must have been called for the `indptr` of `output`. Its other arrays must
    /// have `capacity` elements, which is at least the edge count.
    pub unsafe fn launch_sampling(&self, output: HopOutput, capacity: usize) -> Result {
        let HopInput { stream, max_row_count, .. } = *self.input;
        let Self { segments, candidates, .. } = self;
        let output = self.to_device_output(output);
        for kernel in SamplingKernel::ALL {
            let max_row_length @ 1.. = self.compute_max_row_length(kernel) else { continue };
            let rows_per_block = self.choose_rows_per_block(kernel, max_row_length);
            let grid_size = match kernel {
                SamplingKernel::IndependentEdges => {
                    stream.get_gpu().limit_grid_size(capacity.div_ceil(BLOCK_SIZE))
                }
                _ => max_row_count.div_ceil(rows_per_block).max(1),
            };
            // SAFETY: `stream` and `self` keep the inputs allocated, and the caller guarantees
            // `output`. The samples of `rows_per_block` rows fit in a block's shared memory.
            unsafe {
                match kernel {
                    SamplingKernel::Uniform => launch!(
                        stream,
                        sample_rows_uniform[grid_size](
                            *segments,
                            *candidates,
                            output,
                            max_row_length,
                            rows_per_block
                        )
                    ),
                    SamplingKernel::InverseCdf => launch!(
                        stream,
                        sample_rows_inverse_cdf[grid_size](
                            *segments,
                            *candidates,
                            output,
                            max_row_length,
                            rows_per_block
                        )
                    ),
                    SamplingKernel::IndependentEdges => launch!(
                        stream,
                        sample_independent_edges[grid_size](*segments, *candidates, output)
                    ),
                    SamplingKernel::TopK => launch!(
                        stream,
                        sample_rows_top_k[grid_size](
                            *segments,
                            *candidates,
                            output,
                            rows_per_block
                        )
                    ),
                }
            }?;
        }
        Ok(())
    }
}
