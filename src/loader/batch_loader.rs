//! The pipeline for one batch: select the seeds, sample, then gather features and labels.

use super::batch_sampler::BatchIndices;
use super::batch_source::{BatchSource, validate_input_device};
use super::padding::{PaddedBatch, UnpaddedArrays, pad_ids};
use super::prefetch::PrefetchTask;
use super::seed_set::{LinkLocalIds, SeedBatch};
use super::tables::{
    LoaderTables, PendingRows, RowIndex, SampleWindow, TableArguments, UpcomingRows,
};
use super::timings::LoaderStage;
use crate::base::{Device, Result};
use crate::execution::{Context, Executor};
use crate::sampling::{Batch, EdgeListColumns, validate_edge_features};
use crate::tensor::IndexArray;
use crate::transfer;
use std::sync::Arc;

const MAX_GPU_WORKER_COUNT: usize = 4;

/// A source of batches, and the tables whose rows accompany them.
pub struct Loader {
    pub source: Arc<BatchSource>,
    pub tables: LoaderTables,
}

/// A sampled batch on the loader's device, without the tables' rows.
pub struct LoadedBatch {
    pub batch: Batch,
    /// The index of each item in the loader's seeds or pairs.
    pub input_id: IndexArray,
    /// See `BatchIndices::padding_count`.
    pub padding_count: usize,
    /// `None` for a node loader.
    pub links: Option<LinkLocalIds>,
}

/// A batch after sampling, with the items that it was sampled for.
pub(super) struct SampledBatch {
    batch: Batch,
    seed_batch: SeedBatch,
    indices: BatchIndices,
}

/// The result of `Loader::load_batch`.
pub(super) struct GatheredBatch {
    pub loaded: LoadedBatch,
    /// `Some` with static shapes. `rows` are then those of the padded IDs.
    pub padded: Option<PaddedBatch>,
    pub rows: Vec<PendingRows>,
}

impl LoadedBatch {
    /// Returns a positive estimate of the memory of the sample's arrays.
    pub(super) fn estimate_size_bytes(&self) -> usize {
        /// A node has an ID and an offset, and an edge has a source and a position.
        const ITEM_BYTES: usize = 16;
        let Batch { nodes, hops, fused_hops, edge_list, .. } = &self.batch;
        let split_edges = hops.iter().flatten().map(|hop| &hop.edges);
        let edges = split_edges.chain(fused_hops.iter().map(|hop| &hop.edges));
        let edge_count: usize = edges.map(|edges| edges.positions.len()).sum();
        let node_count: usize = nodes.iter().map(IndexArray::len).sum();
        ITEM_BYTES * (1 + node_count + edge_count * if edge_list.is_some() { 3 } else { 1 })
    }
}

impl Loader {
    pub fn new(source: Arc<BatchSource>, tables: &TableArguments) -> Result<Self> {
        for (name, device) in tables.list_devices() {
            validate_input_device(name, device, source.device)?;
        }
        let graph = &source.sampling.graph;
        let tables = LoaderTables::new(graph, tables, source.seed_set.get_label_count(graph))?;
        (0..graph.count_relations())
            .filter(|&relation| tables.has_edge_features(relation))
            .try_for_each(|relation| {
                validate_edge_features(graph, source.sampling.options, relation)
            })?;
        Ok(Self { source, tables })
    }

    /// Whether the loader is on a GPU that has the graph and every table.
    fn is_gpu_resident(&self) -> bool {
        self.source.sampling.graph.get_device() != Device::Cpu && !self.tables.has_host_table()
    }

    /// Returns the number of batches that an epoch starts to prepare ahead of the consumer.
    pub(super) fn get_prefetch_depth(&self) -> usize {
        let BatchSource { prefetch_depth, can_increase_depth, .. } = *self.source;
        if can_increase_depth && self.is_gpu_resident() {
            MAX_GPU_WORKER_COUNT
        } else {
            prefetch_depth
        }
    }

    /// Returns the workers of an epoch on a GPU. While one waits for its stream, the others launch
    /// kernels. If a batch is one plain transfer, two suffice: one samples while the other reads.
    pub(super) fn count_gpu_workers(&self) -> usize {
        if self.is_gpu_resident() {
            return MAX_GPU_WORKER_COUNT;
        }
        let has_gpu_work = self.tables.has_host_table() && self.tables.has_cache_or_encoding();
        (self.source.prefetch_depth / 2)
            .clamp(if has_gpu_work { 3 } else { 2 }, MAX_GPU_WORKER_COUNT)
    }

    /// Produces batch `task.item_index` of `epoch` on the task's stream, and synchronizes that
    /// stream. `start_versions` are the tables' versions at the start of the epoch.
    pub(super) fn load_batch(
        &self,
        task: PrefetchTask,
        epoch: u64,
        start_versions: &[Option<u64>],
        window: &SampleWindow<SampledBatch>,
    ) -> Result<GatheredBatch> {
        let (sampled, upcoming) = window.take_batch(
            task.context,
            &self.tables,
            task.item_index,
            |item_index| self.sample_batch(&PrefetchTask { item_index, ..task }, epoch),
            |sampled| &sampled.batch.nodes,
        )?;
        let gather = || self.gather_batch(task.context, sampled, upcoming, start_versions);
        self.source.timings.measure_stage(LoaderStage::Gathering, gather)
    }

    /// Selects and samples batch `task.item_index` of `epoch`.
    fn sample_batch(&self, task: &PrefetchTask, epoch: u64) -> Result<SampledBatch> {
        let &PrefetchTask { context, item_index: batch_index, is_cancelled } = task;
        let BatchSource { sampling, batch_sampler, timings, seed_set, .. } = &*self.source;
        let random_seed = batch_sampler.derive_batch_seed(epoch, batch_index);
        let indices = batch_sampler.get_batch_indices(epoch, batch_index)?;
        let seed_batch = timings.measure_stage(LoaderStage::SeedSelection, || {
            seed_set.select_batch(context, &sampling.graph, &indices.item_indices, random_seed)
        })?;
        let batch = timings.measure_stage(LoaderStage::Sampling, || {
            self.source.sample_batch(context, &seed_batch, random_seed, is_cancelled)
        })?;
        Ok(SampledBatch { batch, seed_batch, indices })
    }

    /// Derives the remaining arrays of `batch`, and prefetches the tables' rows for it.
    fn gather_batch(
        &self,
        context: &Context,
        SampledBatch { mut batch, seed_batch, indices }: SampledBatch,
        upcoming: UpcomingRows,
        start_versions: &[Option<u64>],
    ) -> Result<GatheredBatch> {
        let BatchSource { sampling, device, .. } = &*self.source;
        let executor = &Executor::for_device(context, *device)?;
        let input_id = transfer::move_ids_to_device(executor, &indices.item_indices, *device)?;
        let links = seed_batch.copy_link_ids(executor, &batch)?;
        if sampling.as_edge_list {
            batch.add_edge_list(executor, &sampling.graph, EdgeListColumns::All)?;
        } else if !self.tables.edge_features.is_empty() {
            batch.add_edge_list(executor, &sampling.graph, EdgeListColumns::IdsOnly)?;
        }
        let padded = self.source.capacities.get().map(|capacities| {
            let arrays = UnpaddedArrays {
                batch: &batch,
                input_id: &input_id,
                links: links.as_ref().map(|links| [&links.src, &links.dst, &links.negatives]),
                has_edge_index: sampling.as_edge_list,
                subgraph_type: sampling.options.subgraph_type,
            };
            PaddedBatch::new(executor, &sampling.graph, arrays, capacities)
        });
        let padded = padded.transpose()?;
        let label_index = seed_batch.get_seed_nodes().unwrap_or(&indices.item_indices);
        let label_index = match &padded {
            Some(padded) => {
                pad_ids(&Executor::for_cpu(), label_index, padded.get_target_capacity())?
            }
            None => seed_batch.get_seed_nodes().unwrap_or(&input_id).clone(),
        };
        let get_index = |row_index| match (row_index, &padded) {
            (RowIndex::Nodes { node_type }, None) => batch.nodes[node_type].clone(),
            (RowIndex::Nodes { node_type }, Some(padded)) => {
                padded.get_ids(padded.nodes[node_type])
            }
            (RowIndex::Edges { relation }, None) => batch
                .edge_list
                .as_ref()
                .expect("the loader has edge features")
                .get_edge_ids(relation),
            (RowIndex::Edges { relation }, Some(padded)) => {
                padded.get_ids(padded.edge_ids[relation])
            }
            (RowIndex::Labels, _) => label_index.clone(),
        };
        let rows =
            self.tables.prefetch_with_look_ahead(executor, start_versions, upcoming, get_index)?;
        executor.synchronize()?;
        let padding_count = indices.padding_count;
        let loaded = LoadedBatch { batch, input_id, padding_count, links };
        Ok(GatheredBatch { loaded, padded, rows })
    }
}
