//! The row sums of the fused layers on the CPU.

use super::rows::{RowList, for_each_row_range, read_indices, read_row, widen_element};
use super::simd::build_array;
use crate::aggregation::layer_params::{RowSumMode, RowSumParams};
use crate::aggregation::params::{EDGE_CHUNK_SIZE, write_output};
use crate::tensor::{AccumulatorFloat, FloatElement, Tensor, with_float, with_ids};
use multiversion::multiversion;
use std::borrow::Cow;
use std::hint::black_box;
use std::ops::Range;

pub fn sum_rows(params: &RowSumParams, output: &Tensor) {
    with_float!(params.input.array.get_float_type(), |T| {
        let operations_per_edge = params.width * params.count_heads();
        for_each_row_range(params.csc, operations_per_edge, |rows| {
            // SAFETY: tasks have disjoint rows, and the caller has exclusive access to `output`.
            unsafe { sum_row_range::<T>(params, rows, output) }
        });
    });
}

/// The terms of a task, in order. A term is an edge or, for `SharedHeadsGradient`, one of its heads.
struct TermList<'a, T: FloatElement> {
    rows: RowList<'a, T>,
    /// For each term, one weight for each head of the output.
    weights: Cow<'a, [T::Accumulator]>,
}

impl<'a, T: FloatElement> TermList<'a, T> {
    fn new(params: &RowSumParams<'a>, edges: Range<usize>) -> Self {
        let (mut rows, head_count) =
            (read_indices(&params.csc.indices, edges.clone()), params.count_heads());
        let get_weights = |edges: Range<usize>, weights: &'a [T::Accumulator]| {
            &weights[edges.start * head_count..edges.end * head_count]
        };
        let to_reciprocal = |degree: f64| T::Accumulator::from_f64(1.0 / degree);
        let weights = match (
            params.weights.map(|weights| weights.as_elements()),
            &params.csc.edge_ids,
            params.forward_indptr,
        ) {
            (Some(weights), None, _) => get_weights(edges, weights).into(),
            (Some(weights), Some(positions), _) => {
                rows =
                    rows.iter().flat_map(|row| row * head_count..(row + 1) * head_count).collect();
                let positions = read_indices(positions, edges).into_iter();
                positions
                    .flat_map(|position| get_weights(position..position + 1, weights))
                    .copied()
                    .collect()
            }
            (None, _, Some(indptr)) if params.root.is_mean => {
                with_ids!(indptr.as_slice(), |indptr| {
                    rows.iter()
                        .map(|&row| to_reciprocal((indptr[row + 1] - indptr[row]) as f64))
                        .collect()
                })
            }
            _ => vec![to_reciprocal(1.0); edges.len()].into(),
        };
        Self { rows: RowList::new(params.input, rows), weights }
    }
}

/// Consecutive terms of one row.
struct TermChunk<'a, T: FloatElement> {
    terms: &'a TermList<'a, T>,
    range: Range<usize>,
    head_count: usize,
    width: usize,
}

impl<T: FloatElement> TermChunk<'_, T> {
    /// Adds the terms to `sums`, which has `width` features for each head.
    #[inline(always)]
    fn add_to<const APPLIES_RELU: bool>(&self, sums: &mut [T::Accumulator]) {
        let mut head = 0;
        while !APPLIES_RELU && head + 4 <= self.head_count {
            let start = self.add_blocks::<16, 4, false>(sums, head, 0);
            let start = self.add_blocks::<4, 4, false>(sums, head, start);
            self.add_blocks::<1, 4, false>(sums, head, start);
            head += 4;
        }
        for head in head..self.head_count {
            let start = self.add_blocks::<64, 1, APPLIES_RELU>(sums, head, 0);
            let start = self.add_blocks::<16, 1, APPLIES_RELU>(sums, head, start);
            let start = self.add_blocks::<4, 1, APPLIES_RELU>(sums, head, start);
            self.add_blocks::<1, 1, APPLIES_RELU>(sums, head, start);
        }
    }

    /// Adds `HEAD_COUNT` heads, at most 4, of the features from `start` on, in blocks that stay in registers.
    /// Returns the first feature that is left.
    #[inline(always)]
    fn add_blocks<const LENGTH: usize, const HEAD_COUNT: usize, const APPLIES_RELU: bool>(
        &self,
        sums: &mut [T::Accumulator],
        first_head: usize,
        mut start: usize,
    ) -> usize {
        while start + LENGTH <= self.width {
            let mut blocks = [[T::Accumulator::from_f64(0.0); LENGTH]; HEAD_COUNT];
            for term in self.range.clone() {
                let elements = self.terms.rows.take_block::<LENGTH>(term, start);
                let values: [_; LENGTH] = build_array(|lane| {
                    let value = widen_element(elements[lane]);
                    if APPLIES_RELU { apply_relu(value) } else { value }
                });
                let weights =
                    &self.terms.weights[term * self.head_count + first_head..][..HEAD_COUNT];
                // The compiler neither unrolls nor vectorizes a loop over the heads.
                macro_rules! add_heads {
                    ($($head:literal)+) => {$(
                        if let (Some(block), Some(&weight)) = (blocks.get_mut($head), weights.get($head)) {
                            *block = build_array(|lane| block[lane] + weight * values[lane]);
                        }
                    )+};
                }
                add_heads!(0 1 2 3);
            }
            // `black_box` keeps this loop's run-time indices from moving `blocks` out of registers.
            for (head, block) in black_box(blocks).iter().enumerate() {
                let sums = &mut sums[(first_head + head) * self.width + start..][..LENGTH];
                for lane in 0..LENGTH {
                    sums[lane] = sums[lane] + block[lane];
                }
            }
            start += LENGTH;
        }
        start
    }
}

/// NaN propagates.
#[inline(always)]
fn apply_relu<R: AccumulatorFloat>(value: R) -> R {
    if value < R::from_f64(0.0) { R::from_f64(0.0) } else { value }
}

/// # Safety
/// No other thread accesses `rows` of `output`.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512bw", "x86_64+avx2"))]
unsafe fn sum_row_range<T: FloatElement>(
    params: &RowSumParams,
    rows: Range<usize>,
    output: &Tensor,
) {
    let RowSumParams { csc, input, width, mode, root, .. } = *params;
    let zero = T::Accumulator::from_f64(0.0);
    let output_width = output.len() / csc.count_nodes();
    let sum_width = if mode == RowSumMode::WithRoot { width } else { output_width };
    let (mut values, mut activations) = (vec![zero; output_width], vec![zero; width]);
    if mode == RowSumMode::WithRoot && root.has_ones_column {
        values[2 * width] = T::Accumulator::from_f64(1.0);
    }
    let offsets = read_indices(&csc.indptr, rows.start..rows.end + 1);
    let terms = TermList::<T>::new(params, offsets[0]..offsets[rows.len()]);
    let (terms_per_edge, head_count) = (params.count_rows_per_column(), sum_width / width);
    let has_roots = matches!(mode, RowSumMode::WithRoot | RowSumMode::WithRootGradient);
    let root_end = if has_roots { rows.end.min(input.count_sources()) } else { 0 };
    let roots = RowList::<T>::new(input, (rows.start..root_end).collect());
    for (index, row) in rows.enumerate() {
        let (sums, remainder) = values.split_at_mut(sum_width);
        let edges = offsets[index] - offsets[0]..offsets[index + 1] - offsets[0];
        sums.fill(zero);
        let (mut start, end) = (edges.start * terms_per_edge, edges.end * terms_per_edge);
        while start < end {
            let chunk = TermChunk {
                terms: &terms,
                range: start..end.min(start + EDGE_CHUNK_SIZE),
                head_count,
                width,
            };
            terms.rows.prefetch_pages(&chunk.range);
            if mode == RowSumMode::WithRoot && root.applies_relu {
                chunk.add_to::<true>(sums);
            } else {
                chunk.add_to::<false>(sums);
            }
            start += EDGE_CHUNK_SIZE;
        }
        if mode == RowSumMode::WithRoot {
            let degree = if root.is_mean { edges.len().max(1) } else { 1 };
            let scale = T::Accumulator::from_f64(1.0 / degree as f64);
            for ((sum, value), &element) in
                sums.iter_mut().zip(remainder).zip(roots.take_row(index))
            {
                let element = widen_element(element);
                (*sum, *value) =
                    (*sum * scale, if root.applies_relu { apply_relu(element) } else { element });
            }
        } else if row < root_end {
            for (sum, &root_grad) in sums.iter_mut().zip(&roots.take_row(index)[width..]) {
                *sum = *sum + widen_element(root_grad);
            }
        }
        if let Some(forward_input) = params.activations.filter(|_| root.applies_relu) {
            read_row(forward_input, row, &mut activations);
            for (sum, &activation) in values.iter_mut().zip(&activations) {
                *sum = if activation <= zero { zero } else { *sum };
            }
        }
        // SAFETY: guaranteed by the caller.
        unsafe { write_output(output, row * output_width, &values) };
    }
}
