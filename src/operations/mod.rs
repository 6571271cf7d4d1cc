//! The `_CAPI_*` functions. Each namespace has one file, which declares its functions' signatures,
//! converts their arguments and results, and calls the lower layers.

mod attention;
mod by_type;
mod coo_loader;
mod dataset;
mod device;
mod device_selection;
mod embedding;
mod event;
mod filter;
mod global_config;
mod graph;
mod initialization;
mod loader;
mod loader_batch;
mod padded_batch;
mod registry;
mod rows;
mod sampling;
mod sampling_options;
mod sharding;
mod spmm;
mod tensor;
mod uvm;

pub use initialization::get_function_table;
