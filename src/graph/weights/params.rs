//! The parameters and the intermediate result of weight quantization.

use crate::base::{MutAddress, Result};
use crate::execution::Executor;
use crate::tensor::{DeviceIndexArray, IndexArrayMut, IndexType};
use crate::transfer::DeviceFloatArray;

/// The quantized weights before their prefix sums. Element `i + 1` of each array belongs to the
/// edge at position `i`, as `primitives::compute_prefix_sum` expects.
pub struct IntegerWeights {
    /// int64.
    pub values: IndexArrayMut,
    /// 1 for a positive weight, and 0 otherwise. `None` if every weight is positive.
    pub positive_flags: Option<IndexArrayMut>,
    /// Whether rounding may have changed a weight by more than 1/256 of its value.
    pub has_coarse_weights: bool,
}

/// Allocates `IntegerWeights::values`.
pub fn allocate_values(executor: &Executor, edge_count: usize) -> Result<IndexArrayMut> {
    IndexArrayMut::new(executor, IndexType::Int64, edge_count + 1)
}

/// Allocates `IntegerWeights::positive_flags`.
pub fn allocate_flags(executor: &Executor, edge_count: usize) -> Result<IndexArrayMut> {
    IndexArrayMut::new(executor, IndexType::for_max_value(edge_count), edge_count + 1)
}

/// The parameters that the quantization kernels share.
#[repr(C)]
pub struct QuantizeWeightsParams {
    pub weights: DeviceFloatArray,
    /// The group of each edge.
    pub group_ids: DeviceIndexArray,
    pub edge_count: usize,
    /// The address of a zeroed `u64` for each group, for the bits of its largest float64 weight.
    pub group_max_bits: MutAddress<u64>,
    /// The address of a zeroed `u64` for each group, for the sum of its normalized weights.
    pub group_totals: MutAddress<u64>,
}
