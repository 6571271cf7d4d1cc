//! Rejects an integer array that is more likely a mask than a list of IDs.

use super::request::{EdgeSet, Exclusions};
use crate::base::{Result, ensure};
use crate::execution::{Context, Executor};
use crate::graph::{ByType, Graph};
use crate::tensor::Tensor;
use crate::{primitives, transfer};

/// A shorter array could be a list of IDs by chance, unless its dtype has one byte.
const MIN_MASK_LENGTH: usize = 16;

fn has_mask_shape(ids: &Tensor, item_count: usize) -> bool {
    let min_length = if ids.dtype.bits == 8 { 3 } else { MIN_MASK_LENGTH };
    item_count >= min_length && ids.shape[..] == [item_count as i64]
}

/// Fails if `ids` has a 0 or a 1 for each of `item_count` items, such as "nodes".
pub fn validate_not_mask(
    executor: &Executor,
    name: &str,
    ids: &Tensor,
    item_count: usize,
    item_name: &str,
) -> Result {
    if !has_mask_shape(ids, item_count) {
        return Ok(());
    }
    ensure!(
        primitives::find_max(executor, &transfer::to_index_array(executor, name, ids)?)? != 1,
        ValueError,
        "{name} has dtype {} and a 0 or 1 for each of the {item_count} {item_name}, which could be a mask or IDs; convert a mask with nonzero(), or for a loader's seeds to bool",
        ids.dtype
    );
    Ok(())
}

/// Applies `validate_not_mask` to the arrays of an argument, on their own devices.
fn validate_arrays<'a>(
    context: &Context,
    [name, item_name]: [&str; 2],
    arrays: impl IntoIterator<Item = (&'a Tensor, usize)>,
) -> Result {
    for (ids, item_count) in arrays.into_iter().filter(|&(ids, count)| has_mask_shape(ids, count)) {
        let executor = &Executor::for_device(context, ids.get_device())?;
        validate_not_mask(executor, name, ids, item_count, item_name)?;
    }
    Ok(())
}

/// Fails if an array of the argument `name` could be a mask over the nodes of its type.
pub fn validate_node_lists(
    context: &Context,
    graph: &Graph,
    name: &str,
    nodes: &ByType<&Tensor>,
) -> Result {
    let Some(schema) = graph.get_schema() else {
        let arrays = nodes.iter_values().map(|&ids| (ids, graph.node_count));
        return validate_arrays(context, [name, "nodes"], arrays);
    };
    let by_type = schema.index_by_node_type(name, nodes)?.into_iter().zip(&schema.node_types);
    let arrays = by_type.filter_map(|(ids, node_type)| Some((*ids?, node_type.node_range.len())));
    validate_arrays(context, [name, "nodes"], arrays)
}

/// Fails if an array of `exclude_edges` could be a mask over the edges of its relation.
pub fn validate_edge_lists(context: &Context, graph: &Graph, exclusions: &Exclusions) -> Result {
    const NAME: &str = "exclude_edges";
    let Some(edge_sets) = &exclusions.edges else { return Ok(()) };
    let sets_with_counts = match graph.get_schema() {
        None => vec![(Some(edge_sets.get_single(NAME)?), graph.edge_count)],
        Some(schema) => (schema.index_by_relation(NAME, edge_sets)?.into_iter())
            .zip(schema.relations.iter().map(|relation| relation.edge_range.len()))
            .collect(),
    };
    let arrays = sets_with_counts.into_iter().filter_map(|entry| match entry {
        (Some(&EdgeSet::Ids(ids)), edge_count) => Some((ids, edge_count)),
        _ => None,
    });
    validate_arrays(context, [NAME, "edges"], arrays)
}
