//! Dispatches the validation and the quantization of edge weights.

use super::params::IntegerWeights;
use super::{cpu, cuda};
use crate::base::{Device, Result};
use crate::execution::{Backend, Executor};
use crate::graph::edge_groups::EdgeGroups;
use crate::primitives;
use crate::tensor::{IndexArray, NumericType, Tensor};
use crate::transfer;

pub struct QuantizedWeights {
    /// See `EdgeAttributes::weight_prefix_sums`.
    pub prefix_sums: IndexArray,
    /// See `EdgeAttributes::positive_weight_counts`.
    pub positive_counts: Option<IndexArray>,
    /// Whether rounding may have changed a weight by more than 1/256 of its value.
    pub has_coarse_weights: bool,
}

/// Checks that each weight is finite and not negative, and returns them as a 1-D copy or view:
/// float32 if that represents the dtype exactly, and otherwise float64.
///
/// `weights` is on the executor's device. `name` is the argument's name in error messages.
pub fn validate_and_convert_weights(
    executor: &Executor,
    name: &str,
    weights: &Tensor,
) -> Result<Tensor> {
    let fits_float32 = weights.dtype.bits <= 16 || weights.dtype == NumericType::Float32.to_dtype();
    let float_type = if fits_float32 { NumericType::Float32 } else { NumericType::Float64 };
    let floats =
        transfer::to_floats(executor, name, weights, float_type)?.reshape(&[weights.len() as i64]);
    match executor.get_backend() {
        Backend::Cpu => cpu::validate_weights(name, &floats)?,
        // The CPU finds the first invalid weight and formats the error.
        Backend::Cuda(stream) if cuda::has_invalid_weight(stream, &floats)? => {
            cpu::validate_weights(name, &transfer::move_to_device(executor, &floats, Device::Cpu)?)?
        }
        Backend::Cuda(_) => {}
    }
    Ok(floats)
}

/// Scales each group separately. `weights` comes from `validate_and_convert_weights`, in CSC order,
/// and all arrays are on the executor's device. Both back ends give identical results.
pub fn quantize_weights(
    executor: &Executor,
    groups: &EdgeGroups,
    weights: &Tensor,
) -> Result<QuantizedWeights> {
    let IntegerWeights { values, positive_flags, has_coarse_weights } = match executor.get_backend()
    {
        Backend::Cpu => cpu::quantize_groups(executor, groups, weights)?,
        Backend::Cuda(stream) => cuda::quantize_groups(executor, stream, groups, weights)?,
    };
    Ok(QuantizedWeights {
        prefix_sums: primitives::compute_prefix_sum(executor, values)?,
        positive_counts: positive_flags
            .map(|flags| primitives::compute_prefix_sum(executor, flags))
            .transpose()?,
        has_coarse_weights,
    })
}
