//! The `spmm` namespace: aggregation over CSC arrays, a graph or a sampled hop.

use crate::aggregation::{
    self, OutputRequest, ReduceOp, RootRequest, SparseInput, SparseRequest, SpmmRequest,
};
use crate::base::Result;
use crate::execution::{Context, Executor};
use crate::features::RowTable;
use crate::graph::{Csc, Graph};
use crate::registry::{
    FromArg, FunctionTable, OptionSet, PackedValue, Value, ValueView, convert_option,
    describe_option, operation, options, string_enum, value_map,
};
use crate::sampling::SampledEdges;
use crate::tensor::{NumericType, Tensor};
use std::sync::Arc;

impl<'a> FromArg<'a> for SparseInput<'a> {
    fn describe_type() -> String {
        "[indptr, indices] | Graph | SampledEdges".into()
    }

    fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
        if let Some(sample) = Arc::<SampledEdges>::from_view(view)? {
            let (indices, column_count) = sample.get_indices()?;
            let csc = Csc { indptr: sample.indptr.clone(), indices, edge_ids: None };
            return Ok(Some(Self::Sample {
                csc,
                column_count,
                max_degree: sample.max_row_length,
                global_source_count: sample.get_global_source_count(),
            }));
        }
        let graph = Arc::from_view(view)?.map(Self::Graph);
        Ok(graph.or(FromArg::from_view(view)?.map(Self::Arrays)))
    }
}

/// A boolean requests a new array or none, and a tensor receives the result.
impl<'a> FromArg<'a> for OutputRequest<'a> {
    fn describe_type() -> String {
        "bool | tensor".into()
    }

    fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
        let flag = bool::from_view(view)?
            .map(|is_needed| if is_needed { Self::Allocate } else { Self::Skip });
        Ok(flag.or(FromArg::from_view(view)?.map(Self::Into)))
    }
}

/// The options for CSC arrays, which `options!` structs include as a group.
#[derive(Default)]
pub struct EdgeOptions {
    padded: Option<bool>,
    validate: Option<bool>,
}

impl<'a> OptionSet<'a> for EdgeOptions {
    fn describe_options() -> Vec<String> {
        ["padded", "validate"].map(describe_option::<bool>).into()
    }

    fn set_option(&mut self, key: &str, value: &'a PackedValue) -> Result<bool> {
        match key {
            "padded" => self.padded = convert_option(key, value)?,
            "validate" => self.validate = convert_option(key, value)?,
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl EdgeOptions {
    pub fn into_request(self, input: SparseInput) -> SparseRequest {
        let (is_padded, validates_on_gpu) =
            (self.padded.unwrap_or(false), self.validate.unwrap_or(true));
        SparseRequest { input, is_padded, validates_on_gpu }
    }
}

string_enum!(NumericType { "float16" => Float16, "bfloat16" => BFloat16, "float32" => Float32, "float64" => Float64 });
string_enum!(ReduceOp { "sum" => Sum, "mean" => Mean, "max" => Max, "min" => Min });

options!(SpmmOptions<'a> {
    weights: Option<&'a Tensor> = None,
    reduce: ReduceOp = ReduceOp::Sum,
    nodes: Option<&'a Tensor> = None,
    edges: EdgeOptions,
});
options!(SpmmGradients<'a> {
    x: OutputRequest<'a> = OutputRequest::Allocate,
    weights: OutputRequest<'a> = OutputRequest::Allocate,
});
options!(RootOptions<'a> {
    reduce: ReduceOp = ReduceOp::Mean,
    nodes: Option<&'a Tensor> = None,
    relu: bool = false,
    ones_column: bool = false,
    width: Option<i64> = None,
    dtype: Option<NumericType> = None,
    edges: EdgeOptions,
});
options!(RootGradients<'a> { x: OutputRequest<'a> = OutputRequest::Allocate });

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "spmm._CAPI_Spmm", "For each destination node, reduces its sources' rows of `x`, or of `x[nodes]`, multiplied by the edge weights.",
        compute_spmm(edges: SparseInput, x: RowTable, options: SpmmOptions, out: Option<&Tensor>) -> "tensor");
    operation!(table, "spmm._CAPI_SpmmBackward", "Returns the input gradients of `spmm._CAPI_Spmm`, given `grad`, the gradient of its output.",
        compute_gradients(edges: SparseInput, x: RowTable, grad: &Tensor, options: SpmmOptions, needs_input_grad: SpmmGradients) -> "{x, weights}");
    operation!(table, "spmm._CAPI_AggregateWithRoot", "For each destination node, concatenates the mean or sum of its sources' rows of `x`, its own row, an optional 1, and zeros up to `width`.",
        aggregate_with_root(edges: SparseInput, x: RowTable, options: RootOptions, out: Option<&Tensor>) -> "tensor");
    operation!(table, "spmm._CAPI_AggregateWithRootBackward", "Returns the input gradient of `spmm._CAPI_AggregateWithRoot`, given `grad`, the gradient of its output.",
        compute_root_gradient(edges: SparseInput, x: RowTable, grad: &Tensor, options: RootOptions, needs_input_grad: RootGradients) -> "{x}");
    operation!(table, "spmm._CAPI_Prepare", "Computes and caches a row order for `graph` that improves the cache locality of SpMM.",
        prepare_row_order(graph: Arc<Graph>) -> "none");
    operation!(table, "spmm._CAPI_Path", "Returns the CPU implementation in use: an instruction set, or \"plain\" for the scalar reference.",
        get_cpu_path() -> "string");
}

impl<'a> SpmmOptions<'a> {
    fn into_request(self, edges: SparseInput<'a>, x: RowTable<'a>) -> SpmmRequest<'a> {
        let Self { weights, reduce, nodes, .. } = self;
        SpmmRequest { edges: self.edges.into_request(edges), x, nodes, weights, reduce }
    }
}

impl<'a> RootOptions<'a> {
    fn into_request(self, edges: SparseInput<'a>, x: RowTable<'a>) -> RootRequest<'a> {
        let Self { reduce, nodes, width, .. } = self;
        RootRequest {
            spmm: SpmmRequest {
                edges: self.edges.into_request(edges),
                x,
                nodes,
                weights: None,
                reduce,
            },
            applies_relu: self.relu,
            has_ones_column: self.ones_column,
            width,
            output_type: self.dtype,
        }
    }
}

fn compute_spmm(
    context: &Context,
    edges: SparseInput,
    x: RowTable,
    options: SpmmOptions,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    aggregation::compute_spmm(context, &options.into_request(edges, x), out)
}

fn compute_gradients(
    context: &Context,
    edges: SparseInput,
    x: RowTable,
    grad: &Tensor,
    options: SpmmOptions,
    requested: SpmmGradients,
) -> Result<Value> {
    let (request, outputs) = (options.into_request(edges, x), [requested.x, requested.weights]);
    let [x_grad, weights_grad] =
        aggregation::compute_spmm_gradients(context, &request, grad, outputs)?;
    value_map! { "x": x_grad, "weights": weights_grad }
}

fn aggregate_with_root(
    context: &Context,
    edges: SparseInput,
    x: RowTable,
    options: RootOptions,
    out: Option<&Tensor>,
) -> Result<Tensor> {
    aggregation::aggregate_with_root(context, &options.into_request(edges, x), out)
}

fn compute_root_gradient(
    context: &Context,
    edges: SparseInput,
    x: RowTable,
    grad: &Tensor,
    options: RootOptions,
    requested: RootGradients,
) -> Result<Value> {
    let request = options.into_request(edges, x);
    value_map! { "x": aggregation::compute_root_gradient(context, &request, grad, requested.x)? }
}

fn prepare_row_order(context: &Context, graph: Arc<Graph>) -> Result {
    graph.build_cluster_order(&Executor::for_device(context, graph.get_device())?)
}

fn get_cpu_path(_: &Context) -> &'static str {
    aggregation::get_cpu_path_name()
}
