//! Strict negatives on a sharded graph, where the owner of a row tests its edges.

use super::cpu::{NodePair, is_loop_or_positive, sample_exhaustively};
use super::params::{EdgeSearch, MAX_REJECTION_ATTEMPTS, NO_RELATION, NegativeParams};
use crate::base::Result;
use crate::execution::Executor;
use crate::filter::IdHashSet;
use crate::graph::{Graph, OwnerRequest, RequestKind, Shard};
use crate::memory::ensure_available_memory;
use crate::parallel::Chunks;
use crate::primitives::SEARCH_BATCH_SIZE;
use crate::sharding::{Message, pack_integers};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType};

/// The most pairs in one request.
const MAX_PAIR_COUNT: usize = 1 << 18;
/// A request has at least this many pairs if it can, by testing several attempts of each negative.
const MIN_PAIR_COUNT: usize = 1 << 12;
/// An upper bound on the heap use for each pending negative, and for each candidate of a source.
const BYTES_PER_ITEM: usize = 32;
const PAIRS_PER_TASK: usize = 16 * SEARCH_BATCH_SIZE;

/// The counterpart of `ForbiddenPairs`, whose fields it has.
pub struct RemotePairs<'a> {
    pub shard: &'a Shard,
    pub relations: [usize; 3],
    pub positive_pairs: IdHashSet,
}

impl RemotePairs<'_> {
    /// Returns whether each of `pairs` is forbidden.
    fn test_pairs(&self, pairs: &[NodePair]) -> Result<Vec<bool>> {
        let searches =
            self.relations.iter().enumerate().filter(|&(_, &relation)| relation != NO_RELATION);
        let queries =
            searches.flat_map(|(index, &relation)| {
                pairs.iter().map(move |&[src, dst]| {
                    if index == 0 { [src, dst, relation] } else { [dst, src, relation] }
                })
            });
        let [sources, destinations, relations] =
            [0, 1, 2].map(|field| pack_integers(queries.clone().map(|query| query[field])));
        let responses = self.shard.call_owners(
            RequestKind::TestEdges,
            &destinations?,
            &[&sources?, &relations?],
            &[],
        )?;
        let is_edge = responses.collect_flags()?;
        let is_forbidden = |(index, &pair)| {
            is_loop_or_positive(&self.positive_pairs, pair)
                || is_edge.iter().skip(index).step_by(pairs.len()).any(|&flag| flag != 0)
        };
        Ok(pairs.iter().enumerate().map(is_forbidden).collect())
    }

    /// Fills `output` as the CPU back end does. Returns the first source that has no valid negative.
    pub fn sample_negatives<T: IndexElement>(
        &self,
        params: &NegativeParams,
        output: &mut [T],
    ) -> Result<Option<usize>> {
        ensure_available_memory(BYTES_PER_ITEM * output.len())?;
        output.fill(T::from_usize(usize::MAX));
        let (mut pending, mut first_attempt): (Vec<_>, _) = ((0..output.len()).collect(), 0);
        while !pending.is_empty() && first_attempt < MAX_REJECTION_ATTEMPTS {
            let attempt_count =
                (MIN_PAIR_COUNT.div_ceil(pending.len()) as u64).min(4 * (first_attempt + 1));
            let attempts = first_attempt..MAX_REJECTION_ATTEMPTS.min(first_attempt + attempt_count);
            for negatives in pending.chunks(MAX_PAIR_COUNT) {
                let trials = attempts
                    .clone()
                    .flat_map(|attempt| negatives.iter().map(move |&negative| (negative, attempt)));
                let pairs: Vec<_> = trials
                    .map(|(negative, attempt)| params.sample_pair(negative, attempt))
                    .collect();
                let results = negatives.iter().cycle().zip(&pairs).zip(self.test_pairs(&pairs)?);
                for ((&negative, &[_, node]), is_forbidden) in results {
                    if !is_forbidden && output[negative].to_i64() < 0 {
                        output[negative] = T::from_usize(node - params.destination_range.start);
                    }
                }
            }
            pending.retain(|&negative| output[negative].to_i64() < 0);
            first_attempt = attempts.end;
        }
        sample_exhaustively(params, output, |source, candidate_count| {
            ensure_available_memory(BYTES_PER_ITEM * candidate_count)?;
            let mut allowed = Vec::new();
            for start in (0..candidate_count).step_by(MAX_PAIR_COUNT) {
                let indices = start..candidate_count.min(start + MAX_PAIR_COUNT);
                let pairs: Vec<_> =
                    indices.clone().map(|index| params.get_candidate_pair(source, index)).collect();
                let results = indices.zip(self.test_pairs(&pairs)?);
                allowed.extend(
                    results.filter(|&(_, is_forbidden)| !is_forbidden).map(|(index, _)| index),
                );
            }
            Ok(allowed)
        })
    }
}

/// Returns, for each row of `request`, whether it has an edge of the relation from the source.
pub fn serve_edge_tests(rows: &Graph, request: &OwnerRequest) -> Result<Message> {
    let ([sources, relations], cpu) = (request.get_arrays()?, &Executor::for_cpu());
    let (search, relations) = (EdgeSearch::new(cpu, rows)?, relations.as_typed::<i64>());
    let mut flags = IndexArrayMut::new(cpu, IndexType::Int32, sources.len())?;
    Chunks::new(sources.len(), PAIRS_PER_TASK).for_each_mut(
        flags.as_typed_mut::<i32>(),
        |range, flags| {
            let mut end = range.start;
            for batch in relations[range.clone()]
                .chunk_by(i64::eq)
                .flat_map(|run| run.chunks(SEARCH_BATCH_SIZE))
            {
                let indices = end..end + batch.len();
                let get_pair = |index| {
                    [sources, request.rows].map(|ids: &IndexArray| ids.get_value(index) as usize)
                };
                let mask = search.test_edges(
                    &indices.clone().map(get_pair).collect::<Vec<_>>(),
                    batch[0] as usize,
                    0,
                );
                indices.clone().enumerate().for_each(|(lane, index)| {
                    flags[index - range.start] = (mask >> lane & 1) as i32
                });
                end = indices.end;
            }
        },
    );
    Ok(vec![flags.freeze()])
}
