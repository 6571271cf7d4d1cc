//! Lists sparse rows on the GPU: expands the nodes to their segments, and sorts those by relation.

use super::params::{SparseRowQuery, SparseRows};
use crate::base::{Device, Result};
use crate::cuda::{BLOCK_SIZE, kernels, launch};
use crate::execution::{Executor, StreamScope};
use crate::graph::{DeviceRelationSegments, RelationSegments};
use crate::primitives::{self, SearchQueries};
use crate::sampling::limits::check_item_count;
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut, IndexType};
use crate::transfer;

kernels!(heterogeneous: count_node_segments, list_segment_relations, write_sparse_rows, expand_sparse_offsets);

/// The segments of `nodes[first_node..first_node + node_count]`, numbered consecutively.
#[repr(C)]
struct DeviceNodeSegments {
    segments: DeviceRelationSegments,
    nodes: DeviceIndexArray,
    first_node: usize,
    node_count: usize,
    /// The number of segments before each of those nodes, then the total.
    offsets: DeviceIndexArray,
}

pub fn list_rows(
    executor: &Executor,
    stream: &StreamScope,
    query: &SparseRowQuery,
) -> Result<SparseRows> {
    let get_grid_size = |count: usize| stream.get_gpu().limit_grid_size(count.div_ceil(BLOCK_SIZE));
    let node_count = query.node_range.len();
    let offsets = IndexArrayMut::new(executor, IndexType::Int64, node_count + 1)?;
    let input = DeviceNodeSegments {
        segments: RelationSegments::to_kernel_arg(Some(query.segments), stream)?,
        nodes: query.nodes.to_kernel_input(stream)?,
        first_node: query.node_range.start,
        node_count,
        offsets: offsets.to_kernel_output(),
    };
    // SAFETY: `stream` retains the arrays, the nodes are valid, and `offsets` has an entry for each.
    unsafe { launch!(stream, count_node_segments[get_grid_size(node_count)](input)) }?;
    let offsets = primitives::compute_prefix_sum(executor, offsets)?;
    let row_count = primitives::read_value(executor, &offsets, node_count)? as usize;
    check_item_count("rows in a hop, over all relations", row_count)?;

    let relations = IndexArrayMut::new(executor, IndexType::Int32, row_count)?;
    let grid_size = get_grid_size(row_count);
    // SAFETY: `input.offsets` is scanned, and `relations` has an entry for each segment.
    unsafe {
        launch!(
            stream,
            list_segment_relations[grid_size](input, row_count, relations.to_kernel_output())
        )
    }?;
    let bit_range = primitives::get_significant_bits(query.relation_count);
    let sorted = primitives::sort_keys(executor, &relations, bit_range, IndexType::Int32)?;

    let rows = query.allocate_rows(executor, row_count)?;
    let output_trees = rows.tree_ids.as_ref().map(IndexArrayMut::to_kernel_output);
    // SAFETY: `stream` retains the arrays. The order and the outputs have `row_count` elements.
    unsafe {
        launch!(
            stream,
            write_sparse_rows[grid_size](
                input,
                sorted.permutation.to_kernel_input(stream)?,
                row_count,
                IndexArray::to_optional_kernel_input(query.per_type_ids, stream)?,
                IndexArray::to_optional_kernel_input(query.tree_ids, stream)?,
                rows.segment_ids.to_kernel_output(),
                rows.row_ids.to_kernel_output(),
                output_trees.unwrap_or(DeviceIndexArray::NULL)
            )
        )
    }?;
    let queries = SearchQueries::Sequence(query.relation_count + 1);
    let offsets = primitives::search_sorted(executor, &sorted.keys, queries, IndexType::Int64)?;
    let offsets = transfer::move_ids_to_device(executor, &offsets, Device::Cpu)?;
    Ok(rows.freeze(offsets.as_typed::<i64>().iter().map(|&offset| offset as usize).collect()))
}

pub fn launch_offset_expansion(
    stream: &StreamScope,
    offsets: &IndexArray,
    row_ids: &IndexArray,
    output: &IndexArrayMut,
) -> Result {
    let grid_size = stream.get_gpu().limit_grid_size(output.len().div_ceil(BLOCK_SIZE));
    // SAFETY: `stream` retains the arrays, and `offsets` has one element more than `row_ids`.
    unsafe {
        launch!(
            stream,
            expand_sparse_offsets[grid_size](
                offsets.to_kernel_input(stream)?,
                row_ids.to_kernel_input(stream)?,
                row_ids.len(),
                output.to_kernel_output(),
                output.len()
            )
        )
    }
}
