//! Sends a request's exclusions to the ranks of a sharded graph, which keep them for its hops.

use super::heterogeneous::{self, DirectedPairs};
use super::params::RelationStart;
use super::params::{PairQuery, RowKind};
use super::positions::ExcludedPositions;
use super::{cpu, homogeneous};
use crate::base::Result;
use crate::execution::Executor;
use crate::graph::{ByType, Csc, Graph, OwnerRequest, RequestKind, Shard};
use crate::primitives::{self, ConcatSegment, IdBound};
use crate::sampling::context::SamplingContext;
use crate::sampling::request::{EdgeSet, Exclusions, SamplingRequest};
use crate::sharding::pack_integers;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use std::sync::Arc;

/// Returns the global IDs of the edges in `edge_sets`, on the host.
fn list_edge_ids(context: &SamplingContext, edge_sets: &ByType<EdgeSet>) -> Result<IndexArray> {
    let graph = context.graph;
    if let Some(schema) = graph.get_schema() {
        return heterogeneous::concatenate_edge_ids(
            context,
            schema,
            &schema.index_by_relation("exclude_edges", edge_sets)?,
        );
    }
    match edge_sets.get_single("exclude_edges")? {
        EdgeSet::Filter(filter) => context.copy_to_worker(&filter.list_ids(context.executor)?),
        EdgeSet::Ids(ids) => {
            let ids = context.import_ids("exclude_edges", ids)?;
            if graph.edge_ids_are_permutation {
                IdBound::for_edges("exclude_edges", graph.edge_count)
                    .validate_ids(context.executor, &ids)?;
            }
            Ok(ids)
        }
    }
}

/// Returns a key that identifies `edge_sets` if they are all filters, which never change.
fn find_cache_key(graph: &Graph, edge_sets: &ByType<EdgeSet>) -> Result<Option<u64>> {
    let edge_sets = match graph.get_schema() {
        Some(schema) => schema.index_by_relation("exclude_edges", edge_sets)?,
        None => vec![Some(edge_sets.get_single("exclude_edges")?)],
    };
    Ok(heterogeneous::find_cache_key(graph, &edge_sets).map(|(key, _)| key))
}

fn list_pairs(context: &SamplingContext, exclusions: &Exclusions) -> Result<DirectedPairs> {
    let pairs = match context.graph.get_schema() {
        Some(schema) => heterogeneous::list_directed_pairs(context, schema, exclusions)?,
        None => homogeneous::build_pair_query(context, exclusions)?
            .map(|query| -> Result<_> {
                homogeneous::validate_pair_nodes(context, &query)?;
                let concatenate = |parts: [&IndexArray; 2]| {
                    let segments = parts.map(|ids| ConcatSegment::from_ids(ids.clone(), 0));
                    primitives::concatenate(context.get_worker(), &segments, None, IndexType::Int64)
                };
                Ok(DirectedPairs {
                    sources: concatenate([&query.sources, &query.rows])?,
                    destinations: concatenate([&query.rows, &query.sources])?,
                    relation_starts: vec![RelationStart { first_pair: 0, relation: 0 }],
                })
            })
            .transpose()?,
    };
    let empty = pack_integers([])?;
    Ok(pairs.unwrap_or(DirectedPairs {
        sources: empty.clone(),
        destinations: empty,
        relation_starts: Vec::new(),
    }))
}

/// Returns the number of edges that `exclusions` remove from the whole graph.
pub fn send_exclusions(
    context: &SamplingContext,
    shard: &Shard,
    exclusions: &Exclusions,
) -> Result<usize> {
    if exclusions.edges.is_none() && exclusions.pairs.is_none() {
        return Ok(0);
    }
    let DirectedPairs { sources, destinations, relation_starts } = list_pairs(context, exclusions)?;
    let ends = relation_starts.iter().skip(1).map(|start| start.first_pair).chain([sources.len()]);
    let runs = relation_starts.iter().zip(ends).map(
        |(&RelationStart { first_pair: start, relation }, end)| {
            ConcatSegment::from_constant(end - start, relation)
        },
    );
    let relations = primitives::concatenate(
        context.get_worker(),
        &runs.collect::<Vec<_>>(),
        None,
        IndexType::Int32,
    )?;

    // No rank knows the owner of an edge ID, so all get every ID. A loader's filter is sent once.
    let edge_sets = exclusions.edges.as_ref();
    let cache_key =
        edge_sets.map(|sets| find_cache_key(context.graph, sets)).transpose()?.flatten();
    let keeps_edge_ids = cache_key.is_some() && shard.sent_edge_set.lock().take() == cache_key;
    *shard.sent_edge_set.lock() = None;
    let edge_ids = edge_sets
        .filter(|_| !keeps_edge_ids)
        .map_or_else(|| pack_integers([]), |sets| list_edge_ids(context, sets))?;
    let shared = [pack_integers([keeps_edge_ids.into()])?, edge_ids];
    let responses = shard.call_owners(
        RequestKind::SetExclusions,
        &destinations,
        &[&sources, &relations],
        &shared,
    )?;
    *shard.sent_edge_set.lock() = cache_key;
    Ok(responses.messages.iter().flatten().map(|count| count.get_value(0) as usize).sum())
}

/// Returns the positions in `rows` of the edges that `request` excludes by pair or by ID.
/// `id_positions` holds those of the requester's last edge IDs.
pub fn find_requested_positions(
    rows: &Arc<Graph>,
    request: &OwnerRequest,
    id_positions: &mut Option<Arc<ExcludedPositions>>,
) -> Result<Arc<ExcludedPositions>> {
    let [sources, relations, keeps_edge_ids, edge_ids] = request.get_arrays()?;
    let executor = &Executor::for_cpu();
    let context =
        &SamplingContext::new(executor, &SamplingRequest::new(rows, ByType::Single(request.rows)))?;
    if keeps_edge_ids.get_value(0) == 0 {
        *id_positions = (edge_ids.len() > 0)
            .then(|| ExcludedPositions::from_edge_ids(context, edge_ids))
            .transpose()?;
    }
    if let Some(id_positions) = id_positions.as_ref().filter(|_| sources.len() == 0) {
        return Ok(id_positions.clone());
    }
    let mut query = PairQuery {
        csc: rows.csc.without_edge_ids(),
        sources: sources.clone(),
        rows: request.rows.clone(),
        row_kind: RowKind::RelationSegments,
    };
    if let Some(segments) = &rows.edge_attributes.segments {
        let mut groups = IndexArrayMut::new(executor, IndexType::Int64, sources.len())?;
        for (index, group) in groups.as_typed_mut::<i64>().iter_mut().enumerate() {
            *group = segments.find_segment(
                request.rows.get_value(index) as usize,
                relations.get_value(index) as usize,
            ) as i64;
        }
        (query.csc, query.rows) =
            (Csc { indptr: segments.edge_offsets.clone(), ..query.csc }, groups.freeze());
    }
    let positions =
        cpu::find_pair_positions(&query, id_positions.as_ref().map(|listed| &listed.positions))?;
    Ok(Arc::new(ExcludedPositions::new(context, positions)))
}
