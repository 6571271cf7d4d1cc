//! Resolves a request's `exclude_edges` and `exclude_pairs` to positions in the graph's CSC, which
//! the samplers skip.

mod cpu;
mod cuda;
mod excluded_edges;
mod heterogeneous;
mod homogeneous;
mod index;
mod params;
mod positions;
mod sharded;

pub use cuda::DeviceExclusionMasks;
pub use excluded_edges::{ExcludedEdges, RequesterExclusions, count_excluded_edges};
pub use index::{ExclusionIndex, skip_excluded_positions};
