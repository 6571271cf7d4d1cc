//! Iterates over a loader's batches in the form of PyG: one COO edge list for each relation, and a
//! node for each seed.

mod batch;
mod batch_list;
mod epoch;
mod given_targets;
mod seeds;

pub use batch::{BatchKey, CooBatch, CooLoader};
pub use batch_list::BatchList;
pub use epoch::CooEpoch;
pub use given_targets::GivenLinks;
pub use seeds::LinkLayout;
