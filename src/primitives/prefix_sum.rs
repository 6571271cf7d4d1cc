//! The in-place prefix sum that turns counts into offsets.

use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::tensor::{IndexArray, IndexArrayMut, with_ids};

/// Sets `values[0]` to 0 without reading it, and then takes the inclusive prefix sum, wrapping on
/// overflow. With the count of row `i` in `values[i + 1]`, the result is an `indptr` array.
pub fn compute_prefix_sum(executor: &Executor, mut values: IndexArrayMut) -> Result<IndexArray> {
    match executor.get_backend() {
        Backend::Cpu => with_ids!(values.as_slice_mut(), |values| cpu::compute_prefix_sum(values)),
        Backend::Cuda(stream) => cuda::compute_prefix_sum(executor, stream, &values)?,
    }
    Ok(values.freeze())
}
