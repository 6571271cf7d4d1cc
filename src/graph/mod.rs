//! Graphs in CSC form: construction, validation, device placement, and indexes built on demand.
//!
//! A *row* is the in-edges of one node, and a *position* is an index into `Csc::indices`. In a
//! heterogeneous graph, a *segment* is the part of a row that belongs to one relation.

mod attach_attributes;
mod clustering;
mod coo_to_csc;
mod csc;
mod csc_rows;
mod edge_attributes;
mod edge_groups;
mod edge_id_index;
mod from_csc;
mod from_edges;
mod hetero;
mod lazy_indexes;
mod node_timeline;
mod node_weights;
mod out_edges;
mod pair_times;
mod placement;
mod reverse;
mod schema;
mod segments;
mod shard;
mod sparse_ids;
mod storage;
mod times;
mod typed_values;
mod validation;
mod weights;

pub use attach_attributes::{AttributeArrays, AttributeInputs};
pub use clustering::compute_cluster_order;
pub use csc::Csc;
pub use edge_attributes::EdgeAttributes;
pub use edge_id_index::EdgeIdIndex;
pub use from_csc::ArrayOwnership;
pub use hetero::{HeteroEdges, RelationEdges};
pub use node_weights::NodeWeights;
pub use out_edges::get_guide_bucket;
pub use pair_times::TimedPairs;
pub use schema::{NodeType, PairOrientation, Relation, Schema};
pub use segments::{DeviceRelationSegments, RelationSegments};
pub use shard::{
    EdgePart, IdTypes, OwnerRequest, OwnerResponses, RequestKind, compute_array_fingerprint,
    compute_fingerprint, ensure_equal_on_all_ranks,
};
pub use storage::{AdjacencyList, Graph, LocalShard, OutEdgeWeights, Shard};
pub use times::to_timestamps;
pub use typed_values::{ByType, OwnedByType};
pub use validation::{validate_indptr, validate_length, validate_not_flattened};
