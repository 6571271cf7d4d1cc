//! Combines the endpoints of each edge on the CPU.

use super::rows::{RowList, read_indices, read_row, widen_element};
use crate::aggregation::layer_params::{SddmmOp, SddmmParams};
use crate::aggregation::params::{get_index, write_output};
use crate::parallel::Chunks;
use crate::tensor::{AccumulatorFloat, FloatElement, Tensor, with_float, with_ids};
use multiversion::multiversion;
use std::hint::black_box;
use std::ops::Range;

/// The features of the destinations that a parallel task reads, and the results that it writes.
const FEATURES_PER_TASK: usize = 1 << 19;
const RESULTS_PER_TASK: usize = 1 << 14;
/// The partial sums of a dot product.
const LANE_COUNT: usize = 8;
/// The dot products that are computed together, so that their additions overlap.
const DOT_BATCH_SIZE: usize = 4;

pub fn combine_endpoints(params: &SddmmParams, output: &Tensor) {
    let edge_count = params.csc.count_edges();
    let edges_per_task = (FEATURES_PER_TASK / params.destinations.count_features())
        .min(RESULTS_PER_TASK / (output.len() / edge_count));
    with_float!(params.sources.array.get_float_type(), |T| {
        Chunks::new(edge_count, edges_per_task).for_each(|edges| {
            // SAFETY: tasks have disjoint edges, and the caller has exclusive access to `output`.
            unsafe { combine_edge_range::<T>(params, edges, output) }
        });
    });
}

/// One edge's operands. Head `h` is `width` features of `source` from `h * source_stride`, and of
/// `destination` from `h * width`.
struct EdgeRows<'a, T: FloatElement> {
    source: &'a [T],
    destination: &'a [T::Accumulator],
    width: usize,
    source_stride: usize,
}

impl<T: FloatElement> EdgeRows<'_, T> {
    /// Adds the products of the features from `start` on to `sums`, in whole blocks of `LENGTH`.
    /// Returns the first feature that is left.
    ///
    /// # Safety
    /// Both rows have the `COUNT` heads from `first_head` on.
    #[inline(always)]
    unsafe fn add_products<const LENGTH: usize, const COUNT: usize>(
        &self,
        sums: &mut [[T::Accumulator; LENGTH]; COUNT],
        first_head: usize,
        mut start: usize,
    ) -> usize {
        while start + LENGTH <= self.width {
            for (index, sums) in sums.iter_mut().enumerate() {
                let head = first_head + index;
                // SAFETY: the block is within the head, which the caller guarantees.
                let (left, right) = unsafe {
                    (
                        self.source
                            .as_ptr()
                            .add(head * self.source_stride + start)
                            .cast::<[T; LENGTH]>()
                            .read(),
                        self.destination
                            .as_ptr()
                            .add(head * self.width + start)
                            .cast::<[T::Accumulator; LENGTH]>()
                            .read(),
                    )
                };
                for lane in 0..LENGTH {
                    sums[lane] = sums[lane] + widen_element(left[lane]) * right[lane];
                }
            }
            start += LENGTH;
        }
        start
    }

    #[inline(always)]
    fn compute_dot_products<const COUNT: usize>(
        &self,
        first_head: usize,
    ) -> [T::Accumulator; COUNT] {
        let last_head = first_head + COUNT - 1;
        assert!(last_head * self.source_stride + self.width <= self.source.len());
        assert!((last_head + 1) * self.width <= self.destination.len());
        let zero = T::Accumulator::from_f64(0.0);
        let (mut wide_sums, mut narrow_sums) =
            ([[zero; LANE_COUNT]; COUNT], [[zero; LANE_COUNT / 2]; COUNT]);
        let mut scalar_sums = [[zero]; COUNT];
        // SAFETY: the assertions show that both rows have the heads.
        unsafe {
            let start = self.add_products(&mut wide_sums, first_head, 0);
            // This keeps the compiler from shuffling the vectors above to suit the reduction below.
            let wide_sums = black_box(wide_sums);
            for head in 0..COUNT {
                for lane in 0..LANE_COUNT / 2 {
                    narrow_sums[head][lane] =
                        wide_sums[head][lane] + wide_sums[head][lane + LANE_COUNT / 2];
                }
            }
            let start = self.add_products(&mut narrow_sums, first_head, start);
            self.add_products(&mut scalar_sums, first_head, start);
        }
        let mut results = [zero; COUNT];
        for (head, [a, b, c, d]) in black_box(narrow_sums).into_iter().enumerate() {
            results[head] = (a + c) + (b + d) + scalar_sums[head][0];
        }
        results
    }

    #[inline(always)]
    fn write_dot_products(&self, results: &mut [T::Accumulator]) {
        let (batches, remainder) = results.as_chunks_mut::<DOT_BATCH_SIZE>();
        for (index, batch) in batches.iter_mut().enumerate() {
            *batch = self.compute_dot_products(index * DOT_BATCH_SIZE);
        }
        for (index, result) in remainder.iter_mut().enumerate() {
            [*result] = self.compute_dot_products(batches.len() * DOT_BATCH_SIZE + index);
        }
    }
}

/// # Safety
/// No other thread accesses the rows `edges` of `output`.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn combine_edge_range<T: FloatElement>(
    params: &SddmmParams,
    edges: Range<usize>,
    output: &Tensor,
) {
    let SddmmParams { csc, sources, destinations, operation, .. } = *params;
    let zero = T::Accumulator::from_f64(0.0);
    let (width, source_stride) = (params.get_head_width(), params.get_source_head_stride());
    let output_width = output.len() / csc.count_edges();
    let mut results = vec![zero; edges.len() * output_width];
    let mut destination = vec![zero; destinations.count_features()];
    let sources = RowList::<T>::new(sources, read_indices(&csc.indices, edges.clone()));
    let mut next_row = with_ids!(csc.indptr.as_slice(), |indptr| {
        indptr.partition_point(|&offset| offset as usize <= edges.start) - 1
    });
    let mut row_end = edges.start;
    for (edge, results) in edges.clone().zip(results.chunks_exact_mut(output_width)) {
        if edge == row_end {
            while edge >= row_end {
                next_row += 1;
                row_end = get_index(&csc.indptr, next_row);
            }
            read_row(destinations, next_row - 1, &mut destination);
        }
        let source = sources.take_row(edge - edges.start);
        if operation == SddmmOp::Dot {
            EdgeRows { source, destination: &destination, width, source_stride }
                .write_dot_products(results);
            continue;
        }
        for ((result, &left), &right) in results.iter_mut().zip(source).zip(&destination) {
            let left = widen_element(left);
            *result = if operation == SddmmOp::Add { left + right } else { left * right };
        }
    }
    // SAFETY: guaranteed by the caller.
    unsafe { write_output(output, edges.start * output_width, &results) };
}
