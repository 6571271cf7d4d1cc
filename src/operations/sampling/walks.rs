//! The random walks of the `sampling` namespace.

use crate::base::Result;
use crate::execution::Context;
use crate::graph::{ByType, Graph};
use crate::registry::{FunctionTable, Value, operation, options, value_map};
use crate::sampling::{self, MostVisitedNodes, VisitOptions, WalkRequest};
use crate::tensor::Tensor;
use std::sync::Arc;

options!(SharedWalkOptions<'a> {
    weighted: bool = false,
    metapath: Option<Vec<&'a str>> = None,
    seed: Option<i64> = None,
    temporal: bool = true,
});
options!(RandomWalkOptions<'a> {
    p: f64 = 1.0,
    q: f64 = 1.0,
    restart_probability: f64 = 0.0,
    shared: SharedWalkOptions<'a>,
});
options!(MostVisitedOptions<'a> {
    walk_count: i64 = 10,
    traversal_count: i64 = 2,
    stop_probability: f64 = 0.5,
    shared: SharedWalkOptions<'a>,
});

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "sampling._CAPI_SampleRandomWalks", "Returns a walk of `length` out-edges from each seed, padded with -1 after a dead end.",
        sample_random_walks(graph: Arc<Graph>, seeds: ByType<&Tensor>, length: i64, options: RandomWalkOptions) -> "tensor");
    operation!(table, "sampling._CAPI_SampleMostVisited", "Returns the `count` nodes that random walks from each seed visit most often, padded with -1.",
        sample_most_visited(graph: Arc<Graph>, seeds: ByType<&Tensor>, count: i64, options: MostVisitedOptions) -> "{nodes: tensor, visit_counts: tensor}");
}

impl<'a> SharedWalkOptions<'a> {
    fn into_request(self, graph: &'a Graph, seeds: ByType<'a, &'a Tensor>) -> WalkRequest<'a> {
        let Self { weighted, metapath, seed, temporal } = self;
        let seed = seed.map(i64::cast_unsigned);
        WalkRequest { graph, seeds, metapath, weighted, ignores_times: !temporal, seed }
    }
}

fn sample_random_walks(
    context: &Context,
    graph: Arc<Graph>,
    seeds: ByType<&Tensor>,
    length: i64,
    RandomWalkOptions { p, q, restart_probability, shared }: RandomWalkOptions,
) -> Result<Tensor> {
    let request = shared.into_request(&graph, seeds);
    sampling::sample_random_walks(context, &request, length, [p, q], restart_probability)
}

fn sample_most_visited(
    context: &Context,
    graph: Arc<Graph>,
    seeds: ByType<&Tensor>,
    count: i64,
    MostVisitedOptions { walk_count, traversal_count, stop_probability, shared }: MostVisitedOptions,
) -> Result<Value> {
    let options = VisitOptions { walk_count, traversal_count, stop_probability };
    let MostVisitedNodes { nodes, visit_counts } = sampling::sample_most_visited_nodes(
        context,
        &shared.into_request(&graph, seeds),
        count,
        options,
    )?;
    value_map! { "nodes": nodes, "visit_counts": visit_counts }
}
