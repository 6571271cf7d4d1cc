//! Size bounds for relabeling, computed before sampling starts, and the ID map sizes that follow
//! from them.

use super::limits::{MAX_ITEM_COUNT, check_item_count};
use super::rule::HopRules;
use super::seeds::FusedSeeds;
use crate::base::Result;
use crate::graph::Graph;

/// Bounds on the lists that one `Relabeler` processes.
#[derive(Clone, Copy)]
pub struct RelabelBounds {
    /// The number of possible keys: the graph's node count, times the tree count if there are
    /// trees, or plus the seed count if repeated seeds are kept.
    key_space_size: usize,
    /// Whether a node can have several local IDs, and therefore several rows.
    can_repeat_nodes: bool,
    /// An upper bound on the distinct nodes of all lists.
    pub max_node_count: usize,
    /// The node count if every row had the mean degree and no source repeated.
    pub estimated_node_count: usize,
    pub max_list_length: usize,
    /// `Some` in temporal sampling.
    pub trees: Option<TreeBounds>,
}

#[derive(Clone, Copy)]
pub struct TreeBounds {
    tree_count: usize,
    max_nodes_per_tree: usize,
}

/// The hash table of a disjoint sample. A key's probe sequence wraps around within its region.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct TreeSlotLayout {
    pub slot_count: usize,
    /// If nonzero, each tree hashes into a separate range of this many slots, for cache locality.
    pub slots_per_tree: usize,
}

/// Returns an upper bound on the edges that one node gets in a hop, over all relations.
fn compute_max_edges_per_node(graph: &Graph, rules: &HopRules) -> usize {
    let Some(schema) = graph.get_schema() else { return rules.get_max_row_length(graph, 0) };
    let mut edges_by_type = vec![0_usize; schema.node_types.len()];
    for (rule, relation) in rules.by_relation.iter().zip(&schema.relations) {
        edges_by_type[relation.destination_type] += rule.get_max_row_length(graph);
    }
    let max_edges = edges_by_type.into_iter().fold(0, usize::max);
    if rules.has_replacement() { max_edges } else { max_edges.min(graph.max_degree) }
}

impl RelabelBounds {
    /// Returns the bounds for `seeds`, followed by the sources of each of `hops`.
    pub fn new(graph: &Graph, seeds: &FusedSeeds, hops: &[HopRules]) -> Self {
        let trees = seeds.trees.as_ref().map(|trees| TreeBounds {
            tree_count: trees.times.len(),
            max_nodes_per_tree: trees.max_seeds_per_tree,
        });
        let tree_count = trees.map(|trees| trees.tree_count);
        let mut bounds =
            Self { trees, ..Self::from_list_lengths(graph, &[seeds.ids.len()], tree_count) };
        if seeds.keeps_repeats {
            bounds.key_space_size += seeds.ids.len();
            (bounds.max_node_count, bounds.can_repeat_nodes) = (seeds.ids.len(), true);
        }
        hops.iter().for_each(|rules| bounds.add_hop(graph, rules));
        bounds
    }

    /// Returns the bounds for lists whose lengths are known.
    pub fn from_list_lengths(graph: &Graph, lengths: &[usize], tree_count: Option<usize>) -> Self {
        let graph_node_count = graph.node_count;
        let key_space_size = graph_node_count.saturating_mul(tree_count.unwrap_or(1));
        let max_node_count = lengths.iter().sum::<usize>().min(key_space_size).min(MAX_ITEM_COUNT);
        Self {
            key_space_size,
            can_repeat_nodes: tree_count.is_some(),
            max_node_count,
            estimated_node_count: max_node_count,
            max_list_length: lengths.iter().copied().fold(0, usize::max),
            trees: tree_count
                .map(|tree_count| TreeBounds { tree_count, max_nodes_per_tree: graph_node_count }),
        }
    }

    fn add_hop(&mut self, graph: &Graph, rules: &HopRules) {
        let node_limit = self.key_space_size.min(MAX_ITEM_COUNT);
        let can_repeat_edges = rules.has_replacement() || self.can_repeat_nodes;
        let edge_limit =
            if can_repeat_edges { MAX_ITEM_COUNT } else { graph.edge_count.min(MAX_ITEM_COUNT) };
        let max_edges_per_node = compute_max_edges_per_node(graph, rules);
        let estimated_edges_per_node = if rules.has_replacement() {
            max_edges_per_node
        } else {
            max_edges_per_node.min(graph.get_mean_degree())
        };
        let max_edges = self.max_node_count.saturating_mul(max_edges_per_node).min(edge_limit);
        let estimated_edges =
            self.estimated_node_count.saturating_mul(estimated_edges_per_node).min(max_edges);
        self.max_node_count = (self.max_node_count + max_edges).min(node_limit);
        self.estimated_node_count = (self.estimated_node_count + estimated_edges).min(node_limit);
        self.max_list_length = self.max_list_length.max(max_edges);
        if let Some(TreeBounds { max_nodes_per_tree, .. }) = &mut self.trees {
            *max_nodes_per_tree =
                max_nodes_per_tree.saturating_mul(max_edges_per_node + 1).min(graph.node_count);
        }
    }

    /// Returns the capacity that an array of `node_count` nodes needs before a list of
    /// `list_length` entries is relabeled.
    pub fn compute_node_capacity(self, node_count: usize, list_length: usize) -> Result<usize> {
        let capacity = self.key_space_size.min(node_count + list_length);
        check_item_count("nodes", capacity).map(|()| capacity)
    }

    /// Returns the slot count of a hashed ID map, or `None` for a direct-mapped one. A slot for
    /// each graph node is fastest, unless the graph is far larger than the batch.
    pub fn choose_hash_slot_count(self) -> Option<usize> {
        let max_direct_slots =
            (32 * self.max_node_count).max(1 << 22).min(1024 * self.max_node_count);
        (self.key_space_size > max_direct_slots)
            .then(|| (2 * self.max_node_count).max(2).next_power_of_two())
    }

    /// Returns the tree count, and an upper bound on a tree's nodes before the last hop plus its
    /// edges in that hop. It is `None` without trees, or if only the graph's size bounds a tree.
    pub fn get_tree_shape(self) -> Option<(usize, usize)> {
        let TreeBounds { tree_count, max_nodes_per_tree } = self.trees?;
        (tree_count.saturating_mul(max_nodes_per_tree) < self.key_space_size)
            .then_some((tree_count, max_nodes_per_tree))
    }

    /// Returns a layout for at least `node_capacity` nodes. If the worst case of the whole call
    /// needs few more slots, the layout covers that, so the table is never rehashed.
    pub fn choose_tree_slots(self, node_capacity: usize) -> TreeSlotLayout {
        let trees = self.trees.expect("the sample is temporal");
        let slots_per_tree = 2 * trees.max_nodes_per_tree;
        let max_slot_count = (8 * self.estimated_node_count).min(1 << 25);
        match trees.tree_count.checked_mul(slots_per_tree) {
            Some(slot_count @ 1..) if slot_count <= max_slot_count => {
                TreeSlotLayout { slot_count, slots_per_tree }
            }
            _ => TreeSlotLayout { slot_count: 2 * node_capacity.max(1), slots_per_tree: 0 },
        }
    }
}

impl TreeSlotLayout {
    /// Whether `node_count` nodes keep the load factor at or below one half.
    pub fn can_hold(self, node_count: usize) -> bool {
        self.slots_per_tree > 0 || 2 * node_count.max(1) <= self.slot_count
    }
}
