//! Interleaved binary searches on the CPU.

use super::bits::iter_set_bits;
use crate::memory::prefetch;
use std::hint::select_unpredictable;
use std::ops::Range;

/// The searches that are interleaved: one for each bit of a `u64` mask.
pub const SEARCH_BATCH_SIZE: usize = 64;

/// Runs a binary search in each of `ranges`, which index `elements`. On return, `ranges[i]` is
/// empty and starts at its first `index` for which `is_before(i, index)` is false.
///
/// The searches advance in lockstep so that their cache misses overlap. `elements` is used only for
/// prefetching.
#[inline(always)]
pub fn find_partition_points<T>(
    elements: &[T],
    ranges: &mut [Range<usize>],
    is_before: impl Fn(usize, usize) -> bool,
) {
    for (batch_index, ranges) in ranges.chunks_mut(SEARCH_BATCH_SIZE).enumerate() {
        let prefetch_middle = |range: &Range<usize>| {
            prefetch(elements.as_ptr().wrapping_add((range.start + range.end) / 2))
        };
        ranges.iter().for_each(prefetch_middle);
        let mut active_lanes = ranges
            .iter()
            .enumerate()
            .fold(0, |mask, (lane, range)| mask | u64::from(range.start < range.end) << lane);
        while active_lanes != 0 {
            for lane in iter_set_bits(std::mem::take(&mut active_lanes)) {
                let Range { start, end } = ranges[lane];
                let middle = (start + end) / 2;
                let is_middle_before = is_before(batch_index * SEARCH_BATCH_SIZE + lane, middle);
                let start = select_unpredictable(is_middle_before, middle + 1, start);
                let end = select_unpredictable(is_middle_before, end, middle);
                ranges[lane] = start..end;
                prefetch_middle(&(start..end));
                active_lanes |= u64::from(start < end) << lane;
            }
        }
    }
}
