//! Launches the kernels that build and query a filter.

use super::hash_set::IdHashSet;
use super::params::Membership;
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, kernels, launch};
use crate::execution::StreamScope;
use crate::tensor::{IndexArray, IndexArrayMut};

kernels!(filter: insert_ids, find_positions);

/// The queries that one thread block of `find_positions` processes. It must match the kernel.
const FILTER_TILE_SIZE: usize = 16 * BLOCK_SIZE;

/// `words` has the length that `IdHashSet::count_required_words` returns for `ids`.
pub fn build_hash_set(
    stream: &StreamScope,
    words: IndexArrayMut,
    ids: &IndexArray,
) -> Result<IdHashSet> {
    // SAFETY: the range is all of `words`, a new GPU array.
    unsafe { stream.fill_zeros(words.address, words.get_size_bytes()) }?;
    let hash_set = IdHashSet::new(words.freeze());
    let grid_size = stream.get_gpu().limit_grid_size(ids.len().div_ceil(BLOCK_SIZE));
    let (device_set, device_ids) = (hash_set.to_kernel_arg(stream)?, ids.to_kernel_input(stream)?);
    // SAFETY: the stream retains both arrays, and the zeroed set has more slots than there are IDs.
    unsafe { launch!(stream, insert_ids[grid_size](device_set, device_ids, ids.len())) }?;
    Ok(hash_set)
}

/// Returns the prefix of `positions` that holds the result. `positions` is as long as `queries`.
pub fn select_positions(
    stream: &StreamScope,
    hash_set: &IdHashSet,
    queries: &IndexArray,
    membership: Membership,
    positions: IndexArrayMut,
) -> Result<IndexArray> {
    let query_count = queries.len();
    let (hash_set, queries) = (hash_set.to_kernel_arg(stream)?, queries.to_kernel_input(stream)?);
    let tile_count = query_count.div_ceil(FILTER_TILE_SIZE).max(1);
    let scan_state = stream.allocate_scan_state(tile_count)?;
    // SAFETY: the stream retains every array, and `positions` has capacity for every query.
    let selected_count = stream.compute_scalar(|selected_count| unsafe {
        launch!(
            stream,
            find_positions[tile_count](
                hash_set,
                queries,
                query_count,
                u64::from(membership == Membership::Included),
                positions.to_kernel_output(),
                scan_state,
                selected_count
            )
        )
    })?;
    stream.release_inputs();
    Ok(positions.slice_prefix(selected_count))
}
