//! The `sharding` namespace: graphs whose rows are divided among ranks.

use super::graph::{
    AnyGraph, HeteroGraphOptions, RelationEdgeOptions, list_attribute_devices, to_hetero_edges,
};
use crate::base::{Device, Error, Result, Status, ensure, fail};
use crate::execution::{Context, Executor};
use crate::features;
use crate::graph::{AttributeInputs, ByType, EdgePart, Graph, Shard};
use crate::io;
use crate::registry::{
    FunctionTable, IntoValue, OwnedFunction, Value, operation, options, value_map,
};
use crate::sampling::connect_shard;
use crate::sharding::{AllToAll, Channel, GroupedRows, RankPosition, group_rows_by_shard};
use crate::tensor::{IndexArray, Tensor};
use crate::transfer;
use std::path::Path;
use std::sync::Arc;

options!(ShardOptions<'a> { rank: i64 = 0, world_size: i64 = 1, node_ranks: Option<ByType<'a, &'a Tensor>> = None });
options!(AttributeOptions<'a> {
    weights: Option<&'a Tensor> = None,
    times: Option<&'a Tensor> = None,
    node_times: Option<&'a Tensor> = None,
});

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "sharding._CAPI_FromEdges", "Creates a sharded graph from each rank's part of the edges, whose IDs are in rank order. `transport(sent, send_counts, received, receive_counts)` is the host's all-to-all on int64 arrays.",
        create_from_edges(src: &Tensor, dst: &Tensor, num_nodes: i64, transport: OwnedFunction, sharding: ShardOptions, options: AttributeOptions) -> "Graph");
    operation!(table, "sharding._CAPI_FromRelations", "Creates a heterogeneous sharded graph. Every rank lists the same relations, each with its part of the edges.",
        create_from_relations(relations: Vec<RelationEdgeOptions>, transport: OwnedFunction, sharding: ShardOptions, options: HeteroGraphOptions) -> "Graph");
    operation!(table, "sharding._CAPI_FromDataset", "Creates a sharded graph from a stored dataset, of which each rank reads a part.",
        create_from_dataset(path: &str, transport: OwnedFunction, sharding: ShardOptions) -> "Graph");
    operation!(table, "sharding._CAPI_WithTransport", "Returns a sharded graph that shares the rows of `graph`, and communicates through `transport`. A loader needs one of its own.",
        replace_transport(graph: AnyGraph, transport: OwnedFunction) -> "Graph");
    operation!(table, "sharding._CAPI_ReportError", "Takes the place of a collective call that failed before it reached `transport`. The other ranks' calls fail with `message`.",
        report_error(transport: OwnedFunction, sharding: ShardOptions, message: &str) -> "none");
    operation!(table, "sharding._CAPI_Describe", "Returns the sizes of this rank's part of a sharded graph.",
        describe_shard(graph: AnyGraph) -> "{node_count: int, edge_count: int, byte_count: int}");
    operation!(table, "sharding._CAPI_GroupRows", "Sorts an index into a sharded table stably by shard, on the CPU. Shard `i` ends at row `end_offsets[i]`, and `grouped[positions]` equals `index`.",
        group_rows(index: &Tensor, end_offsets: Vec<i64>) -> "{grouped: tensor, positions: tensor, counts: list[int]}");
    operation!(table, "sharding._CAPI_GatherConcatenated", "Returns the rows at the flattened `index` of the concatenation of contiguous host `tables`, such as the ranks' responses.",
        gather_concatenated(tables: Vec<&Tensor>, index: &Tensor) -> "tensor");
}

fn create_channel(position: RankPosition, transport: OwnedFunction) -> Channel {
    let run_all_to_all =
        move |AllToAll { sent, send_counts, received, receive_counts }: AllToAll| {
            let arguments: [Value; 4] = [
                sent.clone().into_value()?,
                send_counts.to_vec().into_value()?,
                received.clone().into_value()?,
                receive_counts.to_vec().into_value()?,
            ];
            transport.call(&arguments).map(drop)
        };
    Channel::new(position, Box::new(run_all_to_all))
}

/// `load_part` returns this rank's edges, which are on the device of the executor or on the host.
fn create_sharded_graph(
    context: &Context,
    transport: OwnedFunction,
    ShardOptions { rank, world_size, node_ranks }: ShardOptions,
    load_part: impl FnOnce(&Channel) -> Result<EdgePart>,
) -> Result<Arc<Graph>> {
    let channel = create_channel(RankPosition::new(rank, world_size)?, transport);
    let local = channel.run_session(|| {
        let executor = Executor::for_inputs(
            context,
            node_ranks
                .iter()
                .flat_map(ByType::iter_values)
                .map(|ranks| ("node_ranks", ranks.get_device())),
        )?;
        load_part(&channel)?.into_shard(&executor, &channel, node_ranks.as_ref())
    })?;
    connect_shard(Arc::new(local), channel).map(Arc::new)
}

fn create_from_edges(
    context: &Context,
    src: &Tensor,
    dst: &Tensor,
    num_nodes: i64,
    transport: OwnedFunction,
    sharding: ShardOptions,
    AttributeOptions { weights, times, node_times }: AttributeOptions,
) -> Result<Arc<Graph>> {
    create_sharded_graph(context, transport, sharding, |channel| {
        let attributes = AttributeInputs { weights, times, node_times };
        let inputs = [("src", src.get_device()), ("dst", dst.get_device())].into_iter();
        let executor =
            Executor::for_inputs(context, inputs.chain(list_attribute_devices(attributes)))?;
        EdgePart::from_edges(&executor, channel, [src, dst], num_nodes, attributes)
    })
}

fn create_from_relations<'a>(
    context: &Context,
    relations: Vec<RelationEdgeOptions<'a>>,
    transport: OwnedFunction,
    sharding: ShardOptions,
    options: HeteroGraphOptions<'a>,
) -> Result<Arc<Graph>> {
    create_sharded_graph(context, transport, sharding, |channel| {
        let edges = to_hetero_edges(relations, options)?;
        EdgePart::from_relations(
            &Executor::for_inputs(context, edges.list_devices())?,
            channel,
            edges,
        )
    })
}

fn create_from_dataset(
    context: &Context,
    path: &str,
    transport: OwnedFunction,
    sharding: ShardOptions,
) -> Result<Arc<Graph>> {
    create_sharded_graph(context, transport, sharding, |channel| {
        io::read_edge_part(Path::new(path), channel)
    })
}

fn get_shard(graph: &Graph) -> Result<&Shard> {
    let Some(shard) = &graph.shard else { fail!(TypeError, "graph is not sharded") };
    Ok(shard)
}

fn replace_transport(
    _: &Context,
    AnyGraph(graph): AnyGraph,
    transport: OwnedFunction,
) -> Result<Arc<Graph>> {
    let Shard { local, channel, .. } = get_shard(&graph)?;
    connect_shard(local.clone(), create_channel(channel.position, transport)).map(Arc::new)
}

fn report_error(
    _: &Context,
    transport: OwnedFunction,
    sharding: ShardOptions,
    message: &str,
) -> Result {
    let channel = create_channel(RankPosition::new(sharding.rank, sharding.world_size)?, transport);
    channel.abort_session(Error::new(Status::RuntimeError, message));
    Ok(())
}

fn describe_shard(_: &Context, AnyGraph(graph): AnyGraph) -> Result<Value> {
    let local = &get_shard(&graph)?.local;
    value_map! {
        "node_count": local.rows.csc.count_nodes(),
        "edge_count": local.rows.csc.count_edges(),
        "byte_count": local.count_bytes(),
    }
}

fn convert_host_index(index: &Tensor) -> Result<IndexArray> {
    let device = index.get_device();
    ensure!(device == Device::Cpu, ValueError, "index is on {device}; it must be in host memory");
    transfer::to_index_array(&Executor::for_cpu(), "index", index)
}

fn group_rows(_: &Context, index: &Tensor, end_offsets: Vec<i64>) -> Result<Value> {
    let GroupedRows { grouped, positions, counts } =
        group_rows_by_shard(&convert_host_index(index)?, &end_offsets)?;
    value_map! { "grouped": grouped, "positions": positions, "counts": counts }
}

fn gather_concatenated(_: &Context, tables: Vec<&Tensor>, index: &Tensor) -> Result<Tensor> {
    features::gather_concatenated(&tables, &convert_host_index(index)?)
}
