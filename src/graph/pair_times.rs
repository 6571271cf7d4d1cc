//! Finds whether pairs of nodes have edges before and after each pair's time cutoff.

use super::csc_rows::get_row_range;
use super::schema::PairOrientation;
use super::shard::{OwnerRequest, RequestKind};
use super::storage::{Graph, Shard};
use crate::base::{Device, Result};
use crate::execution::Executor;
use crate::memory::{ScratchArray, reserve_items};
use crate::parallel::{Chunks, DisjointSlice};
use crate::sharding::Message;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use crate::transfer;
use bytemuck::{Pod, Zeroable};

const QUERIES_PER_TASK: usize = 4096;

/// Pairs of global node IDs, each with a time cutoff. The arrays are on the host.
pub struct TimedPairs {
    pub sources: IndexArray,
    pub destinations: IndexArray,
    pub cutoffs: IndexArray,
    /// If set, an edge is visible only if it precedes the cutoff by less than this.
    pub window: Option<i64>,
}

/// Each field is 0 or 1.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PairTimeFlags {
    /// The pair has an edge that a sample with the pair's cutoff and window can contain.
    pub has_visible_edge: u8,
    /// The pair has an edge at or after its cutoff.
    pub has_later_edge: u8,
}

/// A search for the edges from `source` within one edge group. The derived order makes the queries
/// of a group adjacent, and sorts them by source.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
struct EdgeQuery {
    group: u32,
    source: u32,
    pair_index: u32,
}

/// An edge that a query matched. The derived order sorts by source, and then by time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TimedEdge {
    source: u32,
    time: i64,
}

impl TimedPairs {
    fn get_endpoints(&self, is_reversed: bool) -> [&IndexArray; 2] {
        if is_reversed {
            [&self.destinations, &self.sources]
        } else {
            [&self.sources, &self.destinations]
        }
    }
}

/// `Graph::flag_pair_times` on the owners of a sharded graph's rows.
fn request_pair_times(
    shard: &Shard,
    pairs: &TimedPairs,
    orientations: impl Iterator<Item = PairOrientation>,
) -> Result<ScratchArray<PairTimeFlags>> {
    let mut flags = ScratchArray::<PairTimeFlags>::zeroed(pairs.cutoffs.len())?;
    for PairOrientation { relation, is_reversed } in orientations {
        let [sources, destinations] = pairs.get_endpoints(is_reversed);
        let settings = [IndexArray::from_slice(&[relation as i64, pairs.window.unwrap_or(0)])?];
        let responses = shard.call_owners(
            RequestKind::FlagPairTimes,
            destinations,
            &[sources, &pairs.cutoffs],
            &settings,
        )?;
        for (flags, bits) in flags.iter_mut().zip(&*responses.collect_flags()?) {
            flags.has_visible_edge |= bits & 1;
            flags.has_later_edge |= bits >> 1;
        }
    }
    Ok(flags)
}

impl Graph {
    /// Computes each pair's flags over its edges in all of `orientations`, whose relations must
    /// have edge times. It scans each queried edge group once for each orientation. `executor` runs
    /// on the graph's device, and the search runs on the CPU.
    pub fn flag_pair_times(
        &self,
        executor: &Executor,
        pairs: &TimedPairs,
        orientations: impl Iterator<Item = PairOrientation>,
    ) -> Result<ScratchArray<PairTimeFlags>> {
        match &self.shard {
            Some(shard) => request_pair_times(shard, pairs, orientations),
            None => self.search_pair_times(executor, pairs, orientations),
        }
    }

    /// Answers a request of `request_pair_times`. This graph holds a shard's rows.
    pub fn serve_pair_times(&self, request: &OwnerRequest) -> Result<Message> {
        let ([sources, cutoffs, settings], cpu) = (request.get_arrays()?, &Executor::for_cpu());
        let pairs = TimedPairs {
            sources: sources.clone(),
            destinations: request.rows.clone(),
            cutoffs: cutoffs.clone(),
            window: Some(settings.get_value(1)).filter(|&window| window > 0),
        };
        let orientation =
            PairOrientation { relation: settings.get_value(0) as usize, is_reversed: false };
        let flags = self.search_pair_times(cpu, &pairs, [orientation].into_iter())?;
        let mut bits = IndexArrayMut::new(cpu, IndexType::Int32, flags.len())?;
        for (bits, flags) in bits.as_typed_mut::<i32>().iter_mut().zip(&*flags) {
            *bits = (flags.has_later_edge << 1 | flags.has_visible_edge).into();
        }
        Ok(vec![bits.freeze()])
    }

    fn search_pair_times(
        &self,
        executor: &Executor,
        pairs: &TimedPairs,
        orientations: impl Iterator<Item = PairOrientation>,
    ) -> Result<ScratchArray<PairTimeFlags>> {
        let move_to_host =
            |array: &IndexArray| transfer::move_to_device(executor, array, Device::Cpu);
        let csc = self.csc.without_edge_ids().map_arrays(move_to_host)?;
        let attributes = self.edge_attributes.map_arrays(move_to_host)?;
        let times = attributes.times.as_ref().expect("the graph has times");
        let group_offsets = attributes.get_group_offsets(&csc);
        let mut flags = ScratchArray::<PairTimeFlags>::zeroed(pairs.cutoffs.len())?;
        let shared_flags = DisjointSlice::new(&mut flags);

        // `queries` all have the same group, and `edges` is a reusable buffer.
        let answer_queries = |queries: &[EdgeQuery], edges: &mut Vec<TimedEdge>| -> Result {
            edges.clear();
            for position in get_row_range(group_offsets, queries[0].group as usize) {
                let source = csc.indices.get_value(position) as u32;
                if queries.binary_search_by_key(&source, |query| query.source).is_ok() {
                    reserve_items(edges, 1)?;
                    edges.push(TimedEdge { source, time: times.get_value(position) });
                }
            }
            edges.sort_unstable();
            for &EdgeQuery { source, pair_index, .. } in queries {
                let cutoff = pairs.cutoffs.get_value(pair_index as usize);
                let boundary = TimedEdge { source, time: cutoff };
                let (earlier, later) =
                    edges.split_at(edges.partition_point(|&edge| edge < boundary));
                let is_visible = |edge: &TimedEdge| {
                    let age = cutoff.abs_diff(edge.time);
                    edge.source == source && pairs.window.is_none_or(|window| age < window as u64)
                };
                // SAFETY: each orientation has one query for each pair, and they run in turn.
                let pair_flags = unsafe { shared_flags.get_mut(pair_index as usize) };
                pair_flags.has_visible_edge |= u8::from(earlier.last().is_some_and(is_visible));
                pair_flags.has_later_edge |=
                    u8::from(later.first().is_some_and(|edge| edge.source == source));
            }
            Ok(())
        };

        let mut queries = ScratchArray::<EdgeQuery>::new(pairs.cutoffs.len())?;
        for PairOrientation { relation, is_reversed } in orientations {
            let [sources, destinations] = pairs.get_endpoints(is_reversed);
            for (pair_index, query) in queries.iter_mut().enumerate() {
                let destination = destinations.get_value(pair_index) as usize;
                let group = match &attributes.segments {
                    Some(segments) => segments.find_segment(destination, relation),
                    None => destination,
                };
                *query = EdgeQuery {
                    group: group as u32,
                    source: sources.get_value(pair_index) as u32,
                    pair_index: pair_index as u32,
                };
            }
            queries.sort_unstable();
            // A task processes the groups whose first query lies in its range.
            let find_next_group_start = |index: usize| match index.checked_sub(1) {
                Some(previous) => {
                    queries.partition_point(|query| query.group <= queries[previous].group)
                }
                None => 0,
            };
            let results = Chunks::new(queries.len(), QUERIES_PER_TASK).map(|range| {
                let mut edges = Vec::new();
                queries[find_next_group_start(range.start)..find_next_group_start(range.end)]
                    .chunk_by(|first, second| first.group == second.group)
                    .try_for_each(|group_queries| answer_queries(group_queries, &mut edges))
            });
            results.into_iter().collect::<Result>()?;
        }
        Ok(flags)
    }
}
