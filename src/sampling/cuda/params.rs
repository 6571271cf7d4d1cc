//! The kernel arguments that the uniform, general and relabeling kernels share.

use crate::base::{Result, VolatileAddress};
use crate::execution::{DeviceCount, MinTable, ScalarResult, StreamScope};
use crate::sampling::context::SamplingContext;
use crate::sampling::exclusion::DeviceExclusionMasks;
use crate::sampling::params::{Frontier, SourceFetch};
use crate::tensor::{DeviceIndexArray, IndexArray};

/// A small hop is latency-bound, so its rows are spread over about this many blocks.
pub const SMALL_HOP_BLOCK_COUNT: usize = 256;

/// The graph's structure, and the edges to skip.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceGraphView {
    indptr: DeviceIndexArray,
    /// Null if the kernel does not fetch the sources.
    indices: DeviceIndexArray,
    /// The node count. A frontier node that is not below it gets no edges.
    node_count: usize,
    /// The sorted excluded positions, or null.
    excluded_positions: DeviceIndexArray,
    excluded_count: usize,
    /// A row's mask also covers its `excluded_positions`.
    masks: DeviceExclusionMasks,
}

/// Declared in `kernels/sampling/candidate_edges.cuh`.
pub enum DeviceEdgeRange {}

/// The sampled edges, in CSC form.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HopArrays {
    pub indptr: DeviceIndexArray,
    pub positions: DeviceIndexArray,
    /// Global IDs, until relabeling replaces them with local IDs. Null if they are not fetched.
    pub sources: DeviceIndexArray,
}

/// The kernels' view of a `Frontier`.
#[repr(C)]
pub struct DeviceFrontier {
    nodes: DeviceIndexArray,
    /// The first row that gets edges.
    first_row: DeviceCount,
    /// The row count.
    row_count: DeviceCount,
}

/// The map from global to local node IDs. A node's slot holds the minimum of its values: its local
/// ID once it has one, else `pending_base` plus its index in the list that is being relabeled. The
/// default has no slots, and kernels do not insert into it.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct DeviceNodeIdMap {
    /// The slots.
    pub table: MinTable,
    /// If 0, there is a 4-byte slot for each node. Otherwise the map is a hash table with
    /// `2^(64 - shift)` slots of `value << 32 | node`.
    pub shift: u64,
    /// The graph's node count, against which inserted IDs are validated.
    pub node_count: usize,
    /// Greater than every local ID.
    pub pending_base: usize,
    /// A word for each 32 list indices: the high half is the next local ID, and the low half has a
    /// bit for each first occurrence. Insertion zeroes the words, and relabeling fills them.
    pub first_occurrences: VolatileAddress<u64>,
}

/// Where a kernel that assigns local IDs appends the nodes that are new.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceNewNodes {
    /// The global ID of each local ID.
    pub nodes: DeviceIndexArray,
    pub old_node_count: DeviceCount,
    /// Receives the count with the new nodes.
    pub node_count: ScalarResult,
    /// 1 if no list follows, so that the local IDs need not be written to the ID map.
    pub is_last_list: u64,
}

/// The arrays that the sampling kernels fill.
#[derive(Clone, Copy)]
pub struct HopOutput {
    pub arrays: HopArrays,
    /// Null unless the sample is temporal.
    pub tree_ids: DeviceIndexArray,
    /// The map into which the kernels insert the sources.
    pub id_map: DeviceNodeIdMap,
}

impl DeviceGraphView {
    pub fn new(
        context: &SamplingContext,
        stream: &StreamScope,
        frontier: &Frontier,
        fetch: SourceFetch,
    ) -> Result<Self> {
        let (csc, excluded) = (&context.csc, frontier.excluded.get_positions());
        let indices = (fetch == SourceFetch::Eager).then_some(&csc.indices);
        Ok(Self {
            indptr: csc.indptr.to_kernel_input(stream)?,
            indices: IndexArray::to_optional_kernel_input(indices, stream)?,
            node_count: csc.count_nodes(),
            excluded_positions: IndexArray::to_optional_kernel_input(excluded, stream)?,
            excluded_count: excluded.map_or(0, IndexArray::len),
            masks: frontier.excluded.get_device_masks(),
        })
    }
}

impl DeviceFrontier {
    pub fn new(stream: &StreamScope, frontier: &Frontier) -> Result<Self> {
        Ok(Self {
            nodes: frontier.nodes.to_kernel_input(stream)?,
            first_row: frontier.first_active_row.to_device_count(),
            row_count: frontier.row_count.to_device_count(),
        })
    }
}

/// The inputs of one hop's kernels, whose arrays `stream` retains.
pub struct HopInput<'a> {
    pub context: &'a SamplingContext<'a>,
    pub stream: &'a StreamScope,
    pub frontier: &'a Frontier<'a>,
    pub device_graph: DeviceGraphView,
    pub device_frontier: DeviceFrontier,
    /// An upper bound on the row count, which sizes the grids.
    pub max_row_count: usize,
}
