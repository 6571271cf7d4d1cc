//! Restores the node types and relations of a stored graph, and checks its edges against them.

use super::manifest::{GraphEntry, RelationEntry, SchemaEntry};
use crate::base::{Result, ensure, fail};
use crate::execution::Executor;
use crate::graph::{Csc, Graph, NodeType, Relation, RelationSegments, Schema};
use crate::parallel::Chunks;
use crate::tensor::{IndexElement, with_ids};
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

const MAX_TYPE_COUNT: usize = 1 << 16;
const NODES_PER_TASK: usize = 1 << 11;

/// Makes `graph`, whose CSC has been validated, heterogeneous.
pub fn attach_schema(graph: &mut Graph, entry: &SchemaEntry, graph_entry: &GraphEntry) -> Result {
    validate_types(entry, graph_entry)?;
    let schema = create_schema(entry, &graph.csc)?;
    validate_row_range(&graph.csc, &schema, 0..graph.node_count)?;
    let segments = RelationSegments::from_csc(&Executor::for_cpu(), &graph.csc, &schema)?;
    graph.edge_attributes.segments = Some(segments);
    graph.metadata.schema = Some(Arc::new(schema));
    Ok(())
}

/// Checks the references between the node types, the relations and the graph's times.
pub fn validate_types(entry: &SchemaEntry, graph_entry: &GraphEntry) -> Result {
    ensure!(
        graph_entry.edge_ids.is_some() && graph_entry.edge_ids_are_permutation,
        ValueError,
        "a graph with a schema needs edge_ids that are a permutation"
    );
    let SchemaEntry { node_types, relations, declares_reverses } = entry;
    ensure!(
        !relations.is_empty() && relations.len().max(node_types.len()) <= MAX_TYPE_COUNT,
        ValueError,
        "the schema needs 1 to {MAX_TYPE_COUNT} relations and node types"
    );
    ensure!(
        relations.is_sorted_by_key(|relation| relation.source_type),
        ValueError,
        "the relations must be sorted by source_type"
    );
    let mut names = HashSet::new();
    for node_type in node_types {
        let name = &node_type.name;
        ensure!(names.insert(name), ValueError, "the node type {name:?} is listed twice");
        let has_valid_times = !node_type.has_times || graph_entry.node_times.is_some();
        ensure!(has_valid_times, ValueError, "{name:?} has times, but the graph has no node_times");
    }
    for (index, relation) in relations.iter().enumerate() {
        let RelationEntry { name, source_type, destination_type, .. } = relation;
        ensure!(
            source_type.max(destination_type) < &node_types.len(),
            ValueError,
            "the relation {name:?} refers to a node type that is not listed"
        );
        let has_valid_times = match graph_entry.times {
            Some(_) => true,
            None => relation.has_times == node_types[*source_type].has_times,
        };
        ensure!(has_valid_times, ValueError, "has_times of {name:?} contradicts the graph's times");
        let has_valid_reverse = match relation.reverse {
            None => !relation.shares_ids_with_reverse,
            Some(reverse) => relations.get(reverse).is_some_and(|reverse| {
                *declares_reverses
                    && reverse.reverse == Some(index)
                    && is_mirrored(relation, reverse)
            }),
        };
        ensure!(has_valid_reverse, ValueError, "the relation {name:?} does not match its reverse");
    }
    Ok(())
}

fn is_mirrored(relation: &RelationEntry, reverse: &RelationEntry) -> bool {
    relation.source_type == reverse.destination_type
        && relation.shares_ids_with_reverse == reverse.shares_ids_with_reverse
        && (!relation.shares_ids_with_reverse || relation.edge_count == reverse.edge_count)
}

pub fn create_schema(entry: &SchemaEntry, csc: &Csc) -> Result<Schema> {
    let take_range = |end: &mut usize, length: usize| {
        let start = std::mem::replace(end, end.saturating_add(length));
        start..*end
    };
    let (mut node_count, mut edge_count) = (0, 0);
    let node_types = entry.node_types.iter().map(|node_type| NodeType {
        name: node_type.name.clone(),
        node_range: take_range(&mut node_count, node_type.node_count),
        has_times: node_type.has_times,
    });
    let get_type_name = |index: usize| entry.node_types[index].name.as_str();
    let relations = entry.relations.iter().map(|relation| Relation {
        key: [
            get_type_name(relation.source_type),
            &relation.name,
            get_type_name(relation.destination_type),
        ]
        .join(":"),
        name: relation.name.clone(),
        source_type: relation.source_type,
        destination_type: relation.destination_type,
        edge_range: take_range(&mut edge_count, relation.edge_count),
        has_times: relation.has_times,
        reverse: relation.reverse,
        shares_ids_with_reverse: relation.shares_ids_with_reverse,
    });
    let mut schema = Schema::new(node_types.collect(), relations.collect())?;
    schema.declares_reverses = entry.declares_reverses;
    ensure!(
        (node_count, edge_count) == (csc.count_nodes(), csc.count_edges()),
        ValueError,
        "the schema has {node_count} nodes and {edge_count} edges, but the arrays have {} and {}",
        csc.count_nodes(),
        csc.count_edges()
    );
    Ok(schema)
}

/// Checks that each row is sorted by relation, and that its edges have their relation's node types.
pub fn validate_row_range(csc: &Csc, schema: &Schema, nodes: Range<usize>) -> Result {
    let validate_chunk = |chunk: Range<usize>| {
        validate_rows(csc, schema, nodes.start + chunk.start..nodes.start + chunk.end)
    };
    Chunks::new(nodes.len(), NODES_PER_TASK).map(validate_chunk).into_iter().collect()
}

fn validate_rows(csc: &Csc, schema: &Schema, nodes: Range<usize>) -> Result {
    let edge_ids = csc.edge_ids.as_ref().expect("`validate_types` requires edge IDs");
    with_ids!(edge_ids.as_slice(), |edge_ids| {
        with_ids!(csc.indices.as_slice(), |sources| {
            for node in nodes {
                let [start, end] = [node, node + 1].map(|row| csc.indptr.get_value(row) as usize);
                validate_row(schema, node, &sources[start..end], &edge_ids[start..end])?;
            }
            Ok(())
        })
    })
}

fn validate_row(
    schema: &Schema,
    node: usize,
    sources: &[impl IndexElement],
    edge_ids: &[impl IndexElement],
) -> Result {
    // The ranges of the current relation. They start empty, and the edge range only moves up.
    let (mut edge_range, mut source_range) = (0..0, 0..0);
    for (source, edge_id) in sources.iter().zip(edge_ids) {
        let (source, edge_id) = (source.to_usize(), edge_id.to_usize());
        if edge_id >= edge_range.end {
            let relations = &schema.relations;
            let relation =
                &relations[relations.partition_point(|other| other.edge_range.end <= edge_id)];
            edge_range = relation.edge_range.clone();
            let has_destination = schema.get_destination_range(relation).contains(&node);
            source_range =
                if has_destination { schema.get_source_range(relation).clone() } else { 0..0 };
        }
        if edge_id < edge_range.start || !source_range.contains(&source) {
            fail!(ValueError, "edge {edge_id}, from {source} to {node}, does not fit the schema");
        }
    }
    Ok(())
}
