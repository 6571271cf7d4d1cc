//! The steps that the operations are composed of, each dispatched to a back end.
//!
//! The arguments have been validated. An output is contiguous, and of any float type.

use super::layer_params::{RowSumParams, SddmmParams, SoftmaxParams};
use super::outputs::{fill_zeros, write_accumulated};
use super::params::{DenseMatrix, ReduceOp, SpmmParams};
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::graph::Csc;
use crate::tensor::{IndexArrayMut, IndexType, Tensor};
use crate::{features, primitives};

/// Writes the product to `output`, whose accumulator type is that of the dense matrix.
///
/// Returns false if the CPU found a column out of range. A GPU reports that through
/// `params.pending_validation`.
pub fn aggregate(executor: &Executor, params: &SpmmParams, output: &Tensor) -> Result<bool> {
    match executor.get_backend() {
        Backend::Cpu => match params.selected_edges {
            Some(selected_edges) => {
                cpu::sum_selected_messages(params, selected_edges, output);
                Ok(true)
            }
            None => cpu::aggregate(params, output),
        },
        Backend::Cuda(stream) => cuda::aggregate(stream, params, output).map(|()| true),
    }
}

/// Sums the rows of `dense` over each row's edges. `weights` is as in `SpmmParams`, but is indexed
/// by `csc.edge_ids` if there are any.
pub fn sum_messages(
    executor: &Executor,
    csc: &Csc,
    dense: &DenseMatrix,
    weights: Option<&Tensor>,
    output: &Tensor,
) -> Result {
    if dense.array.len() == 0 || csc.count_edges() == 0 || output.len() == 0 {
        return fill_zeros(executor, output);
    }
    let permute = |(weights, positions)| features::take_rows(executor, weights, positions);
    let permuted_weights = weights.zip(csc.edge_ids.as_ref()).map(permute).transpose()?;
    let params = SpmmParams {
        csc,
        max_degree: csc.count_edges(),
        row_order: None,
        dense,
        weights: permuted_weights.as_ref().or(weights),
        reduce: ReduceOp::Sum,
        selected_edges: None,
        pending_validation: None,
    };
    write_accumulated(executor, output, &dense.array, |output| {
        aggregate(executor, &params, output).map(drop)
    })
}

/// Sums `edge_values` over each row's edges. It is indexed by `csc.edge_ids` if there are any.
pub fn sum_edge_values(
    executor: &Executor,
    csc: &Csc,
    edge_values: &Tensor,
    output: &Tensor,
) -> Result {
    let edge_count = csc.count_edges();
    let indices = match &csc.edge_ids {
        Some(positions) => positions.clone(),
        None => {
            primitives::create_sequence(executor, edge_count, IndexType::for_max_value(edge_count))?
        }
    };
    let csc = Csc { indptr: csc.indptr.clone(), indices, edge_ids: None };
    sum_messages(executor, &csc, &DenseMatrix::new(edge_values.clone(), None), None, output)
}

pub fn sum_rows(executor: &Executor, params: &RowSumParams, output: &Tensor) -> Result {
    if params.input.array.len() == 0 || params.input.count_sources() == 0 || output.len() == 0 {
        return fill_zeros(executor, output);
    }
    write_accumulated(executor, output, &params.input.array, |output| {
        match executor.get_backend() {
            Backend::Cpu => cpu::sum_rows(params, output),
            Backend::Cuda(stream) => cuda::sum_rows(stream, params, output)?,
        }
        Ok(())
    })
}

pub fn combine_endpoints(executor: &Executor, params: &SddmmParams, output: &Tensor) -> Result {
    let SddmmParams { csc, sources, .. } = params;
    if [sources.array.len(), sources.count_sources(), csc.count_nodes(), output.len()].contains(&0)
    {
        return fill_zeros(executor, output);
    }
    write_accumulated(executor, output, &sources.array, |output| {
        match executor.get_backend() {
            Backend::Cpu => cpu::combine_endpoints(params, output),
            Backend::Cuda(stream) => cuda::combine_endpoints(stream, params, output)?,
        }
        Ok(())
    })
}

pub fn normalize_edges(executor: &Executor, params: &SoftmaxParams) -> Result {
    if params.csc.count_nodes() == 0 || params.scores.len() == 0 {
        let mut outputs =
            params.weights.into_iter().chain(params.gradients.map(|gradients| gradients.scores));
        return outputs.try_for_each(|output| fill_zeros(executor, output));
    }
    match executor.get_backend() {
        Backend::Cpu => cpu::normalize_edges(params),
        Backend::Cuda(stream) => cuda::normalize_edges(stream, params)?,
    }
    Ok(())
}

/// Returns `csc` with the edge `row -> row` after the edges of each row. It has at least one row.
pub fn append_self_loops(executor: &Executor, csc: &Csc, column_count: usize) -> Result<Csc> {
    let edge_count = csc.count_edges() + csc.count_nodes();
    let index_type = IndexType::for_max_value(edge_count.max(column_count));
    let mut indptr = IndexArrayMut::new(executor, index_type, csc.indptr.len())?;
    let mut indices = IndexArrayMut::new(executor, index_type, edge_count)?;
    match executor.get_backend() {
        Backend::Cpu => cpu::append_self_loops(csc, &mut indptr, &mut indices),
        Backend::Cuda(stream) => {
            cuda::append_self_loops(stream, csc, column_count, &indptr, &indices)?
        }
    }
    Ok(Csc { indptr: indptr.freeze(), indices: indices.freeze(), edge_ids: None })
}

/// Returns the transpose, whose `edge_ids` are positions in `csc`.
pub fn transpose_matrix(executor: &Executor, csc: &Csc, column_count: usize) -> Result<Csc> {
    if [csc.count_nodes(), csc.count_edges(), column_count].contains(&0) {
        let indptr = IndexArrayMut::new(executor, IndexType::Int32, column_count + 1)?;
        fill_zeros(executor, &indptr)?;
        let indices = csc.indices.slice_prefix(0);
        return Ok(Csc { indptr: indptr.freeze(), edge_ids: Some(indices.clone()), indices });
    }
    match executor.get_backend() {
        Backend::Cpu => csc.transpose(executor, column_count),
        Backend::Cuda(stream) => cuda::transpose_padded(executor, stream, csc, column_count),
    }
}
