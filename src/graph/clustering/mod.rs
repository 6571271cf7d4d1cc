//! Orders a graph's nodes so that nodes with common sources are adjacent, for cache locality.
//!
//! The algorithm is label propagation (Raghavan, Albert and Kumara, 2007) on a few edges of each
//! node, so its cost is proportional to the node count and not the edge count. Threads update the
//! labels concurrently, so the order is nondeterministic: it may affect speed, but never a result.

mod cpu;
mod cuda;
mod order;
mod params;

pub use order::compute_cluster_order;
