//! The edge softmax and the insertion of self-loops on the CPU.

use super::rows::{for_each_row_range, read_indices};
use super::simd::build_array;
use crate::aggregation::layer_params::SoftmaxParams;
use crate::aggregation::params::write_output;
use crate::base::random::generate_u64;
use crate::graph::Csc;
use crate::parallel::DisjointSlice;
use crate::tensor::{AccumulatorFloat, IndexArrayMut, IndexElement, NumericType, with_ids};
use multiversion::multiversion;
use std::hint::select_unpredictable;
use std::ops::Range;

/// The cost of one score, in arithmetic operations.
const OPERATIONS_PER_SCORE: usize = 16;

pub fn normalize_edges(params: &SoftmaxParams) {
    let is_f64 = params.scores.get_float_type() == NumericType::Float64;
    let normalize = match params.count_heads() % 4 {
        _ if is_f64 => normalize_row_range::<f64, 1>,
        0 => normalize_row_range::<f32, 4>,
        _ => normalize_row_range::<f32, 1>,
    };
    // SAFETY: tasks have disjoint edges, and the caller has exclusive access to the outputs.
    for_each_row_range(params.csc, OPERATIONS_PER_SCORE * params.count_heads(), |rows| unsafe {
        normalize(params, rows)
    });
}

/// Returns `exp(value)` for a `value` that is at most 0 or NaN. For float32 it has no branch or
/// call, so that loops vectorize, and is within two units in the last place of a normal result.
#[inline(always)]
fn compute_exp<R: AccumulatorFloat>(value: R) -> R {
    /// Adding this rounds to an integer, which is then in the low bits.
    const ROUNDING_OFFSET: f32 = 1.5 * (1 << 23) as f32;
    /// `ln(2)` in two parts, of which the first has exact products with small integers.
    const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    /// The result for a smaller value would be subnormal.
    const MIN_EXPONENT: f32 = -87.0;
    if size_of::<R>() == size_of::<f64>() {
        return R::from_f64(value.to_f64().exp());
    }
    let value = value.to_f64() as f32;
    let rounded = value * std::f32::consts::LOG2_E + ROUNDING_OFFSET;
    let power = rounded - ROUNDING_OFFSET;
    let remainder = value - power * LN_2_PARTS[0] - power * LN_2_PARTS[1];
    let mut taylor_sum = 0.0;
    for factorial in [5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        taylor_sum = taylor_sum * remainder + 1.0 / factorial;
    }
    let scale = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    R::from_f64(if value < MIN_EXPONENT { 0.0 } else { taylor_sum * scale }.into())
}

/// The heads of a task's rows, which are processed `LANE_COUNT` at a time.
struct RowHeads<const LANE_COUNT: usize> {
    /// The rows' offsets, from 0.
    offsets: Vec<usize>,
    head_count: usize,
}

impl<const LANE_COUNT: usize> RowHeads<LANE_COUNT> {
    /// For each head of each row, folds `values` with `combine(accumulator, value, index)`, and then
    /// replaces each value with `apply(value, finish(accumulator))`.
    #[inline(always)]
    fn reduce_and_apply<R: AccumulatorFloat, A: Copy>(
        &self,
        values: &mut [R],
        identity: A,
        combine: impl Fn(A, R, usize) -> A,
        finish: impl Fn(A) -> R,
        apply: impl Fn(R, R) -> R,
    ) {
        let (blocks, stride) =
            (values.as_chunks_mut::<LANE_COUNT>().0, self.head_count / LANE_COUNT);
        for row in self.offsets.windows(2) {
            for head_block in 0..stride {
                let mut accumulators = [identity; LANE_COUNT];
                for edge in row[0]..row[1] {
                    let index = edge * stride + head_block;
                    for lane in 0..LANE_COUNT {
                        accumulators[lane] = combine(
                            accumulators[lane],
                            blocks[index][lane],
                            index * LANE_COUNT + lane,
                        );
                    }
                }
                let results: [R; LANE_COUNT] = build_array(|lane| finish(accumulators[lane]));
                for edge in row[0]..row[1] {
                    let block = &mut blocks[edge * stride + head_block];
                    *block = build_array(|lane| apply(block[lane], results[lane]));
                }
            }
        }
    }
}

/// Each step is one pass over the task's scores, so that it vectorizes. Sums are in float64, which
/// keeps those of long rows accurate. `LANE_COUNT` divides the head count.
///
/// # Safety
/// No other thread accesses the outputs for the edges of `rows`.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn normalize_row_range<R: AccumulatorFloat, const LANE_COUNT: usize>(
    params: &SoftmaxParams,
    rows: Range<usize>,
) {
    let (csc, head_count) = (params.csc, params.count_heads());
    let [zero, one, negative_infinity] = [0.0, 1.0, f64::NEG_INFINITY].map(R::from_f64);
    let mut offsets = read_indices(&csc.indptr, rows.start..rows.end + 1);
    let edges = offsets[0]..offsets[rows.len()];
    let elements = edges.start * head_count..edges.end * head_count;
    offsets.iter_mut().for_each(|offset| *offset -= edges.start);
    let row_heads = RowHeads::<LANE_COUNT> { offsets, head_count };

    let scores = &params.scores.as_elements::<R>()[elements.clone()];
    let slope = R::from_f64(params.negative_slope);
    let get_derivative = |score: R| select_unpredictable(score > zero, one, slope);
    let mut values = scores.to_vec();
    for value in &mut values {
        *value = *value * get_derivative(*value);
    }
    if params.has_appended_self_loops {
        let columns = read_indices(&csc.indices, edges);
        for (row, offsets) in rows.zip(row_heads.offsets.windows(2)) {
            for edge in (offsets[0]..offsets[1] - 1).filter(|&edge| columns[edge] == row) {
                values[edge * head_count..][..head_count].fill(negative_infinity);
            }
        }
    }
    row_heads.reduce_and_apply(
        &mut values,
        negative_infinity,
        |maximum, value, _| if value > maximum { value } else { maximum },
        |maximum| if maximum == negative_infinity { zero } else { maximum * R::from_f64(-1.0) },
        |value, shift| value + shift,
    );
    for value in &mut values {
        *value = compute_exp(*value);
    }
    row_heads.reduce_and_apply(
        &mut values,
        0.0,
        |total, value, _| total + value.to_f64(),
        |total| if total == 0.0 { zero } else { one / R::from_f64(total) },
        |value, scale| value * scale,
    );

    let apply_dropout = |values: &mut [R]| {
        let Some(dropout) = params.dropout else { return };
        let (seed, scale) = (dropout.seed.get_value(0) as u64, R::from_f64(dropout.scale));
        for (index, value) in elements.clone().zip(values) {
            let is_dropped = generate_u64(seed, index as u64) >> 32 < dropout.threshold;
            *value = *value * select_unpredictable(is_dropped, zero, scale);
        }
    };
    if let Some(gradients) = params.gradients {
        let mut grads = gradients.weights.as_elements::<R>()[elements.clone()].to_vec();
        apply_dropout(&mut grads);
        row_heads.reduce_and_apply(
            &mut grads,
            0.0,
            |mean, grad, index| mean + (values[index] * grad).to_f64(),
            |mean| R::from_f64(-mean),
            |grad, shift| grad + shift,
        );
        for ((grad, &probability), &score) in grads.iter_mut().zip(&values).zip(scores) {
            *grad = probability * *grad * get_derivative(score);
        }
        // SAFETY: guaranteed by the caller.
        unsafe { write_output(gradients.scores, elements.start, &grads) };
    }
    if let Some(weights) = params.weights {
        apply_dropout(&mut values);
        // SAFETY: guaranteed by the caller.
        unsafe { write_output(weights, elements.start, &values) };
    }
}

/// Fills `indptr` and `indices` with `csc` and the edge `row -> row` after the edges of each row.
pub fn append_self_loops(csc: &Csc, indptr: &mut IndexArrayMut, indices: &mut IndexArrayMut) {
    fn copy_rows<T: IndexElement>(csc: &Csc, indptr: &mut [T], indices: &mut [T]) {
        indptr[0] = T::from_usize(0);
        let (indptr, indices) = (DisjointSlice::new(indptr), DisjointSlice::new(indices));
        for_each_row_range(csc, 1, |rows| {
            let offsets = read_indices(&csc.indptr, rows.start..rows.end + 1);
            let columns = read_indices(&csc.indices, offsets[0]..offsets[rows.len()]);
            for (index, row) in rows.enumerate() {
                let edges = offsets[index]..offsets[index + 1];
                let positions = edges.start + row..edges.end + row + 1;
                // SAFETY: rows have disjoint positions, and tasks have disjoint rows.
                let (end, output) =
                    unsafe { (indptr.get_mut(row + 1), indices.get_range_mut(positions.clone())) };
                *end = T::from_usize(positions.end);
                output[edges.len()] = T::from_usize(row);
                for (output, &column) in output
                    .iter_mut()
                    .zip(&columns[edges.start - offsets[0]..edges.end - offsets[0]])
                {
                    *output = T::from_usize(column);
                }
            }
        });
    }
    with_ids!(indptr.as_slice_mut(), |indptr| copy_rows(csc, indptr, indices.as_typed_mut()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_compute_exp_matches_the_standard_library() {
        for value in (0..87_000).map(|step| step as f32 * -0.001) {
            let relative_error = (compute_exp(value) / value.exp() - 1.0).abs();
            assert!(relative_error <= 2.0 * f32::EPSILON, "{value}");
        }
        assert_eq!([f32::NEG_INFINITY, -1e30, 0.0].map(compute_exp), [0.0, 0.0, 1.0]);
        assert!(compute_exp(f32::NAN).is_nan());
    }
}
