//! Schedules the reads of a host table's rows, so that a mapped file that is not in the page cache
//! is read page by page with many reads in flight.
//!
//! A page fault on such a file blocks its thread, and reads a whole read-ahead window for one row.
//! `MADV_WILLNEED` reads only the given pages, asynchronously, but it costs a system call even if
//! they are cached. It is therefore used only once a probe or a page fault has caused I/O, and
//! until a call causes none: a probe misses the few uncached rows of a file that is mostly cached.
//! `mincore` cannot replace the probe: it reports every page of another user's file as cached.

use super::paging_history::{PagingState, get_paging_state, poll_thread_io, record_access};
use crate::base::Result;
use crate::memory::{ScratchArray, find_file_mappings};
use crate::parallel::Chunks;
use crate::tensor::{IndexArray, PinState, Tensor};
use crate::transfer::row_layout::RowLayout;
use once_cell::sync::Lazy;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A smaller table is within a few read-ahead windows.
const MIN_PAGED_TABLE_BYTES: usize = 4 << 20;
/// A probe reads one row of this many, up to `MAX_PROBED_ROWS`.
const ROWS_PER_PROBED_ROW: usize = 64;
const MAX_PROBED_ROWS: usize = 16;
/// A task that takes this long checks whether it has waited for I/O.
const SLOW_TASK_DURATION: Duration = Duration::from_micros(250);
/// The size of the pages that a task requests before it reads the first. It bounds the memory that
/// must stay cached.
const REQUESTED_BYTES_PER_TASK: usize = 8 << 20;
/// Linux truncates one request to the read-ahead window, which by default has this size.
const MAX_REQUEST_BYTES: usize = 128 << 10;

// SAFETY: `sysconf` has no preconditions.
static PAGE_BYTES: Lazy<usize> =
    Lazy::new(|| unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize);

/// Starts reading the pages of `addresses`, whose start is page-aligned. A failure only loses time.
fn request_pages(addresses: Range<usize>) {
    for start in addresses.clone().step_by(MAX_REQUEST_BYTES) {
        let size_bytes = MAX_REQUEST_BYTES.min(addresses.end - start);
        // SAFETY: this advice changes neither the contents nor the protection of any memory.
        unsafe { libc::madvise(start as *mut _, size_bytes, libc::MADV_WILLNEED) };
    }
}

fn round_to_pages(address: usize, size_bytes: usize) -> Range<usize> {
    address - address % *PAGE_BYTES..(address + size_bytes).next_multiple_of(*PAGE_BYTES)
}

fn can_be_paged_out(table: &Tensor) -> bool {
    table.pin_state != PinState::Pinned && table.get_address_range().len() >= MIN_PAGED_TABLE_BYTES
}

/// Returns whether reading some of the rows `table[index]` causes I/O.
fn probe_rows(table: &Tensor, index: &IndexArray) -> bool {
    let layout = RowLayout::from_tensor(table);
    let step = ROWS_PER_PROBED_ROW.max(index.len().div_ceil(MAX_PROBED_ROWS));
    let addresses = ((0..index.len()).rev().step_by(step))
        .map(|entry| index.get_value(entry) as usize)
        .filter(|&row| row < layout.row_count)
        .map(|row| layout.get_row_address(row));
    poll_thread_io();
    addresses.clone().for_each(|address| request_pages(round_to_pages(address, 1)));
    // Some file systems do not count their reads, but waiting for a page is a major fault.
    // SAFETY: each address is the first byte of a row that exists and is not empty.
    addresses.for_each(|address| _ = unsafe { (address as *const u8).read_volatile() });
    let has_io = poll_thread_io();
    record_access(table.address, has_io);
    has_io
}

fn has_uncached_rows(table: &Tensor, index: &IndexArray) -> bool {
    can_be_paged_out(table)
        && match get_paging_state(table.address) {
            PagingState::Cached => false,
            PagingState::Uncached => true,
            PagingState::Unknown | PagingState::PartlyCached => probe_rows(table, index),
        }
}

/// Returns whether to gather `table[index]`, instead of reading those rows in place. Both are on
/// the host.
pub fn may_have_uncached_rows(table: &Tensor, index: &IndexArray) -> bool {
    can_be_paged_out(table)
        && (get_paging_state(table.address) == PagingState::PartlyCached
            || has_uncached_rows(table, index))
}

/// Starts reading the pages of `table[index]`, if some are not cached. Both are on the host.
pub fn request_uncached_rows(table: &Tensor, index: &IndexArray) {
    if has_uncached_rows(table, index) {
        // A lack of scratch memory only loses time.
        _ = read_uncached_rows(table, index, &|_| {});
    }
}

/// Calls `read_entries` in parallel on ranges that together cover the positions of `index`, for it
/// to read those rows of `table`. The ranges of concurrent calls are disjoint, but a position may
/// be visited twice. While the table is in memory, the ranges are `tasks`.
pub fn schedule_row_reads(
    table: &Tensor,
    index: &IndexArray,
    tasks: Chunks,
    read_entries: impl Fn(Range<usize>) + Sync,
) {
    let is_uncached = has_uncached_rows(table, index);
    if !is_uncached && read_cached_rows(table, tasks, &read_entries) {
        return;
    }
    if read_uncached_rows(table, index, &read_entries).is_err() {
        tasks.for_each(read_entries);
    }
    if !is_uncached {
        // The tasks that stopped may have read all the pages that were missing.
        record_access(table.address, true);
    }
}

/// Runs `tasks`. Returns false if it stopped early, because a task had to read from a file.
fn read_cached_rows(
    table: &Tensor,
    tasks: Chunks,
    read_entries: &(impl Fn(Range<usize>) + Sync),
) -> bool {
    if !can_be_paged_out(table) {
        tasks.for_each(read_entries);
        return true;
    }
    let has_stopped = AtomicBool::new(false);
    tasks.for_each(|entries| {
        if has_stopped.load(Relaxed) {
            return;
        }
        let start_time = Instant::now();
        read_entries(entries);
        if start_time.elapsed() > SLOW_TASK_DURATION
            && poll_thread_io()
            && !find_file_mappings(&table.get_address_range()).is_empty()
        {
            has_stopped.store(true, Relaxed);
        }
    });
    !has_stopped.into_inner()
}

/// Reads the rows in the table's order, so that each page is read once and adjacent pages share a
/// request. It fails only if it cannot allocate its scratch memory, before it reads any row.
fn read_uncached_rows(
    table: &Tensor,
    index: &IndexArray,
    read_entries: &(impl Fn(Range<usize>) + Sync),
) -> Result {
    let layout = &RowLayout::from_tensor(table);
    let mut entries = ScratchArray::<[usize; 2]>::new(index.len())?;
    for (position, entry) in entries.iter_mut().enumerate() {
        *entry = [index.get_value(position) as usize, position];
    }
    entries.sort_unstable_by_key(|&[row, _]| row);
    let entries = &entries[..entries.partition_point(|&[row, _]| row < layout.row_count)];

    let range_count = layout.row_bytes / layout.contiguous_bytes;
    let row_span_bytes = table.slice_rows(0..1).get_address_range().len();
    let page_bytes_per_row =
        (row_span_bytes + *PAGE_BYTES).min(layout.row_bytes + range_count * *PAGE_BYTES);
    let has_io = AtomicBool::new(false);
    Chunks::new(entries.len(), REQUESTED_BYTES_PER_TASK / page_bytes_per_row).for_each(|task| {
        let entries = &entries[task];
        poll_thread_io();
        list_pages(layout, entries.iter().map(|&[row, _]| row)).into_iter().for_each(request_pages);
        entries.iter().for_each(|&[_, position]| read_entries(position..position + 1));
        has_io.fetch_or(poll_thread_io(), Relaxed);
    });
    record_access(table.address, has_io.into_inner());
    Ok(())
}

/// Returns the maximal ranges of whole pages that `rows` overlap, in address order.
fn list_pages(layout: &RowLayout, rows: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    for row in rows {
        layout.for_each_contiguous_range(layout.get_row_address(row), |address| {
            let pages = round_to_pages(address, layout.contiguous_bytes);
            if ranges.last() != Some(&pages) {
                ranges.push(pages);
            }
        });
    }
    ranges.sort_unstable_by_key(|pages| pages.start);
    ranges.dedup_by(|next, merged| {
        let is_adjacent = next.start <= merged.end;
        if is_adjacent {
            merged.end = merged.end.max(next.end);
        }
        is_adjacent
    });
    ranges
}
