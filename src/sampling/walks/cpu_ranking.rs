//! Ranks each seed's visited nodes on the CPU.

use super::params::VisitRanking;
use crate::base::Result;
use crate::memory::ScratchArray;
use crate::parallel::{Chunks, DisjointSlice};
use crate::tensor::{IndexArray, IndexElement, with_ids};

const VISITS_PER_TASK: usize = 2048;

/// Replaces `words`, which are one seed's visited nodes, by a key for each distinct node, and returns
/// their count. A key is `!visit_count << 32 | node`, and the first `rank_count` are sorted.
fn rank_nodes(words: &mut [u64], rank_count: usize) -> usize {
    words.sort_unstable();
    let (mut key_count, mut run_start) = (0, 0);
    for index in 1..=words.len() {
        let node = words[index - 1];
        let ends_run = words.get(index) != Some(&node);
        // The write is at most at `index - 1`, which is not read again.
        words[key_count] = u64::from(!((index - run_start) as u32)) << 32 | node;
        key_count += usize::from(ends_run);
        run_start = if ends_run { index } else { run_start };
    }
    let keys = &mut words[..key_count];
    if rank_count < key_count {
        keys.select_nth_unstable(rank_count);
    }
    keys[..rank_count.min(key_count)].sort_unstable();
    key_count
}

pub fn rank_visits(visits: &IndexArray, ranking: &mut VisitRanking) -> Result {
    let (visit_count, column_count) = (ranking.visits_per_seed, ranking.column_count);
    let tasks = Chunks::new(visits.len() / visit_count, VISITS_PER_TASK / visit_count);
    let visit_counts = DisjointSlice::new(ranking.visit_counts.as_typed_mut::<i32>());
    with_ids!(visits.as_slice(), |visits| with_ids!(ranking.nodes.as_slice_mut(), |nodes| {
        let nodes = DisjointSlice::new(nodes);
        let results = tasks.map(|seeds| {
            let mut words = ScratchArray::<u64>::new(visit_count)?;
            for seed in seeds {
                let (visits, mut length) = (&visits[seed * visit_count..][..visit_count], 0);
                for node in visits.iter().map(|node| node.to_i64()) {
                    words[length] = node as u64;
                    length += usize::from(node >= 0);
                }
                let key_count = rank_nodes(&mut words[..length], column_count);
                let columns = seed * column_count..(seed + 1) * column_count;
                // SAFETY: each seed has its own columns, and belongs to one task.
                let (nodes, counts) = unsafe {
                    (nodes.get_range_mut(columns.clone()), visit_counts.get_range_mut(columns))
                };
                write_ranking(&words[..key_count], nodes, counts);
            }
            Ok(())
        });
        results.into_iter().collect()
    }))
}

/// Unpacks the first of `keys` from `rank_nodes`, and pads the outputs.
fn write_ranking<T: IndexElement>(keys: &[u64], nodes: &mut [T], counts: &mut [i32]) {
    for (column, (node, count)) in nodes.iter_mut().zip(counts).enumerate() {
        *node = T::from_usize(keys.get(column).map_or(usize::MAX, |&key| key as u32 as usize));
        *count = keys.get(column).map_or(0, |&key| !(key >> 32) as i32);
    }
}
