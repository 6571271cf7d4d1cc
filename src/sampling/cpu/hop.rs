//! Samples one hop in parallel, without relabeling it.

use super::hop_sampler::{EDGES_PER_TASK, HopSampler};
use crate::base::Result;
use crate::parallel::{self, DisjointSlice};
use crate::sampling::context::SamplingContext;
use crate::sampling::params::{Frontier, SampledHop, SourceFetch};
use crate::tensor::{IndexArrayMut, with_ids};

pub fn sample_edges(
    context: &SamplingContext,
    frontier: &Frontier,
    fetch: SourceFetch,
) -> Result<SampledHop> {
    let (worker, csc) = (context.get_worker(), &context.csc);
    let sampler = HopSampler::new(context, frontier)?;
    let (chunks, edge_count) = (sampler.split_edges(EDGES_PER_TASK), sampler.count_edges());
    let fetches_sources = fetch == SourceFetch::Eager;
    let source_count = if fetches_sources { edge_count } else { 0 };
    let mut tree_ids = sampler.allocate_tree_ids(context)?;
    let mut positions = IndexArrayMut::new(worker, csc.indptr.get_index_type(), edge_count)?;
    let mut sources = IndexArrayMut::new(worker, csc.indices.get_index_type(), source_count)?;
    with_ids!(positions.as_slice_mut(), |positions| {
        with_ids!(sources.as_slice_mut(), |sources| {
            let positions = DisjointSlice::new(positions);
            let sources = fetches_sources.then(|| DisjointSlice::new(sources));
            let tree_ids = tree_ids.as_mut().map(|ids| DisjointSlice::new(ids.as_typed_mut()));
            parallel::for_each_task(chunks.count_chunks(), |chunk| {
                let edges = chunks.get_range(chunk);
                // SAFETY: chunks do not overlap, and each belongs to one task.
                let (positions, [sources, tree_ids]) = unsafe {
                    let optional_arrays = [sources.as_ref(), tree_ids.as_ref()];
                    (
                        positions.get_range_mut(edges.clone()),
                        optional_arrays.map(|ids| Some(ids?.get_range_mut(edges.clone()))),
                    )
                };
                if let Some(tree_ids) = tree_ids {
                    sampler.fill_tree_ids(edges.clone(), tree_ids);
                }
                sampler.sample_chunk(edges, positions, sources);
            });
        })
    });
    Ok(sampler.into_hop(positions, fetches_sources.then_some(sources), tree_ids))
}
