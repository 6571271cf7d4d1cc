//! Builds relation segments on a GPU: flags each segment's first edge, scans, and compacts.

use super::params::EdgeRelationParams;
use super::relation_segments::{RelationSegments, validate_segment_count};
use crate::base::Result;
use crate::cuda::{count_tiles, kernels, launch};
use crate::execution::{Executor, StreamScope};
use crate::graph::csc::Csc;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use crate::{features, primitives, transfer};

kernels!(preprocessing: flag_segment_starts, list_relation_segments);

/// `relation_ends` has the end of each relation's range of global edge IDs.
pub fn build_segments(
    executor: &Executor,
    stream: &StreamScope,
    csc: &Csc,
    relation_ends: &[i64],
) -> Result<RelationSegments> {
    let edge_count = csc.count_edges();
    let offset_type = IndexType::for_max_value(edge_count);
    let host_ends = IndexArray::from_slice(relation_ends)?;
    let gpu_ends = transfer::move_ids_to_device(executor, &host_ends, executor.get_device())?;
    let params = EdgeRelationParams {
        edge_ids: IndexArray::to_optional_kernel_input(csc.edge_ids.as_ref(), stream)?,
        relation_ends: gpu_ends.to_kernel_input(stream)?,
        relation_count: relation_ends.len(),
        edge_count,
    };
    let grid_size = stream.get_gpu().limit_grid_size(count_tiles(edge_count));

    let row_type = IndexType::for_max_value(csc.count_nodes());
    let row_ids = primitives::expand_offsets(executor, &csc.indptr, edge_count, row_type)?;
    let start_flags = IndexArrayMut::new(executor, offset_type, edge_count + 1)?;
    let row_ids = row_ids.to_kernel_input(stream)?;
    // SAFETY: the stream retains every array. The kernel writes the flag of position `i` to element
    // `i + 1`, which `start_flags` has.
    unsafe {
        launch!(
            stream,
            flag_segment_starts[grid_size](params, row_ids, start_flags.to_kernel_output())
        )
    }?;
    // The number of segments that start before each position.
    let segment_ranks = primitives::compute_prefix_sum(executor, start_flags)?;
    let segment_count = primitives::read_value(executor, &segment_ranks, edge_count)? as usize;
    validate_segment_count(segment_count)?;

    let relations = IndexArrayMut::new(executor, IndexType::Int32, segment_count)?;
    let edge_offsets = IndexArrayMut::new(executor, offset_type, segment_count + 2)?;
    let device_ranks = segment_ranks.to_kernel_input(stream)?;
    // SAFETY: the stream retains every array. Both outputs have an element for each segment, and
    // `edge_offsets` has two more for the sentinel.
    unsafe {
        launch!(
            stream,
            list_relation_segments[grid_size](
                params,
                device_ranks,
                relations.to_kernel_output(),
                edge_offsets.to_kernel_output()
            )
        )
    }?;
    Ok(RelationSegments {
        node_offsets: features::take_ids(executor, &segment_ranks, &csc.indptr)?,
        relations: relations.freeze(),
        edge_offsets: edge_offsets.freeze(),
    })
}
