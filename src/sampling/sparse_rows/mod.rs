//! Lists only those rows of a heterogeneous hop in which the graph has edges, so that the cost of a
//! hop does not grow with the number of relations.

mod cpu;
mod cuda;
mod list;
mod params;

pub use list::{expand_sparse_offsets, list_sparse_rows, prefers_sparse_rows};
pub use params::SparseRowQuery;
