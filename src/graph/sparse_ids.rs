//! Detects node IDs with large gaps, for which an inferred node count invents nodes.

use super::storage::Graph;
use super::validation::MAX_NODE_COUNT;
use crate::base::{Device, Result, ensure};
use crate::execution::Executor;
use crate::memory::ScratchArray;
use crate::primitives::{self, IdBound};
use crate::tensor::{IndexArray, IndexElement, with_ids};

/// An inferred node count up to this is accepted with any number of edges.
const MAX_UNCONDITIONAL_NODE_COUNT: usize = 1 << 24;
/// A larger one may be this many times the edge count, at which 3/4 of the IDs are unused.
const MAX_NODES_PER_EDGE: usize = 8;
/// The IDs of a node type are sparse if more than this many are unused, and more than a quarter.
const MAX_UNUSED_ID_COUNT: usize = 32;

/// Rejects negative `ids`, and those for which an inferred node count would exceed the limit.
pub(super) fn validate_inferable_ids(executor: &Executor, name: &str, ids: &IndexArray) -> Result {
    let max_id = primitives::find_max(executor, ids)?;
    if max_id < MAX_NODE_COUNT {
        return Ok(());
    }
    let validation = IdBound::for_max_nodes(name, MAX_NODE_COUNT).validate_ids(executor, ids);
    // The maximum is unsigned, so it has the sign bit if an ID is negative.
    if max_id.cast_signed() < 0 {
        return validation;
    }
    let remedy = "`num_nodes` would exceed its limit, so renumber the IDs with `read_graph`";
    validation.map_err(|error| error.with_prefix(remedy))
}

/// Rejects an inferred `node_count` whose arrays would be far larger than the `edge_count` edges.
/// `subject` names the IDs in the error message.
pub(super) fn validate_inferred_count(
    subject: &str,
    node_count: usize,
    edge_count: usize,
) -> Result {
    ensure!(
        node_count <= MAX_UNCONDITIONAL_NODE_COUNT.max(MAX_NODES_PER_EDGE * edge_count),
        ValueError,
        "the largest ID of {subject} is {}, for {edge_count} edges, so most IDs are unused; renumber them with `read_graph`, or pass `num_nodes` if those nodes exist",
        node_count - 1
    );
    Ok(())
}

impl Graph {
    /// Fails if the count of `node_type` was inferred and many of its IDs have no edge, since
    /// uniform negatives would then be nodes that do not exist.
    pub fn validate_dense_ids(&self, executor: &Executor, node_type: usize) -> Result {
        if !self.metadata.inferred_node_types.contains(&node_type) {
            return Ok(());
        }
        let cell = &self.lazy_indexes.unused_id_counts;
        let unused_counts =
            self.get_or_build_index(executor, cell, |executor| self.count_unused_ids(executor))?;
        let (unused_count, node_count) =
            (unused_counts[node_type], self.get_node_range(node_type).len());
        let type_suffix = || {
            let name = self.get_schema().map(|schema| &schema.node_types[node_type].name);
            name.map_or(String::new(), |name| format!(" of {name:?}"))
        };
        ensure!(
            unused_count <= MAX_UNUSED_ID_COUNT.max(node_count / 4),
            ValueError,
            "{unused_count} of the {node_count} node IDs{} have no edge, so negatives would be nodes that may not exist; renumber the IDs with `read_graph`, or pass `num_nodes` if those nodes exist",
            type_suffix()
        );
        Ok(())
    }

    /// Returns, for each node type, the number of nodes that are not an endpoint of any edge.
    fn count_unused_ids(&self, executor: &Executor) -> Result<Vec<usize>> {
        let csc = self.csc.without_edge_ids().to_device(executor, Device::Cpu)?;
        let mut source_bitmap = ScratchArray::<u64>::zeroed(csc.count_nodes().div_ceil(64))?;
        with_ids!(csc.indices.as_slice(), |sources| {
            for source in sources.iter().map(|source| source.to_usize()) {
                source_bitmap[source / 64] |= 1 << (source % 64);
            }
        });
        let is_unused = |&node: &usize| {
            source_bitmap[node / 64] >> (node % 64) & 1 == 0
                && csc.indptr.get_value(node) == csc.indptr.get_value(node + 1)
        };
        let count_for_type = |node_type| self.get_node_range(node_type).filter(is_unused).count();
        Ok((0..self.count_node_types()).map(count_for_type).collect())
    }
}
