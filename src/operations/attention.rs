//! The `attention` namespace: SDDMM, the edge softmax and GAT's fused aggregation.

use super::spmm::EdgeOptions;
use crate::aggregation::{
    self, AttentionRequest, OutputRequest, ReduceOp, SddmmOp, SddmmRequest, SparseInput,
    SpmmRequest,
};
use crate::base::Result;
use crate::execution::Context;
use crate::features::RowTable;
use crate::registry::{FunctionTable, Value, operation, options, string_enum, value_map};
use crate::tensor::{NumericType, Tensor};

string_enum!(SddmmOp { "dot" => Dot, "add" => Add, "mul" => Mul });

options!(SddmmOptions { operation: SddmmOp = SddmmOp::Dot, edges: EdgeOptions });
options!(SddmmGradients<'a> {
    source_rows: OutputRequest<'a> = OutputRequest::Allocate,
    destination_rows: OutputRequest<'a> = OutputRequest::Allocate,
});
options!(SoftmaxOptions { edges: EdgeOptions });
options!(SoftmaxGradients<'a> { edge_scores: OutputRequest<'a> = OutputRequest::Allocate });
options!(AttentionOptions<'a> {
    negative_slope: f64 = 0.2,
    self_loops: bool = false,
    dropout: f64 = 0.0,
    seed: Option<&'a Tensor> = None,
    nodes: Option<&'a Tensor> = None,
    dtype: Option<NumericType> = None,
    edges: EdgeOptions,
});
options!(AttentionGradients<'a> {
    x: OutputRequest<'a> = OutputRequest::Allocate,
    source_scores: OutputRequest<'a> = OutputRequest::Allocate,
    destination_scores: OutputRequest<'a> = OutputRequest::Allocate,
});

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "attention._CAPI_Sddmm", "For each edge, combines its source's row with its destination's row. \"dot\" reduces the last axis.",
        compute_sddmm(edges: SparseInput, source_rows: &Tensor, destination_rows: &Tensor, options: SddmmOptions, out: Option<&Tensor>) -> "tensor");
    operation!(table, "attention._CAPI_SddmmBackward", "Returns the input gradients of `attention._CAPI_Sddmm`, given `grad`, the gradient of its output.",
        compute_sddmm_gradients(edges: SparseInput, source_rows: &Tensor, destination_rows: &Tensor, grad: &Tensor, options: SddmmOptions, needs_input_grad: SddmmGradients) -> "{source_rows: tensor, destination_rows: tensor}");
    operation!(table, "attention._CAPI_EdgeSoftmax", "Returns the softmax of `edge_scores` over the edges into each destination node.",
        compute_edge_softmax(edges: SparseInput, edge_scores: &Tensor, options: SoftmaxOptions, out: Option<&Tensor>) -> "tensor");
    operation!(table, "attention._CAPI_EdgeSoftmaxBackward", "Returns the input gradient of `attention._CAPI_EdgeSoftmax`, given `grad`, the gradient of its output.",
        compute_edge_softmax_gradient(edges: SparseInput, edge_scores: &Tensor, grad: &Tensor, options: SoftmaxOptions, needs_input_grad: SoftmaxGradients) -> "{edge_scores: tensor}");
    operation!(table, "attention._CAPI_Aggregate", "For each destination node, sums its sources' rows of `x`, weighted by the softmax of `leaky_relu(source score + destination score)`.",
        aggregate_with_attention(edges: SparseInput, x: RowTable, source_scores: &Tensor, destination_scores: &Tensor, options: AttentionOptions, out: Option<&Tensor>) -> "tensor");
    operation!(table, "attention._CAPI_AggregateBackward", "Returns the input gradients of `attention._CAPI_Aggregate`, given `grad`, the gradient of its output.",
        compute_attention_gradients(edges: SparseInput, x: RowTable, source_scores: &Tensor, destination_scores: &Tensor, grad: &Tensor, options: AttentionOptions, needs_input_grad: AttentionGradients) -> "{x, source_scores: tensor, destination_scores: tensor}");
}

impl SddmmOptions {
    fn into_request<'a>(
        self,
        edges: SparseInput<'a>,
        source_rows: &'a Tensor,
        destination_rows: &'a Tensor,
    ) -> SddmmRequest<'a> {
        SddmmRequest {
            edges: self.edges.into_request(edges),
            source_rows,
            destination_rows,
            operation: self.operation,
        }
    }
}

impl<'a> AttentionOptions<'a> {
    fn into_request(
        self,
        edges: SparseInput<'a>,
        x: RowTable<'a>,
        source_scores: &'a Tensor,
        destination_scores: &'a Tensor,
    ) -> AttentionRequest<'a> {
        let Self { negative_slope, dropout, seed, nodes, .. } = self;
        let edges = self.edges.into_request(edges);
        AttentionRequest {
            spmm: SpmmRequest { edges, x, nodes, weights: None, reduce: ReduceOp::Sum },
            source_scores,
            destination_scores,
            negative_slope,
            has_self_loops: self.self_loops,
            dropout,
            seed,
            output_type: self.dtype,
        }
    }
}

fn compute_sddmm(
    context: &Context,
    edges: SparseInput,
    source_rows: &Tensor,
    destination_rows: &Tensor,
    options: SddmmOptions,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    aggregation::compute_sddmm(
        context,
        &options.into_request(edges, source_rows, destination_rows),
        out,
    )
}

fn compute_sddmm_gradients(
    context: &Context,
    edges: SparseInput,
    source_rows: &Tensor,
    destination_rows: &Tensor,
    grad: &Tensor,
    options: SddmmOptions,
    requested: SddmmGradients,
) -> Result<Value> {
    let request = options.into_request(edges, source_rows, destination_rows);
    let outputs = [requested.source_rows, requested.destination_rows];
    let [source_grad, destination_grad] =
        aggregation::compute_sddmm_gradients(context, &request, grad, outputs)?;
    value_map! { "source_rows": source_grad, "destination_rows": destination_grad }
}

fn compute_edge_softmax(
    context: &Context,
    edges: SparseInput,
    edge_scores: &Tensor,
    options: SoftmaxOptions,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    aggregation::compute_edge_softmax(context, &options.edges.into_request(edges), edge_scores, out)
}

fn compute_edge_softmax_gradient(
    context: &Context,
    edges: SparseInput,
    edge_scores: &Tensor,
    grad: &Tensor,
    options: SoftmaxOptions,
    requested: SoftmaxGradients,
) -> Result<Value> {
    let edges = options.edges.into_request(edges);
    let scores_grad = aggregation::compute_edge_softmax_gradient(
        context,
        &edges,
        edge_scores,
        grad,
        requested.edge_scores,
    )?;
    value_map! { "edge_scores": scores_grad }
}

fn aggregate_with_attention(
    context: &Context,
    edges: SparseInput,
    x: RowTable,
    source_scores: &Tensor,
    destination_scores: &Tensor,
    options: AttentionOptions,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    let request = options.into_request(edges, x, source_scores, destination_scores);
    aggregation::aggregate_with_attention(context, &request, out)
}

#[expect(clippy::too_many_arguments, reason = "they are the table entry's parameters")]
fn compute_attention_gradients(
    context: &Context,
    edges: SparseInput,
    x: RowTable,
    source_scores: &Tensor,
    destination_scores: &Tensor,
    grad: &Tensor,
    options: AttentionOptions,
    requested: AttentionGradients,
) -> Result<Value> {
    let request = options.into_request(edges, x, source_scores, destination_scores);
    let outputs = [requested.x, requested.source_scores, requested.destination_scores];
    let [x_grad, source_grad, destination_grad] =
        aggregation::compute_attention_gradients(context, &request, grad, outputs)?;
    value_map! { "x": x_grad, "source_scores": source_grad, "destination_scores": destination_grad }
}
