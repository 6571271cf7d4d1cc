//! Keeps the pool's workers off the core of the thread that starts their jobs.
//!
//! If no core is idle when a worker wakes, the scheduler tends to queue it behind the thread that
//! woke it. That is common, since the OpenMP threads of torch spin after each operation. The worker
//! then starts only after the job has ended, or alternates with the caller on one core.

use super::core_partition::{get_affinity, get_current_core, set_affinity};
use crate::base::sync::Mutex;
use libc::{cpu_set_t, pid_t};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// An update takes two system calls for each worker, so callers that alternate must not repeat it.
const MIN_UPDATE_INTERVAL_PER_WORKER: Duration = Duration::from_micros(200);
const NO_CORE: usize = usize::MAX;

struct Worker {
    thread_id: pid_t,
    /// The cores that the application allows.
    allowed_cores: cpu_set_t,
    /// The last mask that was set here. If the thread has another, the application has set that.
    assigned_cores: cpu_set_t,
}

#[derive(Default)]
struct WorkerList {
    workers: Vec<Worker>,
    last_update: Option<Instant>,
}

/// The affinity of a pool's workers. Only performance depends on the system's compliance.
pub struct WorkerAffinity {
    list: Mutex<WorkerList>,
    excluded_core: AtomicUsize,
}

impl Worker {
    fn exclude_core(&mut self, core: usize) {
        let current_cores = get_affinity(self.thread_id);
        // SAFETY: these functions only access the masks, and `CPU_CLR` checks its index.
        unsafe {
            if !libc::CPU_EQUAL(&current_cores, &self.assigned_cores) {
                self.allowed_cores = current_cores;
            }
            self.assigned_cores = self.allowed_cores;
            if libc::CPU_COUNT(&self.allowed_cores) > 1 {
                libc::CPU_CLR(core, &mut self.assigned_cores);
            }
        }
        set_affinity(self.thread_id, &self.assigned_cores);
    }
}

impl WorkerAffinity {
    pub fn new() -> Self {
        Self { list: Mutex::default(), excluded_core: NO_CORE.into() }
    }

    /// Adds the current thread, which must outlive every call of `exclude_current_core`.
    pub fn add_current_thread(&self) {
        // SAFETY: `gettid` has no preconditions.
        let thread_id = unsafe { libc::syscall(libc::SYS_gettid) } as pid_t;
        let cores = get_affinity(thread_id);
        let mut list = self.list.lock();
        list.workers.push(Worker { thread_id, allowed_cores: cores, assigned_cores: cores });
        self.excluded_core.store(NO_CORE, Relaxed);
    }

    /// Allows the workers all of their cores except the current one.
    pub fn exclude_current_core(&self) {
        let core = get_current_core();
        if core == self.excluded_core.load(Relaxed) || core >= libc::CPU_SETSIZE as usize {
            return;
        }
        let Some(mut list) = self.list.try_lock() else { return };
        let min_interval = MIN_UPDATE_INTERVAL_PER_WORKER * list.workers.len() as u32;
        if list.last_update.is_none_or(|time| time.elapsed() >= min_interval) {
            list.workers.iter_mut().for_each(|worker| worker.exclude_core(core));
            list.last_update = Some(Instant::now());
            self.excluded_core.store(core, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::core_partition::{create_mask, list_cores};
    use super::*;

    #[test]
    fn test_exclude_core_restores_the_previous_core_and_respects_the_application() {
        let affinity = WorkerAffinity::new();
        affinity.add_current_thread();
        let worker = &mut affinity.list.into_inner().workers[0];
        let all_cores = list_cores(&get_affinity(0));
        for &core in all_cores.iter().take(2) {
            worker.exclude_core(core);
            let mut expected = all_cores.clone();
            expected.retain(|&other| other != core || all_cores.len() == 1);
            assert_eq!(list_cores(&get_affinity(0)), expected);
        }

        let last_core = all_cores[all_cores.len() - 1];
        set_affinity(0, &create_mask(&[last_core]));
        worker.exclude_core(last_core);
        assert_eq!(list_cores(&get_affinity(0)), [last_core]);
    }
}
