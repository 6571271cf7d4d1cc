//! Static shapes: pads a loader's batches to capacities that rarely change.

mod buffer_builder;
mod capacities;
mod cpu;
mod cuda;
mod padded_batch;
mod params;

pub use buffer_builder::ArrayId;
pub use capacities::{BatchSizes, Capacities};
pub use padded_batch::{PaddedBatch, PaddedHop, UnpaddedArrays, pad_ids, pad_labels};
