//! Negative sampling on the CPU: rejection sampling, and the exhaustive fallback that both back
//! ends use.

use super::params::{
    EdgeSearch, ForbiddenPairs, MAX_REJECTION_ATTEMPTS, NO_RELATION, NegativeParams, pack_pair,
};
use super::weight_guide::WeightGuide;
use crate::base::Result;
use crate::base::random::{generate_u64, scale_to_bound};
use crate::filter::IdHashSet;
use crate::memory::prefetch;
use crate::parallel::Chunks;
use crate::primitives::{SEARCH_BATCH_SIZE, find_partition_points, iter_set_bits};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, with_ids};
use std::collections::BTreeMap;

const NEGATIVES_PER_TASK: usize = 1024;
const CANDIDATES_PER_TASK: usize = 1 << 14;

/// `[src, dst]` in global IDs.
pub type NodePair = [usize; 2];

pub fn pack_pairs(src: &IndexArray, dst: &IndexArray, keys: &mut IndexArrayMut) {
    for (i, key) in keys.as_typed_mut::<i64>().iter_mut().enumerate() {
        *key = pack_pair(src.get_value(i) as usize, dst.get_value(i) as usize);
    }
}

/// Fills `output` by rejection sampling, and returns whether every negative was found. A negative
/// whose attempts are all rejected is -1.
pub fn sample_with_rejection(
    params: &NegativeParams,
    forbidden: Option<&ForbiddenPairs>,
    output: &mut IndexArrayMut,
) -> bool {
    let guide = params.get_weight_sums().map(|sums| WeightGuide::new(sums, output.len()));
    with_ids!(output.as_slice_mut(), |output| {
        Chunks::new(output.len(), NEGATIVES_PER_TASK).for_each_mut(output, |range, chunk| {
            params.sample_chunk(forbidden, guide.as_ref(), range.start, chunk);
        });
        output.iter().all(|node| node.to_i64() >= 0)
    })
}

/// Replaces each -1 in `output` by a sample from a list of all valid negatives. Returns the
/// first source that has none. Such a source gets unconstrained candidates.
///
/// `list_allowed(source, candidate_count)` is as `NegativeParams::list_allowed_candidates`.
pub fn sample_exhaustively<T: IndexElement>(
    params: &NegativeParams,
    output: &mut [T],
    list_allowed: impl Fn(usize, usize) -> Result<Vec<usize>>,
) -> Result<Option<usize>> {
    let mut missing_by_source = BTreeMap::<_, Vec<_>>::new();
    for negative in (0..output.len()).filter(|&negative| output[negative].to_i64() < 0) {
        missing_by_source.entry(params.get_source(negative)).or_default().push(negative);
    }
    let mut exhausted_source = None;
    for (source, negatives) in missing_by_source {
        let candidate_counts = negatives.iter().map(|&negative| params.count_candidates(negative));
        let mut valid = list_allowed(source, candidate_counts.fold(0, usize::max))?;
        if let Some(sums) = params.get_weight_sums() {
            valid.retain(|&index| sums[index] < sums[index + 1]);
        }
        let valid_sums = params.sum_weights(&valid);
        for negative in negatives {
            let valid_count = valid.partition_point(|&i| i < params.count_candidates(negative));
            output[negative] = T::from_usize(if valid_count == 0 {
                exhausted_source.get_or_insert(source);
                params.sample_candidate_node(negative, 0)
            } else {
                let (attempt, sums) = (MAX_REJECTION_ATTEMPTS, valid_sums.as_deref());
                let index = params.sample_index(negative, attempt, valid_count, sums);
                params.get_candidate_node(valid[index])
            });
        }
    }
    Ok(exhausted_source)
}

/// Maps `random_bits` to a point in `0..total_weight`.
#[inline(always)]
fn scale_to_weight(random_bits: u64, total_weight: i64) -> i64 {
    ((u128::from(random_bits) * total_weight as u128) >> 64) as i64
}

impl NegativeParams {
    #[inline(always)]
    fn get_source(&self, negative: usize) -> usize {
        self.sources.get_value(negative / self.negatives_per_source) as usize
    }

    #[inline(always)]
    fn generate_bits(&self, negative: usize, attempt: u64) -> u64 {
        generate_u64(generate_u64(self.random_key, negative as u64), attempt)
    }

    /// Returns a random index in `0..bound`, as a pure function of `negative` and `attempt`.
    /// `weight_sums` is the exclusive prefix sum of the indices' weights, unless those are equal.
    #[inline(always)]
    fn sample_index(
        &self,
        negative: usize,
        attempt: u64,
        bound: usize,
        weight_sums: Option<&[i64]>,
    ) -> usize {
        let random_bits = self.generate_bits(negative, attempt);
        let Some(sums) = weight_sums else {
            return scale_to_bound(random_bits, bound as u32) as usize;
        };
        let point = scale_to_weight(random_bits, sums[bound]);
        sums[1..bound].partition_point(|&sum| sum <= point)
    }

    #[inline(always)]
    fn get_weight_sums(&self) -> Option<&[i64]> {
        self.candidates.weight_sums.as_ref().map(IndexArray::as_typed)
    }

    /// Returns the exclusive prefix sum of the weights of the candidates at `indices`, unless the
    /// weights are equal.
    fn sum_weights(&self, indices: &[usize]) -> Option<Vec<i64>> {
        let sums = self.get_weight_sums()?;
        let totals = indices.iter().scan(0, |total, &index| {
            *total += sums[index + 1] - sums[index];
            Some(*total)
        });
        Some([0].into_iter().chain(totals).collect())
    }

    #[inline(always)]
    fn count_candidates(&self, negative: usize) -> usize {
        self.candidates.counts.as_ref().map_or(self.destination_range.len(), |counts| {
            counts.get_value(negative / self.negatives_per_source) as usize
        })
    }

    /// Returns the per-type ID of the candidate at `index`.
    #[inline(always)]
    fn get_candidate_node(&self, index: usize) -> usize {
        self.candidates.sorted_nodes.as_ref().map_or(index, |nodes| nodes.get_value(index) as usize)
    }

    #[inline(always)]
    fn sample_candidate_node(&self, negative: usize, attempt: u64) -> usize {
        let candidate_count = self.count_candidates(negative);
        let index = self.sample_index(negative, attempt, candidate_count, self.get_weight_sums());
        self.get_candidate_node(index)
    }

    /// Returns `sample_candidate_node` of at most `SEARCH_BATCH_SIZE` negatives. `guide` is `None`
    /// if the weights are equal.
    #[inline(always)]
    fn sample_candidate_nodes(
        &self,
        guide: Option<&WeightGuide>,
        negatives: &[usize],
        attempt: u64,
    ) -> [usize; SEARCH_BATCH_SIZE] {
        let mut nodes = [0; SEARCH_BATCH_SIZE];
        let Some(guide) = guide else {
            for (node, &negative) in nodes.iter_mut().zip(negatives) {
                *node = self.sample_candidate_node(negative, attempt);
            }
            return nodes;
        };
        let mut points = [0; SEARCH_BATCH_SIZE];
        for (point, &negative) in points.iter_mut().zip(negatives) {
            let total_weight = guide.prefix_sums[self.count_candidates(negative)];
            *point = scale_to_weight(self.generate_bits(negative, attempt), total_weight);
        }
        let indices = guide.find_indices(&points[..negatives.len()]);
        for (node, &index) in nodes.iter_mut().zip(&indices[..negatives.len()]) {
            *node = self.get_candidate_node(index);
        }
        nodes
    }

    /// Returns the source of `negative`, and its candidate in `attempt`.
    #[inline(always)]
    pub fn sample_pair(&self, negative: usize, attempt: u64) -> NodePair {
        let node = self.sample_candidate_node(negative, attempt);
        [self.get_source(negative), self.destination_range.start + node]
    }

    pub fn get_candidate_pair(&self, source: usize, index: usize) -> NodePair {
        [source, self.destination_range.start + self.get_candidate_node(index)]
    }

    /// Fills `output` with the negatives from index `first_negative` on.
    fn sample_chunk<T: IndexElement>(
        &self,
        forbidden: Option<&ForbiddenPairs>,
        guide: Option<&WeightGuide>,
        first_negative: usize,
        output: &mut [T],
    ) {
        let mut pending: Vec<_> = (first_negative..first_negative + output.len()).collect();
        let mut pairs = [[0; 2]; SEARCH_BATCH_SIZE];
        for attempt in 0..MAX_REJECTION_ATTEMPTS {
            let (mut rejected, mut source, mut source_end) = (Vec::new(), 0, 0);
            for batch in pending.chunks(SEARCH_BATCH_SIZE) {
                let nodes = self.sample_candidate_nodes(guide, batch, attempt);
                for (&negative, &node) in batch.iter().zip(&nodes) {
                    output[negative - first_negative] = T::from_usize(node);
                }
                let Some(forbidden) = forbidden else { continue };
                for ((pair, &negative), &node) in pairs.iter_mut().zip(batch).zip(&nodes) {
                    // `pending` is ascending, so one division serves all negatives of a source.
                    if negative >= source_end {
                        let source_index = negative / self.negatives_per_source;
                        source = self.sources.get_value(source_index) as usize;
                        source_end = (source_index + 1) * self.negatives_per_source;
                    }
                    *pair = [source, self.destination_range.start + node];
                }
                let forbidden_mask = forbidden.test_pairs(&pairs[..batch.len()]);
                rejected.extend(iter_set_bits(forbidden_mask).map(|lane| batch[lane]));
            }
            pending = rejected;
        }
        for negative in pending {
            output[negative - first_negative] = T::from_usize(usize::MAX);
        }
    }

    /// Returns the ascending indices in `0..candidate_count` that are not forbidden for `source`.
    pub fn list_allowed_candidates(
        &self,
        forbidden: &ForbiddenPairs,
        source: usize,
        candidate_count: usize,
    ) -> Vec<usize> {
        let to_pair = |index| self.get_candidate_pair(source, index);
        let valid_by_task = Chunks::new(candidate_count, CANDIDATES_PER_TASK).map(|range| {
            let pairs: Vec<_> = range.clone().map(to_pair).collect();
            let batches = pairs.chunks(SEARCH_BATCH_SIZE).zip(range.step_by(SEARCH_BATCH_SIZE));
            let valid = batches.flat_map(|(batch, first_index)| {
                let forbidden_mask = forbidden.test_pairs(batch);
                let lanes = (0..batch.len()).filter(move |lane| forbidden_mask >> lane & 1 == 0);
                lanes.map(move |lane| first_index + lane)
            });
            valid.collect::<Vec<_>>()
        });
        valid_by_task.concat()
    }
}

impl ForbiddenPairs {
    /// Returns a mask whose bit `i` is set if `pairs[i]` is forbidden. There are at most
    /// `SEARCH_BATCH_SIZE` pairs, whose searches are interleaved so that cache misses overlap.
    fn test_pairs(&self, pairs: &[NodePair]) -> u64 {
        if self.edges.segments.is_none() {
            with_ids!(self.edges.indptr.as_slice(), |indptr| {
                pairs.as_flattened().iter().for_each(|&node| prefetch(&indptr[node]));
            });
        }
        let mut mask = pairs.iter().enumerate().fold(0, |mask, (lane, &pair)| {
            mask | u64::from(is_loop_or_positive(&self.positive_pairs, pair)) << lane
        });
        for (index, &relation) in self.relations.iter().enumerate() {
            if relation != NO_RELATION {
                mask |= self.edges.test_edges(pairs, relation, usize::from(index > 0));
            }
        }
        mask
    }
}

/// `positive_pairs` is as in `ForbiddenPairs`.
#[inline(always)]
pub fn is_loop_or_positive(positive_pairs: &IdHashSet, [src, dst]: NodePair) -> bool {
    src == dst
        || positive_pairs.contains(pack_pair(src, dst))
        || positive_pairs.contains(pack_pair(dst, src))
}

impl EdgeSearch {
    /// Returns a mask of the pairs for which `relation` has an edge from `pair[source_end]` to the
    /// pair's other node.
    #[inline(always)]
    pub fn test_edges(&self, pairs: &[NodePair], relation: usize, source_end: usize) -> u64 {
        let (mut ranges, mut row_ends) =
            ([const { 0..0 }; SEARCH_BATCH_SIZE], [0; SEARCH_BATCH_SIZE]);
        for (lane, pair) in pairs.iter().enumerate() {
            let destination = pair[1 - source_end];
            let (offsets, row) = match &self.segments {
                Some(segments) => {
                    (&segments.edge_offsets, segments.find_segment(destination, relation))
                }
                None => (&self.indptr, destination),
            };
            row_ends[lane] = offsets.get_value(row + 1) as usize;
            ranges[lane] = offsets.get_value(row) as usize..row_ends[lane];
        }
        with_ids!(self.sorted_sources.as_slice(), |sources| {
            find_partition_points(sources, &mut ranges, |lane, position| {
                sources[position].to_usize() < pairs[lane][source_end]
            });
            pairs.iter().zip(ranges).enumerate().fold(0, |mask, (lane, (pair, range))| {
                let is_edge = range.start < row_ends[lane]
                    && sources[range.start].to_usize() == pair[source_end];
                mask | u64::from(is_edge) << lane
            })
        })
    }
}
