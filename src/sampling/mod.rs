//! Neighbor sampling, induced subgraphs and negative sampling.
//!
//! The entry points are in `batch` (multi-hop), `neighbors` (one hop) and `negatives`. They sample
//! each hop through `hop` and assign local IDs through `relabel`. Those two files dispatch to `cpu`
//! or `cuda`, which take the structs in `params` and produce identical results.

mod access_frequency;
mod batch;
mod bidirectional;
mod context;
mod cpu;
mod cuda;
mod edge_list;
mod edges;
mod exclusion;
mod fused_hop;
mod hop;
mod hop_rows;
mod integer_masks;
mod keys;
mod limits;
mod negatives;
mod neighbors;
mod params;
mod relabel;
mod relabel_bounds;
mod request;
mod rule;
mod seeds;
mod segment;
mod sharded;
mod sparse_rows;
mod type_layout;
mod walks;

pub use access_frequency::find_most_accessed_nodes;
pub use batch::{Batch, BatchHop, PendingBatch, sample_batch};
pub use bidirectional::validate_edge_features;
pub use cpu::release_idle_id_maps;
pub use edge_list::{EdgeList, EdgeListColumns};
pub use edges::{EdgeColumn, SampledEdges};
pub use exclusion::count_excluded_edges;
pub use fused_hop::{FusedHop, split_relations};
pub use integer_masks::{validate_edge_lists, validate_node_lists, validate_not_mask};
pub use negatives::{
    EdgeSearch, NegativeRequest, NegativeShortage, PositivePairs, SampledNegatives, build_pair_set,
    prepare_negative_weights, sample_weighted_negatives, sample_weighted_nodes,
};
pub use neighbors::{SampledNeighbors, sample_neighbors};
pub(crate) use request::list_sampling_options;
pub use request::{
    BatchLayout, EdgeSet, Exclusions, FrontierExpansion, SamplingMethod, SamplingOptions,
    SamplingRequest, SubgraphType,
};
pub use rule::permute_indices;
pub use sharded::connect_shard;
pub use walks::{
    MostVisitedNodes, VisitOptions, WalkRequest, sample_most_visited_nodes, sample_random_walks,
};
