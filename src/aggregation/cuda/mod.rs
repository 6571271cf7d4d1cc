//! The CUDA back end: kernel selection, launch geometry and launches.

mod arguments;
mod edge_softmax;
mod row_sum;
mod sddmm;
mod spmm;
mod transpose;

pub use edge_softmax::{append_self_loops, normalize_edges};
pub use row_sum::sum_rows;
pub use sddmm::combine_endpoints;
pub use spmm::{
    aggregate, compute_edge_dot_products, divide_by_degree, find_selected_edges,
    start_csc_validation,
};
pub use transpose::transpose_padded;
