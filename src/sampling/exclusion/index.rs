//! Lets the CPU samplers find and skip the excluded positions within a row.

use crate::parallel::compute_exclusive_sum;
use crate::tensor::IndexArray;
use std::hint::select_unpredictable;
use std::ops::Range;

const MAX_BUCKET_COUNT: usize = 1 << 14;
/// The resolution of `ExclusionIndex::occupancy_bitmap`.
const BITS_PER_BUCKET: usize = 16;
/// Up to this many excluded positions in a row, one pass for each is faster than a search.
const MAX_LINEAR_SKIP_COUNT: usize = 6;

/// The sorted excluded positions, with a bucket directory that narrows the search for a row's
/// positions in constant time.
pub struct ExclusionIndex {
    positions: IndexArray,
    /// The number of positions below `bucket << bucket_shift`, for each bucket.
    bucket_offsets: Vec<usize>,
    bucket_shift: u32,
    /// A bit is set if its fraction of a bucket contains a position. This rejects most rows.
    occupancy_bitmap: Vec<u8>,
}

impl ExclusionIndex {
    /// `positions` are ascending int64 values below `edge_count`, in host memory.
    pub fn new(positions: &IndexArray, edge_count: usize) -> Self {
        let values: &[i64] = positions.as_typed();
        let bucket_count = (8 * values.len()).next_power_of_two().min(MAX_BUCKET_COUNT);
        let bucket_shift =
            edge_count.next_power_of_two().ilog2().saturating_sub(bucket_count.ilog2());
        let mut bucket_offsets = vec![0; (edge_count >> bucket_shift) + 2];
        values.iter().for_each(|&position| bucket_offsets[position as usize >> bucket_shift] += 1);
        compute_exclusive_sum(&mut bucket_offsets);
        // The padding lets `may_intersect` load 8 bytes at any offset.
        let mut occupancy_bitmap = vec![0; bucket_offsets.len() * BITS_PER_BUCKET / 8 + 8];
        for &position in values {
            let bit = (position as usize * BITS_PER_BUCKET) >> bucket_shift;
            occupancy_bitmap[bit / 8] |= 1 << (bit % 8);
        }
        Self { positions: positions.clone(), bucket_offsets, bucket_shift, occupancy_bitmap }
    }

    #[inline(always)]
    pub fn get_positions(&self) -> &[i64] {
        self.positions.as_typed()
    }

    /// Whether `range` may contain an excluded position. False positives are possible.
    #[inline(always)]
    fn may_intersect(&self, range: Range<usize>) -> bool {
        let [first_bit, last_bit] = [range.start, range.end]
            .map(|position| (position * BITS_PER_BUCKET) >> self.bucket_shift);
        let bytes = self.occupancy_bitmap[first_bit / 8..].first_chunk().expect("it is padded");
        let bits = u64::from_le_bytes(*bytes) >> (first_bit % 8);
        last_bit - first_bit >= 56 || bits << (63 - (last_bit - first_bit)) != 0
    }

    /// Returns the indices in `get_positions` of the positions within `start..end`.
    #[inline(always)]
    pub fn find_in_range(&self, Range { start, end }: Range<usize>) -> Range<usize> {
        if !self.may_intersect(start..end) {
            return 0..0;
        }
        self.count_below(start)..self.count_below(end)
    }

    /// Returns the number of positions below `bound`, which is at most the graph's edge count.
    #[inline(always)]
    pub fn count_below(&self, bound: usize) -> usize {
        let bucket = bound >> self.bucket_shift;
        let (start, end) = (self.bucket_offsets[bucket], self.bucket_offsets[bucket + 1]);
        let positions = &self.get_positions()[start..];
        let is_below = |position: &i64| (*position as usize) < bound;
        // A bucket rarely has more positions, and counting those has no unpredictable branch.
        start
            + match positions.first_chunk::<4>() {
                Some(first) if end - start <= first.len() => {
                    first.iter().map(|position| usize::from(is_below(position))).sum()
                }
                _ => positions[..end - start].partition_point(is_below),
            }
    }
}

/// Converts `positions` in a row from which the sorted `excluded` positions have been deleted to
/// positions in the graph.
#[inline]
pub fn skip_excluded_positions(excluded: &[i64], positions: &mut [usize]) {
    if excluded.len() <= MAX_LINEAR_SKIP_COUNT {
        for &skipped in excluded {
            positions
                .iter_mut()
                .for_each(|position| *position += usize::from(skipped as usize <= *position));
        }
        return;
    }
    // The searches have no branch on a comparison, and the same number of steps, so they overlap.
    for position in positions {
        let is_before = |index: usize| excluded[index] as usize - index <= *position;
        let (mut first, mut length) = (0, excluded.len());
        while length > 1 {
            let half = length / 2;
            first += select_unpredictable(is_before(first + half), half, 0);
            length -= half;
        }
        *position += first + usize::from(is_before(first));
    }
}
