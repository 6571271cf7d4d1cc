//! Prevents label leakage in a link loader: decides which edges a batch excludes, and samples
//! negatives that are not links.

use super::link_set::LinkSet;
use super::overlapping_relations::{MinOverlap, find_overlapping_relations};
use crate::base::{Device, Result, ensure};
use crate::execution::{Context, Executor};
use crate::features;
use crate::filter::Filter;
use crate::graph::{Graph, NodeWeights, PairOrientation, Relation};
use crate::memory::ScratchArray;
use crate::parallel::Chunks;
use crate::sampling::{self, NegativeRequest, NegativeShortage, PositivePairs, SampledNegatives};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, Tensor, with_ids};
use std::sync::Arc;

/// The number of links that `find_negative_shortage` tests in one call to the sampler.
const SHORTAGE_TEST_CHUNK_SIZE: usize = 1 << 20;
/// The share of links with a destination past their time cutoff, above which a loader that
/// samples negatives is refused. Unlike a negative, such a destination is never a sampled source.
const MAX_FUTURE_DESTINATION_SHARE: f64 = 0.01;

/// The options of a link loader.
pub struct LinkArguments<'a> {
    /// The number of negative destinations for each link.
    pub negatives: i64,
    /// Whether a negative must be neither an edge nor one of the loader's links.
    pub strict: bool,
    /// Whether to remove a batch's links from the graph. `None` relies on the time cutoff if that
    /// hides every link, and removes them otherwise.
    pub exclude: Option<bool>,
    /// Whether a source without a valid negative gets an arbitrary node instead of an error.
    pub allows_fallback: bool,
    /// Relations that store the links reversed, in addition to the graph's declared reverse
    /// relation.
    pub other_reverses: Vec<&'a str>,
    /// Other relations that store the links in their own direction.
    pub parallel_relations: Vec<&'a str>,
    /// The time at which each link's negatives must exist. The default is the seed time.
    pub link_times: Option<&'a Tensor>,
    /// A weight for each node of the destination type. `None` samples negatives uniformly.
    pub negative_weights: Option<&'a Tensor>,
}

/// The relations from which a batch's links are removed.
#[derive(Clone, Copy, PartialEq)]
pub enum LinkExclusion {
    None,
    /// In relations with timestamps, the time cutoff hides each link and keeps its earlier edges.
    UntimedRelations,
    AllRelations,
}

/// The exclusion and negative-sampling rules of a link loader.
pub struct LinkPolicy {
    pub negative_count: usize,
    pub relation: Option<usize>,
    /// Where the links are stored, beyond `relation` and its declared reverse. It is sorted, and
    /// has either both orientations of `relation` or none.
    pub extra_orientations: Vec<PairOrientation>,
    pub exclusion: LinkExclusion,
    /// Whether a negative can be an edge, which must then be excluded as a positive is.
    pub has_unfiltered_negatives: bool,
    /// Warnings for the host to show to its user.
    pub warnings: Vec<String>,
    pub(super) strict: bool,
    /// The links, none of which may be a negative. It may omit those that are edges.
    pub(super) positives: Option<Filter>,
    /// Present if the nodes have times.
    pub link_times: Option<IndexArray>,
    pub(super) negative_weights: Option<NodeWeights>,
}

impl LinkPolicy {
    /// `link_times` is a validated copy of `arguments.link_times` in host memory.
    pub fn new(
        context: &Context,
        graph: &Arc<Graph>,
        link_set: &LinkSet,
        arguments: &LinkArguments,
        link_times: Option<IndexArray>,
    ) -> Result<Self> {
        let LinkArguments { negatives, strict, .. } = *arguments;
        ensure!(negatives >= 0, ValueError, "negatives is {negatives}; it must not be negative");
        let extra_orientations = link_set.resolve_orientations(
            graph,
            &arguments.other_reverses,
            &arguments.parallel_relations,
        )?;
        let positives =
            (negatives > 0 && strict).then(|| link_set.build_positive_set(context, graph));
        let link_times = link_times.or(link_set.seed_times.cloned());
        let negative_weights = arguments.negative_weights.map(|weights| {
            let is_host_graph = graph.get_device() == Device::Cpu;
            let device = if is_host_graph { weights.get_device() } else { graph.get_device() };
            let executor = &Executor::for_device(context, device)?;
            NodeWeights::new(executor, graph, link_set.node_types[1], "negative_weights", weights)
        });
        let mut policy = Self {
            negative_count: negatives as usize,
            relation: link_set.relation,
            extra_orientations,
            exclusion: LinkExclusion::None,
            has_unfiltered_negatives: negatives > 0 && !strict,
            warnings: Vec::new(),
            strict,
            positives: positives.transpose()?,
            link_times: link_times.filter(|_| graph.metadata.node_times.is_some()),
            negative_weights: negative_weights.transpose()?,
        };
        policy.exclusion = match arguments.exclude {
            Some(false) => LinkExclusion::None,
            Some(true) => LinkExclusion::AllRelations,
            None => policy.choose_exclusion(context, graph, link_set)?,
        };
        if arguments.exclude != Some(false) {
            policy.add_overlapping_relations(context, graph, link_set)?;
        }
        if negatives > 0
            && policy.exclusion != LinkExclusion::None
            && let Some(share) = link_set.compute_future_destination_share(context, graph)?
        {
            ensure!(
                share <= MAX_FUTURE_DESTINATION_SHARE,
                ValueError,
                "{:.0}% of pairs have a destination whose node time is past the cutoff in seed_times, which tells them from negatives; give each pair a later time than its destination, or pass exclude=False",
                100.0 * share
            );
        }
        if let Some(shortage) =
            policy.find_negative_shortage(context, graph, &link_set.endpoints[0])?
        {
            if !arguments.allows_fallback {
                return shortage.into_error();
            }
            policy.has_unfiltered_negatives = true;
            policy
                .warnings
                .push(format!("{shortage}; its negatives are sampled without that rule"));
        }
        Ok(policy)
    }

    /// Extends the exclusion to every relation that would otherwise reveal the links.
    fn add_overlapping_relations(
        &mut self,
        context: &Context,
        graph: &Arc<Graph>,
        link_set: &LinkSet,
    ) -> Result {
        let relies_on_times = self.exclusion != LinkExclusion::AllRelations;
        let overlapping = find_overlapping_relations(
            context,
            graph,
            link_set,
            &self.extra_orientations,
            MinOverlap::AboveChance,
            |other, _| !(relies_on_times && other.has_times),
        )?;
        if relies_on_times && !overlapping.is_empty() {
            self.exclusion = LinkExclusion::UntimedRelations;
        }
        self.add_orientations(overlapping);
        Ok(())
    }

    /// Adds the undeclared reverses that have times, whose edges may precede their links' times.
    /// A relation that is paired with another, or is much larger, has a pair's other events instead.
    fn add_timed_reverses(
        &mut self,
        context: &Context,
        graph: &Arc<Graph>,
        link_set: &LinkSet,
    ) -> Result {
        let Some((schema, relation)) = graph.get_schema().zip(self.relation) else { return Ok(()) };
        let max_edge_count =
            schema.relations[relation].edge_range.len() * 2 + link_set.endpoints[0].len();
        let is_candidate = |other: &Relation, is_reversed| {
            is_reversed
                && other.has_times
                && other.reverse.is_none()
                && other.edge_range.len() <= max_edge_count
        };
        let reverses = find_overlapping_relations(
            context,
            graph,
            link_set,
            &self.extra_orientations,
            MinOverlap::Majority,
            is_candidate,
        )?;
        self.add_orientations(reverses);
        Ok(())
    }

    fn add_orientations(&mut self, added: Vec<PairOrientation>) {
        let orientations = &mut self.extra_orientations;
        orientations.extend(added);
        if let Some(&own) = orientations.iter().find(|extra| Some(extra.relation) == self.relation)
        {
            orientations.push(PairOrientation { is_reversed: false, ..own });
        }
        orientations.sort_unstable();
        orientations.dedup();
        // Strict sampling does not search these relations.
        self.has_unfiltered_negatives |= !orientations.is_empty();
    }

    /// Selects one rule for all links, because a rule per link would reveal which links are edges.
    fn choose_exclusion(
        &mut self,
        context: &Context,
        graph: &Arc<Graph>,
        link_set: &LinkSet,
    ) -> Result<LinkExclusion> {
        let has_edge_times =
            graph.edge_attributes.times.is_some() && graph.metadata.node_times.is_none();
        let Some(seed_times) = link_set.seed_times.filter(|_| has_edge_times) else {
            return Ok(LinkExclusion::AllRelations);
        };
        self.add_timed_reverses(context, graph, link_set)?;
        let is_timed = |orientation: &PairOrientation| {
            graph.get_schema().is_none_or(|schema| schema.relations[orientation.relation].has_times)
        };
        let (timed, untimed): (Vec<_>, Vec<_>) = link_set
            .list_orientations(graph, &self.extra_orientations)
            .into_iter()
            .partition(is_timed);
        if let Some(link) = link_set.find_visible_link(context, graph, seed_times, &timed)? {
            let [source, destination] =
                [0, 1].map(|endpoint| link_set.endpoints[endpoint].get_value(link));
            self.warnings.push(format!(
                "pair {link}, ({source}, {destination}), has an edge before its time that may be the link itself, so batches exclude all edges of their pairs, earlier ones too; if the pairs are held out of the graph, pass exclude=False"
            ));
            return Ok(LinkExclusion::AllRelations);
        }
        Ok(if untimed.is_empty() { LinkExclusion::None } else { LinkExclusion::UntimedRelations })
    }

    /// Returns a source, if there is one, for which no valid negative exists.
    fn find_negative_shortage(
        &self,
        context: &Context,
        graph: &Graph,
        sources: &IndexArray,
    ) -> Result<Option<NegativeShortage>> {
        if self.negative_count == 0 || !(self.strict || self.link_times.is_some()) {
            return Ok(None);
        }
        // Without times the result depends only on the source. A GPU tests every link in less time
        // than the host takes to find the distinct sources.
        let tests_every_link = self.link_times.is_some() || graph.get_device() != Device::Cpu;
        let word_count = if tests_every_link { 0 } else { graph.node_count.div_ceil(64) };
        let mut tested_sources = ScratchArray::<u64>::zeroed(word_count)?;
        let chunks = Chunks::new(sources.len(), SHORTAGE_TEST_CHUNK_SIZE);
        for links in (0..chunks.count_chunks()).map(|chunk| chunks.get_range(chunk)) {
            let mut sources = sources.slice_range(links.clone());
            if !tests_every_link {
                sources = select_new_sources(&sources, &mut tested_sources)?;
            }
            let times = self.link_times.as_ref().map(|times| times.slice_range(links));
            let (times, weights) = (times.as_ref(), self.negative_weights.as_ref());
            let negatives =
                self.sample_timed_negatives(context, graph, (&sources, times), 1, 0, weights)?;
            if negatives.shortage.is_some() {
                return Ok(negatives.shortage);
            }
        }
        Ok(None)
    }

    /// Samples `count` negatives for each link at `link_indices`, on the graph's device. `sources`
    /// are those links' sources.
    pub fn sample_negatives(
        &self,
        context: &Context,
        graph: &Graph,
        link_indices: &IndexArray,
        sources: &IndexArray,
        count: usize,
        seed: u64,
    ) -> Result<SampledNegatives> {
        let weights = self.negative_weights.as_ref();
        self.sample_weighted_negatives(
            context,
            graph,
            [link_indices, sources],
            count,
            seed,
            weights,
        )
    }

    /// Like `sample_negatives`, in proportion to the destinations' `weights`.
    pub fn sample_weighted_negatives(
        &self,
        context: &Context,
        graph: &Graph,
        [link_indices, sources]: [&IndexArray; 2],
        count: usize,
        seed: u64,
        weights: Option<&NodeWeights>,
    ) -> Result<SampledNegatives> {
        let times = self
            .link_times
            .as_ref()
            .map(|times| features::take_ids(&Executor::for_cpu(), times, link_indices));
        let times = times.transpose()?;
        self.sample_timed_negatives(context, graph, (sources, times.as_ref()), count, seed, weights)
    }

    /// Like `sample_weighted_negatives`, given the links' entries of `link_times`.
    fn sample_timed_negatives(
        &self,
        context: &Context,
        graph: &Graph,
        (sources, times): (&IndexArray, Option<&IndexArray>),
        count: usize,
        seed: u64,
        weights: Option<&NodeWeights>,
    ) -> Result<SampledNegatives> {
        let request = NegativeRequest {
            src: sources,
            positives: self.positives.as_ref().map(PositivePairs::PairSet),
            count: count as i64,
            relation: self
                .relation
                .zip(graph.get_schema())
                .map(|(relation, schema)| &*schema.relations[relation].key),
            seed: Some(seed),
            strict: self.strict,
            seed_times: times.map(|times| &**times),
        };
        let context = &Context { device: graph.get_device().into(), ..*context };
        sampling::sample_weighted_negatives(context, graph, &request, weights)
    }
}

/// Returns the first occurrence of each of `sources` that is not set in `bitmap`, and sets those.
fn select_new_sources(sources: &IndexArray, bitmap: &mut [u64]) -> Result<IndexArray> {
    let mut output = IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, sources.len())?;
    let (slots, mut count) = (output.as_typed_mut::<i64>(), 0);
    let mut is_new = ScratchArray::<u8>::new(sources.len())?;
    with_ids!(sources.as_slice(), |sources| {
        for (is_new, source) in is_new.iter_mut().zip(sources) {
            let source = source.to_usize();
            let (word, bit) = (&mut bitmap[source / 64], 1 << (source % 64));
            *is_new = u8::from(*word & bit == 0);
            *word |= bit;
        }
        // Compacts without a branch, which would be unpredictable. In the first loop, each bitmap
        // load would wait for the addresses of these stores.
        for (source, &is_new) in sources.iter().zip(&*is_new) {
            slots[count] = source.to_i64();
            count += usize::from(is_new);
        }
    });
    Ok(output.slice_prefix(count))
}
