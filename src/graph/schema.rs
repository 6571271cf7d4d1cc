//! The node types and relations of a heterogeneous graph.
//!
//! The graph is stored as one CSC. Each node type has a contiguous range of *global* node IDs, and
//! each relation a contiguous range of global edge IDs. A *local* ID is an offset into such a
//! range.

use super::typed_values::ByType;
use crate::base::{Result, ensure, fail};
use std::collections::HashMap;
use std::ops::Range;

const MAX_NAMES_IN_ERROR: usize = 20;

pub struct NodeType {
    pub name: String,
    /// The global IDs of its nodes.
    pub node_range: Range<usize>,
    pub has_times: bool,
}

/// Node types and relations refer to each other by their index in the `Schema`.
pub struct Relation {
    /// `source_type:name:destination_type`.
    pub key: String,
    pub name: String,
    pub source_type: usize,
    pub destination_type: usize,
    /// The global IDs of its edges.
    pub edge_range: Range<usize>,
    /// Whether it has edge times, or its source type has node times.
    pub has_times: bool,
    /// The relation that the user declared to hold the same edges in the opposite direction.
    pub reverse: Option<usize>,
    /// Whether edge `i` of `reverse` is the reverse of edge `i` of this relation, for every `i`.
    pub shares_ids_with_reverse: bool,
}

/// A relation and a direction in which a pair of nodes can appear as an edge.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PairOrientation {
    pub relation: usize,
    /// Whether the edge runs from the pair's destination to its source.
    pub is_reversed: bool,
}

/// In its methods, `argument` is the name of the user's argument, for error messages.
pub struct Schema {
    pub node_types: Vec<NodeType>,
    /// Sorted by source type, so that a hop produces its new nodes grouped by type.
    pub relations: Vec<Relation>,
    /// Whether the user passed the `reverse` option, even an empty one.
    pub declares_reverses: bool,
    node_type_by_name: HashMap<String, usize>,
    /// Has each relation's key and its name. A name that several relations share maps to `None`.
    relation_by_key: HashMap<String, Option<usize>>,
}

impl Schema {
    /// Fails if two relations have the same key.
    pub fn new(node_types: Vec<NodeType>, relations: Vec<Relation>) -> Result<Self> {
        let node_type_by_name =
            node_types.iter().map(|node_type| node_type.name.clone()).zip(0..).collect();
        let (mut by_name, mut by_key) = (HashMap::new(), HashMap::new());
        for (index, Relation { key, name, .. }) in relations.iter().enumerate() {
            by_name.entry(name.clone()).and_modify(|entry| *entry = None).or_insert(Some(index));
            let is_new_key = by_key.insert(key.clone(), Some(index)).is_none();
            ensure!(is_new_key, ValueError, "relation {key:?} is listed twice");
        }
        Ok(Self {
            node_types,
            relations,
            declares_reverses: false,
            node_type_by_name,
            // A key takes precedence over an equal name.
            relation_by_key: by_name.into_iter().chain(by_key).collect(),
        })
    }

    pub fn count_nodes(&self) -> usize {
        self.node_types.last().map_or(0, |node_type| node_type.node_range.end)
    }

    pub fn find_node_type(&self, argument: &str, name: &str) -> Result<usize> {
        let Some(&index) = self.node_type_by_name.get(name) else {
            let names = format_names(self.node_types.iter().map(|node_type| &node_type.name));
            fail!(
                ValueError,
                "{argument} names the node type {name:?}, but the graph's are {names}"
            )
        };
        Ok(index)
    }

    /// `key` is a relation's key, or its name if no other relation has that name.
    pub fn find_relation(&self, argument: &str, key: &str) -> Result<usize> {
        match self.relation_by_key.get(key) {
            Some(&Some(index)) => Ok(index),
            Some(None) => fail!(
                ValueError,
                "{argument} names {key:?}, which several relations are called; add the node types"
            ),
            None => {
                let keys = format_names(self.relations.iter().map(|relation| &relation.key));
                fail!(
                    ValueError,
                    "{argument} names the relation {key:?}, but the graph's are {keys}"
                )
            }
        }
    }

    /// Returns the value, if any, of each node type. `ByType::Single` needs exactly one node type.
    pub fn index_by_node_type<'a, T>(
        &self,
        argument: &str,
        values: &'a ByType<T>,
    ) -> Result<Vec<Option<&'a T>>> {
        index_by_type(argument, "node type", self.node_types.len(), values, |name| {
            self.find_node_type(argument, name)
        })
    }

    /// Returns the value, if any, of each relation. `ByType::Single` needs exactly one relation.
    pub fn index_by_relation<'a, T>(
        &self,
        argument: &str,
        values: &'a ByType<T>,
    ) -> Result<Vec<Option<&'a T>>> {
        index_by_type(argument, "relation", self.relations.len(), values, |key| {
            self.find_relation(argument, key)
        })
    }

    /// Returns every orientation in which the graph can hold a pair of `relation`, given the
    /// declared reverses.
    pub fn list_pair_orientations(&self, relation: usize) -> Vec<PairOrientation> {
        let Relation { source_type, destination_type, reverse, .. } = self.relations[relation];
        let mut orientations = vec![PairOrientation { relation, is_reversed: false }];
        if let Some(reverse) = reverse {
            orientations.push(PairOrientation { relation: reverse, is_reversed: true });
            // Within one node type, each of the two relations can hold the pair in both directions.
            if reverse != relation && source_type == destination_type {
                orientations.push(PairOrientation { relation, is_reversed: true });
                orientations.push(PairOrientation { relation: reverse, is_reversed: false });
            }
        }
        orientations
    }

    /// Returns the relation that receives the mirrors of the edges of `relation`: its declared
    /// reverse, or else itself if it lies within one node type.
    pub fn get_mirror_relation(&self, relation: usize) -> Option<usize> {
        let Relation { source_type, destination_type, reverse, .. } = self.relations[relation];
        reverse.or((source_type == destination_type).then_some(relation))
    }

    /// Returns the keys of each relation and its declared reverse, or `None` unless
    /// `declares_reverses`. `get_key` maps a relation's index to the key to use.
    pub(super) fn list_reverse_pairs<'a>(
        &self,
        get_key: impl Fn(usize) -> &'a str,
    ) -> Option<Vec<(&'a str, &'a str)>> {
        let pairs = (self.relations.iter().enumerate())
            .filter_map(|(index, relation)| Some((get_key(index), get_key(relation.reverse?))));
        self.declares_reverses.then(|| pairs.collect())
    }

    /// Returns the global IDs of the relation's source type.
    pub fn get_source_range(&self, relation: &Relation) -> &Range<usize> {
        &self.node_types[relation.source_type].node_range
    }

    /// Returns the global IDs of the relation's destination type.
    pub fn get_destination_range(&self, relation: &Relation) -> &Range<usize> {
        &self.node_types[relation.destination_type].node_range
    }
}

fn format_names<'a>(names: impl Iterator<Item = &'a String>) -> String {
    format!("{:?}", names.take(MAX_NAMES_IN_ERROR).collect::<Vec<_>>())
}

/// Returns a vector of `type_count` entries, with each value at the index that `find_index` gives
/// for its key. `type_label` is "node type" or "relation".
fn index_by_type<'a, T>(
    argument: &str,
    type_label: &str,
    type_count: usize,
    values: &'a ByType<T>,
    find_index: impl Fn(&str) -> Result<usize>,
) -> Result<Vec<Option<&'a T>>> {
    let entries = match values {
        ByType::Single(value) if type_count == 1 => return Ok(vec![Some(value)]),
        ByType::Single(_) => fail!(
            TypeError,
            "{argument} must be given by {type_label}, since the graph has {type_count}"
        ),
        ByType::Keyed(entries) => entries,
    };
    let mut indexed_values = vec![None; type_count];
    for (key, value) in entries {
        let is_first = indexed_values[find_index(key)?].replace(value).is_none();
        ensure!(is_first, ValueError, "{argument} names {key:?} twice");
    }
    Ok(indexed_values)
}
