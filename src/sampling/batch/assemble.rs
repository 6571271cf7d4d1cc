//! Converts the worker's fused arrays to a `Batch`: exact lengths, on the output device, and split
//! by node type.

use super::output::{Batch, BatchHop, PendingBatch, PendingTrees};
use crate::base::Result;
use crate::execution::DeferredCount;
use crate::primitives::{self, ConcatSegment};
use crate::sampling::context::SamplingContext;
use crate::sampling::edges::{EdgeArrays, IdOffsets, SampledEdges};
use crate::sampling::fused_hop::{FusedHop, FusedSources};
use crate::sampling::params::{NodeList, Relabeler, SampledHop};
use crate::sampling::rule::HopRules;
use crate::sampling::seeds::FusedSeeds;
use crate::sampling::type_layout::{NodeTypeLayout, RelationOffsets, split_by_lengths};
use crate::tensor::{IndexArray, Tensor};
use std::sync::Arc;

/// A batch as the worker sampled it, with all node types in one array.
pub struct FusedBatch<'a, 'r> {
    pub relabeler: Box<dyn Relabeler + 'a>,
    pub seeds: &'a FusedSeeds<'r>,
    /// The local ID of each seed.
    pub seed_index: IndexArray,
    pub hops: Vec<RelabeledHop<'a>>,
    /// `Some` for a heterogeneous graph.
    pub layout: Option<NodeTypeLayout>,
}

/// A hop whose sources are local IDs, unless their fetch is deferred.
pub struct RelabeledHop<'a> {
    pub sampled: SampledHop,
    /// See `HopRecord::edge_ids`.
    pub edge_ids: Option<IndexArray>,
    pub rules: &'a HopRules,
    pub row_count: DeferredCount,
    /// The number of nodes in the batch after this hop.
    pub node_count: DeferredCount,
    /// `Some` for a heterogeneous graph.
    pub types: Option<HopTypes>,
}

/// How to split a heterogeneous hop.
pub struct HopTypes {
    pub offsets: RelationOffsets,
    /// See `FusedHop::row_ids`.
    pub row_ids: Option<IndexArray>,
    /// The number of nodes of each type before this hop.
    pub destination_counts: Vec<usize>,
    /// The same after this hop.
    pub source_counts: Vec<usize>,
}

impl RelabeledHop<'_> {
    /// Returns the hop of a homogeneous graph on the output device.
    fn copy_homogeneous(&self, context: &SamplingContext) -> Result<BatchHop> {
        let graph = context.graph;
        let arrays = EdgeArrays::copy_to_output(
            context,
            &self.sampled,
            self.edge_ids.as_ref(),
            self.row_count,
        )?;
        let local_ids = arrays.sources.clone();
        let max_row_length = self.rules.get_max_row_length(graph, 0);
        let edges =
            SampledEdges::from_relabeled(graph, arrays, IdOffsets::default(), max_row_length);
        Ok(BatchHop::new(edges, local_ids, context.executor.resolve_count(self.node_count)?))
    }

    /// Returns the hop of a heterogeneous graph on the output device.
    fn copy_heterogeneous(
        &mut self,
        context: &SamplingContext,
        layout: &NodeTypeLayout,
        per_type_ids: Option<IndexArray>,
    ) -> Result<FusedHop> {
        let HopTypes { offsets, row_ids, destination_counts, source_counts } =
            self.types.take().expect("the graph is heterogeneous");
        let arrays = EdgeArrays::copy_to_output(
            context,
            &self.sampled,
            self.edge_ids.as_ref(),
            self.row_count,
        )?;
        let indices = arrays.sources.clone();
        let shifts = IdOffsets::for_relations(&layout.schema, &offsets).with_global_sources();
        Ok(FusedHop {
            edges: Arc::new(SampledEdges::from_relabeled(context.graph, arrays, shifts, 0)),
            offsets,
            row_ids: row_ids.map(|ids| context.copy_to_output(&ids, ids.len())).transpose()?,
            destination_counts,
            max_row_lengths: self.rules.list_max_row_lengths(context.graph),
            sources: Some(FusedSources { indices, per_type_ids, counts: source_counts }),
        })
    }
}

impl FusedBatch<'_, '_> {
    /// Waits for the counts that are still pending on a GPU, and builds the result. The relations of
    /// a heterogeneous batch stay fused.
    pub fn assemble_batch(&mut self, context: &SamplingContext) -> Result<Batch> {
        let mut batch = Batch::default();
        if let Some(layout) = &self.layout {
            let per_type_ids = layout.build_per_type_ids(context.executor)?;
            for hop in &mut self.hops {
                let hop = hop.copy_heterogeneous(context, layout, per_type_ids.clone())?;
                batch.fused_hops.push(Arc::new(hop));
            }
        } else {
            let hops = self.hops.iter().map(|hop| Ok(vec![hop.copy_homogeneous(context)?]));
            batch.hops = hops.collect::<Result<_>>()?;
        }
        let node_count = context.executor.resolve_count(self.relabeler.get_node_count())?;
        let copy_node_array = |ids| context.copy_to_output(ids, node_count);
        let nodes = copy_node_array(self.relabeler.get_nodes())?;
        let tree_ids = self.relabeler.get_tree_ids().map(copy_node_array).transpose()?;
        batch.seed_index = self.split_seed_index(context)?;
        let Some(last_hop) = self.hops.last().filter(|hop| hop.sampled.sources.is_none()) else {
            let all_nodes = NodeList { nodes: &nodes, tree_ids: tree_ids.as_ref() };
            return batch.with_nodes(context.executor, self.layout.as_ref(), all_nodes);
        };

        let fused_edges = match batch.fused_hops.last() {
            Some(hop) => hop.edges.clone(),
            None => batch.hops[self.hops.len() - 1][0].edges.clone(),
        };
        let trees = match (&self.seeds.trees, tree_ids, &last_hop.sampled.tree_ids) {
            (Some(seed_trees), Some(node_tree_ids), Some(edge_tree_ids)) => Some(PendingTrees {
                tree_count: seed_trees.times.len(),
                node_tree_ids,
                edge_tree_ids: context
                    .copy_to_output(edge_tree_ids, fused_edges.positions.len())?,
            }),
            _ => None,
        };
        let types = self.layout.clone().zip(batch.fused_hops.last().cloned());
        let split_hop = batch.hops.last().cloned();
        batch.pending = Some(PendingBatch { nodes, trees, types, fused_edges, split_hop });
        Ok(batch)
    }

    /// Returns the per-type local IDs of each type's seeds, in the shape of the input.
    fn split_seed_index(&self, context: &SamplingContext) -> Result<Vec<Option<Tensor>>> {
        let fused_ids = context.copy_to_output(&self.seed_index, self.seeds.ids.len())?;
        let inputs = &self.seeds.inputs;
        let has_one_type = inputs.iter().flatten().count() <= 1;
        let Some(layout) = self.layout.as_ref().filter(|_| !has_one_type) else {
            return Ok(inputs
                .iter()
                .map(|&seeds| Some(fused_ids.reshape(&seeds?.shape)))
                .collect());
        };
        let slices = split_by_lengths(&fused_ids, self.seeds.count_by_type());
        let groups = slices.into_iter().enumerate().map(|(node_type, ids)| {
            let first_node = layout.get_ranges(node_type).first().map_or(0, |range| range.start);
            [ConcatSegment::from_ids(ids, -(first_node as i64))]
        });
        let (groups, index_type): (Vec<_>, _) = (groups.collect(), fused_ids.get_index_type());
        let ids = primitives::concatenate_groups(context.executor, &groups, None, index_type)?;
        Ok(ids.iter().zip(inputs).map(|(ids, &seeds)| Some(ids.reshape(&seeds?.shape))).collect())
    }
}
