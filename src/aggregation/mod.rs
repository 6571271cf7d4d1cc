//! The sparse operations of GNN layers and their gradients: SpMM, SDDMM, the edge softmax, and the
//! fused aggregations of GraphSAGE and GAT.
//!
//! A *row* of the sparse matrix is a destination node, and a *column* is a source node. In SpMM each
//! edge sends a *message*, the source's features times the edge's weight, and each row reduces its
//! messages. All back ends produce bitwise identical results for SpMM. No operation uses atomic
//! additions of floats, so each is reproducible on one device.

mod attention;
mod cpu;
mod cuda;
mod dispatch;
mod edge_softmax;
mod edge_values;
mod layer_params;
mod operands;
mod outputs;
mod params;
mod request;
mod root;
mod sddmm;
mod sparse_matrix;
mod spmm;
mod spmm_backward;

pub use attention::{AttentionRequest, aggregate_with_attention, compute_attention_gradients};
pub use cpu::get_cpu_path_name;
pub use edge_softmax::{compute_edge_softmax, compute_edge_softmax_gradient};
pub use layer_params::SddmmOp;
pub use outputs::OutputRequest;
pub use params::ReduceOp;
pub use request::{SparseInput, SparseRequest, SpmmRequest};
pub use root::{RootRequest, aggregate_with_root, compute_root_gradient};
pub use sddmm::{SddmmRequest, compute_sddmm, compute_sddmm_gradients};
pub use spmm::compute_spmm;
pub use spmm_backward::compute_spmm_gradients;
