//! Host and GPU memory: caching pools, reference-counted buffers, and pinning.

mod allocate;
mod buffer;
mod cpu_cache;
mod file_mapping;
mod free_list;
mod headroom;
mod host;
mod owner;
pub mod pinning;
mod pool;
mod retired;
mod scratch;

pub use buffer::{Buffer, BufferAccess};
pub use cpu_cache::{
    CACHE_LINE_BYTES, MIN_NONTEMPORAL_BYTES, copy_nontemporal, fence_nontemporal_stores,
    for_each_prefetched, prefetch, prefetch_to_l2,
};
pub use file_mapping::{describe_mapped_file, find_file_mappings, is_read_only_file_mapping};
pub use headroom::{ensure_available_memory, reserve_items};
pub use owner::{BufferOwner, ExternalOwner};
pub use pool::{CacheReservation, MemoryPool, PooledBlock};
pub use retired::{fence_retired, release_finished, release_pending};
pub use scratch::ScratchArray;
