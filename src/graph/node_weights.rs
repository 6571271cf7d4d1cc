//! Weights for sampling the nodes of one type, prepared once for any number of samples.

use super::edge_groups::EdgeGroups;
use super::storage::Graph;
use super::validation::validate_length;
use super::weights::{quantize_weights, validate_and_convert_weights};
use crate::base::{Result, fail};
use crate::execution::Executor;
use crate::primitives::{self, SearchQueries};
use crate::tensor::{IndexArray, IndexType, Tensor};
use crate::{features, transfer};

/// The arrays are on the graph's device.
#[derive(Clone)]
pub struct NodeWeights {
    pub node_type: usize,
    /// The type's local IDs in ascending order of time, or `None` if its nodes have no times.
    pub sorted_nodes: Option<IndexArray>,
    /// The exclusive int64 prefix sum of the quantized weights, in the order of `sorted_nodes`.
    pub prefix_sums: IndexArray,
    /// The length of the shortest prefix of the nodes that has a positive weight.
    pub min_prefix_length: usize,
}

impl NodeWeights {
    /// `weights` has a value for each node of `node_type`, and `name` is its argument name. If it
    /// or the graph is on a GPU, `executor` must run on that GPU.
    pub fn new(
        executor: &Executor,
        graph: &Graph,
        node_type: usize,
        name: &str,
        weights: &Tensor,
    ) -> Result<Self> {
        let (node_range, device) = (graph.get_node_range(node_type), graph.get_device());
        let node_count = node_range.len();
        validate_length(name, weights, node_count, "nodes")?;
        let weights = transfer::move_to_device(executor, weights, device)?;
        let has_times =
            graph.get_schema().is_none_or(|schema| schema.node_types[node_type].has_times);
        let timeline = graph.get_node_timeline(executor)?.filter(|_| has_times);
        let sorted_nodes = timeline.map(|timeline| timeline.sorted_nodes.slice_range(node_range));
        // Dropping a nested executor makes its results ready for other threads and streams.
        let executor = &executor.with_nested_scope_on(device)?;
        let mut weights = validate_and_convert_weights(executor, name, &weights)?;
        if let Some(sorted_nodes) = &sorted_nodes {
            weights = features::take_rows(executor, &weights, sorted_nodes)?;
        }
        let group_offsets = IndexArray::from_slice(&[0, node_count as i64])?;
        let group_offsets = transfer::move_ids_to_device(executor, &group_offsets, device)?;
        let groups = EdgeGroups::new(executor, group_offsets, node_count)?;
        let prefix_sums = quantize_weights(executor, &groups, &weights)?.prefix_sums;
        // `counts[1]` is the number of sums below 1.
        let queries = SearchQueries::Sequence(2);
        let counts = primitives::search_sorted(executor, &prefix_sums, queries, IndexType::Int64)?;
        let min_prefix_length = primitives::read_value(executor, &counts, 1)? as usize;
        if min_prefix_length > node_count {
            fail!(ValueError, "{name} has no positive weight, so there is no node to sample");
        }
        Ok(Self { node_type, sorted_nodes, prefix_sums, min_prefix_length })
    }
}
