//! Launches the row sums of the fused layers.

use super::arguments::{DeviceFeatureRows, DevicePaddedCsc, QUAD_LENGTH, WARPS_PER_BLOCK};
use crate::aggregation::layer_params::{RowSumMode, RowSumParams};
use crate::base::{ConstAddress, Result};
use crate::cuda::{Kernel, WARP_SIZE, kernels, launch};
use crate::execution::StreamScope;
use crate::tensor::{DeviceIndexArray, IndexArray, NumericType, Tensor};
use std::ffi::c_void;

kernels!(root_sum: sum_with_root_narrow, sum_with_root_wide, sum_with_root_unaligned, sum_with_root_f64);
kernels!(root_sum: sum_root_gradient_narrow, sum_root_gradient_wide, sum_root_gradient_unaligned, sum_root_gradient_f64);
kernels!(shared_head_sum: sum_shared_heads_narrow, sum_shared_heads_unaligned, sum_shared_heads_f64);
kernels!(shared_head_sum: sum_shared_gradient_narrow, sum_shared_gradient_wide, sum_shared_gradient_unaligned, sum_shared_gradient_f64);

/// The features that a warp covers with one quad in each lane.
const NARROW_SLICE_WIDTH: usize = WARP_SIZE * QUAD_LENGTH;
/// The heads that a warp computes from one read of shared features.
const HEADS_PER_WARP: usize = 4;
/// Several rows amortize a warp's setup and its loads of indices.
const MAX_ROWS_PER_WARP: usize = 4;
/// A warp gets several rows only if the grid still fills the GPU about this many times.
const MIN_WAVE_COUNT: usize = 2;

#[repr(C)]
struct DeviceRowSumParams {
    csc: DevicePaddedCsc,
    input: DeviceFeatureRows,
    output: DeviceFeatureRows,
    activations: DeviceFeatureRows,
    width: usize,
    output_width: usize,
    mode: RowSumMode,
    is_mean: u64,
    applies_relu: u64,
    has_ones_column: u64,
    forward_indptr: DeviceIndexArray,
    forward_positions: DeviceIndexArray,
    weights: ConstAddress<c_void>,
    head_count: usize,
    /// At most 4, so that a block has at most one row for each lane.
    rows_per_warp: usize,
}

/// Returns the kernel, and the features that each of its warps covers.
fn select_kernel(params: &RowSumParams, is_vectorized: bool) -> (&'static Kernel, usize) {
    let (narrow, wide, unaligned, float64) = match params.mode {
        RowSumMode::WithRoot => (
            &sum_with_root_narrow,
            Some(&sum_with_root_wide),
            &sum_with_root_unaligned,
            &sum_with_root_f64,
        ),
        RowSumMode::WithRootGradient => (
            &sum_root_gradient_narrow,
            Some(&sum_root_gradient_wide),
            &sum_root_gradient_unaligned,
            &sum_root_gradient_f64,
        ),
        RowSumMode::SharedHeads => {
            (&sum_shared_heads_narrow, None, &sum_shared_heads_unaligned, &sum_shared_heads_f64)
        }
        RowSumMode::SharedHeadsGradient => (
            &sum_shared_gradient_narrow,
            Some(&sum_shared_gradient_wide),
            &sum_shared_gradient_unaligned,
            &sum_shared_gradient_f64,
        ),
    };
    match wide {
        _ if params.input.array.get_float_type() == NumericType::Float64 => {
            (float64, NARROW_SLICE_WIDTH)
        }
        _ if !is_vectorized => (unaligned, NARROW_SLICE_WIDTH),
        Some(wide) if params.width > NARROW_SLICE_WIDTH => (wide, 2 * NARROW_SLICE_WIDTH),
        _ => (narrow, NARROW_SLICE_WIDTH),
    }
}

pub fn sum_rows(stream: &StreamScope, params: &RowSumParams, output: &Tensor) -> Result {
    let RowSumParams { csc, width, mode, .. } = *params;
    let (row_count, head_count) = (csc.count_nodes(), params.count_heads());
    let is_shared = mode == RowSumMode::SharedHeads;
    let input = DeviceFeatureRows::for_reading(stream, params.input, width)?;
    let activations =
        DeviceFeatureRows::for_reading(stream, params.activations.unwrap_or(params.input), width)?;
    let (output_width, output) =
        (output.len() / row_count, DeviceFeatureRows::for_writing(stream, output, width)?);
    let is_vectorized = [&input, &activations, &output].iter().all(|rows| rows.is_vectorized != 0);
    let (kernel, slice_width) = select_kernel(params, is_vectorized);
    let head_group_count = if is_shared { head_count.div_ceil(HEADS_PER_WARP) } else { 1 };
    let warps_per_row = width.div_ceil(slice_width) * head_group_count;
    // Registers limit these kernels to about half of the blocks that a multiprocessor can hold.
    let warps_per_wave = stream.get_gpu().limit_grid_size(usize::MAX) / 2 * WARPS_PER_BLOCK;
    let rows_per_warp =
        (row_count * warps_per_row / (MIN_WAVE_COUNT * warps_per_wave)).clamp(1, MAX_ROWS_PER_WARP);
    let grid = row_count.div_ceil(rows_per_warp * WARPS_PER_BLOCK) * warps_per_row;
    let device_params = DeviceRowSumParams {
        csc: DevicePaddedCsc::new(stream, csc, params.count_columns())?,
        input,
        output,
        activations,
        width,
        output_width,
        mode,
        is_mean: params.root.is_mean.into(),
        applies_relu: params.root.applies_relu.into(),
        has_ones_column: params.root.has_ones_column.into(),
        forward_indptr: IndexArray::to_optional_kernel_input(params.forward_indptr, stream)?,
        forward_positions: IndexArray::to_optional_kernel_input(csc.edge_ids.as_ref(), stream)?,
        weights: params.weights.map_or(Ok(0), |weights| weights.retain_for_read(stream))?,
        head_count,
        rows_per_warp,
    };
    // SAFETY: the stream retains the arrays, which have the shapes that `RowSumMode` specifies. The
    // kernel clamps the offsets and IDs that it reads, except for a transpose's `edge_ids`.
    unsafe { launch!(stream, kernel[grid](device_params)) }
}
