//! Launches the kernel that builds the hash chains of an `EdgeIdIndex`.

use super::params::{DeviceEdgeIdIndex, HashChains};
use crate::base::Result;
use crate::cuda::{count_tiles, kernels, launch};
use crate::execution::StreamScope;
use crate::tensor::{IndexArray, IndexArrayMut};

kernels!(exclusion: build_edge_id_chains);

/// Fills `heads` and `next`, which are new GPU arrays with an element for each edge. `next` may be
/// `None` only if `edge_ids` is a permutation of its positions.
pub fn build_chains(
    stream: &StreamScope,
    edge_ids: IndexArray,
    heads: IndexArrayMut,
    next: Option<IndexArrayMut>,
) -> Result<HashChains> {
    let edge_count = edge_ids.len();
    // SAFETY: the range is all of `heads`.
    unsafe { stream.fill_zeros(heads.address, heads.get_size_bytes()) }?;
    let chains =
        HashChains { edge_ids, heads: heads.freeze(), next: next.map(IndexArrayMut::freeze) };
    let index = DeviceEdgeIdIndex::new(stream, Some(&chains), edge_count)?;
    let grid_size = stream.get_gpu().limit_grid_size(count_tiles(edge_count));
    // SAFETY: the stream retains the arrays, and each has `edge_count` elements.
    unsafe { launch!(stream, build_edge_id_chains[grid_size](index)) }?;
    Ok(chains)
}
