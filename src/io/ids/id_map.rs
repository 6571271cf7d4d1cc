//! `IdMap`: the ID of each node, and the search for the node of an ID.

use super::hash_search;
use super::id_list::{IDS_PER_TASK, IdList, view_integers};
use super::integer_text::parse_integer;
use super::search::{SearchedId, SortedIds};
use crate::base::{Result, ensure, fail};
use crate::execution::Executor;
use crate::parallel::Chunks;
use crate::primitives::IdBound;
use crate::tensor::IndexArray;
use std::cmp::Ordering;
use std::ops::Range;

const PREFETCH_DISTANCE: usize = 16;

/// Node `i` has the ID `ids[i]`. IDs are distinct, and strings are UTF-8.
///
/// A lookup is a binary search, so a stored map is usable as soon as it is mapped. A lookup of many
/// strings builds a temporary hash table instead.
pub struct IdMap {
    ids: IdList,
    /// The nodes in ascending order of their IDs. `None` if `ids` ascends.
    sorted_nodes: Option<IndexArray>,
}

impl IdMap {
    /// Copies `ids`.
    pub fn from_ids(ids: &IdList) -> Result<Self> {
        let ids = ids.take_ids(ids.count_ids(), |index| index)?;
        let sorted_nodes = ids.argsort_ids()?;
        let is_ascending = sorted_nodes.as_typed::<i64>().is_sorted();
        Self::from_parts(ids, (!is_ascending).then_some(sorted_nodes))
    }

    /// Validates the arrays, which must not change afterwards.
    pub fn from_parts(ids: IdList, sorted_nodes: Option<IndexArray>) -> Result<Self> {
        let node_count = ids.count_ids();
        if let Some(nodes) = &sorted_nodes {
            let length = nodes.len();
            ensure!(length == node_count, ValueError, "{length} sorted_nodes for {node_count} IDs");
            IdBound::for_nodes("sorted_nodes", length).validate_ids(&Executor::for_cpu(), nodes)?;
        }
        let id_map = Self { ids, sorted_nodes };
        let results = Chunks::new(node_count, IDS_PER_TASK).map(|ranks| match &id_map.ids {
            IdList::Integers(ids) => id_map.validate_order(ranks, view_integers(ids)),
            IdList::Strings(ids) => {
                let get_id = ids.view_strings();
                // The ranks are as many as the nodes, and this order is sequential in memory.
                for node in ranks.clone() {
                    let is_text = get_id(node).is_ascii() || str::from_utf8(get_id(node)).is_ok();
                    ensure!(is_text, ValueError, "ids[{node}] is not UTF-8");
                }
                id_map.validate_order(ranks, get_id)
            }
        });
        results.into_iter().collect::<Result>()?;
        Ok(id_map)
    }

    /// Checks each ID at `ranks` in sorted order against the one before it.
    fn validate_order<Id: SearchedId>(
        &self,
        ranks: Range<usize>,
        get_id: impl Fn(usize) -> Id,
    ) -> Result {
        let get_node = self.view_sorted_nodes();
        for rank in ranks.start.max(1)..ranks.end {
            let later_rank = (rank + PREFETCH_DISTANCE).min(ranks.end - 1);
            get_id(get_node(later_rank)).prefetch_contents();
            let node = get_node(rank);
            match get_id(node).cmp(&get_id(get_node(rank - 1))) {
                Ordering::Equal => {
                    fail!(
                        ValueError,
                        "ids has {} twice; IDs are distinct",
                        self.ids.format_id(node)
                    )
                }
                Ordering::Less => fail!(ValueError, "ids[{node}] is out of order"),
                Ordering::Greater => {}
            }
        }
        Ok(())
    }

    pub fn get_ids(&self) -> &IdList {
        &self.ids
    }

    pub fn get_sorted_nodes(&self) -> Option<&IndexArray> {
        self.sorted_nodes.as_ref()
    }

    /// Returns the function from a rank in the order of the IDs to its node.
    fn view_sorted_nodes(&self) -> impl Fn(usize) -> usize + Sync {
        let get_node = self.sorted_nodes.as_ref().map(view_integers);
        move |rank| get_node.as_ref().map_or(rank, |get_node| get_node(rank) as usize)
    }

    /// Returns the node of each of `queries` as int64, or -1. An integer and its decimal text are
    /// the same ID.
    pub fn find_nodes(&self, queries: &IdList) -> Result<IndexArray> {
        let (id_count, get_node) = (self.ids.count_ids(), self.view_sorted_nodes());
        let query_count = queries.count_ids();
        match &self.ids {
            IdList::Integers(ids) => {
                let ids = SortedIds { id_count, get_node, get_id: view_integers(ids) };
                match queries {
                    IdList::Integers(queries) => {
                        let get_query = view_integers(queries);
                        ids.find_nodes(query_count, |index| Some(get_query(index)))
                    }
                    IdList::Strings(queries) => {
                        let get_query = queries.view_strings();
                        ids.find_nodes(query_count, |index| parse_integer(get_query(index)))
                    }
                }
            }
            IdList::Strings(ids) => {
                let queries = queries.to_strings()?;
                if hash_search::should_hash_ids(id_count, query_count) {
                    return hash_search::find_nodes(ids, &queries);
                }
                let get_query = queries.view_strings();
                SortedIds { id_count, get_node, get_id: ids.view_strings() }
                    .find_nodes(query_count, |index| Some(get_query(index)))
            }
        }
    }
}
