//! A hop with all its relations in one set of arrays, from which any relation can be split off.

use super::edges::{SampledEdges, SourceIndices};
use super::sparse_rows::expand_sparse_offsets;
use super::type_layout::RelationOffsets;
use crate::base::Result;
use crate::execution::Executor;
use crate::primitives::{ConcatBatch, ConcatSegment};
use crate::tensor::IndexArray;
use std::sync::Arc;

/// Its size follows its edges, whereas the split relations have a row for each destination node.
#[derive(Clone)]
pub struct FusedHop {
    /// The edges of all relations, in relation order.
    pub edges: Arc<SampledEdges>,
    pub offsets: RelationOffsets,
    /// `Some` if the rows are sparse: the per-type local ID of each row's destination, which does
    /// not decrease within a relation. Otherwise a relation's row `i` belongs to destination `i`.
    pub row_ids: Option<IndexArray>,
    /// By node type.
    pub destination_counts: Vec<usize>,
    /// By relation, an upper bound on the edges into one destination.
    pub max_row_lengths: Vec<usize>,
    /// `None` unless the hop belongs to a batch.
    pub sources: Option<FusedSources>,
}

/// The local IDs of the sources of a `FusedHop`.
#[derive(Clone)]
pub struct FusedSources {
    /// `None` while the fetch is deferred.
    pub indices: Option<IndexArray>,
    /// Maps `indices` to per-type local IDs. `None` if they already are those.
    pub per_type_ids: Option<IndexArray>,
    /// By node type.
    pub counts: Vec<usize>,
}

impl FusedHop {
    /// Returns the one relation of a homogeneous batch's hop as a `FusedHop`.
    pub fn from_homogeneous(edges: &Arc<SampledEdges>) -> Result<Self> {
        let (indices, source_count) = edges.get_indices()?;
        let row_count = edges.indptr.len() - 1;
        Ok(Self {
            edges: edges.clone(),
            offsets: RelationOffsets { rows: vec![0, row_count], edges: vec![0, indices.len()] },
            row_ids: None,
            destination_counts: vec![row_count],
            max_row_lengths: vec![edges.max_row_length],
            sources: Some(FusedSources {
                indices: Some(indices),
                per_type_ids: None,
                counts: vec![source_count],
            }),
        })
    }

    /// Returns the offsets of the rows of `relation`, which do not start at 0.
    fn slice_offsets(&self, relation: usize) -> IndexArray {
        let rows = self.offsets.get_row_range(relation);
        self.edges.indptr.slice_range(rows.start..rows.end + 1)
    }

    /// Returns the edges of `relation`, given its per-type source IDs. If the rows are dense, it
    /// takes its zero-based offsets from `dense_indptrs`.
    fn build_relation(
        &self,
        executor: &Executor,
        relation: usize,
        dense_indptrs: &mut impl Iterator<Item = IndexArray>,
        indices: Option<IndexArray>,
    ) -> Result<SampledEdges> {
        let [source_type, destination_type] = self.edges.get_graph().get_endpoint_types(relation);
        let indptr = match &self.row_ids {
            None => dense_indptrs.next().expect("each dense relation has offsets"),
            Some(row_ids) => expand_sparse_offsets(
                executor,
                &self.slice_offsets(relation),
                &row_ids.slice_range(self.offsets.get_row_range(relation)),
                self.destination_counts[destination_type],
            )?,
        };
        let max_row_length = self.max_row_lengths[relation];
        let edges = self.edges.slice_relation(relation, &self.offsets, indptr, max_row_length);
        let Some(FusedSources { counts, .. }) = &self.sources else { return Ok(edges) };
        let source_count = counts[source_type];
        Ok(edges.with_local_indices(indices.map(|indices| SourceIndices { indices, source_count })))
    }
}

/// Returns the edges of each of `relations` in each of `hops`, which belong to one sample of a
/// heterogeneous graph. The hops are split together, to minimize kernel launches.
pub fn split_relations(
    executor: &Executor,
    hops: &[Arc<FusedHop>],
    relations: &[usize],
) -> Result<Vec<Vec<SampledEdges>>> {
    let Some(first_hop) = hops.first() else { return Ok(Vec::new()) };
    let get_indices = |hop: &FusedHop| hop.sources.as_ref()?.indices.clone();
    let group_count = hops.len() * relations.len();
    let (mut indptr_groups, mut index_groups) =
        (Vec::with_capacity(group_count), Vec::with_capacity(group_count));
    for hop in hops {
        let indices = get_indices(hop);
        for &relation in relations {
            let edges = hop.offsets.get_edge_range(relation);
            if hop.row_ids.is_none() {
                let offsets = hop.slice_offsets(relation);
                indptr_groups.push([ConcatSegment::from_ids(offsets, -(edges.start as i64))]);
            }
            let indices = indices.as_ref().map(|indices| indices.slice_range(edges));
            index_groups.extend(indices.map(|indices| [ConcatSegment::from_ids(indices, 0)]));
        }
    }
    let csc = &first_hop.edges.get_graph().csc;
    let per_type_ids = first_hop.sources.as_ref().and_then(|sources| sources.per_type_ids.as_ref());
    let mut batch = ConcatBatch::new(executor, per_type_ids);
    let indptrs = batch.add_groups(&indptr_groups, false, csc.indptr.get_index_type())?;
    let indices = batch.add_groups(&index_groups, true, csc.indices.get_index_type())?;
    batch.finish_outputs()?;
    let (mut indptrs, mut indices) = (indptrs.into_iter(), indices.into_iter());
    let split_hop = |hop: &Arc<FusedHop>| {
        let has_indices = get_indices(hop).is_some();
        let relations = relations.iter().map(|&relation| {
            let indices = if has_indices { indices.next() } else { None };
            hop.build_relation(executor, relation, &mut indptrs, indices)
        });
        relations.collect()
    };
    hops.iter().map(split_hop).collect()
}
