//! Finds the relations that hold a loader's links, beyond the links' own and its declared reverse:
//! an undeclared reverse or a part of one, or a superset such as views beside purchases. An edge of
//! such a relation between a batch's pair would reveal the label.

use super::link_sample::{
    MAX_SAMPLED_LINK_COUNT, MIN_SAMPLED_LINK_COUNT, Pair, draw_links, remove_duplicates,
    sample_links, sample_relation_edges,
};
use super::link_set::LinkSet;
use super::pair_search::{MAX_TESTED_PAIR_COUNT, MIN_PARTIAL_HIT_COUNT, PairSearch};
use crate::base::Result;
use crate::execution::Context;
use crate::graph::{Graph, PairOrientation, Relation, Schema};
use once_cell::unsync::OnceCell;
use std::iter;
use std::sync::Arc;

/// Limits the links over all candidate relations.
const MAX_LOOKUP_COUNT: usize = 1 << 19;

/// A relation with fewer edges than the links divided by this cannot hold most positive ones.
const MAX_LINKS_PER_POSITIVE: usize = 32;
/// The share of the links from which several partial overlaps are taken to be one split relation.
const MIN_SPLIT_SHARE: f64 = 0.9;

/// The share of the links that a relation must hold.
#[derive(Clone, Copy, PartialEq)]
pub enum MinOverlap {
    /// Or `MIN_SPLIT_SHARE` together with other relations.
    Majority,
    AboveChance,
}

/// Returns the orientations that connect the links' node types, and that
/// `is_candidate(relation, is_reversed)` accepts.
fn list_candidates(
    schema: &Schema,
    link_set: &LinkSet,
    is_candidate: impl Fn(&Relation, bool) -> bool,
) -> Vec<PairOrientation> {
    let mut candidates = Vec::new();
    for (relation, other) in schema.relations.iter().enumerate() {
        for is_reversed in [false, true] {
            let mut node_types = [other.source_type, other.destination_type];
            node_types.rotate_left(is_reversed.into());
            if node_types == link_set.node_types && is_candidate(other, is_reversed) {
                candidates.push(PairOrientation { relation, is_reversed });
            }
        }
    }
    candidates
}

/// Returns the orientations that hold `min_overlap` of the links, and that neither their relation nor the
/// `extra_orientations` already exclude. Only those that `is_candidate` accepts are tested.
pub fn find_overlapping_relations(
    context: &Context,
    graph: &Arc<Graph>,
    link_set: &LinkSet,
    extra_orientations: &[PairOrientation],
    min_overlap: MinOverlap,
    is_candidate: impl Fn(&Relation, bool) -> bool,
) -> Result<Vec<PairOrientation>> {
    let schema = graph.get_schema().filter(|schema| schema.declares_reverses);
    let Some((schema, relation)) = schema.zip(link_set.relation) else { return Ok(Vec::new()) };
    let excluded = link_set.list_orientations(graph, extra_orientations);
    let mut candidates = list_candidates(schema, link_set, is_candidate);
    candidates.retain(|candidate| !excluded.contains(candidate));
    if candidates.is_empty() || link_set.endpoints[0].len() == 0 {
        return Ok(Vec::new());
    }
    let search = PairSearch { context, graph, schema, relation };
    let link_count =
        (MAX_LOOKUP_COUNT / candidates.len()).clamp(MIN_SAMPLED_LINK_COUNT, MAX_SAMPLED_LINK_COUNT);
    let links = sample_links(link_set, link_count, |_| true);
    let select_tested_links = || search.select_tested_pairs(link_set, &links);
    let mut overlapping =
        take_overlapping(&search, &mut candidates, min_overlap, &links, select_tested_links)?;
    if !candidates.is_empty() && link_set.endpoints[0].len() <= MIN_SAMPLED_LINK_COUNT {
        // Few links prove little, so the edges of their relation are tested too.
        let edges = sample_relation_edges(context, graph, schema, relation, iter::empty())?;
        let select_edges = || Ok(edges.iter().copied().take(MAX_TESTED_PAIR_COUNT).collect());
        overlapping.extend(take_overlapping(
            &search,
            &mut candidates,
            min_overlap,
            &edges,
            select_edges,
        )?);
    }
    if min_overlap == MinOverlap::AboveChance && candidates.iter().any(|other| other.is_reversed) {
        let is_positive = link_set.create_positive_test(context);
        let links = remove_duplicates(draw_links(link_set, link_count, is_positive));
        for candidate in candidates {
            overlapping
                .extend(search.is_undeclared_reverse(candidate, &links)?.then_some(candidate));
        }
    }
    Ok(overlapping)
}

/// Removes from `candidates` and returns those that hold `min_overlap` of `pairs`.
fn take_overlapping(
    search: &PairSearch,
    candidates: &mut Vec<PairOrientation>,
    min_overlap: MinOverlap,
    pairs: &[Pair],
    select_tested_pairs: impl Fn() -> Result<Vec<Pair>>,
) -> Result<Vec<PairOrientation>> {
    let (mut overlapping, mut parts, mut part_edge_count) = (Vec::new(), Vec::new(), 0);
    let (mut excluded, tested_pairs) = (Vec::new(), OnceCell::new());
    for &candidate in candidates.iter().filter(|_| !pairs.is_empty()) {
        if excluded.contains(&candidate) {
            continue;
        }
        // One lookup of all the pairs dismisses an unrelated relation.
        let edge_count = search.count_edges(candidate, pairs)?;
        if edge_count < pairs.len().div_ceil(4).min(MIN_PARTIAL_HIT_COUNT) {
            continue;
        }
        let is_part = search.has_partial_overlap(candidate, pairs, edge_count)?;
        part_edge_count += if is_part { edge_count } else { 0 };
        let has_majority =
            || search.has_majority(candidate, tested_pairs.get_or_try_init(&select_tested_pairs)?);
        if (min_overlap == MinOverlap::AboveChance && is_part)
            || (edge_count >= pairs.len() / MAX_LINKS_PER_POSITIVE && has_majority()?)
        {
            overlapping.push(candidate);
            // Excluding a pair from a relation also excludes it from that one's declared reverse.
            let paired = search.schema.list_pair_orientations(candidate.relation);
            excluded.extend(paired.into_iter().map(|other| PairOrientation {
                is_reversed: other.is_reversed != candidate.is_reversed,
                ..other
            }));
        } else if is_part {
            parts.push(candidate);
        }
    }
    if part_edge_count as f64 >= MIN_SPLIT_SHARE * pairs.len() as f64 {
        overlapping.extend(parts);
    }
    candidates
        .retain(|candidate| !excluded.contains(candidate) && !overlapping.contains(candidate));
    Ok(overlapping)
}
