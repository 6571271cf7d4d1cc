//! Maps an edge ID to its CSC positions. The user's IDs may be any integers, and may repeat.

mod cpu;
mod cuda;
mod index;
mod params;

pub use index::{EdgeIdIndex, EdgeIdRange};
