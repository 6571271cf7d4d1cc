//! Converts between a heterogeneous graph and an edge list for each relation.

mod build_schema;
mod edge_lists;
mod from_relations;
mod to_relations;

pub(super) use build_schema::build_schema;
pub use edge_lists::{HeteroEdges, RelationEdges};
pub(super) use from_relations::{concatenate_attributes, concatenate_endpoints};
