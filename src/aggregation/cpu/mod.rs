//! The CPU back end. SpMM has a scalar reference implementation, and a tuned SIMD implementation.

mod edge_softmax;
mod feature_block;
mod feature_tile;
mod gradients;
mod reference;
mod row_sum;
mod rows;
mod sddmm;
mod simd;
mod simd_kernel;
mod source_batch;
mod spmm;

pub use edge_softmax::{append_self_loops, normalize_edges};
pub use gradients::{
    compute_edge_dot_products, divide_by_degree, find_selected_edges, sum_selected_messages,
};
pub use row_sum::sum_rows;
pub use sddmm::combine_endpoints;
pub use simd::{get_cpu_path_name, get_simd_level};
pub use spmm::aggregate;
