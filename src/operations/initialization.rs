//! One-time initialization of the library, at the first lookup of a function.

use super::{
    attention, coo_loader, dataset, device, embedding, event, filter, global_config, graph, loader,
    registry, rows, sampling, sharding, spmm, tensor, uvm,
};
use crate::base::{Result, config, sync};
use crate::registry::{FUNCTION_TABLE, FunctionTable};
use once_cell::sync::Lazy;

/// Returns the table, with the built-in functions registered.
///
/// An invalid `GRAPHFEED_*` environment variable is reported here, before any operation runs.
pub fn get_function_table() -> Result<&'static FunctionTable> {
    static INITIALIZATION: Lazy<Result> = Lazy::new(initialize_library);
    INITIALIZATION.clone().map(|()| &FUNCTION_TABLE)
}

fn initialize_library() -> Result {
    sync::install_fork_handlers();
    config::load_defaults()?;
    let table = &FUNCTION_TABLE;
    device::register_functions(table);
    attention::register_functions(table);
    dataset::register_functions(table);
    embedding::register_functions(table);
    coo_loader::register_functions(table);
    event::register_functions(table);
    filter::register_functions(table);
    global_config::register_functions(table);
    graph::register_functions(table);
    loader::register_functions(table);
    registry::register_functions(table);
    rows::register_functions(table);
    sampling::register_functions(table);
    sharding::register_functions(table);
    spmm::register_functions(table);
    tensor::register_functions(table);
    uvm::register_functions(table);
    Ok(())
}
