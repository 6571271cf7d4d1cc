//! Tests whether a relation has more of a loader's links than chance explains.

use super::link_sample::{MIN_SAMPLED_LINK_COUNT, Pair, sample_links, sample_relation_edges};
use super::link_set::LinkSet;
use crate::base::Result;
use crate::execution::Context;
use crate::graph::{ByType, Graph, PairOrientation, Schema};
use crate::sampling::{self, Exclusions, SamplingRequest};
use crate::tensor::IndexArray;
use foldhash::HashSet;
use std::sync::Arc;

/// The first sampled links, among which the pairs that are looked up one at a time are chosen.
const MAX_FILTERED_LINK_COUNT: usize = 256;
pub const MAX_TESTED_PAIR_COUNT: usize = 96;
/// With fewer pairs, only a reversed relation that has all of them counts.
const MIN_TESTED_PAIR_COUNT: usize = 16;
/// An overlap counts only if an independent relation would have it with at most this probability.
const MAX_COINCIDENCE_PROBABILITY: f64 = 1e-5;
/// A partial overlap has at least this many links.
pub const MIN_PARTIAL_HIT_COUNT: usize = 3;
/// It has this many times the edges that as many other pairs of the same nodes have.
const MIN_PARTIAL_OVERLAP_RATIO: usize = 3;
/// The fewer its edges, the more sets of such control pairs it takes to tell them from chance.
const MAX_CONTROL_SET_COUNT: usize = 32;
/// Its edges are also spread over this many groups of links, which parallel edges cannot explain.
const LINK_GROUP_COUNT: usize = 16;

/// Looks pairs up in a graph that may be on any device, or sharded.
pub struct PairSearch<'a> {
    pub context: &'a Context,
    pub graph: &'a Arc<Graph>,
    pub schema: &'a Schema,
    /// The links' relation.
    pub relation: usize,
}

impl PairSearch<'_> {
    /// Returns the number of edges between `pairs` in `orientation`, including parallel ones.
    pub fn count_edges(&self, orientation: PairOrientation, pairs: &[Pair]) -> Result<usize> {
        let [sources, destinations] = [0, 1].map(|end| {
            let end = end ^ usize::from(orientation.is_reversed);
            IndexArray::from_slice(&pairs.iter().map(|pair| pair[end]).collect::<Vec<_>>())
        });
        let (sources, destinations) = (sources?, destinations?);
        let key = &*self.schema.relations[orientation.relation].key;
        let pairs = Some(ByType::Keyed(vec![(key, [&*sources, &*destinations])]));
        let mut request = SamplingRequest::new(self.graph, ByType::Keyed(Vec::new()));
        request.exclude = Exclusions { keeps_reverses: true, ..Exclusions::new(None, pairs) };
        sampling::count_excluded_edges(self.context, &request)
    }

    /// Returns the first `MAX_TESTED_PAIR_COUNT` of `pairs` that have an edge in `orientation`.
    fn filter_edges(&self, orientation: PairOrientation, pairs: &[Pair]) -> Result<Vec<Pair>> {
        let mut edges = Vec::new();
        for &pair in pairs {
            if edges.len() < MAX_TESTED_PAIR_COUNT && self.count_edges(orientation, &[pair])? > 0 {
                edges.push(pair);
            }
        }
        Ok(edges)
    }

    /// Returns the sampled links that are edges, which omits any negatives. If few are, the links
    /// are held out of their relation, and only their labels can tell the negatives.
    pub fn select_tested_pairs(&self, link_set: &LinkSet, links: &[Pair]) -> Result<Vec<Pair>> {
        let forward = PairOrientation { relation: self.relation, is_reversed: false };
        let links = &links[..links.len().min(MAX_FILTERED_LINK_COUNT)];
        let edges = self.filter_edges(forward, links)?;
        if edges.len() >= MIN_TESTED_PAIR_COUNT.min(links.len().div_ceil(4)) {
            return Ok(edges);
        }
        let mut positives = sample_links(
            link_set,
            MIN_SAMPLED_LINK_COUNT,
            link_set.create_positive_test(self.context),
        );
        positives.truncate(MAX_TESTED_PAIR_COUNT);
        Ok(positives)
    }

    /// Returns whether `orientation` has over half of `pairs`, and more than chance explains.
    pub fn has_majority(&self, orientation: PairOrientation, pairs: &[Pair]) -> Result<bool> {
        let (pair_count, hit_count) = (pairs.len(), self.filter_edges(orientation, pairs)?.len());
        let is_enough = if pair_count >= MIN_TESTED_PAIR_COUNT {
            2 * hit_count > pair_count
        } else {
            hit_count == pair_count
                && orientation.is_reversed
                && orientation.relation != self.relation
        };
        if !is_enough {
            return Ok(false);
        }
        if is_significant(hit_count, pair_count, self.compute_density(orientation)) {
            return Ok(true);
        }
        // Parallel edges inflate the density. Pairs that join different links estimate it instead.
        let control_count = self.filter_edges(orientation, &list_control_pairs(pairs, 1))?.len();
        let density = (control_count + 2) as f64 / (pair_count + 4) as f64;
        Ok(is_significant(hit_count, pair_count, density))
    }

    /// Returns whether the unpaired relation of `orientation` is a reverse or a part of one, however
    /// few of the `links` it has. It is if it has them all, or if its own edges mirror theirs.
    pub fn is_undeclared_reverse(
        &self,
        orientation: PairOrientation,
        links: &[Pair],
    ) -> Result<bool> {
        let is_unpaired = |relation: usize| self.schema.relations[relation].reverse.is_none();
        if !orientation.is_reversed || !is_unpaired(orientation.relation) {
            return Ok(false);
        }
        let edge_count = self.count_edges(orientation, links)?;
        if edge_count == 0 {
            return Ok(false);
        }
        let first_links = &links[..links.len().min(MAX_TESTED_PAIR_COUNT)];
        Ok((is_unpaired(self.relation)
            && edge_count >= links.len()
            && self.filter_edges(orientation, first_links)?.len() == first_links.len())
            || self.mirrors_links(orientation.relation, links)?)
    }

    /// Returns whether all sampled edges of `relation`, or a significant majority, are reverses of
    /// `links` or of edges of their relation.
    fn mirrors_links(&self, relation: usize, links: &[Pair]) -> Result<bool> {
        let sources = links.iter().map(|link| link[0]);
        let edges =
            sample_relation_edges(self.context, self.graph, self.schema, relation, sources)?;
        let pairs = edges
            .iter()
            .take(MAX_TESTED_PAIR_COUNT)
            .map(|&[source, destination]| [destination, source]);
        let link_set: HashSet<_> = links.iter().collect();
        let (linked, others): (Vec<_>, Vec<_>) = pairs.partition(|pair| link_set.contains(pair));
        let forward = PairOrientation { relation: self.relation, is_reversed: false };
        let pair_count = linked.len() + others.len();
        // One lookup dismisses an unrelated relation. It also counts parallel edges.
        if 2 * (linked.len() + self.count_edges(forward, &others)?) <= pair_count {
            return Ok(false);
        }
        let hit_count = linked.len() + self.filter_edges(forward, &others)?.len();
        let control_count =
            self.count_edges(forward, &list_control_pairs(&[linked, others].concat(), 1))?;
        let density = self.compute_density(forward).max(control_count as f64 / pair_count as f64);
        Ok(hit_count == pair_count
            || (2 * hit_count > pair_count && is_significant(hit_count, pair_count, density)))
    }

    /// Returns whether the `edge_count` edges between `links` in `orientation` are far more than
    /// chance explains, however small a share of the links they are.
    pub fn has_partial_overlap(
        &self,
        orientation: PairOrientation,
        links: &[Pair],
        edge_count: usize,
    ) -> Result<bool> {
        if edge_count < MIN_PARTIAL_HIT_COUNT
            || !self.exceeds_controls(orientation, links, edge_count)?
        {
            return Ok(false);
        }
        let mut hit_count = 0;
        for group in links.chunks(links.len().div_ceil(LINK_GROUP_COUNT)) {
            hit_count += usize::from(self.count_edges(orientation, group)? > 0);
        }
        Ok(hit_count >= (edge_count.min(LINK_GROUP_COUNT) / 2).max(MIN_PARTIAL_HIT_COUNT))
    }

    /// Returns whether `edge_count` is significantly above the counts of sets of control pairs.
    fn exceeds_controls(
        &self,
        orientation: PairOrientation,
        links: &[Pair],
        edge_count: usize,
    ) -> Result<bool> {
        let (max_set_count, mut control_count) = (MAX_CONTROL_SET_COUNT.min(links.len() - 1), 0);
        for set_count in 1..=max_set_count {
            control_count +=
                self.count_edges(orientation, &list_control_pairs(links, set_count))?;
            let is_enough = |set_count: usize| {
                edge_count * set_count >= MIN_PARTIAL_OVERLAP_RATIO * control_count
                    && is_significant(
                        edge_count,
                        edge_count + control_count,
                        1.0 / (set_count + 1) as f64,
                    )
            };
            if is_enough(set_count) {
                return Ok(true);
            }
            if control_count > 0 && !is_enough(max_set_count) {
                return Ok(false);
            }
        }
        let (hit_count, density) = (edge_count.min(links.len()), self.compute_density(orientation));
        Ok(control_count == 0 && is_significant(hit_count, links.len(), density))
    }

    fn compute_density(&self, orientation: PairOrientation) -> f64 {
        let relation = &self.schema.relations[orientation.relation];
        relation.edge_range.len() as f64
            / self.schema.get_source_range(relation).len() as f64
            / self.schema.get_destination_range(relation).len() as f64
    }
}

/// Returns pairs with the same endpoints: each source of `pairs` with the destination `shift` later.
fn list_control_pairs(pairs: &[Pair], shift: usize) -> Vec<Pair> {
    let shifted = pairs.iter().zip(pairs.iter().cycle().skip(shift));
    shifted.map(|(pair, next)| [pair[0], next[1]]).collect()
}

/// Returns whether, by the Chernoff bound, a random relation of that `density` is unlikely to have
/// `hit_count` of `pair_count` pairs.
fn is_significant(hit_count: usize, pair_count: usize, density: f64) -> bool {
    let share = hit_count as f64 / pair_count as f64;
    let log_ratio =
        |count: usize, ratio: f64| if count > 0 { count as f64 * ratio.ln() } else { 0.0 };
    let log_likelihood_ratio = log_ratio(hit_count, density / share)
        + log_ratio(pair_count - hit_count, (1.0 - density) / (1.0 - share));
    share > density && log_likelihood_ratio <= MAX_COINCIDENCE_PROBABILITY.ln()
}
