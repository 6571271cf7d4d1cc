//! GraphSAGE's aggregation: each row's reduced neighbors beside its own features, so that the layer
//! is one matrix product.

use super::dispatch::sum_rows;
use super::layer_params::{RootOptions, RowSumMode, RowSumParams};
use super::operands::SpmmOperands;
use super::outputs::{OutputRequest, convert_grad, resolve_output};
use super::params::{DenseMatrix, ReduceOp};
use super::request::SpmmRequest;
use crate::base::{Result, ensure};
use crate::execution::{Context, Executor};
use crate::tensor::{NumericType, ShapeDisplay, Tensor};

pub struct RootRequest<'a> {
    /// It has no weights.
    pub spmm: SpmmRequest<'a>,
    pub applies_relu: bool,
    pub has_ones_column: bool,
    /// The columns of the result. By default it has no zero padding.
    pub width: Option<i64>,
    /// The result's type. By default it is that of `x`.
    pub output_type: Option<NumericType>,
}

struct RootOperands<'a> {
    spmm: SpmmOperands<'a>,
    options: RootOptions,
    output_shape: [i64; 2],
}

impl<'a> RootOperands<'a> {
    fn new(executor: &Executor, request: &'a RootRequest) -> Result<Self> {
        let RootRequest { applies_relu, has_ones_column, .. } = *request;
        let reduce = request.spmm.reduce;
        ensure!(!reduce.is_min_or_max(), ValueError, "reduce must be \"sum\" or \"mean\"");
        let spmm = SpmmOperands::for_layer(executor, &request.spmm)?;
        let (shape, row_count) = (&spmm.dense.array.shape, spmm.matrix.csc.count_nodes());
        ensure!(
            shape.len() == 2 && shape[1] > 0,
            ValueError,
            "x has shape {}; it must be (nodes, features)",
            ShapeDisplay(shape)
        );
        spmm.ensure_rows_are_sources("the root features")?;
        let min_width = 2 * shape[1] + i64::from(has_ones_column);
        let width = request.width.unwrap_or(min_width);
        ensure!(
            (min_width..=1 << 26).contains(&width),
            ValueError,
            "width is {width}; it must be from {min_width} to 2^26"
        );
        let options =
            RootOptions { is_mean: reduce == ReduceOp::Mean, applies_relu, has_ones_column };
        Ok(Self { spmm, options, output_shape: [row_count as i64, width] })
    }
}

/// Returns, for each row `i`: the sum or mean of its sources, the features of source `i`, an
/// optional 1, and zeros up to the requested width.
pub fn aggregate_with_root(
    context: &Context,
    request: &RootRequest,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let executor = &request.spmm.create_executor(context, &[], &[out.into()])?;
    let RootOperands { spmm, options, output_shape } = RootOperands::new(executor, request)?;
    let output = resolve_output(
        executor,
        out,
        request.output_type.unwrap_or(spmm.float_type),
        &output_shape,
    )?;
    let width = spmm.dense.count_features();
    let params = RowSumParams::new(RowSumMode::WithRoot, &spmm.matrix.csc, &spmm.dense, width);
    sum_rows(executor, &RowSumParams { root: options, ..params }, &output).map(|()| output)
}

/// Returns the gradient of `x`, or of `x[nodes]` if the request has `nodes`.
pub fn compute_root_gradient(
    context: &Context,
    request: &RootRequest,
    grad: &Tensor,
    x_request: OutputRequest,
) -> Result<Option<Tensor>> {
    let executor = &request.spmm.create_executor(context, &[("grad", grad)], &[x_request])?;
    let RootOperands { spmm, options, output_shape } = RootOperands::new(executor, request)?;
    let grad =
        DenseMatrix::new(convert_grad(executor, grad, &output_shape, spmm.float_type)?, None);
    let Some(x_grad) = spmm.resolve_feature_gradient(executor, x_request)? else { return Ok(None) };
    let transposed = spmm.matrix.to_transposed(executor, spmm.column_count)?;
    let params = RowSumParams {
        root: options,
        activations: Some(&spmm.dense),
        forward_indptr: Some(&spmm.matrix.csc.indptr),
        ..RowSumParams::new(
            RowSumMode::WithRootGradient,
            &transposed,
            &grad,
            spmm.dense.count_features(),
        )
    };
    sum_rows(executor, &params, &x_grad).map(|()| Some(x_grad))
}
