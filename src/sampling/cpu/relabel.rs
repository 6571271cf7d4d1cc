//! The CPU relabeler. It relabels each chunk of a list while other threads produce the next ones.

use super::chunk_offsets::ChunkOffsets;
use super::disjoint_id_map::{DisjointIdMap, DisjointNodes};
use super::hop_sampler::{EDGES_PER_TASK, HopSampler};
use super::node_id_map::NodeIdMap;
use super::parallel_relabel;
use crate::base::Result;
use crate::execution::{DeferredCount, Executor, ScalarResult};
use crate::graph::Graph;
use crate::parallel::{self, DisjointSlice};
use crate::sampling::context::SamplingContext;
use crate::sampling::params::{Frontier, NodeList, RelabelStage, Relabeler, SampledHop};
use crate::sampling::relabel_bounds::RelabelBounds;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, with_ids};
use std::ops::Range;

enum IdMap {
    /// The keys are global node IDs.
    Nodes(NodeIdMap),
    /// The keys are (tree, node) pairs. `tree_ids` has the tree of each local ID.
    Disjoint { map: DisjointIdMap, tree_ids: IndexArrayMut },
}

pub struct CpuRelabeler<'a> {
    executor: &'a Executor,
    bounds: RelabelBounds,
    id_map: IdMap,
    /// The global ID of each local ID, followed by unused capacity.
    nodes: IndexArrayMut,
}

/// Grows `array` to at least `capacity` elements, and keeps the first `length`.
fn reserve_elements<T: IndexElement>(
    executor: &Executor,
    array: &mut IndexArrayMut,
    length: usize,
    capacity: usize,
) -> Result {
    if capacity > array.len() {
        let mut grown = IndexArrayMut::new(executor, array.get_index_type(), capacity)?;
        grown.as_typed_mut::<T>()[..length].copy_from_slice(&array.as_typed_mut()[..length]);
        *array = grown;
    }
    Ok(())
}

/// Copies `ids[range]` to `output`, whose element type may differ.
fn copy_ids<T: IndexElement>(ids: &IndexArray, range: Range<usize>, output: &mut [T]) {
    with_ids!(ids.as_slice(), |ids| {
        output
            .iter_mut()
            .zip(&ids[range])
            .for_each(|(copy, id)| *copy = T::from_usize(id.to_usize()));
    });
}

impl<'a> CpuRelabeler<'a> {
    pub fn new(executor: &'a Executor, graph: &Graph, bounds: RelabelBounds) -> Result<Self> {
        // If the worst case is close to the estimate, allocating it saves a copy in each hop.
        let preallocates = bounds.max_node_count <= 2 * bounds.estimated_node_count;
        let capacity = if preallocates { bounds.max_node_count + 1 } else { 0 };
        let allocate_ids =
            || IndexArrayMut::new(executor, graph.csc.indices.get_index_type(), capacity);
        let id_map = match bounds.trees {
            Some(_) => IdMap::Disjoint { map: DisjointIdMap::new()?, tree_ids: allocate_ids()? },
            None => IdMap::Nodes(NodeIdMap::acquire(graph, bounds)?),
        };
        Ok(Self { executor, bounds, id_map, nodes: allocate_ids()? })
    }

    /// Fills `list` with local IDs.
    ///
    /// `split_list(chunk_size)` splits it into chunks, and `produce_chunk` writes the global IDs of
    /// one. In temporal sampling, `get_tree_ids` returns the trees of a chunk that is produced.
    fn produce_and_relabel<'t, T: IndexElement>(
        &mut self,
        list: &mut [T],
        split_list: impl Fn(usize) -> ChunkOffsets,
        produce_chunk: impl Fn(Range<usize>, &mut [T]) + Sync,
        get_tree_ids: impl Fn(Range<usize>) -> &'t [T],
        stage: RelabelStage,
    ) -> Result {
        let node_count = self.get_node_count().get_upper_bound();
        let capacity = self.bounds.compute_node_capacity(node_count, list.len())?;
        // The ID maps write each entry after the last node before they know whether it is new, so
        // the arrays need one extra element.
        reserve_elements::<T>(self.executor, &mut self.nodes, node_count, capacity + 1)?;
        let nodes = self.nodes.as_typed_mut();
        match &mut self.id_map {
            IdMap::Nodes(map) if parallel_relabel::is_beneficial(map, list.len()) => {
                let chunks = split_list(parallel_relabel::CHUNK_SIZE);
                return parallel_relabel::relabel_list(
                    map,
                    nodes,
                    list,
                    &chunks,
                    produce_chunk,
                    stage,
                );
            }
            IdMap::Nodes(_) => {}
            IdMap::Disjoint { map, tree_ids } => {
                reserve_elements::<T>(self.executor, tree_ids, node_count, capacity + 1)?;
                let known = DisjointNodes { nodes, tree_ids: tree_ids.as_typed_mut() };
                map.reserve_slots(self.bounds, capacity, known)?;
            }
        }
        let (chunks, list) = (split_list(EDGES_PER_TASK), DisjointSlice::new(list));
        // SAFETY: chunks do not overlap, and the pipeline consumes each after its producer returns.
        let get_chunk = |chunk| unsafe { list.get_range_mut(chunks.get_range(chunk)) };
        let produce = |chunk| produce_chunk(chunks.get_range(chunk), get_chunk(chunk));
        parallel::run_pipeline(chunks.count_chunks(), produce, |chunk| match &mut self.id_map {
            IdMap::Nodes(map) => map.relabel_list(get_chunk(chunk), nodes),
            IdMap::Disjoint { map, tree_ids } => {
                let known = DisjointNodes { nodes, tree_ids: tree_ids.as_typed_mut() };
                map.relabel_list(get_chunk(chunk), get_tree_ids(chunks.get_range(chunk)), known);
            }
        });
        Ok(())
    }
}

impl Relabeler for CpuRelabeler<'_> {
    fn get_nodes(&self) -> &IndexArray {
        &self.nodes
    }

    fn get_node_count(&self) -> DeferredCount {
        DeferredCount::Known(match &self.id_map {
            IdMap::Nodes(map) => map.get_node_count(),
            IdMap::Disjoint { map, .. } => map.get_node_count(),
        })
    }

    fn get_tree_ids(&self) -> Option<&IndexArray> {
        match &self.id_map {
            IdMap::Nodes(_) => None,
            IdMap::Disjoint { tree_ids, .. } => Some(tree_ids),
        }
    }

    fn relabel_nodes(
        &mut self,
        NodeList { nodes, tree_ids }: NodeList,
        _validation: Option<ScalarResult>,
        stage: RelabelStage,
    ) -> Result<IndexArray> {
        let length = nodes.len();
        let mut local_ids = IndexArrayMut::new(self.executor, self.nodes.get_index_type(), length)?;
        // A copy is too little work for several threads, unless the relabeling is parallel too.
        let split_list = |chunk_size| {
            let is_parallel = chunk_size == parallel_relabel::CHUNK_SIZE;
            ChunkOffsets::with_chunk_size(length, if is_parallel { chunk_size } else { length })
        };
        with_ids!(local_ids.as_slice_mut(), |local_ids| self.produce_and_relabel(
            local_ids,
            split_list,
            |range, chunk| copy_ids(nodes, range, chunk),
            |range| &tree_ids.expect("a temporal sample's lists have trees").as_typed()[range],
            stage
        ))?;
        Ok(local_ids.freeze())
    }

    fn append_seeds(&mut self, seeds: &IndexArray, _validation: Option<ScalarResult>) -> Result {
        let IdMap::Nodes(map) = &mut self.id_map else { unreachable!("the sample has no trees") };
        if self.nodes.len() <= seeds.len() {
            self.nodes =
                IndexArrayMut::new(self.executor, self.nodes.get_index_type(), seeds.len() + 1)?;
        }
        with_ids!(self.nodes.as_slice_mut(), |nodes| {
            for index in 0..seeds.len() {
                map.append_node(IndexElement::from_usize(seeds.get_value(index) as usize), nodes);
            }
        });
        Ok(())
    }

    fn sample_and_relabel(
        &mut self,
        context: &SamplingContext,
        frontier: &Frontier,
        stage: RelabelStage,
    ) -> Result<SampledHop> {
        let sampler = HopSampler::new(context, frontier)?;
        let (executor, edge_count) = (self.executor, sampler.count_edges());
        let mut positions =
            IndexArrayMut::new(executor, context.csc.indptr.get_index_type(), edge_count)?;
        let mut local_ids = IndexArrayMut::new(executor, self.nodes.get_index_type(), edge_count)?;
        let mut tree_ids = sampler.allocate_tree_ids(context)?;
        with_ids!(positions.as_slice_mut(), |positions| {
            let positions = DisjointSlice::new(positions);
            with_ids!(local_ids.as_slice_mut(), |local_ids| {
                let tree_ids = tree_ids.as_mut().map(|ids| DisjointSlice::new(ids.as_typed_mut()));
                let get_chunk_trees = |edges| {
                    // SAFETY: chunks do not overlap, and each is read after its producer returns.
                    tree_ids.as_ref().map(|ids| unsafe { ids.get_range_mut(edges) })
                };
                let produce_chunk = |edges: Range<usize>, sources: &mut [_]| {
                    if let Some(tree_ids) = get_chunk_trees(edges.clone()) {
                        sampler.fill_tree_ids(edges.clone(), tree_ids);
                    }
                    // SAFETY: chunks do not overlap, and each is produced once.
                    let positions = unsafe { positions.get_range_mut(edges.clone()) };
                    sampler.sample_chunk(edges, positions, Some(sources));
                };
                self.produce_and_relabel(
                    local_ids,
                    |chunk_size| sampler.split_edges(chunk_size),
                    produce_chunk,
                    |edges| &*get_chunk_trees(edges).expect("a temporal sample's hops have trees"),
                    stage,
                )
            })
        })?;
        Ok(sampler.into_hop(positions, Some(local_ids), tree_ids))
    }
}
