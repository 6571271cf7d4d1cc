//! Validates a negative sampling request, and runs it on the CPU or the GPU.

use super::params::{CandidateNodes, EdgeSearch, ForbiddenPairs, NO_RELATION, NegativeParams};
use super::request::{NegativeRequest, NegativeShortage, PositivePairs, SampledNegatives};
use super::sharded::RemotePairs;
use super::{cpu, cuda};
use crate::base::random::{self, generate_u64};
use crate::base::{Device, Result, ensure, fail};
use crate::execution::{Backend, Context, Executor};
use crate::filter::Filter;
use crate::graph::{Graph, NodeWeights, to_timestamps};
use crate::memory::ensure_available_memory;
use crate::primitives::{self, BoundedIds, ConcatSegment};
use crate::tensor::{IndexArray, IndexArrayMut, IndexType, ShapeDisplay, Tensor, with_ids};
use crate::transfer;
use std::ops::Range;

/// Separates these random numbers from those of a neighbor sample with the same seed.
const RANDOM_STREAM: u64 = 1;
/// An upper bound on the heap use of `cpu::sample_exhaustively`, per negative and per candidate.
const EXHAUSTIVE_BYTES_PER_ITEM: usize = 32;

/// The relation that negatives are sampled for.
struct TargetRelation {
    source_range: Range<usize>,
    destination_type: usize,
    /// See `ForbiddenPairs::relations`.
    searched_relations: [usize; 3],
}

/// The first link whose time precedes every candidate.
#[derive(Clone, Copy)]
struct EarlyLink {
    /// The link's index in the flattened `src`.
    index: usize,
    time: i64,
}

/// Returns the set of pairs `(src[i], dst[i])` of global node IDs, for `PositivePairs::PairSet`.
pub fn build_pair_set(executor: &Executor, src: &IndexArray, dst: &IndexArray) -> Result<Filter> {
    let mut keys = IndexArrayMut::new(executor, IndexType::Int64, dst.len())?;
    match executor.get_backend() {
        Backend::Cpu => cpu::pack_pairs(src, dst, &mut keys),
        Backend::Cuda(stream) => cuda::launch_pack_pairs(stream, src, dst, &mut keys)?,
    }
    Filter::new(executor, &keys)
}

/// Samples `request.count` destinations for each source, in proportion to `weights`, which are those
/// of the destination type. `None` means equal weights.
pub fn sample_weighted_negatives(
    context: &Context,
    graph: &Graph,
    request: &NegativeRequest,
    weights: Option<&NodeWeights>,
) -> Result<SampledNegatives> {
    request.validate_sizes()?;
    sample_destinations(
        context,
        graph,
        request,
        resolve_relation(graph, request.relation)?,
        weights,
    )
}

/// Samples `count` nodes in proportion to `weights`, on the graph's device or that of `context`.
/// `times` has a time for each, at which the node must exist.
pub fn sample_weighted_nodes(
    context: &Context,
    graph: &Graph,
    weights: &NodeWeights,
    count: usize,
    seed: u64,
    times: Option<&Tensor>,
) -> Result<SampledNegatives> {
    let zeros = [ConcatSegment::from_constant(count, 0)];
    let src = &primitives::concatenate(&Executor::for_cpu(), &zeros, None, IndexType::Int64)?;
    let request = NegativeRequest {
        src,
        positives: None,
        count: 1,
        relation: None,
        seed: Some(seed),
        strict: false,
        seed_times: times,
    };
    let target = TargetRelation {
        source_range: graph.get_node_range(weights.node_type),
        destination_type: weights.node_type,
        searched_relations: [NO_RELATION; 3],
    };
    let sampled = sample_destinations(context, graph, &request, target, Some(weights))?;
    Ok(SampledNegatives { nodes: sampled.nodes.reshape(&[count as i64]), ..sampled })
}

/// Prepares `weights`, the argument `name`, for the negatives of `relation`. See `NodeWeights::new`.
pub fn prepare_negative_weights(
    executor: &Executor,
    graph: &Graph,
    relation: Option<&str>,
    name: &str,
    weights: &Tensor,
) -> Result<NodeWeights> {
    NodeWeights::new(
        executor,
        graph,
        resolve_relation(graph, relation)?.destination_type,
        name,
        weights,
    )
}

fn sample_destinations(
    context: &Context,
    graph: &Graph,
    request: &NegativeRequest,
    TargetRelation { source_range, destination_type, searched_relations }: TargetRelation,
    weights: Option<&NodeWeights>,
) -> Result<SampledNegatives> {
    assert!(weights.is_none_or(|weights| weights.node_type == destination_type));
    let negatives_per_source = request.count as usize;
    let negative_count = request.src.len() * negatives_per_source;
    let (executor, cpu_executor) =
        (&request.create_executor(context, graph)?, &Executor::for_cpu());
    // The CPU searches a graph in host memory, since each step on a GPU would be a PCIe read.
    let needs_fallback = graph.get_device() == Device::Cpu && executor.get_device() != Device::Cpu;
    let worker = if needs_fallback { cpu_executor } else { executor };
    let destination_range = graph.get_node_range(destination_type);
    if negatives_per_source > 0 && weights.is_none() {
        graph.validate_dense_ids(executor, destination_type)?;
    }
    let import_global_ids = |name, ids, range: &Range<usize>| {
        let ids = transfer::to_index_array(executor, name, ids)?;
        let input = BoundedIds {
            ids: transfer::move_ids_to_device(executor, &ids, worker.get_device())?,
            bound: graph.get_node_id_bound(name, range.len()),
            offset: range.start as i64,
        };
        primitives::concatenate_validated(worker, &[input], IndexType::Int64)
    };

    let random_key =
        generate_u64(request.seed.map_or_else(random::generate_seed, Ok)?, RANDOM_STREAM);
    let (candidates, early_link) =
        list_candidates(executor, graph, request, destination_type, weights)?;
    let params = NegativeParams {
        candidates: candidates.copy_to(worker, worker.get_device())?,
        sources: import_global_ids("src", request.src, &source_range)?,
        negatives_per_source,
        random_key,
        destination_range,
    };
    let mut shortage = None;
    if let Some(EarlyLink { index, time }) = early_link.filter(|_| negatives_per_source > 0) {
        let source = primitives::read_value(worker, &params.sources, index)?;
        let source = source - source_range.start as i64;
        shortage = Some(NegativeShortage::NoNodeExists { source, time });
    }
    let positive_destinations = match request.get_positive_destinations() {
        Some(dst) => import_global_ids("dst", dst, &params.destination_range)?,
        None => params.sources.slice_prefix(0),
    };
    ensure!(
        negative_count == 0 || !params.destination_range.is_empty(),
        ValueError,
        "there is no node to sample a negative from"
    );
    let positive_pairs = request.strict.then(|| match request.positives {
        Some(PositivePairs::PairSet(pairs)) => pairs.get_hash_set(worker, worker.get_device()),
        _ => build_pair_set(worker, &params.sources, &positive_destinations)?
            .get_hash_set(worker, worker.get_device()),
    });
    let relations = searched_relations;
    let mut output =
        IndexArrayMut::new(worker, graph.csc.indices.get_index_type(), negative_count)?;
    let exhausted_source = match (positive_pairs.transpose()?, &graph.shard) {
        (Some(positive_pairs), Some(shard)) => {
            let forbidden = RemotePairs { shard, relations, positive_pairs };
            with_ids!(output.as_slice_mut(), |output| forbidden.sample_negatives(&params, output))?
        }
        (Some(positive_pairs), None) => {
            let forbidden = ForbiddenPairs {
                edges: EdgeSearch::new(executor, graph)?,
                relations,
                positive_pairs,
            };
            if sample_with_rejection(worker, &params, Some(&forbidden), &mut output)? {
                None
            } else {
                fill_missing(executor, worker, &params, &forbidden, &mut output)?
            }
        }
        (None, _) => sample_with_rejection(worker, &params, None, &mut output).map(|_| None)?,
    };
    if let Some(source) = exhausted_source {
        let source = (source - source_range.start) as i64;
        shortage.get_or_insert(NegativeShortage::AllNodesForbidden { source });
    }
    let shape: Vec<_> = request.src.shape.iter().copied().chain([request.count]).collect();
    let nodes = transfer::move_ids_to_device(executor, &output, executor.get_device())?;
    Ok(SampledNegatives { nodes: nodes.reshape(&shape), shortage })
}

/// Returns whether every negative was found.
fn sample_with_rejection(
    worker: &Executor,
    params: &NegativeParams,
    forbidden: Option<&ForbiddenPairs>,
    output: &mut IndexArrayMut,
) -> Result<bool> {
    match worker.get_backend() {
        Backend::Cpu => Ok(cpu::sample_with_rejection(params, forbidden, output)),
        Backend::Cuda(stream) => cuda::sample_with_rejection(stream, params, forbidden, output),
    }
}

/// Replaces `output` by a host array in which the negatives that rejection sampling did not find
/// are sampled exhaustively. Returns the global ID of the first source that has no valid negative.
fn fill_missing(
    executor: &Executor,
    worker: &Executor,
    params: &NegativeParams,
    forbidden: &ForbiddenPairs,
    output: &mut IndexArrayMut,
) -> Result<Option<usize>> {
    let forbidden = forbidden.copy_to(worker, Device::Cpu)?;
    let partial = transfer::move_ids_to_device(worker, output, Device::Cpu)?;
    let item_count = partial.len() + params.destination_range.len();
    ensure_available_memory(EXHAUSTIVE_BYTES_PER_ITEM * item_count)?;
    let params = params.copy_to(worker, Device::Cpu)?;
    *output =
        IndexArrayMut::new(&executor.for_cpu_step(), partial.get_index_type(), partial.len())?;
    with_ids!(output.as_slice_mut(), |output| {
        output.copy_from_slice(partial.as_typed());
        cpu::sample_exhaustively(&params, output, |source, count| {
            Ok(params.list_allowed_candidates(&forbidden, source, count))
        })
    })
}

/// Looks up the relation with the given `key`, which is optional if the graph has only one.
fn resolve_relation(graph: &Graph, key: Option<&str>) -> Result<TargetRelation> {
    let (schema, index) = match (graph.get_schema(), key) {
        (None, None) => {
            return Ok(TargetRelation {
                source_range: 0..graph.node_count,
                destination_type: 0,
                searched_relations: [0, 0, NO_RELATION],
            });
        }
        (None, Some(_)) => fail!(ValueError, "`relation` is given, but the graph has no types"),
        (Some(schema), Some(key)) => (schema, schema.find_relation("relation", key)?),
        (Some(schema), None) if schema.relations.len() == 1 => (schema, 0),
        (Some(_), None) => fail!(ValueError, "pass the `relation` that the pairs are negatives of"),
    };
    let relation = &schema.relations[index];
    let has_one_node_type = relation.source_type == relation.destination_type;
    Ok(TargetRelation {
        source_range: schema.get_source_range(relation).clone(),
        destination_type: relation.destination_type,
        searched_relations: [
            index,
            if has_one_node_type { index } else { NO_RELATION },
            relation.reverse.filter(|&reverse| reverse != index).unwrap_or(NO_RELATION),
        ],
    })
}

/// Returns the candidates of each source. `seed_times` limits them if the nodes have times.
fn list_candidates(
    executor: &Executor,
    graph: &Graph,
    request: &NegativeRequest,
    node_type: usize,
    weights: Option<&NodeWeights>,
) -> Result<(CandidateNodes, Option<EarlyLink>)> {
    let mut candidates = CandidateNodes {
        sorted_nodes: weights.and_then(|weights| weights.sorted_nodes.clone()),
        counts: None,
        weight_sums: weights.map(|weights| weights.prefix_sums.clone()),
    };
    let Some(seed_times) = request.seed_times else { return Ok((candidates, None)) };
    ensure!(
        seed_times.shape == request.src.shape,
        ValueError,
        "seed_times has shape {}, but src has shape {}",
        ShapeDisplay(&seed_times.shape),
        ShapeDisplay(&request.src.shape)
    );
    let times = to_timestamps(executor, "seed_times", seed_times)?;
    let has_times = graph.get_schema().is_none_or(|schema| schema.node_types[node_type].has_times);
    let Some(timeline) = graph.get_node_timeline(executor)?.filter(|_| has_times) else {
        return Ok((candidates, None));
    };
    let times = transfer::move_ids_to_device(executor, &times, Device::Cpu)?;
    let node_range = graph.get_node_range(node_type);
    let mut counts = timeline.count_existing_nodes(node_range.clone(), &times)?;
    let min_count = weights.map_or(1, |weights| weights.min_prefix_length as i64);
    let early_index = counts.as_typed_mut::<i64>().iter().position(|&count| count < min_count);
    counts.as_typed_mut::<i64>().iter_mut().for_each(|count| *count = (*count).max(min_count));
    candidates.sorted_nodes = Some(timeline.sorted_nodes.slice_range(node_range));
    candidates.counts = Some(counts.freeze());
    Ok((candidates, early_index.map(|index| EarlyLink { index, time: times.get_value(index) })))
}
