//! The hash table of an `EdgeIdIndex`, which has the same layout on the CPU and on a GPU.
//!
//! It uses separate chaining, with one bucket for each edge. A link is a CSC position plus 1, and
//! the link 0 ends a chain.

use crate::base::Result;
use crate::base::random::hash_to_slot;
use crate::execution::StreamScope;
use crate::tensor::{DeviceIndexArray, IndexArray};

pub struct HashChains {
    /// The key at each position.
    pub edge_ids: IndexArray,
    /// The first link of each bucket.
    pub heads: IndexArray,
    /// The link that follows each position. `None` if the IDs are a permutation of the positions,
    /// so that each chain has one element.
    pub next: Option<IndexArray>,
}

/// An ID in `0..edge_count` is its own bucket; any other ID is hashed.
pub fn get_bucket(id: i64, edge_count: usize) -> usize {
    if (id as usize) < edge_count {
        id as usize
    } else {
        ((hash_to_slot(id as u64, 0) as u128 * edge_count as u128) >> 64) as usize
    }
}

/// `HashChains` for kernels. All arrays are absent if each edge's ID is its position.
///
/// A chained hash table from edge IDs to positions. A link is a position plus one, and 0 ends a
/// chain.
#[repr(C)]
pub struct DeviceEdgeIdIndex {
    /// Absent if an edge's ID is its position.
    edge_ids: DeviceIndexArray,
    /// The first link of each bucket.
    heads: DeviceIndexArray,
    /// The link after each position; absent if no chain has two links.
    next: DeviceIndexArray,
    /// Also the number of buckets.
    edge_count: usize,
}

impl DeviceEdgeIdIndex {
    /// Retains the arrays of `chains` on `stream`.
    pub fn new(
        stream: &StreamScope,
        chains: Option<&HashChains>,
        edge_count: usize,
    ) -> Result<Self> {
        let retain_array = |array| IndexArray::to_optional_kernel_input(array, stream);
        Ok(Self {
            edge_ids: retain_array(chains.map(|chains| &chains.edge_ids))?,
            heads: retain_array(chains.map(|chains| &chains.heads))?,
            next: retain_array(chains.and_then(|chains| chains.next.as_ref()))?,
            edge_count,
        })
    }
}
