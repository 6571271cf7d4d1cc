//! Decides when a cache whose table has been written is worth reloading.

use crate::base::sync::Mutex;

/// A smaller cache is always reloaded, which takes about as long as a batch's gather.
const MIN_BYPASSED_CACHE_BYTES: usize = 16 << 20;

/// A reload moves as many rows over PCIe as the cache holds. It pays only if at least that many are
/// gathered before the next write, so gathers bypass the cache of a table that changes more often.
pub struct ReloadPolicy {
    /// The cache's row count, or 0 for a small cache.
    min_row_count: usize,
    history: Mutex<WriteHistory>,
}

struct WriteHistory {
    version: Option<u64>,
    /// The numbers of rows gathered between the last two writes, and since the last.
    row_counts: [usize; 2],
}

impl ReloadPolicy {
    pub fn new(row_count: usize, row_bytes: usize) -> Self {
        let is_large = row_count * row_bytes >= MIN_BYPASSED_CACHE_BYTES;
        // The first load and the first reload are immediate.
        let history = Mutex::new(WriteHistory { version: None, row_counts: [usize::MAX; 2] });
        Self { min_row_count: if is_large { row_count } else { 0 }, history }
    }

    /// Records a gather of `row_count` rows at `version`. Returns whether a stale cache is reloaded.
    pub fn record_gather(&self, version: u64, row_count: usize) -> bool {
        let WriteHistory { version: last_version, row_counts } = &mut *self.history.lock();
        if last_version.replace(version).is_some_and(|last_version| last_version != version) {
            *row_counts = [row_counts[1], 0];
        }
        row_counts[1] = row_counts[1].saturating_add(row_count);
        row_counts.iter().any(|&count| count >= self.min_row_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_large_cache_is_reloaded_only_while_writes_are_rare() {
        let policy = ReloadPolicy::new(1000, MIN_BYPASSED_CACHE_BYTES);
        let decisions = [0, 1, 2, 3, 3, 3, 4, 5].map(|version| policy.record_gather(version, 400));
        assert_eq!(decisions, [true, true, false, false, false, true, true, false]);
    }

    #[test]
    fn test_small_cache_is_always_reloaded() {
        let policy = ReloadPolicy::new(1000, 64);
        assert!((0..4).all(|version| policy.record_gather(version, 1)));
    }
}
