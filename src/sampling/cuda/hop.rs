//! Allocates a hop's output arrays, and enqueues the kernels that count and sample its edges.

use super::general::GeneralSampler;
use super::params::{
    DeviceFrontier, DeviceGraphView, DeviceNodeIdMap, HopArrays, HopInput, HopOutput,
};
use super::uniform::UniformSampler;
use crate::base::Result;
use crate::execution::{DeferredCount, StreamScope};
use crate::sampling::context::SamplingContext;
use crate::sampling::limits::check_item_count;
use crate::sampling::params::{Frontier, SampledHop, SourceFetch};
use crate::tensor::{DeviceIndexArray, IndexArrayMut};

/// Whether to allocate `max_count` items, instead of synchronizing to get the exact count.
pub fn can_allocate_worst_case(max_count: usize, estimated_count: usize) -> bool {
    max_count <= (8 * estimated_count.min(1 << 21)).max(1 << 16)
}

struct EdgeCountBounds {
    max_count: usize,
    /// The count if every row had the graph's mean degree.
    estimated_count: usize,
}

fn compute_edge_count_bounds(context: &SamplingContext, frontier: &Frontier) -> EdgeCountBounds {
    let (graph, max_row_count) = (context.graph, frontier.row_count.get_upper_bound());
    let (mut max_count, mut estimated_count) = (0_usize, 0_usize);
    let mut has_distinct_edges = frontier.has_distinct_rows;
    for (index, segment) in frontier.segments.iter().enumerate() {
        let (row_count, rule) =
            (frontier.get_segment_rows(index, max_row_count).len(), segment.rule);
        let mean_row_length = rule.count_samples(graph.get_mean_degree() as u32);
        max_count = max_count.saturating_add(row_count * rule.get_max_row_length(graph));
        estimated_count = estimated_count.saturating_add(row_count * mean_row_length);
        has_distinct_edges &= !rule.has_replacement();
    }
    if has_distinct_edges {
        max_count = max_count.min(context.csc.count_edges());
    }
    EdgeCountBounds { max_count, estimated_count }
}

/// The kernels that sample a hop.
#[expect(clippy::large_enum_variant, reason = "one value on the stack for each hop")]
enum HopKernels<'a> {
    Uniform(UniformSampler<'a>),
    General(GeneralSampler<'a>),
}

/// Samples one hop without relabeling it.
pub fn sample_edges(
    context: &SamplingContext,
    stream: &StreamScope,
    frontier: &Frontier,
    fetch: SourceFetch,
) -> Result<SampledHop> {
    // SAFETY: the default map has no slots.
    unsafe { sample_and_insert(context, stream, frontier, fetch, &mut |_| Ok(Default::default())) }
}

/// Samples one hop, and inserts its sources into the map that `prepare_id_map(max_edge_count)`
/// returns.
///
/// # Safety
///
/// That map must have no slots, or point to GPU memory that can take `max_edge_count` sources and
/// stays allocated until the kernels are enqueued.
pub unsafe fn sample_and_insert(
    context: &SamplingContext,
    stream: &StreamScope,
    frontier: &Frontier,
    fetch: SourceFetch,
    prepare_id_map: &mut dyn FnMut(usize) -> Result<DeviceNodeIdMap>,
) -> Result<SampledHop> {
    let (executor, csc) = (context.executor, &context.csc);
    let bounds = compute_edge_count_bounds(context, frontier);
    let needs_exact_count = !can_allocate_worst_case(bounds.max_count, bounds.estimated_count);
    let max_row_count = if needs_exact_count {
        executor.resolve_count(frontier.row_count)?
    } else {
        frontier.row_count.get_upper_bound()
    };
    let input = &HopInput {
        context,
        stream,
        frontier,
        device_graph: DeviceGraphView::new(context, stream, frontier, fetch)?,
        device_frontier: DeviceFrontier::new(stream, frontier)?,
        max_row_count,
    };
    let indptr = IndexArrayMut::new(executor, csc.indptr.get_index_type(), max_row_count + 1)?;
    let scalar = stream.allocate_scalar()?;
    let mut kernels = if context.is_uniform {
        HopKernels::Uniform(UniformSampler::new(input))
    } else {
        HopKernels::General(GeneralSampler::new(input)?)
    };
    let is_count_fused = !needs_exact_count
        && match &kernels {
            HopKernels::Uniform(sampler) => sampler.has_fused_count(),
            HopKernels::General(sampler) => sampler.has_fused_count(),
        };
    match &mut kernels {
        _ if is_count_fused => {}
        HopKernels::Uniform(sampler) => sampler.launch_count(&indptr, scalar)?,
        HopKernels::General(sampler) => sampler.launch_count(&indptr, scalar)?,
    }
    let edge_count = if needs_exact_count {
        let exact_count = stream.wait_for_scalar(scalar)?;
        check_item_count("edges in a hop", exact_count)?;
        DeferredCount::Known(exact_count)
    } else {
        DeferredCount::Pending { scalar, upper_bound: bounds.max_count }
    };

    let capacity = edge_count.get_upper_bound();
    let positions = IndexArrayMut::new(executor, csc.indptr.get_index_type(), capacity)?;
    let allocate_ids = || IndexArrayMut::new(executor, csc.indices.get_index_type(), capacity);
    let sources = (fetch == SourceFetch::Eager).then(allocate_ids).transpose()?;
    let tree_ids = frontier.trees.is_some().then(allocate_ids).transpose()?;
    let to_kernel_output = |ids: Option<&IndexArrayMut>| {
        ids.map_or(DeviceIndexArray::NULL, IndexArrayMut::to_kernel_output)
    };
    let output = HopOutput {
        arrays: HopArrays {
            indptr: indptr.to_kernel_output(),
            positions: positions.to_kernel_output(),
            sources: to_kernel_output(sources.as_ref()),
        },
        tree_ids: to_kernel_output(tree_ids.as_ref()),
        id_map: prepare_id_map(capacity)?,
    };
    // SAFETY: `indptr` has `max_row_count + 1` elements, and is counted above unless the sampling
    // kernel counts. The other arrays have `capacity` elements, and the caller guarantees the map.
    unsafe {
        match &kernels {
            HopKernels::Uniform(sampler) => sampler.launch_sampling(output, edge_count),
            HopKernels::General(sampler) if is_count_fused => sampler.launch_fused(output, scalar),
            HopKernels::General(sampler) => sampler.launch_sampling(output, capacity),
        }
    }?;
    Ok(SampledHop {
        indptr: indptr.freeze(),
        positions: positions.freeze(),
        sources: sources.map(IndexArrayMut::freeze),
        tree_ids: tree_ids.map(IndexArrayMut::freeze),
        edge_count,
    })
}
