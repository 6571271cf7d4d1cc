//! Prefetches consecutive COO batches.
//!
//! Waking a thread takes longer than sampling a small batch. A worker therefore produces a group of
//! batches as one item of the prefetcher.

use super::batch::{BatchKey, BatchTask, CooBatch, CooLoader, PendingCooBatch};
use super::batch_list::BatchList;
use crate::base::sync::Mutex;
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Context, Executor};
use crate::loader::batch_source::BatchSource;
use crate::loader::cpu_workers::CpuWorkers;
use crate::loader::prefetch::{PollResult, PrefetchTask, Prefetcher};
use crate::loader::retained_handles::RetainedHandles;
use crate::loader::timings::LoaderStage;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A CPU worker starts no further batch of a group after this time, which also bounds the group's
/// memory. A GPU's groups have one batch.
const CPU_GROUP_DURATION: Duration = Duration::from_micros(400);
const MAX_CPU_WORKER_COUNT: usize = 4;

type ProducedBatch = Result<(PendingCooBatch, Option<RetainedHandles>)>;
/// Batches with their indices in the epoch.
type BatchGroup = Vec<(usize, ProducedBatch)>;

/// The state that the workers share with the consumer.
struct GroupProducer {
    loader: CooLoader,
    epoch: u64,
    batch_indices: Range<usize>,
    /// The items of `batch_indices`. `None` takes them from the loader's `BatchSampler`.
    batch_list: Option<BatchList>,
    /// The first batch that no worker has claimed.
    next_unclaimed: AtomicUsize,
    /// The version of each host table at the start.
    start_versions: Vec<Option<u64>>,
    /// `None` on a GPU.
    cpu_workers: Option<CpuWorkers>,
}

/// The batches that the consumer has received from the workers.
struct ReceivedBatches {
    by_index: BTreeMap<usize, ProducedBatch>,
    /// The batches that the consumer has not taken.
    unconsumed: Range<usize>,
}

/// A running iteration over consecutive batches of an epoch.
pub struct CooEpoch {
    prefetcher: Prefetcher<BatchGroup>,
    producer: Arc<GroupProducer>,
    received: Mutex<ReceivedBatches>,
}

impl GroupProducer {
    fn produce_batch(&self, task: &PrefetchTask, batch_index: usize) -> Result<PendingCooBatch> {
        let (epoch, BatchSource { batch_sampler, seed_set, .. }) =
            (self.epoch, &*self.loader.loader.source);
        let item_indices = match &self.batch_list {
            Some(list) => list.copy_batch_indices(batch_index - self.batch_indices.start)?,
            None => batch_sampler.get_batch_indices(epoch, batch_index)?.item_indices,
        };
        self.loader.prepare_batch(BatchTask {
            context: task.context,
            key: BatchKey { epoch, batch_index },
            seed_set,
            item_indices,
            start_versions: &self.start_versions,
            is_cancelled: Some(task.is_cancelled),
        })
    }

    fn produce_group(&self, task: &PrefetchTask) -> BatchGroup {
        let (start, mut group) = (Instant::now(), Vec::new());
        let is_on_cpu = self.cpu_workers.is_some();
        while (group.is_empty() || (is_on_cpu && start.elapsed() < CPU_GROUP_DURATION))
            && let batch_index = self.next_unclaimed.fetch_add(1, Relaxed)
            && batch_index < self.batch_indices.end
        {
            let produce_batch = || self.produce_batch(task, batch_index);
            let batch = match &self.cpu_workers {
                Some(workers) => workers.run_batch(batch_index, produce_batch),
                None => produce_batch(),
            };
            let retain_handles = |pending: PendingCooBatch| {
                let arrays = (!is_on_cpu).then(|| pending.0.arrays.clone());
                (pending, arrays.and_then(|arrays| RetainedHandles::new(arrays, ())))
            };
            group.push((batch_index, batch.map(retain_handles)));
        }
        group
    }
}

impl CooEpoch {
    /// Starts the workers at the batch `first`. They produce the batches of `batch_list`, or else
    /// the rest of the epoch.
    pub fn start(
        context: &Context,
        loader: CooLoader,
        first: BatchKey,
        batch_list: Option<BatchList>,
    ) -> Result<Self> {
        let BatchSource { batch_sampler, device, .. } = *loader.loader.source;
        let prefetch_depth = loader.loader.get_prefetch_depth();
        let BatchKey { epoch, batch_index: start } = first;
        let end = (batch_list.as_ref())
            .map_or(batch_sampler.count_batches(), |list| start + list.count_batches());
        ensure!(start <= end, IndexError, "batch is {start}, but an epoch has {end} batches");
        // The caller's stream may have pending writes to the tables.
        Executor::for_device(context, device)?.synchronize()?;
        let producer = Arc::new(GroupProducer {
            start_versions: loader.loader.tables.poll_versions(),
            loader,
            epoch,
            batch_indices: start..end,
            batch_list,
            next_unclaimed: start.into(),
            cpu_workers: (device == Device::Cpu)
                .then(|| CpuWorkers::new(&(start..end), MAX_CPU_WORKER_COUNT.min(prefetch_depth))),
        });
        let shared_producer = producer.clone();
        let produce_group = move |task: PrefetchTask| Ok(shared_producer.produce_group(&task));
        let worker_count = producer
            .cpu_workers
            .as_ref()
            .map_or(producer.loader.loader.count_gpu_workers(), |workers| workers.count);
        // There are at most as many groups as batches.
        let prefetcher = Prefetcher::new(device, start..end, prefetch_depth);
        prefetcher.add_workers(worker_count, produce_group)?;
        let received = ReceivedBatches { by_index: BTreeMap::new(), unconsumed: start..end };
        Ok(Self { prefetcher, producer, received: Mutex::new(received) })
    }

    pub fn get_device(&self) -> Device {
        self.producer.loader.loader.source.device
    }

    /// Returns the next batch, with each table's current rows. An error ends the iteration.
    ///
    /// `executor` must be on the loader's device, and have the consumer's stream.
    pub fn take_batch(
        &self,
        executor: &Executor,
        timeout: Option<Duration>,
    ) -> Result<PollResult<CooBatch>> {
        let timings = &self.producer.loader.loader.source.timings;
        timings
            .measure_stage(LoaderStage::Waiting, || self.poll_batch(executor, timeout))
            .inspect_err(|_| _ = self.stop_workers(None))
    }

    fn poll_batch(
        &self,
        executor: &Executor,
        timeout: Option<Duration>,
    ) -> Result<PollResult<CooBatch>> {
        let GroupProducer { loader, start_versions, .. } = &*self.producer;
        let ReceivedBatches { by_index, unconsumed } = &mut *self.received.lock();
        while unconsumed.start < unconsumed.end {
            if let Some(pending) = by_index.remove(&unconsumed.start) {
                unconsumed.start += 1;
                let (pending, handles) = pending?;
                self.prefetcher.release_on_worker(handles);
                executor.skip_retired_memory();
                return loader
                    .complete_batch(executor, start_versions, pending)
                    .map(PollResult::Item);
            }
            let fence = match executor.get_backend() {
                Backend::Cpu => None,
                Backend::Cuda(stream) => Some(stream.fence_earlier_calls()?),
            };
            match self.prefetcher.take_next(timeout, fence)? {
                PollResult::Item(group) => by_index.extend(group),
                PollResult::TimedOut => return Ok(PollResult::TimedOut),
                PollResult::Exhausted => break,
            }
        }
        Ok(PollResult::Exhausted)
    }

    /// See `Prefetcher::stop_workers`.
    pub fn stop_workers(&self, timeout: Option<Duration>) -> bool {
        let is_stopped = self.prefetcher.stop_workers(timeout);
        // The lock is held only by a consumer that is about to see the end of the prefetcher.
        if let Some(mut received) = self.received.try_lock() {
            received.by_index.clear();
        }
        is_stopped
    }
}
