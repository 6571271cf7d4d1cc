//! One-hop sampling with a row for each seed and no relabeling, like DGL's `sample_neighbors`.

use super::context::SamplingContext;
use super::edges::{EdgeArrays, IdOffsets, SampledEdges};
use super::exclusion::ExcludedEdges;
use super::fused_hop::{FusedHop, split_relations};
use super::hop::sample_edges;
use super::hop_rows::{Destinations, HopRows};
use super::params::{NodeList, SourceFetch};
use super::request::{BatchLayout, FrontierExpansion, SamplingRequest, SubgraphType};
use super::seeds::FusedSeeds;
use super::sharded::sample_remote_hop;
use super::type_layout::NodeTypeLayout;
use crate::base::{Device, Result, ensure};
use crate::execution::{Context, DeferredCount};
use crate::graph::ByType;
use std::sync::Arc;

/// The result of `sample_neighbors`.
pub enum SampledNeighbors {
    /// The edges of each relation. A homogeneous graph has one entry.
    Split(Vec<SampledEdges>),
    /// For a heterogeneous graph with `BatchLayout::FusedHops`.
    Fused(Arc<FusedHop>),
}

pub fn sample_neighbors(
    call_context: &Context,
    request: &SamplingRequest,
    fanout: &ByType<i64>,
) -> Result<SampledNeighbors> {
    ensure!(
        request.options.subgraph_type == SubgraphType::Directional,
        ValueError,
        "`subgraph_type` applies to a batch, not to one hop without local IDs"
    );
    let rules = request.build_rules("fanout", &fanout.map_values(|&fanout| vec![fanout]))?.pop();
    let executor = request.create_executor(call_context)?;
    let Some(rules) = rules else { return Ok(SampledNeighbors::Split(Vec::new())) };
    let context = SamplingContext::new(&executor, request)?;
    let (graph, seeds) = (context.graph, FusedSeeds::new(&context, request)?);

    let mut layout = graph.get_schema().map(NodeTypeLayout::new);
    let seed_validation = match &mut layout {
        None => seeds.id_bound.start_validation(&executor, &seeds.ids)?,
        Some(layout) => {
            layout.append_nodes(seeds.count_by_type());
            None
        }
    };
    let validate_seeds =
        || seeds.id_bound.finish_validation(&executor, &seeds.ids, seed_validation);
    let seed_count = DeferredCount::Known(seeds.ids.len());
    let nodes = context.copy_to_worker(&seeds.ids)?;
    let destinations = Destinations {
        list: NodeList { nodes: &nodes, tree_ids: seeds.get_tree_ids() },
        layout: layout.as_ref(),
        node_count: seed_count,
        old_node_count: DeferredCount::Known(0),
        expansion: FrontierExpansion::AllNodes,
    };
    // The CPU indexes with the seeds, so it needs the result now. The kernels skip invalid seeds.
    if context.get_worker().get_device() == Device::Cpu {
        validate_seeds()?;
    }

    let excluded = ExcludedEdges::new(&context, &request.exclude)?;
    let fetch = if request.fetch_indices { SourceFetch::Eager } else { SourceFetch::Deferred };
    let tree_times = seeds.get_tree_times();
    let (rows, hop) = if graph.shard.is_some() {
        sample_remote_hop(&context, &rules, destinations, tree_times, &excluded, None)?
    } else {
        let rows = HopRows::new(&context, &rules, destinations)?;
        let hop = sample_edges(&context, &rows.to_frontier(tree_times, &excluded), fetch)?;
        (rows.into_record(), hop)
    };
    validate_seeds()?;
    excluded.finish_validation(&context)?;

    let arrays =
        EdgeArrays::copy_to_output(&context, &hop, rows.edge_ids.as_ref(), rows.row_count)?;
    let Some(mut layout) = layout else {
        let edges = SampledEdges::new(graph, arrays, rules.get_max_row_length(graph, 0));
        return Ok(SampledNeighbors::Split(vec![edges]));
    };
    let worker = context.get_worker();
    let offsets =
        layout.record_hop(worker, &nodes, seed_count, &hop.indptr, rows.relation_offsets)?;
    let shifts = IdOffsets::for_relations(&layout.schema, &offsets);
    let fused = Arc::new(FusedHop {
        edges: Arc::new(SampledEdges::from_relations(&executor, graph, arrays, shifts)?),
        offsets,
        row_ids: rows.row_ids.map(|ids| context.copy_to_output(&ids, ids.len())).transpose()?,
        destination_counts: layout.node_counts,
        max_row_lengths: rules.list_max_row_lengths(graph),
        sources: None,
    });
    if request.options.layout == BatchLayout::FusedHops {
        return Ok(SampledNeighbors::Fused(fused));
    }
    let relations: Vec<_> = (0..graph.count_relations()).collect();
    Ok(SampledNeighbors::Split(split_relations(&executor, &[fused], &relations)?.remove(0)))
}
