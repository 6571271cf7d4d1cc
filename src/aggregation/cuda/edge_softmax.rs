//! Launches the edge softmax, and the insertion of self-loops.

use super::arguments::{DevicePaddedCsc, WARPS_PER_BLOCK};
use crate::aggregation::layer_params::SoftmaxParams;
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, WARP_SIZE, kernels, launch};
use crate::execution::StreamScope;
use crate::graph::Csc;
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut, NumericType, Tensor};
use crate::transfer::DeviceFloatArray;

kernels!(edge_softmax: normalize_edges_f32, normalize_edges_f64, copy_with_self_loops);

/// A warp gets about this many scores, so that long rows are spread over many warps.
const SCORES_PER_WARP: usize = 1024;

/// The arrays have shape `[edge_capacity, head_count]`, and an absent one is null.
#[repr(C)]
struct DeviceSoftmaxParams {
    csc: DevicePaddedCsc,
    head_count: usize,
    scores: DeviceFloatArray,
    weights: DeviceFloatArray,
    weights_grad: DeviceFloatArray,
    scores_grad: DeviceFloatArray,
    negative_slope: f64,
    has_appended_self_loops: u64,
    dropout_seed: DeviceIndexArray,
    dropout_threshold: u64,
    dropout_scale: f64,
}

pub fn normalize_edges(stream: &StreamScope, params: &SoftmaxParams) -> Result {
    let SoftmaxParams { csc, scores, weights, gradients, dropout, .. } = *params;
    let absent = DeviceFloatArray { address: 0, dtype: scores.get_float_type() };
    let to_input = |array: Option<&Tensor>| {
        array.map_or(Ok(absent), |array| DeviceFloatArray::for_reading(array, stream))
    };
    let to_output = |array: Option<&Tensor>| {
        array.map_or(Ok(absent), |array| DeviceFloatArray::for_writing(array, stream))
    };
    let device_params = DeviceSoftmaxParams {
        // A column is only compared with its row, so it needs no bound.
        csc: DevicePaddedCsc::new(stream, csc, u32::MAX as usize)?,
        head_count: params.count_heads(),
        scores: to_input(Some(scores))?,
        weights: to_output(weights)?,
        weights_grad: to_input(gradients.map(|gradients| gradients.weights))?,
        scores_grad: to_output(gradients.map(|gradients| gradients.scores))?,
        negative_slope: params.negative_slope,
        has_appended_self_loops: params.has_appended_self_loops.into(),
        dropout_seed: IndexArray::to_optional_kernel_input(
            dropout.map(|dropout| &dropout.seed),
            stream,
        )?,
        dropout_threshold: dropout.map_or(0, |dropout| dropout.threshold),
        dropout_scale: dropout.map_or(1.0, |dropout| dropout.scale),
    };
    let is_f64 = scores.get_float_type() == NumericType::Float64;
    let kernel = if is_f64 { &normalize_edges_f64 } else { &normalize_edges_f32 };
    let items_per_warp =
        (SCORES_PER_WARP * csc.count_nodes() / csc.count_edges()).clamp(1, WARP_SIZE);
    let grid =
        (csc.count_nodes() * params.count_heads()).div_ceil(items_per_warp * WARPS_PER_BLOCK);
    // SAFETY: the stream retains the arrays, which have a row for each entry of `csc.indices`, and
    // the kernel clamps the offsets.
    unsafe { launch!(stream, kernel[grid](device_params, items_per_warp)) }
}

/// Fills `indptr` and `indices`, which has one more entry than `csc` for each row.
pub fn append_self_loops(
    stream: &StreamScope,
    csc: &Csc,
    column_count: usize,
    indptr: &IndexArrayMut,
    indices: &IndexArrayMut,
) -> Result {
    let grid = stream.get_gpu().limit_grid_size(indices.len().div_ceil(BLOCK_SIZE));
    let csc = DevicePaddedCsc::new(stream, csc, column_count)?;
    let (indptr, indices) = (indptr.to_kernel_output(), indices.to_kernel_output());
    // SAFETY: the stream retains the arrays. Each written position is a clamped offset plus a row.
    unsafe { launch!(stream, copy_with_self_loops[grid](csc, indptr, indices)) }
}
