//! Splits rows of edges into blocks of a fixed length.
//!
//! A scan of many short rows is then one flat loop. It has no branch that depends on a degree, and
//! prefetches at a fixed distance.

use crate::base::Result;
use crate::memory::{CACHE_LINE_BYTES, ScratchArray, prefetch};
use crate::tensor::IndexElement;
use bytemuck::{Pod, Zeroable};
use std::ops::{Deref, Range};

const PREFETCH_DISTANCE_BYTES: usize = 2 << 10;
/// The blocks of a row are written in groups of this many, so most rows take the same branches.
const BLOCKS_PER_GROUP: usize = 3;

/// Consecutive edges of one row. A row without edges has one empty block.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct EdgeBlock {
    pub first_position: usize,
    /// The index of the row in the list that was split.
    pub row: u32,
    /// The number of the row's edges from `first_position` on. It may exceed the block length.
    pub remaining_count: u32,
}

/// The blocks of up to `LENGTH` edges of a list of rows, in order.
pub struct EdgeBlocks<const LENGTH: usize> {
    blocks: ScratchArray<EdgeBlock>,
    block_count: usize,
}

impl<const LENGTH: usize> EdgeBlocks<LENGTH> {
    /// `rows` has the positions of each row.
    pub fn new(rows: impl Iterator<Item = Range<usize>> + Clone) -> Result<Self> {
        let count_blocks = |positions: &Range<usize>| {
            (positions.end - positions.start).saturating_sub(1) / LENGTH + 1
        };
        let block_count = rows.clone().map(|positions| count_blocks(&positions)).sum::<usize>();
        let mut blocks = ScratchArray::new(block_count + BLOCKS_PER_GROUP)?;
        let (output, mut index) = (&mut blocks[..], 0);
        for (row, positions) in rows.enumerate() {
            let end_index = index + count_blocks(&positions);
            let mut next_block = EdgeBlock {
                first_position: positions.start,
                row: row as u32,
                remaining_count: (positions.end - positions.start) as u32,
            };
            loop {
                // The next row overwrites the excess blocks.
                for block in &mut output[index..index + BLOCKS_PER_GROUP] {
                    *block = next_block;
                    next_block.first_position += LENGTH;
                    next_block.remaining_count =
                        next_block.remaining_count.wrapping_sub(LENGTH as u32);
                }
                index += BLOCKS_PER_GROUP;
                if index >= end_index {
                    break;
                }
            }
            index = end_index;
        }
        Ok(Self { blocks, block_count })
    }

    /// Returns `LENGTH` entries of `indices` from the first position of the block at `index`. Those
    /// past the end of its row are arbitrary. Call this once for each index, in order.
    #[inline(always)]
    pub fn load_sources<T: IndexElement>(&self, index: usize, indices: &[T]) -> [T; LENGTH] {
        let prefetch_distance = PREFETCH_DISTANCE_BYTES / size_of::<[T; LENGTH]>();
        if let Some(upcoming) = self.get(index + prefetch_distance) {
            let start = indices.as_ptr().wrapping_add(upcoming.first_position);
            for offset in (0..size_of::<[T; LENGTH]>()).step_by(CACHE_LINE_BYTES) {
                prefetch(start.wrapping_byte_add(offset));
            }
            prefetch(start.wrapping_add(LENGTH - 1));
        }
        let sources = &indices[self[index].first_position..];
        sources.first_chunk().copied().unwrap_or_else(|| pad_with_zeros(sources))
    }
}

impl<const LENGTH: usize> Deref for EdgeBlocks<LENGTH> {
    type Target = [EdgeBlock];

    #[inline(always)]
    fn deref(&self) -> &[EdgeBlock] {
        &self.blocks[..self.block_count]
    }
}

#[cold]
fn pad_with_zeros<T: IndexElement, const LENGTH: usize>(sources: &[T]) -> [T; LENGTH] {
    let mut padded = [T::from_usize(0); LENGTH];
    padded[..sources.len()].copy_from_slice(sources);
    padded
}
