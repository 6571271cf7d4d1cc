//! Launches the kernels that combine the endpoints of each edge.

use super::arguments::{DeviceFeatureRows, DevicePaddedCsc, QUAD_LENGTH};
use crate::aggregation::layer_params::{SddmmOp, SddmmParams};
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, WARP_SIZE, kernels, launch};
use crate::execution::StreamScope;
use crate::tensor::{NumericType, Tensor};

kernels!(sddmm: compute_dot_products, compute_shared_dot_products, compute_dot_products_f64, combine_elements, combine_elements_f64);

/// The features of a dot product that one thread loads at once.
const DOT_FEATURES_PER_THREAD: usize = 4 * QUAD_LENGTH;

#[repr(C)]
struct DeviceSddmmParams {
    csc: DevicePaddedCsc,
    sources: DeviceFeatureRows,
    destinations: DeviceFeatureRows,
    output: DeviceFeatureRows,
    operation: SddmmOp,
    head_count: usize,
    head_width: usize,
    /// In features; 0 if the heads share the source's features.
    source_head_stride: usize,
    /// For DOT: the lanes that share one head of one edge, a power of two.
    group_size: usize,
}

pub fn combine_endpoints(stream: &StreamScope, params: &SddmmParams, output: &Tensor) -> Result {
    let SddmmParams { csc, sources, destinations, operation, head_count } = *params;
    let head_width = params.get_head_width();
    let device_params = DeviceSddmmParams {
        csc: DevicePaddedCsc::new(stream, csc, sources.count_sources())?,
        sources: DeviceFeatureRows::for_reading(stream, sources, head_width)?,
        destinations: DeviceFeatureRows::for_reading(stream, destinations, head_width)?,
        output: DeviceFeatureRows::for_writing(stream, output, head_width)?,
        operation,
        head_count,
        head_width,
        source_head_stride: params.get_source_head_stride(),
        group_size: head_width.div_ceil(DOT_FEATURES_PER_THREAD).next_power_of_two().min(WARP_SIZE),
    };
    let is_vectorized =
        device_params.sources.is_vectorized & device_params.destinations.is_vectorized != 0;
    let shares_sources = head_count > 1 && device_params.source_head_stride == 0;
    let kernel = match (operation, sources.array.get_float_type()) {
        (SddmmOp::Dot, NumericType::Float64) => &compute_dot_products_f64,
        (SddmmOp::Dot, _)
            if shares_sources
                && is_vectorized
                && output.get_float_type() == NumericType::Float32 =>
        {
            &compute_shared_dot_products
        }
        (SddmmOp::Dot, _) => &compute_dot_products,
        (_, NumericType::Float64) => &combine_elements_f64,
        _ => &combine_elements,
    };
    let grid = csc.count_edges().div_ceil(BLOCK_SIZE);
    // SAFETY: the stream retains the arrays, and the kernel clamps the offsets and IDs that it
    // reads. `destinations` has a row for each row of `csc`, and `output` one for each edge.
    unsafe { launch!(stream, kernel[grid](device_params)) }
}
