//! Pads the arrays of a sampled batch.
//!
//! An array of IDs or offsets is padded with its last element. A padded row of a hop is therefore
//! empty, and a padded ID selects a table row that the batch reads anyway.

use super::buffer_builder::{ArrayId, BufferBuilder, PaddedBuffer};
use super::capacities::{BatchSizes, Capacities};
use super::params::{Fill, Segment};
use crate::base::Result;
use crate::execution::Executor;
use crate::graph::Graph;
use crate::sampling::{Batch, SampledEdges, SubgraphType};
use crate::tensor::{GF_SIGNED, IndexArray, Tensor};
use std::sync::Arc;

/// The label of a padded target: the default `ignore_index` of torch's classification losses.
const IGNORED_LABEL: i64 = -100;

/// The arrays that a loader has derived from `batch`, all on one device.
pub struct UnpaddedArrays<'a> {
    pub batch: &'a Batch,
    pub input_id: &'a IndexArray,
    /// For a link loader, the local IDs of the sources, destinations and negatives.
    pub links: Option<[&'a Tensor; 3]>,
    /// Whether `batch.edge_list` has the edges' endpoints.
    pub has_edge_index: bool,
    pub subgraph_type: SubgraphType,
}

/// One relation of one padded hop.
pub struct PaddedHop {
    pub indptr: ArrayId,
    pub indices: ArrayId,
    /// Which of the `num_dst` rows are destinations of the unpadded hop.
    pub dst_mask: ArrayId,
    pub num_src: usize,
    pub num_dst: usize,
    /// The unpadded edges, from which their IDs can be fetched.
    pub edges: Arc<SampledEdges>,
}

/// A batch whose arrays have static shapes, and are all in `buffer`. Its lists are indexed as those
/// of `Batch` and `UnpaddedArrays` are.
pub struct PaddedBatch {
    pub buffer: PaddedBuffer,
    pub sizes: BatchSizes,
    pub capacities: BatchSizes,
    /// The number of targets that are not padding.
    pub target_count: usize,
    pub nodes: Vec<ArrayId>,
    pub node_mask: Vec<ArrayId>,
    pub tree_ids: Vec<ArrayId>,
    pub seed_index: Vec<Option<ArrayId>>,
    pub seed_mask: ArrayId,
    pub input_id: ArrayId,
    pub links: Option<[ArrayId; 3]>,
    pub hops: Vec<Vec<PaddedHop>>,
    pub edge_index: Vec<ArrayId>,
    /// Empty unless the batch has an edge list. With `edge_index`, the padding follows all edges.
    /// Otherwise each hop is padded separately.
    pub edge_ids: Vec<ArrayId>,
}

/// Returns the source and destination node types of `relation`.
fn get_endpoint_types(graph: &Graph, relation: usize) -> [usize; 2] {
    graph.get_schema().map_or([0, 0], |schema| {
        [schema.relations[relation].source_type, schema.relations[relation].destination_type]
    })
}

/// Adds the arrays of one batch to a buffer.
struct BatchBuilder<'a> {
    builder: BufferBuilder,
    graph: &'a Graph,
    sizes: &'a BatchSizes,
    capacities: &'a BatchSizes,
}

impl BatchBuilder<'_> {
    fn add_ids(&mut self, ids: &Tensor, row_count: usize) -> ArrayId {
        self.builder.add_rows(ids, row_count, Fill::LastElement)
    }

    /// Adds an array with an element for each node, for each node type.
    fn add_node_arrays(&mut self, arrays: &[IndexArray]) -> Vec<ArrayId> {
        let capacities = self.capacities.node_counts.last().into_iter().flatten();
        arrays.iter().zip(capacities).map(|(ids, &capacity)| self.add_ids(ids, capacity)).collect()
    }

    /// Adds the mask of the nodes after `level` hops, for each node type.
    fn add_node_masks(&mut self, level: usize) -> Vec<ArrayId> {
        std::iter::zip(&self.sizes.node_counts[level], &self.capacities.node_counts[level])
            .map(|(&count, &capacity)| self.builder.add_mask(count, capacity))
            .collect()
    }

    /// The levels index `node_counts`, for the hop's sources and its destinations.
    fn add_hop(
        &mut self,
        batch: &Batch,
        hop_index: usize,
        [src_level, dst_level]: [usize; 2],
    ) -> Vec<PaddedHop> {
        let (dst_masks, capacities) = (self.add_node_masks(dst_level), self.capacities);
        let relations = batch.hops[hop_index].iter().enumerate().map(|(relation, hop)| {
            let [source_type, destination_type] = get_endpoint_types(self.graph, relation);
            let num_dst = capacities.node_counts[dst_level][destination_type];
            let indices = hop.indices.as_ref().expect("a loader fetches the indices");
            PaddedHop {
                indptr: self.add_ids(&hop.edges.indptr, num_dst + 1),
                indices: self.add_ids(indices, capacities.edge_counts[hop_index][relation]),
                dst_mask: dst_masks[destination_type],
                num_src: capacities.node_counts[src_level][source_type],
                num_dst,
                edges: hop.edges.clone(),
            }
        });
        relations.collect()
    }

    fn sum_edge_capacities(&self, relation: usize) -> usize {
        self.capacities.edge_counts.iter().map(|capacities| capacities[relation]).sum()
    }

    /// A padded edge connects the last nodes of its two types, which are padding too.
    fn add_edge_index(&mut self, relation: usize, edge_index: &Tensor) -> ArrayId {
        let capacity = self.sum_edge_capacities(relation);
        let node_capacities = self.capacities.node_counts.last().expect("the seeds are level 0");
        let segments =
            (0..).zip(get_endpoint_types(self.graph, relation)).map(|(row, node_type)| {
                let last_node = Fill::Constant(node_capacities[node_type] as i64 - 1);
                Segment::new(&edge_index.slice_rows(row..row + 1), capacity, last_node)
            });
        self.builder.add_segments(edge_index.dtype, &[2, capacity as i64], segments.collect())
    }

    /// Pads each hop's part of `edge_ids` separately.
    fn add_edge_ids_by_hop(&mut self, relation: usize, edge_ids: &IndexArray) -> ArrayId {
        let mut end = 0;
        let hops = std::iter::zip(&self.sizes.edge_counts, &self.capacities.edge_counts);
        let segments = hops.map(|(counts, capacities)| {
            end += counts[relation];
            let hop_ids = edge_ids.slice_range(end - counts[relation]..end);
            Segment::new(&hop_ids, capacities[relation], Fill::LastElement)
        });
        let shape = [self.sum_edge_capacities(relation) as i64];
        self.builder.add_segments(edge_ids.dtype, &shape, segments.collect())
    }
}

impl PaddedBatch {
    /// Pads `arrays` to the capacities that `loader_capacities` predicts for them.
    pub fn new(
        executor: &Executor,
        graph: &Graph,
        arrays: UnpaddedArrays,
        loader_capacities: &Capacities,
    ) -> Result<Self> {
        let UnpaddedArrays { batch, input_id, links, has_edge_index, subgraph_type } = arrays;
        let (sizes, target_capacity) =
            (BatchSizes::from_batch(batch), loader_capacities.target_count);
        let capacities = loader_capacities.predict(&sizes);
        let builder = BufferBuilder::default();
        let mut builder = BatchBuilder { builder, graph, sizes: &sizes, capacities: &capacities };
        let (mut edge_index, mut edge_ids) = (Vec::new(), Vec::new());
        if let Some(list) = &batch.edge_list {
            for relation in 0..graph.count_relations() {
                let ids = list.get_edge_ids(relation);
                if has_edge_index {
                    edge_index
                        .push(builder.add_edge_index(relation, &list.get_edge_index(relation)));
                    edge_ids.push(builder.add_ids(&ids, builder.sum_edge_capacities(relation)));
                } else {
                    edge_ids.push(builder.add_edge_ids_by_hop(relation, &ids));
                }
            }
        }
        let last_level = sizes.node_counts.len() - 1;
        let get_levels = |hop_index| match subgraph_type {
            SubgraphType::Directional => [hop_index + 1, hop_index],
            _ => [last_level; 2],
        };
        let target_count = input_id.len();
        Ok(Self {
            edge_index,
            edge_ids,
            nodes: builder.add_node_arrays(&batch.nodes),
            node_mask: builder.add_node_masks(last_level),
            tree_ids: builder.add_node_arrays(&batch.tree_ids),
            seed_index: (batch.seed_index.iter())
                .map(|ids| Some(builder.add_ids(ids.as_ref()?, target_capacity)))
                .collect(),
            seed_mask: builder.builder.add_mask(target_count, target_capacity),
            input_id: builder.add_ids(input_id, target_capacity),
            links: links.map(|arrays| arrays.map(|ids| builder.add_ids(ids, target_capacity))),
            hops: (0..batch.hops.len())
                .map(|index| builder.add_hop(batch, index, get_levels(index)))
                .collect(),
            buffer: builder.builder.build_buffer(executor)?,
            target_count,
            sizes,
            capacities,
        })
    }

    pub fn get_target_capacity(&self) -> usize {
        self.buffer[self.seed_mask].len()
    }

    pub fn get_ids(&self, id: ArrayId) -> IndexArray {
        IndexArray::from_tensor(&self.buffer[id]).expect("the array has dense, aligned IDs")
    }
}

fn pad_rows(executor: &Executor, input: &Tensor, row_count: usize, fill: Fill) -> Result<Tensor> {
    let mut builder = BufferBuilder::default();
    let id = builder.add_rows(input, row_count, fill);
    Ok(builder.build_buffer(executor)?[id].clone())
}

/// Returns a copy of `ids` that is padded to `capacity` with its last element.
pub fn pad_ids(executor: &Executor, ids: &IndexArray, capacity: usize) -> Result<IndexArray> {
    let padded = pad_rows(executor, ids, capacity, Fill::LastElement)?;
    Ok(IndexArray::from_tensor(&padded).expect("a new allocation is aligned"))
}

/// Returns `labels` with `IGNORED_LABEL` after its first `target_count` rows, if each row is one
/// signed integer. Other labels, which are not class indices, are returned unchanged.
pub fn pad_labels(executor: &Executor, labels: &Tensor, target_count: usize) -> Result<Tensor> {
    let (capacity, dtype) = (labels.shape[0] as usize, labels.dtype);
    let is_signed_integer = dtype.code == GF_SIGNED && dtype.lanes == 1 && dtype.bits <= 64;
    if target_count == capacity || labels.len() != capacity || !is_signed_integer {
        return Ok(labels.clone());
    }
    pad_rows(executor, &labels.slice_rows(0..target_count), capacity, Fill::Constant(IGNORED_LABEL))
}
