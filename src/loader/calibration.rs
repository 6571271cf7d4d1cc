//! Estimates the capacities of a loader with static shapes, from a sample of its batches.

use super::batch_sampler::BatchSampler;
use super::batch_source::{BatchSource, make_internal_context};
use super::padding::{BatchSizes, Capacities};
use crate::base::Result;
use crate::execution::Context;
use std::sync::atomic::AtomicBool;

const MAX_SAMPLE_COUNT: usize = 32;
/// Limits the cost for a loader with a few large batches.
const MAX_SAMPLED_EPOCH_COUNT: usize = 8;

/// Samples full batches that are evenly spaced in the first epochs.
pub fn estimate_capacities(context: &Context, source: &BatchSource) -> Result<Capacities> {
    let (context, graph) = (&make_internal_context(context, source.device), &source.sampling.graph);
    // Every rank measures the batches of rank 0, so that all ranks start with the same shapes.
    let batch_sampler = BatchSampler { rank: 0, ..source.batch_sampler };
    let batch_count = batch_sampler.count_full_batches();
    let sample_count = (batch_count * MAX_SAMPLED_EPOCH_COUNT).clamp(1, MAX_SAMPLE_COUNT);
    let (mut samples, mut target_count) = (Vec::with_capacity(sample_count), 0);
    for sample_index in 0..sample_count {
        let position = sample_index * batch_count.max(sample_count) / sample_count;
        let (epoch, batch_index) = (position / batch_count.max(1), position % batch_count.max(1));
        let item_indices = batch_sampler.get_batch_indices(epoch as u64, batch_index)?.item_indices;
        let random_seed = batch_sampler.derive_batch_seed(epoch as u64, batch_index);
        let seeds = source.seed_set.select_batch(context, graph, &item_indices, random_seed)?;
        let batch = source.sample_batch(context, &seeds, random_seed, &AtomicBool::new(false))?;
        samples.push(BatchSizes::from_batch(&batch));
        target_count = item_indices.len();
    }
    let seed_type = source.seed_set.link_policy.is_none().then(|| source.seed_set.node_types[0]);
    Ok(Capacities::estimate(graph, &samples, target_count, seed_type))
}
