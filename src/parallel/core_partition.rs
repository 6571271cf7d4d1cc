//! Keeps the long-running threads of one group on different cores.
//!
//! If no core is idle when a thread wakes, the scheduler may queue it behind another of its group.
//! It then balances only the number of runnable threads, and counts those that merely spin, such as
//! the idle OpenMP threads of torch. Two workers can thus share one core for a whole epoch.

use crate::base::sync::Mutex;
use libc::{cpu_set_t, pid_t};
use std::cell::Cell;
use std::mem;

thread_local! {
    static IS_CONFINED: Cell<bool> = const { Cell::new(false) };
}

/// Divides the cores that its creator may use into disjoint sets, one for each thread of a group.
/// The threads must end with the group, and only performance depends on the system's compliance.
pub struct CorePartition {
    allowed_cores: cpu_set_t,
    unassigned_sets: Mutex<Vec<Vec<usize>>>,
}

pub(super) fn create_mask(cores: &[usize]) -> cpu_set_t {
    // SAFETY: a `cpu_set_t` is plain data, and `CPU_SET` checks its index.
    unsafe {
        let mut mask = mem::zeroed();
        cores.iter().for_each(|&core| libc::CPU_SET(core, &mut mask));
        mask
    }
}

pub(super) fn list_cores(mask: &cpu_set_t) -> Vec<usize> {
    // SAFETY: `mask` has `CPU_SETSIZE` bits.
    (0..libc::CPU_SETSIZE as usize).filter(|&core| unsafe { libc::CPU_ISSET(core, mask) }).collect()
}

/// Returns `usize::MAX` if the core is unknown.
pub(super) fn get_current_core() -> usize {
    // SAFETY: `sched_getcpu` has no preconditions.
    unsafe { libc::sched_getcpu() as usize }
}

/// A `thread_id` of 0 is the current thread. The mask is empty if the system does not report it.
pub(super) fn get_affinity(thread_id: pid_t) -> cpu_set_t {
    let mut mask = create_mask(&[]);
    // SAFETY: the size is that of `mask`.
    unsafe { libc::sched_getaffinity(thread_id, size_of::<cpu_set_t>(), &mut mask) };
    mask
}

/// A `thread_id` of 0 is the current thread. The system ignores an empty `mask`.
pub(super) fn set_affinity(thread_id: pid_t, mask: &cpu_set_t) {
    // SAFETY: the size is that of `mask`.
    unsafe { libc::sched_setaffinity(thread_id, size_of::<cpu_set_t>(), mask) };
}

impl CorePartition {
    pub fn new(thread_count: usize) -> Self {
        let allowed_cores = get_affinity(0);
        let cores = list_cores(&allowed_cores);
        let select_cores =
            |index| cores.iter().copied().skip(index).step_by(thread_count).collect();
        Self {
            allowed_cores,
            unassigned_sets: Mutex::new((0..thread_count).map(select_cores).collect()),
        }
    }

    /// Restricts this thread to an unassigned set, if possible that of its current core. A thread
    /// inherits the restriction, so this one must start none until `release_current_thread`.
    pub fn confine_current_thread(&self) {
        if IS_CONFINED.replace(true) {
            return;
        }
        let current_core = get_current_core();
        let mut sets = self.unassigned_sets.lock();
        let index = sets.iter().position(|cores| cores.contains(&current_core)).unwrap_or(0);
        let cores = if sets.is_empty() { Vec::new() } else { sets.swap_remove(index) };
        drop(sets);
        set_affinity(0, &create_mask(&cores));
    }

    pub fn release_current_thread(&self) {
        if IS_CONFINED.replace(false) {
            set_affinity(0, &self.allowed_cores);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_allowed_cores() -> Vec<usize> {
        CorePartition::new(1).unassigned_sets.into_inner().remove(0)
    }

    #[test]
    fn test_core_partition_has_each_core_once_and_restores_the_affinity() {
        let (all_cores, partition) = (list_allowed_cores(), CorePartition::new(3));
        let mut cores = partition.unassigned_sets.lock().concat();
        cores.sort_unstable();
        assert_eq!(cores, all_cores);

        partition.confine_current_thread();
        partition.confine_current_thread();
        assert_eq!(partition.unassigned_sets.lock().len(), 2);
        partition.release_current_thread();
        assert_eq!(list_allowed_cores(), all_cores);
    }
}
