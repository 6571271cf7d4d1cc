//! Divides the CPU threads among the workers of an epoch.
//!
//! Workers that produce different batches are more efficient than threads that share each step of
//! one batch. Only the last batches, which are too few for all workers, get more threads each.

use crate::memory::ensure_available_memory;
use crate::parallel::{self, CorePartition};
use std::ops::Range;

/// The default prefetch depth grows only while its batches take less memory than this.
const MAX_PREFETCHED_BYTES: usize = 2 << 30;
/// Two threads share a batch of this size without idling, and a second batch would evict its data.
const MIN_SHARED_BATCH_BYTES: usize = 16 << 20;
/// New workers slow the batch that all threads have started, which fewer batches do not repay.
const MIN_DIVIDED_BATCH_COUNT: usize = 8;
/// The fewer threads share a large batch, the less they idle, so dividing them takes more batches
/// to amortize: 16 for four threads.
const MIN_DIVIDED_THREAD_BATCH_PRODUCT: usize = 64;

pub(super) struct CpuWorkers {
    pub count: usize,
    thread_count: usize,
    /// The batches that remain after each worker has produced equally many.
    last_batches: Range<usize>,
    cores: CorePartition,
}

/// Returns whether several workers produce `batch_count` batches of `batch_bytes` faster than one
/// with all threads.
pub(super) fn should_divide_threads(batch_count: usize, batch_bytes: usize) -> bool {
    let thread_count = parallel::get_thread_count();
    let is_sharing_efficient = batch_bytes >= MIN_SHARED_BATCH_BYTES
        && (thread_count <= 2 || batch_count * thread_count < MIN_DIVIDED_THREAD_BATCH_PRODUCT);
    batch_count >= MIN_DIVIDED_BATCH_COUNT && !is_sharing_efficient
}

/// Returns the prefetch depth at which every thread has its own batch of `batch_bytes`, or as many as
/// the memory allows. A further quarter lets the workers continue while the oldest batch is late.
pub(super) fn choose_prefetch_depth(batch_bytes: usize) -> usize {
    let thread_count = parallel::get_thread_count();
    let depth = (thread_count + thread_count / 4).min(MAX_PREFETCHED_BYTES / batch_bytes.max(1));
    ensure_available_memory(2 * depth * batch_bytes).map_or(0, |()| depth)
}

impl CpuWorkers {
    pub fn new(batch_indices: &Range<usize>, max_count: usize) -> Self {
        let thread_count = parallel::get_thread_count();
        let threads_per_worker = thread_count.div_ceil(batch_indices.len().clamp(1, max_count));
        let count = thread_count.div_ceil(threads_per_worker);
        let last_batches = batch_indices.end - batch_indices.len() % count..batch_indices.end;
        Self { count, thread_count, last_batches, cores: CorePartition::new(count) }
    }

    /// Runs `produce_batch` on a worker, with its share of the threads.
    pub fn run_batch<T>(&self, batch_index: usize, produce_batch: impl FnOnce() -> T) -> T {
        let is_last = self.last_batches.contains(&batch_index);
        let busy_count = if is_last { self.last_batches.len() } else { self.count };
        let thread_limit = self.thread_count.div_ceil(busy_count);
        // With more threads, the worker may have to start the thread pool.
        if thread_limit == 1 && busy_count > 1 {
            self.cores.confine_current_thread();
        } else {
            self.cores.release_current_thread();
        }
        parallel::run_with_thread_limit(thread_limit, produce_batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_choose_prefetch_depth_bounds_the_memory() {
        for batch_bytes in [0, 1 << 20, 1 << 29, 1 << 32] {
            assert!(choose_prefetch_depth(batch_bytes) * batch_bytes <= MAX_PREFETCHED_BYTES);
        }
        assert!(parallel::run_with_thread_limit(1, || choose_prefetch_depth(1) == 1));
    }
}
