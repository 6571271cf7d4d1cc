//! The map from table rows to cache slots: a bitmap with a precomputed rank for each word.
//!
//! Each 64-bit word covers 32 table rows. Its low half has a bit for each row that is cached, and
//! its high half counts the cached rows in all earlier words. A row's slot is the number of cached
//! rows before it.

use crate::base::Result;
use crate::execution::Executor;
use crate::memory::ScratchArray;
use crate::primitives::{BITS_PER_GROUP, list_set_bits};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};

pub const ROWS_PER_WORD: usize = 32;

/// Both arrays are int64, on the host.
pub struct CacheDirectory {
    pub words: IndexArray,
    /// The table row in each slot, ascending.
    pub row_ids: IndexArray,
}

impl CacheDirectory {
    /// Admits the first `capacity` distinct rows of `requested_rows`, or of the whole table if that
    /// is `None`. `requested_rows` is on the host, and every value is below `row_count`.
    pub fn new(
        row_count: usize,
        requested_rows: Option<&IndexArray>,
        capacity: usize,
    ) -> Result<Self> {
        let allocate = |len| IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, len);
        let mut bitmap = ScratchArray::<u64>::zeroed(row_count.div_ceil(64))?;
        let cached_count = match requested_rows {
            Some(rows) => with_ids!(rows.as_slice(), |rows| {
                admit_rows(rows.iter().map(|row| row.to_usize()), capacity, &mut bitmap)
            }),
            None => admit_rows(0..row_count, capacity, &mut bitmap),
        };
        let mut row_ids = allocate(cached_count + BITS_PER_GROUP)?;
        list_set_bits(&bitmap, bytemuck::cast_slice_mut(row_ids.as_typed_mut::<i64>()));

        let (mut words, mut rank) = (allocate(row_count.div_ceil(ROWS_PER_WORD))?, 0);
        let row_masks = bytemuck::cast_slice::<_, u32>(&bitmap);
        for (word, &mask) in words.as_typed_mut::<i64>().iter_mut().zip(row_masks) {
            *word = rank << ROWS_PER_WORD | i64::from(mask);
            rank += i64::from(mask.count_ones());
        }
        Ok(Self { words: words.freeze(), row_ids: row_ids.slice_prefix(cached_count) })
    }
}

/// Sets the bits of the first `capacity` distinct `rows`, and returns their number.
fn admit_rows(rows: impl Iterator<Item = usize>, capacity: usize, bitmap: &mut [u64]) -> usize {
    let mut count = 0;
    for row in rows {
        if count == capacity {
            break;
        }
        let (word, bit) = (&mut bitmap[row / 64], 1 << (row % 64));
        count += usize::from(*word & bit == 0);
        *word |= bit;
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_new_admits_distinct_rows_up_to_capacity() {
        let requested_rows = IndexArray::from_slice(&[33_i64, 2, 33, 0, 5]).unwrap();
        let directory = CacheDirectory::new(40, Some(&requested_rows), 3).unwrap();
        assert_eq!(directory.row_ids.as_typed::<i64>(), [0, 2, 33]);
        assert_eq!(directory.words.as_typed::<i64>(), [0b101, 2 << 32 | 0b10]);
    }
}
