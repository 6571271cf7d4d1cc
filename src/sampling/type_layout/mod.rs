//! Splits the fused arrays of a heterogeneous sample by node type and by relation.

mod cpu;
mod cuda;
mod layout;
mod params;
mod split;

pub use layout::NodeTypeLayout;
pub use split::{RelationOffsets, compute_lengths, split_by_lengths};
