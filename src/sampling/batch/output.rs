//! The batch that a caller receives.

use crate::base::Result;
use crate::execution::Executor;
use crate::sampling::edge_list::EdgeList;
use crate::sampling::edges::{SampledEdges, SourceIndices};
use crate::sampling::fused_hop::{FusedHop, split_relations};
use crate::sampling::params::NodeList;
use crate::sampling::type_layout::{NodeTypeLayout, compute_lengths};
use crate::tensor::{IndexArray, Tensor};
use std::sync::Arc;

/// A multi-hop sample. Its lists have an entry for each node type, or for each relation within a
/// hop. For a homogeneous graph they have one entry.
#[derive(Default)]
pub struct Batch {
    /// The graph's ID of each local node. Empty while `pending` is set.
    pub nodes: Vec<IndexArray>,
    /// The tree of each node. Empty while `pending` is set, or if the sample is not disjoint.
    pub tree_ids: Vec<IndexArray>,
    /// The local ID of each seed, in the shape of the input. `None` for a type without seeds.
    pub seed_index: Vec<Option<Tensor>>,
    /// Indexed by hop, then by relation. `BatchLayout` says when this and the next two are set.
    pub hops: Vec<Vec<BatchHop>>,
    /// The hops of a heterogeneous graph before they are split by relation.
    pub fused_hops: Vec<Arc<FusedHop>>,
    pub edge_list: Option<EdgeList>,
    /// `Some` if fetching the sources of the last hop is deferred.
    pub pending: Option<PendingBatch>,
    /// The result of `count_new_nodes` unless it follows from `hops`, else empty.
    pub(super) new_node_counts: Vec<Vec<usize>>,
}

/// One relation of one hop: a bipartite graph from the first `num_src` source nodes to the first
/// `num_dst` destination nodes, like a DGL block.
#[derive(Clone)]
pub struct BatchHop {
    pub edges: Arc<SampledEdges>,
    /// The local ID of each edge's source, or `None` while the fetch is deferred.
    pub indices: Option<IndexArray>,
    pub num_src: usize,
    pub num_dst: usize,
}

/// The state that is needed to fetch and relabel the sources of a batch's last hop.
pub struct PendingBatch {
    /// The fused node array before the last hop.
    pub(super) nodes: IndexArray,
    pub(super) trees: Option<PendingTrees>,
    /// For a heterogeneous graph, the layout of `nodes`, and the last hop.
    pub(super) types: Option<(NodeTypeLayout, Arc<FusedHop>)>,
    /// The last hop's edges of all relations.
    pub(super) fused_edges: Arc<SampledEdges>,
    /// The last entry of `Batch::hops`, if the batch has those.
    pub(super) split_hop: Option<Vec<BatchHop>>,
}

/// The trees of a pending temporal batch.
pub(super) struct PendingTrees {
    pub tree_count: usize,
    /// The tree of each entry of `PendingBatch::nodes`.
    pub node_tree_ids: IndexArray,
    /// The tree of each edge of the last hop.
    pub edge_tree_ids: IndexArray,
}

impl Batch {
    /// Sets `hops` from `fused_hops`, unless it is set.
    pub fn split_relations(&mut self, executor: &Executor) -> Result {
        if let (Some(hop), true) = (self.fused_hops.first(), self.hops.is_empty()) {
            let relations: Vec<_> = (0..hop.max_row_lengths.len()).collect();
            self.hops = BatchHop::split_fused(executor, &self.fused_hops, &relations)?;
            if let Some(pending) = &mut self.pending {
                pending.split_hop = self.hops.last().cloned();
            }
        }
        Ok(())
    }

    pub(super) fn mark_last_hop(&self) {
        self.hops.last().into_iter().flatten().for_each(|hop| hop.edges.mark_as_last_hop());
        self.fused_hops.last().inspect(|hop| hop.edges.mark_as_last_hop());
    }

    /// Sets `nodes` and `tree_ids` from the fused node arrays, which have their exact lengths.
    pub(super) fn with_nodes(
        mut self,
        executor: &Executor,
        layout: Option<&NodeTypeLayout>,
        NodeList { nodes, tree_ids }: NodeList,
    ) -> Result<Self> {
        let Some(layout) = layout else {
            (self.nodes, self.tree_ids) = (vec![nodes.clone()], Vec::from_iter(tree_ids.cloned()));
            return Ok(self);
        };
        self.new_node_counts = layout.new_node_counts.clone();
        self.nodes = layout.split_nodes(executor, nodes)?;
        if let Some(tree_ids) = tree_ids {
            self.tree_ids = layout.split_node_values(executor, tree_ids)?;
        }
        Ok(self)
    }

    /// Returns, for each node type, how many nodes the seeds added and then each hop, like PyG's
    /// `num_sampled_nodes`. The batch must not be pending.
    pub fn count_new_nodes(&self) -> Vec<Vec<usize>> {
        if !self.new_node_counts.is_empty() {
            return self.new_node_counts.clone();
        }
        let destination_counts = self.hops.iter().map(|hop| hop[0].num_dst);
        let offsets: Vec<_> =
            [0].into_iter().chain(destination_counts).chain([self.nodes[0].len()]).collect();
        vec![compute_lengths(&offsets).collect()]
    }
}

impl BatchHop {
    /// Returns each of `relations` of each of `hops`, which belong to one heterogeneous batch.
    pub fn split_fused(
        executor: &Executor,
        hops: &[Arc<FusedHop>],
        relations: &[usize],
    ) -> Result<Vec<Vec<Self>>> {
        let from_edges = |edges: SampledEdges| {
            let sources = edges.get_local_indices();
            Self {
                num_src: sources.as_ref().map_or(0, |sources| sources.source_count),
                num_dst: edges.indptr.len() - 1,
                indices: sources.map(|sources| sources.indices),
                edges: Arc::new(edges),
            }
        };
        let hops = split_relations(executor, hops, relations)?.into_iter();
        Ok(hops.map(|hop| hop.into_iter().map(from_edges).collect()).collect())
    }

    pub(super) fn new(edges: SampledEdges, indices: Option<IndexArray>, num_src: usize) -> Self {
        let local_indices =
            indices.clone().map(|indices| SourceIndices { indices, source_count: num_src });
        let edges = Arc::new(edges.with_local_indices(local_indices));
        Self { num_dst: edges.indptr.len() - 1, edges, indices, num_src }
    }
}
