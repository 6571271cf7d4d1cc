//! `Dataset`: what a stored dataset holds, and the rules between its parts.

use crate::base::{Result, ensure, fail};
use crate::features::QuantizedTable;
use crate::graph::Graph;
use crate::io::ids::IdMap;
use crate::tensor::{ShapeDisplay, Tensor};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

/// What a table's rows correspond to.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableRole {
    Features,
    EdgeFeatures,
    Labels,
    /// Any other array, such as a split.
    Arrays,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableKey {
    pub role: TableRole,
    /// `None` for labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A node type or a relation's key, or `None` if the table is not given by type.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_key: Option<String>,
}

pub enum StoredTable {
    Plain(Tensor),
    Quantized(QuantizedTable),
}

/// Each ID map with its node type, which is `None` for a homogeneous graph.
pub type IdMapsByType = Vec<(Option<String>, Arc<IdMap>)>;

pub struct Dataset {
    pub graph: Arc<Graph>,
    /// Each with its node type, which is `None` in a homogeneous graph.
    pub id_maps: IdMapsByType,
    pub tables: Vec<(TableKey, StoredTable)>,
}

impl TableRole {
    /// Returns the name of the parameter that takes such tables.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Features => "features",
            Self::EdgeFeatures => "edge_features",
            Self::Labels => "labels",
            Self::Arrays => "arrays",
        }
    }
}

/// Formats the key as an expression, such as `features["x"]["user"]`.
impl fmt::Display for TableKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.role.get_name())?;
        self.name.iter().chain(&self.type_key).try_for_each(|key| write!(formatter, "[{key:?}]"))
    }
}

impl StoredTable {
    pub fn get_array(&self) -> &Tensor {
        match self {
            Self::Plain(array) => array,
            Self::Quantized(table) => table.get_data(),
        }
    }
}

impl Dataset {
    /// Checks the types and the lengths of the ID maps and the tables against the graph. It
    /// replaces a relation's name with its key.
    pub(super) fn validate_parts(mut self) -> Result<Self> {
        let mut mapped_types = HashSet::new();
        for (type_name, id_map) in &self.id_maps {
            let node_type = find_node_type(&self.graph, "id_map", type_name.as_deref())?;
            ensure!(mapped_types.insert(node_type), ValueError, "id_map has a node type twice");
            let id_count = id_map.get_ids().count_ids();
            let node_count = self.graph.get_node_range(node_type).len();
            ensure!(
                id_count == node_count,
                ValueError,
                "id_map has {id_count} IDs, for {node_count} nodes"
            );
        }
        let (mut keys, mut names) = (HashSet::new(), HashSet::new());
        for (key, table) in &mut self.tables {
            validate_row_count(&self.graph, key, table.get_array(), &mapped_types)?;
            let is_first_of_name = names.insert((key.role, key.name.clone()));
            let is_unique = keys.insert(key.clone())
                && (is_first_of_name
                    || !keys.contains(&TableKey { type_key: None, ..key.clone() }));
            ensure!(is_unique, ValueError, "{key} is given twice");
            ensure!(
                key.name.is_none() == (key.role == TableRole::Labels),
                ValueError,
                "{key} is invalid: labels have no name, and every other table has one"
            );
        }
        Ok(self)
    }
}

/// `type_name` may be `None` if the graph has one node type.
fn find_node_type(graph: &Graph, argument: &str, type_name: Option<&str>) -> Result<usize> {
    match (graph.get_schema(), type_name) {
        (Some(schema), Some(name)) => schema.find_node_type(argument, name),
        (None, Some(_)) => {
            fail!(TypeError, "{argument} is given by type, but the graph has no types")
        }
        (Some(schema), None) if schema.node_types.len() > 1 => {
            fail!(TypeError, "{argument} must be given by node type, since the graph has several")
        }
        (_, None) => Ok(0),
    }
}

/// Returns the edge count of the relation of `key`, and sets `key.type_key` to its full key.
fn resolve_edge_count(graph: &Graph, argument: &str, key: &mut TableKey) -> Result<usize> {
    match (graph.get_schema(), &mut key.type_key) {
        (Some(schema), Some(type_key)) => {
            let relation = &schema.relations[schema.find_relation(argument, type_key)?];
            type_key.clone_from(&relation.key);
            Ok(relation.edge_range.len())
        }
        (None, Some(_)) => {
            fail!(TypeError, "{argument} is given by type, but the graph has no types")
        }
        (Some(schema), None) if schema.relations.len() > 1 => {
            fail!(TypeError, "{argument} must be given by relation, since the graph has several")
        }
        (_, None) => Ok(graph.csc.count_edges()),
    }
}

/// `mapped_types` has the node types with an ID map.
fn validate_row_count(
    graph: &Graph,
    key: &mut TableKey,
    array: &Tensor,
    mapped_types: &HashSet<usize>,
) -> Result {
    let (argument, shape) = (&key.to_string(), ShapeDisplay(&array.shape));
    let row_count = array.shape.first().map(|&size| size as usize);
    match key.role {
        TableRole::Features | TableRole::Labels => {
            let node_type = find_node_type(graph, argument, key.type_key.as_deref())?;
            let node_count = graph.get_node_range(node_type).len();
            // Loaders accept further rows, for isolated nodes. With an ID map, those mean that the
            // table is indexed by ID and not by node.
            let is_valid = row_count == Some(node_count)
                || (row_count > Some(node_count) && !mapped_types.contains(&node_type));
            ensure!(is_valid, ValueError, "{argument} has shape {shape}, for {node_count} nodes");
        }
        TableRole::EdgeFeatures => {
            let edge_count = resolve_edge_count(graph, argument, key)?;
            let is_valid = row_count == Some(edge_count) || !graph.edge_ids_are_permutation;
            ensure!(is_valid, ValueError, "{argument} has shape {shape}, for {edge_count} edges");
        }
        TableRole::Arrays => {}
    }
    Ok(())
}
