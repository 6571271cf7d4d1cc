//! The backward pass of SpMM: the gradients with respect to the features and the edge weights.

use super::dispatch::aggregate;
use super::operands::SpmmOperands;
use super::outputs::{OutputRequest, convert_grad, fill_zeros};
use super::params::{DenseMatrix, MessageGradient, ReduceOp, SpmmParams};
use super::request::SpmmRequest;
use super::spmm::compute_product;
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Context, Executor};
use crate::features;
use crate::primitives;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType, NumericType, Tensor};
use crate::transfer;

/// Returns the gradients of `x` or `x[nodes]`, and of the weights if there are any. `grad` is the
/// gradient with respect to the output.
pub fn compute_spmm_gradients(
    context: &Context,
    request: &SpmmRequest,
    grad: &Tensor,
    [x_request, weights_request]: [OutputRequest; 2],
) -> Result<[Option<Tensor>; 2]> {
    let executor =
        &request.create_executor(context, &[("grad", grad)], &[x_request, weights_request])?;
    let operands = &SpmmOperands::new(executor, request)?;
    let (csc, float_type) = (&operands.matrix.csc, operands.float_type);
    let shape = operands.get_shape_with_rows(csc.count_nodes());
    let mut grad = convert_grad(executor, grad, &shape, float_type)?;
    operands.validate_ids(executor)?;
    let x_grad = operands.resolve_feature_gradient(executor, x_request)?;
    let resolve_weight_gradient = |weights: &Tensor| {
        let grad_type = NumericType::from_float_dtype(weights.dtype).unwrap_or(float_type);
        weights_request.resolve_gradient(executor, "weights", grad_type, &weights.shape)
    };
    let weights_grad = request.weights.map_or(Ok(None), resolve_weight_gradient)?;
    if [csc.count_edges(), grad.len(), operands.dense.array.len(), operands.column_count]
        .contains(&0)
    {
        x_grad.iter().chain(&weights_grad).try_for_each(|output| fill_zeros(executor, output))?;
        return Ok([x_grad, weights_grad]);
    }
    if request.reduce != ReduceOp::Sum || weights_grad.is_some() {
        grad = transfer::to_floats(executor, "grad", &grad, float_type.get_accumulator_type())?;
    }
    let needs_edge_rows = weights_grad.is_some() || request.reduce.is_min_or_max();
    let expand_indptr = || {
        primitives::expand_offsets(
            executor,
            &csc.indptr,
            csc.count_edges(),
            IndexType::for_max_value(csc.count_nodes()),
        )
    };
    let edge_rows = needs_edge_rows.then(expand_indptr).transpose()?;
    let message_grad =
        &compute_message_gradient(executor, operands, request.reduce, grad, edge_rows.as_ref())?;
    if let Some(output) = &x_grad {
        compute_feature_gradient(executor, operands, message_grad, output)?;
    }
    if let Some((output, edge_rows)) = weights_grad.as_ref().zip(edge_rows) {
        compute_weight_gradient(executor, operands, message_grad, &edge_rows, output)?;
    }
    Ok([x_grad, weights_grad])
}

/// Backpropagates `grad` through the reduction. Max and min need `edge_rows`, the row of each edge.
fn compute_message_gradient(
    executor: &Executor,
    operands: &SpmmOperands,
    reduce: ReduceOp,
    grad: Tensor,
    edge_rows: Option<&IndexArray>,
) -> Result<MessageGradient> {
    let params = &operands.to_params(reduce);
    if reduce == ReduceOp::Mean {
        let scaled_grad = Tensor::empty(executor, grad.dtype, &grad.shape)?;
        match executor.get_backend() {
            Backend::Cpu => cpu::divide_by_degree(params, &grad, &scaled_grad),
            Backend::Cuda(stream) => cuda::divide_by_degree(stream, params, &grad, &scaled_grad)?,
        }
        return Ok(MessageGradient { grad: scaled_grad, selected_edges: None });
    }
    let Some(edge_rows) = edge_rows.filter(|_| reduce.is_min_or_max()) else {
        return Ok(MessageGradient { grad, selected_edges: None });
    };
    let output = Tensor::empty(executor, grad.dtype, &grad.shape)?;
    compute_product(executor, operands, reduce, &output)?;
    let index_type = IndexType::for_max_value(params.csc.count_edges());
    let mut selected_edges = IndexArrayMut::new(executor, index_type, output.len())?;
    match executor.get_backend() {
        Backend::Cpu => cpu::find_selected_edges(params, &output, &mut selected_edges),
        Backend::Cuda(stream) => {
            cuda::find_selected_edges(stream, params, edge_rows, &output, &selected_edges)?
        }
    }
    Ok(MessageGradient { grad, selected_edges: Some(selected_edges.freeze()) })
}

/// Sums over the transposed matrix. That needs no atomics, so the rounding is deterministic.
fn compute_feature_gradient(
    executor: &Executor,
    operands: &SpmmOperands,
    message_grad: &MessageGradient,
    output: &Tensor,
) -> Result {
    let csc = &operands.matrix.to_transposed(executor, operands.column_count)?;
    let forward_positions = csc.edge_ids.as_ref().expect("a transpose has edge_ids");
    let permute = |weights| features::take_rows(executor, weights, forward_positions);
    let weights = operands.weights.as_ref().map(permute).transpose()?;
    let params = SpmmParams {
        csc,
        max_degree: csc.count_edges(),
        row_order: operands.row_order.as_ref().filter(|order| order.len() == csc.count_nodes()),
        dense: &DenseMatrix::new(message_grad.grad.clone(), None),
        weights: weights.as_ref(),
        reduce: ReduceOp::Sum,
        selected_edges: message_grad.selected_edges.as_ref(),
        pending_validation: None,
    };
    aggregate(executor, &params, output).map(drop)
}

/// `output` has the shape and edge order of the caller's weights.
fn compute_weight_gradient(
    executor: &Executor,
    operands: &SpmmOperands,
    message_grad: &MessageGradient,
    edge_rows: &IndexArray,
    output: &Tensor,
) -> Result {
    let (params, grad_type) =
        (&operands.to_params(ReduceOp::Sum), message_grad.grad.get_float_type());
    operands.matrix.write_edge_values(executor, output, grad_type, |output| {
        match executor.get_backend() {
            Backend::Cpu => cpu::compute_edge_dot_products(params, edge_rows, message_grad, output),
            Backend::Cuda(stream) => {
                cuda::compute_edge_dot_products(stream, params, edge_rows, message_grad, output)?
            }
        }
        Ok(())
    })
}
