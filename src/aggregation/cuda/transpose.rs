//! Transposes a matrix that may be padded or invalid, without a stream synchronization.

use super::arguments::DevicePaddedCsc;
use crate::base::{MutAddress, Result};
use crate::cuda::{BLOCK_SIZE, kernels, launch};
use crate::execution::{Executor, StreamScope};
use crate::graph::Csc;
use crate::primitives;
use crate::tensor::{IndexArrayMut, IndexType};

kernels!(transpose: list_edge_endpoints, count_column_edges, group_column_edges, order_column_edges);

/// The counting sort needs less than half the launches of the radix sort, but its work is quadratic
/// in a column's edge count. This limit keeps its worst case to milliseconds.
const MAX_COUNTING_SORT_EDGES: usize = 1 << 18;

/// The scratch arrays have `edge_capacity` elements, and `offsets` has `column_count + 1`.
#[repr(C)]
struct CountingSort {
    offsets: MutAddress<u32>,
    /// `column_count` for a padding edge.
    columns: MutAddress<u32>,
    arrival_ranks: MutAddress<u32>,
    grouped_edges: MutAddress<u32>,
}

/// Like `Csc::transpose`. The result is valid, and padded like `csc`. `column_count` and the row
/// count must be positive.
pub fn transpose_padded(
    executor: &Executor,
    stream: &StreamScope,
    csc: &Csc,
    column_count: usize,
) -> Result<Csc> {
    let edge_capacity = csc.count_edges();
    let index_type = IndexType::for_max_value(column_count.max(csc.count_nodes()));
    let allocate_ids = |length| IndexArrayMut::new(executor, index_type, length);
    let grid = stream.get_gpu().limit_grid_size(edge_capacity.div_ceil(BLOCK_SIZE));
    let input = DevicePaddedCsc::new(stream, csc, column_count)?;
    let rows = allocate_ids(edge_capacity)?;
    if edge_capacity > MAX_COUNTING_SORT_EDGES || index_type != IndexType::Int32 {
        let columns = allocate_ids(edge_capacity)?;
        let (row_output, column_output) = (rows.to_kernel_output(), columns.to_kernel_output());
        // SAFETY: the stream retains the arrays, and both outputs have `edge_capacity` elements.
        unsafe { launch!(stream, list_edge_endpoints[grid](input, row_output, column_output)) }?;
        // The padding edges form one more row, which is then sliced off.
        let transposed = Csc::from_edges(executor, &rows, &columns, column_count + 1)?;
        return Ok(Csc { indptr: transposed.indptr.slice_prefix(column_count + 1), ..transposed });
    }
    let (offsets, positions) = (allocate_ids(column_count + 1)?, allocate_ids(edge_capacity)?);
    let array_bytes = edge_capacity * size_of::<u32>();
    let scratch = stream.allocate_from_pool(3 * array_bytes)?;
    let [columns, arrival_ranks, grouped_edges] =
        [0, 1, 2].map(|index| scratch.get_address() + index * array_bytes);
    let sort = CountingSort { offsets: offsets.address, columns, arrival_ranks, grouped_edges };
    // SAFETY: the arrays are int32, of the sizes that `CountingSort` specifies, and the stream
    // retains them. The later kernels take each column from `sort.columns`, so it cannot change.
    let indptr = unsafe {
        stream.fill_zeros(offsets.address, offsets.get_size_bytes())?;
        launch!(stream, count_column_edges[grid](input, sort))?;
        let indptr = primitives::compute_prefix_sum(executor, offsets)?;
        launch!(stream, group_column_edges[grid](input, sort))?;
        launch!(stream, order_column_edges[grid](input, sort, rows.address, positions.address))?;
        indptr
    };
    Ok(Csc { indptr, indices: rows.freeze(), edge_ids: Some(positions.freeze()) })
}
