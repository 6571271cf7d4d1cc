//! Recovers the edge lists that a heterogeneous graph was built from.

use super::edge_lists::{HeteroEdges, RelationEdges};
use crate::base::{Device, Result, fail};
use crate::execution::Executor;
use crate::graph::schema::Relation;
use crate::graph::storage::Graph;
use crate::primitives::{self, ConcatSegment};
use crate::tensor::{IndexArray, Tensor};
use crate::transfer::{self, row_copy};
use std::ops::Range;

impl Graph {
    /// Returns host arrays from which `from_relations` builds an equal graph. `executor` runs on
    /// the graph's device.
    pub fn to_relations(&self, executor: &Executor) -> Result<HeteroEdges<'_>> {
        let Some(schema) = self.get_schema() else { fail!(ValueError, "the graph has no types") };
        let cpu_executor = &Executor::for_cpu();
        let csc = self.csc.to_device(executor, Device::Cpu)?;
        let edge_ids = csc.edge_ids.as_ref().expect("a heterogeneous graph has edge IDs");
        let id_type = csc.indices.get_index_type();

        // The edge IDs are a permutation, so the scatter writes every element of `output`.
        let order_by_edge_id = |values: &Tensor| -> Result<Tensor> {
            let output = Tensor::empty(cpu_executor, values.dtype, &values.shape)?;
            let values = transfer::move_to_device(executor, values, Device::Cpu)?;
            row_copy::cpu::scatter_rows(&output, edge_ids, &values);
            Ok(output)
        };
        let row_ids =
            primitives::expand_offsets(cpu_executor, &csc.indptr, csc.count_edges(), id_type)?;
        let sources = order_by_edge_id(&csc.indices)?;
        let destinations = order_by_edge_id(&row_ids)?;
        let weights = self.metadata.weights.as_ref().map(order_by_edge_id).transpose()?;
        let times = self.get_explicit_edge_times().map(order_by_edge_id).transpose()?;

        let mut relations = Vec::new();
        for relation in &schema.relations {
            let Relation { source_type, destination_type, edge_range, .. } = relation;
            let slice_edges = |values: &Tensor| values.slice_rows(edge_range.clone());
            let to_local_ids = |global_ids: &Tensor, node_range: &Range<usize>| {
                let ids = IndexArray::from_tensor(&slice_edges(global_ids))
                    .expect("a slice of dense IDs is dense");
                let segment = ConcatSegment::from_ids(ids, -(node_range.start as i64));
                primitives::concatenate(cpu_executor, &[segment], None, id_type)
                    .map(IndexArray::into_tensor)
            };
            relations.push(RelationEdges {
                canonical_type: [
                    &schema.node_types[*source_type].name,
                    &relation.name,
                    &schema.node_types[*destination_type].name,
                ],
                endpoints: [
                    to_local_ids(&sources, schema.get_source_range(relation))?,
                    to_local_ids(&destinations, schema.get_destination_range(relation))?,
                ],
                weights: weights.as_ref().map(slice_edges),
                times: times.as_ref().filter(|_| relation.has_times).map(slice_edges),
            });
        }

        let (mut num_nodes, mut node_times) = (Vec::new(), Vec::new());
        for node_type in &schema.node_types {
            let (name, node_range) = (node_type.name.as_str(), node_type.node_range.clone());
            num_nodes.push((name, node_range.len() as i64));
            if let Some(times) = self.metadata.node_times.as_ref().filter(|_| node_type.has_times) {
                node_times.push((name, times.slice_rows(node_range).to_read_only()));
            }
        }
        let reverse_pairs = schema.list_reverse_pairs(|index| schema.relations[index].key.as_str());
        Ok(HeteroEdges { relations, num_nodes, node_times, reverse_pairs })
    }
}
