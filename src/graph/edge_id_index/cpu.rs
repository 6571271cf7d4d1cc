//! Builds the hash chains of an `EdgeIdIndex` on the CPU.

use super::params::{HashChains, get_bucket};
use crate::memory::prefetch;
use crate::parallel::{Chunks, DisjointSlice};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, with_ids};
use std::mem;

const EDGES_PER_TASK: usize = 1 << 18;
/// In edges.
const PREFETCH_DISTANCE: usize = 32;

/// Fills `heads` and `next`, which have an element for each edge. `next` may be `None` only if
/// `edge_ids` is a permutation of its positions.
pub fn build_chains(
    edge_ids: IndexArray,
    mut heads: IndexArrayMut,
    mut next: Option<IndexArrayMut>,
) -> HashChains {
    with_ids!(edge_ids.as_slice(), |edge_ids| {
        with_ids!(heads.as_slice_mut(), |heads| match &mut next {
            Some(next) => insert_edges(edge_ids, heads, next.as_typed_mut()),
            None => invert_permutation(edge_ids, heads),
        })
    });
    HashChains { edge_ids, heads: heads.freeze(), next: next.map(IndexArrayMut::freeze) }
}

/// Prepends each position to the chain of its ID's bucket.
fn insert_edges<Id: IndexElement, Link: IndexElement>(
    edge_ids: &[Id],
    heads: &mut [Link],
    next: &mut [Link],
) {
    let edge_count = edge_ids.len();
    heads.fill(Link::from_usize(0));
    for (position, (id, next_link)) in edge_ids.iter().zip(next).enumerate() {
        let upcoming_id = edge_ids[(position + PREFETCH_DISTANCE).min(edge_count - 1)];
        prefetch(&heads[get_bucket(upcoming_id.to_i64(), edge_count)]);
        let head = &mut heads[get_bucket(id.to_i64(), edge_count)];
        *next_link = mem::replace(head, Link::from_usize(position + 1));
    }
}

/// Sets `heads[edge_ids[position]]` to the link to `position`, in parallel.
fn invert_permutation<Id: IndexElement, Link: IndexElement>(edge_ids: &[Id], heads: &mut [Link]) {
    let edge_count = edge_ids.len();
    let heads = DisjointSlice::new(heads);
    Chunks::new(edge_count, EDGES_PER_TASK).for_each(|positions| {
        for position in positions {
            let upcoming_id = edge_ids[(position + PREFETCH_DISTANCE).min(edge_count - 1)];
            prefetch(heads.as_ptr().wrapping_add(upcoming_id.to_usize()));
            // SAFETY: `edge_ids` is a permutation, so each position has a different bucket.
            let head = unsafe { heads.get_mut(edge_ids[position].to_usize()) };
            *head = Link::from_usize(position + 1);
        }
    });
}
