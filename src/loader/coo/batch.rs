//! The pipeline for one COO batch: select the seeds, sample, list the edges and gather rows.

use super::seeds::{LinkLayout, LinkSeeds, LinkSelection};
use crate::base::{Device, Result};
use crate::execution::{Context, Executor};
use crate::graph::{ByType, NodeWeights};
use crate::loader::batch_loader::Loader;
use crate::loader::batch_source::BatchSource;
use crate::loader::seed_set::SeedSet;
use crate::loader::tables::{PendingRows, RowIndex};
use crate::loader::timings::LoaderStage;
use crate::primitives::{self, ConcatSegment};
use crate::sampling::{self, Batch, BatchLayout, EdgeSet, SamplingOptions, SamplingRequest};
use crate::tensor::{IndexArray, IndexType, Tensor};
use crate::transfer;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// A loader whose batches are `CooBatch`es.
#[derive(Clone)]
pub struct CooLoader {
    pub loader: Arc<Loader>,
    pub link_layout: LinkLayout,
}

/// The epoch and the index of a batch, which determine its random numbers.
#[derive(Clone, Copy)]
pub struct BatchKey {
    pub epoch: u64,
    pub batch_index: usize,
}

/// A batch on the loader's device, in flat lists that a host can convert with one loop.
pub struct CooBatch {
    /// In order:
    /// - the loader's index of each item;
    /// - the nodes of each node type;
    /// - with disjoint subgraphs, for each node type, the position of each node's item;
    /// - the local IDs of each relation's edges, of shape `(2, edges)`;
    /// - the original IDs of each relation's edges;
    /// - for links, the local ID of each seed, and the loader's index of each destination's link;
    /// - the rows of each table.
    ///
    /// All but the rows are int64.
    pub arrays: Vec<Tensor>,
    /// For each node type, the nodes that the seeds and each hop added. Then for each relation, the
    /// edges of each hop.
    pub counts: Vec<Vec<usize>>,
}

/// A `CooBatch` that lacks the tables' rows.
pub(super) type PendingCooBatch = (CooBatch, Vec<PendingRows>);

/// The inputs for producing one batch.
pub(super) struct BatchTask<'a> {
    pub context: &'a Context,
    pub key: BatchKey,
    /// The loader's items, or others of the same types.
    pub seed_set: &'a Arc<SeedSet>,
    /// Indices into `seed_set`, as int64 in host memory. The batch takes ownership.
    pub item_indices: IndexArray,
    /// The tables' versions at which rows may be prefetched.
    pub start_versions: &'a [Option<u64>],
    pub is_cancelled: Option<&'a AtomicBool>,
}

/// Returns the tree of each node by node type. For links, a tree is numbered by its link.
fn list_tree_ids(
    executor: &Executor,
    batch: &Batch,
    links: Option<&LinkSeeds>,
) -> Result<Vec<IndexArray>> {
    let Some(links) = links.filter(|_| !batch.tree_ids.is_empty()) else {
        return Ok(batch.tree_ids.clone());
    };
    let positions =
        transfer::move_ids_to_device(executor, &links.positions, executor.get_device())?;
    let groups: Vec<_> =
        batch.tree_ids.iter().map(|ids| [ConcatSegment::from_ids(ids.clone(), 0)]).collect();
    primitives::concatenate_groups(executor, &groups, Some(&positions), IndexType::Int64)
}

/// Returns the local ID of each source seed, and then of each destination seed, in the shape of
/// `LinkSeeds::shape`.
fn list_link_ids(executor: &Executor, batch: &Batch, links: &LinkSeeds) -> Result<Tensor> {
    let to_segment = |&(node_type, _): &(usize, IndexArray)| {
        let local_ids = batch.seed_index[node_type].as_ref().expect("the node type has seeds");
        ConcatSegment::from_ids(IndexArray::from_tensor(local_ids).expect("new IDs"), 0)
    };
    let segments: Vec<_> = links.seeds.iter().map(to_segment).collect();
    Ok(primitives::concatenate(executor, &segments, None, IndexType::Int64)?.reshape(&links.shape))
}

impl CooLoader {
    /// Prepares `weights`, the argument `name`, for the sources (`endpoint` 0) or the destinations
    /// (1) of the negatives of a link loader.
    pub fn prepare_weights(
        context: &Context,
        source: &BatchSource,
        endpoint: usize,
        (name, weights): (&str, &Tensor),
    ) -> Result<NodeWeights> {
        let graph = &source.sampling.graph;
        let inputs = [("graph", graph.get_device()), (name, weights.get_device())];
        let node_type = source.seed_set.node_types[endpoint];
        NodeWeights::new(&Executor::for_inputs(context, inputs)?, graph, node_type, name, weights)
    }

    /// Returns the batch of the items of `seed_set` at `item_indices`, ready on the stream of
    /// `context`, which is internal.
    pub fn load_batch(
        &self,
        context: &Context,
        key: BatchKey,
        seed_set: &Arc<SeedSet>,
        item_indices: IndexArray,
    ) -> Result<CooBatch> {
        let start_versions = &self.loader.tables.poll_versions();
        let task =
            BatchTask { context, key, seed_set, item_indices, start_versions, is_cancelled: None };
        let executor = Executor::for_device(context, self.loader.source.device)?;
        self.complete_batch(&executor, start_versions, self.prepare_batch(task)?)
    }

    /// Adds the tables' current rows. `executor` has the consumer's stream.
    pub(super) fn complete_batch(
        &self,
        executor: &Executor,
        start_versions: &[Option<u64>],
        (mut batch, pending_rows): PendingCooBatch,
    ) -> Result<CooBatch> {
        let tables = &self.loader.tables;
        batch.arrays.extend(tables.resolve_rows(executor, start_versions, pending_rows)?);
        Ok(batch)
    }

    /// Produces a batch on the task's stream, and synchronizes that stream.
    pub(super) fn prepare_batch(&self, task: BatchTask) -> Result<PendingCooBatch> {
        let (context, source, layout) = (task.context, &*self.loader.source, &self.link_layout);
        let (BatchSource { batch_sampler, timings, sampling, .. }, seed_set) =
            (source, task.seed_set);
        let random_seed = batch_sampler.derive_batch_seed(task.key.epoch, task.key.batch_index);
        let links = seed_set.link_policy.as_ref().map(|policy| {
            let selection = LinkSelection {
                context,
                graph: &sampling.graph,
                seed_set,
                policy,
                layout,
                random_seed,
            };
            let select_seeds = || selection.select_seeds(&task.item_indices);
            timings.measure_stage(LoaderStage::SeedSelection, select_seeds)
        });
        let links = links.transpose()?;
        let batch = timings.measure_stage(LoaderStage::Sampling, || {
            self.sample_batch(&task, links.as_ref(), random_seed)
        })?;
        let pending = timings.measure_stage(LoaderStage::Gathering, || {
            self.gather_batch(&task, &batch, links.as_ref())
        })?;
        timings.increment_batch_count();
        Ok(pending)
    }

    fn sample_batch(
        &self,
        task: &BatchTask,
        links: Option<&LinkSeeds>,
        random_seed: u64,
    ) -> Result<Batch> {
        let (BatchSource { sampling, excluded_edges, .. }, seed_set) =
            (&*self.loader.source, task.seed_set);
        let excluded_edges = (excluded_edges.as_ref())
            .map(|filters| filters.to_borrowed(|filter| EdgeSet::Filter(filter.clone())));
        let seed_batch = match links {
            None => seed_set.select_batch(
                task.context,
                &sampling.graph,
                &task.item_indices,
                random_seed,
            ),
            Some(links) => {
                let seeds = links.seeds.iter().map(|(index, ids)| (*index, Tensor::clone(ids)));
                seed_set.create_batch(seeds.collect(), links.excluded_pairs.to_vec(), None)
            }
        }?;
        let options = SamplingOptions {
            layout: BatchLayout::EdgeList,
            keeps_repeated_seeds: links.is_none(),
            ..sampling.options
        };
        let mut request = SamplingRequest {
            options,
            seed: Some(random_seed),
            is_cancelled: task.is_cancelled,
            ..seed_batch.to_request(&sampling.graph, excluded_edges)
        };
        // Times by node type give each seed of a link a separate tree.
        match (sampling.graph.get_schema(), links.map_or(&[][..], |links| &links.times)) {
            (_, []) => {}
            (None, [(_, times), ..]) => request.seed_times = Some(ByType::Single(times)),
            (Some(schema), times_by_type) => {
                let entries = (times_by_type.iter())
                    .map(|(node_type, times)| (&*schema.node_types[*node_type].name, &**times));
                request.seed_times = Some(ByType::Keyed(entries.collect()));
            }
        }
        let fanouts = sampling.fanouts.to_borrowed(Vec::clone);
        sampling::sample_batch(task.context, &request, &fanouts, sampling.expansion)
    }

    /// Lists the arrays of `batch`, and prefetches the tables' rows for it.
    fn gather_batch(
        &self,
        task: &BatchTask,
        batch: &Batch,
        links: Option<&LinkSeeds>,
    ) -> Result<PendingCooBatch> {
        let Loader { source, tables } = &*self.loader;
        let executor = &Executor::for_device(task.context, source.device)?;
        let move_to_device = |ids| transfer::move_ids_to_device(executor, ids, source.device);
        let relations = 0..source.sampling.graph.count_relations();
        let edges = batch.edge_list.as_ref().expect("the layout is an edge list");
        let input_id = move_to_device(&task.item_indices)?;
        let get_index = |row_index| match row_index {
            RowIndex::Nodes { node_type } => batch.nodes[node_type].clone(),
            RowIndex::Edges { relation } => edges.get_edge_ids(relation),
            RowIndex::Labels => input_id.clone(),
        };
        let rows = tables.prefetch_rows(executor, task.start_versions, get_index)?;

        let node_arrays = batch.nodes.iter().cloned().chain(list_tree_ids(executor, batch, links)?);
        let mut arrays: Vec<_> =
            [input_id].into_iter().chain(node_arrays).map(IndexArray::into_tensor).collect();
        let edge_indices = relations.clone().map(|relation| edges.get_edge_index(relation));
        let edge_ids = relations.clone().map(|relation| edges.get_edge_ids(relation).into_tensor());
        for view in edge_indices.chain(edge_ids) {
            // A small relation's array that the consumer retains must not keep all edges alive.
            // On a GPU the copies would cost a launch each.
            let is_on_cpu = source.device == Device::Cpu;
            arrays.push(if is_on_cpu { transfer::shrink_to_fit(executor, &view)? } else { view });
        }
        let mut counts = batch.count_new_nodes();
        counts.extend(relations.map(|index| edges.counts.iter().map(|hop| hop[index]).collect()));
        if let Some(links) = links {
            arrays.push(list_link_ids(executor, batch, links)?);
            arrays.push(move_to_device(&links.item_indices)?.into_tensor());
        }
        executor.synchronize()?;
        Ok((CooBatch { arrays, counts }, rows))
    }
}
