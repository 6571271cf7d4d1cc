//! The `graph` namespace: constructing graphs, and moving them between devices.

use super::by_type::{pack_by_node_type, pack_by_relation};
use super::device_selection::{create_transfer_executor, get_default_gpu, parse_device};
use crate::base::{Device, Result, ensure, fail};
use crate::cuda::Gpu;
use crate::execution::{Context, Executor};
use crate::graph::{ArrayOwnership, AttributeInputs, Graph, HeteroEdges, RelationEdges};
use crate::registry::{
    FromArg, FunctionTable, HostObject, StringMap, Value, ValueView, downcast_object, operation,
    options, value_map,
};
use crate::tensor::Tensor;
use std::sync::Arc;

impl HostObject for Graph {
    const TYPE_NAME: &'static str = "Graph";

    fn validate_argument(&self) -> Result {
        ensure!(
            self.shard.is_none(),
            TypeError,
            "a sharded graph supports only neighbor sampling, subgraphs, negatives and loaders"
        );
        Ok(())
    }
}

/// A graph argument that may be sharded. The operation must call `Graph::run_operation`.
pub struct AnyGraph(pub Arc<Graph>);

impl FromArg<'_> for AnyGraph {
    fn describe_type() -> String {
        Graph::TYPE_NAME.into()
    }

    fn from_view(view: ValueView) -> Result<Option<Self>> {
        Ok(downcast_object(view).map(Self))
    }
}

options!(CscOptions<'a> {
    edge_ids: Option<&'a Tensor> = None,
    weights: Option<&'a Tensor> = None,
    times: Option<&'a Tensor> = None,
    node_times: Option<&'a Tensor> = None,
    copy: bool = true,
    numbered: bool = false,
    inferred_node_types: Vec<i64> = Vec::new(),
});
options!(EdgeListOptions<'a> {
    num_nodes: Option<i64> = None,
    weights: Option<&'a Tensor> = None,
    times: Option<&'a Tensor> = None,
    node_times: Option<&'a Tensor> = None,
});
options!(RelationEdgeOptions<'a> {
    names: Vec<&'a str> = Vec::new(),
    edges: Option<[&'a Tensor; 2]> = None,
    weights: Option<&'a Tensor> = None,
    times: Option<&'a Tensor> = None,
});
options!(HeteroGraphOptions<'a> {
    num_nodes: StringMap<'a, i64> = StringMap(Vec::new()),
    node_times: StringMap<'a, &'a Tensor> = StringMap(Vec::new()),
    reverse: Option<StringMap<'a, &'a str>> = None,
    inferred_node_types: Vec<i64> = Vec::new(),
});

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "graph._CAPI_FromCsc", "Creates a graph from a validated copy of CSC arrays. It borrows a read-only file mapping instead, or any array if `copy` is false.",
        create_from_csc(indptr: &Tensor, indices: &Tensor, options: CscOptions) -> "Graph");
    operation!(table, "graph._CAPI_FromEdges", "Creates a graph in which edge i runs from src[i] to dst[i], and has ID i.",
        create_from_edges(src: &Tensor, dst: &Tensor, options: EdgeListOptions) -> "Graph");
    operation!(table, "graph._CAPI_FromRelations", "Creates a heterogeneous graph. `names` are a relation's source type, name and destination type.",
        create_from_relations(relations: Vec<RelationEdgeOptions>, options: HeteroGraphOptions) -> "Graph");
    operation!(table, "graph._CAPI_Relations", "Returns the arguments of `graph._CAPI_FromRelations` that recreate `graph`, in host memory.",
        export_relations(graph: Arc<Graph>) -> "[relations, options]");
    operation!(table, "graph._CAPI_Reverse", "Returns the graph with every edge reversed, for sampling out-edges.",
        reverse_edges(graph: Arc<Graph>) -> "Graph");
    operation!(table, "graph._CAPI_To", "Returns the graph on \"cpu\", \"cuda\" or \"cuda:N\".",
        move_graph(graph: Arc<Graph>, device: &str) -> "Graph");
    operation!(table, "graph._CAPI_Pin", "Returns the graph in pinned host memory, which a GPU can sample.",
        pin_graph(graph: Arc<Graph>) -> "Graph");
    operation!(table, "graph._CAPI_Describe", "Returns a graph's sizes and device, and read-only views of its arrays.",
        describe_graph(graph: AnyGraph) -> "{num_nodes, num_edges, device, is_pinned, indptr, indices, edge_ids, numbered, weights, times, node_times, relations, inferred_node_types}");
}

/// Returns the name and device of each array that is present.
fn list_devices<'a, const N: usize>(
    arrays: [(&'a str, Option<&Tensor>); N],
) -> impl Iterator<Item = (&'a str, Device)> {
    arrays.map(|(name, array)| Some((name, array?.get_device()))).into_iter().flatten()
}

pub fn list_attribute_devices<'a>(
    attributes: AttributeInputs,
) -> impl Iterator<Item = (&'a str, Device)> {
    list_devices([
        ("weights", attributes.weights),
        ("times", attributes.times),
        ("node_times", attributes.node_times),
    ])
}

fn create_from_csc(
    context: &Context,
    indptr: &Tensor,
    indices: &Tensor,
    options: CscOptions,
) -> Result<Arc<Graph>> {
    let CscOptions { edge_ids, weights, times, node_times, copy, numbered, inferred_node_types } =
        options;
    let attributes = AttributeInputs { weights, times, node_times };
    let inputs = list_devices([
        ("indptr", Some(indptr)),
        ("indices", Some(indices)),
        ("edge_ids", edge_ids),
    ]);
    let executor = Executor::for_inputs(context, inputs.chain(list_attribute_devices(attributes)))?;
    let ownership = if copy { ArrayOwnership::Owned } else { ArrayOwnership::Borrowed };
    let graph = Graph::from_csc(&executor, [indptr, indices], edge_ids, attributes, ownership)?;
    let graph = if numbered { graph.with_contiguous_edge_ids(&executor)? } else { graph };
    Ok(Arc::new(mark_inferred_node_types(graph, &inferred_node_types)))
}

/// Restores the `inferred_node_types` that `describe_graph` reports, for a copy of a graph.
fn mark_inferred_node_types(mut graph: Graph, node_types: &[i64]) -> Graph {
    graph.metadata.inferred_node_types.extend(node_types.iter().map(|&index| index as usize));
    graph
}

fn create_from_edges(
    context: &Context,
    src: &Tensor,
    dst: &Tensor,
    options: EdgeListOptions,
) -> Result<Arc<Graph>> {
    let EdgeListOptions { num_nodes, weights, times, node_times } = options;
    let attributes = AttributeInputs { weights, times, node_times };
    let inputs = list_devices([("src", Some(src)), ("dst", Some(dst))])
        .chain(list_attribute_devices(attributes));
    Graph::from_edges(&Executor::for_inputs(context, inputs)?, src, dst, num_nodes, attributes)
        .map(Arc::new)
}

impl<'a> RelationEdgeOptions<'a> {
    fn into_relation_edges(self) -> Result<RelationEdges<'a>> {
        let Self { names, edges, weights, times } = self;
        let (Ok(canonical_type), Some(endpoints)) = (names[..].try_into(), edges) else {
            fail!(
                ValueError,
                "the relation {names:?} needs `edges`, and three `names`: a source type, its own and a destination type"
            )
        };
        let endpoints = endpoints.map(Tensor::clone);
        Ok(RelationEdges {
            canonical_type,
            endpoints,
            weights: weights.cloned(),
            times: times.cloned(),
        })
    }
}

pub fn to_hetero_edges<'a>(
    relations: Vec<RelationEdgeOptions<'a>>,
    options: HeteroGraphOptions<'a>,
) -> Result<HeteroEdges<'a>> {
    let relations = relations.into_iter().map(RelationEdgeOptions::into_relation_edges);
    Ok(HeteroEdges {
        relations: relations.collect::<Result<_>>()?,
        num_nodes: options.num_nodes.0,
        node_times: options
            .node_times
            .0
            .into_iter()
            .map(|(name, times)| (name, times.clone()))
            .collect(),
        reverse_pairs: options.reverse.map(|reverses| reverses.0),
    })
}

fn create_from_relations<'a>(
    context: &Context,
    relations: Vec<RelationEdgeOptions<'a>>,
    options: HeteroGraphOptions<'a>,
) -> Result<Arc<Graph>> {
    let inferred_node_types = options.inferred_node_types.clone();
    let edges = to_hetero_edges(relations, options)?;
    let graph =
        Graph::from_relations(&Executor::for_inputs(context, edges.list_devices())?, edges)?;
    Ok(Arc::new(mark_inferred_node_types(graph, &inferred_node_types)))
}

fn export_relations(context: &Context, graph: Arc<Graph>) -> Result<Vec<Result<Value>>> {
    let HeteroEdges { relations, num_nodes, node_times, reverse_pairs } =
        graph.to_relations(&Executor::for_device(context, graph.get_device())?)?;
    let pack_relation = |RelationEdges { canonical_type, endpoints, weights, times }| {
        value_map! {
            "names": canonical_type.to_vec(),
            "edges": endpoints.to_vec(),
            "weights": weights,
            "times": times,
        }
    };
    let options = value_map! {
        "num_nodes": StringMap(num_nodes),
        "node_times": StringMap(node_times),
        "reverse": reverse_pairs.map(StringMap),
        "inferred_node_types": graph.metadata.inferred_node_types.clone(),
    };
    let relations = relations.into_iter().map(pack_relation).collect::<Result<_>>()?;
    Ok(vec![Value::from_list(relations), options])
}

fn reverse_edges(context: &Context, graph: Arc<Graph>) -> Result<Arc<Graph>> {
    graph.reverse_edges(&Executor::for_device(context, graph.get_device())?).map(Arc::new)
}

fn move_graph(context: &Context, graph: Arc<Graph>, device: &str) -> Result<Arc<Graph>> {
    let device = parse_device(context, device, graph.get_device())?;
    let executor = create_transfer_executor(context, "graph", graph.get_device(), device)?;
    if device == graph.get_device() {
        Ok(graph)
    } else {
        graph.to_device(&executor, device).map(Arc::new)
    }
}

fn pin_graph(context: &Context, graph: Arc<Graph>) -> Result<Arc<Graph>> {
    let gpu = Gpu::from_ordinal(get_default_gpu(context, graph.get_device())?)?;
    graph.pin_memory(&Executor::for_device(context, graph.get_device())?, gpu).map(Arc::new)
}

fn describe_graph(_: &Context, AnyGraph(graph): AnyGraph) -> Result<Value> {
    let (csc, metadata) = (&graph.csc, &graph.metadata);
    let (node_types, relations) = graph
        .get_schema()
        .map(|schema| (&schema.node_types[..], &schema.relations[..]))
        .unwrap_or_default();
    // A homogeneous graph has no node types or relations, and reports its totals instead.
    let is_homogeneous = graph.get_schema().is_none();
    let node_counts = node_types
        .iter()
        .map(|node_type| node_type.node_range.len())
        .chain(is_homogeneous.then_some(graph.node_count));
    let edge_counts = relations
        .iter()
        .map(|relation| relation.edge_range.len())
        .chain(is_homogeneous.then_some(graph.edge_count));
    let names = relations.iter().map(|relation| {
        vec![
            &*node_types[relation.source_type].name,
            &relation.name,
            &node_types[relation.destination_type].name,
        ]
    });
    let edge_times = graph.edge_attributes.times.as_ref().filter(|_| metadata.node_times.is_none());
    // A sharded graph's per-edge arrays are empty placeholders.
    let export_array =
        |array: Option<&Tensor>| array.filter(|_| graph.shard.is_none()).map(Tensor::to_read_only);
    value_map! {
        "num_nodes": pack_by_node_type(&graph, node_counts.map(Some)),
        "num_edges": pack_by_relation(&graph, edge_counts),
        "device": graph.get_device().to_string(),
        "is_pinned": graph.is_pinned(),
        "indptr": export_array(Some(&csc.indptr)),
        "indices": export_array(Some(&csc.indices)),
        "edge_ids": export_array(csc.edge_ids.as_deref()),
        "numbered": graph.edge_ids_are_permutation,
        "weights": metadata.weights.as_ref().map(Tensor::to_read_only),
        "times": export_array(edge_times.map(|times| &**times)),
        "node_times": metadata.node_times.as_ref().map(|ids| ids.to_read_only()),
        "relations": pack_by_relation(&graph, names),
        "inferred_node_types": metadata.inferred_node_types.clone(),
    }
}
