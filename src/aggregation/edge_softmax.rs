//! The softmax over the edges into each destination.

use super::dispatch::normalize_edges;
use super::layer_params::{SoftmaxGradients, SoftmaxParams};
use super::operands::validate_dense_size;
use super::outputs::{OutputRequest, convert_grad, get_float_type, resolve_output};
use super::request::SparseRequest;
use super::sparse_matrix::{MAX_ROW_COUNT, SparseMatrix};
use crate::base::Result;
use crate::execution::{Context, Executor};
use crate::tensor::Tensor;

/// Returns the matrix, and the scores in its edge order and in their accumulator type.
fn convert_operands<'a>(
    executor: &Executor,
    edges: &'a SparseRequest,
    edge_scores: &Tensor,
) -> Result<(SparseMatrix<'a>, Tensor)> {
    let accumulator_type = get_float_type("edge_scores", edge_scores)?.get_accumulator_type();
    validate_dense_size("edge_scores", &edge_scores.shape)?;
    let matrix = SparseMatrix::new(executor, edges, "a matrix has up to", MAX_ROW_COUNT)?;
    matrix.ensure_contiguous_edge_ids()?;
    matrix.validate_columns(executor)?;
    let scores = matrix.read_edge_values(executor, "edge_scores", edge_scores, accumulator_type)?;
    Ok((matrix, scores))
}

/// Normalizes each column of `edge_scores` over each row's edges. If all of a row's scores are
/// negative infinity, its weights are 0.
pub fn compute_edge_softmax(
    context: &Context,
    edges: &SparseRequest,
    edge_scores: &Tensor,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let executor =
        &edges.create_executor(context, &[("edge_scores", edge_scores)], &[out.into()])?;
    let (matrix, scores) = convert_operands(executor, edges, edge_scores)?;
    let output = resolve_output(executor, out, edge_scores.get_float_type(), &edge_scores.shape)?;
    matrix.write_edge_values(executor, &output, scores.get_float_type(), |weights| {
        let params = SoftmaxParams::new(&matrix.csc, &scores);
        normalize_edges(executor, &SoftmaxParams { weights: Some(weights), ..params })
    })?;
    Ok(output)
}

/// Returns the gradient of `edge_scores`.
pub fn compute_edge_softmax_gradient(
    context: &Context,
    edges: &SparseRequest,
    edge_scores: &Tensor,
    grad: &Tensor,
    scores_request: OutputRequest,
) -> Result<Option<Tensor>> {
    let executor = &edges.create_executor(
        context,
        &[("edge_scores", edge_scores), ("grad", grad)],
        &[scores_request],
    )?;
    let (matrix, scores) = convert_operands(executor, edges, edge_scores)?;
    let (float_type, accumulator_type) = (edge_scores.get_float_type(), scores.get_float_type());
    let grad = convert_grad(executor, grad, &edge_scores.shape, float_type)?;
    let grad = matrix.read_edge_values(executor, "grad", &grad, accumulator_type)?;
    let output =
        scores_request.resolve_gradient(executor, "edge_scores", float_type, &edge_scores.shape)?;
    let Some(output) = output else { return Ok(None) };
    matrix.write_edge_values(executor, &output, accumulator_type, |scores_grad| {
        let gradients = Some(SoftmaxGradients { weights: &grad, scores: scores_grad });
        normalize_edges(
            executor,
            &SoftmaxParams { gradients, ..SoftmaxParams::new(&matrix.csc, &scores) },
        )
    })?;
    Ok(Some(output))
}
