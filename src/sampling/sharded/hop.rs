//! Samples one hop of a sharded graph, with one request to each owner.

use super::hop_request::{HopRequest, HopResponse};
use super::merge::MergedRows;
use crate::base::Result;
use crate::execution::DeferredCount;
use crate::primitives::{self, ConcatSegment, IdBound};
use crate::sampling::context::SamplingContext;
use crate::sampling::exclusion::ExcludedEdges;
use crate::sampling::hop_rows::{Destinations, HopRecord};
use crate::sampling::params::{NodeList, SampledHop};
use crate::sampling::rule::HopRules;
use crate::tensor::{IndexArray, IndexType};

/// Returns the hop of `destinations`, whose nodes are valid. Its sources are global IDs, or with
/// `induced_nodes` as in `find_induced_edges`.
pub fn sample_remote_hop(
    context: &SamplingContext,
    rules: &HopRules,
    destinations: Destinations,
    tree_times: Option<&IndexArray>,
    excluded: &ExcludedEdges,
    induced_nodes: Option<NodeList>,
) -> Result<(HopRecord, SampledHop)> {
    let (cpu, csc) = (context.get_worker(), &context.csc);
    let active = destinations.get_first_active_node().get_upper_bound()
        ..destinations.node_count.get_upper_bound();
    let slice_active = |ids: &IndexArray| ids.slice_range(active.clone());
    let row_ids = match destinations
        .layout
        .map(|layout| layout.build_per_type_ids(cpu))
        .transpose()?
        .flatten()
    {
        Some(per_type_ids) => slice_active(&per_type_ids),
        None => primitives::concatenate(
            cpu,
            &[ConcatSegment::from_sequence(active.len(), active.start)],
            None,
            IndexType::Int32,
        )?,
    };
    let (nodes, tree_ids) =
        (slice_active(destinations.list.nodes), destinations.list.tree_ids.map(slice_active));
    let induced_tree_ids =
        induced_nodes.and_then(|list| Some(list.tree_ids?.slice_prefix(list.nodes.len())));
    let request = HopRequest {
        rules,
        list: NodeList { nodes: &nodes, tree_ids: tree_ids.as_ref() },
        row_ids: &row_ids,
        tree_times,
        has_exclusions: excluded.count_edges() > 0,
        induced_nodes: induced_nodes
            .map(|list| NodeList { tree_ids: induced_tree_ids.as_ref(), ..list }),
    };
    let replies = request.send_to_owners(context)?;
    let responses = replies.messages.iter().map(|message| HopResponse::parse_message(message));
    let responses: Vec<_> = responses.collect::<Result<_>>()?;
    let rows = match destinations.layout {
        Some(_) => {
            MergedRows::for_relations(&replies.routing, &responses, rules.by_relation.len())?
        }
        None => MergedRows::for_homogeneous(&replies.routing, &responses, active.start)?,
    };

    let offset_type = csc.indptr.get_index_type();
    let sources = rows.merge_edge_values(
        responses.iter().map(|response| response.sources),
        csc.indices.get_index_type(),
    )?;
    let source_count = induced_nodes.map_or(context.graph.node_count, |list| list.nodes.len());
    IdBound::for_nodes("a response's sources", source_count).validate_ids(cpu, &sources)?;
    let hop = SampledHop {
        indptr: rows.build_indptr(offset_type)?,
        positions: rows
            .merge_edge_values(responses.iter().map(|response| response.positions), offset_type)?,
        sources: Some(sources),
        tree_ids: tree_ids.map(|tree_ids| rows.repeat_node_values(&tree_ids)).transpose()?,
        edge_count: DeferredCount::Known(rows.count_edges()),
    };
    let id_type = csc.edge_ids.as_ref().expect("a sharded graph has edge IDs").get_index_type();
    let record = HopRecord {
        row_count: DeferredCount::Known(rows.row_count),
        row_ids: destinations.layout.map(|_| rows.take_row_values(&row_ids)).transpose()?,
        edge_ids: Some(
            rows.merge_edge_values(responses.iter().map(|response| response.edge_ids), id_type)?,
        ),
        relation_offsets: rows.relation_offsets,
    };
    Ok((record, hop))
}
