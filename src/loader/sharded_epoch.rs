//! Keeps the ranks' epochs on a sharded graph in step. Each batch is one session.
//!
//! Every rank either completes all batches, or ends in the same failed session. A rank that stops
//! early causes that failure, so the others get an error instead of waiting for it.

use super::batch_sampler::BatchSampler;
use super::batch_source::BatchSource;
use crate::base::sync::Mutex;
use crate::base::{Error, Result, Status, ensure, fail};
use crate::graph::{compute_array_fingerprint, compute_fingerprint, ensure_equal_on_all_ranks};
use crate::sharding::{Channel, pack_integers};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const EARLY_EXIT_MESSAGE: &str =
    "it left the epoch early, but every rank must take every batch, or all stop together";

/// Dropping it may wait for the other ranks.
pub struct ShardedEpoch {
    source: Arc<BatchSource>,
    epoch: u64,
    batch_count: usize,
    /// The sessions that the other ranks expect of this one.
    remaining_count: Mutex<usize>,
}

impl ShardedEpoch {
    /// Returns `None` unless the graph is sharded.
    pub fn new(source: &Arc<BatchSource>, epoch: u64, batch_count: usize) -> Option<Self> {
        source.sampling.graph.shard.as_ref()?;
        // A batch that was padded to outdated capacities could not be sampled again by one rank.
        if let Some(capacities) = source.capacities.get() {
            capacities.predict_in_order();
        }
        let remaining_count = Mutex::new(batch_count);
        Some(Self { source: source.clone(), epoch, batch_count, remaining_count })
    }

    fn get_channel(&self) -> &Channel {
        &self.source.sampling.graph.shard.as_ref().expect("`new` checks that").channel
    }

    /// Runs `produce_batch`, which fails once `is_cancelled` is set, as the next session.
    pub fn run_batch<T>(
        &self,
        is_cancelled: &AtomicBool,
        produce_batch: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut remaining_count = self.remaining_count.lock();
        ensure!(*remaining_count > 0, RuntimeError, "an earlier batch has failed");
        let result = self.get_channel().run_session(|| {
            if *remaining_count == self.batch_count {
                let sampler = &self.source.batch_sampler;
                let epoch = [(
                    "the epoch of set_epoch",
                    self.epoch as usize * usize::from(sampler.shuffle),
                )];
                validate_agreement(self.get_channel(), sampler, &epoch, self.batch_count)?;
            }
            produce_batch().map_err(|error| {
                if is_cancelled.load(Relaxed) { create_exit_error() } else { error }
            })
        });
        *remaining_count = if result.is_ok() { *remaining_count - 1 } else { 0 };
        result
    }
}

impl Drop for ShardedEpoch {
    fn drop(&mut self) {
        if *self.remaining_count.lock() > 0 {
            self.get_channel().abort_session(create_exit_error());
        }
    }
}

fn create_exit_error() -> Error {
    Error::new(Status::RuntimeError, EARLY_EXIT_MESSAGE)
}

/// Checks a new loader against those of the other ranks, if its graph is sharded.
pub fn validate_sharded_loader(source: &BatchSource, static_shapes: bool) -> Result {
    let Some(shard) = &source.sampling.graph.shard else { return Ok(()) };
    let sampler = &source.batch_sampler;
    let targets = source.seed_set.endpoints.iter().map(|ids| compute_array_fingerprint(Some(ids)));
    let settings = [
        (
            "when the ranks split them (distributed=True), the list of targets",
            compute_fingerprint(targets),
        ),
        ("shuffle", sampler.shuffle.into()),
        ("seed", sampler.seed as usize * usize::from(sampler.shuffle)),
    ];
    validate_agreement(&shard.channel, sampler, &settings, sampler.count_batches())?;
    // Estimating the capacities samples batches, which takes every rank.
    ensure_equal_on_all_ranks(&shard.channel, &[("static_shapes", static_shapes.into())])
}

/// Fails unless every rank has `batch_count` batches to go. If the ranks split the targets among
/// them, `settings` must be equal too, or some targets would be skipped.
fn validate_agreement(
    channel: &Channel,
    sampler: &BatchSampler,
    settings: &[(&str, usize)],
    batch_count: usize,
) -> Result {
    channel.serve_until_finished()?;
    let splits_targets = usize::from(sampler.world_size as usize == channel.position.world_size);
    let settings = settings.iter().map(|&(name, value)| (name, value * splits_targets));
    ensure_equal_on_all_ranks(
        channel,
        &[("distributed", splits_targets)].into_iter().chain(settings).collect::<Vec<_>>(),
    )?;
    let counts = channel.gather_all(pack_integers([batch_count])?)?;
    let counts: Vec<_> = counts.iter().map(|count| count.get_value(0)).collect();
    if let Some(rank) = counts.iter().position(|&count| count != counts[0]) {
        fail!(
            ValueError,
            "the epoch has {} batches on rank 0, but {} on rank {rank}; give every rank all the targets with distributed=True, or equally many batches",
            counts[0],
            counts[rank]
        );
    }
    Ok(())
}
