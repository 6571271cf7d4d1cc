//! Copies contiguous host rows that are short, such as IDs, labels and masks.
//!
//! For those, a call of `memcpy` or a reload of the layout would take longer than the copy.

use crate::memory::{CACHE_LINE_BYTES, for_each_prefetched, prefetch_to_l2};
use crate::transfer::row_layout::RowLayout;
use std::ops::Range;
use std::ptr;

/// In rows.
const PREFETCH_DISTANCE: usize = 64;
/// In a smaller table, out-of-order execution hides the cache misses.
pub const MIN_PREFETCHED_TABLE_BYTES: usize = 4 << 20;

/// The indices of one row in the table and in the dense array. The derived order groups by table row.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowPair {
    pub table_row: usize,
    pub dense_row: usize,
}

/// A short row is contiguous and below one cache line, or below four in a table that is cached.
pub fn has_short_rows(table: &RowLayout) -> bool {
    let is_cached = table.count_spanned_bytes() < MIN_PREFETCHED_TABLE_BYTES;
    let line_count = if is_cached { 4 } else { 1 };
    table.contiguous_bytes == table.row_bytes
        && (1..line_count * CACHE_LINE_BYTES).contains(&table.row_bytes)
}

/// Copies the row `get_pair(position)` for each of `positions`, in order: to the table if
/// `IS_SCATTER`, and otherwise from it. Skips a table row that is out of range.
///
/// # Safety
/// `has_short_rows(table)` holds. Both arrays are valid host memory and do not overlap. The dense
/// array has the listed rows, and no other thread accesses the rows that are written.
pub unsafe fn copy_short_rows<const IS_SCATTER: bool>(
    table: &RowLayout,
    dense_address: usize,
    positions: Range<usize>,
    get_pair: impl Fn(usize) -> RowPair,
) {
    let copy_rows = match table.row_bytes.ilog2() {
        0 => copy_in_blocks::<1, IS_SCATTER>,
        1 => copy_in_blocks::<2, IS_SCATTER>,
        2 => copy_in_blocks::<4, IS_SCATTER>,
        3 => copy_in_blocks::<8, IS_SCATTER>,
        4 => copy_in_blocks::<16, IS_SCATTER>,
        5 => copy_in_blocks::<32, IS_SCATTER>,
        6 => copy_in_blocks::<64, IS_SCATTER>,
        _ => copy_in_blocks::<128, IS_SCATTER>,
    };
    // SAFETY: guaranteed by the caller, and a row has one to two blocks.
    unsafe { copy_rows(table, dense_address, positions, get_pair) }
}

/// Copies each row as one block, or as two that overlap.
///
/// # Safety
/// As for `copy_short_rows`, and `table.row_bytes` is in `BLOCK_BYTES..2 * BLOCK_BYTES`.
unsafe fn copy_in_blocks<const BLOCK_BYTES: usize, const IS_SCATTER: bool>(
    table: &RowLayout,
    dense_address: usize,
    positions: Range<usize>,
    get_pair: impl Fn(usize) -> RowPair,
) {
    // These copies stay in registers, whereas a store through a raw pointer could change `table`.
    let RowLayout { address, row_count, row_stride, row_bytes, .. } = *table;
    let get_row_address =
        move |row: usize| address.wrapping_add_signed((row as isize).wrapping_mul(row_stride));
    let tail_offset = row_bytes - BLOCK_BYTES;
    let copy_row = |position| {
        let RowPair { dense_row, table_row } = get_pair(position);
        if table_row >= row_count {
            return;
        }
        let addresses = (get_row_address(table_row), dense_address + dense_row * row_bytes);
        let (source, destination) = if IS_SCATTER { (addresses.1, addresses.0) } else { addresses };
        let (source, destination) = (source as *const u8, destination as *mut u8);
        // SAFETY: both blocks lie in rows that exist, and the two arrays do not overlap.
        unsafe {
            ptr::copy_nonoverlapping(source, destination, BLOCK_BYTES);
            if tail_offset > 0 {
                let (source, destination) = (source.add(tail_offset), destination.add(tail_offset));
                ptr::copy_nonoverlapping(source, destination, BLOCK_BYTES);
            }
        }
    };
    if table.count_spanned_bytes() < MIN_PREFETCHED_TABLE_BYTES {
        return positions.for_each(copy_row);
    }
    let prefetch_row = |position| {
        let address = get_row_address(get_pair(position).table_row);
        prefetch_to_l2(address as *const u8);
        if BLOCK_BYTES >= 16 {
            prefetch_to_l2(address.wrapping_add(row_bytes - 1) as *const u8);
        }
    };
    for_each_prefetched(positions, PREFETCH_DISTANCE, prefetch_row, copy_row);
}
