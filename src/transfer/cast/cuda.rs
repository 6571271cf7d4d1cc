//! Launches the kernels that convert to floats.

use super::params::DeviceFloatArray;
use crate::base::Result;
use crate::cuda::{count_tiles, kernels, launch};
use crate::execution::StreamScope;
use crate::tensor::{IndexArray, Tensor};

kernels!(arithmetic: cast_floats, cast_integers);

/// `output` is a dense float64 array with as many elements as `input`.
pub fn launch_integer_cast(stream: &StreamScope, input: &IndexArray, output: &Tensor) -> Result {
    let count = input.len();
    let grid_size = stream.get_gpu().limit_grid_size(count_tiles(count));
    let input = input.to_kernel_input(stream)?;
    let output = output.retain_for_write(stream)?;
    // SAFETY: the stream retains both arrays, and each has `count` elements.
    unsafe { launch!(stream, cast_integers[grid_size](input, count, output)) }
}

/// The tensors are as `cast_floats_into` requires.
pub fn launch_float_cast(stream: &StreamScope, input: &Tensor, output: &Tensor) -> Result {
    let count = input.len();
    let grid_size = stream.get_gpu().limit_grid_size(count_tiles(count));
    let input = DeviceFloatArray::for_reading(input, stream)?;
    let output = DeviceFloatArray::for_writing(output, stream)?;
    // SAFETY: the stream retains both arrays, and each has `count` elements.
    unsafe { launch!(stream, cast_floats[grid_size](input, count, output)) }
}
