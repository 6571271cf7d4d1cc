//! The inputs and outputs of the CPU and CUDA back ends.
//!
//! A hop has one row for each destination node and relation. In temporal sampling each seed time
//! starts a disjoint subgraph, called a tree, and a node is identified by its global ID together
//! with its tree ID.

use super::context::SamplingContext;
use super::exclusion::ExcludedEdges;
use super::segment::RowSegment;
use crate::base::Result;
use crate::execution::{DeferredCount, ScalarResult};
use crate::tensor::IndexArray;
use std::ops::Range;

/// The input of one hop: its destination nodes, and the rule for each row.
pub struct Frontier<'a> {
    /// Global node IDs. The array may be longer than the part that `segments` refer to. With
    /// `row_ids`, it has each row's index in `RelationSegments::edge_offsets` instead.
    pub nodes: &'a IndexArray,
    /// `Some` if the rows are sparse: the int32 index from which each row derives its random key.
    /// Otherwise that is the row's own index.
    pub row_ids: Option<&'a IndexArray>,
    /// `Some` in temporal sampling.
    pub trees: Option<FrontierTrees<'a>>,
    /// Sorted by `first_row`. Together they cover every row.
    pub segments: &'a [RowSegment],
    /// The rows before this one get no edges.
    pub first_active_row: DeferredCount,
    pub row_count: DeferredCount,
    /// Whether no two rows share candidate edges, which bounds the hop by the graph's edge count.
    pub has_distinct_rows: bool,
    pub excluded: &'a ExcludedEdges,
    /// The key with which LABOR hashes the source nodes.
    pub labor_key: u64,
}

/// The time cutoffs of a frontier: node `i` has the cutoff `times[tree_ids[i]]`.
pub struct FrontierTrees<'a> {
    pub tree_ids: &'a IndexArray,
    pub times: &'a IndexArray,
}

impl Frontier<'_> {
    /// Returns the rows of the segment at `index`. The last segment ends at `row_count`.
    pub fn get_segment_rows(&self, index: usize, row_count: usize) -> Range<usize> {
        let end = self.segments.get(index + 1).map_or(row_count, |next| next.first_row);
        self.segments[index].first_row..end
    }
}

/// The output of one hop in CSC form. The arrays may be longer than the row and edge counts.
pub struct SampledHop {
    pub indptr: IndexArray,
    /// The position of each edge in the graph's `indices`.
    pub positions: IndexArray,
    /// The source of each edge: a global ID before relabeling, and a local ID after it.
    pub sources: Option<IndexArray>,
    /// The tree of each edge, in temporal sampling.
    pub tree_ids: Option<IndexArray>,
    pub edge_count: DeferredCount,
}

impl SampledHop {
    /// Returns the input for relabeling a hop that was sampled with `SourceFetch::Eager`.
    pub fn get_source_list(&self) -> NodeList<'_> {
        let nodes = self.sources.as_ref().expect("the hop's sources are fetched");
        NodeList { nodes, tree_ids: self.tree_ids.as_ref() }
    }
}

/// Whether sampling a hop also reads the source of each edge from the graph's `indices`.
#[derive(Clone, Copy, PartialEq)]
pub enum SourceFetch {
    Eager,
    Deferred,
}

/// Global node IDs to relabel, which may repeat.
#[derive(Clone, Copy)]
pub struct NodeList<'a> {
    pub nodes: &'a IndexArray,
    /// The tree of each node, in temporal sampling.
    pub tree_ids: Option<&'a IndexArray>,
}

/// Whether `relabel_nodes` will be called again. The `Final` call need not update the ID map.
#[derive(Clone, Copy, PartialEq)]
pub enum RelabelStage {
    Intermediate,
    Final,
}

/// Assigns local IDs to the nodes of a series of lists, in order of first appearance.
pub trait Relabeler {
    /// Returns the global ID of each local ID so far. The array may be longer than the node count.
    fn get_nodes(&self) -> &IndexArray;

    /// Returns the number of distinct nodes so far.
    fn get_node_count(&self) -> DeferredCount;

    /// Returns the tree of each node of `get_nodes`, in temporal sampling.
    fn get_tree_ids(&self) -> Option<&IndexArray>;

    /// Returns the local ID of each entry of `list`. A GPU reports IDs that are out of range
    /// through `validation`. On the CPU the caller must have validated them.
    fn relabel_nodes(
        &mut self,
        list: NodeList,
        validation: Option<ScalarResult>,
        stage: RelabelStage,
    ) -> Result<IndexArray>;

    /// Gives each of `seeds` its index as its local ID, even if it repeats. This must be the first
    /// list, of a sample without trees. `validation` is as in `relabel_nodes`.
    fn append_seeds(&mut self, seeds: &IndexArray, validation: Option<ScalarResult>) -> Result;

    /// Samples a hop and relabels its sources in one pass.
    fn sample_and_relabel(
        &mut self,
        context: &SamplingContext,
        frontier: &Frontier,
        stage: RelabelStage,
    ) -> Result<SampledHop>;
}
