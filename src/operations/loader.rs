//! The `loader` namespace: creating loaders, and iterating over their epochs.

use super::by_type::record_stream_on_tensors;
use super::device_selection::parse_device;
use super::graph::AnyGraph;
use super::loader_batch::{PackedBatch, pack_batch_with_rows};
use super::padded_batch::pack_batch;
use super::sampling_options::SamplerSettings;
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Context, Executor};
use crate::features::RowTable;
use crate::graph::{ByType, Graph};
use crate::loader::{
    BatchSampler, BatchSource, BatchSourceArguments, Epoch, EpochPosition, LinkArguments, Loader,
    PollResult, SamplingConfig, SeedOptions, SeedSet, TableArguments, estimate_capacities,
    make_internal_context, pad_ids, validate_input_device, validate_sharded_loader,
};
use crate::registry::{
    FunctionTable, HostObject, PackedValue, StringMap, Value, operation, options, value_map,
};
use crate::sampling::{self, BatchLayout, EdgeColumn, EdgeSet, Exclusions, SampledEdges};
use crate::tensor::Tensor;
use std::sync::Arc;
use std::time::Duration;

impl HostObject for Loader {
    const TYPE_NAME: &'static str = "Loader";
}

impl HostObject for Epoch<PackedBatch> {
    const TYPE_NAME: &'static str = "Epoch";
    const BLOCKS_ON_DROP: bool = true;
}

options!(LoaderOptions<'a> {
    batch_size: i64 = 1024,
    shuffle: bool = true,
    drop_last: bool = false,
    seed: i64 = 0,
    rank: Option<i64> = None,
    world_size: i64 = 1,
    device: Option<&'a str> = None,
    prefetch: Option<i64> = None,
    tables: TableOptions<'a>,
    edge_list: bool = false,
    static_shapes: bool = false,
    sampler: SamplerSettings<&'a Tensor>,
    exclude_edges: Option<ByType<'a, EdgeSet<'a>>> = None,
});
options!(TableOptions<'a> {
    features: StringMap<'a, ByType<'a, RowTable<'a>>> = StringMap(Vec::new()),
    edge_features: StringMap<'a, ByType<'a, RowTable<'a>>> = StringMap(Vec::new()),
    labels: Option<RowTable<'a>> = None,
});
options!(LinkOptions<'a> {
    negatives: i64 = 1,
    strict: bool = true,
    exclude: Option<bool> = None,
    allow_fallback: bool = false,
    other_reverses: Vec<&'a str> = Vec::new(),
    parallel_relations: Vec<&'a str> = Vec::new(),
    link_times: Option<&'a Tensor> = None,
    negative_weights: Option<&'a Tensor> = None,
});
options!(StartOptions { epoch: i64 = 0, batch: i64 = 0 });
options!(TimeoutOptions { timeout_ms: Option<i64> = None });
options!(DescribeOptions { reset: bool = false });

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "loader._CAPI_CreateNodeLoader", "Creates a loader that iterates over the seed nodes `seeds`.",
        create_node_loader(graph: AnyGraph, seeds: ByType<&Tensor>, fanouts: ByType<Vec<i64>>, options: LoaderOptions) -> "Loader");
    operation!(table, "loader._CAPI_CreateLinkLoader", "Creates a loader that iterates over the links `pairs`, and samples negatives for them.",
        create_link_loader(graph: AnyGraph, pairs: ByType<[&Tensor; 2]>, fanouts: ByType<Vec<i64>>, options: LoaderOptions, links: LinkOptions) -> "Loader");
    operation!(table, "loader._CAPI_WithTables", "Returns a loader that shares the batches and timings of `loader`, but gathers from `tables`.",
        replace_tables(loader: Arc<Loader>, tables: TableOptions) -> "Loader");
    operation!(table, "loader._CAPI_Describe", "Returns a loader's batch count, device, warnings and seconds per stage. `reset` zeroes the timings.",
        describe_loader(loader: Arc<Loader>, options: DescribeOptions) -> "{length, device, warnings, timings: {batches, choosing, sampling, gathering, waiting}}");
    operation!(table, "loader._CAPI_Start", "Starts prefetching the batches of `epoch`, beginning at index `batch`.",
        start_epoch(loader: Arc<Loader>, options: StartOptions) -> "Epoch");
    operation!(table, "loader._CAPI_Next", "Returns the next batch, ready on the context's stream; none after the last batch; false on timeout.",
        take_next_batch(epoch: Arc<Epoch<PackedBatch>>, options: TimeoutOptions)
        -> "{nodes, tree, seed_index, hops: list[{indptr, indices, csc_positions, original_edge_ids, num_src, num_dst, edges, dst_mask: tensor, unpadded_edge_count: int, global_source_count: int}], added_nodes, input_id, padding, src, dst, negatives, labels, features, edge_features, edge_index, edge_ids, buffer: tensor, node_mask: tensor | map, seed_mask: tensor, target_count: int}");
    operation!(table, "loader._CAPI_Peek", "Returns the batch at index `batch` without its rows, and leaves it in the queue; none if it was taken or the epoch has stopped; false on timeout, which is at most 50 ms beyond the next `prefetch` batches.",
        peek_batch(epoch: Arc<Epoch<PackedBatch>>, batch: i64, options: TimeoutOptions) -> "as loader._CAPI_Next");
    operation!(table, "loader._CAPI_FetchPaddedEdgeIds", "Returns the IDs of `edges`, from a hop of a batch with static shapes, padded to `capacity` elements.",
        fetch_padded_edge_ids(edges: Arc<SampledEdges>, capacity: i64) -> "{csc_positions, original_edge_ids}");
    operation!(table, "loader._CAPI_Stop", "Stops the workers and frees unconsumed batches, as releasing the epoch does. Returns false on timeout.",
        stop_epoch(epoch: Arc<Epoch<PackedBatch>>, options: TimeoutOptions) -> "bool");
}

impl TimeoutOptions {
    fn get_timeout(&self) -> Option<Duration> {
        self.timeout_ms.map(|milliseconds| Duration::from_millis(milliseconds.max(0) as u64))
    }
}

impl<'a> TableOptions<'a> {
    fn into_arguments(self) -> TableArguments<'a> {
        TableArguments {
            features: self.features.0,
            edge_features: self.edge_features.0,
            labels: self.labels,
        }
    }
}

/// The steps that node and link loaders share. `item_devices` lists the arrays that
/// `create_seed_set` copies.
fn create_loader<'a>(
    context: &Context,
    graph: Arc<Graph>,
    fanouts: ByType<Vec<i64>>,
    options: LoaderOptions,
    item_devices: impl Iterator<Item = (&'a str, Device)>,
    create_seed_set: impl FnOnce(&Executor, &Arc<Graph>, &SeedOptions) -> Result<SeedSet>,
) -> Result<Arc<Loader>> {
    let LoaderOptions { batch_size, shuffle, drop_last, seed, rank, world_size, .. } = options;
    ensure!(
        rank.is_some() || world_size <= 1,
        ValueError,
        "world_size is {world_size}, so `rank` is required; otherwise all ranks load the same targets"
    );
    let SamplerSettings { options: mut sampling_options, expansion, seed_times } = options.sampler;
    if options.static_shapes {
        // Every relation is padded, so none can be built lazily.
        sampling_options.layout = BatchLayout::Hops;
    }
    let exclude = Exclusions::new(options.exclude_edges, None);
    let tables = options.tables.into_arguments();
    let list_retained_inputs = || {
        [("graph", graph.get_device())]
            .into_iter()
            .chain(tables.list_devices())
            .chain(exclude.list_devices())
    };
    let copied_inputs =
        item_devices.chain(seed_times.map(|times| ("seed_times", times.get_device())));
    // The cast shortens the names' lifetime to that of the retained inputs.
    let all_inputs =
        list_retained_inputs().chain(copied_inputs.map(|(name, device)| (name as &str, device)));
    let input_executor = Executor::for_inputs(context, all_inputs)?;
    let input_device = input_executor.get_device();
    let device = options
        .device
        .map_or(Ok(input_device), |name| parse_device(context, name, input_device))?;
    list_retained_inputs()
        .try_for_each(|(name, input_device)| validate_input_device(name, input_device, device))?;

    sampling_options.validate(&graph, seed_times.is_some())?;
    sampling::validate_edge_lists(context, &graph, &exclude)?;
    let labels = tables.labels.as_ref().map(RowTable::get_array);
    let seed_options = SeedOptions { seed_times, window: sampling_options.window, labels };
    let seed_set = create_seed_set(&input_executor, &graph, &seed_options)?;
    let seed = seed.cast_unsigned();
    let batch_sampler = BatchSampler {
        item_count: seed_set.len(),
        batch_size,
        shuffle,
        drop_last,
        seed,
        rank: rank.unwrap_or(0),
        world_size,
    }
    .validate()?;
    let fanouts = fanouts.try_to_owned(|fanouts| Ok(fanouts.clone()))?;
    let as_edge_list = options.edge_list;
    let arguments = BatchSourceArguments {
        sampling: SamplingConfig {
            graph,
            fanouts,
            options: sampling_options,
            expansion,
            as_edge_list,
        },
        seed_set,
        batch_sampler,
        excluded_edges: exclude.edges,
        prefetch_depth: options.prefetch,
    };
    let executor = Executor::for_device(context, device)?;
    let source = Arc::new(BatchSource::new(context, &executor, arguments)?);
    let loader = Loader::new(source.clone(), &tables)?;
    source.validate_exclusion(context)?;
    validate_sharded_loader(&source, options.static_shapes)?;
    if options.static_shapes {
        source.capacities.get_or_try_init(|| estimate_capacities(context, &source))?;
    }
    Ok(Arc::new(loader))
}

fn create_node_loader(
    context: &Context,
    AnyGraph(graph): AnyGraph,
    seeds: ByType<&Tensor>,
    fanouts: ByType<Vec<i64>>,
    options: LoaderOptions,
) -> Result<Arc<Loader>> {
    let create_seed_set = |executor: &Executor, graph: &Arc<Graph>, options: &SeedOptions| {
        SeedSet::from_nodes(executor, graph, &seeds, options)
    };
    let item_devices = seeds.iter_values().map(|ids| ("seeds", ids.get_device()));
    graph.run_operation(|| {
        create_loader(context, graph.clone(), fanouts, options, item_devices, create_seed_set)
    })
}

fn create_link_loader(
    context: &Context,
    AnyGraph(graph): AnyGraph,
    pairs: ByType<[&Tensor; 2]>,
    fanouts: ByType<Vec<i64>>,
    options: LoaderOptions,
    links: LinkOptions,
) -> Result<Arc<Loader>> {
    let arguments = LinkArguments {
        negatives: links.negatives,
        strict: links.strict,
        exclude: links.exclude,
        allows_fallback: links.allow_fallback,
        other_reverses: links.other_reverses,
        parallel_relations: links.parallel_relations,
        link_times: links.link_times,
        negative_weights: links.negative_weights,
    };
    let internal_context = make_internal_context(context, graph.get_device());
    let create_seed_set = |executor: &Executor, graph: &Arc<Graph>, options: &SeedOptions| {
        SeedSet::from_links(&internal_context, executor, graph, &pairs, options, &arguments)
    };
    let arrays = pairs.iter_values().flatten().copied().chain(links.link_times);
    let weight_device =
        links.negative_weights.map(|array| ("negative_weights", array.get_device()));
    let item_devices = arrays.map(|array| ("pairs", array.get_device())).chain(weight_device);
    graph.run_operation(|| {
        create_loader(context, graph.clone(), fanouts, options, item_devices, create_seed_set)
    })
}

fn replace_tables(_: &Context, loader: Arc<Loader>, tables: TableOptions) -> Result<Arc<Loader>> {
    Loader::new(loader.source.clone(), &tables.into_arguments()).map(Arc::new)
}

fn describe_loader(_: &Context, loader: Arc<Loader>, options: DescribeOptions) -> Result<Value> {
    let BatchSource { timings, batch_sampler, device, seed_set, .. } = &*loader.source;
    let totals = if options.reset { timings.take_totals() } else { timings.get_totals() };
    let [choosing, sampling, gathering, waiting] =
        totals.durations.map(|duration| Value::from_float(duration.as_secs_f64()));
    let warnings = seed_set.link_policy.as_ref().map(|policy| policy.warnings.clone());
    value_map! {
        "length": batch_sampler.count_batches(),
        "device": device.to_string(),
        "warnings": warnings.unwrap_or_default(),
        "timings": value_map! {
            "batches": totals.batch_count,
            "choosing": choosing,
            "sampling": sampling,
            "gathering": gathering,
            "waiting": waiting,
        },
    }
}

fn start_epoch(
    context: &Context,
    loader: Arc<Loader>,
    options: StartOptions,
) -> Result<Arc<Epoch<PackedBatch>>> {
    let position = EpochPosition { epoch: options.epoch, batch_index: options.batch };
    Epoch::start(context, loader, position, |loader, loaded, padded| {
        let batch = pack_batch(loader, loaded, padded)?;
        let handles = batch.retain_handles(loader.source.device)?;
        Ok((batch, handles))
    })
    .map(Arc::new)
}

fn take_next_batch(
    context: &Context,
    epoch: Arc<Epoch<PackedBatch>>,
    options: TimeoutOptions,
) -> Result<Value> {
    let (loader, device) = (epoch.get_loader(), epoch.get_loader().source.device);
    let context = &make_internal_context(context, device);
    let executor = Executor::for_device(context, device)?;
    match epoch.take_batch(context, &executor, options.get_timeout())? {
        PollResult::Item((batch, rows)) => {
            let batch = pack_batch_with_rows(&executor, loader, batch, &rows)?;
            if let Backend::Cuda(stream) = executor.get_backend() {
                record_stream_on_tensors(stream, &batch)?;
            }
            Ok(batch)
        }
        PollResult::TimedOut => Ok(Value::from_bool(false)),
        PollResult::Exhausted => Ok(Value::NONE),
    }
}

fn peek_batch(
    context: &Context,
    epoch: Arc<Epoch<PackedBatch>>,
    batch: i64,
    options: TimeoutOptions,
) -> Result<Value> {
    let copy_entries = |batch: &PackedBatch| {
        let entries =
            batch.entries.iter().map(|(key, value)| Ok((*key, PackedValue::to_owned(value)?)));
        Value::from_map(entries.collect::<Result<Vec<_>>>()?)
    };
    match epoch.peek_batch(batch as usize, options.get_timeout(), copy_entries)? {
        PollResult::Item(batch) => {
            let (batch, device) = (batch?, epoch.get_loader().source.device);
            if let Backend::Cuda(stream) =
                Executor::for_device(&make_internal_context(context, device), device)?.get_backend()
            {
                record_stream_on_tensors(stream, &batch)?;
            }
            Ok(batch)
        }
        PollResult::TimedOut => Ok(Value::from_bool(false)),
        PollResult::Exhausted => Ok(Value::NONE),
    }
}

fn fetch_padded_edge_ids(
    context: &Context,
    edges: Arc<SampledEdges>,
    capacity: i64,
) -> Result<Value> {
    let edge_count = edges.positions.len();
    ensure!(
        (edge_count as i64..=u32::MAX.into()).contains(&capacity),
        ValueError,
        "capacity is {capacity}; it must be from the edge count, {edge_count}, to {}",
        u32::MAX
    );
    let edge_ids = edges.fetch_column(context, EdgeColumn::EdgeIds)?;
    let executor = Executor::for_device(context, edges.get_device())?;
    value_map! {
        "csc_positions": pad_ids(&executor, &edges.positions, capacity as usize)?,
        "original_edge_ids": pad_ids(&executor, &edge_ids, capacity as usize)?,
    }
}

fn stop_epoch(_: &Context, epoch: Arc<Epoch<PackedBatch>>, options: TimeoutOptions) -> bool {
    epoch.stop_workers(options.get_timeout())
}
