//! Adds rows to a host table on the CPU.

use crate::base::{Device, Result};
use crate::memory::{ensure_available_memory, for_each_prefetched, prefetch_to_l2};
use crate::parallel;
use crate::tensor::{FloatElement, IndexArray, NumericType, Tensor};
use crate::transfer::RowLayout;
use crate::transfer::row_copy::cpu::{get_row_prefetch_distance, prefetch_row};
use crate::transfer::row_copy::row_owners::{
    count_owner_tasks, count_scatter_tasks, for_each_owned_batch,
};
use crate::transfer::row_copy::short_rows::{MIN_PREFETCHED_TABLE_BYTES, RowPair};
use half::{bf16, f16};
use std::num::Wrapping;
use std::ops::Add;
use std::{array, slice};

/// Partitions the rows of `table` among parallel tasks, and runs `process_entries` on each task's
/// sorted elements of `index`, without those that are out of range. `process_entries` may allocate
/// up to twice the size of a row.
pub fn for_each_row_owner(
    table: &RowLayout,
    index: &IndexArray,
    process_entries: impl Fn(&[RowPair]) + Sync,
) -> Result {
    let task_count = count_owner_tasks(table, index);
    // The tasks' vectors of entries may grow to twice their length.
    let entry_bytes = 2 * size_of::<RowPair>() * index.len();
    ensure_available_memory(entry_bytes + 2 * table.row_bytes * task_count)?;
    parallel::for_each_task(task_count, |task| {
        let mut entries = Vec::new();
        for_each_owned_batch(table, index, [task, task_count], &mut |pairs| {
            entries.extend_from_slice(pairs)
        });
        entries.sort_unstable();
        process_entries(&entries);
    });
    Ok(())
}

/// Computes `table[index] += rows`, skipping each index that is out of range. `rows` is dense and
/// aligned, and does not overlap `table`. Both hold elements of `numeric_type`.
pub fn add_rows(
    table: &Tensor,
    index: &IndexArray,
    rows: &Tensor,
    numeric_type: NumericType,
) -> Result {
    assert!(table.get_device() == Device::Cpu && rows.get_device() == Device::Cpu);
    let layout = &RowLayout::from_tensor(table);
    assert_eq!(index.len() * layout.row_bytes, rows.get_size_bytes());
    match numeric_type {
        NumericType::Int32 => add_in_place::<Wrapping<i32>>(layout, index, rows),
        NumericType::Int64 => add_in_place::<Wrapping<i64>>(layout, index, rows),
        NumericType::Float32 => add_in_place::<f32>(layout, index, rows),
        NumericType::Float64 => add_in_place::<f64>(layout, index, rows),
        NumericType::Float16 => accumulate_rows::<f16>(layout, index, rows)?,
        NumericType::BFloat16 => accumulate_rows::<bf16>(layout, index, rows)?,
    }
    Ok(())
}

/// Adds the `len` elements at `source` to those at `destination`.
///
/// # Safety
/// Both ranges are valid and do not overlap, and no other thread accesses `destination`.
#[inline(always)]
unsafe fn add_elements<T: Copy + Add<Output = T>>(source: usize, destination: usize, len: usize) {
    const BLOCK_LEN: usize = 4;
    let (source, destination) = (source as *const T, destination as *mut T);
    let tail_start = len - len % BLOCK_LEN;
    // SAFETY: every block and element lies in the first `len` elements.
    unsafe {
        for offset in (0..tail_start).step_by(BLOCK_LEN) {
            let block = destination.add(offset).cast::<[T; BLOCK_LEN]>();
            let sums = block.read_unaligned();
            let values = source.add(offset).cast::<[T; BLOCK_LEN]>().read();
            block.write_unaligned(array::from_fn(|lane| sums[lane] + values[lane]));
        }
        for offset in tail_start..len {
            let element = destination.add(offset);
            element.write_unaligned(element.read_unaligned() + source.add(offset).read());
        }
    }
}

/// Adds each input row directly to its table row, in the order of `index`.
fn add_in_place<T: Copy + Add<Output = T>>(layout: &RowLayout, index: &IndexArray, rows: &Tensor) {
    let RowLayout { row_bytes, contiguous_bytes, .. } = *layout;
    let (task_count, input_address) = (count_scatter_tasks(layout, index), rows.address);
    let fits_in_cache = layout.count_spanned_bytes() < MIN_PREFETCHED_TABLE_BYTES;
    let add_scalar = |RowPair { table_row, dense_row }| {
        let source = input_address + dense_row * size_of::<T>();
        // SAFETY: both rows exist, and the current task owns `table_row`.
        unsafe { add_elements::<T>(source, layout.get_row_address(table_row), 1) }
    };
    let add_row = |RowPair { table_row, dense_row }| {
        let mut source = input_address + dense_row * row_bytes;
        layout.for_each_contiguous_range(layout.get_row_address(table_row), |destination| {
            // SAFETY: as above.
            unsafe { add_elements::<T>(source, destination, contiguous_bytes / size_of::<T>()) };
            source += contiguous_bytes;
        })
    };
    let prefetch_scalar =
        |pair: RowPair| prefetch_to_l2(layout.get_row_address(pair.table_row) as *const u8);
    let prefetch_pair = |RowPair { table_row, dense_row }| {
        prefetch_row(layout.get_row_address(table_row), contiguous_bytes);
        if task_count > 1 {
            prefetch_row(input_address + dense_row * row_bytes, row_bytes);
        }
    };
    let distance = get_row_prefetch_distance(contiguous_bytes);
    let add_batch = |pairs: &[RowPair]| match (row_bytes == size_of::<T>(), fits_in_cache) {
        (true, true) => pairs.iter().copied().for_each(add_scalar),
        (true, false) => for_each_prefetched(
            0..pairs.len(),
            distance,
            |position| prefetch_scalar(pairs[position]),
            |position| add_scalar(pairs[position]),
        ),
        (false, true) => pairs.iter().copied().for_each(add_row),
        (false, false) => for_each_prefetched(
            0..pairs.len(),
            distance,
            |position| prefetch_pair(pairs[position]),
            |position| add_row(pairs[position]),
        ),
    };
    parallel::for_each_task(task_count, |task| {
        for_each_owned_batch(layout, index, [task, task_count], &mut |pairs| add_batch(pairs))
    });
}

/// Reads each table row once, adds its input rows in the order of `index`, and rounds it once.
fn accumulate_rows<T: FloatElement>(
    layout: &RowLayout,
    index: &IndexArray,
    rows: &Tensor,
) -> Result {
    let row_len = layout.row_bytes / size_of::<T>();
    let range_len = layout.contiguous_bytes / size_of::<T>();
    let get_input_address = |input_row: usize| rows.address + input_row * layout.row_bytes;

    for_each_row_owner(layout, index, |additions| {
        let mut sums = Vec::with_capacity(row_len);
        let mut prefetched_pairs =
            additions.iter().skip(get_row_prefetch_distance(2 * layout.row_bytes));
        for group in additions.chunk_by(|first, second| first.table_row == second.table_row) {
            let row_address = layout.get_row_address(group[0].table_row);
            sums.clear();
            layout.for_each_contiguous_range(row_address, |address| {
                sums.extend((0..range_len).map(|offset| {
                    // SAFETY: the element is in a table row that exists and that this task owns.
                    T::to_accumulator(unsafe { (address as *const T).add(offset).read_unaligned() })
                }))
            });
            for addition in group {
                if let Some(next) = prefetched_pairs.next() {
                    prefetch_row(layout.get_row_address(next.table_row), layout.contiguous_bytes);
                    prefetch_row(get_input_address(next.dense_row), layout.row_bytes);
                }
                let input_address = get_input_address(addition.dense_row);
                // SAFETY: `rows` is dense and aligned, and has a row for each element of `index`.
                let input = unsafe { slice::from_raw_parts(input_address as *const T, row_len) };
                for (sum, &value) in sums.iter_mut().zip(input) {
                    *sum = *sum + value.to_accumulator();
                }
            }
            let mut range_sums = sums.chunks(range_len);
            layout.for_each_contiguous_range(row_address, |address| {
                for (offset, &sum) in range_sums.next().unwrap_or_default().iter().enumerate() {
                    let value = T::from_accumulator(sum);
                    // SAFETY: the element is in a table row that exists and that this task owns.
                    unsafe { (address as *mut T).add(offset).write_unaligned(value) };
                }
            });
        }
    })
}
