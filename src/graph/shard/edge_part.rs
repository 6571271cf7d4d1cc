//! The edges that one rank brings to a sharded graph, converted to the whole graph's IDs.

use super::agreement::{compute_array_fingerprint, compute_fingerprint, ensure_equal_on_all_ranks};
use crate::base::{Result, ensure, fail};
use crate::execution::Executor;
use crate::graph::attach_attributes::{AttributeArrays, AttributeInputs, BuildExecutors};
use crate::graph::from_edges::load_edge_list;
use crate::graph::hetero::{
    HeteroEdges, build_schema, concatenate_attributes, concatenate_endpoints,
};
use crate::graph::schema::Schema;
use crate::graph::validation::validate_node_count;
use crate::primitives::{self, ConcatSegment};
use crate::sharding::{Channel, pack_integers};
use crate::tensor::{IndexArray, IndexType, Tensor};

/// The dtypes that the graph's arrays would have in one process, and that samples therefore have.
#[derive(Clone, Copy)]
pub struct IdTypes {
    pub nodes: IndexType,
    pub positions: IndexType,
    pub edge_ids: IndexType,
}

/// All arrays are validated, and on the host. Only the per-edge ones differ among the ranks.
pub struct EdgePart {
    pub schema: Option<Schema>,
    pub node_count: usize,
    /// See `GraphMetadata::inferred_node_types`.
    pub inferred_node_types: Vec<usize>,
    /// Over all ranks.
    pub total_edge_count: usize,
    pub id_types: IdTypes,
    pub sources: IndexArray,
    pub destinations: IndexArray,
    /// They are concatenated late, which lowers the peak memory.
    pub edge_ids: Vec<ConcatSegment>,
    /// Whether a row lists its edges by ID. Otherwise it keeps their order, by rank and then by index.
    pub sorts_rows_by_id: bool,
    pub edge_ids_are_permutation: bool,
    pub attributes: AttributeArrays,
}

/// One rank's edges of one relation. A homogeneous graph has one relation.
#[derive(Clone, Copy)]
struct RelationPart {
    edge_count: usize,
    has_weights: bool,
    has_times: bool,
    has_int64_ids: bool,
}

/// A relation over all ranks.
struct RelationTotal {
    whole: RelationPart,
    /// The ID within the relation of this rank's first edge.
    first_edge: usize,
}

/// Combines the ranks' `parts`, which are indexed by relation. `name_attribute` returns the name of
/// an attribute of a relation, for error messages.
fn sum_relations(
    channel: &Channel,
    parts: &[RelationPart],
    name_attribute: impl Fn(&str, usize) -> String,
) -> Result<Vec<RelationTotal>> {
    let words = parts.iter().flat_map(|part| {
        [part.edge_count, part.has_weights.into(), part.has_times.into(), part.has_int64_ids.into()]
    });
    let words_by_rank = channel.gather_all(pack_integers(words)?)?;
    let sum_relation = |relation: usize| {
        let iter_field = |field| {
            words_by_rank.iter().map(move |words| words.get_value(4 * relation + field) as usize)
        };
        // A rank without edges may omit an attribute.
        let resolve_attribute = |field, attribute| {
            let given_rank = iter_field(field).position(|is_given| is_given == 1);
            let mut ranks = iter_field(field).zip(iter_field(0));
            let missing_rank =
                ranks.position(|(is_given, edge_count)| is_given == 0 && edge_count > 0);
            if let Some((given_rank, missing_rank)) = given_rank.zip(missing_rank) {
                let name = name_attribute(attribute, relation);
                fail!(
                    ValueError,
                    "{name} is given on rank {given_rank}, but not for the edges of rank {missing_rank}"
                );
            }
            Ok(given_rank.is_some())
        };
        // An empty list has no meaningful dtype, so it counts only if all ranks' are empty.
        let edge_count: usize = iter_field(0).sum();
        let has_int64_ids = iter_field(3)
            .zip(iter_field(0))
            .any(|(is_int64, count)| is_int64 == 1 && (count > 0 || edge_count == 0));
        let whole = RelationPart {
            edge_count,
            has_int64_ids,
            has_weights: resolve_attribute(1, "weights")?,
            has_times: resolve_attribute(2, "times")?,
        };
        Ok(RelationTotal { whole, first_edge: iter_field(0).take(channel.position.rank).sum() })
    };
    (0..parts.len()).map(sum_relation).collect()
}

fn is_int64(ids: &IndexArray) -> bool {
    ids.get_index_type() == IndexType::Int64
}

fn compute_schema_fingerprint(schema: &Schema) -> usize {
    let hash_name = |name: &str| compute_fingerprint(name.bytes().map(usize::from));
    let node_types = schema.node_types.iter().map(|node_type| hash_name(&node_type.name));
    let relations = schema.relations.iter().map(|relation| hash_name(&relation.key));
    compute_fingerprint(node_types.chain(relations))
}

impl EdgePart {
    /// The edges of rank 0 get the first IDs, then those of rank 1. Every rank calls it.
    pub fn from_edges(
        executor: &Executor,
        channel: &Channel,
        [src, dst]: [&Tensor; 2],
        num_nodes: i64,
        attributes: AttributeInputs,
    ) -> Result<Self> {
        let executors = BuildExecutors { transfer: executor, compute: &Executor::for_cpu() };
        let ([sources, destinations], node_count) =
            load_edge_list(executors, [src, dst], Some(num_nodes))?;
        let edge_count = sources.len();
        let attributes =
            AttributeArrays::load_on_host(executor, attributes, node_count, edge_count)?;
        let parts = [RelationPart {
            edge_count,
            has_weights: attributes.weights.is_some(),
            has_times: attributes.times.is_some(),
            has_int64_ids: is_int64(&sources),
        }];
        Self::number_edges(channel, None, node_count, [sources, destinations], attributes, &parts)
    }

    /// Like `from_edges`, within each relation.
    pub fn from_relations(
        executor: &Executor,
        channel: &Channel,
        mut edges: HeteroEdges,
    ) -> Result<Self> {
        let executors = BuildExecutors { transfer: executor, compute: &Executor::for_cpu() };
        let (schema, endpoints) = build_schema(executors, &mut edges)?;
        for node_type in &schema.node_types {
            ensure!(
                edges.num_nodes.iter().any(|&(name, _)| name == node_type.name),
                ValueError,
                "num_nodes lacks {:?}; a sharded graph needs the count of every node type",
                node_type.name
            );
        }
        let parts = schema.relations.iter().zip(&edges.relations).zip(&endpoints).map(
            |((relation, input), endpoints)| RelationPart {
                edge_count: relation.edge_range.len(),
                has_weights: input.weights.is_some(),
                has_times: input.times.is_some(),
                has_int64_ids: endpoints.iter().any(is_int64),
            },
        );
        let (parts, node_count): (Vec<_>, _) = (parts.collect(), schema.count_nodes());
        let endpoints = concatenate_endpoints(executors.compute, &schema, &endpoints)?;
        let attributes = concatenate_attributes(executors, &schema, edges)?;
        Self::number_edges(channel, Some(schema), node_count, endpoints, attributes, &parts)
    }

    /// The arguments describe this rank's edges, and `parts` their relations.
    fn number_edges(
        channel: &Channel,
        mut schema: Option<Schema>,
        node_count: usize,
        [sources, destinations]: [IndexArray; 2],
        AttributeArrays { weights, times, node_times }: AttributeArrays,
        parts: &[RelationPart],
    ) -> Result<Self> {
        let node_types = schema.iter().flat_map(|schema| &schema.node_types);
        let node_counts = node_types.clone().map(|node_type| node_type.node_range.len());
        let timed_types = node_types.map(|node_type| node_type.has_times.into());
        let reverses = schema.iter().flat_map(|schema| {
            let reverses =
                schema.relations.iter().map(|relation| relation.reverse.unwrap_or(usize::MAX));
            reverses.chain([schema.declares_reverses.into()])
        });
        let node_time_hash = compute_array_fingerprint(node_times.as_ref());
        ensure_equal_on_all_ranks(
            channel,
            &[
                (
                    "the order of the node types and relations",
                    schema.as_ref().map_or(0, compute_schema_fingerprint),
                ),
                ("num_nodes", compute_fingerprint(node_counts.chain([node_count]))),
                ("reverse", compute_fingerprint(reverses)),
                ("node_times", compute_fingerprint(timed_types.chain([node_time_hash]))),
            ],
        )?;
        let totals = sum_relations(channel, parts, |attribute, relation| match &schema {
            Some(schema) => format!("{attribute}[{:?}]", schema.relations[relation].key),
            None => attribute.into(),
        })?;

        let (mut id_segments, mut total_edge_count) = (Vec::new(), 0);
        for (index, (part, RelationTotal { whole, first_edge })) in
            parts.iter().zip(&totals).enumerate()
        {
            id_segments
                .push(ConcatSegment::from_sequence(part.edge_count, total_edge_count + first_edge));
            if let Some(schema) = &mut schema {
                let relation = &mut schema.relations[index];
                relation.edge_range = total_edge_count..total_edge_count + whole.edge_count;
                relation.has_times |= whole.has_times;
            }
            total_edge_count += whole.edge_count;
        }
        let concatenate = |segments: &[_], index_type| {
            primitives::concatenate(&Executor::for_cpu(), segments, None, index_type)
        };

        // Another rank may have attributes for a relation of which this one has no edges.
        let fill_edges = |bits| {
            concatenate(&[ConcatSegment::from_constant(sources.len(), bits)], IndexType::Int64)
        };
        let weights = match weights {
            None if totals.iter().any(|total| total.whole.has_weights) => {
                Some(fill_edges(1_f64.to_bits() as usize)?.reinterpret_as_floats())
            }
            weights => weights,
        };
        let times = match times {
            None if totals.iter().any(|total| total.whole.has_times) => Some(fill_edges(0)?),
            times => times,
        };

        // The fused IDs of a heterogeneous graph widen when the node count requires it.
        let needs_int64 =
            schema.is_some() && IndexType::for_max_value(node_count) == IndexType::Int64;
        let has_int64_ids = needs_int64 || totals.iter().any(|total| total.whole.has_int64_ids);
        let nodes = if has_int64_ids { IndexType::Int64 } else { IndexType::Int32 };
        validate_node_count(node_count, nodes)?;
        let positions = nodes.max(IndexType::for_max_value(total_edge_count));
        let mut part = Self {
            sorts_rows_by_id: schema.is_some(),
            schema,
            node_count,
            inferred_node_types: Vec::new(),
            total_edge_count,
            id_types: IdTypes { nodes, positions, edge_ids: positions },
            sources,
            destinations,
            edge_ids: id_segments,
            edge_ids_are_permutation: true,
            attributes: AttributeArrays { weights, times, node_times },
        };
        part.compare_reverse_relations(channel)?;
        Ok(part)
    }

    /// Sets `Relation::shares_ids_with_reverse`. An edge and its reverse may be on different ranks,
    /// so this compares sums of hashes.
    fn compare_reverse_relations(&mut self, channel: &Channel) -> Result {
        let Some(schema) = &mut self.schema else { return Ok(()) };
        let (mut hashes, mut end) = (Vec::new(), 0);
        for (relation, ids) in schema.relations.iter().zip(&self.edge_ids) {
            end += ids.len;
            let edges = if relation.reverse.is_some() { end - ids.len..end } else { 0..0 };
            let sum_hashes = |[first, second]: [&IndexArray; 2]| {
                let hash_edge = |edge| {
                    let id = ids.offset as usize - relation.edge_range.start + (edge - edges.start);
                    compute_fingerprint([
                        id,
                        first.get_value(edge) as usize,
                        second.get_value(edge) as usize,
                    ])
                };
                edges.clone().map(hash_edge).fold(0, usize::wrapping_add)
            };
            hashes.extend(
                [[&self.sources, &self.destinations], [&self.destinations, &self.sources]]
                    .map(sum_hashes),
            );
        }
        let hashes_by_rank = channel.gather_all(pack_integers(hashes)?)?;
        let sum_ranks = |index| {
            hashes_by_rank.iter().map(|hashes| hashes.get_value(index)).fold(0, i64::wrapping_add)
        };
        for (index, relation) in schema.relations.iter_mut().enumerate() {
            relation.shares_ids_with_reverse = relation
                .reverse
                .is_some_and(|reverse| sum_ranks(2 * index) == sum_ranks(2 * reverse + 1));
        }
        Ok(())
    }
}
