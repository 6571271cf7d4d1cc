//! Converts a batch with static shapes to the map that `loader._CAPI_Next` returns.

use super::by_type::{pack_by_node_type, pack_by_relation};
use super::loader_batch::{PackedBatch, pack_loaded_batch};
use crate::base::Result;
use crate::loader::{ArrayId, LoadedBatch, Loader, PaddedBatch, PaddedHop, SamplingConfig};
use crate::registry::{IntoValue, Value, value_map};

/// Packs every field of a batch except the table rows. `padded` is `Some` with static shapes.
pub fn pack_batch(
    loader: &Loader,
    loaded: LoadedBatch,
    padded: Option<&PaddedBatch>,
) -> Result<PackedBatch> {
    let Some(padded) = padded else { return pack_loaded_batch(loader, loaded) };
    let SamplingConfig { graph, as_edge_list, .. } = &loader.source.sampling;
    let get_array = |id: &ArrayId| padded.buffer[*id].clone();
    let pack_node_arrays = |ids: &[ArrayId]| {
        let arrays = ids.iter().map(get_array).map(Some);
        (!ids.is_empty()).then(|| pack_by_node_type(graph, arrays)).into_value()
    };
    let pack_edge_arrays = |ids: &[ArrayId]| {
        as_edge_list.then(|| pack_by_relation(graph, ids.iter().map(get_array))).into_value()
    };
    let pack_hop = |hop: &PaddedHop| {
        value_map! {
            "indptr": get_array(&hop.indptr),
            "indices": get_array(&hop.indices),
            "dst_mask": get_array(&hop.dst_mask),
            "num_src": hop.num_src,
            "num_dst": hop.num_dst,
            "unpadded_edge_count": hop.edges.positions.len(),
            "global_source_count": hop.edges.get_global_source_count(),
            "edges": hop.edges.clone(),
        }
    };
    let hops = padded.hops.iter().map(|hop| pack_by_relation(graph, hop.iter().map(pack_hop)));
    let seed_index = padded.seed_index.iter().map(|id| id.as_ref().map(get_array));
    let added_nodes = loaded.batch.count_new_nodes().into_iter().map(Some);
    let [src, dst, negatives] =
        padded.links.map(|ids| ids.each_ref().map(get_array).map(Some)).unwrap_or_default();
    let entries = vec![
        ("buffer", padded.buffer.bytes.clone().into_value()?),
        ("nodes", pack_node_arrays(&padded.nodes)?),
        ("node_mask", pack_node_arrays(&padded.node_mask)?),
        ("tree", pack_node_arrays(&padded.tree_ids)?),
        ("seed_index", pack_by_node_type(graph, seed_index)?),
        ("seed_mask", get_array(&padded.seed_mask).into_value()?),
        ("target_count", padded.target_count.into_value()?),
        ("hops", hops.collect::<Vec<Result<Value>>>().into_value()?),
        ("input_id", get_array(&padded.input_id).into_value()?),
        ("padding", loaded.padding_count.into_value()?),
        ("added_nodes", pack_by_node_type(graph, added_nodes)?),
        ("src", src.into_value()?),
        ("dst", dst.into_value()?),
        ("negatives", negatives.into_value()?),
        ("edge_index", pack_edge_arrays(&padded.edge_index)?),
        ("edge_ids", pack_edge_arrays(&padded.edge_ids)?),
    ];
    Ok(PackedBatch { entries, edge_counts: padded.capacities.edge_counts.clone() })
}
