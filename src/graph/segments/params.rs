//! The kernel parameters for building and reading relation segments.

use crate::tensor::DeviceIndexArray;

/// `RelationSegments` for kernels. The arrays are absent for a homogeneous graph.
#[repr(C)]
pub struct DeviceRelationSegments {
    /// Each node's first segment; absent if the graph is homogeneous.
    pub(super) node_offsets: DeviceIndexArray,
    /// Of each segment, ascending within a node.
    pub(super) relations: DeviceIndexArray,
    /// Each segment's first CSC position.
    pub(super) edge_offsets: DeviceIndexArray,
    /// The number of segments, which is also the index of the sentinel segment.
    pub(super) count: usize,
}

/// The inputs from which a kernel finds the relation of the edge at a position.
#[repr(C)]
pub struct EdgeRelationParams {
    /// The global ID of the edge at each position.
    pub edge_ids: DeviceIndexArray,
    /// The end of each relation's range of global edge IDs.
    pub relation_ends: DeviceIndexArray,
    pub relation_count: usize,
    pub edge_count: usize,
}
