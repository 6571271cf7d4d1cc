//! Copies rows between host tensors on the thread pool, with software prefetching.

use super::paging::schedule_row_reads;
use super::row_owners::{count_scatter_tasks, for_each_owned_batch};
use super::short_rows::{RowPair, copy_short_rows, has_short_rows};
use crate::base::Device;
use crate::memory::{
    CACHE_LINE_BYTES, MIN_NONTEMPORAL_BYTES, copy_nontemporal, fence_nontemporal_stores,
    for_each_prefetched, prefetch, prefetch_to_l2,
};
use crate::parallel::{self, Chunks};
use crate::tensor::{IndexArray, IndexElement, Tensor, with_ids};
use crate::transfer::row_layout::{BYTES_PER_TASK, RowLayout};
use std::ops::Range;
use std::ptr;

const MIN_ROWS_PER_TASK: usize = 32;
/// The number of cache lines by which prefetching leads copying.
const PREFETCH_DISTANCE_LINES: usize = 128;
/// The hardware prefetcher loads the rest of a longer row.
const MAX_PREFETCH_LINES_PER_ROW: usize = 16;
/// The `RANGE_BYTES` of a `RowCopier` that reads the size from the table's layout.
const DYNAMIC_SIZE: usize = 0;

#[inline(always)]
fn count_prefetch_lines(row_bytes: usize) -> usize {
    (row_bytes.div_ceil(CACHE_LINE_BYTES) + 1).min(MAX_PREFETCH_LINES_PER_ROW)
}

/// Returns the number of rows by which `prefetch_row` should lead the use of a row.
pub fn get_row_prefetch_distance(row_bytes: usize) -> usize {
    PREFETCH_DISTANCE_LINES / count_prefetch_lines(row_bytes)
}

/// Prefetches the first cache lines of a row. `row_bytes` must be positive.
#[inline(always)]
pub fn prefetch_row(address: usize, row_bytes: usize) {
    for line in 0..count_prefetch_lines(row_bytes) {
        prefetch(address.wrapping_add((line * CACHE_LINE_BYTES).min(row_bytes - 1)) as *const u8);
    }
}

/// The kind of store instruction with which a gather writes its output.
#[derive(Clone, Copy, PartialEq)]
enum StoreMode {
    Cached,
    /// Bypasses the CPU caches, if the rows are contiguous, and wide or aligned to 16 bytes, but not short.
    Nontemporal,
}

impl StoreMode {
    fn for_output(size_bytes: usize) -> Self {
        if size_bytes >= MIN_NONTEMPORAL_BYTES { Self::Nontemporal } else { Self::Cached }
    }
}

/// Copies rows between `table` and a dense array. `RANGE_BYTES` is `table.contiguous_bytes` as a
/// compile-time constant, or `DYNAMIC_SIZE`.
struct RowCopier<'a, const RANGE_BYTES: usize> {
    table: &'a RowLayout,
    dense_address: usize,
}

impl<const RANGE_BYTES: usize> RowCopier<'_, RANGE_BYTES> {
    /// Does nothing if `table_row` is out of range.
    ///
    /// # Safety
    /// Both arrays are valid host memory and do not overlap, the dense array has a row `dense_row`,
    /// and no other thread accesses the row that is written.
    #[inline(always)]
    unsafe fn copy_row<const IS_SCATTER: bool>(&self, dense_row: usize, table_row: usize) {
        if table_row >= self.table.row_count {
            return;
        }
        let range_bytes =
            if RANGE_BYTES == DYNAMIC_SIZE { self.table.contiguous_bytes } else { RANGE_BYTES };
        let row_address = self.table.get_row_address(table_row);
        let mut dense_address = self.dense_address + dense_row * self.table.row_bytes;
        self.table.for_each_contiguous_range(row_address, |table_address| {
            let (source, destination) = if IS_SCATTER {
                (dense_address, table_address)
            } else {
                (table_address, dense_address)
            };
            // SAFETY: both ranges lie in rows that exist, and the two arrays do not overlap.
            unsafe {
                ptr::copy_nonoverlapping(source as *const u8, destination as *mut u8, range_bytes)
            };
            dense_address += range_bytes;
        });
    }

    #[inline(always)]
    fn prefetch_table_row(&self, table_row: usize) {
        let address = self.table.get_row_address(table_row);
        if RANGE_BYTES == DYNAMIC_SIZE {
            prefetch_row(address, self.table.contiguous_bytes)
        } else {
            prefetch_to_l2(address as *const u8)
        }
    }

    /// Copies table row `get_table_row(i)` to dense row `i`, for each `i` in `dense_rows`.
    ///
    /// # Safety
    /// Both arrays are valid host memory and do not overlap. The dense array has `dense_rows`, and
    /// no other thread accesses them.
    unsafe fn gather_range(
        &self,
        dense_rows: Range<usize>,
        get_table_row: impl Fn(usize) -> usize,
        store_mode: StoreMode,
    ) {
        if has_short_rows(self.table) {
            let get_pair =
                move |dense_row| RowPair { dense_row, table_row: get_table_row(dense_row) };
            // SAFETY: guaranteed by the caller.
            return unsafe {
                copy_short_rows::<false>(self.table, self.dense_address, dense_rows, get_pair)
            };
        }
        #[cfg(target_arch = "x86_64")]
        if store_mode == StoreMode::Nontemporal && super::streaming::can_stream_rows(self.table) {
            // SAFETY: guaranteed by the caller.
            return unsafe {
                super::streaming::stream_rows(
                    self.table,
                    self.dense_address,
                    dense_rows,
                    get_table_row,
                )
            };
        }
        let RowLayout { row_count, contiguous_bytes, row_bytes, .. } = *self.table;
        let prefetch_source = |dense_row: usize| self.prefetch_table_row(get_table_row(dense_row));
        let is_nontemporal = store_mode == StoreMode::Nontemporal
            && RANGE_BYTES == DYNAMIC_SIZE
            && contiguous_bytes == row_bytes
            && (self.dense_address | row_bytes).is_multiple_of(16);
        let prefetch_distance = get_row_prefetch_distance(contiguous_bytes);
        for_each_prefetched(dense_rows, prefetch_distance, prefetch_source, |dense_row| {
            let table_row = get_table_row(dense_row);
            if is_nontemporal && table_row < row_count {
                let source = self.table.get_row_address(table_row);
                let destination = self.dense_address + dense_row * row_bytes;
                // SAFETY: both rows exist, and `destination` and `row_bytes` are multiples of 16.
                unsafe { copy_nontemporal(source, destination, row_bytes) };
            } else {
                // SAFETY: guaranteed by the caller.
                unsafe { self.copy_row::<false>(dense_row, table_row) };
            }
        });
        if is_nontemporal {
            fence_nontemporal_stores();
        }
    }

    /// Copies the dense rows of `pairs` to the table, in order.
    ///
    /// # Safety
    /// Both arrays are valid host memory and do not overlap, the dense array has the listed rows,
    /// and no other thread accesses the listed table rows.
    unsafe fn scatter_pairs(&self, pairs: &[RowPair], is_parallel: bool) {
        let RowCopier { table, dense_address } = *self;
        if has_short_rows(table) {
            let get_pair = move |position: usize| pairs[position];
            // SAFETY: guaranteed by the caller.
            return unsafe {
                copy_short_rows::<true>(table, dense_address, 0..pairs.len(), get_pair)
            };
        }
        let prefetch_pair = |position: usize| {
            let RowPair { dense_row, table_row } = pairs[position];
            self.prefetch_table_row(table_row);
            // Skipping the other tasks' dense rows defeats the hardware prefetcher.
            if RANGE_BYTES == DYNAMIC_SIZE && is_parallel {
                prefetch_row(dense_address + dense_row * table.row_bytes, table.row_bytes);
            }
        };
        let distance = get_row_prefetch_distance(table.contiguous_bytes);
        for_each_prefetched(0..pairs.len(), distance, prefetch_pair, |position| {
            let RowPair { dense_row, table_row } = pairs[position];
            // SAFETY: guaranteed by the caller.
            unsafe { self.copy_row::<true>(dense_row, table_row) }
        });
    }
}

/// Evaluates `$body` with a `RowCopier`, specialized if the table's contiguous ranges have the size
/// of an int32 or int64 ID.
macro_rules! with_row_copier {
    ($table:expr, $dense_address:expr, |$copier:ident| $body:expr) => {{
        let (table, dense_address) = ($table, $dense_address);
        match table.contiguous_bytes {
            4 => (|$copier: RowCopier<4>| $body)(RowCopier { table, dense_address }),
            8 => (|$copier: RowCopier<8>| $body)(RowCopier { table, dense_address }),
            _ => (|$copier: RowCopier<DYNAMIC_SIZE>| $body)(RowCopier { table, dense_address }),
        }
    }};
}

fn assert_on_host(first: &Tensor, second: &Tensor) {
    assert!(first.get_device() == Device::Cpu && second.get_device() == Device::Cpu);
}

/// Copies `input` to `output`. They are dense, have the same size, and do not overlap.
pub fn copy_bytes(input: &Tensor, output: &Tensor) {
    assert_on_host(input, output);
    assert_eq!(input.get_size_bytes(), output.get_size_bytes());
    Chunks::new(input.get_size_bytes(), BYTES_PER_TASK).for_each(|range| {
        let source = (input.address + range.start) as *const u8;
        let destination = (output.address + range.start) as *mut u8;
        // SAFETY: `range` lies within both tensors, and the tasks' ranges are disjoint.
        unsafe { ptr::copy_nonoverlapping(source, destination, range.len()) };
    });
}

/// Computes `output = table[index]`, or copies every row if `index` is `None`. Skips an index that
/// is out of range. `output` is dense and does not overlap `table`.
pub fn gather_rows(table: &Tensor, index: Option<&IndexArray>, output: &Tensor) {
    let layout = &RowLayout::from_tensor(table);
    let row_count = index.map_or(layout.row_count, |index| index.len());
    let output_bytes = output.get_size_bytes();
    assert_on_host(table, output);
    assert_eq!(row_count * layout.row_bytes, output_bytes);
    if output_bytes == 0 {
        return;
    }
    let store_mode = StoreMode::for_output(output_bytes);
    with_row_copier!(layout, output.address, |copier| {
        // A task cannot prefetch its first row, so it gets several while all threads have work.
        let min_row_count = MIN_ROWS_PER_TASK.min(row_count / (8 * parallel::get_thread_count()));
        let tasks = Chunks::new(row_count, layout.count_rows_per_task().max(min_row_count));
        match index {
            Some(index) => schedule_row_reads(table, index, tasks, |range| {
                with_ids!(index.as_slice(), |index| {
                    // SAFETY: `output` has `row_count` rows, and concurrent ranges are disjoint.
                    unsafe {
                        copier.gather_range(range, move |row| index[row].to_usize(), store_mode)
                    }
                })
            }),
            // SAFETY: as above.
            None => {
                tasks.for_each(|range| unsafe { copier.gather_range(range, |row| row, store_mode) })
            }
        }
    });
}

/// Computes `output = concatenate(tables)[index]`, for dense tables with the same row size.
/// `first_rows` has each one's first row in the concatenation. Skips an index that is out of range.
pub fn gather_concatenated_rows(
    tables: &[&Tensor],
    first_rows: &[usize],
    index: &IndexArray,
    output: &Tensor,
) {
    let output_bytes = output.get_size_bytes();
    if output_bytes == 0 {
        return;
    }
    let row_bytes = output_bytes / index.len();
    for table in tables {
        assert_on_host(table, output);
        assert!(table.is_dense() && table.get_size_bytes() == table.shape[0] as usize * row_bytes);
    }
    // A table with a row at every address. The last of them is out of range.
    let address_space = &RowLayout {
        address: 0,
        row_count: usize::MAX,
        row_stride: 1,
        row_bytes,
        contiguous_bytes: row_bytes,
        strided_axes: Default::default(),
    };
    let find_address = |row: usize| {
        let position = first_rows.partition_point(|&first_row| first_row <= row) - 1;
        let (table, row) = (tables[position], row - first_rows[position]);
        if row < table.shape[0] as usize { table.address + row * row_bytes } else { usize::MAX }
    };
    let store_mode = StoreMode::for_output(output_bytes);
    let tasks =
        Chunks::new(index.len(), address_space.count_rows_per_task().max(MIN_ROWS_PER_TASK));
    with_row_copier!(address_space, output.address, |copier| tasks.for_each(|range| {
        let addresses: Vec<_> = with_ids!(index.as_slice(), |index| {
            index[range.clone()].iter().map(|row| find_address(row.to_usize())).collect()
        });
        let first_row = range.start;
        // SAFETY: each address is that of a table's row, and the tasks' ranges are disjoint.
        unsafe { copier.gather_range(range, |row| addresses[row - first_row], store_mode) }
    }));
}

/// Copies the rows `table[index]` densely to `output_address`, without using the thread pool.
///
/// # Safety
/// `table` describes a live host tensor. `output_address` is valid for writes of `index.len()`
/// rows, which no other thread accesses.
pub unsafe fn gather_on_current_thread<T: IndexElement>(
    table: &RowLayout,
    index: &[T],
    output_address: usize,
) {
    with_row_copier!(table, output_address, |copier| {
        let get_table_row = move |row: usize| index[row].to_usize();
        // SAFETY: guaranteed by the caller.
        unsafe { copier.gather_range(0..index.len(), get_table_row, StoreMode::Cached) }
    });
}

/// Computes `table[index] = rows`. Skips an index that is out of range; of duplicate indices, the
/// last takes effect. `rows` is dense and does not overlap `table`.
pub fn scatter_rows(table: &Tensor, index: &IndexArray, rows: &Tensor) {
    let layout = &RowLayout::from_tensor(table);
    assert_on_host(table, rows);
    assert_eq!(index.len() * layout.row_bytes, rows.get_size_bytes());
    if rows.get_size_bytes() == 0 {
        return;
    }
    let task_count = count_scatter_tasks(layout, index);
    if has_short_rows(layout) && task_count == 1 {
        return with_ids!(index.as_slice(), |index| {
            let get_pair = move |dense_row: usize| RowPair {
                dense_row,
                table_row: index[dense_row].to_usize(),
            };
            // SAFETY: `rows` has `index.len()` rows, and only this thread writes.
            unsafe { copy_short_rows::<true>(layout, rows.address, 0..index.len(), get_pair) }
        });
    }
    with_row_copier!(layout, rows.address, |copier| {
        parallel::for_each_task(task_count, |task| {
            for_each_owned_batch(layout, index, [task, task_count], &mut |pairs| {
                // SAFETY: `rows` has `index.len()` rows, and only `task` writes these table rows.
                unsafe { copier.scatter_pairs(pairs, task_count > 1) }
            })
        })
    });
}
