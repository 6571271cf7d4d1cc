//! Sends each rank's edges to the owners of their destinations, which build their rows from them.

use super::agreement::{compute_array_fingerprint, ensure_equal_on_all_ranks};
use super::edge_part::{EdgePart, IdTypes};
use crate::base::{Device, Result, fail};
use crate::execution::Executor;
use crate::features;
use crate::graph::attach_attributes::AttributeArrays;
use crate::graph::csc::Csc;
use crate::graph::edge_groups::EdgeGroups;
use crate::graph::segments::RelationSegments;
use crate::graph::storage::{Graph, GraphMetadata, LocalShard, Shard};
use crate::graph::times::argsort_by_time;
use crate::graph::typed_values::ByType;
use crate::graph::validation::{validate_indptr, validate_length};
use crate::memory::{MemoryPool, ScratchArray};
use crate::primitives::{self, ConcatSegment, IdBound};
use crate::sharding::{Channel, NodePartition, Routing, pack_integers};
use crate::tensor::{IndexArray, IndexType, NumericType, Tensor};
use crate::transfer;
use std::cell::Cell;
use std::sync::Arc;

/// The pool would keep them, and they are as large as the shard, in sizes that rarely recur.
fn free_temporary_arrays() {
    MemoryPool::Host.trim(0);
}

/// Moves one per-edge array at a time, which bounds the temporary memory.
struct EdgeShuffle<'a> {
    channel: &'a Channel,
    routing: Routing,
}

impl EdgeShuffle<'_> {
    /// Returns the `ids` that the ranks have for this rank's rows, in rank order, and in the widest
    /// of their types.
    fn shuffle_ids(&self, ids: IndexArray) -> Result<IndexArray> {
        free_temporary_arrays();
        let messages =
            self.routing.split_values(&ids)?.into_iter().map(|part| vec![part]).collect();
        drop(ids);
        free_temporary_arrays();
        let parts = self.channel.exchange_messages(messages)?.concat();
        free_temporary_arrays();
        let index_type =
            parts.iter().map(IndexArray::get_index_type).fold(IndexType::Int32, IndexType::max);
        let segments: Vec<_> =
            parts.into_iter().map(|ids| ConcatSegment::from_ids(ids, 0)).collect();
        let shuffled = primitives::concatenate(&Executor::for_cpu(), &segments, None, index_type);
        drop(segments);
        free_temporary_arrays();
        shuffled
    }

    /// Like `shuffle_ids`, for float32 or float64 weights.
    fn shuffle_weights(&self, weights: &Tensor) -> Result<Tensor> {
        let widths = self.channel.gather_all(pack_integers([weights.dtype.bits.into()])?)?;
        let is_float64 = widths.iter().any(|width| width.get_value(0) == 64);
        let float_type = if is_float64 { NumericType::Float64 } else { NumericType::Float32 };
        let weights = transfer::to_floats(&Executor::for_cpu(), "weights", weights, float_type)?;
        let bits = weights.reinterpret_dtype(
            if is_float64 { IndexType::Int64 } else { IndexType::Int32 }.to_dtype(),
        );
        let bits = transfer::to_index_array(&Executor::for_cpu(), "weights", &bits)?;
        Ok(self.shuffle_ids(bits)?.reinterpret_as_floats())
    }
}

/// Returns the user's assignment of nodes to ranks, or else a balanced one.
fn create_partition(
    executor: &Executor,
    channel: &Channel,
    part: &EdgePart,
    node_ranks: Option<&ByType<&Tensor>>,
) -> Result<NodePartition> {
    let world_size = channel.position.world_size;
    let load_ranks = |name: &str, input: Option<&&Tensor>, node_count| {
        let Some(input) = input else {
            fail!(ValueError, "{name} is missing; every node needs a rank")
        };
        validate_length(name, input, node_count, "nodes")?;
        let ranks = transfer::to_index_array(executor, name, input)?;
        let ranks = transfer::move_ids_to_device(executor, &ranks, Device::Cpu)?;
        IdBound::for_ranks(name, world_size).validate_ids(&Executor::for_cpu(), &ranks)?;
        Ok(ConcatSegment::from_ids(ranks, 0))
    };
    let concatenate_ranks = |inputs: &ByType<&Tensor>| {
        let segments = match &part.schema {
            Some(schema) => {
                (schema.node_types.iter().zip(schema.index_by_node_type("node_ranks", inputs)?))
                    .map(|(node_type, input)| {
                        load_ranks(
                            &format!("node_ranks[{:?}]", node_type.name),
                            input,
                            node_type.node_range.len(),
                        )
                    })
                    .collect::<Result<_>>()?
            }
            None => vec![load_ranks(
                "node_ranks",
                Some(inputs.get_single("node_ranks")?),
                part.node_count,
            )?],
        };
        primitives::concatenate(&Executor::for_cpu(), &segments, None, IndexType::Int32)
    };
    let node_ranks = node_ranks.map(concatenate_ranks).transpose()?;
    ensure_equal_on_all_ranks(
        channel,
        &[("node_ranks", compute_array_fingerprint(node_ranks.as_ref()))],
    )?;
    match node_ranks {
        Some(node_ranks) => NodePartition::from_node_ranks(&node_ranks, world_size),
        None => NodePartition::balance_edges(channel, &part.destinations, part.node_count),
    }
}

/// Returns this rank's rows. Their IDs have the narrowest type, whatever `part.id_types` is.
fn build_rows(channel: &Channel, partition: &NodePartition, part: EdgePart) -> Result<Graph> {
    let cpu = &Executor::for_cpu();
    let shuffle = EdgeShuffle { channel, routing: partition.route_nodes(&part.destinations)? };
    let destination_rows = shuffle.shuffle_ids(partition.find_rows(&part.destinations)?)?;
    drop(part.destinations);
    let sources =
        transfer::convert_host_ids(&part.sources, IndexType::for_max_value(part.node_count))?;
    drop(part.sources);
    let sources = shuffle.shuffle_ids(sources)?;
    let mut csc = Csc::from_edges(
        cpu,
        &sources,
        &destination_rows,
        partition.row_counts[channel.position.rank],
    )?;
    drop((sources, destination_rows));

    let mut input_positions = csc.edge_ids.take().expect("a new CSC has edge IDs");
    let id_type = if part.edge_ids_are_permutation {
        IndexType::for_max_value(part.total_edge_count)
    } else {
        part.id_types.edge_ids
    };
    let edge_ids = primitives::concatenate(cpu, &part.edge_ids, None, id_type)?;
    let mut edge_ids = features::take_ids(cpu, &shuffle.shuffle_ids(edge_ids)?, &input_positions)?;
    if part.sorts_rows_by_id {
        let rows = EdgeGroups::new(cpu, csc.indptr.clone(), csc.count_edges())?;
        if let Some(order) = argsort_by_time(cpu, &rows, &edge_ids, csc.indptr.get_index_type())? {
            for ids in [&mut csc.indices, &mut edge_ids, &mut input_positions] {
                *ids = features::take_ids(cpu, ids, &order)?;
            }
        }
    }
    csc.edge_ids = Some(edge_ids);

    let max_degree = validate_indptr(cpu, &csc.indptr, csc.count_edges())?;
    let mut rows = Graph { node_count: part.node_count, ..Graph::new(csc, max_degree) };
    rows.metadata.inferred_node_types = part.inferred_node_types;
    if let Some(schema) = part.schema {
        rows.edge_attributes.segments = Some(RelationSegments::from_csc(cpu, &rows.csc, &schema)?);
        rows.metadata.schema = Some(Arc::new(schema));
    }
    let AttributeArrays { weights, times, node_times } = part.attributes;
    let attributes = AttributeArrays {
        weights: weights.map(|weights| shuffle.shuffle_weights(&weights)).transpose()?,
        times: times.map(|times| shuffle.shuffle_ids(times)).transpose()?,
        node_times,
    };
    drop(shuffle);
    let mut rows = rows.with_attributes(cpu, attributes.to_inputs(), Some(&input_positions))?;
    // Sampling reads only the quantized weights.
    rows.metadata.weights = None;

    // These select algorithms and refusals, which must be those of the whole graph.
    let summaries = channel
        .gather_all(pack_integers([rows.max_degree, rows.metadata.has_coarse_weights.into()])?)?;
    let find_max = |index| {
        summaries.iter().map(|summary| summary.get_value(index) as usize).fold(0, usize::max)
    };
    (rows.max_degree, rows.metadata.has_coarse_weights) = (find_max(0), find_max(1) == 1);
    Ok(rows)
}

/// Returns a bitmap of the nodes that have an edge on any rank.
fn mark_used_nodes(channel: &Channel, part: &EdgePart) -> Result<ScratchArray<i64>> {
    let mut bitmap = ScratchArray::<i64>::zeroed(part.node_count.div_ceil(64))?;
    for nodes in [&part.sources, &part.destinations] {
        (0..nodes.len())
            .map(|edge| nodes.get_value(edge) as usize)
            .for_each(|node| bitmap[node / 64] |= 1 << (node % 64));
    }
    for words in channel.gather_all(IndexArray::from_slice(&bitmap)?)? {
        bitmap.iter_mut().zip(words.as_typed::<i64>()).for_each(|(word, other)| *word |= other);
    }
    Ok(bitmap)
}

impl EdgePart {
    /// Returns this rank's shard. Every rank calls it. `executor` can access `node_ranks`, which has
    /// the owner of each node.
    pub fn into_shard(
        self,
        executor: &Executor,
        channel: &Channel,
        node_ranks: Option<&ByType<&Tensor>>,
    ) -> Result<LocalShard> {
        let partition = create_partition(executor, channel, &self, node_ranks)?;
        let Self {
            id_types: IdTypes { nodes, positions, edge_ids },
            total_edge_count,
            edge_ids_are_permutation,
            ..
        } = self;
        let used_nodes = (!self.inferred_node_types.is_empty())
            .then(|| mark_used_nodes(channel, &self))
            .transpose()?;
        let rows = build_rows(channel, &partition, self)?;
        if let Some(bitmap) = used_nodes {
            let count_unused = |node_type| {
                rows.get_node_range(node_type)
                    .filter(|node| bitmap[node / 64] >> (node % 64) & 1 == 0)
                    .count()
            };
            _ = rows
                .lazy_indexes
                .unused_id_counts
                .set((0..rows.count_node_types()).map(count_unused).collect());
        }
        let position_shifts = partition.compute_position_shifts(channel, &rows.csc.indptr)?;
        free_temporary_arrays();
        let create_zeros = |length, index_type| {
            primitives::concatenate(
                &Executor::for_cpu(),
                &[ConcatSegment::from_constant(length, 0)],
                None,
                index_type,
            )
        };
        let empty_csc = Csc {
            indptr: create_zeros(1, positions)?,
            indices: create_zeros(0, nodes)?,
            edge_ids: Some(create_zeros(0, edge_ids)?),
        };
        Ok(LocalShard {
            rows: Arc::new(rows),
            partition,
            position_shifts,
            empty_csc,
            total_edge_count,
            edge_ids_are_permutation,
        })
    }
}

impl LocalShard {
    /// Returns the size of the arrays, without the indexes that are built on first use.
    pub fn count_bytes(&self) -> usize {
        let byte_count =
            Cell::new(self.partition.count_bytes() + size_of_val::<[i64]>(&self.position_shifts));
        let add_array = |array: &IndexArray| {
            byte_count.update(|count| count + array.get_size_bytes());
            Ok(Tensor::clone(array))
        };
        _ = (self.rows.csc.map_arrays(add_array), self.rows.edge_attributes.map_arrays(add_array));
        _ = self.rows.metadata.node_times.as_ref().map(add_array);
        byte_count.get()
    }
}

impl Graph {
    /// Returns the whole graph, which reaches the other ranks through `channel`. Its per-edge
    /// arrays are empty, and tell only the dtypes and which attributes it has.
    pub fn from_shard(local: Arc<LocalShard>, channel: Channel) -> Result<Self> {
        let rows = &*local.rows;
        let mut graph = Self::new(local.empty_csc.clone(), rows.max_degree);
        (graph.node_count, graph.edge_count) = (rows.node_count, local.total_edge_count);
        graph.edge_ids_are_permutation = local.edge_ids_are_permutation;
        graph.edge_attributes =
            rows.edge_attributes.map_arrays(|array| Ok(array.slice_rows(0..0)))?;
        graph.metadata = GraphMetadata::clone(&rows.metadata);
        graph.lazy_indexes.unused_id_counts = rows.lazy_indexes.unused_id_counts.clone();
        graph.shard = Some(Shard { local, channel, sent_edge_set: Default::default() });
        Ok(graph)
    }
}
