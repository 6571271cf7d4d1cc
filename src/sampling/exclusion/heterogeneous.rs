//! Converts per-relation exclusions to global IDs, and adds their reverse edges.

use super::params::{PairQuery, RelationStart, RowKind};
use super::positions::ExcludedPositions;
use super::{cpu, cuda};
use crate::base::random::generate_u64;
use crate::base::{Result, ensure};
use crate::execution::Backend;
use crate::filter::Filter;
use crate::graph::{ByType, Csc, Graph, PairOrientation, Schema};
use crate::sampling::context::{SamplingContext, TypedIds};
use crate::sampling::request::{EdgeSet, Exclusions, SubgraphType};
use crate::tensor::{IndexArray, IndexArrayMut, IndexType, Tensor};
use crate::transfer;
use std::sync::Arc;

/// Edges to search for, as validated int64 global IDs on the worker's device.
pub struct DirectedPairs {
    pub sources: IndexArray,
    pub destinations: IndexArray,
    pub relation_starts: Vec<RelationStart>,
}

/// Rejects exclusions on a graph that does not declare its reverse relations.
pub fn validate_reverses(schema: &Schema, exclusions: &Exclusions) -> Result {
    ensure!(
        schema.declares_reverses || (exclusions.edges.is_none() && exclusions.pairs.is_none()),
        ValueError,
        "exclusion needs the graph's `reverse`, or a reverse edge would leak the target; an empty map declares that there are none"
    );
    Ok(())
}

/// Returns the positions of the edges in `edge_sets` and of their reverses. If every set is a
/// `Filter`, the first one caches the result.
pub fn find_edge_positions(
    context: &SamplingContext,
    schema: &Schema,
    edge_sets: &ByType<EdgeSet>,
) -> Result<Arc<ExcludedPositions>> {
    let edge_sets = schema.index_by_relation("exclude_edges", edge_sets)?;
    let find_positions = || {
        let edge_ids = concatenate_edge_ids(context, schema, &edge_sets)?;
        ExcludedPositions::from_edge_ids(context, &edge_ids)
    };
    let Some((cache_key, filter)) = find_cache_key(context.graph, &edge_sets) else {
        return find_positions();
    };
    let cached = filter.get_or_compute((cache_key, context.get_worker().get_device()), || {
        let positions = find_positions()?;
        // Other threads and streams read the cached value.
        context.executor.synchronize().map(|()| positions)
    })?;
    Ok(Arc::clone(&*cached))
}

/// If `edge_sets` has only filters, returns a key that identifies the graph and the filter of each
/// relation, and the first filter.
pub fn find_cache_key<'a>(
    graph: &Graph,
    edge_sets: &[Option<&'a EdgeSet>],
) -> Option<(u64, &'a Filter)> {
    let (mut cache_key, mut first_filter) = (graph.unique_id, None);
    for edge_set in edge_sets {
        cache_key = match edge_set {
            Some(EdgeSet::Ids(_)) => return None,
            Some(EdgeSet::Filter(filter)) => {
                first_filter.get_or_insert(&**filter);
                generate_u64(cache_key, filter.unique_id + 1)
            }
            None => generate_u64(cache_key, 0),
        };
    }
    Some((cache_key, first_filter?))
}

/// Returns the global IDs of the edges in `edge_sets`, which is indexed by relation, and of their
/// reverses.
pub fn concatenate_edge_ids(
    context: &SamplingContext,
    schema: &Schema,
    edge_sets: &[Option<&EdgeSet>],
) -> Result<IndexArray> {
    let mut ids_by_relation = Vec::new();
    for (edge_set, relation) in edge_sets.iter().zip(&schema.relations) {
        let edge_ids = match edge_set {
            Some(EdgeSet::Ids(edge_ids)) => Tensor::clone(edge_ids),
            Some(EdgeSet::Filter(filter)) => filter.list_ids(context.executor)?.into_tensor(),
            None => continue,
        };
        ensure!(
            relation.reverse.is_none() || relation.shares_ids_with_reverse,
            ValueError,
            "exclude_edges cannot find the reverses of {:?}, since edge i of its reverse relation is not the reverse of its edge i; use exclude_pairs",
            relation.key
        );
        ids_by_relation.push((relation, edge_ids));
    }
    let inputs = ids_by_relation.iter().flat_map(|(relation, ids)| {
        let reverse = relation.reverse.map(|reverse| &schema.relations[reverse]);
        [*relation].into_iter().chain(reverse).map(move |target| TypedIds {
            name: format!("exclude_edges[{:?}]", relation.key),
            ids,
            global_range: target.edge_range.clone(),
        })
    });
    context.concatenate_typed_ids(&inputs.collect::<Vec<_>>(), "edges", IndexType::Int64)
}

/// Returns `exclusions.pairs` in every relation and direction that can contain them.
pub fn list_directed_pairs(
    context: &SamplingContext,
    schema: &Schema,
    exclusions: &Exclusions,
) -> Result<Option<DirectedPairs>> {
    let Some(pairs) = &exclusions.pairs else { return Ok(None) };
    let pairs_by_relation = schema.index_by_relation("exclude_pairs", pairs)?;
    let (mut sources, mut destinations) = (Vec::new(), Vec::new());
    let (mut relation_starts, mut pair_count) = (Vec::new(), 0);
    for (index, (pairs, relation)) in pairs_by_relation.iter().zip(&schema.relations).enumerate() {
        let Some(&endpoints) = *pairs else { continue };
        let name = format!("exclude_pairs[{:?}]", relation.key);
        transfer::validate_endpoints(&name, endpoints)?;
        let ranges = [schema.get_source_range(relation), schema.get_destination_range(relation)];
        let get_endpoint = |end: usize| TypedIds {
            name: format!("{name}[{end}]"),
            ids: endpoints[end],
            global_range: ranges[end].clone(),
        };
        let mut orientations = schema.list_pair_orientations(index);
        // The mirror of an edge in the opposite direction would restore the pair.
        if context.options.subgraph_type == SubgraphType::Bidirectional
            && relation.reverse.is_none()
            && schema.get_mirror_relation(index).is_some()
        {
            orientations.push(PairOrientation { relation: index, is_reversed: true });
        }
        if exclusions.keeps_reverses {
            orientations.truncate(1);
        }
        for orientation in orientations {
            if exclusions.keeps_timed_relations && schema.relations[orientation.relation].has_times
            {
                continue;
            }
            let source_end = usize::from(orientation.is_reversed);
            sources.push(get_endpoint(source_end));
            destinations.push(get_endpoint(1 - source_end));
            relation_starts
                .push(RelationStart { first_pair: pair_count, relation: orientation.relation });
            pair_count += endpoints[0].len();
        }
    }
    let sources = context.concatenate_typed_ids(&sources, "nodes", IndexType::Int64)?;
    let destinations = context.concatenate_typed_ids(&destinations, "nodes", IndexType::Int64)?;
    Ok(Some(DirectedPairs { sources, destinations, relation_starts }))
}

/// Returns the query for `list_directed_pairs`.
pub fn build_pair_query(
    context: &SamplingContext,
    schema: &Schema,
    exclusions: &Exclusions,
) -> Result<Option<PairQuery>> {
    let Some(DirectedPairs { sources, destinations, relation_starts }) =
        list_directed_pairs(context, schema, exclusions)?
    else {
        return Ok(None);
    };
    let segments = context.attributes.segments.as_ref().expect("the graph is heterogeneous");
    let mut rows = IndexArrayMut::new(context.get_worker(), IndexType::Int64, sources.len())?;
    match context.get_worker().get_backend() {
        Backend::Cpu => {
            cpu::find_segment_rows(segments, &relation_starts, &destinations, &mut rows)
        }
        Backend::Cuda(stream) => {
            cuda::find_segment_rows(stream, segments, &relation_starts, &destinations, &mut rows)?;
        }
    }
    let csc = Csc { indptr: segments.edge_offsets.clone(), ..context.csc.without_edge_ids() };
    Ok(Some(PairQuery { csc, sources, rows: rows.freeze(), row_kind: RowKind::RelationSegments }))
}
