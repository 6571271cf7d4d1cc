//! Reverses every edge of a graph. Sampling the reversed graph samples out-edges.

use super::attach_attributes::AttributeInputs;
use super::csc::Csc;
use super::schema::Schema;
use super::storage::Graph;
use super::validation::validate_indptr;
use crate::base::Result;
use crate::execution::Executor;
use crate::features;

impl Graph {
    /// Edges keep their IDs, weights and times. `executor` runs on the graph's device.
    pub fn reverse_edges(&self, executor: &Executor) -> Result<Self> {
        let mut graph = match self.get_schema() {
            Some(schema) => self.reverse_heterogeneous(executor, schema),
            None => self.reverse_homogeneous(executor),
        }?;
        graph.metadata.inferred_node_types = self.metadata.inferred_node_types.clone();
        Ok(graph)
    }

    fn reverse_homogeneous(&self, executor: &Executor) -> Result<Self> {
        let csc = self.csc.transpose(executor, self.csc.count_nodes())?;
        let original_positions = csc.edge_ids.clone().expect("a transposed CSC has edge IDs");
        let edge_ids = match &self.csc.edge_ids {
            Some(edge_ids) => features::take_ids(executor, edge_ids, &original_positions)?,
            None => original_positions.clone(),
        };
        let max_degree = validate_indptr(executor, &csc.indptr, csc.count_edges())?;
        let mut graph = Self::new(Csc { edge_ids: Some(edge_ids), ..csc }, max_degree);
        graph.edge_ids_are_permutation = self.edge_ids_are_permutation;
        let attributes = AttributeInputs {
            weights: self.metadata.weights.as_ref(),
            times: self.get_explicit_edge_times(),
            node_times: self.metadata.node_times.as_deref(),
        };
        graph.with_attributes(executor, attributes, Some(&original_positions))
    }

    /// Rebuilds the graph from its edge lists, since reversal changes the order of the relations.
    fn reverse_heterogeneous(&self, executor: &Executor, schema: &Schema) -> Result<Self> {
        let mut edges = self.to_relations(executor)?;
        for relation in &mut edges.relations {
            relation.canonical_type.reverse();
            relation.endpoints.reverse();
        }
        let keys: Vec<_> = edges.relations.iter().map(|relation| relation.format_key()).collect();
        edges.reverse_pairs = schema.list_reverse_pairs(|relation| keys[relation].as_str());
        Self::from_relations(executor, edges)
    }
}
