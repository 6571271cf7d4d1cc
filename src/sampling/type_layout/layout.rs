//! Tracks the node type of each entry in a heterogeneous batch's fused node array.
//!
//! All node types share one array, and all relations of a hop share one CSC. Relations are sorted
//! by source type, so the nodes that a hop appends are grouped by node type.

use super::params::TypeOffsetQuery;
use super::split::{RelationOffsets, compute_lengths};
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, DeferredCount, Executor};
use crate::graph::{NodeType, Schema};
use crate::primitives::{self, ConcatSegment};
use crate::tensor::{IndexArray, IndexType};
use std::ops::Range;
use std::sync::Arc;

/// The ranges of the fused node array that belong to each node type. Its lists are indexed by node
/// type.
#[derive(Clone)]
pub struct NodeTypeLayout {
    pub schema: Arc<Schema>,
    ranges_by_type: Vec<Vec<Range<usize>>>,
    pub node_counts: Vec<usize>,
    /// The number of nodes that the seeds added, and then each hop.
    pub new_node_counts: Vec<Vec<usize>>,
    /// The range that the last `append_nodes` added.
    latest_range: Range<usize>,
}

impl NodeTypeLayout {
    pub fn new(schema: &Arc<Schema>) -> Self {
        let type_count = schema.node_types.len();
        Self {
            schema: schema.clone(),
            ranges_by_type: vec![Vec::new(); type_count],
            node_counts: vec![0; type_count],
            new_node_counts: vec![Vec::new(); type_count],
            latest_range: 0..0,
        }
    }

    /// Returns the non-empty ranges of `node_type`, in ascending order.
    pub fn get_ranges(&self, node_type: usize) -> &[Range<usize>] {
        &self.ranges_by_type[node_type]
    }

    /// Returns the number of recorded nodes of all types.
    pub fn count_nodes(&self) -> usize {
        self.latest_range.end
    }

    /// Returns the number of pairs of a relation and a node of its destination type.
    pub fn count_dense_rows(&self) -> usize {
        let relations = self.schema.relations.iter();
        relations.map(|relation| self.node_counts[relation.destination_type]).sum()
    }

    /// Returns the index of the first node that the seeds or the latest hop added.
    pub fn get_first_new_node(&self) -> usize {
        self.latest_range.start
    }

    /// Records that the node array has grown by `counts` nodes of each type.
    pub fn append_nodes(&mut self, counts: impl Iterator<Item = usize>) {
        self.latest_range.start = self.latest_range.end;
        for (node_type, count) in counts.enumerate() {
            let start = self.latest_range.end;
            self.ranges_by_type[node_type].extend((count > 0).then_some(start..start + count));
            self.new_node_counts[node_type].push(count);
            self.node_counts[node_type] += count;
            self.latest_range.end += count;
        }
    }

    /// Finds and records the types of the entries of `nodes[..node_count]` that are not yet
    /// recorded. A GPU synchronizes.
    pub fn record_new_nodes(
        &mut self,
        executor: &Executor,
        nodes: &IndexArray,
        node_count: DeferredCount,
    ) -> Result {
        // Without row offsets, the `indptr` argument is not read.
        self.record_hop(executor, nodes, node_count, nodes, Vec::new()).map(drop)
    }

    /// Like `record_new_nodes`, but also reads the hop's `indptr` at the first row of each
    /// relation, within the same synchronization.
    pub fn record_hop(
        &mut self,
        executor: &Executor,
        nodes: &IndexArray,
        node_count: DeferredCount,
        indptr: &IndexArray,
        row_offsets: Vec<usize>,
    ) -> Result<RelationOffsets> {
        let (node_types, first_node) = (&self.schema.node_types, self.latest_range.end);
        let query = TypeOffsetQuery {
            node_types,
            nodes,
            first_node,
            node_count,
            indptr,
            rows: &row_offsets,
        };
        let mut node_offsets = match executor.get_backend() {
            Backend::Cpu => cpu::find_offsets(&query),
            Backend::Cuda(stream) => cuda::find_offsets(stream, &query)?,
        };
        let edge_offsets = node_offsets.split_off(node_types.len());
        node_offsets.insert(0, first_node);
        self.append_nodes(compute_lengths(&node_offsets));
        Ok(RelationOffsets { rows: row_offsets, edges: edge_offsets })
    }

    /// Splits the fused node array by type, and converts its global IDs to per-type IDs.
    pub fn split_nodes(&self, executor: &Executor, nodes: &IndexArray) -> Result<Vec<IndexArray>> {
        self.split_with_offsets(executor, nodes, |node_type| -(node_type.node_range.start as i64))
    }

    /// Splits an array with one value for each fused node by type.
    pub fn split_node_values(
        &self,
        executor: &Executor,
        values: &IndexArray,
    ) -> Result<Vec<IndexArray>> {
        self.split_with_offsets(executor, values, |_| 0)
    }

    /// Splits `values` by type, and adds `get_offset(node_type)` to each value.
    fn split_with_offsets(
        &self,
        executor: &Executor,
        values: &IndexArray,
        get_offset: impl Fn(&NodeType) -> i64,
    ) -> Result<Vec<IndexArray>> {
        let types = self.ranges_by_type.iter().zip(&self.schema.node_types);
        let groups = types.map(|(ranges, node_type)| {
            let slices = ranges.iter().map(|range| values.slice_range(range.clone()));
            slices.map(|slice| ConcatSegment::from_ids(slice, get_offset(node_type))).collect()
        });
        let groups: Vec<Vec<_>> = groups.collect();
        primitives::concatenate_groups(executor, &groups, None, values.get_index_type())
    }

    /// Returns the index of each recorded node among those of its type, or `None` if only one type
    /// has nodes.
    pub fn build_per_type_ids(&self, executor: &Executor) -> Result<Option<IndexArray>> {
        if self.node_counts.contains(&self.count_nodes()) {
            return Ok(None);
        }
        let mut segments_by_start = Vec::new();
        for ranges in &self.ranges_by_type {
            let mut first_id = 0;
            for range in ranges {
                let sequence = ConcatSegment::from_sequence(range.len(), first_id);
                segments_by_start.push((range.start, sequence));
                first_id += range.len();
            }
        }
        segments_by_start.sort_by_key(|&(start, _)| start);
        let segments: Vec<_> = segments_by_start.into_iter().map(|(_, segment)| segment).collect();
        primitives::concatenate(executor, &segments, None, IndexType::Int32).map(Some)
    }
}
