//! Divides each row of a heterogeneous graph into segments, one for each relation that it contains.

mod build;
mod cpu;
mod cuda;
mod params;
mod relation_segments;

pub use params::DeviceRelationSegments;
pub use relation_segments::RelationSegments;
