//! Launches the kernels that validate and quantize edge weights.

use super::params::{IntegerWeights, QuantizeWeightsParams, allocate_flags, allocate_values};
use crate::base::Result;
use crate::cuda::{count_tiles, kernels, launch};
use crate::execution::{Executor, StreamScope};
use crate::graph::edge_groups::EdgeGroups;
use crate::tensor::{DeviceIndexArray, IndexArrayMut, Tensor};
use crate::transfer::DeviceFloatArray;

kernels!(preprocessing: flag_invalid_weights, find_row_max_weights, sum_normalized_weights, quantize_edge_weights);

/// Returns whether any of the dense `weights` is negative or not finite.
pub fn has_invalid_weight(stream: &StreamScope, weights: &Tensor) -> Result<bool> {
    let edge_count = weights.len();
    let grid_size = stream.get_gpu().limit_grid_size(count_tiles(edge_count));
    let weights = DeviceFloatArray::for_reading(weights, stream)?;
    // SAFETY: the stream retains `weights`, which has `edge_count` elements.
    let invalid_flag = stream.compute_scalar(|invalid_flag| unsafe {
        launch!(stream, flag_invalid_weights[grid_size](weights, edge_count, invalid_flag))
    })?;
    Ok(invalid_flag != 0)
}

pub fn quantize_groups(
    executor: &Executor,
    stream: &StreamScope,
    groups: &EdgeGroups,
    weights: &Tensor,
) -> Result<IntegerWeights> {
    let edge_count = weights.len();
    let values = allocate_values(executor, edge_count)?;
    let group_array_bytes = size_of::<u64>() * groups.count_groups();
    let scratch = stream.allocate_from_pool(2 * group_array_bytes)?;
    // SAFETY: the range is the GPU memory that `scratch` owns.
    unsafe { stream.fill_zeros(scratch.get_address(), 2 * group_array_bytes) }?;
    let params = QuantizeWeightsParams {
        weights: DeviceFloatArray::for_reading(weights, stream)?,
        group_ids: groups.get_edge_group_ids().to_kernel_input(stream)?,
        edge_count,
        group_max_bits: scratch.get_address(),
        group_totals: scratch.get_address() + group_array_bytes,
    };
    let grid_size = stream.get_gpu().limit_grid_size(count_tiles(edge_count));

    // SAFETY: the stream retains the inputs, and each half of `scratch` has a word for every group.
    let zero_flag = stream.compute_scalar(|zero_flag| unsafe {
        launch!(stream, find_row_max_weights[grid_size](params, zero_flag))
    })?;
    // SAFETY: as above.
    unsafe { launch!(stream, sum_normalized_weights[grid_size](params)) }?;
    let positive_flags =
        (zero_flag != 0).then(|| allocate_flags(executor, edge_count)).transpose()?;
    let device_values = values.to_kernel_output();
    let device_flags =
        positive_flags.as_ref().map_or(DeviceIndexArray::NULL, IndexArrayMut::to_kernel_output);
    // SAFETY: as above, and each output that is present has `edge_count + 1` elements.
    let coarse_flag = stream.compute_scalar(|coarse_flag| unsafe {
        launch!(
            stream,
            quantize_edge_weights[grid_size](params, device_values, device_flags, coarse_flag)
        )
    })?;
    Ok(IntegerWeights { values, positive_flags, has_coarse_weights: coarse_flag != 0 })
}
