//! Ranks nodes by how often batches access them, to select the rows of a feature cache.

mod cpu;
mod cuda;
mod params;
mod rank;

pub use rank::find_most_accessed_nodes;
