//! Builds relation segments on the CPU, with a binary search for the end of each segment.

use super::relation_segments::{RelationSegments, validate_segment_count};
use crate::base::Result;
use crate::execution::Executor;
use crate::graph::csc::Csc;
use crate::graph::csc_rows::{get_row_range, partition_rows};
use crate::primitives::{self, ConcatSegment};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};
use std::ops::Range;

/// The segments of one task's range of nodes.
struct PartialSegments {
    /// For each node, the end of its segments, counted from the task's first segment.
    node_ends: IndexArray,
    relations: IndexArray,
    /// The first position of each segment.
    edge_starts: IndexArray,
}

/// `relation_ends` has the end of each relation's range of global edge IDs.
pub fn build_segments(csc: &Csc, relation_ends: &[i64]) -> Result<RelationSegments> {
    let mut node_offsets = vec![ConcatSegment::from_constant(1, 0)];
    let (mut relations, mut edge_offsets) = (Vec::new(), Vec::new());
    let mut segment_count = 0;
    for partial in partition_rows(&csc.indptr).map(|nodes| find_segments(csc, nodes, relation_ends))
    {
        let partial = partial?;
        node_offsets.push(ConcatSegment::from_ids(partial.node_ends, segment_count as i64));
        segment_count += partial.relations.len();
        relations.push(ConcatSegment::from_ids(partial.relations, 0));
        edge_offsets.push(ConcatSegment::from_ids(partial.edge_starts, 0));
    }
    validate_segment_count(segment_count)?;
    // The start and the end of the sentinel segment.
    edge_offsets.push(ConcatSegment::from_constant(2, csc.count_edges()));

    let offset_type = IndexType::for_max_value(csc.count_edges());
    let concatenate =
        |parts, index_type| primitives::concatenate(&Executor::for_cpu(), parts, None, index_type);
    Ok(RelationSegments {
        node_offsets: concatenate(&node_offsets, offset_type)?,
        relations: concatenate(&relations, IndexType::Int32)?,
        edge_offsets: concatenate(&edge_offsets, offset_type)?,
    })
}

fn find_segments(csc: &Csc, nodes: Range<usize>, relation_ends: &[i64]) -> Result<PartialSegments> {
    let edge_count = (csc.indptr.get_value(nodes.end) - csc.indptr.get_value(nodes.start)) as usize;
    let capacity = edge_count.min(nodes.len() * relation_ends.len());
    let allocate = |len| IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, len);
    let mut arrays = [allocate(nodes.len())?, allocate(capacity)?, allocate(capacity)?];
    let [node_ends, relations, edge_starts] =
        arrays.each_mut().map(IndexArrayMut::as_typed_mut::<i64>);
    let edge_ids = csc.edge_ids.as_ref().expect("a heterogeneous graph has edge IDs");
    let mut segment_count = 0;
    with_ids!(edge_ids.as_slice(), |edge_ids| {
        for (node, node_end) in nodes.zip(node_ends) {
            let Range { mut start, end } = get_row_range(&csc.indptr, node);
            while start < end {
                let first_id = edge_ids[start].to_i64();
                let relation = relation_ends.partition_point(|&end_id| end_id <= first_id);
                relations[segment_count] = relation as i64;
                edge_starts[segment_count] = start as i64;
                segment_count += 1;
                let end_id = relation_ends[relation];
                start += edge_ids[start..end].partition_point(|id| id.to_i64() < end_id);
            }
            *node_end = segment_count as i64;
        }
    });
    let [node_ends, relations, edge_starts] = arrays.map(IndexArrayMut::freeze);
    Ok(PartialSegments {
        node_ends,
        relations: relations.slice_prefix(segment_count),
        edge_starts: edge_starts.slice_prefix(segment_count),
    })
}
