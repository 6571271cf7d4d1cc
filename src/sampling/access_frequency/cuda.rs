//! Computes and orders the keys on a GPU.

use super::params::{BATCH_ACCESS_WEIGHT, MAX_KEY};
use crate::base::Result;
use crate::cuda::{count_tiles, kernels, launch};
use crate::execution::{Executor, StreamScope};
use crate::primitives;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};

kernels!(access_frequency: initialize_access_keys, record_node_accesses);

pub fn initialize_keys(
    stream: &StreamScope,
    out_degrees: &IndexArray,
    keys: &IndexArrayMut,
) -> Result {
    let grid_size = stream.get_gpu().limit_grid_size(count_tiles(keys.len()));
    let (out_degrees, max_degree) = (out_degrees.to_kernel_input(stream)?, BATCH_ACCESS_WEIGHT - 1);
    // SAFETY: the stream retains both arrays, which have the same length.
    unsafe {
        launch!(
            stream,
            initialize_access_keys[grid_size](
                out_degrees,
                keys.len(),
                max_degree,
                MAX_KEY,
                keys.address
            )
        )
    }
}

/// `nodes` are distinct, and in range for `keys`.
pub fn record_accesses(stream: &StreamScope, nodes: &IndexArray, keys: &IndexArrayMut) -> Result {
    let (node_count, nodes) = (nodes.len(), nodes.to_kernel_input(stream)?);
    let grid_size = stream.get_gpu().limit_grid_size(count_tiles(node_count));
    // SAFETY: the stream retains both arrays, and the nodes index `keys`.
    unsafe {
        launch!(
            stream,
            record_node_accesses[grid_size](nodes, node_count, BATCH_ACCESS_WEIGHT, keys.address)
        )
    }
}

/// Returns the `count` nodes with the lowest keys, in the order of a stable sort.
pub fn select_lowest_keys(
    executor: &Executor,
    keys: &IndexArray,
    count: usize,
) -> Result<IndexArray> {
    let key_bits = primitives::get_significant_bits(MAX_KEY + 1);
    let sorted =
        primitives::sort_keys(executor, keys, key_bits, IndexType::for_max_value(keys.len()))?;
    Ok(sorted.permutation.slice_prefix(count))
}
