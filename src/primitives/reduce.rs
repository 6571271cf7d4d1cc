//! Reductions over an index array, and reading one element of it.

use super::params::MaxOperand;
use super::{cpu, cuda};
use crate::base::{Device, Result, random};
use crate::execution::{Backend, Executor};
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};

/// Returns the back end that reads `ids` in place: the CPU for a host array, also in a GPU call.
pub(super) fn select_backend<'a>(executor: &'a Executor, ids: &IndexArray) -> Backend<'a> {
    if ids.get_device() == Device::Cpu { Backend::Cpu } else { executor.get_backend() }
}

/// Returns `ids[index]`. For a GPU array, it synchronizes the stream.
pub fn read_value(executor: &Executor, ids: &IndexArray, index: usize) -> Result<i64> {
    match select_backend(executor, ids) {
        Backend::Cpu => Ok(ids.get_value(index)),
        Backend::Cuda(stream) => cuda::read_value(stream, ids, index),
    }
}

/// Returns the largest ID, or 0 for an empty array. A negative ID gives at least 2^63.
pub fn find_max(executor: &Executor, ids: &IndexArray) -> Result<usize> {
    reduce_max(executor, ids, MaxOperand::Elements)
}

/// Returns the largest `ids[i + 1] - ids[i]`. A negative difference gives at least 2^63.
pub fn find_max_difference(executor: &Executor, ids: &IndexArray) -> Result<usize> {
    reduce_max(executor, ids, MaxOperand::AdjacentDifferences)
}

fn reduce_max(executor: &Executor, ids: &IndexArray, operand: MaxOperand) -> Result<usize> {
    match select_backend(executor, ids) {
        Backend::Cpu => Ok(cpu::reduce_max(ids, operand)),
        Backend::Cuda(stream) => cuda::reduce_max(stream, ids, operand),
    }
}

/// Compares two arrays on the executor's device by value. Their index types may differ.
pub fn are_equal(executor: &Executor, left: &IndexArray, right: &IndexArray) -> Result<bool> {
    if left.len() != right.len() {
        return Ok(false);
    }
    match executor.get_backend() {
        Backend::Cpu => Ok(cpu::are_equal(left, right)),
        Backend::Cuda(stream) => cuda::are_equal(stream, left, right),
    }
}

/// Whether a host array is a permutation of `0..ids.len()`. It compares sums of hashes under a
/// random key, which needs no extra memory and has a false positive rate of about 2^-64.
pub fn is_permutation(ids: &IndexArray) -> Result<bool> {
    Ok(cpu::sum_hash_differences(ids, random::generate_seed()?) == 0)
}

/// Returns the histogram of `ids`, which must be in `0..bin_count`. The result is int32, and holds
/// the bits of `u32` counts that wrap on overflow.
pub fn count_occurrences(
    executor: &Executor,
    ids: &IndexArray,
    bin_count: usize,
) -> Result<IndexArray> {
    let mut counts = IndexArrayMut::new(executor, IndexType::Int32, bin_count)?;
    match executor.get_backend() {
        Backend::Cpu => cpu::count_occurrences(ids, counts.as_typed_mut()),
        Backend::Cuda(stream) => cuda::count_occurrences(stream, ids, &counts)?,
    }
    Ok(counts.freeze())
}
