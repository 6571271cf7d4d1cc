//! The forward pass of SpMM.

use super::dispatch::aggregate;
use super::operands::SpmmOperands;
use super::outputs::{fill_zeros, resolve_output};
use super::params::ReduceOp;
use super::request::SpmmRequest;
use crate::base::Result;
use crate::execution::{Context, Executor};
use crate::tensor::Tensor;

/// Returns the reduction of each row's messages, in the dtype of `x`. A row without edges is zero.
pub fn compute_spmm(
    context: &Context,
    request: &SpmmRequest,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let executor = &request.create_executor(context, &[], &[out.into()])?;
    let operands = SpmmOperands::new(executor, request)?;
    if out.is_some() {
        // A call that fails must not have modified `out`.
        operands.validate_ids(executor)?;
    }
    let shape = operands.get_shape_with_rows(operands.matrix.csc.count_nodes());
    let output = resolve_output(executor, out, operands.float_type, &shape)?;
    compute_product(executor, &operands, request.reduce, &output)?;
    operands.finish_validation(executor).map(|()| output)
}

/// Writes the product to `output`, which has the type of `x` or its accumulator type.
pub(super) fn compute_product(
    executor: &Executor,
    operands: &SpmmOperands,
    reduce: ReduceOp,
    output: &Tensor,
) -> Result {
    let matrix = &operands.matrix;
    let sizes =
        [operands.dense.array.len(), operands.column_count, matrix.csc.count_edges(), output.len()];
    if sizes.contains(&0) {
        matrix.validate_columns(executor)?;
        return fill_zeros(executor, output);
    }
    let are_columns_valid = aggregate(executor, &operands.to_params(reduce), output)?;
    if are_columns_valid { Ok(()) } else { matrix.report_invalid_arrays(executor) }
}
