//! `SampledEdges`, its constructors and its accessors.

use super::columns::{ColumnCache, EdgeColumn};
use super::id_offsets::IdOffsets;
use crate::base::sync::ForkSafeMutex;
use crate::base::{Device, Result, fail};
use crate::execution::{DeferredCount, Executor};
use crate::graph::Graph;
use crate::sampling::context::SamplingContext;
use crate::sampling::params::SampledHop;
use crate::sampling::type_layout::RelationOffsets;
use crate::tensor::IndexArray;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The edges of one hop in CSC form, for one relation or for all relations fused.
pub struct SampledEdges {
    pub(super) graph: Arc<Graph>,
    pub indptr: IndexArray,
    /// The position of each edge in the graph's `indices`.
    pub positions: IndexArray,
    /// See `EdgeArrays::global_edge_ids`.
    pub(super) global_edge_ids: Option<IndexArray>,
    /// An upper bound on the edges in a row.
    pub max_row_length: usize,
    pub(super) columns: ColumnCache,
    pub(super) shifts: IdOffsets,
    /// `Some` for one relation of a heterogeneous hop.
    pub(super) parent: Option<ParentEdges>,
    /// An exclusive upper bound on the `Indices` column.
    pub(super) source_count: usize,
    /// `Some` for a hop of a batch. The inner value is set once the sources are relabeled.
    pub(super) local_indices: Option<ForkSafeMutex<Option<SourceIndices>>>,
    /// Set on the last hop of a batch, whose sources are all of the batch's nodes.
    pub(super) is_last_hop: AtomicBool,
}

/// The fused hop that a relation's edges are a range of. It fetches a column for all relations at
/// once.
pub(super) struct ParentEdges {
    pub edges: Arc<SampledEdges>,
    pub range: Range<usize>,
}

/// The source of each edge, as an index in `0..source_count`.
#[derive(Clone)]
pub struct SourceIndices {
    pub indices: IndexArray,
    pub source_count: usize,
}

/// The arrays of a `SampledHop` on the output device, with their exact lengths.
pub struct EdgeArrays {
    pub indptr: IndexArray,
    pub positions: IndexArray,
    pub sources: Option<IndexArray>,
    /// For a sharded graph, the entries of its `edge_ids` at `positions`.
    pub global_edge_ids: Option<IndexArray>,
}

impl EdgeArrays {
    /// A GPU synchronizes if a count is still pending.
    pub fn copy_to_output(
        context: &SamplingContext,
        hop: &SampledHop,
        global_edge_ids: Option<&IndexArray>,
        row_count: DeferredCount,
    ) -> Result<Self> {
        let row_count = context.executor.resolve_count(row_count)?;
        let edge_count = context.executor.resolve_count(hop.edge_count)?;
        let copy_edge_array = |ids| context.copy_to_output(ids, edge_count);
        Ok(Self {
            indptr: context.copy_to_output(&hop.indptr, row_count + 1)?,
            positions: copy_edge_array(&hop.positions)?,
            sources: hop.sources.as_ref().map(copy_edge_array).transpose()?,
            global_edge_ids: global_edge_ids.map(copy_edge_array).transpose()?,
        })
    }
}

/// Returns `positions` as the `EdgeIds` column if the graph has no `edge_ids` and the sources are
/// already fetched. Before that the two must not alias: a caller who modified the edge IDs in place
/// would change which sources are fetched.
fn alias_edge_ids(graph: &Graph, arrays: &EdgeArrays) -> Option<IndexArray> {
    (arrays.sources.is_some() && graph.csc.edge_ids.is_none()).then(|| arrays.positions.clone())
}

impl SampledEdges {
    fn from_columns(
        graph: &Arc<Graph>,
        EdgeArrays { indptr, positions, global_edge_ids, .. }: EdgeArrays,
        columns: ColumnCache,
        max_row_length: usize,
    ) -> Self {
        Self {
            graph: graph.clone(),
            indptr,
            positions,
            global_edge_ids,
            max_row_length,
            columns,
            shifts: IdOffsets::default(),
            parent: None,
            source_count: graph.node_count,
            local_indices: None,
            is_last_hop: AtomicBool::new(false),
        }
    }

    /// Creates edges whose `Indices` column is `arrays.sources`.
    pub(in crate::sampling) fn new(
        graph: &Arc<Graph>,
        arrays: EdgeArrays,
        max_row_length: usize,
    ) -> Self {
        let edge_ids = alias_edge_ids(graph, &arrays);
        let columns = ColumnCache::new(arrays.sources.clone(), edge_ids);
        Self::from_columns(graph, arrays, columns, max_row_length)
    }

    /// Creates edges from `arrays` whose sources are local IDs. Those are not the `Indices` column,
    /// and the caller passes them to `with_local_indices`.
    pub(in crate::sampling) fn from_relabeled(
        graph: &Arc<Graph>,
        arrays: EdgeArrays,
        shifts: IdOffsets,
        max_row_length: usize,
    ) -> Self {
        let columns = ColumnCache::new(None, alias_edge_ids(graph, &arrays));
        Self { shifts, ..Self::from_columns(graph, arrays, columns, max_row_length) }
    }

    /// Creates the fused edges of all relations from `arrays` whose sources are global IDs. The
    /// result is only a parent for `slice_relation`.
    pub(in crate::sampling) fn from_relations(
        executor: &Executor,
        graph: &Arc<Graph>,
        arrays: EdgeArrays,
        shifts: IdOffsets,
    ) -> Result<Self> {
        let shift_sources = |sources| shifts.apply_offsets(executor, EdgeColumn::Indices, sources);
        let columns =
            ColumnCache::new(arrays.sources.clone().map(shift_sources).transpose()?, None);
        Ok(Self { shifts, ..Self::from_columns(graph, arrays, columns, 0) })
    }

    /// Returns a view of the edges of one relation of a fused hop. `indptr` is the relation's
    /// zero-based offsets.
    pub(in crate::sampling) fn slice_relation(
        self: &Arc<Self>,
        relation: usize,
        offsets: &RelationOffsets,
        indptr: IndexArray,
        max_row_length: usize,
    ) -> Self {
        let schema = self.graph.get_schema().expect("the graph is heterogeneous");
        let range = offsets.get_edge_range(relation);
        let sources = self.columns.get(EdgeColumn::Indices);
        let columns = ColumnCache::new(sources.map(|ids| ids.slice_range(range.clone())), None);
        let slice_edges = |ids: &IndexArray| ids.slice_range(range.clone());
        let (positions, global_edge_ids) =
            (slice_edges(&self.positions), self.global_edge_ids.as_ref().map(slice_edges));
        let arrays = EdgeArrays { indptr, positions, sources: None, global_edge_ids };
        Self {
            shifts: IdOffsets::for_relation(schema, relation, range.len()),
            is_last_hop: self.is_last_hop.load(Relaxed).into(),
            parent: Some(ParentEdges { edges: self.clone(), range }),
            source_count: schema.get_source_range(&schema.relations[relation]).len(),
            ..Self::from_columns(&self.graph, arrays, columns, max_row_length)
        }
    }

    /// Marks the edges as a hop of a batch. `local_indices` is `None` while the fetch is deferred.
    pub(in crate::sampling) fn with_local_indices(
        self,
        local_indices: Option<SourceIndices>,
    ) -> Self {
        // The `Indices` of a batch's fused hop are global IDs, which its relations must not inherit.
        let columns = ColumnCache::new(None, self.columns.get(EdgeColumn::EdgeIds));
        Self { columns, local_indices: Some(ForkSafeMutex::new(local_indices)), ..self }
    }

    /// Sets the `EdgeIds` column, for edges whose IDs do not follow from their positions.
    pub(in crate::sampling) fn with_edge_ids(self, edge_ids: IndexArray) -> Self {
        Self { columns: ColumnCache::new(None, Some(edge_ids)), ..self }
    }

    /// Returns `None` unless the edges are a hop of a batch, and their sources are relabeled.
    pub(in crate::sampling) fn get_local_indices(&self) -> Option<SourceIndices> {
        self.local_indices.as_ref()?.with_lock(|slot| slot.clone())
    }

    /// Stores the result of a deferred relabeling.
    pub(in crate::sampling) fn set_local_indices(&self, local_indices: SourceIndices) {
        if let Some(slot) = &self.local_indices {
            // The previous value is dropped after the lock is released.
            let _previous = slot.with_lock(|slot| slot.replace(local_indices));
        }
    }

    /// Returns the `indices` that the caller sees, and their exclusive upper bound. They are local
    /// IDs for a hop of a batch, and the graph's node IDs otherwise.
    pub fn get_indices(&self) -> Result<(IndexArray, usize)> {
        let sources = match &self.local_indices {
            Some(_) => self.get_local_indices(),
            None => (self.columns.get(EdgeColumn::Indices))
                .map(|indices| SourceIndices { indices, source_count: self.source_count }),
        };
        let Some(SourceIndices { indices, source_count }) = sources else {
            fail!(ValueError, "the sample's indices are not fetched yet")
        };
        Ok((indices, source_count))
    }

    /// Marks the edges, and the relations that are sliced from them later, as a batch's last hop.
    pub(in crate::sampling) fn mark_as_last_hop(&self) {
        self.is_last_hop.store(true, Relaxed);
    }

    /// For a batch's last hop, returns the graph's node count of the sources' type.
    pub fn get_global_source_count(&self) -> Option<usize> {
        self.is_last_hop.load(Relaxed).then_some(self.source_count)
    }

    pub fn get_graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    pub fn get_device(&self) -> Device {
        self.positions.get_device()
    }

    /// Returns `column` if its fetch has been started.
    pub fn get_cached_column(&self, column: EdgeColumn) -> Option<IndexArray> {
        self.columns.get(column)
    }
}
