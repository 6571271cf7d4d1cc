//! Lays out the rows of a hop, for both one-hop and multi-hop sampling.

use super::context::SamplingContext;
use super::exclusion::ExcludedEdges;
use super::limits::check_item_count;
use super::params::{Frontier, FrontierTrees, NodeList};
use super::request::FrontierExpansion;
use super::rule::HopRules;
use super::segment::RowSegment;
use super::sparse_rows::{SparseRowQuery, list_sparse_rows, prefers_sparse_rows};
use super::type_layout::NodeTypeLayout;
use crate::base::Result;
use crate::execution::DeferredCount;
use crate::features;
use crate::tensor::IndexArray;
use smallvec::SmallVec;
use std::ops::Range;

/// The rows of a hop. A heterogeneous hop is relation-major. If its rows are dense, each relation
/// has a row for each node of its destination type. If they are sparse, it has one only for those
/// nodes that have an in-edge of the relation.
pub struct HopRows {
    segments: SmallVec<[RowSegment; 1]>,
    /// See `Frontier::nodes`.
    nodes: IndexArray,
    tree_ids: Option<IndexArray>,
    /// See `Frontier::row_ids`.
    row_ids: Option<IndexArray>,
    /// See `HopRecord::relation_offsets`.
    relation_offsets: Vec<usize>,
    first_active_row: DeferredCount,
    row_count: DeferredCount,
    labor_key: u64,
}

/// What a sample keeps of a hop besides its `SampledHop`.
pub struct HopRecord {
    pub row_count: DeferredCount,
    /// See `FusedHop::row_ids`.
    pub row_ids: Option<IndexArray>,
    /// The first row of each relation, then the row count. Empty for a homogeneous graph.
    pub relation_offsets: Vec<usize>,
    /// For a sharded graph, the global ID of each edge, which could not be fetched later.
    pub edge_ids: Option<IndexArray>,
}

/// The destination nodes of a hop.
pub struct Destinations<'a> {
    /// On the worker's device. The nodes may repeat.
    pub list: NodeList<'a>,
    /// `Some` for a heterogeneous graph, where it replaces both counts.
    pub layout: Option<&'a NodeTypeLayout>,
    pub node_count: DeferredCount,
    /// How many nodes there were before the previous hop.
    pub old_node_count: DeferredCount,
    pub expansion: FrontierExpansion,
}

impl Destinations<'_> {
    /// Returns the index of the first node that gets edges.
    pub fn get_first_active_node(&self) -> DeferredCount {
        match (self.expansion, self.layout) {
            (FrontierExpansion::AllNodes, _) => DeferredCount::Known(0),
            (FrontierExpansion::NewNodes, None) => self.old_node_count,
            (FrontierExpansion::NewNodes, Some(layout)) => {
                DeferredCount::Known(layout.get_first_new_node())
            }
        }
    }
}

impl HopRows {
    /// Returns a row for each of the first `row_count` nodes of `list`, in no segment yet.
    fn for_nodes(rules: &HopRules, list: NodeList, row_count: DeferredCount) -> Self {
        Self {
            segments: SmallVec::new(),
            nodes: list.nodes.clone(),
            tree_ids: list.tree_ids.cloned(),
            row_ids: None,
            relation_offsets: Vec::new(),
            first_active_row: DeferredCount::Known(0),
            row_count,
            labor_key: rules.key,
        }
    }

    /// A row's random key depends only on its relation and on its node's per-type local ID.
    pub fn new(
        context: &SamplingContext,
        rules: &HopRules,
        destinations: Destinations,
    ) -> Result<Self> {
        let mut rows = Self::for_nodes(rules, destinations.list, destinations.node_count);
        let first_active_node = destinations.get_first_active_node();
        let Some(layout) = destinations.layout else {
            rows.segments.push(RowSegment::new(context, 0, rules.by_relation[0]));
            rows.first_active_row = first_active_node;
            return Ok(rows);
        };
        let (worker, first_active_node) =
            (context.get_worker(), first_active_node.get_upper_bound());
        if prefers_sparse_rows(worker, layout.count_dense_rows(), layout.count_nodes()) {
            let per_type_ids = layout.build_per_type_ids(worker)?;
            let node_range = first_active_node..layout.count_nodes();
            rows.add_sparse_rows(context, rules, node_range, per_type_ids.as_ref())?;
        } else {
            rows.add_dense_rows(context, rules, layout, first_active_node)?;
        }
        Ok(rows)
    }

    /// Returns the rows of the nodes of `list`, whose per-type local IDs are the int32 `row_ids`.
    /// For a heterogeneous graph, it also returns the index in `list` of each row's node.
    pub fn with_row_ids(
        context: &SamplingContext,
        rules: &HopRules,
        list: NodeList,
        row_ids: &IndexArray,
    ) -> Result<(Self, Option<IndexArray>)> {
        let mut rows = Self::for_nodes(rules, list, DeferredCount::Known(row_ids.len()));
        if context.graph.get_schema().is_none() {
            rows.segments.push(RowSegment::new(context, 0, rules.by_relation[0]));
            return Ok((Self { row_ids: Some(row_ids.clone()), ..rows }, None));
        }
        rows.add_sparse_rows(context, rules, 0..row_ids.len(), None)?;
        let node_indices = rows.row_ids.take().expect("the rows are sparse");
        rows.row_ids = Some(features::take_ids(context.get_worker(), row_ids, &node_indices)?);
        Ok((rows, Some(node_indices)))
    }

    pub fn into_record(self) -> HopRecord {
        let Self { row_count, row_ids, relation_offsets, .. } = self;
        HopRecord { row_count, row_ids, relation_offsets, edge_ids: None }
    }

    /// Creates a segment for each relation and each range of its destination nodes.
    fn add_dense_rows(
        &mut self,
        context: &SamplingContext,
        rules: &HopRules,
        layout: &NodeTypeLayout,
        first_active_node: usize,
    ) -> Result {
        let mut row_count = 0;
        self.relation_offsets.reserve(rules.by_relation.len() + 1);
        self.relation_offsets.push(0);
        let relations = layout.schema.relations.iter().zip(&rules.by_relation);
        for (index, (relation, rule)) in relations.enumerate() {
            let rule = rule.with_first_row(row_count);
            for nodes in layout.get_ranges(relation.destination_type) {
                let is_active = nodes.start >= first_active_node;
                let rule = if is_active { rule } else { rule.with_zero_fanout() };
                let mut segment = RowSegment::new(context, index, rule);
                (segment.first_row, segment.first_node) = (row_count, nodes.start);
                self.segments.push(segment);
                row_count += nodes.len();
            }
            self.relation_offsets.push(row_count);
        }
        self.row_count = DeferredCount::Known(row_count);
        check_item_count("rows in a hop, over all relations", row_count)
    }

    /// Lists the sparse rows, and creates a segment for each relation that has any.
    fn add_sparse_rows(
        &mut self,
        context: &SamplingContext,
        rules: &HopRules,
        node_range: Range<usize>,
        per_type_ids: Option<&IndexArray>,
    ) -> Result {
        let query = SparseRowQuery {
            segments: context.attributes.segments.as_ref().expect("the graph is heterogeneous"),
            relation_count: rules.by_relation.len(),
            nodes: &self.nodes,
            node_range,
            tree_ids: self.tree_ids.as_ref(),
            per_type_ids,
        };
        let rows = list_sparse_rows(context.get_worker(), &query)?;
        self.row_count = DeferredCount::Known(rows.row_ids.len());
        let row_ranges = rows.relation_offsets.windows(2).enumerate();
        for (relation, range) in row_ranges.filter(|(_, range)| range[0] < range[1]) {
            let mut segment = RowSegment::new(context, relation, rules.by_relation[relation]);
            (segment.first_row, segment.first_node) = (range[0], range[0]);
            self.segments.push(segment);
        }
        (self.nodes, self.tree_ids) = (rows.segment_ids, rows.tree_ids);
        (self.row_ids, self.relation_offsets) = (Some(rows.row_ids), rows.relation_offsets);
        Ok(())
    }

    /// Returns the frontier of these rows.
    pub fn to_frontier<'a>(
        &'a self,
        tree_times: Option<&'a IndexArray>,
        excluded: &'a ExcludedEdges,
    ) -> Frontier<'a> {
        let trees = self.tree_ids.as_ref().zip(tree_times);
        Frontier {
            nodes: &self.nodes,
            row_ids: self.row_ids.as_ref(),
            trees: trees.map(|(tree_ids, times)| FrontierTrees { tree_ids, times }),
            segments: &self.segments,
            first_active_row: self.first_active_row,
            row_count: self.row_count,
            has_distinct_rows: false,
            excluded,
            labor_key: self.labor_key,
        }
    }
}
