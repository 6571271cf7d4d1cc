//! Parallel loops on the CPU. The calling thread always takes part.

mod chunks;
mod core_partition;
mod disjoint_slice;
mod tasks;
mod thread_pool;
mod worker_affinity;

pub use chunks::{Chunks, compute_exclusive_sum};
pub use core_partition::CorePartition;
pub use disjoint_slice::DisjointSlice;
pub use tasks::{for_each_adjacent_task, for_each_task, map_tasks, run_pipeline};
pub use thread_pool::{get_thread_count, run_with_thread_limit, spin_until};
