//! The size limits of a graph, and validation of the arrays that it is built from.

use crate::base::{Device, Result, ensure};
use crate::execution::Executor;
use crate::memory::is_read_only_file_mapping;
use crate::primitives;
use crate::tensor::{GF_FLOATING, IndexArray, IndexType, ShapeDisplay, Tensor};
use crate::transfer;

/// The samplers' inner loops store node IDs in 32 bits.
pub const MAX_NODE_COUNT: usize = u32::MAX as usize;
/// The samplers' inner loops store degrees in 32 bits.
const MAX_DEGREE: usize = u32::MAX as usize;
/// Integer labels are usually 1-D, and their count can be a multiple of fewer nodes by coincidence.
const MIN_FLATTENED_INTEGER_ROWS: usize = 32;

/// Checks that `node_count` is within the limit, and that `id_type` can hold every node ID.
pub fn validate_node_count(node_count: usize, id_type: IndexType) -> Result {
    ensure!(
        node_count <= MAX_NODE_COUNT,
        ValueError,
        "the graph would have {node_count} nodes; the limit is {MAX_NODE_COUNT}"
    );
    ensure!(
        IndexType::for_max_value(node_count.saturating_sub(1)) <= id_type,
        ValueError,
        "a graph of {node_count} nodes needs int64 node IDs"
    );
    Ok(())
}

/// Rejects a 1-D `table` that is evidently a flattened matrix with a row for each of `node_count`
/// nodes. Other tables may have extra rows, for isolated nodes after the graph's last.
pub fn validate_not_flattened(name: &str, table: &Tensor, node_count: usize) -> Result {
    let [length] = table.shape[..] else { return Ok(()) };
    let is_float = table.dtype.code == GF_FLOATING;
    let min_node_count = if is_float { 2 } else { MIN_FLATTENED_INTEGER_ROWS };
    let length = length as usize;
    ensure!(
        node_count < min_node_count || length <= node_count || !length.is_multiple_of(node_count),
        ValueError,
        "{name} has shape ({length},), which looks flattened for {node_count} nodes; give it the shape ({node_count}, {}), or pass only its first {node_count} rows",
        length / node_count
    );
    Ok(())
}

/// Checks that `indptr`, which is not empty, runs from 0 to `edge_count` and never decreases.
/// Returns the maximum degree.
pub fn validate_indptr(
    executor: &Executor,
    indptr: &IndexArray,
    edge_count: usize,
) -> Result<usize> {
    // Differences are unsigned, so a decrease also exceeds `MAX_DEGREE`.
    let max_degree = primitives::find_max_difference(executor, indptr)?;
    let first_offset = primitives::read_value(executor, indptr, 0)?;
    let last_offset = primitives::read_value(executor, indptr, indptr.len() - 1)?;
    ensure!(first_offset == 0, ValueError, "indptr[0] is {first_offset}; offsets must start at 0");
    if max_degree > MAX_DEGREE {
        validate_each_degree(&transfer::move_ids_to_device(executor, indptr, Device::Cpu)?)?;
    }
    ensure!(
        last_offset == edge_count as i64,
        ValueError,
        "indptr ends at {last_offset}, but indices has {edge_count} entries"
    );
    Ok(max_degree)
}

/// Reports the first node whose degree is negative or too large. `indptr` is on the host.
fn validate_each_degree(indptr: &IndexArray) -> Result {
    for node in 0..indptr.len() - 1 {
        let (start, end) = (indptr.get_value(node), indptr.get_value(node + 1));
        ensure!(
            start <= end,
            ValueError,
            "indptr[{}] is {end}, after {start}; offsets must not decrease",
            node + 1
        );
        let degree = end - start;
        ensure!(
            degree <= MAX_DEGREE as i64,
            ValueError,
            "indptr gives node {node} {degree} edges; the limit is {MAX_DEGREE}"
        );
    }
    Ok(())
}

/// Checks that `array`, the argument called `name`, has the shape `(count,)` or `(count, 1)`.
/// `item_name` is the plural noun for what `count` counts, such as "edges".
pub fn validate_length(name: &str, array: &Tensor, count: usize, item_name: &str) -> Result {
    ensure!(
        array.shape.first() == Some(&(count as i64)) && array.len() == count,
        ValueError,
        "{name} has shape {}, for {count} {item_name}",
        ShapeDisplay(&array.shape)
    );
    Ok(())
}

/// Returns whether `array` is a dense view of a read-only file mapping, which a graph may borrow.
pub(super) fn is_immutable(array: &Tensor) -> bool {
    array.get_device() == Device::Cpu
        && array.is_dense()
        && !array.is_writable
        && is_read_only_file_mapping(&array.get_address_range())
}
