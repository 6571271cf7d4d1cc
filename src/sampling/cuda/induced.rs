//! Filters a frontier's in-edges by source on the GPU, without materializing the other edges.

use super::general::GeneralSampler;
use super::params::{DeviceEdgeRange, DeviceFrontier, DeviceGraphView, HopInput};
use crate::base::{ConstAddress, MutAddress, Result};
use crate::cuda::{BLOCK_SIZE, kernels, launch};
use crate::execution::{DeferredCount, StreamScope};
use crate::primitives;
use crate::sampling::context::SamplingContext;
use crate::sampling::limits::check_item_count;
use crate::sampling::params::{Frontier, NodeList, SampledHop, SourceFetch};
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut, IndexType};

kernels!(induced: insert_local_ids, mark_induced_edges, write_induced_edges);

/// A hash table from (tree, node) to the lowest local ID of that pair.
#[repr(C)]
struct DeviceLocalIdTable {
    /// `(local ID + 1) << 32 | node`, or 0 for an empty slot.
    slots: MutAddress<u64>,
    /// The shift for `hash_to_slot`.
    shift: u64,
    /// The tree of each local ID. Null unless the sample is disjoint.
    trees: DeviceIndexArray,
}

/// The candidate edges of all rows, numbered consecutively.
#[repr(C)]
struct DeviceInducedCandidates {
    /// The address of the edge range of each row.
    ranges: ConstAddress<DeviceEdgeRange>,
    /// The number of candidates before each row.
    offsets: DeviceIndexArray,
    row_count: usize,
    candidate_count: usize,
    table: DeviceLocalIdTable,
}

/// See `hop::find_induced_edges`. It synchronizes the stream.
pub fn find_induced_edges(
    context: &SamplingContext,
    stream: &StreamScope,
    frontier: &Frontier,
    list: NodeList,
) -> Result<SampledHop> {
    let (executor, csc) = (context.executor, &context.csc);
    let get_grid_size = |count: usize| stream.get_gpu().limit_grid_size(count.div_ceil(BLOCK_SIZE));
    let (node_count, row_count) = (list.nodes.len(), executor.resolve_count(frontier.row_count)?);
    let slot_count = (4 * node_count).max(2).next_power_of_two();
    let slots = stream.allocate_from_pool(slot_count * size_of::<u64>())?;
    let table = DeviceLocalIdTable {
        slots: slots.get_address(),
        shift: (64 - slot_count.ilog2()).into(),
        trees: IndexArray::to_optional_kernel_input(list.tree_ids, stream)?,
    };
    let nodes = list.nodes.to_kernel_input(stream)?;
    // SAFETY: `slots` has `slot_count` words, which is more than the retained list has nodes.
    unsafe {
        stream.fill_zeros(table.slots, slot_count * size_of::<u64>())?;
        launch!(stream, insert_local_ids[get_grid_size(node_count)](table, nodes, node_count))?;
    }

    let input = &HopInput {
        context,
        stream,
        frontier,
        device_graph: DeviceGraphView::new(context, stream, frontier, SourceFetch::Eager)?,
        device_frontier: DeviceFrontier::new(stream, frontier)?,
        max_row_count: row_count,
    };
    let mut sampler = GeneralSampler::new(input)?;
    let offsets = IndexArrayMut::new(executor, IndexType::Int64, row_count + 1)?;
    let candidate_count = stream.compute_scalar(|count| sampler.launch_count(&offsets, count))?;
    check_item_count("in-edges to search for an induced subgraph", candidate_count)?;
    let candidates = DeviceInducedCandidates {
        ranges: sampler.get_edge_ranges(),
        offsets: offsets.to_kernel_output(),
        row_count,
        candidate_count,
        table,
    };

    let word_count = candidate_count.div_ceil(32);
    let masks = IndexArrayMut::new(executor, IndexType::Int32, word_count)?;
    let counts = IndexArrayMut::new(executor, IndexType::Int32, word_count + 1)?;
    // SAFETY: `sampler` has filled the ranges and offsets. The outputs cover every 32 candidates.
    unsafe {
        launch!(
            stream,
            mark_induced_edges[get_grid_size(candidate_count)](
                sampler.candidates,
                candidates,
                masks.to_kernel_output(),
                counts.to_kernel_output()
            )
        )
    }?;
    let ranks = primitives::compute_prefix_sum(executor, counts)?;
    let edge_count = primitives::read_value(executor, &ranks, word_count)? as usize;

    let indptr = IndexArrayMut::new(executor, csc.indptr.get_index_type(), row_count + 1)?;
    let positions = IndexArrayMut::new(executor, csc.indptr.get_index_type(), edge_count)?;
    let sources = IndexArrayMut::new(executor, csc.indices.get_index_type(), edge_count)?;
    // SAFETY: the masks select `edge_count` candidates, and `indptr` has an entry for each offset.
    unsafe {
        launch!(
            stream,
            write_induced_edges[get_grid_size(candidate_count.max(row_count + 1))](
                sampler.candidates,
                candidates,
                masks.to_kernel_output(),
                ranks.to_kernel_input(stream)?,
                indptr.to_kernel_output(),
                positions.to_kernel_output(),
                sources.to_kernel_output()
            )
        )
    }?;
    Ok(SampledHop {
        indptr: indptr.freeze(),
        positions: positions.freeze(),
        sources: Some(sources.freeze()),
        tree_ids: None,
        edge_count: DeferredCount::Known(edge_count),
    })
}
