//! Concatenates the hops of a batch into one COO edge list, grouped by relation.

mod concatenate;
mod cpu;
mod cuda;
mod params;

pub use concatenate::{EdgeList, EdgeListColumns, concatenate_positions};
