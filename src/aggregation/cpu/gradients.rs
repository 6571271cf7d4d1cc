//! The CPU loops of the backward pass of SpMM.

use super::reference::MULTIPLICATIONS_PER_TASK;
use super::rows::{RowList, for_each_row_range, read_indices, widen_element};
use super::simd::build_array;
use crate::aggregation::params::{EDGE_CHUNK_SIZE, MessageGradient, SpmmParams, write_output};
use crate::memory::prefetch;
use crate::parallel::{Chunks, DisjointSlice};
use crate::tensor::{
    AccumulatorFloat, FloatElement, IndexArray, IndexArrayMut, IndexElement, Tensor, with_float,
    with_ids,
};
use multiversion::multiversion;
use std::borrow::Cow;
use std::ops::Range;

/// The partial sums of a dot product.
const LANE_COUNT: usize = 8;
/// The products of a task, which stay in the CPU's cache until they are summed.
const PRODUCTS_PER_TASK: usize = 1 << 15;
/// The edges by which a prefetch of `selected_edges` leads its use.
const PREFETCH_DISTANCE: usize = 8;

/// Returns the weight of each head of `edges`, which is 1 if there are no weights.
fn get_weights<'a, R: AccumulatorFloat>(
    params: &SpmmParams<'a>,
    edges: &Range<usize>,
) -> Cow<'a, [R]> {
    let head_count = params.count_heads();
    match params.weights {
        Some(weights) => {
            weights.as_elements()[edges.start * head_count..edges.end * head_count].into()
        }
        None => vec![R::from_f64(1.0); edges.len()].into(),
    }
}

/// Writes each row of `grad`, divided by that row's degree, to the newly allocated `scaled_grad`. A
/// row of degree 0 is not finite, but no edge reads it.
pub fn divide_by_degree(params: &SpmmParams, grad: &Tensor, scaled_grad: &Tensor) {
    fn divide_rows<R: AccumulatorFloat>(params: &SpmmParams, grad: &[R], scaled_grad: &mut [R]) {
        let feature_count = params.dense.count_features();
        Chunks::new(grad.len(), MULTIPLICATIONS_PER_TASK.next_multiple_of(feature_count))
            .for_each_mut(scaled_grad, |range, scaled_grad| {
                let rows = (range.start / feature_count..).zip(grad[range].chunks(feature_count));
                for ((row, grad), scaled_grad) in rows.zip(scaled_grad.chunks_mut(feature_count)) {
                    let degree = R::from_f64(params.get_edge_range(row).len() as f64);
                    scaled_grad
                        .iter_mut()
                        .zip(grad)
                        .for_each(|(scaled, &grad)| *scaled = grad / degree);
                }
            });
    }
    with_float!(grad.get_float_type(), |T| {
        // SAFETY: the caller has just allocated `scaled_grad`, so this is the only reference to it.
        let scaled_grad = unsafe { scaled_grad.as_elements_mut() };
        divide_rows::<<T as FloatElement>::Accumulator>(params, grad.as_elements(), scaled_grad)
    });
}

/// For each element of the max or min `output`, stores the position of the first edge whose message
/// equals it.
pub fn find_selected_edges(
    params: &SpmmParams,
    output: &Tensor,
    selected_edges: &mut IndexArrayMut,
) {
    let feature_count = params.dense.count_features();
    with_float!(params.dense.array.get_float_type(), |T| {
        with_ids!(selected_edges.as_slice_mut(), |selected_edges| {
            let selected_edges = DisjointSlice::new(selected_edges);
            for_each_row_range(params.csc, feature_count, |rows| {
                let elements = rows.start * feature_count..rows.end * feature_count;
                let output = &output.as_elements()[elements.clone()];
                // SAFETY: tasks have disjoint rows.
                let selected_edges = unsafe { selected_edges.get_range_mut(elements) };
                find_edges_in_rows::<T, _>(params, rows, output, selected_edges);
            })
        })
    });
}

/// `output` and `selected_edges` have only `rows`.
#[multiversion(targets("x86_64+avx2"))]
fn find_edges_in_rows<T: FloatElement, W: IndexElement>(
    params: &SpmmParams,
    rows: Range<usize>,
    output: &[T::Accumulator],
    selected_edges: &mut [W],
) {
    let (feature_count, head_count) = (params.dense.count_features(), params.count_heads());
    let head_width = feature_count / head_count;
    let offsets = read_indices(&params.csc.indptr, rows.start..rows.end + 1);
    let edges = offsets[0]..offsets[rows.len()];
    let weights = get_weights::<T::Accumulator>(params, &edges);
    // In descending order, the first matching edge is stored last.
    let mut sources = read_indices(&params.csc.indices, edges.clone());
    sources.reverse();
    let sources = RowList::<T>::new(params.dense, sources);
    for index in (0..rows.len()).rev() {
        for edge in (offsets[index]..offsets[index + 1]).rev() {
            let (source, position) = (sources.take_row(edges.end - 1 - edge), W::from_usize(edge));
            for head in 0..head_count {
                let weight = weights[(edge - edges.start) * head_count + head];
                let start = index * feature_count + head * head_width;
                let elements =
                    source[head * head_width..][..head_width].iter().zip(&output[start..]);
                for ((&x, &extremum), selected) in elements.zip(&mut selected_edges[start..]) {
                    let value = weight * widen_element(x);
                    let is_selected = (value == extremum) | value.is_nan();
                    *selected = if is_selected { position } else { *selected };
                }
            }
        }
    }
}

/// Writes the sum over a transposed matrix to the newly allocated `output`. An element of
/// `params.dense` contributes only through the edge that `selected_edges` names.
pub fn sum_selected_messages(params: &SpmmParams, selected_edges: &IndexArray, output: &Tensor) {
    with_float!(params.dense.array.get_float_type(), |T| {
        with_ids!(selected_edges.as_slice(), |selected_edges| {
            for_each_row_range(params.csc, params.dense.count_features(), |rows| {
                // SAFETY: tasks have disjoint rows, and `output` is new.
                unsafe {
                    sum_selected_in_rows::<<T as FloatElement>::Accumulator, _>(
                        params,
                        rows,
                        selected_edges,
                        output,
                    )
                }
            })
        })
    });
}

/// # Safety
/// No other thread accesses `rows` of `output`.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn sum_selected_in_rows<R: AccumulatorFloat, W: IndexElement>(
    params: &SpmmParams,
    rows: Range<usize>,
    selected_edges: &[W],
    output: &Tensor,
) {
    let (feature_count, head_count) = (params.dense.count_features(), params.count_heads());
    let (head_width, zero) = (feature_count / head_count, R::from_f64(0.0));
    let offsets = read_indices(&params.csc.indptr, rows.start..rows.end + 1);
    let edges = offsets[0]..offsets[rows.len()];
    let weights = get_weights::<R>(params, &edges);
    let forward_positions = params.csc.edge_ids.as_ref().expect("a transpose has edge_ids");
    let forward_positions = read_indices(forward_positions, edges.clone());
    let forward_rows = read_indices(&params.csc.indices, edges.clone());
    let grads = RowList::<R>::new(params.dense, forward_rows.clone());
    let (mut totals, mut chunk_total) =
        (vec![zero; rows.len() * feature_count], vec![zero; feature_count]);
    for (bounds, total) in offsets.windows(2).zip(totals.chunks_exact_mut(feature_count)) {
        let (row_start, row_end) = (bounds[0] - edges.start, bounds[1] - edges.start);
        for chunk_start in (row_start..row_end).step_by(EDGE_CHUNK_SIZE) {
            // The first chunk's sum equals its sum with the row's initial total.
            let is_first_chunk = chunk_start == row_start;
            let sums = if is_first_chunk { &mut *total } else { &mut chunk_total[..] };
            for index in chunk_start..row_end.min(chunk_start + EDGE_CHUNK_SIZE) {
                if let Some(row) = forward_rows.get(index + PREFETCH_DISTANCE) {
                    let later_row = &selected_edges[row * feature_count..][..feature_count];
                    later_row.iter().step_by(16).take(8).for_each(|element| prefetch(element));
                }
                let (grad, position) =
                    (grads.take_row(index), W::from_usize(forward_positions[index]));
                let selected_edges = &selected_edges[forward_rows[index] * feature_count..];
                for head in 0..head_count {
                    let (weight, start) = (weights[index * head_count + head], head * head_width);
                    let elements = grad[start..][..head_width].iter().zip(&selected_edges[start..]);
                    for ((&grad, &selected), sum) in elements.zip(&mut sums[start..]) {
                        *sum = *sum + if selected == position { weight * grad } else { zero };
                    }
                }
            }
            if !is_first_chunk {
                for (total, sum) in total.iter_mut().zip(&mut chunk_total) {
                    *total = *total + std::mem::replace(sum, zero);
                }
            }
        }
    }
    // SAFETY: guaranteed by the caller.
    unsafe { write_output(output, rows.start * feature_count, &totals) };
}

/// Writes the dot product of the source's features and the message gradient, for each edge and
/// head, to the newly allocated `dot_products`. `edge_rows` has the row of each edge.
pub fn compute_edge_dot_products(
    params: &SpmmParams,
    edge_rows: &IndexArray,
    message_grad: &MessageGradient,
    dot_products: &Tensor,
) {
    let (feature_count, head_count) = (params.dense.count_features(), params.count_heads());
    let edges_per_task = PRODUCTS_PER_TASK.div_ceil(feature_count);
    with_float!(params.dense.array.get_float_type(), |T| {
        // SAFETY: the caller has just allocated `dot_products`, so there is no other reference to
        // it.
        let dot_products = unsafe { dot_products.as_elements_mut() };
        Chunks::new(dot_products.len(), edges_per_task * head_count).for_each_mut(
            dot_products,
            |items, dot_products| {
                let edges = items.start / head_count..items.end / head_count;
                let rows = read_indices(edge_rows, edges.clone());
                let mut products =
                    multiply_endpoints::<T>(params, &message_grad.grad, edges.clone(), &rows);
                if let Some(selected_edges) = &message_grad.selected_edges {
                    with_ids!(selected_edges.as_slice(), |selected_edges| {
                        clear_unselected(&mut products, feature_count, edges, &rows, selected_edges)
                    });
                }
                sum_heads(&products, feature_count / head_count, dot_products);
            },
        );
    });
}

/// Returns the elementwise product of each edge's source and its row of `grad`, followed by
/// `LANE_COUNT` zeros.
#[multiversion(targets("x86_64+avx2"))]
fn multiply_endpoints<T: FloatElement>(
    params: &SpmmParams,
    grad: &Tensor,
    edges: Range<usize>,
    rows: &[usize],
) -> Vec<T::Accumulator> {
    let (feature_count, grad) =
        (params.dense.count_features(), grad.as_elements::<T::Accumulator>());
    let sources = RowList::<T>::new(params.dense, read_indices(&params.csc.indices, edges));
    let mut products = vec![T::Accumulator::from_f64(0.0); rows.len() * feature_count + LANE_COUNT];
    for (index, row) in rows.iter().enumerate() {
        let source = &sources.take_row(index)[..feature_count];
        let grad = &grad[row * feature_count..][..feature_count];
        let products = &mut products[index * feature_count..][..feature_count];
        for feature in 0..feature_count {
            products[feature] = widen_element(source[feature]) * grad[feature];
        }
    }
    products
}

/// Zeroes each product whose edge max or min did not select for that feature.
#[multiversion(targets("x86_64+avx2"))]
fn clear_unselected<R: AccumulatorFloat, W: IndexElement>(
    products: &mut [R],
    feature_count: usize,
    edges: Range<usize>,
    rows: &[usize],
    selected_edges: &[W],
) {
    for ((edge, row), products) in edges.zip(rows).zip(products.chunks_exact_mut(feature_count)) {
        for (product, &selected) in products.iter_mut().zip(&selected_edges[row * feature_count..])
        {
            *product = if selected == W::from_usize(edge) { *product } else { R::from_f64(0.0) };
        }
    }
}

/// Sums each `head_width` consecutive `products`, which end with `LANE_COUNT` more elements.
#[multiversion(targets("x86_64+avx2"))]
fn sum_heads<R: AccumulatorFloat>(products: &[R], head_width: usize, totals: &mut [R]) {
    let zero = R::from_f64(0.0);
    for (head, total) in totals.iter_mut().enumerate() {
        let mut sums = [zero; LANE_COUNT];
        for start in (0..head_width).step_by(LANE_COUNT) {
            let block = &products[head * head_width + start..][..LANE_COUNT];
            let length = (head_width - start) as u32;
            sums = build_array(|lane| {
                let product = block[lane];
                sums[lane] + if (lane as u32) < length { product } else { zero }
            });
        }
        *total = sums.into_iter().fold(zero, |total, sum| total + sum);
    }
}
