//! One iteration over a loader's batches.

use super::batch_loader::{GatheredBatch, LoadedBatch, Loader, SampledBatch};
use super::batch_source::BatchSource;
use super::cpu_workers::{CpuWorkers, choose_prefetch_depth, should_divide_threads};
use super::padding::{PaddedBatch, pad_labels};
use super::prefetch::{PollResult, PrefetchTask, Prefetcher};
use super::retained_handles::RetainedHandles;
use super::sharded_epoch::ShardedEpoch;
use super::tables::{PendingRows, SampleWindow};
use super::timings::LoaderStage;
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Context, Executor};
use crate::tensor::Tensor;
use once_cell::sync::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// The first batch of an iteration, as the caller specified it.
pub struct EpochPosition {
    pub epoch: i64,
    pub batch_index: i64,
}

/// Converts a batch, with its padded arrays if it has static shapes, to the consumer's form.
type ConvertBatch<T> =
    fn(&Loader, LoadedBatch, Option<&PaddedBatch>) -> Result<(T, Option<RetainedHandles>)>;

/// A batch that waits for the consumer.
struct PrefetchedBatch<T> {
    batch_index: usize,
    converted: T,
    handles: Option<RetainedHandles>,
    padded: Option<PaddedBatch>,
    rows: Vec<PendingRows>,
}

/// Produces any batch of one epoch.
struct BatchProducer<T> {
    loader: Arc<Loader>,
    epoch: u64,
    /// The version of each host table when the epoch started.
    start_versions: Vec<Option<u64>>,
    window: SampleWindow<SampledBatch>,
    convert_batch: ConvertBatch<T>,
    /// The estimated size of the largest batch that has been produced.
    max_batch_bytes: AtomicUsize,
    /// Set once a CPU epoch has several workers. Until then, its one worker uses every thread.
    cpu_workers: OnceCell<CpuWorkers>,
}

impl<T> BatchProducer<T> {
    fn produce_batch(&self, task: PrefetchTask) -> Result<PrefetchedBatch<T>> {
        let batch_index = task.item_index;
        let GatheredBatch { loaded, padded, rows } =
            self.loader.load_batch(task, self.epoch, &self.start_versions, &self.window)?;
        let row_bytes: usize = rows.iter().map(PendingRows::get_size_bytes).sum();
        self.max_batch_bytes.fetch_max(loaded.estimate_size_bytes() + row_bytes, Relaxed);
        let (converted, handles) = (self.convert_batch)(&self.loader, loaded, padded.as_ref())?;
        Ok(PrefetchedBatch { batch_index, converted, handles, padded, rows })
    }

    /// `produce_batch` on a worker's thread.
    fn prefetch_batch(&self, task: PrefetchTask) -> Result<PrefetchedBatch<T>> {
        let batch = match self.cpu_workers.get() {
            Some(workers) => workers.run_batch(task.item_index, || self.produce_batch(task)),
            None => self.produce_batch(task),
        }?;
        self.loader.source.timings.increment_batch_count();
        Ok(batch)
    }

    /// Completes `batch` on the consumer's stream, which `context` and `executor` have.
    fn deliver_batch(
        &self,
        context: &Context,
        executor: &Executor,
        mut batch: PrefetchedBatch<T>,
    ) -> Result<(T, Vec<Tensor>)> {
        let Loader { source, tables } = &*self.loader;
        if let Some((capacities, padded)) = source.capacities.get().zip(batch.padded.as_ref())
            && capacities.reserve(&padded.sizes) != padded.capacities
        {
            // An earlier batch grew the capacities after this one was padded.
            let (item_index, is_cancelled) = (batch.batch_index, &AtomicBool::new(false));
            batch = self.produce_batch(PrefetchTask { context, item_index, is_cancelled })?;
        }
        let mut rows = tables.resolve_rows(executor, &self.start_versions, batch.rows)?;
        if let Some((padded, labels)) = batch.padded.zip(tables.labels) {
            rows[labels] = pad_labels(executor, &rows[labels], padded.target_count)?;
        }
        Ok((batch.converted, rows))
    }
}

/// A running epoch. `T` is the result of the `convert_batch` function of `Epoch::start`.
pub struct Epoch<T> {
    prefetcher: Prefetcher<PrefetchedBatch<T>>,
    producer: Arc<BatchProducer<T>>,
    /// Whether `add_cpu_workers` may still add workers.
    can_add_workers: AtomicBool,
}

impl<T: Send + 'static> Epoch<T> {
    /// Starts the workers at `position`. They also apply `convert_batch` to each batch.
    pub fn start(
        context: &Context,
        loader: Arc<Loader>,
        EpochPosition { epoch, batch_index }: EpochPosition,
        convert_batch: ConvertBatch<T>,
    ) -> Result<Self> {
        let BatchSource { batch_sampler, device, .. } = *loader.source;
        let prefetch_depth = loader.get_prefetch_depth();
        let batch_count = batch_sampler.count_batches();
        ensure!(epoch >= 0, ValueError, "epoch is {epoch}; it must not be negative");
        ensure!(
            batch_index as usize <= batch_count,
            IndexError,
            "batch is {batch_index}, but an epoch has {batch_count} batches"
        );
        // The caller's stream may have pending writes to the tables.
        Executor::for_device(context, device)?.synchronize()?;
        let (epoch, start_versions) = (epoch as u64, loader.tables.poll_versions());
        let batch_indices = batch_index as usize..batch_count;
        let window = SampleWindow::new(&loader.tables, device, batch_indices.clone());
        let sharded_epoch = ShardedEpoch::new(&loader.source, epoch, batch_indices.len());
        let is_sharded = sharded_epoch.is_some();
        let worker_count =
            if is_sharded || device == Device::Cpu { 1 } else { loader.count_gpu_workers() };
        let producer = Arc::new(BatchProducer {
            loader,
            epoch,
            start_versions,
            window,
            convert_batch,
            max_batch_bytes: 0.into(),
            cpu_workers: OnceCell::new(),
        });
        let (prefetcher, shared_producer) =
            (Prefetcher::new(device, batch_indices, prefetch_depth), producer.clone());
        prefetcher.add_workers(worker_count, move |task| match &sharded_epoch {
            Some(epoch) => {
                epoch.run_batch(task.is_cancelled, || shared_producer.prefetch_batch(task))
            }
            None => shared_producer.prefetch_batch(task),
        })?;
        Ok(Self { prefetcher, producer, can_add_workers: (!is_sharded).into() })
    }

    /// Divides the threads among several workers the first time that the consumer would wait, other
    /// than for the first batch. That raises the throughput, at the cost of latency and memory.
    fn add_cpu_workers(&self) -> Result {
        let batch_bytes = self.producer.max_batch_bytes.load(Relaxed);
        if batch_bytes == 0 || !self.can_add_workers.load(Relaxed) {
            return Ok(());
        }
        let Some(unclaimed) = self.prefetcher.get_unclaimed_if_behind()? else { return Ok(()) };
        if !self.can_add_workers.swap(false, Relaxed)
            || !should_divide_threads(unclaimed.len(), batch_bytes)
        {
            return Ok(());
        }
        let BatchSource { mut prefetch_depth, can_increase_depth, .. } = *self.get_loader().source;
        if can_increase_depth {
            prefetch_depth = prefetch_depth.max(choose_prefetch_depth(batch_bytes));
        }
        let workers =
            self.producer.cpu_workers.get_or_init(|| CpuWorkers::new(&unclaimed, prefetch_depth));
        self.prefetcher.increase_depth(prefetch_depth);
        let producer = self.producer.clone();
        self.prefetcher.add_workers(workers.count - 1, move |task| producer.prefetch_batch(task))
    }

    pub fn get_loader(&self) -> &Loader {
        &self.producer.loader
    }

    /// Returns the next batch, with each table's current rows. An error ends the epoch.
    ///
    /// `context` and `executor` must be on the loader's device, and have the consumer's stream.
    pub fn take_batch(
        &self,
        context: &Context,
        executor: &Executor,
        timeout: Option<Duration>,
    ) -> Result<PollResult<(T, Vec<Tensor>)>> {
        let source = &self.get_loader().source;
        let poll = || {
            let fence = match executor.get_backend() {
                Backend::Cpu => self.add_cpu_workers().map(|()| None)?,
                Backend::Cuda(stream) => Some(stream.fence_earlier_calls()?),
            };
            Ok(match self.prefetcher.take_next(timeout, fence)? {
                PollResult::Item(mut batch) => {
                    self.prefetcher.release_on_worker(batch.handles.take());
                    executor.skip_retired_memory();
                    PollResult::Item(self.producer.deliver_batch(context, executor, batch)?)
                }
                PollResult::TimedOut => PollResult::TimedOut,
                PollResult::Exhausted => PollResult::Exhausted,
            })
        };
        source
            .timings
            .measure_stage(LoaderStage::Waiting, poll)
            .inspect_err(|_| _ = self.stop_workers(None))
    }

    /// Applies `inspect` to the batch at `batch_index`, without its rows. See `Prefetcher::peek_item`.
    pub fn peek_batch<R>(
        &self,
        batch_index: usize,
        timeout: Option<Duration>,
        inspect: impl FnOnce(&T) -> R,
    ) -> Result<PollResult<R>> {
        self.prefetcher.peek_item(batch_index, timeout, |batch| inspect(&batch.converted))
    }

    /// See `Prefetcher::stop_workers`.
    pub fn stop_workers(&self, timeout: Option<Duration>) -> bool {
        self.prefetcher.stop_workers(timeout)
    }
}
