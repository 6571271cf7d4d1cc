//! Launches the kernels of random walks.

use super::params::{VisitRanking, WalkParams};
use crate::base::{ConstAddress, Result};
use crate::cuda::{BLOCK_SIZE, kernels, launch};
use crate::execution::{Executor, InlineList, StreamScope};
use crate::graph::AdjacencyList;
use crate::primitives::{self, get_significant_bits};
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut, IndexType};
use bytemuck::{Pod, Zeroable};

kernels!(
    walks: run_first_order_walks, run_second_order_walks, compute_visit_keys, compute_rank_keys,
    write_visit_ranking
);

/// Sorted rows of nodes. A row's edges are consecutive intervals with the lengths of their weights,
/// and a point is an integer in one of them, counted from the row's start.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DeviceWalkEdges {
    offsets: DeviceIndexArray,
    nodes: ConstAddress<u32>,
    /// Null if every weight is 1.
    weight_sums: ConstAddress<u64>,
    /// For each bucket of a row's points, the offset of its first edge.
    guides: ConstAddress<u32>,
}

impl DeviceWalkEdges {
    fn new(stream: &StreamScope, list: &AdjacencyList) -> Result<Self> {
        let (offsets, nodes) =
            (list.offsets.to_kernel_input(stream)?, list.nodes.retain_for_read(stream)?);
        Ok(Self { offsets, nodes, weight_sums: 0, guides: 0 })
    }
}

fn get_grid_size(stream: &StreamScope, item_count: usize) -> usize {
    stream.get_gpu().limit_grid_size(item_count.div_ceil(BLOCK_SIZE))
}

pub fn run_walks(stream: &StreamScope, params: &WalkParams, output: &IndexArrayMut) -> Result {
    let metapath = params.metapath.iter().map(|step| {
        let mut edges = DeviceWalkEdges::new(stream, step.out_edges)?;
        if let Some(weights) = step.weights {
            edges.weight_sums = weights.prefix_sums.retain_for_read(stream)?;
            edges.guides = weights.guides.retain_for_read(stream)?;
        }
        Ok(edges)
    });
    let (metapath, _spill_block) = InlineList::new(stream, &metapath.collect::<Result<Vec<_>>>()?)?;
    let (walk_count, column_count) = (params.count_walks(), params.count_columns());
    let (seeds, output) = (params.seeds.to_kernel_input(stream)?, output.to_kernel_output());
    // Walks differ in cost, so each block has its own, and the GPU balances the blocks.
    let (grid_size, settings) = (walk_count.div_ceil(BLOCK_SIZE).max(1), params.settings);
    let Some((in_edges, biases)) = params.second_order else {
        // SAFETY: `stream` retains the arrays, the seeds are valid, and `output` has a row for each
        // walk.
        return unsafe {
            launch!(
                stream,
                run_first_order_walks[grid_size](
                    metapath,
                    settings,
                    seeds,
                    walk_count,
                    column_count,
                    output
                )
            )
        };
    };
    let in_edges = DeviceWalkEdges::new(stream, in_edges)?;
    // SAFETY: as above.
    unsafe {
        launch!(
            stream,
            run_second_order_walks[grid_size](
                metapath,
                in_edges,
                biases,
                settings,
                seeds,
                walk_count,
                column_count,
                output
            )
        )
    }
}

/// Sorts the visits by seed and node, and then stably by seed and descending visit count.
pub fn rank_visits(
    executor: &Executor,
    stream: &StreamScope,
    visits: &IndexArray,
    ranking: &VisitRanking,
) -> Result {
    let VisitRanking { visits_per_seed, node_count, column_count, .. } = *ranking;
    let (visit_count, grid_size) = (visits.len(), get_grid_size(stream, visits.len()));
    // Both sorts use the keys `seed * stride + value`.
    let sort_keys = |keys: &IndexArray, stride: usize| {
        let bit_range = get_significant_bits(visit_count / visits_per_seed * stride);
        primitives::sort_keys(executor, keys, bit_range, IndexType::Int32)
    };
    let keys = IndexArrayMut::new(executor, IndexType::Int64, visit_count)?;
    let (visits, key_output) = (visits.to_kernel_input(stream)?, keys.to_kernel_output());
    // SAFETY: `stream` retains both arrays, which have `visit_count` elements.
    unsafe {
        launch!(
            stream,
            compute_visit_keys[grid_size](
                visits,
                visit_count,
                visits_per_seed,
                node_count,
                key_output
            )
        )
    }?;
    let visit_keys = sort_keys(&keys, node_count + 1)?.keys.to_kernel_input(stream)?;
    // SAFETY: as above. The sort has copied `keys`, and the stream orders this write after it.
    unsafe {
        launch!(
            stream,
            compute_rank_keys[grid_size](
                visit_keys,
                visit_count,
                visits_per_seed,
                node_count,
                key_output
            )
        )
    }?;
    let ranked = sort_keys(&keys, visits_per_seed + 1)?;
    let output_count = ranking.nodes.len();
    // SAFETY: as above, and the outputs have `column_count` elements for each seed.
    unsafe {
        launch!(
            stream,
            write_visit_ranking[get_grid_size(stream, output_count)](
                visit_keys,
                ranked.keys.to_kernel_input(stream)?,
                ranked.permutation.to_kernel_input(stream)?,
                visits_per_seed,
                node_count,
                column_count,
                output_count,
                ranking.nodes.to_kernel_output(),
                ranking.visit_counts.to_kernel_output()
            )
        )
    }
}
