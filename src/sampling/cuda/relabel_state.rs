//! The ID map and the node arrays of one relabeling on the GPU.

use super::hop::can_allocate_worst_case;
use super::params::{DeviceNewNodes, DeviceNodeIdMap};
use crate::base::Result;
use crate::cuda::{TILE_SIZE, WARP_SIZE, count_tiles};
use crate::execution::{DeferredCount, Executor, SlotWidth, StreamScope};
use crate::graph::Graph;
use crate::memory::PooledBlock;
use crate::sampling::params::RelabelStage;
use crate::sampling::relabel_bounds::RelabelBounds;
use crate::tensor::IndexArrayMut;

pub struct RelabelState<'a> {
    pub executor: &'a Executor,
    pub stream: &'a StreamScope,
    pub bounds: RelabelBounds,
    pub id_map: DeviceNodeIdMap,
    /// Owns the first-occurrence words of `id_map`.
    first_occurrences: Option<PooledBlock>,
    /// The global ID of each local ID, followed by unused capacity.
    pub nodes: IndexArrayMut,
    /// The tree of each entry of `nodes`, in a disjoint sample.
    pub tree_ids: Option<IndexArrayMut>,
    pub node_count: DeferredCount,
}

impl<'a> RelabelState<'a> {
    /// The ID map has no slots until `allocate_slots`.
    pub fn new(
        executor: &'a Executor,
        stream: &'a StreamScope,
        graph: &Graph,
        bounds: RelabelBounds,
    ) -> Result<Self> {
        let RelabelBounds { max_node_count, estimated_node_count, .. } = bounds;
        let preallocates = can_allocate_worst_case(max_node_count, estimated_node_count);
        let capacity = if preallocates { max_node_count } else { 0 };
        let allocate_ids =
            || IndexArrayMut::new(executor, graph.csc.indices.get_index_type(), capacity);
        Ok(Self {
            executor,
            stream,
            bounds,
            id_map: DeviceNodeIdMap {
                node_count: graph.csc.count_nodes(),
                pending_base: max_node_count.max(1),
                ..DeviceNodeIdMap::default()
            },
            first_occurrences: None,
            tree_ids: bounds.trees.map(|_| allocate_ids()).transpose()?,
            nodes: allocate_ids()?,
            node_count: DeferredCount::Known(0),
        })
    }

    /// Replaces the slots of the ID map by empty ones.
    pub fn allocate_slots(&mut self, slot_count: usize, width: SlotWidth) -> Result {
        let value_count = (self.id_map.pending_base + self.bounds.max_list_length) as u64;
        self.id_map.table = self.stream.allocate_min_table(slot_count, width, value_count)?;
        Ok(())
    }

    /// Returns the ID map, ready for the insertion of a list of up to `max_length` entries.
    pub fn prepare_id_map(&mut self, max_length: usize) -> Result<DeviceNodeIdMap> {
        /// This covers the lists of most batches, which then need one allocation.
        const MIN_TILE_COUNT: usize = 2048;
        let word_count = count_tiles(max_length).max(MIN_TILE_COUNT) * TILE_SIZE / WARP_SIZE;
        let size_bytes = word_count * size_of::<u64>();
        if self.first_occurrences.as_ref().is_none_or(|words| words.get_size_bytes() < size_bytes) {
            let words = self.stream.allocate_from_pool(size_bytes)?;
            self.id_map.first_occurrences = self.first_occurrences.insert(words).get_address();
        }
        Ok(self.id_map)
    }

    /// Grows the node arrays for a list of up to `max_length` entries, and returns an upper bound on
    /// the node count after it. Growing synchronizes the stream.
    pub fn reserve_nodes(&mut self, max_length: usize) -> Result<usize> {
        let capacity =
            self.bounds.compute_node_capacity(self.node_count.get_upper_bound(), max_length)?;
        if capacity <= self.nodes.len() {
            return Ok(capacity);
        }
        let node_count = self.executor.resolve_count(self.node_count)?;
        self.node_count = DeferredCount::Known(node_count);
        let capacity = self.bounds.compute_node_capacity(node_count, max_length)?;
        for array in [&mut self.nodes].into_iter().chain(&mut self.tree_ids) {
            let grown = IndexArrayMut::new(self.executor, array.get_index_type(), capacity)?;
            let byte_count = node_count * grown.dtype.get_size_bytes();
            // SAFETY: both arrays are on the GPU, and have at least `node_count` elements.
            unsafe { self.stream.copy_bytes(grown.address, array.address, byte_count) }?;
            *array = grown;
        }
        Ok(capacity)
    }

    /// Returns where a kernel appends the new nodes of a list of up to `max_length` entries. The
    /// caller must launch that kernel, which computes `node_count`.
    pub fn start_list(&mut self, max_length: usize, stage: RelabelStage) -> Result<DeviceNewNodes> {
        let upper_bound = self.reserve_nodes(max_length)?;
        let new_nodes = DeviceNewNodes {
            nodes: self.nodes.to_kernel_output(),
            old_node_count: self.node_count.to_device_count(),
            node_count: self.stream.allocate_scalar()?,
            is_last_list: (stage == RelabelStage::Final).into(),
        };
        self.node_count = DeferredCount::Pending { scalar: new_nodes.node_count, upper_bound };
        Ok(new_nodes)
    }

    /// Allocates the local IDs of a list of up to `max_length` entries.
    pub fn allocate_local_ids(&self, max_length: usize) -> Result<IndexArrayMut> {
        IndexArrayMut::new(self.executor, self.nodes.get_index_type(), max_length)
    }
}
