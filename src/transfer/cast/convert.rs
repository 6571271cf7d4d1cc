//! Validates a conversion to floats, and dispatches it to a back end.

use super::{cpu, cuda};
use crate::base::{Result, fail};
use crate::execution::{Backend, Executor};
use crate::tensor::{DType, GF_BOOLEAN, GF_SIGNED, GF_UNSIGNED, NumericType, Tensor, TensorView};
use crate::transfer::copy::{copy_dense, move_ids_to_device, move_to_device};
use crate::transfer::index_conversion::to_index_array;

/// Returns `tensor` as dense, aligned floats of `float_type` on the executor's device, copying it
/// only if necessary. `name` is the argument's name in error messages.
pub fn to_floats(
    executor: &Executor,
    name: &str,
    tensor: &Tensor,
    float_type: NumericType,
) -> Result<Tensor> {
    let input = if NumericType::from_float_dtype(tensor.dtype).is_none() {
        cast_integers_to_float64(executor, name, tensor)?
    } else if tensor.is_aligned() {
        tensor.clone()
    } else {
        copy_dense(executor, tensor)?
    };
    let input = move_to_device(executor, &input, executor.get_device())?;
    if input.get_float_type() == float_type {
        return Ok(input);
    }
    let output = Tensor::empty(executor, float_type.to_dtype(), &tensor.shape)?;
    cast_floats_into(executor, &input, &output)?;
    Ok(output)
}

/// Also accepts booleans. The result is on the executor's device.
fn cast_integers_to_float64(executor: &Executor, name: &str, tensor: &Tensor) -> Result<Tensor> {
    let dtype = match tensor.dtype {
        DType { code: GF_BOOLEAN, .. } => DType { code: GF_UNSIGNED, ..tensor.dtype },
        DType { code: GF_SIGNED | GF_UNSIGNED, .. } => tensor.dtype,
        dtype => fail!(TypeError, "{name} has dtype {dtype}; it must hold real numbers"),
    };
    let integer_view = TensorView { dtype, ..TensorView::clone(tensor) }.into();
    let integers = to_index_array(executor, name, &integer_view)?;
    let integers = move_ids_to_device(executor, &integers, executor.get_device())?;
    let output = Tensor::empty(executor, NumericType::Float64.to_dtype(), &tensor.shape)?;
    match executor.get_backend() {
        // SAFETY: `output` is new, so nothing else refers to its elements.
        Backend::Cpu => cpu::cast_integers(&integers, unsafe { output.as_elements_mut() }),
        Backend::Cuda(stream) => cuda::launch_integer_cast(stream, &integers, &output)?,
    }
    Ok(output)
}

/// Converts each element of `input` to the dtype of `output`. Both hold the same number of floats,
/// are dense and aligned on the executor's device, and do not overlap.
pub fn cast_floats_into(executor: &Executor, input: &Tensor, output: &Tensor) -> Result {
    assert_eq!(input.len(), output.len());
    match executor.get_backend() {
        Backend::Cpu => cpu::cast_floats(input, output),
        Backend::Cuda(stream) => cuda::launch_float_cast(stream, input, output)?,
    }
    Ok(())
}
