//! The `sampling` namespace: neighbor, subgraph and negative sampling, and deferred fetches.

mod walks;

use super::by_type::{
    LazyRelations, pack_by_node_type, pack_by_relation, pack_lazy_relations, select_relations,
};
use super::event::CompletionEvent;
use super::graph::AnyGraph;
use super::sampling_options::SamplerSettings;
use crate::base::{Result, ensure, fail};
use crate::execution::{Context, Executor};
use crate::filter::Filter;
use crate::graph::{ByType, Graph};
use crate::registry::{
    FromArg, FunctionTable, HostObject, IntoValue, Value, ValueView, operation, options, value_map,
};
use crate::sampling::{
    self, Batch, BatchHop, BatchLayout, EdgeColumn, EdgeSet, Exclusions, FrontierExpansion,
    FusedHop, NegativeRequest, PendingBatch, PositivePairs, SampledEdges, SampledNeighbors,
    SamplingRequest, SubgraphType,
};
use crate::tensor::{IndexArray, Tensor};
use crate::transfer;
use std::slice;
use std::sync::Arc;

impl HostObject for SampledEdges {
    const TYPE_NAME: &'static str = "SampledEdges";
}

impl HostObject for PendingBatch {
    const TYPE_NAME: &'static str = "PendingBatch";
}

impl<'a> FromArg<'a> for EdgeSet<'a> {
    fn describe_type() -> String {
        "tensor | Filter".into()
    }

    fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
        match view {
            ValueView::Tensor(ids) => Ok(Some(Self::Ids(ids))),
            other => Ok(Arc::from_view(other)?.map(Self::Filter)),
        }
    }
}

impl<'a> FromArg<'a> for [&'a Tensor; 2] {
    fn describe_type() -> String {
        "[tensor, tensor]".into()
    }

    fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
        let Some(tensors) = Vec::from_view(view)? else { return Ok(None) };
        let Ok(pair) = tensors[..].try_into() else {
            fail!(ValueError, "expected 2 arrays, got {} items", tensors.len())
        };
        Ok(Some(pair))
    }
}

options!(SampleOptions<'a> {
    seed: Option<i64> = None,
    sampler: SamplerSettings<ByType<'a, &'a Tensor>>,
    exclusions: ExclusionOptions<'a>,
    fetch_indices: bool = true,
});
options!(ExclusionOptions<'a> {
    exclude_edges: Option<ByType<'a, EdgeSet<'a>>> = None,
    exclude_pairs: Option<ByType<'a, [&'a Tensor; 2]>> = None,
});
options!(SubgraphOptions<'a> { exclusions: ExclusionOptions<'a>, lazy_relations: bool = false });
options!(NegativeOptions<'a> {
    dst: Option<&'a Tensor> = None,
    relation: Option<&'a str> = None,
    seed: Option<i64> = None,
    strict: bool = true,
    seed_times: Option<&'a Tensor> = None,
    weights: Option<&'a Tensor> = None,
});
options!(AccessCountOptions<'a> { seeds: Option<&'a Tensor> = None, fanouts: Option<Vec<i64>> = None });
options!(FetchOptions { indices: bool = true, original_edge_ids: bool = false });

pub fn register_functions(table: &FunctionTable) {
    walks::register_functions(table);
    operation!(table, "sampling._CAPI_Sample", "Samples one hop for each fanout, and relabels the nodes with local IDs.",
        sample_batch(graph: AnyGraph, seeds: ByType<&Tensor>, fanouts: ByType<Vec<i64>>, options: SampleOptions)
        -> "{nodes, tree, seed_index, hops: list[{indptr, indices, csc_positions, original_edge_ids, num_src, num_dst, edges}], pending}");
    operation!(table, "sampling._CAPI_SampleNeighbors", "Samples one hop, with a row for each seed and global IDs.",
        sample_neighbors(graph: AnyGraph, seeds: ByType<&Tensor>, fanout: ByType<i64>, options: SampleOptions)
        -> "{indptr, indices, csc_positions, original_edge_ids, edges}");
    operation!(table, "sampling._CAPI_Subgraph", "Returns the subgraph induced by `nodes`, as a batch of one hop.",
        extract_subgraph(graph: AnyGraph, nodes: ByType<&Tensor>, options: SubgraphOptions) -> "as sampling._CAPI_Sample");
    operation!(table, "sampling._CAPI_SelectRelations", "With the option `lazy_relations`, a result has a `LazyRelations` in place of each map by relation. Returns that map's values for the given indices into the graph's relations.",
        select_relations(map: Arc<LazyRelations>, relations: Vec<i64>) -> "list");
    operation!(table, "sampling._CAPI_SampleNegatives", "Samples `count` destinations for each source that have no edge to or from it.",
        sample_negatives(graph: AnyGraph, src: &Tensor, count: i64, options: NegativeOptions) -> "tensor");
    operation!(table, "sampling._CAPI_HottestNodes", "Returns the `count` nodes that batches of `seeds` access most often, or those with the highest out-degree.",
        find_most_accessed_nodes(graph: Arc<Graph>, count: i64, options: AccessCountOptions) -> "tensor");
    operation!(table, "sampling._CAPI_FetchIndices", "Returns the global IDs of the sampled edges' sources.",
        fetch_indices(edges: Arc<SampledEdges>) -> "tensor");
    operation!(table, "sampling._CAPI_FetchEdgeIds", "Returns the original IDs of the sampled edges.",
        fetch_edge_ids(edges: Arc<SampledEdges>) -> "tensor");
    operation!(table, "sampling._CAPI_CountGlobalSources", "For a batch's last hop, returns the graph's node count of the sources' type.",
        count_global_sources(edges: Arc<SampledEdges>) -> "int | none");
    operation!(table, "sampling._CAPI_StartFetch", "Starts fetching the sampled edges' sources or original IDs on a side stream.",
        start_fetch(edges: Arc<SampledEdges>, options: FetchOptions) -> "Event");
    operation!(table, "sampling._CAPI_FinishSample", "Fetches and relabels the last hop of a batch that was sampled with `fetch_indices` false. With `lazy_relations`, the result has the finished hop as `hop`, in place of `indices` and `num_src`.",
        finish_sample(pending: Arc<PendingBatch>) -> "{nodes, tree, indices, num_src, hop}");
    operation!(table, "sampling._CAPI_WithoutEdges", "Returns the sampled edges whose original IDs are not in `filter`. Their sources are global IDs, even for a hop of a batch.",
        remove_edges(edges: Arc<SampledEdges>, filter: Arc<Filter>)
        -> "{indptr, indices, csc_positions, original_edge_ids, edges}");
}

impl<'a> ExclusionOptions<'a> {
    fn into_exclusions(self) -> Exclusions<'a> {
        Exclusions::new(self.exclude_edges, self.exclude_pairs)
    }
}

impl<'a> SampleOptions<'a> {
    fn into_request(
        self,
        graph: &'a Arc<Graph>,
        seeds: ByType<'a, &'a Tensor>,
    ) -> SamplingRequest<'a> {
        SamplingRequest {
            seed_times: self.sampler.seed_times,
            seed: self.seed.map(i64::cast_unsigned),
            options: self.sampler.options,
            exclude: self.exclusions.into_exclusions(),
            // A later fetch from a sharded graph would be a collective operation.
            fetch_indices: self.fetch_indices || graph.shard.is_some(),
            ..SamplingRequest::new(graph, seeds)
        }
    }
}

/// Packs one array for each node type, or returns `None` if `arrays` is empty.
fn pack_node_arrays(graph: &Graph, arrays: Vec<IndexArray>) -> Option<Result<Value>> {
    (!arrays.is_empty()).then(|| pack_by_node_type(graph, arrays.into_iter().map(Some)))
}

fn pack_batch(graph: &Graph, batch: Batch) -> Result<Value> {
    Value::from_map(pack_batch_entries(graph, batch)?)
}

fn pack_hop(BatchHop { edges, indices, num_src, num_dst }: BatchHop) -> Result<Value> {
    value_map! {
        "indptr": edges.indptr.clone(),
        "indices": indices.clone(),
        "csc_positions": edges.positions.clone(),
        "original_edge_ids": edges.get_cached_column(EdgeColumn::EdgeIds),
        "num_src": indices.map(|_| num_src),
        "num_dst": num_dst,
        "edges": edges,
    }
}

fn pack_fused_hop(graph: &Graph, hop: Arc<FusedHop>) -> Result<Value> {
    pack_lazy_relations(graph, hop.edges.get_device(), move |executor, relations| {
        let hops = BatchHop::split_fused(executor, slice::from_ref(&hop), relations)?;
        hops.into_iter().flatten().map(pack_hop).collect()
    })
}

/// Returns the result keys that `sampling._CAPI_Sample` and `loader._CAPI_Next` share.
pub fn pack_batch_entries(graph: &Graph, batch: Batch) -> Result<[(&'static str, Value); 5]> {
    let hops: Vec<_> = if batch.hops.is_empty() {
        batch.fused_hops.into_iter().map(|hop| pack_fused_hop(graph, hop)).collect()
    } else {
        let pack_relations = |hop: Vec<_>| pack_by_relation(graph, hop.into_iter().map(pack_hop));
        batch.hops.into_iter().map(pack_relations).collect()
    };
    Ok([
        ("nodes", pack_node_arrays(graph, batch.nodes).into_value()?),
        ("tree", pack_node_arrays(graph, batch.tree_ids).into_value()?),
        ("seed_index", pack_by_node_type(graph, batch.seed_index)?),
        ("hops", hops.into_value()?),
        ("pending", batch.pending.map(Arc::new).into_value()?),
    ])
}

/// Runs `sample` as an operation on the request's graph. It fails first if an array of seeds or of
/// excluded IDs has only zeros and ones, and the length of a mask.
fn run_request<T>(
    context: &Context,
    request: &SamplingRequest,
    sample: impl FnOnce() -> Result<T>,
) -> Result<T> {
    request.graph.run_operation(|| {
        sampling::validate_node_lists(context, request.graph, request.seeds_name, &request.seeds)?;
        sampling::validate_edge_lists(context, request.graph, &request.exclude)?;
        sample()
    })
}

fn sample_batch(
    context: &Context,
    AnyGraph(graph): AnyGraph,
    seeds: ByType<&Tensor>,
    fanouts: ByType<Vec<i64>>,
    options: SampleOptions,
) -> Result<Value> {
    let expansion = options.sampler.expansion;
    let request = options.into_request(&graph, seeds);
    pack_batch(
        &graph,
        run_request(context, &request, || {
            sampling::sample_batch(context, &request, &fanouts, expansion)
        })?,
    )
}

fn extract_subgraph(
    context: &Context,
    AnyGraph(graph): AnyGraph,
    nodes: ByType<&Tensor>,
    options: SubgraphOptions,
) -> Result<Value> {
    let mut request =
        SamplingRequest { seeds_name: "nodes", ..SamplingRequest::new(&graph, nodes) };
    request.exclude = options.exclusions.into_exclusions();
    if options.lazy_relations {
        request.options.layout = BatchLayout::FusedHops;
    }
    request.options.temporal = false;
    request.options.subgraph_type = SubgraphType::Induced;
    let no_fanouts = ByType::Single(Vec::new());
    pack_batch(
        &graph,
        run_request(context, &request, || {
            sampling::sample_batch(context, &request, &no_fanouts, FrontierExpansion::AllNodes)
        })?,
    )
}

fn sample_negatives(
    context: &Context,
    AnyGraph(graph): AnyGraph,
    src: &Tensor,
    count: i64,
    options: NegativeOptions,
) -> Result<Tensor> {
    let NegativeOptions { dst, relation, seed, strict, seed_times, weights } = options;
    let request = NegativeRequest {
        src,
        positives: dst.map(PositivePairs::Destinations),
        count,
        relation,
        seed: seed.map(i64::cast_unsigned),
        strict,
        seed_times,
    };
    graph.run_operation(|| {
        let weights = weights.map(|weights| {
            let inputs = [("graph", graph.get_device()), ("weights", weights.get_device())];
            let executor = Executor::for_inputs(context, inputs)?;
            sampling::prepare_negative_weights(&executor, &graph, relation, "weights", weights)
        });
        let weights = weights.transpose()?;
        let negatives =
            sampling::sample_weighted_negatives(context, &graph, &request, weights.as_ref())?;
        negatives.shortage.map_or(Ok(negatives.nodes), |shortage| shortage.into_error())
    })
}

fn pack_sampled_edges(edges: SampledEdges) -> Result<Value> {
    value_map! {
        "indptr": edges.indptr.clone(),
        "indices": edges.get_cached_column(EdgeColumn::Indices),
        "csc_positions": edges.positions.clone(),
        "original_edge_ids": edges.get_cached_column(EdgeColumn::EdgeIds),
        "edges": Arc::new(edges),
    }
}

fn sample_neighbors(
    context: &Context,
    AnyGraph(graph): AnyGraph,
    seeds: ByType<&Tensor>,
    fanout: ByType<i64>,
    options: SampleOptions,
) -> Result<Value> {
    let request = options.into_request(&graph, seeds);
    match run_request(context, &request, || sampling::sample_neighbors(context, &request, &fanout))?
    {
        SampledNeighbors::Split(edges) => {
            pack_by_relation(&graph, edges.into_iter().map(pack_sampled_edges))
        }
        SampledNeighbors::Fused(hop) => {
            pack_lazy_relations(&graph, hop.edges.get_device(), move |executor, relations| {
                let edges = sampling::split_relations(executor, slice::from_ref(&hop), relations)?;
                edges.into_iter().flatten().map(pack_sampled_edges).collect()
            })
        }
    }
}

fn find_most_accessed_nodes(
    context: &Context,
    graph: Arc<Graph>,
    count: i64,
    AccessCountOptions { seeds, fanouts }: AccessCountOptions,
) -> Result<IndexArray> {
    ensure!(count >= 0, ValueError, "count is {count}; it must not be negative");
    ensure!(
        seeds.is_some() == fanouts.is_some(),
        ValueError,
        "pass `seeds` and `fanouts` together; only {} is given",
        if seeds.is_some() { "`seeds`" } else { "`fanouts`" }
    );
    sampling::find_most_accessed_nodes(
        context,
        &graph,
        seeds.zip(fanouts.as_deref()),
        count as usize,
    )
}

/// Fetches one column of `edges`. All relations share one allocation, so a small slice of it is
/// copied, to avoid keeping the whole allocation alive.
fn fetch_column(context: &Context, edges: &SampledEdges, column: EdgeColumn) -> Result<IndexArray> {
    let ids = edges.fetch_column(context, column)?;
    if edges.get_graph().get_schema().is_none() {
        return Ok(ids);
    }
    transfer::shrink_ids_to_fit(&Executor::for_device(context, ids.get_device())?, &ids)
}

fn fetch_indices(context: &Context, edges: Arc<SampledEdges>) -> Result<IndexArray> {
    fetch_column(context, &edges, EdgeColumn::Indices)
}

fn count_global_sources(_: &Context, edges: Arc<SampledEdges>) -> Option<usize> {
    edges.get_global_source_count()
}

fn fetch_edge_ids(context: &Context, edges: Arc<SampledEdges>) -> Result<IndexArray> {
    fetch_column(context, &edges, EdgeColumn::EdgeIds)
}

fn start_fetch(
    context: &Context,
    edges: Arc<SampledEdges>,
    options: FetchOptions,
) -> Result<Arc<CompletionEvent>> {
    let requested_columns = [
        options.indices.then_some(EdgeColumn::Indices),
        options.original_edge_ids.then_some(EdgeColumn::EdgeIds),
    ];
    let columns: Vec<_> = requested_columns.into_iter().flatten().collect();
    Ok(Arc::new(CompletionEvent { cuda_event: edges.start_fetch(context, &columns)? }))
}

fn finish_sample(context: &Context, pending: Arc<PendingBatch>) -> Result<Value> {
    let (graph, Batch { nodes, tree_ids, hops, mut fused_hops, .. }) =
        (pending.get_graph(), pending.finish_batch(context)?);
    let (nodes, tree) = (pack_node_arrays(graph, nodes), pack_node_arrays(graph, tree_ids));
    let Some(hop) = hops.first() else {
        let hop = pack_fused_hop(graph, fused_hops.remove(0));
        return value_map! { "nodes": nodes, "tree": tree, "hop": hop };
    };
    value_map! {
        "nodes": nodes,
        "tree": tree,
        "indices": pack_by_relation(graph, hop.iter().map(|hop| hop.indices.clone())),
        "num_src": pack_by_relation(graph, hop.iter().map(|hop| hop.num_src)),
    }
}

fn remove_edges(context: &Context, edges: Arc<SampledEdges>, filter: Arc<Filter>) -> Result<Value> {
    pack_sampled_edges(edges.remove_edges(context, &filter)?)
}
