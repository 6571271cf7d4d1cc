//! Finds type boundaries on the CPU.

use super::params::TypeOffsetQuery;
use crate::tensor::{IndexElement, with_ids};

pub fn find_offsets(query: &TypeOffsetQuery) -> Vec<usize> {
    let searched = query.first_node..query.node_count.get_upper_bound();
    let node_offsets = query.iter_type_ends().map(|type_end| {
        with_ids!(query.nodes.as_slice(), |nodes| {
            let nodes = &nodes[searched.clone()];
            searched.start + nodes.partition_point(|node| node.to_usize() < type_end)
        })
    });
    with_ids!(query.indptr.as_slice(), |indptr| {
        node_offsets.chain(query.rows.iter().map(|&row| indptr[row].to_usize())).collect()
    })
}
