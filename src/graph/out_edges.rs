//! The indexes through which random walks follow one relation's out-edges. They are built on the
//! host on first use, and cached on the graph's device.

use super::csc::Csc;
use super::csc_rows::{fill_rows, get_row_range};
use super::edge_groups::EdgeGroups;
use super::storage::{AdjacencyList, Graph, OutEdgeCache, OutEdgeWeights};
use super::weights::quantize_weights;
use crate::base::{Device, Result, fail};
use crate::execution::Executor;
use crate::primitives::{self, ConcatSegment};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};
use crate::{features, transfer};

/// Returns which of a row's `degree` guide buckets contains `point`, a cumulative weight within the
/// row. The buckets divide `0..2^62` equally. The CUDA kernel computes the same.
#[inline(always)]
pub fn get_guide_bucket(point: u64, degree: usize) -> usize {
    (((u128::from(point) * degree as u128) >> 62) as usize).min(degree - 1)
}

impl AdjacencyList {
    /// Copies the rows of a host `csc` to the executor's device.
    fn from_csc(executor: &Executor, csc: &Csc) -> Result<Self> {
        let nodes = match csc.indices.get_index_type() {
            IndexType::Int32 => csc.indices.clone(),
            IndexType::Int64 => {
                let segments = [ConcatSegment::from_ids(csc.indices.clone(), 0)];
                primitives::concatenate(&Executor::for_cpu(), &segments, None, IndexType::Int32)?
            }
        };
        let move_ids = |ids| transfer::move_ids_to_device(executor, ids, executor.get_device());
        Ok(Self { offsets: move_ids(&csc.indptr)?, nodes: move_ids(&nodes)? })
    }
}

impl Graph {
    /// Returns the source type and the destination type of `relation`.
    pub fn get_endpoint_types(&self, relation: usize) -> [usize; 2] {
        let relation = self.get_schema().map(|schema| &schema.relations[relation]);
        relation.map_or([0, 0], |relation| [relation.source_type, relation.destination_type])
    }

    fn get_out_edge_cache(&self, executor: &Executor, relation: usize) -> Result<&OutEdgeCache> {
        let caches = self.get_or_build_index(executor, &self.lazy_indexes.out_edges, |_| {
            Ok((0..self.count_relations()).map(|_| OutEdgeCache::default()).collect())
        })?;
        Ok(&caches[relation])
    }

    /// Returns the destinations of each source of `relation`.
    pub fn get_out_edges(&self, executor: &Executor, relation: usize) -> Result<&AdjacencyList> {
        let cell = &self.get_out_edge_cache(executor, relation)?.destinations;
        self.get_or_build_index(executor, cell, |executor| {
            AdjacencyList::from_csc(executor, &self.transpose_relation(executor, relation)?)
        })
    }

    /// Returns the sources of each destination of `relation`. If the relation is symmetric, they
    /// share the memory of `get_out_edges`.
    pub fn get_in_edges(&self, executor: &Executor, relation: usize) -> Result<&AdjacencyList> {
        let out_edges = self.get_out_edges(executor, relation)?;
        let cell = &self.get_out_edge_cache(executor, relation)?.sources;
        self.get_or_build_index(executor, cell, |executor| {
            let destination_count = self.get_node_range(self.get_endpoint_types(relation)[1]).len();
            let csc = self.transpose_relation(executor, relation)?;
            let csc = csc.transpose(&Executor::for_cpu(), destination_count)?;
            let in_edges = AdjacencyList::from_csc(executor, &csc)?;
            let is_symmetric =
                primitives::are_equal(executor, &in_edges.offsets, &out_edges.offsets)?
                    && primitives::are_equal(executor, &in_edges.nodes, &out_edges.nodes)?;
            Ok(if is_symmetric { out_edges.clone() } else { in_edges })
        })
    }

    /// Returns the weights of `get_out_edges`.
    pub fn get_out_edge_weights(
        &self,
        executor: &Executor,
        relation: usize,
    ) -> Result<&OutEdgeWeights> {
        let Some(weights) = &self.metadata.weights else {
            fail!(ValueError, "`weighted` is set, but the graph has no weights")
        };
        let cache = self.get_out_edge_cache(executor, relation)?;
        self.get_or_build_index(executor, &cache.weights, |executor| {
            let (cpu_executor, csc) =
                (&Executor::for_cpu(), self.transpose_relation(executor, relation)?);
            let build_rows = |executor: &Executor| AdjacencyList::from_csc(executor, &csc);
            self.get_or_build_index(executor, &cache.destinations, build_rows)?;
            let positions = csc.edge_ids.as_ref().expect("a transposed CSC has edge IDs");
            let weights = features::take_rows(cpu_executor, weights, positions)?;
            let groups = EdgeGroups::new(cpu_executor, csc.indptr.clone(), csc.count_edges())?;
            let prefix_sums = quantize_weights(cpu_executor, &groups, &weights)?.prefix_sums;
            let guides = build_guides(&csc.indptr, prefix_sums.as_typed())?;
            let move_ids = |ids| transfer::move_ids_to_device(executor, ids, executor.get_device());
            Ok(OutEdgeWeights { prefix_sums: move_ids(&prefix_sums)?, guides: move_ids(&guides)? })
        })
    }

    /// Returns a host CSC with a row for each source of `relation`, which has its destinations in
    /// ascending order. Node IDs are per-type, and edge IDs are positions in the graph's CSC.
    fn transpose_relation(&self, executor: &Executor, relation: usize) -> Result<Csc> {
        let cpu_executor = &Executor::for_cpu();
        let [sources, destinations] =
            self.get_endpoint_types(relation).map(|node_type| self.get_node_range(node_type));
        let csc = self.csc.without_edge_ids().to_device(executor, Device::Cpu)?;
        let Some(segments) = &self.edge_attributes.segments else {
            return csc.transpose(cpu_executor, sources.len());
        };
        let segments =
            segments.map_arrays(|ids| transfer::move_to_device(executor, ids, Device::Cpu))?;
        let edge_count =
            self.get_schema().map_or(0, |schema| schema.relations[relation].edge_range.len());
        let allocate_like =
            |ids: &IndexArray| IndexArrayMut::new(cpu_executor, ids.get_index_type(), edge_count);
        let (mut positions, mut rows) = (allocate_like(&csc.indptr)?, allocate_like(&csc.indices)?);
        with_ids!(positions.as_slice_mut(), |positions| with_ids!(rows.as_slice_mut(), |rows| {
            let edges = destinations.clone().flat_map(|node| {
                let row =
                    get_row_range(&segments.edge_offsets, segments.find_segment(node, relation));
                row.map(move |position| (position, node))
            });
            for (edge, (position, node)) in edges.enumerate() {
                positions[edge] = IndexElement::from_usize(position);
                rows[edge] = IndexElement::from_usize(node - destinations.start);
            }
        }));
        let global_ids = features::take_ids(cpu_executor, &csc.indices, &positions)?;
        let segments = [ConcatSegment::from_ids(global_ids, -(sources.start as i64))];
        let local_ids =
            primitives::concatenate(cpu_executor, &segments, None, rows.get_index_type())?;
        let transposed = Csc::from_edges(cpu_executor, &rows, &local_ids, sources.len())?;
        let order = transposed.edge_ids.as_ref().expect("a sorted edge list has edge IDs");
        Ok(Csc {
            edge_ids: Some(features::take_ids(cpu_executor, &positions, order)?),
            ..transposed
        })
    }
}

/// Returns `OutEdgeWeights::guides`.
fn build_guides(offsets: &IndexArray, prefix_sums: &[i64]) -> Result<IndexArray> {
    let edge_count = prefix_sums.len() - 1;
    let mut guides = IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int32, edge_count)?;
    fill_rows(offsets, guides.as_typed_mut::<i32>(), |positions, guides| {
        let (degree, base, mut next_bucket) = (guides.len(), prefix_sums[positions.start], 0);
        for (offset, position) in positions.enumerate() {
            let end = prefix_sums[position + 1].wrapping_sub(base) as u64;
            let bucket_end = match end {
                _ if offset + 1 == degree => degree,
                0 => 0,
                _ => get_guide_bucket(end - 1, degree) + 1,
            };
            guides[next_bucket..bucket_end].fill(offset as i32);
            next_bucket = bucket_end;
        }
    });
    Ok(guides.freeze())
}
