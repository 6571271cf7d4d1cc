//! GAT's aggregation: the sum of each row's sources, weighted by a softmax of their scores.
//!
//! The only per-edge arrays have one value for each head. The backward pass recomputes them.

use super::dispatch::{
    append_self_loops, combine_endpoints, normalize_edges, sum_edge_values, sum_messages, sum_rows,
    transpose_matrix,
};
use super::layer_params::{
    Dropout, RowSumMode, RowSumParams, SddmmOp, SddmmParams, SoftmaxGradients, SoftmaxParams,
};
use super::operands::{SpmmOperands, validate_dense_size};
use super::outputs::{
    OutputRequest, convert_grad, get_float_type, resolve_output, take_leading_rows,
};
use super::params::DenseMatrix;
use super::request::SpmmRequest;
use crate::base::{Result, ensure, fail};
use crate::execution::{Context, Executor};
use crate::graph::Csc;
use crate::tensor::{Dims, NumericType, ShapeDisplay, Tensor};
use crate::transfer;

pub struct AttentionRequest<'a> {
    /// It has no weights. `x` is `(nodes, heads, ...)`, or `(nodes, features)` for all heads.
    pub spmm: SpmmRequest<'a>,
    /// `(nodes, heads)`, or `(nodes,)` for one head without an axis in the result.
    pub source_scores: &'a Tensor,
    pub destination_scores: &'a Tensor,
    pub negative_slope: f64,
    /// Whether each row has exactly one edge from itself, instead of those in the matrix.
    pub has_self_loops: bool,
    pub dropout: f64,
    /// One integer, which `dropout` needs.
    pub seed: Option<&'a Tensor>,
    /// The result's type. By default it is that of `x`.
    pub output_type: Option<NumericType>,
}

impl AttentionRequest<'_> {
    fn create_executor(
        &self,
        context: &Context,
        grad: Option<&Tensor>,
        outputs: &[OutputRequest],
    ) -> Result<Executor> {
        let mut inputs = vec![
            ("source_scores", self.source_scores),
            ("destination_scores", self.destination_scores),
        ];
        inputs.extend(self.seed.map(|seed| ("seed", seed)));
        inputs.extend(grad.map(|grad| ("grad", grad)));
        self.spmm.create_executor(context, &inputs, outputs)
    }

    fn convert_dropout(&self, executor: &Executor) -> Result<Option<Dropout>> {
        let probability = self.dropout;
        ensure!(
            (0.0..=1.0).contains(&probability),
            ValueError,
            "dropout is {probability}; it must be from 0 to 1"
        );
        if probability == 0.0 {
            return Ok(None);
        }
        let Some(seed) = self.seed.filter(|seed| seed.len() == 1) else {
            fail!(ValueError, "dropout is {probability}, so seed must be one integer");
        };
        let seed = transfer::to_index_array(executor, "seed", seed)?;
        Ok(Some(Dropout {
            seed: transfer::move_ids_to_device(executor, &seed, executor.get_device())?,
            threshold: (probability * 2f64.powi(32)).ceil() as u64,
            scale: if probability < 1.0 { 1.0 / (1.0 - probability) } else { 0.0 },
        }))
    }
}

struct AttentionOperands<'a> {
    request: &'a AttentionRequest<'a>,
    spmm: SpmmOperands<'a>,
    /// The matrix, with the self-loops if they are requested.
    csc: Csc,
    /// `(edges, heads)`, before the leaky ReLU, in the accumulator type of `x`.
    edge_scores: Tensor,
    dropout: Option<Dropout>,
    /// Whether several heads read the same features.
    shares_features: bool,
    output_shape: Dims,
}

impl<'a> AttentionOperands<'a> {
    fn new(executor: &Executor, request: &'a AttentionRequest) -> Result<Self> {
        let AttentionRequest { source_scores, destination_scores, negative_slope, .. } = *request;
        ensure!(
            negative_slope.is_finite(),
            ValueError,
            "negative_slope is {negative_slope}; it must be finite"
        );
        get_float_type("source_scores", source_scores)?;
        get_float_type("destination_scores", destination_scores)?;
        let dropout = request.convert_dropout(executor)?;
        let spmm = SpmmOperands::for_layer(executor, &request.spmm)?;
        let (x_shape, row_count) =
            (spmm.get_shape_with_rows(spmm.column_count), spmm.matrix.csc.count_nodes());
        let head_count = source_scores.shape.get(1).copied().unwrap_or(1);
        let lacks_head_axis = source_scores.shape.len() >= 2 && x_shape.len() == 2;
        ensure!(
            source_scores.shape.iter().skip(2).all(|&size| size == 1)
                && source_scores.shape[0] == x_shape[0]
                && (source_scores.shape.len() == 1
                    || lacks_head_axis
                    || x_shape.get(1) == Some(&head_count)),
            ValueError,
            "source_scores has shape {} and x has shape {}; they must be (nodes, heads) and (nodes, heads, ...) or (nodes, features), or (nodes,) and (nodes, ...)",
            ShapeDisplay(&source_scores.shape),
            ShapeDisplay(&x_shape)
        );
        ensure!(
            source_scores.shape[1..] == destination_scores.shape[1..],
            ValueError,
            "source_scores has shape {}, but destination_scores has {}; only the first axis may differ",
            ShapeDisplay(&source_scores.shape),
            ShapeDisplay(&destination_scores.shape)
        );
        spmm.matrix.validate_destination_count("destination_scores", destination_scores)?;
        let mut output_shape = spmm.get_shape_with_rows(row_count);
        if lacks_head_axis {
            output_shape.insert(1, head_count);
        }
        validate_dense_size("the result", &output_shape)?;
        validate_dense_size("the result's heads", &[row_count as i64 * head_count])?;

        let mut csc = spmm.matrix.csc.clone();
        if request.has_self_loops && row_count > 0 {
            spmm.ensure_rows_are_sources("self_loops")?;
            csc = append_self_loops(executor, &csc, spmm.column_count)?;
        }
        let score_type = spmm.float_type.get_accumulator_type();
        let to_dense = |scores| {
            Ok(DenseMatrix::new(transfer::to_floats(executor, "", scores, score_type)?, None))
        };
        let params = SddmmParams {
            csc: &csc,
            sources: &to_dense(source_scores)?,
            destinations: &to_dense(&destination_scores.slice_rows(0..row_count))?,
            operation: SddmmOp::Add,
            head_count: 1,
        };
        let edge_scores = Tensor::empty(
            executor,
            score_type.to_dtype(),
            &[csc.count_edges() as i64, head_count],
        )?;
        combine_endpoints(executor, &params, &edge_scores)?;
        let shares_features = lacks_head_axis && head_count > 1;
        Ok(Self { request, spmm, csc, edge_scores, dropout, shares_features, output_shape })
    }

    /// Allocates an array like `edge_scores`.
    fn allocate_edge_values(&self, executor: &Executor) -> Result<Tensor> {
        Tensor::empty(executor, self.edge_scores.dtype, &self.edge_scores.shape)
    }

    fn normalize_scores(
        &self,
        executor: &Executor,
        weights: Option<&Tensor>,
        gradients: Option<SoftmaxGradients>,
    ) -> Result {
        let params = SoftmaxParams {
            weights,
            gradients,
            negative_slope: self.request.negative_slope,
            has_appended_self_loops: self.request.has_self_loops,
            dropout: self.dropout.as_ref(),
            ..SoftmaxParams::new(&self.csc, &self.edge_scores)
        };
        normalize_edges(executor, &params)
    }

    /// Sums the rows of `input` over `csc`. `shared_mode` applies if the heads share features.
    fn sum_weighted_rows(
        &self,
        executor: &Executor,
        shared_mode: RowSumMode,
        (csc, input): (&Csc, &DenseMatrix),
        weights: &Tensor,
        output: &Tensor,
    ) -> Result {
        if !self.shares_features {
            return sum_messages(executor, csc, input, Some(weights), output);
        }
        let params = RowSumParams::new(shared_mode, csc, input, input.count_features());
        sum_rows(executor, &RowSumParams { weights: Some(weights), ..params }, output)
    }
}

/// Weights each edge by `dropout(softmax(leaky_relu(source score + destination score)))`, and sums
/// each row's sources. A row without edges is zero.
pub fn aggregate_with_attention(
    context: &Context,
    request: &AttentionRequest,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let executor = &request.create_executor(context, None, &[out.into()])?;
    let operands = AttentionOperands::new(executor, request)?;
    let output_type = request.output_type.unwrap_or(operands.spmm.float_type);
    let output = resolve_output(executor, out, output_type, &operands.output_shape)?;
    let weights = operands.allocate_edge_values(executor)?;
    operands.normalize_scores(executor, Some(&weights), None)?;
    let factors = (&operands.csc, &operands.spmm.dense);
    operands.sum_weighted_rows(executor, RowSumMode::SharedHeads, factors, &weights, &output)?;
    Ok(output)
}

/// Returns the gradients of `x` or `x[nodes]`, of the source scores and of the destination scores.
pub fn compute_attention_gradients(
    context: &Context,
    request: &AttentionRequest,
    grad: &Tensor,
    [x_request, source_request, destination_request]: [OutputRequest; 3],
) -> Result<[Option<Tensor>; 3]> {
    let executor = &request.create_executor(
        context,
        Some(grad),
        &[x_request, source_request, destination_request],
    )?;
    let operands = AttentionOperands::new(executor, request)?;
    let AttentionOperands { spmm, csc, .. } = &operands;
    let grad = convert_grad(executor, grad, &operands.output_shape, spmm.float_type)?;
    let resolve_score_gradient = |output_request: OutputRequest, name, scores: &Tensor| {
        output_request.resolve_gradient(executor, name, scores.get_float_type(), &scores.shape)
    };
    let x_grad = spmm.resolve_feature_gradient(executor, x_request)?;
    let source_grad =
        resolve_score_gradient(source_request, "source_scores", request.source_scores)?;
    let destination_grad = resolve_score_gradient(
        destination_request,
        "destination_scores",
        request.destination_scores,
    )?;

    let allocate_if =
        |is_needed: bool| is_needed.then(|| operands.allocate_edge_values(executor)).transpose();
    let weights = allocate_if(x_grad.is_some())?;
    let needs_score_grad = source_grad.is_some() || destination_grad.is_some();
    let (weights_grad, scores_grad) =
        (allocate_if(needs_score_grad)?, allocate_if(needs_score_grad)?);
    let gradients = weights_grad.as_ref().zip(scores_grad.as_ref());
    let gradients = gradients.map(|(weights, scores)| SoftmaxGradients { weights, scores });
    if let Some(weights_grad) = &weights_grad {
        let params = SddmmParams {
            csc,
            sources: &spmm.dense,
            destinations: &DenseMatrix::new(grad.clone(), None),
            operation: SddmmOp::Dot,
            head_count: weights_grad.shape[1] as usize,
        };
        combine_endpoints(executor, &params, weights_grad)?;
    }
    operands.normalize_scores(executor, weights.as_ref(), gradients)?;
    if let Some((scores_grad, output)) = scores_grad.as_ref().zip(destination_grad.as_ref()) {
        sum_edge_values(
            executor,
            csc,
            scores_grad,
            &take_leading_rows(executor, output, csc.count_nodes())?,
        )?;
    }
    if x_grad.is_some() || source_grad.is_some() {
        let transposed = &match request.has_self_loops {
            true => transpose_matrix(executor, csc, spmm.column_count)?,
            false => spmm.matrix.to_transposed(executor, spmm.column_count)?,
        };
        if let Some((scores_grad, output)) = scores_grad.as_ref().zip(source_grad.as_ref()) {
            sum_edge_values(executor, transposed, scores_grad, output)?;
        }
        if let Some((weights, output)) = weights.as_ref().zip(x_grad.as_ref()) {
            let grad_rows = match grad.shape[..] {
                [row_count, head_count, width] if operands.shares_features => {
                    grad.reshape(&[row_count * head_count, width])
                }
                _ => grad,
            };
            let factors = (transposed, &DenseMatrix::new(grad_rows, None));
            operands.sum_weighted_rows(
                executor,
                RowSumMode::SharedHeadsGradient,
                factors,
                weights,
                output,
            )?;
        }
    }
    Ok([x_grad, source_grad, destination_grad])
}
