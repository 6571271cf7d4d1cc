//! Gathers the columns of `SampledEdges` from the graph, on the caller's stream or a side stream.

use super::columns::EdgeColumn;
use super::sampled_edges::{ParentEdges, SampledEdges};
use crate::base::{Device, Result};
use crate::cuda::Event;
use crate::execution::{Backend, Context, Executor};
use crate::primitives::IdBound;
use crate::tensor::IndexArray;
use crate::{features, transfer};
use std::sync::Arc;

impl SampledEdges {
    /// Returns the parent if `column` is a slice of the parent's. The parent of a batch's hop holds
    /// global source IDs for relabeling, so it shares only its edge IDs.
    fn get_shared_parent(&self, column: EdgeColumn) -> Option<&ParentEdges> {
        let is_shared = self.local_indices.is_none() || column == EdgeColumn::EdgeIds;
        self.parent.as_ref().filter(|_| is_shared)
    }

    /// Returns the cached `column`, or gathers it without caching it.
    pub(super) fn gather_column(
        &self,
        executor: &Executor,
        column: EdgeColumn,
    ) -> Result<IndexArray> {
        if let Some(cached) = self.columns.get(column) {
            return Ok(cached);
        }
        self.shifts.apply_offsets(executor, column, self.gather_global_ids(executor, column)?)
    }

    /// Gathers `column` as the graph stores it, with global IDs for a heterogeneous graph.
    pub(in crate::sampling) fn gather_global_ids(
        &self,
        executor: &Executor,
        column: EdgeColumn,
    ) -> Result<IndexArray> {
        if let (EdgeColumn::EdgeIds, Some(edge_ids)) = (column, &self.global_edge_ids) {
            return transfer::move_ids_to_device(executor, edge_ids, executor.get_device());
        }
        let gpu_view = self.graph.get_gpu_view(executor)?;
        let csc = gpu_view.as_ref().map_or(&self.graph.csc, |(csc, _)| csc);
        let graph_array = match (column, &csc.edge_ids) {
            (EdgeColumn::Indices, _) => &csc.indices,
            (EdgeColumn::EdgeIds, Some(edge_ids)) => edge_ids,
            (EdgeColumn::EdgeIds, None) => {
                let positions = transfer::copy_dense(executor, &self.positions)?;
                return transfer::to_index_array(executor, "", &positions);
            }
        };
        // The caller may have modified `positions`. The GPU gather skips positions that are out of
        // range, which avoids a synchronization.
        if self.get_device() == Device::Cpu {
            IdBound::for_edges("csc_positions", csc.count_edges())
                .validate_ids(executor, &self.positions)?;
        }
        features::take_ids(executor, graph_array, &self.positions)
    }

    /// Returns `column`, ready to use on the stream of `context`. It is gathered now unless its
    /// fetch has been started.
    pub fn fetch_column(&self, context: &Context, column: EdgeColumn) -> Result<IndexArray> {
        if let Some(ParentEdges { edges, range }) = self.get_shared_parent(column) {
            let ids = edges.fetch_column(context, column)?.slice_range(range.clone());
            return Ok(self.columns.get_or_insert(column, ids));
        }
        let executor = Executor::for_device(context, self.get_device())?;
        let ids = self.gather_column(&executor, column)?;
        match executor.get_backend() {
            Backend::Cpu => {}
            Backend::Cuda(stream) => stream.export_buffer(&ids.buffer)?,
        }
        // Dropping the executor records the write event, which must precede any other thread's use
        // of the cached column.
        drop(executor);
        Ok(self.columns.get_or_insert(column, ids))
    }

    /// Enqueues the gathers of `columns` on the side stream, and returns their completion event. On
    /// the CPU it gathers them synchronously and returns `None`.
    pub fn start_fetch(
        &self,
        context: &Context,
        columns: &[EdgeColumn],
    ) -> Result<Option<Arc<Event>>> {
        if let Some(parent) = &self.parent {
            return parent.edges.start_fetch(context, columns);
        }
        let executor = Executor::for_side_stream(context, self.get_device())?;
        let arrays = columns.iter().map(|&column| self.gather_column(&executor, column));
        let arrays: Vec<_> = arrays.collect::<Result<_>>()?;
        let completion = match executor.get_backend() {
            Backend::Cpu => None,
            Backend::Cuda(stream) => Some(stream.record_event()?),
        };
        // As in `fetch_column`, record the write events before caching.
        drop(executor);
        for (&column, ids) in columns.iter().zip(arrays) {
            self.columns.get_or_insert(column, ids);
        }
        Ok(completion)
    }
}
