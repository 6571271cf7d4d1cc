//! Adds the mirror of each sampled edge to a batch, and merges duplicate edges.

mod cpu;
mod cuda;
mod mirror;
mod params;

pub use mirror::{add_mirrored_edges, validate_edge_features};
