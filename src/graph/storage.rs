//! `Graph`: the arrays and metadata of a validated, immutable graph.
//!
//! The other files of this module add its constructors and operations.

use super::csc::Csc;
use super::edge_attributes::EdgeAttributes;
use super::edge_id_index::EdgeIdIndex;
use super::node_timeline::NodeTimeline;
use super::schema::Schema;
use crate::base::{Device, Result, sync};
use crate::memory::ScratchArray;
use crate::primitives::IdBound;
use crate::sharding::{Channel, NodePartition};
use crate::tensor::{IndexArray, PinState, Tensor};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A graph in pageable, pinned or GPU memory. Construction validates the arrays, so operations may
/// index with their values without further checks.
pub struct Graph {
    pub csc: Csc,
    pub edge_attributes: EdgeAttributes,
    pub metadata: GraphMetadata,
    /// The counts of `csc`, unless the graph is sharded.
    pub node_count: usize,
    pub edge_count: usize,
    pub max_degree: usize,
    /// Whether the edge IDs are a permutation of `0..edge_count`.
    pub edge_ids_are_permutation: bool,
    /// Unique among the graphs of a process.
    pub unique_id: u64,
    /// For a pinned graph, the last result of `get_gpu_view`.
    pub(super) cached_gpu_view: Mutex<Option<GpuView>>,
    pub(super) lazy_indexes: LazyIndexes,
    /// `Some` for a sharded graph, whose arrays above are empty.
    pub shard: Option<Shard>,
}

/// How a sharded graph reaches its rows.
pub struct Shard {
    pub local: Arc<LocalShard>,
    pub channel: Channel,
    /// Identifies the filters of `exclude_edges` that the owners hold for this rank.
    pub sent_edge_set: sync::Mutex<Option<u64>>,
}

/// The rows that this rank owns.
pub struct LocalShard {
    /// Its CSC has the local rows, whose sources and edge IDs are those of the whole graph. Only
    /// the servers of `RequestKind` may use it.
    pub rows: Arc<Graph>,
    pub partition: NodePartition,
    /// See `NodePartition::compute_position_shifts`.
    pub position_shifts: ScratchArray<i64>,
    /// Has the dtypes that the whole graph would have in one process.
    pub(super) empty_csc: Csc,
    pub total_edge_count: usize,
    pub(super) edge_ids_are_permutation: bool,
}

/// The data that sampling loops and kernels do not read. It is always on the host.
#[derive(Clone, Default)]
pub struct GraphMetadata {
    /// The user's weight of the edge at each position.
    pub weights: Option<Tensor>,
    pub node_times: Option<IndexArray>,
    /// Whether a time cutoff could leave a row with only weights that lost precision in
    /// quantization, because the row also has far larger ones.
    pub has_coarse_weights: bool,
    /// The node types whose count is their largest ID plus 1, because the user gave none.
    pub inferred_node_types: Vec<usize>,
    /// `None` for a homogeneous graph.
    pub schema: Option<Arc<Schema>>,
}

/// The arrays through which kernels on `device` read a pinned graph.
pub(super) struct GpuView {
    pub device: Device,
    pub csc: Csc,
    pub edge_attributes: EdgeAttributes,
}

/// The indexes that are built on first use, on the graph's device.
#[derive(Default)]
pub(super) struct LazyIndexes {
    pub edge_id_index: OnceCell<EdgeIdIndex>,
    pub transposed_csc: OnceCell<Csc>,
    pub sorted_sources: OnceCell<IndexArray>,
    /// Holds `None` if the graph has no cluster structure.
    pub cluster_order: OnceCell<Option<IndexArray>>,
    pub node_timeline: OnceCell<NodeTimeline>,
    /// By node type, the number of nodes without edges.
    pub unused_id_counts: OnceCell<Vec<usize>>,
    /// By relation.
    pub out_edges: OnceCell<Vec<OutEdgeCache>>,
}

/// One relation's indexes for random walks.
#[derive(Default)]
pub(super) struct OutEdgeCache {
    pub destinations: OnceCell<AdjacencyList>,
    pub sources: OnceCell<AdjacencyList>,
    pub weights: OnceCell<OutEdgeWeights>,
}

/// Node `v` has the neighbors `nodes[offsets[v]..offsets[v + 1]]`, in ascending order.
#[derive(Clone)]
pub struct AdjacencyList {
    pub offsets: IndexArray,
    /// Per-type IDs, as the bits of `u32`s in an int32 array.
    pub nodes: IndexArray,
}

/// The weights of an `AdjacencyList`, with a guide table (Chen and Asau, 1974) that makes the
/// expected cost of a search independent of the degree.
pub struct OutEdgeWeights {
    /// As `EdgeAttributes::weight_prefix_sums`, scaled within each row.
    pub prefix_sums: IndexArray,
    /// A row's entry `b` is the offset of the first edge that reaches into its bucket `b`, or of its
    /// last edge if none does. See `get_guide_bucket`.
    pub guides: IndexArray,
}

impl AdjacencyList {
    /// Panics unless the list is on the host.
    pub fn get_host_nodes(&self) -> &[u32] {
        bytemuck::cast_slice(self.nodes.as_typed::<i32>())
    }
}

impl Graph {
    /// Returns a homogeneous graph without attributes. `csc` has been validated.
    ///
    /// If `csc` has edge IDs, they are not assumed to be contiguous.
    pub(super) fn new(csc: Csc, max_degree: usize) -> Self {
        static NEXT_UNIQUE_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            edge_ids_are_permutation: csc.edge_ids.is_none(),
            node_count: csc.count_nodes(),
            edge_count: csc.count_edges(),
            csc,
            edge_attributes: EdgeAttributes::default(),
            metadata: GraphMetadata::default(),
            max_degree,
            unique_id: NEXT_UNIQUE_ID.fetch_add(1, Relaxed),
            cached_gpu_view: Mutex::default(),
            lazy_indexes: LazyIndexes::default(),
            shard: None,
        }
    }

    /// Runs `operation`. On a sharded graph, that is a session which every rank must enter.
    #[inline]
    pub fn run_operation<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.shard {
            Some(shard) => shard.channel.run_session(operation),
            None => operation(),
        }
    }

    pub fn get_device(&self) -> Device {
        self.csc.indices.get_device()
    }

    pub fn is_pinned(&self) -> bool {
        self.csc.indices.pin_state == PinState::Pinned
    }

    /// Returns `None` for a homogeneous graph.
    pub fn get_schema(&self) -> Option<&Arc<Schema>> {
        self.metadata.schema.as_ref()
    }

    /// Returns 1 for a homogeneous graph.
    pub fn count_node_types(&self) -> usize {
        self.get_schema().map_or(1, |schema| schema.node_types.len())
    }

    /// Returns 1 for a homogeneous graph.
    pub fn count_relations(&self) -> usize {
        self.get_schema().map_or(1, |schema| schema.relations.len())
    }

    /// Returns the mean in-degree, rounded up.
    pub fn get_mean_degree(&self) -> usize {
        self.edge_count.div_ceil(self.node_count.max(1))
    }

    /// Returns the global IDs of the nodes of `node_type`. A homogeneous graph has the one type 0.
    pub fn get_node_range(&self, node_type: usize) -> Range<usize> {
        match self.get_schema() {
            Some(schema) => schema.node_types[node_type].node_range.clone(),
            None => 0..self.node_count,
        }
    }

    /// Returns the bound for validating `argument`, which holds IDs among `node_count` nodes: those
    /// of one node type, or all those of a homogeneous graph.
    pub fn get_node_id_bound<'a>(&self, argument: &'a str, node_count: usize) -> IdBound<'a> {
        match self.get_schema() {
            Some(_) => IdBound::for_type(argument, node_count, "nodes"),
            None => IdBound::for_nodes(argument, node_count),
        }
    }

    /// Returns the time at each position if the user passed edge times. It is `None` if the edges
    /// take their times from `node_times`.
    pub(super) fn get_explicit_edge_times(&self) -> Option<&Tensor> {
        self.edge_attributes.times.as_deref().filter(|_| self.metadata.node_times.is_none())
    }
}
