//! Caching memory pools, so that a steady-state loop allocates nothing from the system.
//! `allocate.rs` has the allocation policy.

use super::free_list::{Allocation, FreeList};
use super::{headroom, host};
use crate::base::sync::Mutex;
use crate::base::{ProcessLocal, Result, config};
use crate::cuda::{Gpu, Stream};
use std::mem::ManuallyDrop;
use std::sync::MutexGuard;

/// A kind of memory, and the process's cache of its freed blocks.
#[derive(Clone, Copy)]
pub enum MemoryPool {
    /// Pageable host memory.
    Host,
    /// Host memory that the driver has pinned and mapped for every GPU.
    Pinned(&'static Gpu),
    Gpu(&'static Gpu),
}

/// Memory that returns to its pool when dropped. Its initial contents are unspecified.
pub struct PooledBlock {
    pool: MemoryPool,
    allocation: Allocation,
    /// False for the result of `create_alias`.
    is_owner: bool,
}

/// Counts idle memory that is cached outside a pool against that pool's limit, until dropped.
pub struct CacheReservation {
    free_list: &'static Mutex<FreeList>,
    size_bytes: usize,
}

impl Drop for CacheReservation {
    fn drop(&mut self) {
        self.free_list.lock().reserved_bytes -= self.size_bytes;
    }
}

impl MemoryPool {
    fn get_free_list(self) -> &'static Mutex<FreeList> {
        type PerGpuFreeLists = ProcessLocal<[Mutex<FreeList>; Gpu::MAX_COUNT]>;
        static HOST_LIST: ProcessLocal<Mutex<FreeList>> = ProcessLocal::new();
        static PINNED_LISTS: PerGpuFreeLists = ProcessLocal::new();
        static GPU_LISTS: PerGpuFreeLists = ProcessLocal::new();
        match self {
            Self::Host => HOST_LIST.get(),
            Self::Pinned(gpu) => &PINNED_LISTS.get()[gpu.get_ordinal() as usize],
            Self::Gpu(gpu) => &GPU_LISTS.get()[gpu.get_ordinal() as usize],
        }
    }

    /// Returns the maximum number of bytes that the pool keeps cached.
    pub(super) fn get_cache_limit(self) -> usize {
        match self {
            Self::Host | Self::Pinned(_) => config::HOST_CACHE_BYTES.get_usize(),
            Self::Gpu(_) => config::GPU_CACHE_BYTES.get_usize(),
        }
    }

    /// Whether blocks of this size are never cached. The system allocator serves small host blocks
    /// from per-thread lists, which is faster than the pool's shared lock.
    fn bypasses_cache(self, size_bytes: usize) -> bool {
        const MAX_UNCACHED_HOST_BYTES: usize = 4096;
        matches!(self, Self::Host) && size_bytes <= MAX_UNCACHED_HOST_BYTES
    }

    /// Returns the total size of the cached blocks and the reservations.
    pub fn get_cached_bytes(self) -> usize {
        self.get_free_list().lock().get_cached_bytes()
    }

    /// Returns a cached block of exactly this size and stream, if there is one.
    pub(super) fn take_cached(self, size_bytes: usize, stream_id: u64) -> Option<PooledBlock> {
        if self.bypasses_cache(size_bytes) {
            return None;
        }
        let allocation = self.get_free_list().lock().take_matching(size_bytes, stream_id)?;
        Some(PooledBlock { pool: self, allocation, is_owner: true })
    }

    /// Returns a new block, or `None` if the system or the GPU is out of memory.
    pub(super) fn allocate_from_system(
        self,
        size_bytes: usize,
        stream_id: u64,
    ) -> Result<Option<PooledBlock>> {
        let address = match self {
            Self::Host if headroom::can_allocate(size_bytes) => host::allocate_zeroed(size_bytes),
            Self::Host => None,
            Self::Pinned(gpu) => gpu.allocate_pinned_memory(size_bytes)?,
            Self::Gpu(gpu) => gpu.allocate_device_memory(size_bytes)?,
        };
        Ok(address.map(|address| PooledBlock {
            pool: self,
            allocation: Allocation { address, size_bytes, stream_id },
            is_owner: true,
        }))
    }

    /// # Safety
    /// `allocation` must come from this pool's `allocate_from_system`, and must not be used again.
    unsafe fn free_to_system(self, allocation: Allocation) {
        // SAFETY: each arm frees what the same arm of `allocate_from_system` allocated.
        unsafe {
            match self {
                Self::Host => host::deallocate(allocation.address, allocation.size_bytes),
                Self::Pinned(gpu) => gpu.free_pinned_memory(allocation.address),
                Self::Gpu(gpu) => gpu.free_device_memory(allocation.address),
            }
        }
    }

    /// Frees the oldest cached blocks until at most `max_bytes` are cached, or no block is left.
    pub fn trim(self, max_bytes: usize) {
        loop {
            // The lock is released before the free, which may wait for the GPU.
            let Some(allocation) = self.get_free_list().lock().take_oldest_above(max_bytes) else {
                return;
            };
            // SAFETY: the allocation was in this pool's free list, so it has no other user.
            unsafe { self.free_to_system(allocation) };
        }
    }

    fn unlock_and_trim(self, free_list: MutexGuard<FreeList>, max_bytes: usize) {
        if free_list.get_cached_bytes() > max_bytes {
            drop(free_list);
            self.trim(max_bytes);
        }
    }

    /// Trims every pool to its limit. Returns false as soon as one pool's reservations alone exceed
    /// its limit.
    pub fn trim_to_limits() -> bool {
        let gpu_pools = Gpu::iter_initialized().flat_map(|gpu| [Self::Pinned(gpu), Self::Gpu(gpu)]);
        gpu_pools.chain([Self::Host]).all(|pool| {
            pool.trim(pool.get_cache_limit());
            pool.get_cached_bytes() <= pool.get_cache_limit()
        })
    }

    /// Reserves `size_bytes` of the cache limit, and evicts cached blocks as needed. Returns `None`
    /// if the reservations would exceed the limit.
    pub fn reserve_cache(self, size_bytes: usize) -> Option<CacheReservation> {
        let limit = self.get_cache_limit();
        let mut free_list = self.get_free_list().lock();
        if free_list.reserved_bytes + size_bytes > limit {
            return None;
        }
        free_list.reserved_bytes += size_bytes;
        self.unlock_and_trim(free_list, limit);
        Some(CacheReservation { free_list: self.get_free_list(), size_bytes })
    }
}

impl PooledBlock {
    pub fn get_address(&self) -> usize {
        self.allocation.address
    }

    /// Returns the allocated size, which may exceed the requested size.
    pub fn get_size_bytes(&self) -> usize {
        self.allocation.size_bytes
    }

    pub(super) fn get_pool(&self) -> MemoryPool {
        self.pool
    }

    /// Frees the block without caching it. For GPU memory, the driver waits for all enqueued work.
    pub(super) fn release_to_system(self) {
        let block = ManuallyDrop::new(self);
        // SAFETY: the block owns the allocation, and its destructor does not run.
        unsafe { block.pool.free_to_system(block.allocation) };
    }

    /// Returns a block of the same memory that frees nothing when it is dropped.
    pub fn create_alias(&self) -> Self {
        Self { pool: self.pool, allocation: self.allocation, is_owner: false }
    }

    /// Reassigns the block to `stream_id`. No other stream may have unfinished work on it.
    pub fn with_stream(mut self, stream_id: u64) -> Self {
        self.allocation.stream_id = stream_id;
        self
    }
}

impl Drop for PooledBlock {
    fn drop(&mut self) {
        if !self.is_owner {
            return;
        }
        let limit = self.pool.get_cache_limit();
        // A CUDA graph's block has no stream that would order its reuse.
        let Allocation { size_bytes, stream_id, .. } = self.allocation;
        if size_bytes > limit
            || stream_id == Stream::CAPTURING_ID
            || self.pool.bypasses_cache(size_bytes)
        {
            // SAFETY: the block owns the allocation, and is being dropped.
            return unsafe { self.pool.free_to_system(self.allocation) };
        }
        let mut free_list = self.pool.get_free_list().lock();
        free_list.insert(self.allocation);
        self.pool.unlock_and_trim(free_list, limit);
    }
}
