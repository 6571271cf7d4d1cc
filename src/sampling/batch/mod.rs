//! Multi-hop batches, whose nodes have local IDs in order of first appearance.

mod assemble;
mod convert;
mod output;
mod pending;
mod sample;

pub use output::{Batch, BatchHop, PendingBatch};
pub use sample::sample_batch;
