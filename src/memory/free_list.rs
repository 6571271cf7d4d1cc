//! The cached allocations of one pool, indexed for reuse by size and for eviction by age.

use std::collections::{HashMap, VecDeque};

/// One allocation from the system or the driver.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub address: usize,
    pub size_bytes: usize,
    /// Work on the memory may still be enqueued on this stream, so only this stream reuses it.
    pub stream_id: u64,
}

/// A size and a stream ID.
type SizeKey = (usize, u64);

/// Empty queues are removed when there are this many more queues than allocations.
const MAX_EMPTY_QUEUE_COUNT: usize = 256;

struct CachedAllocation {
    /// Increases with each insertion.
    sequence_number: u64,
    address: usize,
}

/// Insertion and reuse, which every call needs, take constant time. Eviction scans the sizes, which
/// is fast beside freeing memory to the system.
#[derive(Default)]
pub struct FreeList {
    /// Each queue starts with its oldest allocation.
    queues: HashMap<SizeKey, VecDeque<CachedAllocation>, foldhash::fast::FixedState>,
    last_sequence_number: u64,
    allocation_count: usize,
    /// The total size of the allocations in the list.
    allocation_bytes: usize,
    /// The total size of the pool's `CacheReservation`s.
    pub reserved_bytes: usize,
}

impl FreeList {
    /// Returns the bytes that count against the pool's cache limit.
    pub fn get_cached_bytes(&self) -> usize {
        self.allocation_bytes + self.reserved_bytes
    }

    pub fn insert(&mut self, Allocation { address, size_bytes, stream_id }: Allocation) {
        if self.queues.len() >= self.allocation_count + MAX_EMPTY_QUEUE_COUNT {
            self.queues.retain(|_, queue| !queue.is_empty());
        }
        self.last_sequence_number += 1;
        self.allocation_count += 1;
        self.allocation_bytes += size_bytes;
        let cached = CachedAllocation { sequence_number: self.last_sequence_number, address };
        self.queues.entry((size_bytes, stream_id)).or_default().push_back(cached);
    }

    fn remove(
        &mut self,
        (size_bytes, stream_id): SizeKey,
        pop: impl FnOnce(&mut VecDeque<CachedAllocation>) -> Option<CachedAllocation>,
    ) -> Option<Allocation> {
        let address = pop(self.queues.get_mut(&(size_bytes, stream_id))?)?.address;
        self.allocation_count -= 1;
        self.allocation_bytes -= size_bytes;
        Some(Allocation { address, size_bytes, stream_id })
    }

    /// Removes the newest allocation of this size and stream, which is the most likely to be in a
    /// hardware cache.
    pub fn take_matching(&mut self, size_bytes: usize, stream_id: u64) -> Option<Allocation> {
        self.remove((size_bytes, stream_id), VecDeque::pop_back)
    }

    /// Removes the oldest allocation if more than `max_bytes` are cached.
    pub fn take_oldest_above(&mut self, max_bytes: usize) -> Option<Allocation> {
        if self.get_cached_bytes() <= max_bytes {
            return None;
        }
        let oldest_by_key = (self.queues.iter())
            .filter_map(|(&key, queue)| Some((queue.front()?.sequence_number, key)));
        self.remove(oldest_by_key.min()?.1, VecDeque::pop_front)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_free_list_reuses_the_newest_and_evicts_the_oldest() {
        let mut list = FreeList::default();
        for (address, size_bytes) in [(1, 10), (2, 20), (3, 10), (4, 10)] {
            list.insert(Allocation { address, size_bytes, stream_id: 7 });
        }
        assert!(list.take_matching(10, 8).is_none());
        assert_eq!(list.take_matching(10, 7).unwrap().address, 4);
        let evicted = std::iter::from_fn(|| list.take_oldest_above(10));
        assert_eq!(evicted.map(|allocation| allocation.address).collect::<Vec<_>>(), [1, 2]);
        assert_eq!(list.get_cached_bytes(), 10);
    }

    #[test]
    fn test_free_list_removes_the_queues_of_unused_streams() {
        let mut list = FreeList::default();
        for stream_id in 0..10_000 {
            list.insert(Allocation { address: 1, size_bytes: 10, stream_id });
            assert!(list.take_matching(10, stream_id).is_some());
        }
        assert!(list.queues.len() <= MAX_EMPTY_QUEUE_COUNT);
    }
}
