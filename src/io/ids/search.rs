//! The binary search for the nodes of many IDs.

use super::id_list::IDS_PER_TASK;
use crate::base::Result;
use crate::execution::Executor;
use crate::memory::prefetch;
use crate::parallel::Chunks;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use std::hint::select_unpredictable;

/// The result for an ID that no node has.
pub const UNKNOWN_NODE: i64 = -1;
/// The searches that advance in lockstep, so that their cache misses overlap.
const GROUP_SIZE: usize = 32;

pub trait SearchedId: Ord + Copy + Default {
    /// Prefetches what a comparison reads.
    fn prefetch_contents(self) {}
}

impl SearchedId for i64 {}

impl SearchedId for &[u8] {
    fn prefetch_contents(self) {
        prefetch(self.as_ptr());
    }
}

pub struct SortedIds<GetNode, GetId> {
    pub id_count: usize,
    /// Maps a rank in the order of the IDs to its node.
    pub get_node: GetNode,
    /// Maps a node to its ID.
    pub get_id: GetId,
}

impl<Id, GetNode, GetId> SortedIds<GetNode, GetId>
where
    Id: SearchedId,
    GetNode: Fn(usize) -> usize + Sync,
    GetId: Fn(usize) -> Id + Sync,
{
    /// Returns the int64 node of each query. A query of `None` matches no node.
    pub fn find_nodes(
        &self,
        query_count: usize,
        get_query: impl Fn(usize) -> Option<Id> + Sync,
    ) -> Result<IndexArray> {
        let mut nodes = IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, query_count)?;
        Chunks::new(query_count, IDS_PER_TASK).for_each_mut(
            nodes.as_typed_mut(),
            |indices, nodes| {
                let mut queries = [None; GROUP_SIZE];
                for (start, nodes) in indices.step_by(GROUP_SIZE).zip(nodes.chunks_mut(GROUP_SIZE))
                {
                    let queries = &mut queries[..nodes.len()];
                    queries
                        .iter_mut()
                        .zip(start..)
                        .for_each(|(query, index)| *query = get_query(index));
                    self.search_group(queries, nodes);
                }
            },
        );
        Ok(nodes.freeze())
    }

    fn search_group(&self, queries: &[Option<Id>], nodes: &mut [i64]) {
        // A query's ID, if any node has it, is among the `length` ranks from its first rank.
        let (mut first_ranks, mut length) = ([0; GROUP_SIZE], self.id_count);
        let (first_ranks, mut ids) =
            (&mut first_ranks[..queries.len()], [Id::default(); GROUP_SIZE]);
        while length > 1 {
            let half = length / 2;
            // Each dependent load has its own loop, whose iterations are independent.
            for (node, &rank) in nodes.iter_mut().zip(&*first_ranks) {
                *node = (self.get_node)(rank + half) as i64;
            }
            for (id, &node) in ids.iter_mut().zip(&*nodes) {
                *id = (self.get_id)(node as usize);
                id.prefetch_contents();
            }
            for ((rank, id), query) in first_ranks.iter_mut().zip(&ids).zip(queries) {
                *rank += select_unpredictable(*id <= query.unwrap_or_default(), half, 0);
            }
            length -= half;
        }
        for ((node, &rank), &query) in nodes.iter_mut().zip(&*first_ranks).zip(queries) {
            let candidate = (length > 0).then(|| (self.get_node)(rank));
            let found = candidate.filter(|&node| query == Some((self.get_id)(node)));
            *node = found.map_or(UNKNOWN_NODE, |node| node as i64);
        }
    }
}
