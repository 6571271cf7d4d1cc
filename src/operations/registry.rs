//! The `registry` namespace: listing and extending the function table.

use crate::base::Result;
use crate::execution::Context;
use crate::registry::{
    FUNCTION_TABLE, FunctionTable, PackedValue, Value, operation, options, value_map,
};
use crate::tensor::Tensor;

options!(FunctionDescription<'a> { signature: &'a str = "(...) -> any", summary: &'a str = "" });

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "registry._CAPI_ListFunctions", "Lists all functions in the table, sorted by name.",
        list_functions() -> "list[{name, signature, summary}]");
    operation!(table, "registry._CAPI_RegisterFunction", "Registers a host's function under a new name. It cannot be unregistered.",
        register_host_function(name: &str, function: &PackedValue, options: FunctionDescription) -> "none");
    operation!(table, "registry._CAPI_Echo", "Returns a copy of `value`, for testing a binding.",
        echo_value(value: &PackedValue) -> "any");
    operation!(table, "registry._CAPI_Ignore", "Takes three tensors and does nothing, for timing a binding.",
        ignore_tensors(a: Option<&Tensor>, b: Option<&Tensor>, c: Option<&Tensor>) -> "none");
}

fn list_functions(_: &Context) -> Vec<Result<Value>> {
    let entries = FUNCTION_TABLE.list_functions().into_iter();
    entries
        .map(|(name, entry)| {
            value_map! { "name": name, "signature": &*entry.signature, "summary": &*entry.summary }
        })
        .collect()
}

fn register_host_function(
    _: &Context,
    name: &str,
    function: &PackedValue,
    options: FunctionDescription,
) -> Result {
    FUNCTION_TABLE.register_function(
        name,
        options.signature.into(),
        options.summary.into(),
        function.to_owned()?,
    )
}

fn echo_value(_: &Context, value: &PackedValue) -> Result<Value> {
    value.to_owned()
}

fn ignore_tensors(_: &Context, _: Option<&Tensor>, _: Option<&Tensor>, _: Option<&Tensor>) {}
