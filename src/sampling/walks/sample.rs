//! Prepares the indexes of a walk, and runs it on the graph's device.

use super::params::{StepEdges, VisitRanking, WalkBiases, WalkParams, WalkSettings};
use super::request::{WalkRequest, compute_biases, convert_probability};
use super::{cpu, cpu_ranking, cuda};
use crate::base::random::{self, generate_u64};
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Context, Executor};
use crate::primitives::{self, BoundedIds};
use crate::sampling::limits::check_item_count;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType, Tensor};
use crate::transfer;
use std::f64::consts::LN_2;

/// Separates these random numbers from those of the other samplers with the same seed.
const RANDOM_STREAM: u64 = 2;

/// The options of `sample_most_visited_nodes`.
pub struct VisitOptions {
    pub walk_count: i64,
    /// The maximum number of traversals of the metapath in a walk.
    pub traversal_count: i64,
    /// The probability that a walk ends after a traversal.
    pub stop_probability: f64,
}

/// Both tensors have the shape of the seeds plus a last axis.
pub struct MostVisitedNodes {
    /// In descending order of visits, and then in ascending order of ID. The padding is -1.
    pub nodes: Tensor,
    /// int32. The padding is 0.
    pub visit_counts: Tensor,
}

/// A validated request.
struct WalkPlan<'a> {
    request: &'a WalkRequest<'a>,
    relations: Vec<usize>,
    seeds: &'a Tensor,
    /// The executor of the device that receives the results.
    executor: Executor,
    /// `Some` if that is a GPU and the graph is in host memory, where each step would be a PCIe read.
    cpu_fallback: Option<Executor>,
    /// Those of one walk for each seed, without steps.
    settings: WalkSettings,
}

impl<'a> WalkPlan<'a> {
    fn new(context: &Context, request: &'a WalkRequest, relations: Vec<usize>) -> Result<Self> {
        let graph = request.graph;
        let seeds = request.get_seeds(graph.get_endpoint_types(relations[0])[0])?;
        let inputs = [("graph", graph.get_device()), ("seeds", seeds.get_device())];
        let executor = Executor::for_inputs(context, inputs)?;
        let needs_fallback =
            graph.get_device() == Device::Cpu && executor.get_device() != Device::Cpu;
        let settings = WalkSettings {
            key: generate_u64(request.seed.map_or_else(random::generate_seed, Ok)?, RANDOM_STREAM),
            walks_per_seed: 1,
            step_count: 0,
            restart_threshold: 0,
            stop_threshold: 0,
            records_traversals: 0,
        };
        let cpu_fallback = needs_fallback.then(Executor::for_cpu);
        Ok(Self { request, relations, seeds, executor, cpu_fallback, settings })
    }

    fn get_worker(&self) -> &Executor {
        self.cpu_fallback.as_ref().unwrap_or(&self.executor)
    }

    fn count_seed_type_nodes(&self) -> usize {
        let graph = self.request.graph;
        graph.get_node_range(graph.get_endpoint_types(self.relations[0])[0]).len()
    }

    /// Returns the recorded nodes of each walk, on the worker's device.
    fn run_walks(&self, settings: WalkSettings, biases: Option<WalkBiases>) -> Result<IndexArray> {
        let (graph, worker) = (self.request.graph, self.get_worker());
        let ids = transfer::to_index_array(&self.executor, "seeds", self.seeds)?;
        let seeds = BoundedIds {
            ids: transfer::move_ids_to_device(&self.executor, &ids, worker.get_device())?,
            bound: graph.get_node_id_bound("seeds", self.count_seed_type_nodes()),
            offset: 0,
        };
        let seeds = primitives::concatenate_validated(worker, &[seeds], IndexType::Int64)?;
        let metapath = self.relations.iter().map(|&relation| {
            let weights =
                self.request.weighted.then(|| graph.get_out_edge_weights(worker, relation));
            Ok(StepEdges {
                weights: weights.transpose()?,
                out_edges: graph.get_out_edges(worker, relation)?,
            })
        });
        let metapath = metapath.collect::<Result<_>>()?;
        let in_edges = biases.map(|_| graph.get_in_edges(worker, self.relations[0])).transpose()?;
        let params = &WalkParams { metapath, second_order: in_edges.zip(biases), seeds, settings };
        let node_count = params.count_walks() * params.count_columns();
        let mut output =
            IndexArrayMut::new(worker, graph.csc.indices.get_index_type(), node_count)?;
        match worker.get_backend() {
            Backend::Cpu => cpu::run_walks(params, &mut output),
            Backend::Cuda(stream) => cuda::run_walks(stream, params, &output)?,
        }
        Ok(output.freeze())
    }

    /// Returns `ids` on the output device, in the shape of the seeds plus an axis of `column_count`.
    fn copy_to_output(&self, ids: &IndexArray, column_count: i64) -> Result<Tensor> {
        let shape: Vec<_> = self.seeds.shape.iter().copied().chain([column_count]).collect();
        let ids = transfer::move_ids_to_device(&self.executor, ids, self.executor.get_device())?;
        Ok(ids.reshape(&shape))
    }

    /// Fails if the seeds times all `factors` exceed the limit on `item_noun`.
    fn check_size(&self, item_noun: &str, factors: &[usize]) -> Result {
        let multiply = |product: usize, &factor: &usize| product.saturating_mul(factor);
        check_item_count(item_noun, factors.iter().fold(self.seeds.len().max(1), multiply))
    }
}

/// Returns a walk of `length` steps from each seed, padded with -1 after a dead end. `p` and `q` are
/// node2vec's parameters.
pub fn sample_random_walks(
    context: &Context,
    request: &WalkRequest,
    length: i64,
    [p, q]: [f64; 2],
    restart_probability: f64,
) -> Result<Tensor> {
    ensure!(length >= 0, ValueError, "length is {length}; it must not be negative");
    let (step_count, biases) = (length as usize, compute_biases(p, q)?);
    let restart_threshold = convert_probability("restart_probability", restart_probability)?;
    let relations = request.resolve_metapath(|relation_count| {
        step_count > relation_count || restart_threshold > 0 || biases.is_some()
    })?;
    ensure!(
        biases.is_none() || relations.len() == 1,
        ValueError,
        "`p` and `q` need a metapath of one relation, but it has {}",
        relations.len()
    );
    let plan = WalkPlan::new(context, request, relations)?;
    plan.check_size("nodes in its walks", &[step_count + 1])?;
    let settings = WalkSettings { step_count, restart_threshold, ..plan.settings };
    plan.copy_to_output(&plan.run_walks(settings, biases)?, length + 1)
}

/// Returns the number of traversals that a walk exceeds with a probability below 2^-96, so that
/// time and memory do not grow with a larger `traversal_count`.
fn compute_max_traversal_count(stop_probability: f64) -> usize {
    // The cast saturates for a probability of 0.
    ((96.0 * LN_2 / (-stop_probability).ln_1p().abs()).ceil() as usize).max(1)
}

/// Returns for each seed the `count` nodes at which its walks complete the metapath most often, as
/// in PinSAGE (Ying et al., 2018).
pub fn sample_most_visited_nodes(
    context: &Context,
    request: &WalkRequest,
    count: i64,
    VisitOptions { walk_count, traversal_count, stop_probability }: VisitOptions,
) -> Result<MostVisitedNodes> {
    for (name, value) in
        [("count", count), ("walk_count", walk_count), ("traversal_count", traversal_count)]
    {
        ensure!(value >= 1, ValueError, "{name} is {value}; it must be 1 or more");
    }
    let stop_threshold = convert_probability("stop_probability", stop_probability)?;
    let plan = WalkPlan::new(context, request, request.resolve_metapath(|_| true)?)?;
    let walks_per_seed = walk_count as usize;
    let traversal_count =
        (traversal_count as usize).min(compute_max_traversal_count(stop_probability));
    plan.check_size("visits", &[walks_per_seed, traversal_count])?;
    plan.check_size("most visited nodes", &[count as usize])?;
    let settings = WalkSettings {
        walks_per_seed,
        step_count: traversal_count * plan.relations.len(),
        stop_threshold,
        records_traversals: 1,
        ..plan.settings
    };
    let (visits, worker) = (plan.run_walks(settings, None)?, plan.get_worker());
    let output_length = plan.seeds.len() * count as usize;
    let mut ranking = VisitRanking {
        visits_per_seed: walks_per_seed * traversal_count,
        node_count: plan.count_seed_type_nodes(),
        column_count: count as usize,
        nodes: IndexArrayMut::new(worker, visits.get_index_type(), output_length)?,
        visit_counts: IndexArrayMut::new(worker, IndexType::Int32, output_length)?,
    };
    match worker.get_backend() {
        Backend::Cpu => cpu_ranking::rank_visits(&visits, &mut ranking)?,
        Backend::Cuda(stream) => cuda::rank_visits(worker, stream, &visits, &ranking)?,
    }
    Ok(MostVisitedNodes {
        nodes: plan.copy_to_output(&ranking.nodes, count)?,
        visit_counts: plan.copy_to_output(&ranking.visit_counts, count)?,
    })
}
