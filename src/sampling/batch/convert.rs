//! Converts the edges of an assembled batch to the subgraph type and the layout that were requested.

use super::output::{Batch, BatchHop};
use crate::base::Result;
use crate::execution::Executor;
use crate::graph::Graph;
use crate::primitives::{self, ConcatSegment};
use crate::sampling::bidirectional::add_mirrored_edges;
use crate::sampling::edge_list::{EdgeList, EdgeListColumns};
use crate::sampling::fused_hop::FusedHop;
use crate::tensor::{IndexArray, IndexType};
use std::sync::Arc;

impl Batch {
    fn list_fused_hops(&self, graph: &Graph) -> Result<Vec<Arc<FusedHop>>> {
        if graph.get_schema().is_some() {
            return Ok(self.fused_hops.clone());
        }
        self.hops
            .iter()
            .map(|hop| FusedHop::from_homogeneous(&hop[0].edges).map(Arc::new))
            .collect()
    }

    /// Replaces the hops by one that has their edges in both directions.
    pub(super) fn mirror_edges(&mut self, executor: &Executor, graph: &Arc<Graph>) -> Result {
        self.new_node_counts = self.count_new_nodes();
        let node_counts: Vec<_> = self.nodes.iter().map(IndexArray::len).collect();
        let hop = add_mirrored_edges(executor, graph, &self.list_fused_hops(graph)?, &node_counts)?;
        if graph.get_schema().is_some() {
            self.fused_hops = vec![Arc::new(hop)];
        } else {
            let edges = Arc::into_inner(hop.edges).expect("the hop is new");
            let indices = hop.sources.and_then(|sources| sources.indices);
            self.hops = vec![vec![BatchHop::new(edges, indices, node_counts[0])]];
        }
        Ok(())
    }

    /// Sets `edge_list`, unless it is set. `graph` is the batch's, and no fetch may be deferred.
    pub fn add_edge_list(
        &mut self,
        executor: &Executor,
        graph: &Graph,
        columns: EdgeListColumns,
    ) -> Result {
        if self.edge_list.is_none() {
            let hops = self.list_fused_hops(graph)?;
            self.edge_list = Some(EdgeList::new(executor, graph, &hops, columns)?);
        }
        Ok(())
    }

    /// Converts the batch to `BatchLayout::EdgeList`.
    pub(super) fn convert_to_edge_list(&mut self, executor: &Executor, graph: &Graph) -> Result {
        self.add_edge_list(executor, graph, EdgeListColumns::All)?;
        self.new_node_counts = self.count_new_nodes();
        (self.hops, self.fused_hops) = Default::default();
        if graph.csc.indices.get_index_type() == IndexType::Int64 {
            return Ok(());
        }
        let arrays = self.nodes.iter().chain(&self.tree_ids);
        let groups: Vec<_> = arrays.map(|ids| [ConcatSegment::from_ids(ids.clone(), 0)]).collect();
        let type_count = self.nodes.len();
        self.nodes = primitives::concatenate_groups(executor, &groups, None, IndexType::Int64)?;
        self.tree_ids = self.nodes.split_off(type_count);
        Ok(())
    }
}
