//! Gathers contiguous rows with non-temporal AVX stores of whole cache lines.
//!
//! Such a store does not load its line first. Each one is paired with one prefetch in a later row,
//! so that reads and writes overlap, and the gather takes little longer than reading the rows.

use crate::memory::{CACHE_LINE_BYTES, fence_nontemporal_stores, prefetch_to_l2};
use crate::transfer::row_layout::RowLayout;
use std::arch::x86_64::{__m256i, _mm256_stream_si256};
use std::ops::Range;
use std::ptr;

/// The distance by which prefetching leads copying, rounded up to whole rows.
const PREFETCH_DISTANCE_BYTES: usize = 4096;

/// Shorter rows lose more time in the lines that two of them share than they gain.
const MIN_ROW_BYTES: usize = 4 * CACHE_LINE_BYTES;

type CacheLine = [__m256i; 2];

/// Returns whether `stream_rows` supports `table` on this CPU.
pub fn can_stream_rows(table: &RowLayout) -> bool {
    table.contiguous_bytes == table.row_bytes
        && table.row_bytes >= MIN_ROW_BYTES
        && is_x86_feature_detected!("avx")
}

/// # Safety
/// Both addresses are valid for a cache line, and `destination` is aligned to one.
#[inline]
#[target_feature(enable = "avx")]
unsafe fn stream_line(source: usize, destination: usize) {
    let destination = destination as *mut __m256i;
    // SAFETY: guaranteed by the caller.
    unsafe {
        let [low, high] = (source as *const CacheLine).read_unaligned();
        _mm256_stream_si256(destination, low);
        _mm256_stream_si256(destination.add(1), high);
    }
}

/// Copies table row `get_table_row(i)` to row `i` of the dense array at `dense_address`, for each
/// `i` in `dense_rows`. Skips a table row that is out of range.
///
/// # Safety
/// `can_stream_rows(table)` holds. Both arrays are valid host memory and do not overlap. The dense
/// array has `dense_rows`, and no other thread accesses them.
#[target_feature(enable = "avx")]
pub unsafe fn stream_rows(
    table: &RowLayout,
    dense_address: usize,
    dense_rows: Range<usize>,
    get_table_row: impl Fn(usize) -> usize,
) {
    let row_bytes = table.row_bytes;
    let prefetch_distance = PREFETCH_DISTANCE_BYTES.div_ceil(row_bytes);
    let find_source = |dense_row: usize| {
        let table_row = (dense_row < dense_rows.end).then(|| get_table_row(dense_row));
        table_row.filter(|&row| row < table.row_count).map(|row| table.get_row_address(row))
    };
    let mut is_head_written = false;
    for dense_row in dense_rows.clone() {
        let Some(source) = find_source(dense_row) else { continue };
        let destination = dense_address + dense_row * row_bytes;
        // The row's head and tail share their lines of the dense array with the adjacent rows.
        let head_bytes = destination.wrapping_neg() % CACHE_LINE_BYTES;
        let tail_bytes = (row_bytes - head_bytes) % CACHE_LINE_BYTES;
        let tail_offset = row_bytes - tail_bytes;
        let upcoming = find_source(dense_row + prefetch_distance).unwrap_or(source);
        let prefetch_upcoming = |offset: usize| prefetch_to_l2((upcoming + offset) as *const u8);
        // SAFETY: all accesses lie in this row or the next, in the table and in the dense array.
        // The next one is in `dense_rows`, and a row has at least `CACHE_LINE_BYTES`.
        unsafe {
            if !is_head_written {
                ptr::copy_nonoverlapping(source as *const u8, destination as *mut u8, head_bytes);
            }
            prefetch_upcoming(0);
            let mut offset = head_bytes;
            while offset < tail_offset {
                prefetch_upcoming(offset + CACHE_LINE_BYTES - 1);
                stream_line(source + offset, destination + offset);
                offset += CACHE_LINE_BYTES;
            }
            prefetch_upcoming(head_bytes);
            prefetch_upcoming(row_bytes - 1);
            let next_source = find_source(dense_row + 1);
            is_head_written = next_source.is_some();
            match next_source {
                _ if tail_bytes == 0 => {}
                Some(next_source) => {
                    let lines = [source + row_bytes - CACHE_LINE_BYTES, next_source]
                        .map(|address| (address as *const CacheLine).read_unaligned());
                    let joined = lines.as_ptr().expose_provenance() + CACHE_LINE_BYTES - tail_bytes;
                    stream_line(joined, destination + tail_offset);
                }
                None => ptr::copy_nonoverlapping(
                    (source + tail_offset) as *const u8,
                    (destination + tail_offset) as *mut u8,
                    tail_bytes,
                ),
            }
        }
    }
    fence_nontemporal_stores();
}
