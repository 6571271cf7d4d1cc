//! Converts the global node and edge IDs of a heterogeneous graph to per-type IDs.

use super::columns::EdgeColumn;
use crate::base::Result;
use crate::execution::Executor;
use crate::graph::Schema;
use crate::primitives::{self, ConcatSegment};
use crate::sampling::type_layout::{RelationOffsets, compute_lengths, split_by_lengths};
use crate::tensor::IndexArray;

/// The offsets to add to the columns of a sample, for each of its relations that has edges, in
/// order. It is empty for a homogeneous graph.
#[derive(Default)]
pub struct IdOffsets(Vec<RelationShift>);

#[derive(Clone, Copy)]
struct RelationShift {
    /// The number of sampled edges of the relation.
    edge_count: usize,
    source_offset: i64,
    edge_id_offset: i64,
}

impl RelationShift {
    fn new(schema: &Schema, relation: usize, edge_count: usize) -> Self {
        let relation = &schema.relations[relation];
        Self {
            edge_count,
            source_offset: -(schema.get_source_range(relation).start as i64),
            edge_id_offset: -(relation.edge_range.start as i64),
        }
    }

    fn get_offset(&self, column: EdgeColumn) -> i64 {
        match column {
            EdgeColumn::Indices => self.source_offset,
            EdgeColumn::EdgeIds => self.edge_id_offset,
        }
    }
}

impl IdOffsets {
    /// Returns the shifts of a fused hop, which has the edges of every relation.
    pub fn for_relations(schema: &Schema, offsets: &RelationOffsets) -> Self {
        let relations = compute_lengths(&offsets.edges).enumerate();
        Self(
            relations
                .filter(|&(_, count)| count > 0)
                .map(|(relation, count)| RelationShift::new(schema, relation, count))
                .collect(),
        )
    }

    pub(super) fn for_relation(schema: &Schema, relation: usize, edge_count: usize) -> Self {
        Self(vec![RelationShift::new(schema, relation, edge_count)])
    }

    /// Returns shifts that leave the sources as global IDs, which relabeling needs.
    pub fn with_global_sources(mut self) -> Self {
        self.0.iter_mut().for_each(|shift| shift.source_offset = 0);
        self
    }

    /// Returns the shifts of a subset of `edge_count` edges. `self` has at most one relation.
    pub(super) fn with_edge_count(&self, edge_count: usize) -> Self {
        Self(Vec::from_iter(self.0.first().map(|&shift| RelationShift { edge_count, ..shift })))
    }

    /// Shifts `global_ids`, which are the values of `column` as the graph stores them.
    pub(super) fn apply_offsets(
        &self,
        executor: &Executor,
        column: EdgeColumn,
        global_ids: IndexArray,
    ) -> Result<IndexArray> {
        if self.0.iter().all(|shift| shift.get_offset(column) == 0) {
            return Ok(global_ids);
        }
        let slices = split_by_lengths(&global_ids, self.0.iter().map(|shift| shift.edge_count));
        let segments: Vec<_> = std::iter::zip(slices, &self.0)
            .map(|(slice, shift)| ConcatSegment::from_ids(slice, shift.get_offset(column)))
            .collect();
        primitives::concatenate(executor, &segments, None, global_ids.get_index_type())
    }
}
