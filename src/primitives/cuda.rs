//! The kernel launches of the primitives. Every input is on the stream's GPU or pinned, and every
//! output was allocated by the stream's executor.

use super::params::{Concatenation, DeviceConcatSegment, MaxOperand, SearchQueries};
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, count_tiles, kernels, launch};
use crate::execution::{Executor, InlineList, ScalarResult, StreamScope};
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut};

kernels!(index_array: flag_out_of_range, flag_unequal, reduce_max_id, accumulate_id_histogram);
kernels!(index_array: search_lower_bounds, expand_indptr_to_rows, concatenate_segments);
kernels!(prefix_sum: sum_tiles, scan_tiles);

/// Returns the grid size of a grid-stride kernel in which a block processes one tile at a time.
fn get_tile_grid_size(stream: &StreamScope, element_count: usize) -> usize {
    stream.get_gpu().limit_grid_size(count_tiles(element_count))
}

/// Returns the grid size of a grid-stride kernel in which a thread processes one element at a time.
fn get_element_grid_size(stream: &StreamScope, element_count: usize) -> usize {
    stream.get_gpu().limit_grid_size(element_count.div_ceil(BLOCK_SIZE))
}

pub fn read_value(stream: &StreamScope, ids: &IndexArray, index: usize) -> Result<i64> {
    assert!(index < ids.len());
    let host_value = IndexArrayMut::new(&Executor::for_cpu(), ids.get_index_type(), 1)?;
    let element_bytes = ids.dtype.get_size_bytes();
    let source = ids.retain_for_read(stream)? + index * element_bytes;
    // SAFETY: each range is one element of a live array, and the stream is synchronized next.
    unsafe { stream.copy_bytes(host_value.address, source, element_bytes) }?;
    stream.synchronize()?;
    Ok(host_value.get_value(0))
}

/// Writes `ids.len() - index` of the first ID outside `0..bound` to `result`, or 0 if there is none.
pub fn enqueue_range_check(
    stream: &StreamScope,
    ids: &IndexArray,
    bound: usize,
    result: ScalarResult,
) -> Result {
    let len = ids.len();
    let grid_size = get_tile_grid_size(stream, len);
    let ids = ids.to_kernel_input(stream)?;
    // SAFETY: the kernel reads the `len` elements of the retained array.
    unsafe { launch!(stream, flag_out_of_range[grid_size](ids, len, bound, result)) }
}

pub fn reduce_max(stream: &StreamScope, ids: &IndexArray, operand: MaxOperand) -> Result<usize> {
    let value_count = operand.count_values(ids.len());
    let grid_size = get_tile_grid_size(stream, value_count);
    let uses_differences = u64::from(operand == MaxOperand::AdjacentDifferences);
    let ids = ids.to_kernel_input(stream)?;
    // SAFETY: the array is retained, and `value_count` leaves one more element for differences.
    stream.compute_scalar(|result| unsafe {
        launch!(stream, reduce_max_id[grid_size](ids, value_count, uses_differences, result))
    })
}

pub fn are_equal(stream: &StreamScope, left: &IndexArray, right: &IndexArray) -> Result<bool> {
    let len = left.len();
    assert_eq!(len, right.len());
    let grid_size = get_tile_grid_size(stream, len);
    let (left, right) = (left.to_kernel_input(stream)?, right.to_kernel_input(stream)?);
    // SAFETY: both arrays are retained, and have `len` elements.
    let mismatch_flag = stream.compute_scalar(|result| unsafe {
        launch!(stream, flag_unequal[grid_size](left, right, len, result))
    })?;
    Ok(mismatch_flag == 0)
}

/// `counts` is int32, and every ID is in range for it.
pub fn count_occurrences(stream: &StreamScope, ids: &IndexArray, counts: &IndexArrayMut) -> Result {
    let len = ids.len();
    let grid_size = get_tile_grid_size(stream, len);
    let ids = ids.to_kernel_input(stream)?;
    // SAFETY: both arrays are retained, and the IDs index `counts`.
    unsafe {
        stream.fill_zeros(counts.address, counts.get_size_bytes())?;
        launch!(stream, accumulate_id_histogram[grid_size](ids, len, counts.address))
    }
}

/// Sums each tile, scans those sums recursively, and then scans each tile from its offset.
pub fn compute_prefix_sum(
    executor: &Executor,
    stream: &StreamScope,
    values: &IndexArrayMut,
) -> Result {
    let len = values.len();
    let tile_count = count_tiles(len);
    let values_argument = values.to_kernel_output();
    let mut tile_offsets = DeviceIndexArray::NULL;
    if tile_count > 1 {
        // The scope retains this array after it is dropped here.
        let tile_sums = IndexArrayMut::new(executor, values.get_index_type(), tile_count)?;
        tile_offsets = tile_sums.to_kernel_output();
        // SAFETY: every tile but the last is full, and its sum goes to the next index of `tile_sums`.
        unsafe { launch!(stream, sum_tiles[tile_count - 1](values_argument, tile_offsets)) }?;
        compute_prefix_sum(executor, stream, &tile_sums)?;
    }
    // SAFETY: `values` has `len` elements, and `tile_offsets` is NULL or has one for each tile.
    unsafe { launch!(stream, scan_tiles[tile_count](values_argument, len, tile_offsets)) }
}

pub fn expand_offsets(stream: &StreamScope, indptr: &IndexArray, rows: &IndexArrayMut) -> Result {
    let (row_count, edge_count) = (indptr.len() - 1, rows.len());
    let grid_size = get_element_grid_size(stream, edge_count);
    let (indptr, rows) = (indptr.to_kernel_input(stream)?, rows.to_kernel_output());
    // SAFETY: both arrays are retained, with `row_count + 1` and `edge_count` elements.
    unsafe {
        launch!(stream, expand_indptr_to_rows[grid_size](indptr, row_count, edge_count, rows))
    }
}

pub fn search_sorted(
    stream: &StreamScope,
    sorted: &IndexArray,
    queries: SearchQueries,
    output: &IndexArrayMut,
) -> Result {
    let (sorted_count, query_count) = (sorted.len(), queries.len());
    let grid_size = get_element_grid_size(stream, query_count);
    let queries = IndexArray::to_optional_kernel_input(queries.as_array(), stream)?;
    let (sorted, output) = (sorted.to_kernel_input(stream)?, output.to_kernel_output());
    // SAFETY: the arrays are retained, and `output` has one element for each query.
    unsafe {
        launch!(
            stream,
            search_lower_bounds[grid_size](sorted, sorted_count, queries, query_count, output)
        )
    }
}

/// Runs all `concatenations` in one launch. It writes a nonzero value to `error_flag` if an ID is
/// not below its segment's `limit`.
pub fn concatenate(
    stream: &StreamScope,
    concatenations: &[Concatenation],
    lookup_table: Option<&IndexArray>,
    error_flag: ScalarResult,
) -> Result {
    let (mut device_segments, mut total_len) = (Vec::new(), 0);
    for Concatenation { segments, uses_lookup_table, output } in concatenations {
        let first_item = total_len;
        for segment in segments.iter().filter(|segment| segment.len > 0) {
            device_segments.push(DeviceConcatSegment {
                ids: IndexArray::to_optional_kernel_input(segment.ids.as_ref(), stream)?,
                bound: if segment.ids.is_some() { segment.limit } else { segment.repeat_count },
                first_item: total_len,
                offset: segment.offset,
                uses_lookup_table: (*uses_lookup_table).into(),
                output: output.skip_elements(total_len - first_item),
            });
            total_len += segment.len;
        }
    }
    let (segments, _spill_block) = InlineList::new(stream, &device_segments)?;
    let lookup_table = IndexArray::to_optional_kernel_input(lookup_table, stream)?;
    let grid_size = get_element_grid_size(stream, total_len.max(1));
    // SAFETY: the arrays are retained, each output has the total length of its segments, and the
    // spill block is live.
    unsafe {
        launch!(
            stream,
            concatenate_segments[grid_size](segments, total_len, lookup_table, error_flag)
        )
    }
}
