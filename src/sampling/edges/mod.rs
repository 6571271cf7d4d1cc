//! The sampled edges that a caller holds, whose sources and original IDs can be fetched later.

mod columns;
mod fetch;
mod id_offsets;
mod remove;
mod sampled_edges;

pub use columns::EdgeColumn;
pub use id_offsets::IdOffsets;
pub use sampled_edges::{EdgeArrays, SampledEdges, SourceIndices};
