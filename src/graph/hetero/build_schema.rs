//! Derives a `Schema` from the edge lists of a heterogeneous graph.

use super::edge_lists::{HeteroEdges, RelationEdges};
use crate::base::{Result, ensure};
use crate::execution::Executor;
use crate::graph::attach_attributes::BuildExecutors;
use crate::graph::schema::{NodeType, Relation, Schema};
use crate::graph::sparse_ids::validate_inferable_ids;
use crate::graph::validation::MAX_NODE_COUNT;
use crate::primitives;
use crate::tensor::IndexArray;
use crate::transfer;
use std::collections::{HashMap, HashSet};
use std::mem;
use std::ops::Range;

/// The limit on node types, and on relations.
const MAX_TYPE_COUNT: usize = 1 << 16;

/// A relation's local source IDs and destination IDs, on the compute device.
pub type Endpoints = [IndexArray; 2];

/// Numbers the node types in order of first appearance: in `num_nodes`, then in the relations.
#[derive(Default)]
struct NodeTypeNumbering<'a> {
    names: Vec<&'a str>,
    index_by_name: HashMap<&'a str, usize>,
}

impl<'a> NodeTypeNumbering<'a> {
    fn new(edges: &HeteroEdges<'a>) -> Self {
        let mut numbering = Self::default();
        let endpoint_types = edges.relations.iter().flat_map(RelationEdges::get_endpoint_types);
        for name in edges.num_nodes.iter().map(|&(name, _)| name).chain(endpoint_types) {
            numbering.index_by_name.entry(name).or_insert_with(|| {
                numbering.names.push(name);
                numbering.names.len() - 1
            });
        }
        numbering
    }

    fn get_index(&self, name: &str) -> usize {
        self.index_by_name[name]
    }
}

/// Sorts `edges.relations` into the schema's order. Returns the schema, and the endpoints of each
/// relation in that order.
pub fn build_schema(
    executors: BuildExecutors,
    edges: &mut HeteroEdges,
) -> Result<(Schema, Vec<Endpoints>)> {
    let numbering = NodeTypeNumbering::new(edges);
    ensure!(
        !numbering.names.is_empty(),
        ValueError,
        "the graph has no node type; it needs a relation, or an entry in num_nodes"
    );
    let type_count = numbering.names.len().max(edges.relations.len());
    ensure!(
        type_count <= MAX_TYPE_COUNT,
        ValueError,
        "the graph has {type_count} types; the limit is {MAX_TYPE_COUNT}"
    );
    edges.relations.sort_by_key(|relation| numbering.get_index(relation.get_endpoint_types()[0]));
    let endpoints: Vec<_> = (edges.relations.iter())
        .map(|relation| load_endpoints(executors, relation))
        .collect::<Result<_>>()?;
    let node_counts = count_nodes_by_type(executors.compute, edges, &endpoints, &numbering)?;

    let timed_types: HashSet<_> = edges.node_times.iter().map(|&(name, _)| name).collect();
    let node_ranges = to_consecutive_ranges(node_counts.into_iter());
    let node_types = numbering.names.iter().zip(node_ranges).map(|(name, node_range)| NodeType {
        name: name.to_string(),
        node_range,
        has_times: timed_types.contains(name),
    });
    let edge_ranges = to_consecutive_ranges(endpoints.iter().map(|[sources, _]| sources.len()));
    let relations = edges.relations.iter().zip(edge_ranges).map(|(relation, edge_range)| {
        let [source_type, name, destination_type] = relation.canonical_type;
        Relation {
            key: relation.format_key(),
            name: name.into(),
            source_type: numbering.get_index(source_type),
            destination_type: numbering.get_index(destination_type),
            edge_range,
            has_times: relation.times.is_some() || timed_types.contains(source_type),
            reverse: None,
            shares_ids_with_reverse: false,
        }
    });
    let mut schema = Schema::new(node_types.collect(), relations.collect())?;
    schema.declares_reverses = edges.reverse_pairs.is_some();
    for &(key, reverse_key) in edges.reverse_pairs.iter().flatten() {
        declare_reverse(executors.compute, &mut schema, key, reverse_key, &endpoints)?;
    }
    Ok((schema, endpoints))
}

fn load_endpoints(executors: BuildExecutors, relation: &RelationEdges) -> Result<Endpoints> {
    let key = relation.format_key();
    transfer::validate_endpoints(&key, relation.endpoints.each_ref())?;
    let load_ids = |ids| {
        executors.move_to_compute_device(&transfer::to_index_array(executors.transfer, &key, ids)?)
    };
    let [sources, destinations] = &relation.endpoints;
    Ok([load_ids(sources)?, load_ids(destinations)?])
}

/// Returns each type's entry in `num_nodes`, or else the count that its IDs and node times require.
fn count_nodes_by_type(
    executor: &Executor,
    edges: &HeteroEdges,
    endpoints: &[Endpoints],
    numbering: &NodeTypeNumbering,
) -> Result<Vec<usize>> {
    let mut node_counts = vec![0; numbering.names.len()];
    for (relation, endpoints) in edges.relations.iter().zip(endpoints) {
        let typed_ids = endpoints.iter().zip(relation.get_endpoint_types());
        for (ids, type_name) in typed_ids.filter(|(ids, _)| ids.len() > 0) {
            // The maximum is unsigned, so a negative ID also exceeds the limit.
            let max_id = primitives::find_max(executor, ids)?;
            if max_id >= MAX_NODE_COUNT {
                validate_inferable_ids(executor, &relation.format_key(), ids)?;
            }
            let node_count = &mut node_counts[numbering.get_index(type_name)];
            *node_count = (max_id + 1).max(*node_count);
        }
    }
    for (type_name, times) in &edges.node_times {
        // An unknown type is reported when the node times are concatenated.
        if let Some(&node_type) = numbering.index_by_name.get(type_name) {
            node_counts[node_type] = node_counts[node_type].max(times.len());
        }
    }
    for &(type_name, count) in &edges.num_nodes {
        ensure!(
            count >= 0,
            ValueError,
            "num_nodes[{type_name:?}] is {count}; it must not be negative"
        );
        node_counts[numbering.get_index(type_name)] = count as usize;
    }
    Ok(node_counts)
}

/// Yields adjacent ranges of the given lengths, starting at 0. The ends saturate on overflow.
fn to_consecutive_ranges(
    lengths: impl Iterator<Item = usize>,
) -> impl Iterator<Item = Range<usize>> {
    lengths.scan(0, |end: &mut usize, length| {
        let start = mem::replace(end, end.saturating_add(length));
        Some(start..*end)
    })
}

/// Records that the relations `first_key` and `second_key` are each other's reverse.
fn declare_reverse(
    executor: &Executor,
    schema: &mut Schema,
    first_key: &str,
    second_key: &str,
    endpoints: &[Endpoints],
) -> Result {
    let first_index = schema.find_relation("reverse", first_key)?;
    let second_index = schema.find_relation("reverse", second_key)?;
    let (first, second) = (&schema.relations[first_index], &schema.relations[second_index]);
    ensure!(
        first.source_type == second.destination_type
            && first.destination_type == second.source_type,
        ValueError,
        "{:?} cannot be the reverse of {:?}: their types differ",
        second.key,
        first.key
    );
    let [first_sources, first_destinations] = &endpoints[first_index];
    let [second_sources, second_destinations] = &endpoints[second_index];
    let shares_ids = primitives::are_equal(executor, first_sources, second_destinations)?
        && primitives::are_equal(executor, first_destinations, second_sources)?;
    for (index, reverse) in [(first_index, second_index), (second_index, first_index)] {
        let relation = &mut schema.relations[index];
        let previous_reverse = relation.reverse.replace(reverse);
        ensure!(
            previous_reverse.is_none_or(|previous| previous == reverse),
            ValueError,
            "{:?} is given two reverses",
            relation.key
        );
        relation.shares_ids_with_reverse = shares_ids;
    }
    Ok(())
}
