//! Removes edges from a finished sample, like DGL's `exclude_edges`.

use super::columns::EdgeColumn;
use super::sampled_edges::{EdgeArrays, SampledEdges};
use crate::base::Result;
use crate::execution::{Context, Executor};
use crate::filter::{Filter, Membership};
use crate::primitives::{self, SearchQueries};
use crate::tensor::IndexArray;
use crate::{features, transfer};

impl SampledEdges {
    /// Returns the edges whose original IDs are not in `filter`. Columns that are cached in `self`
    /// are cached in the result.
    pub fn remove_edges(&self, context: &Context, filter: &Filter) -> Result<Self> {
        let inputs = [("sample", self.get_device()), ("filter", filter.get_device())];
        let executor = &Executor::for_inputs(context, inputs)?;
        let edge_ids = self.gather_column(executor, EdgeColumn::EdgeIds)?;
        let kept_edges = filter.find_positions(executor, &edge_ids, Membership::Excluded)?;
        let select_kept = |ids: &IndexArray| features::take_ids(executor, ids, &kept_edges);

        let indptr = transfer::move_ids_to_device(executor, &self.indptr, executor.get_device())?;
        let (row_offsets, index_type) = (SearchQueries::Values(&indptr), indptr.get_index_type());
        let arrays = EdgeArrays {
            indptr: primitives::search_sorted(executor, &kept_edges, row_offsets, index_type)?,
            sources: self.columns.get(EdgeColumn::Indices).as_ref().map(select_kept).transpose()?,
            positions: select_kept(&self.positions)?,
            global_edge_ids: self.global_edge_ids.as_ref().map(select_kept).transpose()?,
        };
        let remaining = Self {
            shifts: self.shifts.with_edge_count(kept_edges.len()),
            source_count: self.source_count,
            ..Self::new(&self.graph, arrays, self.max_row_length)
        };
        if let Some(edge_ids) = self.columns.get(EdgeColumn::EdgeIds)
            && remaining.columns.get(EdgeColumn::EdgeIds).is_none()
        {
            remaining.columns.get_or_insert(EdgeColumn::EdgeIds, select_kept(&edge_ids)?);
        }
        Ok(remaining)
    }
}
