//! Validates and quantizes edge weights on the CPU. The constants must match the kernels'.

use super::params::{IntegerWeights, allocate_flags, allocate_values};
use crate::base::{Result, fail};
use crate::execution::Executor;
use crate::graph::csc_rows::fill_rows;
use crate::graph::edge_groups::EdgeGroups;
use crate::parallel::Chunks;
use crate::tensor::{AccumulatorFloat, IndexElement, NumericType, Tensor, with_ids};

const WEIGHTS_PER_TASK: usize = 1 << 18;
/// The upper bound on the sum of a group's quantized weights.
const MAX_GROUP_TOTAL: f64 = (1_u64 << 62) as f64;
/// To estimate a group's total, its weights are scaled so that the largest has this value, and
/// rounded up. An integer sum is independent of order, so the CPU and a GPU get the same estimate.
const NORMALIZED_WEIGHT_SCALE: f64 = (1_u64 << 31) as f64;
/// A smaller quantized weight may have a rounding error above 1/256.
const MIN_PRECISE_WEIGHT: i64 = 1 << 8;

/// Reports the first weight that is negative or not finite. `weights` is float32 or float64.
pub fn validate_weights(name: &str, weights: &Tensor) -> Result {
    match weights.get_float_type() {
        NumericType::Float32 => validate_slice::<f32>(name, weights.as_elements()),
        _ => validate_slice::<f64>(name, weights.as_elements()),
    }
}

fn validate_slice<T: AccumulatorFloat>(name: &str, weights: &[T]) -> Result {
    let is_invalid = |&edge: &usize| !(0.0..f64::INFINITY).contains(&weights[edge].to_f64());
    let invalid_edges =
        Chunks::new(weights.len(), WEIGHTS_PER_TASK).map(|mut edges| edges.find(is_invalid));
    if let Some(edge) = invalid_edges.into_iter().flatten().next() {
        let weight = weights[edge].to_f64();
        fail!(ValueError, "{name}[{edge}] is {weight}; a weight must be finite, and 0 or more");
    }
    Ok(())
}

/// `weights` is float32 or float64.
pub fn quantize_groups(
    executor: &Executor,
    groups: &EdgeGroups,
    weights: &Tensor,
) -> Result<IntegerWeights> {
    let mut values = allocate_values(executor, weights.len())?;
    let quantized = &mut values.as_typed_mut::<i64>()[1..];
    match weights.get_float_type() {
        NumericType::Float32 => quantize_slice::<f32>(groups, weights.as_elements(), quantized),
        _ => quantize_slice::<f64>(groups, weights.as_elements(), quantized),
    }

    let chunk_summaries = Chunks::new(quantized.len(), WEIGHTS_PER_TASK).map(|edges| {
        quantized[edges].iter().fold((false, false), |(has_zero, has_coarse), &value| {
            (has_zero | (value == 0), has_coarse | (1..MIN_PRECISE_WEIGHT).contains(&value))
        })
    });
    let has_zero = chunk_summaries.iter().any(|&(has_zero, _)| has_zero);
    let has_coarse_weights = chunk_summaries.iter().any(|&(_, has_coarse)| has_coarse);
    let mut positive_flags =
        has_zero.then(|| allocate_flags(executor, weights.len())).transpose()?;
    if let Some(flags) = &mut positive_flags {
        with_ids!(flags.as_slice_mut(), |flags| {
            for (flag, &value) in flags[1..].iter_mut().zip(&*quantized) {
                *flag = IndexElement::from_usize((value > 0).into());
            }
        });
    }
    Ok(IntegerWeights { values, positive_flags, has_coarse_weights })
}

/// A positive weight becomes at least 1, so that its edge can still be sampled.
fn quantize_slice<T: AccumulatorFloat>(groups: &EdgeGroups, weights: &[T], quantized: &mut [i64]) {
    fill_rows(&groups.offsets, quantized, |positions, quantized| {
        let weights = weights[positions].iter().map(|weight| weight.to_f64());
        // Dividing by the maximum first prevents overflow and underflow for extreme weights.
        let max_weight = weights.clone().fold(f64::MIN_POSITIVE, f64::max);
        let normalized_total: u64 = (weights.clone())
            .map(|weight| u64::from((weight / max_weight * NORMALIZED_WEIGHT_SCALE) as u32 + 1))
            .sum();
        let scale = MAX_GROUP_TOTAL * NORMALIZED_WEIGHT_SCALE / normalized_total as f64;
        for (value, weight) in quantized.iter_mut().zip(weights) {
            *value = if weight > 0.0 { ((weight / max_weight * scale) as i64).max(1) } else { 0 };
        }
    });
}
