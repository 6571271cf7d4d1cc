//! Lays out the seeds of a batch of links as PyG does: all sources and then all destinations, each
//! with the positives first.

use crate::base::random::generate_u64;
use crate::base::{Device, Result, ensure};
use crate::execution::{Context, Executor};
use crate::features::take_ids;
use crate::graph::{Graph, NodeWeights};
use crate::loader::batch_source::make_internal_context;
use crate::loader::link_policy::LinkPolicy;
use crate::loader::seed_set::SeedSet;
use crate::primitives::{self, ConcatSegment};
use crate::sampling::{SampledNegatives, permute_indices, sample_weighted_nodes};
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use crate::transfer;

const MAX_NEGATIVE_COUNT: f64 = i32::MAX as f64;
/// Derives, from a batch's random seed, the key that selects the links of a fractional ratio.
const LINK_SUBSET_STREAM: u64 = 4;
/// Likewise for the sources of negatives.
const SOURCE_STREAM: u64 = 5;

/// How a link loader's negatives become seeds.
#[derive(Clone, Default)]
pub struct LinkLayout {
    /// A batch of `n` links has `ceil(n * negative_ratio)` negatives.
    pub negative_ratio: f64,
    /// Whether a negative is only a destination, which shares the source seed of its link.
    pub is_triplet: bool,
    /// `None` gives a negative the source of its link.
    pub source_weights: Option<NodeWeights>,
    /// `None` samples destinations uniformly.
    pub destination_weights: Option<NodeWeights>,
}

/// The seeds of a batch of links. All arrays are int64 in host memory.
pub(super) struct LinkSeeds {
    /// The sources' node type with its seeds, and then the destinations' if that is another.
    pub seeds: Vec<(usize, IndexArray)>,
    /// The time cutoff of each of `seeds`. Empty without times.
    pub times: Vec<(usize, IndexArray)>,
    /// The sources and the destinations of the pairs whose edges the batch must not have.
    pub excluded_pairs: [IndexArray; 2],
    /// For each seed, in the order of the node types' indices, the position of its link.
    pub positions: IndexArray,
    /// The seeds as a matrix: `(2, pairs)`, or for triplets `(2 + negatives, links)`.
    pub shape: [i64; 2],
    /// For each destination seed, the loader's index of its link.
    pub item_indices: IndexArray,
}

fn join_ids(arrays: &[&IndexArray]) -> Result<IndexArray> {
    if let [only] = arrays {
        return Ok((*only).clone());
    }
    let segments: Vec<_> =
        arrays.iter().map(|&ids| ConcatSegment::from_ids(ids.clone(), 0)).collect();
    primitives::concatenate(&Executor::for_cpu(), &segments, None, IndexType::Int64)
}

impl LinkLayout {
    /// Returns the position of the link of each positive, and then of each negative.
    ///
    /// The negatives cycle through the links. An incomplete last cycle takes a random subset,
    /// because with a prefix, negatives would have lower local source IDs than positives.
    fn list_link_positions(&self, link_count: usize, random_seed: u64) -> Result<IndexArray> {
        let negative_count = (link_count as f64 * self.negative_ratio).ceil();
        ensure!(
            (0.0..=MAX_NEGATIVE_COUNT).contains(&negative_count),
            MemoryError,
            "a batch has {negative_count} negatives; the limit is {MAX_NEGATIVE_COUNT}"
        );
        let pair_count = link_count + negative_count as usize;
        let mut output = IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, pair_count)?;
        for cycle in output.as_typed_mut::<i64>().chunks_mut(link_count.max(1)) {
            let mut positions: Vec<_> = (0..cycle.len() as u32).collect();
            if cycle.len() < link_count {
                let key = generate_u64(random_seed, LINK_SUBSET_STREAM);
                permute_indices(key, link_count as u32, &mut positions);
                positions.sort_unstable();
            }
            cycle.iter_mut().zip(positions).for_each(|(slot, position)| *slot = position.into());
        }
        Ok(output.freeze())
    }
}

/// The inputs for selecting the seeds of one batch of links.
#[derive(Clone, Copy)]
pub(super) struct LinkSelection<'a> {
    pub context: &'a Context,
    pub graph: &'a Graph,
    pub seed_set: &'a SeedSet,
    pub policy: &'a LinkPolicy,
    pub layout: &'a LinkLayout,
    pub random_seed: u64,
}

impl LinkSelection<'_> {
    fn copy_to_host(&self, sampled: SampledNegatives) -> Result<IndexArray> {
        let nodes = IndexArray::from_tensor(&sampled.nodes).expect("new IDs");
        let executor = Executor::for_device(self.context, nodes.get_device())?;
        transfer::move_ids_to_device(&executor, &nodes, Device::Cpu)
    }

    /// Returns the source and the destination of a negative for each link at `item_indices`, and
    /// whether some source had no valid destination.
    fn sample_negatives(&self, item_indices: &IndexArray) -> Result<([IndexArray; 2], bool)> {
        let (Self { graph, seed_set, policy, layout, random_seed, .. }, cpu) =
            (*self, &Executor::for_cpu());
        let context = &make_internal_context(self.context, graph.get_device());
        let sources = match &layout.source_weights {
            None => take_ids(cpu, &seed_set.endpoints[0], item_indices)?,
            Some(weights) => {
                let times = policy.link_times.as_ref();
                let times = times.map(|times| take_ids(cpu, times, item_indices)).transpose()?;
                let (count, seed) = (item_indices.len(), generate_u64(random_seed, SOURCE_STREAM));
                let times = times.as_deref();
                self.copy_to_host(sample_weighted_nodes(
                    context, graph, weights, count, seed, times,
                )?)?
            }
        };
        let (links, weights) = ([item_indices, &sources], layout.destination_weights.as_ref());
        let sampled =
            policy.sample_weighted_negatives(context, graph, links, 1, random_seed, weights)?;
        let has_shortage = sampled.shortage.is_some();
        Ok(([sources, self.copy_to_host(sampled)?], has_shortage))
    }

    /// Selects the links at the loader's indices `links`, and samples their negatives.
    pub fn select_seeds(&self, links: &IndexArray) -> Result<LinkSeeds> {
        let Self { seed_set, policy, layout, .. } = *self;
        let (cpu, link_count) = (&Executor::for_cpu(), links.len());
        let positions = layout.list_link_positions(link_count, self.random_seed)?;
        let (pair_count, item_indices) = (positions.len(), take_ids(cpu, links, &positions)?);
        let mut sources = take_ids(cpu, &seed_set.endpoints[0], links)?;
        let mut destinations = take_ids(cpu, &seed_set.endpoints[1], links)?;
        // A negative that may be an edge is excluded like a positive, so that the presence of the
        // edge does not reveal the label.
        let mut excludes_negatives = policy.has_unfiltered_negatives;
        if pair_count > link_count {
            let ([negative_sources, negative_destinations], has_shortage) =
                self.sample_negatives(&item_indices.slice_range(link_count..pair_count))?;
            sources = join_ids(&[&sources, &negative_sources])?;
            destinations = join_ids(&[&destinations, &negative_destinations])?;
            excludes_negatives |= has_shortage;
        }
        let excluded_count = if excludes_negatives { pair_count } else { link_count };
        let excluded_pairs = [&sources, &destinations].map(|ids| ids.slice_prefix(excluded_count));

        let source_count = if layout.is_triplet { link_count } else { pair_count };
        let mut node_types = seed_set.node_types.clone();
        node_types.dedup();
        // Distributes values of the sources and of the destinations to the node types.
        let group_by_type = |of_sources: &IndexArray, of_destinations: &IndexArray| {
            let arrays = [&of_sources.slice_prefix(source_count), of_destinations];
            let groups = node_types.iter().zip(arrays.chunks(2 / node_types.len()));
            groups
                .map(|(&node_type, group)| Ok((node_type, join_ids(group)?)))
                .collect::<Result<Vec<_>>>()
        };
        let times = match &seed_set.seed_times {
            Some(times) => take_ids(cpu, times, &item_indices)
                .and_then(|times| group_by_type(&times, &times))?,
            None => Vec::new(),
        };
        let mut ordered_positions = [&positions.slice_prefix(source_count), &positions];
        ordered_positions.rotate_left((!node_types.is_sorted()).into());
        let row_count = if layout.is_triplet { 2 + policy.negative_count } else { 2 };
        Ok(LinkSeeds {
            seeds: group_by_type(&sources, &destinations)?,
            times,
            excluded_pairs,
            positions: join_ids(&ordered_positions)?,
            shape: [row_count as i64, source_count as i64],
            item_indices,
        })
    }
}
