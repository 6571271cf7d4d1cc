//! The worker threads that join a caller's parallel loop.
//!
//! A mini-batch is about twenty short parallel jobs, and waking a thread takes as long as one of
//! them. Workers therefore spin briefly after a job, and a job never waits for a worker that has
//! not started it.

use super::worker_affinity::WorkerAffinity;
use crate::base::sync::Mutex;
use crate::base::{ProcessLocal, config};
use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};
use std::{hint, mem, ptr, thread};

/// How long an idle worker polls the job queue before it sleeps.
const IDLE_SPIN_TIMEOUT: Duration = Duration::from_micros(300);

thread_local! {
    static THREAD_LIMIT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Returns the number of threads that one call may use, the calling thread included.
pub fn get_thread_count() -> usize {
    config::THREAD_COUNT.get_usize().min(THREAD_LIMIT.get())
}

/// Runs `body` with parallel loops of at most `max_thread_count` threads, so that concurrent callers
/// can divide the cores among them.
pub fn run_with_thread_limit<T>(max_thread_count: usize, body: impl FnOnce() -> T) -> T {
    let previous_limit = THREAD_LIMIT.replace(max_thread_count.max(1));
    let _restore_limit = ScopeGuard(|| THREAD_LIMIT.set(previous_limit));
    body()
}

/// Busy-waits for `condition`. Use it for waits of microseconds, which sleeping would double.
pub fn spin_until(mut condition: impl FnMut() -> bool) {
    const SPINS_BEFORE_YIELDING: usize = 200;
    for _ in 0..SPINS_BEFORE_YIELDING {
        if condition() {
            return;
        }
        hint::spin_loop();
    }
    while !condition() {
        thread::yield_now();
    }
}

/// Calls its closure when dropped, also during unwinding.
pub(super) struct ScopeGuard<F: Fn()>(pub F);

impl<F: Fn()> Drop for ScopeGuard<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// One call of `run_with_workers`. It lives on the caller's stack.
struct ParallelJob<'a> {
    worker_task: &'a (dyn Fn() + Sync),
    active_worker_count: AtomicUsize,
    /// The payload of a worker's panic, which the caller resumes.
    panic_payload: Mutex<Option<Box<dyn Any + Send>>>,
}

/// A job with its lifetime erased. It is valid while it is queued or has an active worker.
type JobRef = &'static ParallelJob<'static>;

struct ThreadPool {
    /// Owns the threads and wakes them. Jobs go through `job_queue` instead of rayon's deques.
    threads: rayon::ThreadPool,
    /// Each running job appears once for every additional worker that it can use.
    job_queue: Mutex<Vec<JobRef>>,
    /// The length of `job_queue`, which workers poll without the lock.
    queue_length: AtomicUsize,
    /// Workers that are spinning, running a job, or being woken.
    awake_count: AtomicUsize,
    /// Workers that are running a job.
    busy_count: AtomicUsize,
    affinity: Arc<WorkerAffinity>,
}

impl ThreadPool {
    /// Returns the process's pool, rebuilt if the `threads` config key has changed. Returns `None`
    /// if that key is 1, or if the system cannot create threads.
    fn get_shared() -> Option<Arc<Self>> {
        static SHARED_POOL: ProcessLocal<Mutex<Option<Arc<ThreadPool>>>> = ProcessLocal::new();
        let worker_count = Some(config::THREAD_COUNT.get_usize() - 1).filter(|&count| count > 0)?;
        let mut pool = SHARED_POOL.get().lock();
        if pool.as_ref().is_none_or(|pool| pool.count_workers() != worker_count) {
            *pool = Self::spawn_workers(worker_count).map(Arc::new);
        }
        pool.clone()
    }

    fn spawn_workers(worker_count: usize) -> Option<Self> {
        let affinity = Arc::new(WorkerAffinity::new());
        let shared_affinity = affinity.clone();
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(worker_count)
            .thread_name(|index| format!("graphfeed-{index}"))
            .start_handler(move |_| shared_affinity.add_current_thread())
            .build()
            .inspect_err(|cause| log::warn!("cannot create worker threads: {cause}"))
            .ok()?;
        Some(Self {
            threads,
            job_queue: Mutex::default(),
            queue_length: 0.into(),
            awake_count: 0.into(),
            busy_count: 0.into(),
            affinity,
        })
    }

    fn count_workers(&self) -> usize {
        self.threads.current_num_threads()
    }

    fn update_queue(&self, update: impl FnOnce(&mut Vec<JobRef>)) {
        let mut job_queue = self.job_queue.lock();
        update(&mut job_queue);
        self.queue_length.store(job_queue.len(), SeqCst);
    }

    /// Joins a queued job. Returns `None` if the queue is empty or locked.
    fn pop_job(&self) -> Option<JobRef> {
        if self.queue_length.load(Relaxed) == 0 {
            return None;
        }
        let mut job_queue = self.job_queue.try_lock()?;
        let job = job_queue.pop()?;
        job.active_worker_count.fetch_add(1, Relaxed);
        self.queue_length.store(job_queue.len(), SeqCst);
        Some(job)
    }

    /// Wakes workers as a binary tree, so that the caller pays for one system call only.
    fn wake_workers(self: &Arc<Self>, worker_count: usize) {
        if worker_count > 0 {
            let pool = self.clone();
            self.threads.spawn(move || {
                pool.wake_workers(worker_count / 2);
                pool.wake_workers((worker_count - 1) / 2);
                pool.run_worker();
            });
        }
    }

    /// Runs jobs until the queue has been empty for `IDLE_SPIN_TIMEOUT`.
    fn run_worker(&self) {
        loop {
            let idle_since = Instant::now();
            let mut next_job = None;
            spin_until(|| {
                next_job = self.pop_job();
                next_job.is_some() || idle_since.elapsed() > IDLE_SPIN_TIMEOUT
            });
            if let Some(job) = next_job {
                self.busy_count.fetch_add(1, Relaxed);
                if let Err(payload) = catch_unwind(AssertUnwindSafe(job.worker_task)) {
                    *job.panic_payload.lock() = Some(payload);
                }
                self.busy_count.fetch_sub(1, Relaxed);
                job.active_worker_count.fetch_sub(1, Release);
                continue;
            }
            self.awake_count.fetch_sub(1, SeqCst);
            // A job that was queued before the decrement counted this worker as awake.
            if self.queue_length.load(SeqCst) == 0 {
                return;
            }
            self.awake_count.fetch_add(1, SeqCst);
        }
    }
}

/// Runs `caller_task` on this thread while at most `max_worker_count` workers run `worker_task`.
///
/// No worker may start in time, so `caller_task` must be able to do all the work. It returns once
/// every worker has left the job, and then resumes a worker's panic.
pub(super) fn run_with_workers(
    max_worker_count: usize,
    worker_task: &(dyn Fn() + Sync),
    caller_task: &mut dyn FnMut(),
) {
    let max_worker_count = max_worker_count.min(THREAD_LIMIT.get() - 1);
    let Some(pool) = (max_worker_count > 0).then(ThreadPool::get_shared).flatten() else {
        return caller_task();
    };
    let job =
        ParallelJob { worker_task, active_worker_count: 0.into(), panic_payload: Mutex::default() };
    // SAFETY: `join_guard` dequeues the job and waits for its workers, also after a panic.
    let job_ref = unsafe { mem::transmute::<&ParallelJob, JobRef>(&job) };
    let join_guard = ScopeGuard(|| {
        pool.update_queue(|job_queue| job_queue.retain(|&queued| !ptr::eq(queued, job_ref)));
        spin_until(|| job.active_worker_count.load(Acquire) == 0);
    });
    // A caller with a thread limit is one of several, which cannot all be avoided.
    if THREAD_LIMIT.get() >= config::THREAD_COUNT.get_usize() {
        pool.affinity.exclude_current_core();
    }
    let pool_size = pool.count_workers();
    let worker_count = max_worker_count.min(pool_size);
    pool.update_queue(|job_queue| job_queue.extend((0..worker_count).map(|_| job_ref)));
    // Workers that are running other callers' jobs are awake but unavailable.
    let target_awake_count = (worker_count + pool.busy_count.load(Relaxed)).min(pool_size);
    let awake_count = pool.awake_count.fetch_max(target_awake_count, SeqCst);
    pool.wake_workers(target_awake_count.saturating_sub(awake_count));
    caller_task();
    drop(join_guard);
    if let Some(payload) = job.panic_payload.lock().take() {
        resume_unwind(payload);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::config::{ConfigValue, THREAD_COUNT};

    #[test]
    fn test_run_with_workers_propagates_a_panic_and_stays_usable() {
        THREAD_COUNT.set_value(ConfigValue::Integer(3)).unwrap();
        for should_panic in [true, false] {
            let started_count = AtomicUsize::new(0);
            let worker_task = || {
                started_count.fetch_add(1, Relaxed);
                assert!(!should_panic);
            };
            let mut wait_for_workers = || spin_until(|| started_count.load(Relaxed) == 2);
            let run_job = || run_with_workers(2, &worker_task, &mut wait_for_workers);
            assert_eq!(catch_unwind(AssertUnwindSafe(run_job)).is_err(), should_panic);
        }
    }
}
