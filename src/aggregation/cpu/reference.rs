//! The scalar reference implementation of SpMM, whose result the others must match bitwise.

use crate::aggregation::params::{EDGE_CHUNK_SIZE, SpmmParams, get_index, write_output};
use crate::base::Result;
use crate::execution::Executor;
use crate::parallel::Chunks;
use crate::primitives;
use crate::tensor::{FloatElement, Tensor, with_float};

/// The number of multiplications in one parallel task.
pub const MULTIPLICATIONS_PER_TASK: usize = 1 << 16;

/// Splits the rows into tasks of about `PRODUCTS_PER_TASK` multiplications.
fn partition_rows(params: &SpmmParams) -> Chunks {
    let (row_count, edge_count) = (params.csc.count_nodes(), params.csc.count_edges());
    Chunks::new(
        row_count,
        MULTIPLICATIONS_PER_TASK / ((edge_count / row_count + 1) * params.dense.count_features()),
    )
}

/// Calls `visit(feature, value)` for each element of the message of `edge`.
#[inline(always)]
fn for_each_message_element<T: FloatElement>(
    params: &SpmmParams,
    edge: usize,
    mut visit: impl FnMut(usize, T::Accumulator),
) {
    let source = params.dense.get_row::<T>(get_index(&params.csc.indices, edge));
    let Some(weights) = params.weights else {
        return source
            .iter()
            .enumerate()
            .for_each(|(feature, x)| visit(feature, x.to_accumulator()));
    };
    let head_width = source.len() / params.count_heads();
    let weights = &weights.as_elements::<T::Accumulator>()[edge * params.count_heads()..];
    for (head, (source, &weight)) in source.chunks(head_width).zip(weights).enumerate() {
        for (feature, x) in source.iter().enumerate() {
            visit(head * head_width + feature, weight * x.to_accumulator());
        }
    }
}

/// Writes the product to the newly allocated `output`. Returns false if a column is out of range.
pub fn aggregate(params: &SpmmParams, output: &Tensor) -> Result<bool> {
    let are_columns_valid = primitives::find_max(&Executor::for_cpu(), &params.csc.indices)?
        < params.dense.count_sources();
    if are_columns_valid {
        with_float!(params.dense.array.get_float_type(), |T| aggregate_rows::<T>(params, output));
    }
    Ok(are_columns_valid)
}

fn aggregate_rows<T: FloatElement>(params: &SpmmParams, output: &Tensor) {
    let (reduce, feature_count) = (params.reduce, params.dense.count_features());
    partition_rows(params).for_each(|rows| {
        let (mut total, mut chunk_total) = (
            vec![reduce.get_identity(); feature_count],
            vec![reduce.get_identity(); feature_count],
        );
        for row in rows {
            let edges = params.get_edge_range(row);
            total.fill(reduce.get_identity());
            for chunk_start in edges.clone().step_by(EDGE_CHUNK_SIZE) {
                chunk_total.fill(reduce.get_identity());
                for edge in chunk_start..edges.end.min(chunk_start + EDGE_CHUNK_SIZE) {
                    for_each_message_element::<T>(params, edge, |feature, value| {
                        chunk_total[feature] = reduce.combine(chunk_total[feature], value);
                    });
                }
                total
                    .iter_mut()
                    .zip(&chunk_total)
                    .for_each(|(total, &chunk_total)| *total = reduce.combine(*total, chunk_total));
            }
            total.iter_mut().for_each(|total| *total = reduce.finalize(*total, edges.len()));
            // SAFETY: `output` has a row for each row of the matrix, and tasks have disjoint rows.
            unsafe { write_output(output, row * feature_count, &total) };
        }
    });
}
