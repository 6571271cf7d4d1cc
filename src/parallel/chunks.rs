//! Parallel loops over fixed-size chunks of an index range.

use super::disjoint_slice::DisjointSlice;
use super::tasks::{for_each_task, map_tasks};
use std::ops::Range;

/// `0..len` split into ranges of `chunk_size`, one for each task. The last may be shorter.
#[derive(Clone, Copy)]
pub struct Chunks {
    len: usize,
    chunk_size: usize,
}

impl Chunks {
    /// A `chunk_size` of 0 is treated as 1.
    pub fn new(len: usize, chunk_size: usize) -> Self {
        Self { len, chunk_size: chunk_size.max(1) }
    }

    pub fn count_chunks(self) -> usize {
        self.len.div_ceil(self.chunk_size)
    }

    pub fn get_range(self, chunk_index: usize) -> Range<usize> {
        chunk_index * self.chunk_size..self.len.min((chunk_index + 1) * self.chunk_size)
    }

    /// Runs `task` on each chunk's range, in parallel.
    pub fn for_each(self, task: impl Fn(Range<usize>) + Sync) {
        for_each_task(self.count_chunks(), |chunk_index| task(self.get_range(chunk_index)));
    }

    /// Like `for_each`, and returns the results in chunk order.
    pub fn map<T: Send>(self, task: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
        map_tasks(self.count_chunks(), |chunk_index| task(self.get_range(chunk_index)))
    }

    /// Runs `task(range, &mut output[range])` for each chunk. `output` has `len` elements.
    pub fn for_each_mut<T: Send>(
        self,
        output: &mut [T],
        task: impl Fn(Range<usize>, &mut [T]) + Sync,
    ) {
        let output = DisjointSlice::new(output);
        // SAFETY: chunks do not overlap.
        self.for_each(|range| task(range.clone(), unsafe { output.get_range_mut(range) }));
    }
}

/// Replaces each count with the sum of the preceding ones, and returns the total. It turns
/// per-chunk output sizes into output offsets.
pub fn compute_exclusive_sum(counts: &mut [usize]) -> usize {
    counts.iter_mut().fold(0, |sum, count| sum + std::mem::replace(count, sum))
}
