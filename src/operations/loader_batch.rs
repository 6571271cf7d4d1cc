//! Converts a loader's batch to the map that `loader._CAPI_Next` returns.

use super::by_type::{
    pack_by_node_type, pack_by_relation, pack_lazy_relations, pack_present_by_relation,
    visit_leaves,
};
use super::sampling::pack_batch_entries;
use crate::base::{Device, Result};
use crate::execution::Executor;
use crate::graph::Graph;
use crate::loader::{
    LinkLocalIds, LoadedBatch, Loader, RetainedHandles, SamplingConfig, TableIndicesByName,
};
use crate::registry::{IntoValue, StringMap, Value, ValueView};
use crate::sampling::{Batch, EdgeList};
use crate::tensor::Tensor;
use crate::transfer;
use std::sync::Arc;

/// A batch that a worker has packed, without the tables' rows.
pub struct PackedBatch {
    pub entries: Vec<(&'static str, Value)>,
    /// The edge count of each hop and relation. Empty unless edge features are split by hop.
    pub edge_counts: Vec<Vec<usize>>,
}

impl PackedBatch {
    /// Returns extra references to the tensors and objects of a batch on `device`.
    pub fn retain_handles(&self, device: Device) -> Result<Option<RetainedHandles>> {
        if device == Device::Cpu {
            return Ok(None);
        }
        let (mut tensors, mut objects) = (Vec::with_capacity(2 * self.entries.len()), Vec::new());
        for (_, value) in &self.entries {
            visit_leaves(value, &mut |leaf, view| {
                match view {
                    ValueView::Tensor(tensor) => tensors.push(tensor.clone()),
                    ValueView::Object(_) => objects.push(leaf.to_owned()?),
                    _ => {}
                }
                Ok(())
            })?;
        }
        Ok(RetainedHandles::new(tensors, objects))
    }
}

/// Packs `get_array(list, relation)` for each relation, lazily if the hops of `batch` are fused.
fn pack_edge_list_arrays(
    graph: &Graph,
    batch: &Batch,
    list: &Arc<EdgeList>,
    get_array: fn(&EdgeList, usize) -> Tensor,
) -> Result<Value> {
    if !batch.hops.is_empty() || batch.fused_hops.is_empty() {
        let relations = 0..graph.count_relations();
        return pack_by_relation(graph, relations.map(|relation| get_array(list, relation)));
    }
    let list = list.clone();
    pack_lazy_relations(graph, list.edge_ids.get_device(), move |executor, relations| {
        let arrays = relations.iter().map(|&relation| get_array(&list, relation));
        arrays.map(|array| transfer::shrink_to_fit(executor, &array).into_value()).collect()
    })
}

/// Packs every field except the table rows. It runs on a worker thread, not the consumer's.
pub fn pack_loaded_batch(loader: &Loader, loaded: LoadedBatch) -> Result<PackedBatch> {
    let SamplingConfig { graph, as_edge_list, .. } = &loader.source.sampling;
    let LoadedBatch { mut batch, input_id, padding_count, links } = loaded;
    let edge_list = batch.edge_list.take().map(Arc::new);
    let pack_edge_list = |get_array| {
        let list = edge_list.as_ref().filter(|_| *as_edge_list);
        list.map(|list| pack_edge_list_arrays(graph, &batch, list, get_array)).into_value()
    };
    let [src, dst, negatives] = links
        .map(|LinkLocalIds { src, dst, negatives }| [src, dst, negatives].map(Some))
        .unwrap_or_default();
    let loader_entries = [
        ("input_id", input_id.into_value()?),
        ("padding", padding_count.into_value()?),
        ("added_nodes", pack_by_node_type(graph, batch.count_new_nodes().into_iter().map(Some))?),
        ("src", src.into_value()?),
        ("dst", dst.into_value()?),
        ("negatives", negatives.into_value()?),
        ("edge_index", pack_edge_list(EdgeList::get_edge_index)?),
        ("edge_ids", pack_edge_list(|list, relation| list.get_edge_ids(relation).into_tensor())?),
    ];
    let edge_counts = edge_list.filter(|_| !as_edge_list).map(|list| list.counts.clone());
    let edge_counts = edge_counts.unwrap_or_default();
    let entries = pack_batch_entries(graph, batch)?.into_iter().chain(loader_entries).collect();
    Ok(PackedBatch { entries, edge_counts })
}

/// Completes a batch with `rows`, the gathered rows of each table by table index.
pub fn pack_batch_with_rows(
    executor: &Executor,
    loader: &Loader,
    PackedBatch { entries, edge_counts }: PackedBatch,
    rows: &[Tensor],
) -> Result<Value> {
    let (SamplingConfig { graph, as_edge_list, .. }, tables) =
        (&loader.source.sampling, &loader.tables);
    let get_rows =
        |table_index: &Option<usize>| table_index.map(|table_index| rows[table_index].clone());
    let pack_by_name = |indices_by_name: &TableIndicesByName,
                        pack: &dyn Fn(&[Option<usize>]) -> Result<Value>| {
        let entries =
            indices_by_name.iter().map(|(name, table_indices)| (&**name, pack(table_indices)));
        StringMap(entries.collect()).into_value()
    };
    let pack_edge_rows = |table_indices: &[Option<usize>]| {
        if *as_edge_list {
            return pack_present_by_relation(graph, table_indices.iter().map(get_rows));
        }
        let mut row_offsets = vec![0; table_indices.len()];
        let pack_hop = |counts: &Vec<usize>| {
            let hop_rows = table_indices.iter().zip(counts).zip(&mut row_offsets).map(
                |((table_index, count), end)| {
                    *end += count;
                    Some(transfer::shrink_to_fit(
                        executor,
                        &get_rows(table_index)?.slice_rows(*end - count..*end),
                    ))
                },
            );
            pack_present_by_relation(graph, hop_rows)
        };
        edge_counts.iter().map(pack_hop).collect::<Vec<_>>().into_value()
    };
    let pack_node_rows = |table_indices: &[Option<usize>]| {
        pack_by_node_type(graph, table_indices.iter().map(get_rows))
    };
    let row_entries = [
        ("labels", get_rows(&tables.labels).into_value()?),
        ("features", pack_by_name(&tables.features, &pack_node_rows)?),
        ("edge_features", pack_by_name(&tables.edge_features, &pack_edge_rows)?),
    ];
    Value::from_map(entries.into_iter().chain(row_entries))
}
