//! Completes a batch that was sampled with `fetch_indices=False`.

use super::output::{Batch, BatchHop, PendingBatch};
use crate::base::Result;
use crate::execution::{Context, Executor};
use crate::graph::Graph;
use crate::sampling::edges::{EdgeColumn, SourceIndices};
use crate::sampling::fused_hop::{FusedHop, FusedSources};
use crate::sampling::params::{NodeList, RelabelStage};
use crate::sampling::relabel::create_relabeler;
use crate::sampling::relabel_bounds::RelabelBounds;
use std::sync::Arc;

impl PendingBatch {
    pub fn get_graph(&self) -> &Arc<Graph> {
        self.fused_edges.get_graph()
    }

    /// Fetches and relabels the sources of the last hop. The result has all the nodes, but only
    /// that hop, and no `seed_index`. The hop is split by relation if the pending one was.
    pub fn finish_batch(&self, context: &Context) -> Result<Batch> {
        let sources = self.fused_edges.fetch_column(context, EdgeColumn::Indices)?;
        let executor = &Executor::for_device(context, self.fused_edges.get_device())?;
        let (graph, trees) = (self.get_graph(), self.trees.as_ref());
        let bounds = RelabelBounds::from_list_lengths(
            graph,
            &[self.nodes.len(), sources.len()],
            trees.map(|trees| trees.tree_count),
        );
        // The earlier nodes are distinct, so relabeling them again rebuilds the same ID map.
        let mut relabeler = create_relabeler(executor, graph, bounds)?;
        let earlier_nodes =
            NodeList { nodes: &self.nodes, tree_ids: trees.map(|trees| &trees.node_tree_ids) };
        relabeler.relabel_nodes(earlier_nodes, None, RelabelStage::Intermediate)?;
        let source_list =
            NodeList { nodes: &sources, tree_ids: trees.map(|trees| &trees.edge_tree_ids) };
        let local_ids = relabeler.relabel_nodes(source_list, None, RelabelStage::Final)?;
        let node_count = executor.resolve_count(relabeler.get_node_count())?;

        let (mut batch, mut types) = (Batch::default(), self.types.clone());
        if let Some((layout, hop)) = &mut types {
            layout.record_new_nodes(executor, relabeler.get_nodes(), relabeler.get_node_count())?;
            let sources = FusedSources {
                indices: Some(local_ids),
                per_type_ids: layout.build_per_type_ids(executor)?,
                counts: layout.node_counts.clone(),
            };
            let hop = FusedHop { sources: Some(sources), ..FusedHop::clone(hop) };
            batch.fused_hops.push(Arc::new(hop));
            if self.split_hop.is_some() {
                batch.split_relations(executor)?;
            }
        } else {
            let (edges, indices) = (self.fused_edges.clone(), Some(local_ids));
            let num_dst = edges.indptr.len() - 1;
            batch.hops.push(vec![BatchHop { edges, indices, num_src: node_count, num_dst }]);
        }
        let nodes = relabeler.get_nodes().slice_prefix(node_count);
        let tree_ids = relabeler.get_tree_ids().map(|tree_ids| tree_ids.slice_prefix(node_count));
        let all_nodes = NodeList { nodes: &nodes, tree_ids: tree_ids.as_ref() };
        let batch =
            batch.with_nodes(executor, types.as_ref().map(|(layout, _)| layout), all_nodes)?;
        // The edges are shared with the caller, so they are updated only after every fallible step.
        for (hop, finished) in self.split_hop.iter().flatten().zip(batch.hops.iter().flatten()) {
            let indices = finished.indices.clone().expect("the hop is relabeled");
            hop.edges.set_local_indices(SourceIndices { indices, source_count: finished.num_src });
        }
        Ok(batch)
    }
}
