//! A heterogeneous graph as the user describes it: an edge list for each relation, in local IDs.

use crate::base::Device;
use crate::tensor::Tensor;

/// The edges of one relation. Edge `i` has the local edge ID `i`.
pub struct RelationEdges<'a> {
    /// The source type, the relation's name, and the destination type.
    pub canonical_type: [&'a str; 3],
    /// The local IDs of the sources, and of the destinations.
    pub endpoints: [Tensor; 2],
    pub weights: Option<Tensor>,
    pub times: Option<Tensor>,
}

impl<'a> RelationEdges<'a> {
    /// Returns the relation's `Relation::key`.
    pub fn format_key(&self) -> String {
        self.canonical_type.join(":")
    }

    /// Returns the source type and the destination type.
    pub fn get_endpoint_types(&self) -> [&'a str; 2] {
        let [source_type, _, destination_type] = self.canonical_type;
        [source_type, destination_type]
    }
}

pub struct HeteroEdges<'a> {
    pub relations: Vec<RelationEdges<'a>>,
    /// By node type. An omitted type has as many nodes as its IDs and its `node_times` require.
    pub num_nodes: Vec<(&'a str, i64)>,
    /// By node type.
    pub node_times: Vec<(&'a str, Tensor)>,
    /// Pairs of relations that hold the same edges in opposite directions.
    pub reverse_pairs: Option<Vec<(&'a str, &'a str)>>,
}

impl HeteroEdges<'_> {
    /// Yields the device of each array, in the form that `Executor::for_inputs` takes.
    pub fn list_devices(&self) -> impl Iterator<Item = (&str, Device)> {
        let edge_arrays = self.relations.iter().flat_map(|relation| {
            relation.endpoints.iter().chain(&relation.weights).chain(&relation.times)
        });
        let node_arrays = self.node_times.iter().map(|(_, times)| times);
        edge_arrays.chain(node_arrays).map(|array| ("an array", array.get_device()))
    }
}
