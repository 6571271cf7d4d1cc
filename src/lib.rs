//! Mini-batches for graph neural networks, behind a small C ABI.
//!
//! Each group of modules is a layer, and imports only from the layers listed after it.
//! `docs/architecture.md` describes them.

pub mod exports;

mod operations;

mod registry;

mod io;
mod loader;

mod aggregation;
mod embedding;
mod sampling;

mod features;
mod filter;
mod graph;
mod sharding;

mod transfer;

mod primitives;

mod tensor;

mod execution;

mod memory;

mod cuda;
mod parallel;

mod base;
