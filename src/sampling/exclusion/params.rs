//! The input of the back ends' search for the edges between pairs of nodes.

use crate::graph::Csc;
use crate::tensor::IndexArray;
use bytemuck::NoUninit;

/// Asks for every edge in row `rows[i]` of `csc` whose source is `sources[i]`.
pub struct PairQuery {
    pub csc: Csc,
    pub sources: IndexArray,
    pub rows: IndexArray,
    pub row_kind: RowKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RowKind {
    /// The rows are the nodes of a homogeneous graph. Each pair is searched in both directions, and
    /// its IDs are not yet validated.
    Nodes,
    /// The rows are the relation segments of a heterogeneous graph, or those of a shard. The query
    /// already lists each direction, and its IDs are validated.
    RelationSegments,
}

/// Where a relation starts in a concatenated list of pairs.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct RelationStart {
    pub first_pair: usize,
    pub relation: usize,
}
