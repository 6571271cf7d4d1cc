//! The CUDA back end of neighbor sampling and relabeling.
//!
//! Row and edge counts stay in GPU memory as long as worst-case buffers are small enough, so a
//! homogeneous batch normally needs one stream synchronization.

mod disjoint;
mod general;
mod hop;
mod induced;
mod params;
mod relabel;
mod relabel_state;
mod uniform;

pub use disjoint::DisjointRelabeler;
pub use hop::sample_edges;
pub use induced::find_induced_edges;
pub use relabel::CudaRelabeler;
pub use relabel_state::RelabelState;
