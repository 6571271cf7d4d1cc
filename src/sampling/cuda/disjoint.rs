//! Relabels the (tree, node) pairs of a disjoint sample, with one hash table in global memory or
//! with one in shared memory for each tree.

use super::hop::sample_edges;
use super::relabel_state::RelabelState;
use crate::base::{MutAddress, Result};
use crate::cuda::{BLOCK_SIZE, WARP_SIZE, count_tiles, kernels, launch};
use crate::execution::{DeferredCount, ScalarResult, SlotWidth};
use crate::sampling::context::SamplingContext;
use crate::sampling::params::{
    Frontier, NodeList, RelabelStage, Relabeler, SampledHop, SourceFetch,
};
use crate::sampling::relabel_bounds::TreeSlotLayout;
use crate::tensor::{DeviceIndexArray, IndexArray};
use std::ops::RangeInclusive;

kernels!(disjoint: reinsert_pairs, insert_and_relabel_pairs);
kernels!(tree_tables: list_tree_chunks, find_first_pairs, relabel_pair_values);

/// The sizes of a tree for which a table in shared memory is used. A smaller tree would leave most
/// of its block idle, and a larger one does not fit.
const SHARED_TREE_SIZES: RangeInclusive<usize> = 256..=4096;
/// A shorter list is relabeled faster by one launch with the global table.
const MIN_SHARED_LIST_LENGTH: usize = 1 << 19;

#[repr(C)]
#[derive(Clone, Copy)]
struct DeviceTreeNodes {
    nodes: DeviceIndexArray,
    trees: DeviceIndexArray,
}

/// For each tree, the chunks of 32 pairs in which it has a pair.
#[repr(C)]
struct DeviceTreeChunks {
    /// The chunk count of each tree.
    counts: MutAddress<u32>,
    /// `capacity` chunks for each tree.
    chunks: MutAddress<u32>,
    capacity: usize,
}

pub struct DisjointRelabeler<'a> {
    state: RelabelState<'a>,
    /// Of the slots of the ID map, which are allocated with the first list.
    layout: TreeSlotLayout,
}

impl<'a> DisjointRelabeler<'a> {
    pub fn new(state: RelabelState<'a>) -> Self {
        Self { state, layout: TreeSlotLayout::default() }
    }

    fn get_relabeled_pairs(&self) -> DeviceTreeNodes {
        let RelabelState { nodes, tree_ids, .. } = &self.state;
        let tree_ids = tree_ids.as_ref().expect("the sample has trees");
        DeviceTreeNodes { nodes: nodes.to_kernel_output(), trees: tree_ids.to_kernel_output() }
    }

    /// If the slots cannot hold `node_capacity` nodes, allocates more and reinserts the nodes.
    fn reserve_slots(&mut self, node_capacity: usize) -> Result {
        if self.layout.can_hold(node_capacity) {
            return Ok(());
        }
        self.layout = self.state.bounds.choose_tree_slots(node_capacity);
        self.state.allocate_slots(self.layout.slot_count, SlotWidth::U32)?;
        let RelabelState { stream, id_map, node_count, .. } = self.state;
        let max_node_count @ 1.. = node_count.get_upper_bound() else { return Ok(()) };
        // SAFETY: the node arrays have `node_count` entries, which the new slots can hold.
        unsafe {
            launch!(
                stream,
                reinsert_pairs[count_tiles(max_node_count)](
                    id_map,
                    self.layout,
                    self.get_relabeled_pairs(),
                    node_count.to_device_count()
                )
            )
        }
    }

    /// Returns the local IDs of the first `length` pairs of `list`.
    fn relabel_pairs(
        &mut self,
        list: NodeList,
        length: DeferredCount,
        validation: Option<ScalarResult>,
        stage: RelabelStage,
    ) -> Result<IndexArray> {
        let (stream, max_length) = (self.state.stream, length.get_upper_bound());
        let list = DeviceTreeNodes {
            nodes: list.nodes.to_kernel_input(stream)?,
            trees: list.tree_ids.expect("the sample has trees").to_kernel_input(stream)?,
        };
        let local_ids = self.state.allocate_local_ids(max_length)?;
        if let Some((tree_count, tree_size)) = self.state.bounds.get_tree_shape()
            && SHARED_TREE_SIZES.contains(&tree_size)
            && max_length >= MIN_SHARED_LIST_LENGTH
            && (stage, validation.is_none()) == (RelabelStage::Final, true)
        {
            let output = local_ids.to_kernel_output();
            // SAFETY: `stream` retains the arrays, and the bounds are those of this list.
            unsafe { self.relabel_by_tree(list, length, output, [tree_count, tree_size]) }?;
            return Ok(local_ids.freeze());
        }
        let node_capacity = self.state.reserve_nodes(max_length)?;
        self.reserve_slots(node_capacity)?;
        let id_map = self.state.prepare_id_map(max_length)?;
        let new_nodes = self.state.start_list(max_length, stage)?;
        let grid_size = count_tiles(max_length);
        let scan_state = stream.allocate_scan_state(2 * grid_size)?;
        // SAFETY: `stream` retains `list`. The slots and the outputs are sized for `length` entries,
        // and the kernel range-checks the nodes.
        unsafe {
            launch!(
                stream,
                insert_and_relabel_pairs[grid_size](
                    id_map,
                    self.layout,
                    self.get_relabeled_pairs(),
                    list,
                    length.to_device_count(),
                    local_ids.to_kernel_output(),
                    new_nodes,
                    scan_state,
                    validation.unwrap_or(ScalarResult::NONE)
                )
            )
        }?;
        Ok(local_ids.freeze())
    }

    /// Relabels the last list with a block for each tree, which avoids random accesses to a table
    /// that exceeds the L2 cache.
    ///
    /// # Safety
    ///
    /// `list` and `local_ids` must have `length` elements. Together with the relabeled pairs, each
    /// of the `tree_count` trees must have at most `tree_size` pairs, which is in
    /// `SHARED_TREE_SIZES`.
    unsafe fn relabel_by_tree(
        &mut self,
        list: DeviceTreeNodes,
        length: DeferredCount,
        local_ids: DeviceIndexArray,
        [tree_count, tree_size]: [usize; 2],
    ) -> Result {
        let (stream, max_length) = (self.state.stream, length.get_upper_bound());
        let id_map = self.state.prepare_id_map(max_length)?;
        let max_pair_count = self.state.node_count.get_upper_bound() + max_length;
        let new_nodes = self.state.start_list(max_length, RelabelStage::Final)?;
        let (relabeled, length) = (self.get_relabeled_pairs(), length.to_device_count());

        let capacity = tree_size.min(max_pair_count / WARP_SIZE + 2);
        let count_bytes = tree_count * size_of::<u32>();
        let storage = stream.allocate_from_pool(count_bytes * (1 + capacity))?;
        let counts = storage.get_address();
        let chunks = DeviceTreeChunks { counts, chunks: counts + count_bytes, capacity };
        let chunk_grid_size = stream.get_gpu().limit_grid_size(max_pair_count.div_ceil(BLOCK_SIZE));
        let tile_count = count_tiles(max_length);
        let scan_state = stream.allocate_scan_state(tile_count)?;
        let old_count = new_nodes.old_node_count;
        // SAFETY: a tree has no more chunks than pairs, and the table has a slot for each pair.
        // `new_nodes` has capacity for the list, and the caller guarantees the rest.
        unsafe {
            stream.fill_zeros(counts, count_bytes)?;
            launch!(
                stream,
                list_tree_chunks[chunk_grid_size](
                    id_map, relabeled, old_count, list, length, chunks
                )
            )?;
            launch!(
                stream,
                find_first_pairs[tree_count](
                    id_map, tree_size, relabeled, old_count, list, length, chunks, local_ids
                )
            )?;
            launch!(
                stream,
                relabel_pair_values[tile_count](
                    id_map, relabeled, list, length, local_ids, new_nodes, scan_state
                )
            )
        }
    }
}

impl Relabeler for DisjointRelabeler<'_> {
    fn get_nodes(&self) -> &IndexArray {
        &self.state.nodes
    }

    fn get_node_count(&self) -> DeferredCount {
        self.state.node_count
    }

    fn get_tree_ids(&self) -> Option<&IndexArray> {
        self.state.tree_ids.as_deref()
    }

    fn relabel_nodes(
        &mut self,
        list: NodeList,
        validation: Option<ScalarResult>,
        stage: RelabelStage,
    ) -> Result<IndexArray> {
        self.relabel_pairs(list, DeferredCount::Known(list.nodes.len()), validation, stage)
    }

    fn append_seeds(&mut self, _: &IndexArray, _: Option<ScalarResult>) -> Result {
        unreachable!("a sample with trees does not keep repeated seeds")
    }

    fn sample_and_relabel(
        &mut self,
        context: &SamplingContext,
        frontier: &Frontier,
        stage: RelabelStage,
    ) -> Result<SampledHop> {
        let hop = sample_edges(context, self.state.stream, frontier, SourceFetch::Eager)?;
        let local_ids = self.relabel_pairs(hop.get_source_list(), hop.edge_count, None, stage)?;
        Ok(SampledHop { sources: Some(local_ids), ..hop })
    }
}
