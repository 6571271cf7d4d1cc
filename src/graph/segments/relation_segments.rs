//! `RelationSegments`: the index from a node and a relation to a range of CSC positions.

use super::params::DeviceRelationSegments;
use crate::base::{Result, ensure};
use crate::execution::StreamScope;
use crate::graph::csc::map_index_array;
use crate::graph::validation::MAX_NODE_COUNT;
use crate::tensor::{DeviceIndexArray, IndexArray, Tensor};
use std::ops::Range;

/// A run-length encoding of the edges' relations. Each row is sorted by relation, and a segment is
/// the non-empty part of a row that has one relation.
#[derive(Clone)]
pub struct RelationSegments {
    /// Node `v` has the segments `node_offsets[v]..node_offsets[v + 1]`.
    pub node_offsets: IndexArray,
    /// The relation of each segment, as int32.
    pub relations: IndexArray,
    /// Segment `s` has the positions `edge_offsets[s]..edge_offsets[s + 1]`. An extra, empty
    /// sentinel segment at index `relations.len()` represents any relation that a node lacks.
    pub edge_offsets: IndexArray,
}

/// Segment indices, including the sentinel's end, are stored in 32 bits like node IDs.
pub(super) fn validate_segment_count(segment_count: usize) -> Result {
    ensure!(
        segment_count + 2 <= MAX_NODE_COUNT,
        ValueError,
        "the graph has over {MAX_NODE_COUNT} pairs of a node and a relation"
    );
    Ok(())
}

impl RelationSegments {
    /// Applies `map_index_array` to each array.
    pub fn map_arrays(&self, transform: impl Fn(&IndexArray) -> Result<Tensor>) -> Result<Self> {
        Ok(Self {
            node_offsets: map_index_array(&self.node_offsets, &transform)?,
            relations: map_index_array(&self.relations, &transform)?,
            edge_offsets: map_index_array(&self.edge_offsets, &transform)?,
        })
    }

    /// Returns the segment of `node` for `relation`, or the sentinel. The arrays must be on the
    /// host.
    #[inline]
    pub fn find_segment(&self, node: usize, relation: usize) -> usize {
        let start = self.node_offsets.get_value(node) as usize;
        let end = self.node_offsets.get_value(node + 1) as usize;
        Self::find_segment_in_range(self.relations.as_typed(), start..end, relation)
    }

    /// `find_segment` for a caller that has already loaded `relations` and the node's segments.
    #[inline(always)]
    pub fn find_segment_in_range(
        relations: &[i32],
        node_segments: Range<usize>,
        relation: usize,
    ) -> usize {
        relations[node_segments.clone()]
            .binary_search(&(relation as i32))
            .map_or(relations.len(), |offset| node_segments.start + offset)
    }

    /// Retains the arrays on `stream`. `segments` is `None` for a homogeneous graph.
    pub fn to_kernel_arg(
        segments: Option<&Self>,
        stream: &StreamScope,
    ) -> Result<DeviceRelationSegments> {
        let Some(Self { node_offsets, relations, edge_offsets }) = segments else {
            return Ok(DeviceRelationSegments {
                node_offsets: DeviceIndexArray::NULL,
                relations: DeviceIndexArray::NULL,
                edge_offsets: DeviceIndexArray::NULL,
                count: 0,
            });
        };
        Ok(DeviceRelationSegments {
            node_offsets: node_offsets.to_kernel_input(stream)?,
            relations: relations.to_kernel_input(stream)?,
            edge_offsets: edge_offsets.to_kernel_input(stream)?,
            count: relations.len(),
        })
    }
}
