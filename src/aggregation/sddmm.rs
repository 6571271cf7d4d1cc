//! SDDMM: a value for each edge, from the rows of its source and its destination.

use super::dispatch::{combine_endpoints, sum_edge_values, sum_messages};
use super::layer_params::{SddmmOp, SddmmParams};
use super::operands::validate_dense_size;
use super::outputs::{
    OutputRequest, convert_grad, get_float_type, resolve_output, take_leading_rows,
};
use super::params::DenseMatrix;
use super::request::SparseRequest;
use super::sparse_matrix::SparseMatrix;
use crate::base::{Result, ensure};
use crate::execution::{Context, Executor};
use crate::graph::Csc;
use crate::tensor::{Dims, NumericType, ShapeDisplay, Tensor};
use crate::transfer;

pub struct SddmmRequest<'a> {
    pub edges: SparseRequest<'a>,
    pub source_rows: &'a Tensor,
    /// It may have more rows than the matrix, as when the destinations are a prefix of the sources.
    pub destination_rows: &'a Tensor,
    pub operation: SddmmOp,
}

struct SddmmOperands<'a> {
    matrix: SparseMatrix<'a>,
    sources: DenseMatrix,
    destinations: DenseMatrix,
    float_type: NumericType,
    output_shape: Dims,
}

impl SddmmRequest<'_> {
    fn create_executor(
        &self,
        context: &Context,
        grad: Option<&Tensor>,
        outputs: &[OutputRequest],
    ) -> Result<Executor> {
        let mut inputs =
            vec![("source_rows", self.source_rows), ("destination_rows", self.destination_rows)];
        inputs.extend(grad.map(|grad| ("grad", grad)));
        self.edges.create_executor(context, &inputs, outputs)
    }
}

impl<'a> SddmmOperands<'a> {
    fn new(executor: &Executor, request: &'a SddmmRequest) -> Result<Self> {
        let SddmmRequest { source_rows, destination_rows, .. } = *request;
        let float_type = get_float_type("source_rows", source_rows)?;
        ensure!(
            get_float_type("destination_rows", destination_rows)? == float_type,
            TypeError,
            "source_rows has dtype {}, but destination_rows has {}; they must be equal",
            source_rows.dtype,
            destination_rows.dtype
        );
        ensure!(
            source_rows.shape[1..] == destination_rows.shape[1..],
            ValueError,
            "source_rows has shape {}, but destination_rows has {}; only the first axis may differ",
            ShapeDisplay(&source_rows.shape),
            ShapeDisplay(&destination_rows.shape)
        );
        validate_dense_size("source_rows", &source_rows.shape)?;
        request.edges.input.ensure_source_rows("source_rows", source_rows)?;
        let matrix = SparseMatrix::new(
            executor,
            &request.edges,
            "source_rows has",
            source_rows.shape[0] as usize,
        )?;
        matrix.ensure_contiguous_edge_ids()?;
        matrix.validate_columns(executor)?;
        matrix.validate_destination_count("destination_rows", destination_rows)?;
        let mut output_shape = source_rows.shape.clone();
        output_shape[0] = matrix.edge_capacity as i64;
        if request.operation == SddmmOp::Dot && output_shape.len() > 1 {
            output_shape.pop();
        }
        let to_dense =
            |rows| Ok(DenseMatrix::new(transfer::to_floats(executor, "", rows, float_type)?, None));
        let sources = to_dense(source_rows)?;
        let destinations = to_dense(&destination_rows.slice_rows(0..matrix.csc.count_nodes()))?;
        Ok(Self { matrix, sources, destinations, float_type, output_shape })
    }
}

/// Returns a row for each edge, in the inputs' dtype. `Dot` reduces their last axis.
pub fn compute_sddmm(
    context: &Context,
    request: &SddmmRequest,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let (executor, operation) =
        (&request.create_executor(context, None, &[out.into()])?, request.operation);
    let SddmmOperands { matrix, sources, destinations, float_type, output_shape } =
        &SddmmOperands::new(executor, request)?;
    let output = resolve_output(executor, out, *float_type, output_shape)?;
    matrix.write_edge_values(executor, &output, *float_type, |output| {
        let head_count = if operation == SddmmOp::Dot { output.shape[1] as usize } else { 1 };
        let params = SddmmParams { csc: &matrix.csc, sources, destinations, operation, head_count };
        combine_endpoints(executor, &params, output)
    })?;
    Ok(output)
}

/// Returns the gradients of the source rows and of the destination rows.
pub fn compute_sddmm_gradients(
    context: &Context,
    request: &SddmmRequest,
    grad: &Tensor,
    [source_request, destination_request]: [OutputRequest; 2],
) -> Result<[Option<Tensor>; 2]> {
    let executor =
        &request.create_executor(context, Some(grad), &[source_request, destination_request])?;
    let SddmmOperands { matrix, sources, destinations, float_type, output_shape } =
        SddmmOperands::new(executor, request)?;
    let grad = convert_grad(executor, grad, &output_shape, float_type)?;
    let is_sum = request.operation == SddmmOp::Add;
    let grad_type = if is_sum { grad.get_float_type() } else { float_type.get_accumulator_type() };
    let grad = matrix.read_edge_values(executor, "grad", &grad, grad_type)?;
    // For a product, `grad` weights the other endpoint's row, with a head for each of its columns.
    let backpropagate = |csc: &Csc, other_rows: &DenseMatrix, output: &Tensor| match is_sum {
        true => sum_edge_values(executor, csc, &grad, output),
        false => sum_messages(executor, csc, other_rows, Some(&grad), output),
    };
    let source_grad = source_request.resolve_gradient(
        executor,
        "source_rows",
        float_type,
        &request.source_rows.shape,
    )?;
    let destination_shape = &request.destination_rows.shape;
    let destination_grad = destination_request.resolve_gradient(
        executor,
        "destination_rows",
        float_type,
        destination_shape,
    )?;
    if let Some(output) = &source_grad {
        backpropagate(
            &matrix.to_transposed(executor, sources.count_sources())?,
            &destinations,
            output,
        )?;
    }
    if let Some(output) = &destination_grad {
        backpropagate(
            &matrix.csc,
            &sources,
            &take_leading_rows(executor, output, matrix.csc.count_nodes())?,
        )?;
    }
    Ok([source_grad, destination_grad])
}
