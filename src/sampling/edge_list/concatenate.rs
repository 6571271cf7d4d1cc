//! Computes where each hop and relation belongs in an edge list, and dispatches the copies.

use super::params::{EdgeListOutput, EdgeSpan, HopColumns};
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::graph::Graph;
use crate::sampling::edges::EdgeColumn;
use crate::sampling::fused_hop::FusedHop;
use crate::sampling::type_layout::compute_lengths;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType, Tensor};
use std::sync::Arc;

/// The edges of all hops, ordered by relation and then by hop. The arrays are int64.
pub struct EdgeList {
    /// For each relation, the local IDs of its sources and then those of its destinations. Empty
    /// with `EdgeListColumns::IdsOnly`.
    pub edge_index: IndexArray,
    /// The original ID of each edge within its relation.
    pub edge_ids: IndexArray,
    /// The first edge of each relation, then the edge count.
    pub offsets: Vec<usize>,
    /// The number of edges, by hop and then by relation.
    pub counts: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EdgeListColumns {
    All,
    IdsOnly,
}

/// One value for each edge of a hop.
struct HopValues {
    values: IndexArray,
    /// Whether they are global edge IDs, which the edge list converts to per-relation ones.
    are_global_ids: bool,
}

impl EdgeList {
    /// `hops` belong to one batch of `graph`, and their sources are fetched.
    pub fn new(
        executor: &Executor,
        graph: &Graph,
        hops: &[Arc<FusedHop>],
        columns: EdgeListColumns,
    ) -> Result<Self> {
        concatenate_hops(executor, graph, hops, columns, |hop| {
            let cached = hop.edges.get_cached_column(EdgeColumn::EdgeIds);
            let are_global_ids = cached.is_none();
            let gather_ids = || hop.edges.gather_global_ids(executor, EdgeColumn::EdgeIds);
            Ok(HopValues { values: cached.map_or_else(gather_ids, Ok)?, are_global_ids })
        })
    }

    /// Returns a contiguous view of shape `(2, edges)`.
    pub fn get_edge_index(&self, relation: usize) -> Tensor {
        let (start, end) = (self.offsets[relation], self.offsets[relation + 1]);
        self.edge_index.slice_range(2 * start..2 * end).reshape(&[2, (end - start) as i64])
    }

    pub fn get_edge_ids(&self, relation: usize) -> IndexArray {
        self.edge_ids.slice_range(self.offsets[relation]..self.offsets[relation + 1])
    }
}

/// Returns the edge list of `hops`, with each edge's CSC position in place of its ID.
pub fn concatenate_positions(
    executor: &Executor,
    graph: &Graph,
    hops: &[Arc<FusedHop>],
) -> Result<EdgeList> {
    concatenate_hops(executor, graph, hops, EdgeListColumns::All, |hop| {
        Ok(HopValues { values: hop.edges.positions.clone(), are_global_ids: false })
    })
}

fn concatenate_hops(
    executor: &Executor,
    graph: &Graph,
    hops: &[Arc<FusedHop>],
    columns: EdgeListColumns,
    get_values: impl Fn(&FusedHop) -> Result<HopValues>,
) -> Result<EdgeList> {
    let relation_count = graph.count_relations();
    let mut offsets = vec![0; relation_count + 1];
    for hop in hops {
        offsets.iter_mut().zip(&hop.offsets.edges).for_each(|(total, offset)| *total += offset);
    }
    let edge_count = offsets[relation_count];
    let endpoint_count = if columns == EdgeListColumns::All { 2 * edge_count } else { 0 };
    let mut output = EdgeListOutput {
        endpoints: IndexArrayMut::new(executor, IndexType::Int64, endpoint_count)?,
        values: IndexArrayMut::new(executor, IndexType::Int64, edge_count)?,
    };
    let counts: Vec<Vec<_>> =
        hops.iter().map(|hop| compute_lengths(&hop.offsets.edges).collect()).collect();
    let (mut next_edges, mut spans) = (offsets.clone(), Vec::new());
    for (hop, counts) in hops.iter().zip(&counts).filter(|(hop, _)| hop.edges.positions.len() > 0) {
        let HopValues { values, are_global_ids } = get_values(hop)?;
        let schema = graph.get_schema().filter(|_| are_global_ids);
        spans.clear();
        for (relation, count) in counts.iter().enumerate().filter(|&(_, &count)| count > 0) {
            let value_start = next_edges[relation];
            next_edges[relation] += count;
            let first_id = schema.map_or(0, |schema| schema.relations[relation].edge_range.start);
            spans.push(EdgeSpan {
                first_edge: hop.offsets.edges[relation],
                first_row: hop.offsets.rows[relation],
                source_start: offsets[relation] + value_start,
                destination_start: offsets[relation + 1] + value_start,
                value_start,
                value_offset: -(first_id as i64),
            });
        }
        let sources = hop.sources.as_ref().expect("the hop belongs to a batch");
        let input = HopColumns {
            spans: &spans,
            indptr: &hop.edges.indptr,
            row_ids: hop.row_ids.as_ref(),
            sources: sources.indices.as_ref().expect("the hop's sources are fetched"),
            per_type_ids: sources.per_type_ids.as_ref(),
            values: &values,
        };
        match executor.get_backend() {
            Backend::Cpu => cpu::write_hop(&input, &mut output),
            Backend::Cuda(stream) => cuda::write_hop(stream, &input, &output)?,
        }
    }
    let (edge_index, edge_ids) = (output.endpoints.freeze(), output.values.freeze());
    Ok(EdgeList { edge_index, edge_ids, offsets, counts })
}
