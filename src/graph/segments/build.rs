//! Dispatches the construction of relation segments.

use super::relation_segments::RelationSegments;
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::graph::csc::Csc;
use crate::graph::schema::Schema;

impl RelationSegments {
    /// `csc` is on the executor's device. Its global edge IDs must ascend within each row, which
    /// makes the relations ascend too.
    pub fn from_csc(executor: &Executor, csc: &Csc, schema: &Schema) -> Result<Self> {
        let relation_ends: Vec<_> =
            schema.relations.iter().map(|relation| relation.edge_range.end as i64).collect();
        match executor.get_backend() {
            Backend::Cpu => cpu::build_segments(csc, &relation_ends),
            Backend::Cuda(stream) => cuda::build_segments(executor, stream, csc, &relation_ends),
        }
    }
}
