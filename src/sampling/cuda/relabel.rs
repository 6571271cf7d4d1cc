//! Relabels the nodes of a sample without trees, in two steps. The first inserts a list into the ID
//! map, which keeps each node's first index. The second scans those first occurrences to assign
//! local IDs.

use super::hop::sample_and_insert;
use super::params::DeviceNodeIdMap;
use super::relabel_state::RelabelState;
use crate::base::Result;
use crate::cuda::{count_tiles, kernels, launch};
use crate::execution::{DeferredCount, ScalarResult, SlotWidth};
use crate::sampling::context::SamplingContext;
use crate::sampling::params::{
    Frontier, NodeList, RelabelStage, Relabeler, SampledHop, SourceFetch,
};
use crate::tensor::IndexArray;

kernels!(uniform: insert_node_list, relabel_node_list, insert_and_relabel_node_list);

pub struct CudaRelabeler<'a> {
    state: RelabelState<'a>,
}

impl<'a> CudaRelabeler<'a> {
    pub fn new(mut state: RelabelState<'a>) -> Result<Self> {
        match state.bounds.choose_hash_slot_count() {
            Some(slot_count) => {
                state.id_map.shift = (64 - slot_count.ilog2()).into();
                state.allocate_slots(slot_count, SlotWidth::U64)?;
            }
            None => state.allocate_slots(state.id_map.node_count, SlotWidth::U32)?,
        }
        Ok(Self { state })
    }
}

impl Relabeler for CudaRelabeler<'_> {
    fn get_nodes(&self) -> &IndexArray {
        &self.state.nodes
    }

    fn get_node_count(&self) -> DeferredCount {
        self.state.node_count
    }

    fn get_tree_ids(&self) -> Option<&IndexArray> {
        None
    }

    fn relabel_nodes(
        &mut self,
        list: NodeList,
        validation: Option<ScalarResult>,
        stage: RelabelStage,
    ) -> Result<IndexArray> {
        let (state, length) = (&mut self.state, list.nodes.len());
        let (stream, local_ids) = (state.stream, state.allocate_local_ids(length)?);
        let (input, grid_size) = (list.nodes.to_kernel_input(stream)?, count_tiles(length));
        let (id_map, new_nodes) = (state.prepare_id_map(length)?, state.start_list(length, stage)?);
        let scan_state = stream.allocate_scan_state(2 * grid_size)?;
        // SAFETY: every array is sized for `length` entries, which the kernel range-checks.
        unsafe {
            launch!(
                stream,
                insert_and_relabel_node_list[grid_size](
                    id_map,
                    input,
                    length,
                    local_ids.to_kernel_output(),
                    new_nodes,
                    scan_state,
                    validation.unwrap_or(ScalarResult::NONE)
                )
            )
        }?;
        Ok(local_ids.freeze())
    }

    fn append_seeds(&mut self, seeds: &IndexArray, validation: Option<ScalarResult>) -> Result {
        let (state, seed_count) = (&mut self.state, seeds.len());
        state.reserve_nodes(seed_count)?;
        // With a `pending_base` of 0, each node's slot gets its first index, which is its local ID.
        let id_map = DeviceNodeIdMap { pending_base: 0, ..state.prepare_id_map(seed_count)? };
        let input = seeds.to_kernel_input(state.stream)?;
        // SAFETY: `id_map` and the node array are sized for the seeds, which the kernel range-checks.
        unsafe {
            launch!(
                state.stream,
                insert_node_list[count_tiles(seed_count)](
                    id_map,
                    input,
                    seed_count,
                    state.nodes.to_kernel_output(),
                    validation.unwrap_or(ScalarResult::NONE)
                )
            )
        }?;
        state.node_count = DeferredCount::Known(seed_count);
        Ok(())
    }

    fn sample_and_relabel(
        &mut self,
        context: &SamplingContext,
        frontier: &Frontier,
        stage: RelabelStage,
    ) -> Result<SampledHop> {
        let (stream, state) = (self.state.stream, &mut self.state);
        let prepare_id_map = &mut |max_edge_count| state.prepare_id_map(max_edge_count);
        // SAFETY: `state` owns the map's memory, and its slots are sized for every hop.
        let hop = unsafe {
            sample_and_insert(context, stream, frontier, SourceFetch::Eager, prepare_id_map)
        }?;
        let sources = hop.get_source_list().nodes.to_kernel_input(stream)?;
        let max_length = hop.edge_count.get_upper_bound();
        let (new_nodes, grid_size) =
            (state.start_list(max_length, stage)?, count_tiles(max_length));
        let scan_state = stream.allocate_scan_state(grid_size)?;
        // SAFETY: the sampling kernels insert `sources`, a new array that nothing else reads yet.
        // `new_nodes` has capacity for all of them.
        unsafe {
            launch!(
                stream,
                relabel_node_list[grid_size](
                    state.id_map,
                    sources,
                    hop.edge_count.to_device_count(),
                    new_nodes,
                    scan_state
                )
            )
        }?;
        Ok(hop)
    }
}
