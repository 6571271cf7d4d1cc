//! Draws the fixed random links and edges by which a loader finds overlapping relations.

use super::link_set::LinkSet;
use crate::base::{Device, Result};
use crate::execution::{Context, Executor};
use crate::graph::{ByType, Graph, Schema};
use crate::sampling::{
    EdgeColumn, SampledNeighbors, SamplingRequest, permute_indices, sample_neighbors,
};
use crate::tensor::IndexArray;
use crate::transfer::move_ids_to_device;
use foldhash::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

/// The bounds on the number of random links that are looked up together.
pub const MIN_SAMPLED_LINK_COUNT: usize = 2048;
pub const MAX_SAMPLED_LINK_COUNT: usize = 1 << 15;
/// A smaller sample needs all its links to be significant.
const MIN_HALVED_LINK_COUNT: usize = 64;

/// A link's source and destination, as IDs within their node types.
pub type Pair = [i64; 2];

/// Returns the pairs of `count` fixed random links, if their index `is_selected`.
pub fn draw_links(
    link_set: &LinkSet,
    count: usize,
    is_selected: impl Fn(usize) -> bool,
) -> Vec<Pair> {
    let link_count = link_set.endpoints[0].len();
    let mut links: Vec<_> = (0..link_count.min(count) as u32).collect();
    permute_indices(0, link_count as u32, &mut links);
    (links.into_iter().map(|link| link as usize))
        .filter(|&link| is_selected(link))
        .map(|link| [0, 1].map(|end| link_set.endpoints[end].get_value(link)))
        .collect()
}

pub fn remove_duplicates<T: Copy + Eq + Hash>(mut items: Vec<T>) -> Vec<T> {
    let mut distinct_items = HashSet::default();
    items.retain(|&item| distinct_items.insert(item));
    items
}

/// Returns the `select_rare_pairs` of `draw_links`.
pub fn sample_links(
    link_set: &LinkSet,
    count: usize,
    is_selected: impl Fn(usize) -> bool,
) -> Vec<Pair> {
    select_rare_pairs(draw_links(link_set, count, is_selected))
}

/// Returns the `select_rare_pairs` of random edges of `relation`, which end at `first_nodes` or at
/// fixed random nodes.
pub fn sample_relation_edges(
    context: &Context,
    graph: &Arc<Graph>,
    schema: &Schema,
    relation: usize,
    first_nodes: impl Iterator<Item = i64>,
) -> Result<Vec<Pair>> {
    let destination_type = schema.relations[relation].destination_type;
    let node_count = schema.get_destination_range(&schema.relations[relation]).len();
    let mut nodes: Vec<_> = (0..node_count.min(MIN_SAMPLED_LINK_COUNT) as u32).collect();
    permute_indices(0, node_count.min(u32::MAX as usize) as u32, &mut nodes);
    let nodes = remove_duplicates(first_nodes.chain(nodes.into_iter().map(i64::from)).collect());
    let (seeds, fanout) =
        (IndexArray::from_slice(&nodes)?, (2 * MIN_SAMPLED_LINK_COUNT).div_ceil(nodes.len()));
    let fanouts = (schema.relations.iter().enumerate())
        .map(|(index, other)| (&*other.key, if index == relation { fanout as i64 } else { 0 }));
    let seeds = ByType::Keyed(vec![(&*schema.node_types[destination_type].name, &*seeds)]);
    let mut request = SamplingRequest::new(graph, seeds);
    (request.seed, request.options.temporal) = (Some(0), false);
    let SampledNeighbors::Split(hops) =
        sample_neighbors(context, &request, &ByType::Keyed(fanouts.collect()))?
    else {
        unreachable!("the default layout splits a hop by relation")
    };
    let sources = hops[relation].fetch_column(context, EdgeColumn::Indices)?;
    let executor = &Executor::for_device(context, sources.get_device())?;
    let [indptr, sources] = [&hops[relation].indptr, &sources]
        .map(|ids| move_ids_to_device(executor, ids, Device::Cpu));
    let (indptr, sources) = (indptr?, sources?);
    executor.synchronize()?;
    let mut edges: Vec<Pair> = Vec::new();
    for (row, &node) in nodes.iter().enumerate() {
        let positions = indptr.get_value(row) as usize..indptr.get_value(row + 1) as usize;
        edges.extend(positions.map(|position| [sources.get_value(position), node]));
    }
    // Control pairs join consecutive edges, which must not share their destination.
    let mut order: Vec<_> = (0..edges.len() as u32).collect();
    permute_indices(0, edges.len() as u32, &mut order);
    Ok(select_rare_pairs(order.into_iter().map(|index| edges[index as usize]).collect()))
}

/// Returns the distinct pairs in the half whose endpoints are least frequent, since any relation
/// tends to join two hubs.
fn select_rare_pairs(pairs: Vec<Pair>) -> Vec<Pair> {
    let frequencies = [0, 1].map(|end| {
        let mut frequencies = HashMap::<i64, usize>::default();
        pairs.iter().for_each(|pair| *frequencies.entry(pair[end]).or_default() += 1);
        frequencies
    });
    let mut pairs = remove_duplicates(pairs);
    if pairs.len() >= MIN_HALVED_LINK_COUNT {
        let get_weight = |pair: &Pair| frequencies[0][&pair[0]] * frequencies[1][&pair[1]];
        let mut weights: Vec<_> = pairs.iter().map(get_weight).collect();
        let median = *weights.select_nth_unstable(pairs.len() / 2).1;
        pairs.retain(|pair| get_weight(pair) <= median);
    }
    pairs
}
