//! The CPU back end of neighbor sampling and relabeling.
//!
//! A hop's edges are split into chunks that threads sample in parallel. Relabeling consumes the
//! chunks in order, so the result does not depend on the thread count.

mod candidates;
mod chunk_offsets;
mod disjoint_id_map;
mod hop;
mod hop_sampler;
mod induced;
mod inverse_cdf;
mod local_id_table;
mod node_id_map;
mod parallel_relabel;
mod relabel;
mod source_filter;
mod top_k;

pub use hop::sample_edges;
pub use induced::find_induced_edges;
pub use node_id_map::release_idle_id_maps;
pub use relabel::CpuRelabeler;
