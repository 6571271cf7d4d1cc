//! Builds a heterogeneous graph by concatenating its relations into one edge list of global IDs.

use super::build_schema::{Endpoints, build_schema};
use super::edge_lists::{HeteroEdges, RelationEdges};
use crate::base::Result;
use crate::execution::Executor;
use crate::graph::attach_attributes::{AttributeArrays, BuildExecutors, select_build_executor};
use crate::graph::csc::Csc;
use crate::graph::schema::{Relation, Schema};
use crate::graph::segments::RelationSegments;
use crate::graph::sparse_ids::validate_inferred_count;
use crate::graph::storage::Graph;
use crate::graph::typed_values::ByType;
use crate::graph::validation::{validate_length, validate_node_count};
use crate::primitives::{self, BoundedIds, ConcatSegment, IdBound};
use crate::tensor::{IndexArray, IndexType, NumericType, Tensor};
use crate::transfer;
use std::collections::HashSet;
use std::sync::Arc;

/// Each relation costs a GPU several stream synchronizations, so with more the CPU is faster.
const MAX_GPU_BUILD_RELATIONS: usize = 1 << 10;

/// The user's times for one node type or relation.
struct TimesInput<'a> {
    key: &'a str,
    expected_count: usize,
    times: Option<&'a Tensor>,
}

impl Graph {
    /// Builds the graph on the executor's device.
    pub fn from_relations(executor: &Executor, mut edges: HeteroEdges) -> Result<Self> {
        let edge_counts = edges.relations.iter().map(|relation| relation.endpoints[0].len());
        let node_counts = edges.node_times.iter().map(|(_, times)| times.len());
        let element_count = edge_counts.chain(node_counts).fold(0, usize::saturating_add);
        let compute = &if edges.relations.len() <= MAX_GPU_BUILD_RELATIONS {
            select_build_executor(executor, element_count)?
        } else {
            Executor::for_cpu()
        };
        let executors = BuildExecutors { transfer: executor, compute };
        let (schema, endpoints) = build_schema(executors, &mut edges)?;
        let inferred_node_types = list_inferred_node_types(&schema, &edges)?;
        let csc = {
            let [sources, destinations] = concatenate_endpoints(compute, &schema, &endpoints)?;
            Csc::from_edges(compute, &sources, &destinations, schema.count_nodes())?
        };
        let attributes = concatenate_attributes(executors, &schema, edges)?;

        let input_positions = csc.edge_ids.clone();
        let segments = RelationSegments::from_csc(compute, &csc, &schema)?;
        let mut graph = Self::from_edge_list_csc(compute, csc)?;
        graph.edge_attributes.segments = Some(segments);
        graph.metadata.inferred_node_types = inferred_node_types;
        graph.metadata.schema = Some(Arc::new(schema));
        graph
            .with_attributes(compute, attributes.to_inputs(), input_positions.as_ref())?
            .to_device(executor, executor.get_device())
    }
}

/// Returns the node types whose count comes from their IDs alone, and validates those counts.
fn list_inferred_node_types(schema: &Schema, edges: &HeteroEdges) -> Result<Vec<usize>> {
    let counted_types: HashSet<_> = edges.num_nodes.iter().map(|&(name, _)| name).collect();
    let edge_count = schema.relations.last().map_or(0, |relation| relation.edge_range.end);
    let mut inferred_types = Vec::new();
    for (index, node_type) in schema.node_types.iter().enumerate() {
        if !counted_types.contains(&*node_type.name) && !node_type.has_times {
            let subject = format!("the node type {:?}", node_type.name);
            validate_inferred_count(&subject, node_type.node_range.len(), edge_count)?;
            inferred_types.push(index);
        }
    }
    Ok(inferred_types)
}

/// Validates the local IDs in `endpoints`, and concatenates them as global IDs.
pub(in crate::graph) fn concatenate_endpoints(
    executor: &Executor,
    schema: &Schema,
    endpoints: &[Endpoints],
) -> Result<Endpoints> {
    let node_count = schema.count_nodes();
    let id_type = (endpoints.iter().flatten())
        .map(IndexArray::get_index_type)
        .fold(IndexType::for_max_value(node_count), IndexType::max);
    validate_node_count(node_count, id_type)?;
    // `side` is 0 for the sources and 1 for the destinations.
    let concatenate_side = |side: usize| {
        let names: Vec<_> = (schema.relations.iter())
            .map(|relation| format!("edges[{:?}][{side}]", relation.key))
            .collect();
        let parts: Vec<_> = (schema.relations.iter().zip(endpoints).zip(&names))
            .map(|((relation, endpoints), name)| {
                let node_type = [relation.source_type, relation.destination_type][side];
                let node_range = &schema.node_types[node_type].node_range;
                BoundedIds {
                    bound: IdBound::for_type(name, node_range.len(), "nodes"),
                    ids: endpoints[side].clone(),
                    offset: node_range.start as i64,
                }
            })
            .collect();
        primitives::concatenate_validated(executor, &parts, id_type)
    };
    Ok([concatenate_side(0)?, concatenate_side(1)?])
}

/// Returns the attributes of `edges`, whose relations are in the order of `schema`, by global ID.
pub(in crate::graph) fn concatenate_attributes(
    executors: BuildExecutors,
    schema: &Schema,
    edges: HeteroEdges,
) -> Result<AttributeArrays> {
    let weights = concatenate_weights(executors, schema, &edges.relations)?;
    let edge_inputs =
        schema.relations.iter().zip(&edges.relations).map(|(relation, input)| TimesInput {
            key: &relation.key,
            expected_count: relation.edge_range.len(),
            times: input.times.as_ref(),
        });
    let times = concatenate_times(executors, "times", "edges", edge_inputs)?;
    let keyed_node_times = ByType::Keyed(edges.node_times);
    let node_inputs = (schema.node_types.iter())
        .zip(schema.index_by_node_type("node_times", &keyed_node_times)?)
        .map(|(node_type, times)| TimesInput {
            key: &node_type.name,
            expected_count: node_type.node_range.len(),
            times,
        });
    let node_times = concatenate_times(executors, "node_times", "nodes", node_inputs)?;
    Ok(AttributeArrays { weights, times, node_times })
}

/// Returns float64 weights indexed by global edge ID, or `None` if no relation has weights. A
/// relation without weights gets the weight 1 for every edge.
fn concatenate_weights(
    executors: BuildExecutors,
    schema: &Schema,
    inputs: &[RelationEdges],
) -> Result<Option<Tensor>> {
    if inputs.iter().all(|input| input.weights.is_none()) {
        return Ok(None);
    }
    // `concatenate` takes integers, so the weights pass through it as int64 bit patterns.
    let to_segment = |(relation, input): (&Relation, &RelationEdges)| {
        let edge_count = relation.edge_range.len();
        let Some(weights) = &input.weights else {
            return Ok(ConcatSegment::from_constant(edge_count, 1_f64.to_bits() as usize));
        };
        let name = &format!("weights[{:?}]", relation.key);
        validate_length(name, weights, edge_count, "edges")?;
        let weights = executors.load_weights(name, weights)?;
        let weights = transfer::to_floats(executors.compute, name, &weights, NumericType::Float64)?;
        let bits = weights.reinterpret_dtype(IndexType::Int64.to_dtype());
        Ok(ConcatSegment::from_ids(transfer::to_index_array(executors.compute, name, &bits)?, 0))
    };
    let segments: Vec<_> =
        schema.relations.iter().zip(inputs).map(to_segment).collect::<Result<_>>()?;
    let bits = primitives::concatenate(executors.compute, &segments, None, IndexType::Int64)?;
    Ok(Some(bits.reinterpret_as_floats()))
}

/// Returns int64 times indexed by global ID, or `None` if no input has times. An input without
/// times gets zeros, so the stable sort by time keeps its edges in order.
///
/// `argument` and `item_name` appear in error messages.
fn concatenate_times<'a>(
    executors: BuildExecutors,
    argument: &str,
    item_name: &str,
    inputs: impl Iterator<Item = TimesInput<'a>>,
) -> Result<Option<IndexArray>> {
    let to_segment = |TimesInput { key, expected_count, times }| {
        let Some(times) = times else { return Ok(ConcatSegment::from_constant(expected_count, 0)) };
        let name = &format!("{argument}[{key:?}]");
        validate_length(name, times, expected_count, item_name)?;
        Ok(ConcatSegment::from_ids(executors.load_timestamps(name, times)?, 0))
    };
    let segments: Vec<_> = inputs.map(to_segment).collect::<Result<_>>()?;
    if segments.iter().all(|segment| segment.ids.is_none()) {
        return Ok(None);
    }
    primitives::concatenate(executors.compute, &segments, None, IndexType::Int64).map(Some)
}
