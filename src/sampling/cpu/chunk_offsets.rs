//! Splits a list into chunks that may differ in length.

use smallvec::SmallVec;
use std::ops::Range;

/// The start of each chunk, followed by the length of the list.
pub struct ChunkOffsets(SmallVec<[usize; 2]>);

impl ChunkOffsets {
    /// Splits `0..length` into chunks of `chunk_size`. The last one may be shorter.
    pub fn with_chunk_size(length: usize, chunk_size: usize) -> Self {
        Self((0..length).step_by(chunk_size.max(1)).chain([length]).collect())
    }

    pub fn count_chunks(&self) -> usize {
        self.0.len() - 1
    }

    pub fn get_range(&self, chunk: usize) -> Range<usize> {
        self.0[chunk]..self.0[chunk + 1]
    }

    /// Returns the start of each chunk. The caller must keep them sorted, since threads rely on the
    /// chunks being disjoint.
    pub fn get_starts_mut(&mut self) -> &mut [usize] {
        let chunk_count = self.count_chunks();
        &mut self.0[..chunk_count]
    }
}
