//! The multi-hop loop: relabels the seeds, then samples and relabels one hop at a time.

use super::assemble::{FusedBatch, HopTypes, RelabeledHop};
use super::output::Batch;
use crate::base::{Result, ensure};
use crate::execution::{Backend, Context, DeferredCount, ScalarResult};
use crate::graph::ByType;
use crate::primitives;
use crate::sampling::context::SamplingContext;
use crate::sampling::exclusion::ExcludedEdges;
use crate::sampling::hop::{can_fuse_relabeling, find_induced_edges, sample_edges};
use crate::sampling::hop_rows::{Destinations, HopRecord, HopRows};
use crate::sampling::params::{Frontier, NodeList, RelabelStage, SampledHop, SourceFetch};
use crate::sampling::relabel::create_relabeler;
use crate::sampling::relabel_bounds::RelabelBounds;
use crate::sampling::request::{
    BatchLayout, FrontierExpansion, SamplingOptions, SamplingRequest, SubgraphType,
};
use crate::sampling::rule::HopRules;
use crate::sampling::seeds::FusedSeeds;
use crate::sampling::sharded::sample_remote_hop;
use crate::sampling::type_layout::{NodeTypeLayout, compute_lengths};

/// Samples a hop for each fanout. `fanouts[0]` applies to the seeds.
pub fn sample_batch(
    call_context: &Context,
    request: &SamplingRequest,
    fanouts: &ByType<Vec<i64>>,
    expansion: FrontierExpansion,
) -> Result<Batch> {
    let (graph, SamplingOptions { subgraph_type, layout, .. }) = (request.graph, request.options);
    let keeps_hops = subgraph_type == SubgraphType::Directional && layout != BatchLayout::EdgeList;
    ensure!(
        request.fetch_indices || (keeps_hops && !request.options.keeps_repeated_seeds),
        ValueError,
        r#"`fetch_indices=False` needs the subgraph_type "directional", since the others depend on the last hop's sources"#
    );
    let hop_rules = request.build_rules("fanouts", fanouts)?;
    let induced_rules =
        (subgraph_type == SubgraphType::Induced).then(|| HopRules::for_all_edges(graph));
    let executor = request.create_executor(call_context)?;
    let context = &SamplingContext::new(&executor, request)?;
    let seeds = &FusedSeeds::new(context, request)?;
    let seed_validation = start_seed_validation(context, seeds)?;
    let mut batch = relabel_seeds(context, seeds, &hop_rules, seed_validation)?;
    // This comes after the seeds' kernels, so that the GPU is busy while the host prepares it.
    let excluded = &ExcludedEdges::new(context, &request.exclude)?;
    if let Some(layout) = &mut batch.layout {
        let (nodes, node_count) = (batch.relabeler.get_nodes(), batch.relabeler.get_node_count());
        layout.record_new_nodes(context.get_worker(), nodes, node_count)?;
    }

    let last_fetch = if request.fetch_indices { SourceFetch::Eager } else { SourceFetch::Deferred };
    let builder = HopBuilder { context, excluded, expansion, last_fetch };
    for (index, rules) in hop_rules.iter().enumerate() {
        request.check_not_cancelled()?;
        builder.append_hop(&mut batch, rules, select_stage(hop_rules.len() - index - 1))?;
    }
    seeds.id_bound.finish_validation(&executor, &seeds.ids, seed_validation)?;
    excluded.finish_validation(context)?;

    let mut output = match &induced_rules {
        Some(rules) => builder.assemble_induced_batch(&mut batch, rules)?,
        None => batch.assemble_batch(context)?,
    };
    if subgraph_type == SubgraphType::Bidirectional {
        output.mirror_edges(&executor, graph)?;
    }
    output.mark_last_hop();
    match layout {
        BatchLayout::Hops => output.split_relations(&executor)?,
        BatchLayout::FusedHops => {}
        BatchLayout::EdgeList => output.convert_to_edge_list(&executor, graph)?,
    }
    // In this case the host has received the final node count, so every kernel that reads an input
    // has completed.
    let are_inputs_unused = request.fetch_indices
        && keeps_hops
        && batch.layout.is_none()
        && seeds.trees.is_none()
        && !seeds.keeps_repeats;
    if are_inputs_unused && let Backend::Cuda(stream) = context.get_worker().get_backend() {
        stream.release_inputs();
    }
    Ok(output)
}

fn select_stage(remaining_hop_count: usize) -> RelabelStage {
    if remaining_hop_count == 0 { RelabelStage::Final } else { RelabelStage::Intermediate }
}

/// Validates the seeds, or returns the scalar through which the relabeling kernel reports invalid
/// ones. The host reads that scalar with the counts, which saves a synchronization.
fn start_seed_validation(
    context: &SamplingContext,
    seeds: &FusedSeeds,
) -> Result<Option<ScalarResult>> {
    if context.graph.get_schema().is_some() {
        // `FusedSeeds::new` has validated each type's seeds.
        return Ok(None);
    }
    match context.get_worker().get_backend() {
        Backend::Cuda(stream) if context.csc.count_nodes() > 0 => {
            stream.allocate_scalar().map(Some)
        }
        _ => seeds.id_bound.validate_ids(context.executor, &seeds.ids).map(|()| None),
    }
}

/// Returns a batch that has the seeds and no hops yet.
fn relabel_seeds<'a, 'r>(
    context: &'a SamplingContext,
    seeds: &'a FusedSeeds<'r>,
    hop_rules: &[HopRules],
    validation: Option<ScalarResult>,
) -> Result<FusedBatch<'a, 'r>> {
    let bounds = RelabelBounds::new(context.graph, seeds, hop_rules);
    let mut relabeler = create_relabeler(context.get_worker(), context.graph, bounds)?;
    let nodes = context.copy_to_worker(&seeds.ids)?;
    let seed_list = NodeList { nodes: &nodes, tree_ids: seeds.get_tree_ids() };
    let seed_index = if seeds.keeps_repeats {
        relabeler.append_seeds(&nodes, validation)?;
        let index_type = context.csc.indices.get_index_type();
        primitives::create_sequence(context.get_worker(), nodes.len(), index_type)?
    } else {
        relabeler.relabel_nodes(seed_list, validation, select_stage(hop_rules.len()))?
    };
    let layout = context.graph.get_schema().map(NodeTypeLayout::new);
    Ok(FusedBatch {
        relabeler,
        seeds,
        seed_index,
        hops: Vec::with_capacity(hop_rules.len()),
        layout,
    })
}

/// Returns the nodes of `batch` as the destinations of its next hop.
fn list_destinations<'a>(batch: &'a FusedBatch, expansion: FrontierExpansion) -> Destinations<'a> {
    let relabeler = &batch.relabeler;
    Destinations {
        list: NodeList { nodes: relabeler.get_nodes(), tree_ids: relabeler.get_tree_ids() },
        layout: batch.layout.as_ref(),
        node_count: relabeler.get_node_count(),
        old_node_count: batch.hops.last().map_or(DeferredCount::Known(0), |hop| hop.row_count),
        expansion,
    }
}

/// The settings that every hop of a batch shares.
struct HopBuilder<'a> {
    context: &'a SamplingContext<'a>,
    excluded: &'a ExcludedEdges,
    expansion: FrontierExpansion,
    /// Applies to the last hop only, because each other hop's sources are the next hop's rows.
    last_fetch: SourceFetch,
}

impl HopBuilder<'_> {
    /// Samples a hop whose destinations are the nodes of `batch`, and appends it.
    fn append_hop<'a>(
        &self,
        batch: &mut FusedBatch<'a, '_>,
        rules: &'a HopRules,
        stage: RelabelStage,
    ) -> Result {
        let (context, tree_times) = (self.context, batch.seeds.get_tree_times());
        let destinations = list_destinations(batch, self.expansion);
        if context.graph.shard.is_some() {
            let (record, hop) =
                sample_remote_hop(context, rules, destinations, tree_times, self.excluded, None)?;
            let local_ids = batch.relabeler.relabel_nodes(hop.get_source_list(), None, stage)?;
            return self.record_hop(
                batch,
                rules,
                record,
                SampledHop { sources: Some(local_ids), ..hop },
            );
        }
        let rows = HopRows::new(context, rules, destinations)?;
        let frontier = Frontier {
            // Relabeled nodes are distinct, unless they are in several trees or are repeated seeds.
            has_distinct_rows: batch.seeds.trees.is_none() && !batch.seeds.keeps_repeats,
            ..rows.to_frontier(tree_times, self.excluded)
        };
        let sampled = self.sample_and_relabel(batch, &frontier, stage)?;
        self.record_hop(batch, rules, rows.into_record(), sampled)
    }

    /// Returns the batch with one hop in place of those that it has. That hop has the edges between
    /// its nodes that `rules` select.
    fn assemble_induced_batch<'a>(
        &self,
        batch: &mut FusedBatch<'a, '_>,
        rules: &'a HopRules,
    ) -> Result<Batch> {
        let resolve_count = |count| self.context.executor.resolve_count(count);
        let node_count = resolve_count(batch.relabeler.get_node_count())?;
        let new_node_counts = match &batch.layout {
            Some(layout) => layout.new_node_counts.clone(),
            None => {
                let row_counts = batch.hops.iter().map(|hop| resolve_count(hop.row_count));
                let offsets = [Ok(0)].into_iter().chain(row_counts).chain([Ok(node_count)]);
                vec![compute_lengths(&offsets.collect::<Result<Vec<_>>>()?).collect()]
            }
        };
        batch.hops.clear();
        let (context, tree_times) = (self.context, batch.seeds.get_tree_times());
        let destinations = list_destinations(batch, FrontierExpansion::AllNodes);
        let nodes = batch.relabeler.get_nodes().slice_prefix(node_count);
        let list = NodeList { nodes: &nodes, tree_ids: batch.relabeler.get_tree_ids() };
        let (record, induced) = if context.graph.shard.is_some() {
            sample_remote_hop(context, rules, destinations, tree_times, self.excluded, Some(list))?
        } else {
            let rows = HopRows::new(context, rules, destinations)?;
            let induced =
                find_induced_edges(context, &rows.to_frontier(tree_times, self.excluded), list)?;
            (rows.into_record(), induced)
        };
        self.record_hop(batch, rules, record, induced)?;
        Ok(Batch { new_node_counts, ..batch.assemble_batch(self.context)? })
    }

    /// Appends `sampled` to `batch`, whose relabeler has the hop's sources.
    fn record_hop<'a>(
        &self,
        batch: &mut FusedBatch<'a, '_>,
        rules: &'a HopRules,
        HopRecord { row_count, row_ids, relation_offsets, edge_ids }: HopRecord,
        sampled: SampledHop,
    ) -> Result {
        let (nodes, node_count) = (batch.relabeler.get_nodes(), batch.relabeler.get_node_count());
        let types = match &mut batch.layout {
            None => None,
            Some(layout) => {
                let (worker, indptr) = (self.context.get_worker(), &sampled.indptr);
                let destination_counts = layout.node_counts.clone();
                let offsets =
                    layout.record_hop(worker, nodes, node_count, indptr, relation_offsets)?;
                let source_counts = layout.node_counts.clone();
                Some(HopTypes { offsets, row_ids, destination_counts, source_counts })
            }
        };
        batch.hops.push(RelabeledHop { sampled, edge_ids, rules, row_count, node_count, types });
        Ok(())
    }

    /// Returns the edges of `frontier`, with local source IDs unless their fetch is deferred.
    fn sample_and_relabel(
        &self,
        batch: &mut FusedBatch,
        frontier: &Frontier,
        stage: RelabelStage,
    ) -> Result<SampledHop> {
        let context = self.context;
        if stage == RelabelStage::Final && self.last_fetch == SourceFetch::Deferred {
            return sample_edges(context, frontier, SourceFetch::Deferred);
        }
        if can_fuse_relabeling(context, frontier) {
            return batch.relabeler.sample_and_relabel(context, frontier, stage);
        }
        let hop = sample_edges(context, frontier, SourceFetch::Eager)?;
        let local_ids = batch.relabeler.relabel_nodes(hop.get_source_list(), None, stage)?;
        Ok(SampledHop { sources: Some(local_ids), ..hop })
    }
}
