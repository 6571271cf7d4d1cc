//! Negative sampling for link prediction: for each source, random destinations that are not its
//! neighbors.

mod cpu;
mod cuda;
mod params;
mod request;
mod sample;
mod sharded;
mod weight_guide;

pub use params::EdgeSearch;
pub use request::{NegativeRequest, NegativeShortage, PositivePairs, SampledNegatives};
pub use sample::{
    build_pair_set, prepare_negative_weights, sample_weighted_negatives, sample_weighted_nodes,
};
pub use sharded::serve_edge_tests;
