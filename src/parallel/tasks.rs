//! Parallel loops over task indices, which threads claim from an atomic counter.

use super::thread_pool::{ScopeGuard, get_thread_count, run_with_workers, spin_until};
use crate::base::sync::Mutex;
use smallvec::SmallVec;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

/// Runs `task` for each index in `0..task_count`, in any order.
pub fn for_each_task(task_count: usize, task: impl Fn(usize) + Sync) {
    if task_count == 1 {
        return task(0);
    }
    let next_index = AtomicUsize::new(0);
    let run_tasks = || {
        while let index = next_index.fetch_add(1, Relaxed)
            && index < task_count
        {
            task(index);
        }
    };
    run_with_workers(task_count.saturating_sub(1), &run_tasks, &mut || run_tasks());
}

/// Like `for_each_task`, for tasks whose neighbors access the same memory. Each thread starts with its
/// own range of indices, and passes one result of `create_state` to all of its tasks. The caller has
/// the first range, so a repeated loop finds its data in the same core's cache.
pub fn for_each_adjacent_task<S>(
    task_count: usize,
    create_state: impl Fn() -> S + Sync,
    task: impl Fn(&mut S, usize) + Sync,
) {
    /// The number of a range's tasks that have been claimed, on its own pair of cache lines.
    #[derive(Default)]
    #[repr(align(128))]
    struct ClaimedCount(AtomicUsize);

    let range_count = get_thread_count().min(task_count).max(1);
    let claimed_counts: SmallVec<[_; 2]> =
        (0..range_count).map(|_| ClaimedCount::default()).collect();
    let run_tasks = |first_range: usize| {
        let mut state = create_state();
        for range in (first_range..range_count).chain(0..first_range) {
            let [start, end] = [range, range + 1].map(|range| range * task_count / range_count);
            while let index = start + claimed_counts[range].0.fetch_add(1, Relaxed)
                && index < end
            {
                task(&mut state, index);
            }
        }
    };
    let next_range = AtomicUsize::new(1);
    let run_worker_tasks = || run_tasks(next_range.fetch_add(1, Relaxed));
    run_with_workers(range_count - 1, &run_worker_tasks, &mut || run_tasks(0));
}

/// Runs `task` for each index in `0..task_count`, and returns the results in index order.
pub fn map_tasks<T: Send>(task_count: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    if task_count == 1 {
        return vec![task(0)];
    }
    let results: Vec<_> = (0..task_count).map(|_| Mutex::new(None)).collect();
    for_each_task(task_count, |index| *results[index].lock() = Some(task(index)));
    results.into_iter().filter_map(Mutex::into_inner).collect()
}

/// Runs `produce` for each index on any thread, and `consume` on the calling thread in ascending
/// index order. `consume(index)` starts as soon as `produce(index)` has returned.
pub fn run_pipeline(
    task_count: usize,
    produce: impl Fn(usize) + Sync,
    mut consume: impl FnMut(usize),
) {
    if task_count == 1 {
        produce(0);
        return consume(0);
    }
    let next_index = AtomicUsize::new(0);
    let ready_flags: Vec<_> = (0..task_count).map(|_| AtomicBool::new(false)).collect();
    let produce_next = || {
        let index = next_index.fetch_add(1, Relaxed);
        let Some(is_ready) = ready_flags.get(index) else { return false };
        // The flag is set after a panic too, or the consumer would spin forever.
        let _set_ready = ScopeGuard(|| is_ready.store(true, Release));
        produce(index);
        true
    };
    run_with_workers(task_count.saturating_sub(1), &|| while produce_next() {}, &mut || {
        for (index, is_ready) in ready_flags.iter().enumerate() {
            while !is_ready.load(Acquire) && produce_next() {}
            spin_until(|| is_ready.load(Acquire));
            consume(index);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_for_each_adjacent_task_runs_each_index_once() {
        for task_count in [0, 1, 2, 5, 1000] {
            let run_counts: Vec<_> = (0..task_count).map(|_| AtomicUsize::new(0)).collect();
            for_each_adjacent_task(
                task_count,
                || (),
                |(), index| _ = run_counts[index].fetch_add(1, Relaxed),
            );
            assert!(run_counts.into_iter().all(|count| count.into_inner() == 1));
        }
    }
}
