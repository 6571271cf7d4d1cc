//! The `rows` namespace: pinning, gather and scatter across devices, and cached feature tables.

use super::device_selection::{get_default_gpu, parse_device};
use crate::base::{Device, Result, ensure};
use crate::cuda::{Gpu, get_gpu_count};
use crate::execution::{Context, Executor};
use crate::features::{
    self, CacheSettings, FeatureTable, QuantizedFormat, QuantizedTable, RowTable, ScatterMode,
    WriteWatch,
};
use crate::graph::Graph;
use crate::registry::{
    FromArg, FunctionTable, HostObject, Value, ValueView, operation, options, string_enum,
    value_map,
};
use crate::sampling;
use crate::tensor::{DType, PinState, Tensor};
use crate::transfer;
use std::sync::Arc;

impl HostObject for FeatureTable {
    const TYPE_NAME: &'static str = "FeatureTable";
}

impl HostObject for QuantizedTable {
    const TYPE_NAME: &'static str = "QuantizedTable";
}

impl HostObject for WriteWatch {
    const TYPE_NAME: &'static str = "WriteWatch";
}

impl<'a> FromArg<'a> for RowTable<'a> {
    fn describe_type() -> String {
        "tensor | FeatureTable | QuantizedTable".into()
    }

    fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
        match view {
            ValueView::Tensor(array) => Ok(Some(Self::Array(array))),
            other => Ok(Arc::from_view(other)?
                .map(Self::Cached)
                .or(Arc::from_view(other)?.map(Self::Quantized))),
        }
    }
}

string_enum!(QuantizedFormat { "int8" => Int8, "float8" => Float8, "int4" => Int4 });

options!(GatherOptions<'a> { out: Option<&'a Tensor> = None, dtype: Option<&'a str> = None });
options!(ScatterOptions { add: bool = false });
options!(FeatureTableOptions<'a> {
    rows: Option<&'a Tensor> = None,
    graph: Option<Arc<Graph>> = None,
    seeds: Option<&'a Tensor> = None,
    fanouts: Option<Vec<i64>> = None,
    device: Option<&'a str> = None,
    look_ahead: Option<i64> = None,
});
options!(QuantizeOptions { first_row: i64 = 0 });
options!(StatisticsOptions { reset: bool = false });

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "rows._CAPI_Pin", "Pins a host array in place, and returns a view that keeps it pinned until released.",
        pin_array(array: &Tensor) -> "tensor");
    operation!(table, "rows._CAPI_Gather", "Returns `table[index]`, in `out` if given. With `dtype`, 16-bit floats can be converted to \"float32\".",
        gather_rows(table: RowTable, index: &Tensor, options: GatherOptions) -> "tensor");
    operation!(table, "rows._CAPI_Scatter", "Assigns `table[index] = rows`. For a repeated index the last row is stored, or with `add` all rows are added.",
        scatter_rows(table: RowTable, index: &Tensor, rows: &Tensor, options: ScatterOptions) -> "none");
    operation!(table, "rows._CAPI_CreateFeatureTable", "Wraps a host table with a GPU cache of up to `cache_bytes` of its rows.",
        create_feature_table(table: RowTable, cache_bytes: i64, options: FeatureTableOptions) -> "FeatureTable");
    operation!(table, "rows._CAPI_DescribeFeatureTable", "Returns a feature table's layout, device and cache statistics. `reset` zeroes `hits` and `misses`.",
        describe_feature_table(table: Arc<FeatureTable>, options: StatisticsOptions)
        -> "{shape, dtype, device, is_pinned, cached_rows, hits, misses}");
    operation!(table, "rows._CAPI_QuantizeTable", "Encodes `table` as \"int8\", \"float8\" or \"int4\", with a scale for each row. Errors number its rows from `first_row`.",
        quantize_table(table: &Tensor, format: QuantizedFormat, options: QuantizeOptions) -> "QuantizedTable");
    operation!(table, "rows._CAPI_CreateQuantizedTable", "Wraps encoded rows, which decode to `row_shape`. It copies `data` only if its rows are strided or misaligned.",
        create_quantized_table(data: &Tensor, format: QuantizedFormat, row_shape: Vec<i64>) -> "QuantizedTable");
    operation!(table, "rows._CAPI_DescribeQuantizedTable", "Returns a quantized table's encoded rows and format, and its decoded layout.",
        describe_quantized_table(table: Arc<QuantizedTable>) -> "{data: tensor, format: string, shape, dtype, device}");
    operation!(table, "rows._CAPI_NotifyWrite", "Reports a write to `table`, so that caches and prefetched batches read it again.",
        notify_write(table: RowTable) -> "none");
    operation!(table, "rows._CAPI_CreateWriteWatch", "Creates a detector of writes to `table`, for a host that keeps its own cache.",
        create_write_watch(table: &Tensor) -> "WriteWatch");
    operation!(table, "rows._CAPI_PollVersion", "Returns a version number that changes whenever a write to the watched table is detected.",
        poll_version(watch: Arc<WriteWatch>) -> "int");
}

fn pin_array(context: &Context, array: &Tensor) -> Result<Tensor> {
    let gpu = Gpu::from_ordinal(get_default_gpu(context, array.get_device())?)?;
    transfer::pin_memory(gpu, array)
}

fn gather_rows(
    context: &Context,
    table: RowTable,
    index: &Tensor,
    options: GatherOptions,
) -> Result<Tensor> {
    let inputs = [("table", table.get_device()), ("index", index.get_device())];
    let out = options.out.map(|out| ("out", out.get_device()));
    let inputs = inputs.into_iter().chain(out);
    // A cache lookup needs a validated index, which a stream capture cannot wait for.
    let executor = match table {
        RowTable::Cached(_) => Executor::for_inputs(context, inputs)?,
        _ => Executor::for_capturable_inputs(context, inputs)?,
    };
    features::gather(
        &executor,
        &table,
        index,
        options.out,
        options.dtype.map(DType::from_name).transpose()?,
    )
}

fn scatter_rows(
    context: &Context,
    table: RowTable,
    index: &Tensor,
    rows: &Tensor,
    options: ScatterOptions,
) -> Result {
    let inputs =
        [("table", table.get_device()), ("index", index.get_device()), ("rows", rows.get_device())];
    let mode = if options.add { ScatterMode::Add } else { ScatterMode::Overwrite };
    features::scatter(&Executor::for_inputs(context, inputs)?, &table, index, rows, mode)
}

fn create_feature_table(
    context: &Context,
    source: RowTable,
    cache_bytes: i64,
    options: FeatureTableOptions,
) -> Result<Arc<FeatureTable>> {
    let FeatureTableOptions { rows, graph, seeds, fanouts, device, look_ahead } = options;
    ensure!(
        !matches!(source, RowTable::Cached(_)),
        TypeError,
        "table is a FeatureTable; it must be an array or a QuantizedTable"
    );
    let table = source.get_array();
    ensure!(cache_bytes >= 0, ValueError, "cache_bytes is {cache_bytes}; it must not be negative");
    ensure!(rows.is_none() || graph.is_none(), ValueError, "pass `rows` or `graph`, not both");
    let has_complete_options =
        seeds.is_some() == fanouts.is_some() && (seeds.is_none() || graph.is_some());
    ensure!(
        has_complete_options,
        ValueError,
        "counting over batches needs `graph`, `seeds` and `fanouts`"
    );
    if let (Some(node_count), Some(&row_count)) =
        (graph.as_ref().map(|graph| graph.csc.count_nodes()), table.shape.first())
    {
        ensure!(
            node_count <= row_count as usize,
            ValueError,
            "graph has {node_count} nodes, but table has only {row_count} rows"
        );
    }

    let input_device =
        rows.map(|rows| rows.get_device()).or(graph.as_ref().map(|graph| graph.get_device()));
    let device = device.unwrap_or(if get_gpu_count().is_ok() { "cuda" } else { "cpu" });
    let device = parse_device(context, device, input_device.unwrap_or(Device::Cpu))?;
    let select_cached_rows = |capacity: usize| match (rows, &graph) {
        (Some(row_ids), _) => {
            let executor = Executor::for_device(context, row_ids.get_device())?;
            transfer::move_ids_to_device(
                &executor,
                &transfer::to_index_array(&executor, "rows", row_ids)?,
                Device::Cpu,
            )
            .map(Some)
        }
        (None, Some(graph)) if capacity < table.shape[0] as usize => {
            sampling::find_most_accessed_nodes(
                context,
                graph,
                seeds.zip(fanouts.as_deref()),
                capacity,
            )
            .map(Some)
        }
        _ => Ok(None),
    };
    FeatureTable::new(
        &Executor::for_device(context, device)?,
        table,
        source.get_encoding(),
        CacheSettings { size_bytes: cache_bytes as usize, look_ahead },
        select_cached_rows,
    )
    .map(Arc::new)
}

fn describe_feature_table(
    _: &Context,
    table: Arc<FeatureTable>,
    options: StatisticsOptions,
) -> Result<Value> {
    let [hits, misses] =
        if options.reset { table.take_statistics() } else { table.get_statistics() };
    let (array, rows) = (table.get_array(), RowTable::Cached(table.clone()));
    value_map! {
        "shape": rows.get_shape().to_vec(),
        "dtype": rows.get_dtype().to_string(),
        "device": table.get_device().to_string(),
        "is_pinned": array.pin_state == PinState::Pinned,
        "cached_rows": table.count_cached_rows(),
        "hits": hits,
        "misses": misses,
    }
}

fn quantize_table(
    context: &Context,
    table: &Tensor,
    format: QuantizedFormat,
    QuantizeOptions { first_row }: QuantizeOptions,
) -> Result<Arc<QuantizedTable>> {
    ensure!(first_row >= 0, ValueError, "first_row is {first_row}; it must not be negative");
    let executor = Executor::for_device(context, table.get_device())?;
    features::quantize_table(&executor, table, format, first_row as usize).map(Arc::new)
}

fn create_quantized_table(
    context: &Context,
    data: &Tensor,
    format: QuantizedFormat,
    row_shape: Vec<i64>,
) -> Result<Arc<QuantizedTable>> {
    let data = if data.shape.len() != 2 || QuantizedTable::is_decodable_in_place(data) {
        data.clone()
    } else {
        transfer::copy_dense(&Executor::for_device(context, data.get_device())?, data)?
    };
    QuantizedTable::from_data(&data, format, &row_shape).map(Arc::new)
}

fn describe_quantized_table(_: &Context, table: Arc<QuantizedTable>) -> Result<Value> {
    let rows = RowTable::Quantized(table.clone());
    value_map! {
        "data": table.get_data().clone(),
        "format": table.get_format().get_name(),
        "shape": rows.get_shape().to_vec(),
        "dtype": rows.get_dtype().to_string(),
        "device": rows.get_device().to_string(),
    }
}

fn notify_write(_: &Context, table: RowTable) {
    features::notify_write(table.get_array());
}

fn create_write_watch(_: &Context, table: &Tensor) -> Arc<WriteWatch> {
    Arc::new(WriteWatch::new(table))
}

fn poll_version(_: &Context, watch: Arc<WriteWatch>) -> i64 {
    watch.poll_version().cast_signed()
}
