//! The `utils.filter` namespace: hash sets of IDs, with DGL's function names.

use crate::base::Result;
use crate::execution::{Context, Executor};
use crate::filter::{Filter, Membership};
use crate::registry::{FunctionTable, HostObject, operation};
use crate::tensor::{IndexArray, Tensor};
use crate::transfer;
use std::sync::Arc;

impl HostObject for Filter {
    const TYPE_NAME: &'static str = "Filter";
}

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "utils.filter._CAPI_DGLFilterCreateFromSet", "Creates a hash set of `ids`, on their device.",
        create_filter(ids: &Tensor) -> "Filter");
    operation!(table, "utils.filter._CAPI_DGLFilterFindIncludedIndices",
        "Returns the ascending positions of `test` whose ID is in the set.",
        find_included(filter: Arc<Filter>, test: &Tensor) -> "tensor");
    operation!(table, "utils.filter._CAPI_DGLFilterFindExcludedIndices",
        "Returns the ascending positions of `test` whose ID is not in the set.",
        find_excluded(filter: Arc<Filter>, test: &Tensor) -> "tensor");
    operation!(table, "utils.filter._CAPI_ListIds", "Returns the set's IDs as int64, in unspecified order, on its device.",
        list_ids(filter: Arc<Filter>) -> "tensor");
}

fn create_filter(context: &Context, ids: &Tensor) -> Result<Arc<Filter>> {
    let executor = Executor::for_inputs(context, [("ids", ids.get_device())])?;
    Filter::new(&executor, &transfer::to_index_array(&executor, "ids", ids)?).map(Arc::new)
}

fn list_ids(context: &Context, filter: Arc<Filter>) -> Result<IndexArray> {
    filter.list_ids(&Executor::for_device(context, filter.get_device())?)
}

fn find_positions(
    context: &Context,
    filter: &Filter,
    test: &Tensor,
    membership: Membership,
) -> Result<IndexArray> {
    let executor = Executor::for_inputs(
        context,
        [("filter", filter.get_device()), ("test", test.get_device())],
    )?;
    let positions = filter.find_positions(
        &executor,
        &transfer::to_1d_index_array(&executor, "test", test)?,
        membership,
    )?;
    transfer::shrink_ids_to_fit(&executor, &positions)
}

fn find_included(context: &Context, filter: Arc<Filter>, test: &Tensor) -> Result<IndexArray> {
    find_positions(context, &filter, test, Membership::Included)
}

fn find_excluded(context: &Context, filter: Arc<Filter>, test: &Tensor) -> Result<IndexArray> {
    find_positions(context, &filter, test, Membership::Excluded)
}
