//! Random walks along out-edges, and the nodes that they visit most often.

mod cpu;
mod cpu_ranking;
mod cuda;
mod node2vec;
mod params;
mod request;
mod sample;

pub use request::WalkRequest;
pub use sample::{MostVisitedNodes, VisitOptions, sample_most_visited_nodes, sample_random_walks};
