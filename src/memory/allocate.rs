//! Allocation from a pool: a cached block if there is one, else new memory, with one retry after
//! all reclaimable memory has been freed.

use super::host::{MIN_SIZE_CLASS_BYTES, round_to_mapped_size};
use super::pool::{MemoryPool, PooledBlock};
use super::retired::release_pending;
use crate::base::{Result, fail};

/// Rounds up to one of four sizes per power of two, so that a cached block serves many requests
/// and wastes at most a quarter of the request.
fn round_to_size_class(size_bytes: usize) -> usize {
    let granularity = (size_bytes.next_power_of_two() / 8).max(MIN_SIZE_CLASS_BYTES);
    size_bytes.next_multiple_of(granularity)
}

impl MemoryPool {
    /// Allocates at least `size_bytes` for work on the stream `stream_id`, which is 0 for memory
    /// that is not stream-ordered.
    pub fn allocate(self, size_bytes: usize, stream_id: u64) -> Result<PooledBlock> {
        // A block that is too large to be cached gains nothing from rounding.
        let is_cacheable = size_bytes < self.get_cache_limit();
        let size_bytes = size_bytes.max(1);
        let size_bytes = if is_cacheable { round_to_size_class(size_bytes) } else { size_bytes };
        self.allocate_exact(size_bytes, stream_id)
    }

    /// Like `allocate`, without rounding to a size class. `size_bytes` must not be 0.
    pub fn allocate_exact(self, size_bytes: usize, stream_id: u64) -> Result<PooledBlock> {
        let size_bytes = round_to_mapped_size(size_bytes);
        if let Some(block) = self.take_cached(size_bytes, stream_id) {
            return Ok(block);
        }
        if let Some(block) = self.allocate_from_system(size_bytes, stream_id)? {
            return Ok(block);
        }
        release_pending();
        self.trim(0);
        match (self.allocate_from_system(size_bytes, stream_id)?, self) {
            (Some(block), _) => Ok(block),
            (None, Self::Gpu(gpu)) => {
                fail!(MemoryError, "{} has no {size_bytes} bytes free", gpu.get_device())
            }
            (None, _) => fail!(MemoryError, "the host has no {size_bytes} bytes free"),
        }
    }
}

impl PooledBlock {
    /// Allocates at least `size_bytes` of pageable host memory.
    pub fn allocate_on_host(size_bytes: usize) -> Result<Self> {
        MemoryPool::Host.allocate(size_bytes, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_round_to_size_class_wastes_at_most_a_quarter() {
        for size in (1..40).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]) {
            let rounded = round_to_size_class(size);
            assert!((size..=size + (size / 4).max(256)).contains(&rounded), "{size}: {rounded}");
        }
    }
}
