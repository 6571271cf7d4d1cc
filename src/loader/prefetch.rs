//! Produces indexed items on worker threads, a bounded number ahead of a consumer that takes them
//! in index order.

use super::retained_handles::RetainedHandles;
use crate::base::sync::{Condvar, Mutex};
use crate::base::{
    Device, Result, ensure, fail, get_fork_generation, install_exit_barrier, run_unless_exiting,
};
use crate::cuda::{Event, Gpu, PooledStream};
use crate::execution::Context;
use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// No worker starts an item beyond the prefetch depth until the consumer takes another. The thread
/// that peeks at such an item may be the consumer, so its wait has this limit.
const MAX_UNSTARTED_PEEK_TIMEOUT: Duration = Duration::from_millis(50);

/// A loop holds one item while it takes the next, so it has released all but this many.
const HELD_ITEM_COUNT: usize = 2;

/// The result of waiting for the next item.
pub enum PollResult<T> {
    Item(T),
    TimedOut,
    Exhausted,
}

/// A worker's inputs for producing one item.
pub struct PrefetchTask<'a> {
    /// On the prefetcher's device, with the worker's stream.
    pub context: &'a Context,
    pub item_index: usize,
    /// Set once the item is no longer needed.
    pub is_cancelled: &'a AtomicBool,
}

struct QueueState<T> {
    /// The item indices that no worker has started.
    unclaimed: Range<usize>,
    /// The item indices that the consumer has not taken.
    unconsumed: Range<usize>,
    completed: BTreeMap<usize, Result<T>>,
    /// The maximum number of items that are started and not taken.
    depth: usize,
    /// The workers that still hold the function which produces items. Dropping it may block.
    running_worker_count: usize,
    /// An event on the consumer's stream, recorded when it last took an item. Workers wait for it
    /// to bound memory use: the consumer's thread can run far ahead of its stream, and an item's
    /// memory is not reusable until the stream is done with it.
    fence: Option<Arc<Event>>,
    /// Of the items that the consumer has taken, oldest first.
    retained_handles: VecDeque<RetainedHandles>,
}

/// The state that the workers and the consumer share.
struct PrefetchQueue<T> {
    state: Mutex<QueueState<T>>,
    has_capacity: Condvar,
    has_item: Condvar,
    is_cancelled: AtomicBool,
}

/// Owns the worker threads. Dropping it stops and joins them.
pub struct Prefetcher<T> {
    queue: Arc<PrefetchQueue<T>>,
    workers: Mutex<Vec<JoinHandle<()>>>,
    device: Device,
    /// The fork generation of the process that owns the worker threads.
    fork_generation: u32,
}

impl<T> PrefetchQueue<T> {
    fn run_worker(&self, context: &Context, produce_item: &impl Fn(PrefetchTask) -> Result<T>) {
        loop {
            let mut state = self.has_capacity.wait_while(self.state.lock(), None, |state| {
                !state.unclaimed.is_empty()
                    && state.unclaimed.start >= state.unconsumed.start + state.depth
            });
            let (Some(item_index), fence) = (state.unclaimed.next(), state.fence.clone()) else {
                return;
            };
            drop(state);
            let item = run_unless_exiting(|| {
                fence.map_or(Ok(()), |fence| fence.synchronize())?;
                produce_item(PrefetchTask { context, item_index, is_cancelled: &self.is_cancelled })
            });
            let mut state = self.state.lock();
            state.completed.insert(item_index, item);
            let released_count = state.retained_handles.len().saturating_sub(HELD_ITEM_COUNT);
            let released: Vec<_> = state.retained_handles.drain(..released_count).collect();
            drop(state);
            self.has_item.notify_all();
            _ = run_unless_exiting(move || {
                drop(released);
                Ok(())
            });
        }
    }
}

impl<T: Send + 'static> Prefetcher<T> {
    /// Returns a prefetcher of the items at `item_indices`, which has no workers yet. They will stay
    /// at most `depth` items ahead of the consumer.
    pub fn new(device: Device, item_indices: Range<usize>, depth: usize) -> Self {
        install_exit_barrier();
        let state = QueueState {
            unclaimed: item_indices.clone(),
            unconsumed: item_indices,
            completed: BTreeMap::new(),
            depth,
            running_worker_count: 0,
            fence: None,
            retained_handles: VecDeque::new(),
        };
        let queue = Arc::new(PrefetchQueue {
            state: Mutex::new(state),
            has_capacity: Condvar::default(),
            has_item: Condvar::default(),
            is_cancelled: AtomicBool::new(false),
        });
        Self { queue, workers: Mutex::default(), device, fork_generation: get_fork_generation() }
    }

    /// Starts `worker_count` more threads, but no more than the depth.
    pub fn add_workers(
        &self,
        worker_count: usize,
        produce_item: impl Fn(PrefetchTask) -> Result<T> + Send + Sync + 'static,
    ) -> Result {
        let worker_count = worker_count.min(self.queue.state.lock().depth);
        let (device, produce_item) = (self.device, Arc::new(produce_item));
        let gpu = if let Device::Cuda(ordinal) = device {
            Some(Gpu::from_ordinal(ordinal)?)
        } else {
            None
        };
        for produce_item in std::iter::repeat_n(produce_item, worker_count) {
            let (queue, stream) = (self.queue.clone(), gpu.map(Gpu::acquire_stream).transpose()?);
            let worker_main = move || {
                let raw_stream = stream.as_ref().map_or(std::ptr::null_mut(), PooledStream::as_raw);
                // Keeps the CUDA context current, so that each operation need not push and pop it.
                let _context_guard = gpu.map(Gpu::make_current);
                let context =
                    Context { device: device.into(), stream: raw_stream, ..Context::DEFAULT };
                queue.run_worker(&context, &*produce_item);
                drop(produce_item);
                queue.state.lock().running_worker_count -= 1;
                queue.has_item.notify_all();
            };
            self.queue.state.lock().running_worker_count += 1;
            let worker =
                match thread::Builder::new().name("graphfeed-loader".into()).spawn(worker_main) {
                    Ok(worker) => worker,
                    Err(cause) => {
                        self.queue.state.lock().running_worker_count -= 1;
                        fail!(RuntimeError, "no thread for the loader: {cause}")
                    }
                };
            self.workers.lock().push(worker);
        }
        Ok(())
    }

    pub fn increase_depth(&self, depth: usize) {
        let mut state = self.queue.state.lock();
        state.depth = state.depth.max(depth);
        self.queue.has_capacity.notify_all();
    }

    /// Returns the items that no worker has started, if the consumer would wait for the next item.
    pub fn get_unclaimed_if_behind(&self) -> Result<Option<Range<usize>>> {
        self.check_not_forked()?;
        let QueueState { unclaimed, unconsumed, completed, .. } = &*self.queue.state.lock();
        Ok((!completed.contains_key(&unconsumed.start)).then(|| unclaimed.clone()))
    }

    fn check_not_forked(&self) -> Result {
        ensure!(
            self.fork_generation == get_fork_generation(),
            RuntimeError,
            "this epoch was started before a fork; start one in this process"
        );
        Ok(())
    }

    /// Waits up to `timeout` for the item at `item_index`, and applies `inspect` to it without taking
    /// it. The result is `Exhausted` if the consumer will not receive that item.
    pub fn peek_item<R>(
        &self,
        item_index: usize,
        timeout: Option<Duration>,
        inspect: impl FnOnce(&T) -> R,
    ) -> Result<PollResult<R>> {
        self.check_not_forked()?;
        let PrefetchQueue { has_item, state, .. } = &*self.queue;
        let state = state.lock();
        let timeout = if item_index.saturating_sub(state.unconsumed.start) < state.depth {
            timeout
        } else {
            Some(timeout.unwrap_or(Duration::MAX).min(MAX_UNSTARTED_PEEK_TIMEOUT))
        };
        let state = has_item.wait_while(state, timeout, |state| {
            state.unconsumed.contains(&item_index) && !state.completed.contains_key(&item_index)
        });
        match state.completed.get(&item_index) {
            _ if !state.unconsumed.contains(&item_index) => Ok(PollResult::Exhausted),
            Some(item) => Ok(PollResult::Item(inspect(item.as_ref().map_err(Clone::clone)?))),
            None => Ok(PollResult::TimedOut),
        }
    }

    /// Waits up to `timeout` for the next item. `fence` marks the end of the consumer's GPU work on
    /// earlier items.
    pub fn take_next(
        &self,
        timeout: Option<Duration>,
        fence: Option<Arc<Event>>,
    ) -> Result<PollResult<T>> {
        self.check_not_forked()?;
        let PrefetchQueue { has_item, has_capacity, state, .. } = &*self.queue;
        let mut state = has_item.wait_while(state.lock(), timeout, |state| {
            !state.unconsumed.is_empty() && !state.completed.contains_key(&state.unconsumed.start)
        });
        let Some(item_index) = state.unconsumed.clone().next() else {
            let _released = mem::take(&mut state.retained_handles);
            drop(state);
            return Ok(PollResult::Exhausted);
        };
        let Some(item) = state.completed.remove(&item_index) else {
            return Ok(PollResult::TimedOut);
        };
        (state.unconsumed.start, state.fence) = (item_index + 1, fence);
        drop(state);
        has_capacity.notify_one();
        // Another consumer thread may be waiting for the following item.
        has_item.notify_all();
        item.map(PollResult::Item)
    }

    /// Keeps `handles`, of the item that the consumer has just taken, until it has normally released
    /// that item. A worker then drops them.
    pub fn release_on_worker(&self, handles: Option<RetainedHandles>) {
        let Some(handles) = handles else { return };
        let mut state = self.queue.state.lock();
        // A worker drops handles after each item that it produces.
        if !state.unclaimed.is_empty() {
            state.retained_handles.push_back(handles);
        }
    }
}

impl<T> Prefetcher<T> {
    /// Cancels the items in progress, joins the workers, and frees all unconsumed items. Returns
    /// false if `timeout` expires first, in which case it can be called again.
    pub fn stop_workers(&self, timeout: Option<Duration>) -> bool {
        if self.fork_generation != get_fork_generation() {
            // After a fork, neither the workers nor the threads that held the locks exist.
            return true;
        }
        let PrefetchQueue { has_item, has_capacity, state, is_cancelled } = &*self.queue;
        is_cancelled.store(true, Relaxed);
        let mut state = state.lock();
        (state.unclaimed, state.unconsumed) = (0..0, 0..0);
        has_capacity.notify_all();
        has_item.notify_all();
        let mut state = has_item.wait_while(state, timeout, |state| state.running_worker_count > 0);
        let (is_idle, completed) =
            (state.running_worker_count == 0, mem::take(&mut state.completed));
        let retained_handles = mem::take(&mut state.retained_handles);
        drop(state);
        drop((completed, retained_handles));
        if is_idle {
            self.workers.lock().drain(..).for_each(|worker| _ = worker.join());
        }
        is_idle
    }
}

impl<T> Drop for Prefetcher<T> {
    fn drop(&mut self) {
        self.stop_workers(None);
        // Any remaining handles refer to threads of the parent process, so dropping them, which
        // detaches the threads, would be invalid.
        mem::take(&mut self.workers).into_inner().into_iter().for_each(mem::forget);
    }
}
