//! The `loader.coo` namespace: a loader's batches as COO edge lists, with the seeds of PyG.

use super::by_type::record_stream_on_tensors;
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Context, Executor};
use crate::loader::coo::{
    BatchKey, BatchList, CooBatch, CooEpoch, CooLoader, GivenLinks, LinkLayout,
};
use crate::loader::{Loader, PollResult, make_internal_context};
use crate::registry::{
    FromArg, FunctionTable, HostObject, IntoValue, Value, ValueView, operation, options,
};
use crate::tensor::{IndexArray, Tensor};
use std::sync::Arc;
use std::time::Duration;

impl HostObject for CooLoader {
    const TYPE_NAME: &'static str = "CooLoader";
}

impl HostObject for CooEpoch {
    const TYPE_NAME: &'static str = "CooEpoch";
    const BLOCKS_ON_DROP: bool = true;
}

/// An integer or a float.
struct Ratio(f64);

impl FromArg<'_> for Ratio {
    fn describe_type() -> String {
        "float".into()
    }

    fn from_view(view: ValueView) -> Result<Option<Self>> {
        Ok(match view {
            ValueView::Float(ratio) => Some(Self(ratio)),
            ValueView::Int(ratio) => Some(Self(ratio as f64)),
            _ => None,
        })
    }
}

options!(LayoutOptions<'a> {
    negative_ratio: Ratio = Ratio(0.0),
    triplet: bool = false,
    src_weight: Option<&'a Tensor> = None,
    dst_weight: Option<&'a Tensor> = None,
});
options!(KeyOptions { epoch: i64 = 0, batch: i64 = 0 });
options!(NodeOptions<'a> { seed_times: Option<&'a Tensor> = None });
options!(LinkOptions<'a> {
    nodes: NodeOptions<'a>,
    link_times: Option<&'a Tensor> = None,
    inferred_exclusion: bool = false,
});
options!(StartOptions<'a> {
    key: KeyOptions,
    indices: Option<&'a Tensor> = None,
    sizes: Option<Vec<i64>> = None,
});
options!(TimeoutOptions { timeout_ms: Option<i64> = None });

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "loader.coo._CAPI_Create", "Wraps a loader, so that its batches have one edge list for each relation, and PyG's order of seeds.",
        create_loader(loader: Arc<Loader>, links: LayoutOptions) -> "CooLoader");
    operation!(table, "loader.coo._CAPI_ListIndices", "Returns the indices of the targets that the loader assigns to a batch.",
        list_indices(loader: Arc<CooLoader>, options: KeyOptions) -> "tensor");
    operation!(table, "loader.coo._CAPI_Load", "Returns the batch of the targets at `indices`, with the random numbers of `epoch` and `batch`.",
        load_batch(loader: Arc<CooLoader>, indices: &Tensor, options: KeyOptions) -> "[arrays, counts]");
    operation!(table, "loader.coo._CAPI_SampleNodes", "Returns the batch of `seeds`, with the options of a node loader and the random numbers of `epoch`.",
        sample_nodes(loader: Arc<CooLoader>, seeds: &Tensor, epoch: i64, options: NodeOptions) -> "[arrays, counts]");
    operation!(table, "loader.coo._CAPI_SampleLinks", "Returns the batch of `pairs`, with the options of a link loader and the random numbers of `epoch`; none if their times need a loader of their own. `inferred_exclusion` says that the loader was created without `exclude`.",
        sample_links(loader: Arc<CooLoader>, pairs: [&Tensor; 2], epoch: i64, options: LinkOptions) -> "[arrays, counts]");
    operation!(table, "loader.coo._CAPI_Start", "Starts prefetching at `batch`: the rest of `epoch`, or the batches that `indices` and their `sizes` list.",
        start_epoch(loader: Arc<CooLoader>, options: StartOptions) -> "CooEpoch");
    operation!(table, "loader.coo._CAPI_Next", "Returns the next batch, ready on the context's stream; none after the last batch; false on timeout.",
        take_next_batch(epoch: Arc<CooEpoch>, options: TimeoutOptions) -> "[arrays, counts]");
    operation!(table, "loader.coo._CAPI_Stop", "Stops the workers and frees unconsumed batches, as releasing the epoch does. Returns false on timeout.",
        stop_epoch(epoch: Arc<CooEpoch>, options: TimeoutOptions) -> "bool");
}

impl KeyOptions {
    fn to_key(&self) -> Result<BatchKey> {
        let Self { epoch, batch } = *self;
        ensure!(epoch >= 0, ValueError, "epoch is {epoch}; it must not be negative");
        let batch_range = 0..=u32::MAX.into();
        ensure!(
            batch_range.contains(&batch),
            IndexError,
            "batch is {batch}, which is out of range"
        );
        Ok(BatchKey { epoch: epoch as u64, batch_index: batch as usize })
    }
}

impl TimeoutOptions {
    fn get_timeout(&self) -> Option<Duration> {
        self.timeout_ms.map(|milliseconds| Duration::from_millis(milliseconds.max(0) as u64))
    }
}

fn create_loader(
    context: &Context,
    loader: Arc<Loader>,
    links: LayoutOptions,
) -> Result<Arc<CooLoader>> {
    let LayoutOptions { negative_ratio: Ratio(negative_ratio), triplet: is_triplet, .. } = links;
    let is_sharded = loader.source.sampling.graph.shard.is_some();
    ensure!(!is_sharded, ValueError, "loader has a sharded graph, which has no COO batches");
    let policy = loader.source.seed_set.link_policy.as_ref();
    let negative_count = policy.map_or(0, |policy| policy.negative_count);
    ensure!(
        negative_ratio >= 0.0 && negative_ratio.ceil() == negative_count as f64,
        ValueError,
        "negative_ratio is {negative_ratio}; it must round up to the loader's {negative_count} negatives"
    );
    ensure!(
        !is_triplet || negative_ratio.fract() == 0.0,
        ValueError,
        "negative_ratio is {negative_ratio}; with triplet it must be a whole number"
    );
    let context = &make_internal_context(context, loader.source.sampling.graph.get_device());
    let prepare_weights = |endpoint, name, weights: Option<&Tensor>, is_used: bool| {
        let Some(weights) = weights else { return Ok(None) };
        ensure!(is_used, ValueError, "{name} is given, but the loader samples no such negatives");
        CooLoader::prepare_weights(context, &loader.source, endpoint, (name, weights)).map(Some)
    };
    let (has_negatives, LayoutOptions { src_weight, dst_weight, .. }) = (negative_count > 0, links);
    let link_layout = LinkLayout {
        negative_ratio,
        is_triplet,
        source_weights: prepare_weights(0, "src_weight", src_weight, has_negatives && !is_triplet)?,
        destination_weights: prepare_weights(1, "dst_weight", dst_weight, has_negatives)?,
    };
    Ok(Arc::new(CooLoader { loader, link_layout }))
}

fn list_indices(_: &Context, loader: Arc<CooLoader>, options: KeyOptions) -> Result<IndexArray> {
    let BatchKey { epoch, batch_index } = options.to_key()?;
    let batch_sampler = &loader.loader.source.batch_sampler;
    let batch_count = batch_sampler.count_batches();
    ensure!(
        batch_index < batch_count,
        IndexError,
        "batch is {batch_index}, but an epoch has {batch_count} batches"
    );
    Ok(batch_sampler.get_batch_indices(epoch, batch_index)?.item_indices)
}

fn validate_on_host<const N: usize>(arrays: [(&str, Option<&Tensor>); N]) -> Result {
    for (name, array) in arrays {
        let device = array.map_or(Device::Cpu, |array| array.get_device());
        ensure!(device == Device::Cpu, ValueError, "{name} is on {device}; it must be on the host");
    }
    Ok(())
}

fn create_batch_list(
    loader: &CooLoader,
    indices: &Tensor,
    sizes: Option<&[i64]>,
) -> Result<BatchList> {
    validate_on_host([("indices", Some(indices))])?;
    BatchList::new(indices, sizes, loader.loader.source.seed_set.len())
}

/// Packs `batch` for a consumer that reads it on the stream of `executor`.
fn pack_batch(executor: &Executor, CooBatch { arrays, counts }: CooBatch) -> Result<Value> {
    let arrays = arrays.into_value()?;
    if let Backend::Cuda(stream) = executor.get_backend() {
        record_stream_on_tensors(stream, &arrays)?;
    }
    Value::from_list(vec![arrays, counts.into_value()?])
}

fn load_batch(
    context: &Context,
    loader: Arc<CooLoader>,
    indices: &Tensor,
    options: KeyOptions,
) -> Result<Value> {
    let device = loader.loader.source.device;
    let context = &make_internal_context(context, device);
    let item_indices = create_batch_list(&loader, indices, None)?.copy_batch_indices(0)?;
    let seed_set = &loader.loader.source.seed_set;
    let batch = loader.load_batch(context, options.to_key()?, seed_set, item_indices)?;
    pack_batch(&Executor::for_device(context, device)?, batch)
}

fn sample_nodes(
    context: &Context,
    loader: Arc<CooLoader>,
    seeds: &Tensor,
    epoch: i64,
    NodeOptions { seed_times }: NodeOptions,
) -> Result<Value> {
    validate_on_host([("seeds", Some(seeds)), ("seed_times", seed_times)])?;
    let device = loader.loader.source.device;
    let context = &make_internal_context(context, device);
    let batch = loader.sample_nodes(context, epoch.cast_unsigned(), seeds, seed_times)?;
    pack_batch(&Executor::for_device(context, device)?, batch)
}

fn sample_links(
    context: &Context,
    loader: Arc<CooLoader>,
    endpoints: [&Tensor; 2],
    epoch: i64,
    options: LinkOptions,
) -> Result<Value> {
    let LinkOptions { nodes: NodeOptions { seed_times }, link_times, inferred_exclusion } = options;
    validate_on_host([
        ("pairs[0]", Some(endpoints[0])),
        ("pairs[1]", Some(endpoints[1])),
        ("seed_times", seed_times),
        ("link_times", link_times),
    ])?;
    let links = GivenLinks {
        endpoints,
        seed_times,
        link_times,
        has_inferred_exclusion: inferred_exclusion,
    };
    let device = loader.loader.source.device;
    let context = &make_internal_context(context, device);
    match loader.sample_links(context, epoch.cast_unsigned(), &links)? {
        Some(batch) => pack_batch(&Executor::for_device(context, device)?, batch),
        None => Ok(Value::NONE),
    }
}

fn start_epoch(
    context: &Context,
    loader: Arc<CooLoader>,
    options: StartOptions,
) -> Result<Arc<CooEpoch>> {
    let StartOptions { key, indices, sizes } = options;
    let batch_list = indices.map(|indices| create_batch_list(&loader, indices, sizes.as_deref()));
    CooEpoch::start(context, (*loader).clone(), key.to_key()?, batch_list.transpose()?)
        .map(Arc::new)
}

fn take_next_batch(
    context: &Context,
    epoch: Arc<CooEpoch>,
    options: TimeoutOptions,
) -> Result<Value> {
    let device = epoch.get_device();
    let executor = Executor::for_device(&make_internal_context(context, device), device)?;
    match epoch.take_batch(&executor, options.get_timeout())? {
        PollResult::Item(batch) => pack_batch(&executor, batch),
        PollResult::TimedOut => Ok(Value::from_bool(false)),
        PollResult::Exhausted => Ok(Value::NONE),
    }
}

fn stop_epoch(_: &Context, epoch: Arc<CooEpoch>, options: TimeoutOptions) -> bool {
    epoch.stop_workers(options.get_timeout())
}
