//! The part of a loader that selects and samples batches. Loaders with different feature tables can
//! share one.

use super::batch_sampler::BatchSampler;
use super::padding::Capacities;
use super::sampling_config::SamplingConfig;
use super::seed_set::{SeedBatch, SeedSet};
use super::timings::StageTimings;
use crate::base::{Device, Result, ensure, fail};
use crate::execution::{Context, Executor};
use crate::filter::Filter;
use crate::graph::{ByType, OwnedByType};
use crate::sampling::{self, Batch, EdgeSet, SamplingRequest};
use crate::tensor::IndexArray;
use crate::transfer;
use once_cell::sync::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

const DEFAULT_PREFETCH_DEPTH: i64 = 3;
const MAX_PREFETCH_DEPTH: i64 = 1 << 16;
/// `validate_exclusion` accepts any batch of fewer links, so that small examples run.
const MIN_DEGENERATE_BATCH_SIZE: usize = 64;
/// The number of batches that `validate_exclusion` tests.
const EXCLUSION_TEST_BATCH_COUNT: usize = 8;

/// The arguments of `BatchSource::new`.
pub struct BatchSourceArguments<'a> {
    pub sampling: SamplingConfig,
    pub seed_set: SeedSet,
    pub batch_sampler: BatchSampler,
    /// The edges that no batch may contain.
    pub excluded_edges: Option<ByType<'a, EdgeSet<'a>>>,
    /// The maximum number of batches to prepare ahead of the consumer. `None` is
    /// `DEFAULT_PREFETCH_DEPTH`, which an epoch may increase.
    pub prefetch_depth: Option<i64>,
}

/// A loader without its feature and label tables.
pub struct BatchSource {
    pub sampling: SamplingConfig,
    pub batch_sampler: BatchSampler,
    /// The device of the batches.
    pub device: Device,
    pub timings: StageTimings,
    pub seed_set: Arc<SeedSet>,
    /// Set before the first epoch, if batches are padded to static shapes.
    pub capacities: OnceCell<Capacities>,
    pub(super) excluded_edges: Option<OwnedByType<Arc<Filter>>>,
    pub(super) prefetch_depth: usize,
    pub(super) can_increase_depth: bool,
}

/// Returns `context` on `device` and without the caller's allocator, which a loader never uses.
pub fn make_internal_context(context: &Context, device: Device) -> Context {
    Context { device: device.into(), allocator: std::ptr::null(), ..*context }
}

/// Checks that an input that the loader retains is on the CPU or on the loader's `device`.
pub fn validate_input_device(name: &str, input_device: Device, device: Device) -> Result {
    ensure!(
        input_device == Device::Cpu || input_device == device,
        ValueError,
        "{name} is on {input_device}, but the loader's device is {device}"
    );
    Ok(())
}

impl BatchSource {
    /// Creates a source of batches on the device of `executor`.
    pub fn new(
        context: &Context,
        executor: &Executor,
        arguments: BatchSourceArguments,
    ) -> Result<Self> {
        let BatchSourceArguments {
            sampling,
            seed_set,
            batch_sampler,
            excluded_edges,
            prefetch_depth,
        } = arguments;
        let can_increase_depth = prefetch_depth.is_none();
        let prefetch_depth = prefetch_depth.unwrap_or(DEFAULT_PREFETCH_DEPTH);
        ensure!(
            (1..=MAX_PREFETCH_DEPTH).contains(&prefetch_depth),
            ValueError,
            "prefetch is {prefetch_depth}; it must be from 1 to {MAX_PREFETCH_DEPTH}"
        );
        // Sampling an empty batch reports invalid options here instead of in a worker.
        let (device, graph) = (executor.get_device(), &sampling.graph);
        let context = &make_internal_context(context, device);
        let seed_set = Arc::new(seed_set);
        let empty_batch =
            seed_set.select_batch(context, graph, &IndexArray::from_slice::<i64>(&[])?, 0)?;
        sampling.sample_batch(context, empty_batch.to_request(graph, excluded_edges.clone()))?;

        let to_filter = |edge_set: &EdgeSet| match edge_set {
            EdgeSet::Filter(filter) => Ok(filter.clone()),
            EdgeSet::Ids(ids) => {
                let executor = &executor.with_nested_scope()?;
                let ids = transfer::to_index_array(executor, "exclude_edges", ids)?;
                Filter::new(executor, &ids).map(Arc::new)
            }
        };
        Ok(Self {
            excluded_edges: excluded_edges.map(|sets| sets.try_to_owned(to_filter)).transpose()?,
            sampling,
            batch_sampler,
            device,
            timings: StageTimings::default(),
            seed_set,
            capacities: OnceCell::new(),
            prefetch_depth: prefetch_depth as usize,
            can_increase_depth,
        })
    }

    /// Samples the neighborhood of `seed_batch`. Setting `is_cancelled` ends it with an error.
    pub(super) fn sample_batch(
        &self,
        context: &Context,
        seed_batch: &SeedBatch,
        random_seed: u64,
        is_cancelled: &AtomicBool,
    ) -> Result<Batch> {
        let excluded_edges = (self.excluded_edges.as_ref())
            .map(|filters| filters.to_borrowed(|filter| EdgeSet::Filter(filter.clone())));
        let request = SamplingRequest {
            seed: Some(random_seed),
            is_cancelled: Some(is_cancelled),
            ..seed_batch.to_request(&self.sampling.graph, excluded_edges)
        };
        self.sampling.sample_batch(context, request)
    }

    /// Fails if every tested batch of links excludes more than half of the graph's edges.
    pub fn validate_exclusion(&self, context: &Context) -> Result {
        if self.seed_set.link_policy.is_none() {
            return Ok(());
        }
        let context = &make_internal_context(context, self.device);
        let graph = &self.sampling.graph;
        // Every rank tests the batches of rank 0, so that all ranks reach the same result.
        let batch_sampler = BatchSampler { rank: 0, ..self.batch_sampler };
        let edge_count = graph.edge_count;
        let mut first_excluded_count = None;
        for batch_index in 0..batch_sampler.count_full_batches().min(EXCLUSION_TEST_BATCH_COUNT) {
            let item_indices = batch_sampler.get_batch_indices(0, batch_index)?.item_indices;
            if item_indices.len() < MIN_DEGENERATE_BATCH_SIZE {
                return Ok(());
            }
            let random_seed = batch_sampler.derive_batch_seed(0, batch_index);
            let seed_batch =
                self.seed_set.select_batch(context, graph, &item_indices, random_seed)?;
            let excluded_count =
                sampling::count_excluded_edges(context, &seed_batch.to_request(graph, None))?;
            if excluded_count <= edge_count / 2 {
                return Ok(());
            }
            first_excluded_count.get_or_insert(excluded_count);
        }
        let Some(excluded_count) = first_excluded_count else { return Ok(()) };
        fail!(
            ValueError,
            "batch_size is {}, so `exclude` removes {excluded_count} of the graph's {edge_count} edges from a batch, which leaves too few to train on; lower batch_size, or pass exclude=False",
            batch_sampler.batch_size
        )
    }
}
