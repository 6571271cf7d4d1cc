//! Samples the edges of one frontier on the worker's back end.

use super::context::SamplingContext;
use super::params::{Frontier, NodeList, SampledHop, SourceFetch};
use super::segment::{RowSegment, SamplingAlgorithm};
use super::{cpu, cuda};
use crate::base::{Device, Result};
use crate::execution::{Backend, DeferredCount};
use crate::features;

/// Whether the graph's `indices` are in host memory. A GPU then reads them over PCIe, which is
/// faster as a separate gather than inside the sampling kernels.
fn has_host_indices(context: &SamplingContext) -> bool {
    context.csc.indices.get_device() == Device::Cpu
}

/// Whether `Relabeler::sample_and_relabel` can process `frontier`.
pub fn can_fuse_relabeling(context: &SamplingContext, frontier: &Frontier) -> bool {
    // The CPU relabeler needs chunks of bounded size, and a top-k row cannot be split.
    let has_unbounded_chunks = |segment: &RowSegment| {
        segment.algorithm == SamplingAlgorithm::TopK && !segment.rule.uses_floyd()
    };
    match context.get_worker().get_backend() {
        Backend::Cpu => !frontier.segments.iter().any(has_unbounded_chunks),
        Backend::Cuda(_) => !has_host_indices(context),
    }
}

/// Samples one hop. Its sources, if they are fetched, are global IDs.
pub fn sample_edges(
    context: &SamplingContext,
    frontier: &Frontier,
    fetch: SourceFetch,
) -> Result<SampledHop> {
    let worker = context.get_worker();
    match worker.get_backend() {
        Backend::Cpu => cpu::sample_edges(context, frontier, fetch),
        Backend::Cuda(stream) if fetch == SourceFetch::Eager && has_host_indices(context) => {
            let hop = cuda::sample_edges(context, stream, frontier, SourceFetch::Deferred)?;
            let edge_count = worker.resolve_count(hop.edge_count)?;
            let positions = hop.positions.slice_prefix(edge_count);
            let sources = Some(features::take_ids(worker, &context.csc.indices, &positions)?);
            Ok(SampledHop { sources, edge_count: DeferredCount::Known(edge_count), ..hop })
        }
        Backend::Cuda(stream) => cuda::sample_edges(context, stream, frontier, fetch),
    }
}

/// Returns the candidate edges of `frontier` whose sources are in `list`, in the same tree. The
/// result's sources are their first indices in `list`. The frontier's rules must select every edge.
pub fn find_induced_edges(
    context: &SamplingContext,
    frontier: &Frontier,
    list: NodeList,
) -> Result<SampledHop> {
    match context.get_worker().get_backend() {
        Backend::Cpu => cpu::find_induced_edges(context, frontier, list),
        Backend::Cuda(stream) => cuda::find_induced_edges(context, stream, frontier, list),
    }
}
