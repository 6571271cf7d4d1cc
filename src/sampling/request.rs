//! The arguments of a sampling call, and their validation.

use super::limits::MAX_HOP_COUNT;
use super::rule::{HopRules, SamplingRule};
use crate::base::random::{self, generate_u64};
use crate::base::{Device, Result, ensure, fail};
use crate::execution::{Context, Executor};
use crate::filter::Filter;
use crate::graph::{ByType, Graph};
use crate::tensor::Tensor;
use smallvec::{SmallVec, smallvec};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum SamplingMethod {
    /// Each row is sampled independently.
    #[default]
    Neighbor,
    /// LABOR-0 (Balın and Çatalyürek, 2023): the rows of a hop share one random key per source
    /// node, so their samples overlap.
    Labor,
    /// Each row takes its most recent edges.
    Recent,
}

/// The nodes whose in-edges each hop samples.
#[derive(Clone, Copy, PartialEq)]
pub enum FrontierExpansion {
    /// Every node in the batch so far, as in DGL.
    AllNodes,
    /// Only the nodes that the previous hop added, as in PyG.
    NewNodes,
}

/// Which edges among its nodes a batch has.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SubgraphType {
    /// The sampled edges, in a hop for each fanout.
    #[default]
    Directional,
    /// One hop with the sampled edges and their mirrors, without duplicates.
    Bidirectional,
    /// One hop with every edge between two of the nodes that could have been sampled.
    Induced,
}

/// The form in which a `Batch` holds its edges.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum BatchLayout {
    /// `hops`.
    #[default]
    Hops,
    /// Only `fused_hops` for a heterogeneous graph, and `hops` for a homogeneous one.
    FusedHops,
    /// Only `edge_list`, with int64 `nodes` and `tree_ids`.
    EdgeList,
}

/// Passes each keyword option of the samplers and loaders, as `key: Type = default`, to the macro
/// `$consumer`. `SamplingOptions` and the parsing of its keys are both derived from this list.
macro_rules! list_sampling_options {
    ($consumer:ident) => {
        $consumer! {
            replace: bool = false,
            weighted: bool = false,
            method: SamplingMethod = SamplingMethod::Neighbor,
            /// An edge is a candidate only if `seed_time - edge_time < window`.
            window: Option<i64> = None,
            /// If false, a graph with timestamps is sampled without a time cutoff.
            temporal: bool = true,
            /// Whether each seed has its own tree, as with seed times. Seeds with two or more axes
            /// have a tree for each index of the first, which the node types share.
            disjoint: bool = false,
            subgraph_type: SubgraphType = SubgraphType::Directional,
        }
    };
}
pub(crate) use list_sampling_options;

macro_rules! declare_sampling_options {
    ($($(#[$doc:meta])* $key:ident: $type:ty = $default:expr,)+) => {
        /// How each row selects among its edges, and the form of the result.
        #[derive(Clone, Copy)]
        pub struct SamplingOptions {
            $($(#[$doc])* pub $key: $type,)+
            /// Whether a repeated seed gets another local ID, and so its own sample. A source maps
            /// to the first. It has no effect on a sample with trees.
            pub keeps_repeated_seeds: bool,
            pub layout: BatchLayout,
        }

        impl Default for SamplingOptions {
            fn default() -> Self {
                Self { $($key: $default,)+ keeps_repeated_seeds: false, layout: BatchLayout::Hops }
            }
        }
    };
}
list_sampling_options!(declare_sampling_options);

/// A set of original edge IDs.
#[derive(Clone)]
pub enum EdgeSet<'a> {
    Ids(&'a Tensor),
    /// A filter caches the CSC positions of its edges between calls.
    Filter(Arc<Filter>),
}

/// The edges to treat as deleted while sampling.
#[derive(Default)]
pub struct Exclusions<'a> {
    pub edges: Option<ByType<'a, EdgeSet<'a>>>,
    /// `[src, dst]` arrays. Every edge between a pair is excluded, in both directions.
    pub pairs: Option<ByType<'a, [&'a Tensor; 2]>>,
    /// If set, `pairs` does not apply to relations with timestamps, where the time cutoff already
    /// hides the target edges.
    pub keeps_timed_relations: bool,
    /// Whether a pair applies only to its own relation and direction, for looking up edges.
    pub keeps_reverses: bool,
}

/// The arguments that all neighbor sampling operations share.
pub struct SamplingRequest<'a> {
    pub graph: &'a Arc<Graph>,
    pub seeds: ByType<'a, &'a Tensor>,
    /// The argument name of `seeds` in error messages.
    pub seeds_name: &'static str,
    pub seed_times: Option<ByType<'a, &'a Tensor>>,
    /// The random seed. `None` takes one from the operating system.
    pub seed: Option<u64>,
    pub options: SamplingOptions,
    pub exclude: Exclusions<'a>,
    /// If false, the sources of the last hop are not read until the caller fetches them.
    pub fetch_indices: bool,
    /// Polled before each hop. Once it is set, the call returns an error.
    pub is_cancelled: Option<&'a AtomicBool>,
}

impl SamplingOptions {
    /// Rejects options that contradict each other, or that need an attribute which `graph` lacks.
    pub fn validate(self, graph: &Graph, has_seed_times: bool) -> Result {
        let Self { method, replace, weighted, temporal, window, subgraph_type, .. } = self;
        let has_times = graph.edge_attributes.times.is_some();
        let message = if weighted && graph.edge_attributes.weight_prefix_sums.is_none() {
            "`weighted` is set, but the graph has no weights"
        } else if replace && method != SamplingMethod::Neighbor {
            r#"`replace` has no meaning for the methods "labor" and "recent", which rank a row's edges"#
        } else if !has_times && (has_seed_times || method == SamplingMethod::Recent) {
            r#"`seed_times` and the method "recent" need a graph with times"#
        } else if has_times && !has_seed_times && temporal {
            "the graph has times: pass `seed_times`, or `temporal=False` to sample edges of any time"
        } else if has_seed_times && weighted && graph.metadata.has_coarse_weights {
            "with `seed_times`, a weight must be 0 or over 2^-54 of its row's total, or later edges would reduce its precision; for recency, use a slower decay or `window`"
        } else if has_seed_times && !temporal {
            "`seed_times` has no meaning with `temporal=False`"
        } else if window.is_some() && !has_seed_times {
            "`window` needs `seed_times`, because it is relative to each seed's time"
        } else if subgraph_type == SubgraphType::Bidirectional
            && graph.get_schema().is_some_and(|schema| !schema.declares_reverses)
            && graph.count_relations() > 1
        {
            r#"subgraph_type "bidirectional" needs the graph's `reverse`, which names the relation that receives each mirrored edge; an empty map declares that there are none"#
        } else if let Some(window @ ..=0) = window {
            fail!(ValueError, "window is {window}; it must be 1 or more")
        } else {
            return Ok(());
        };
        fail!(ValueError, "{message}")
    }
}

impl<'a> Exclusions<'a> {
    pub fn new(
        edges: Option<ByType<'a, EdgeSet<'a>>>,
        pairs: Option<ByType<'a, [&'a Tensor; 2]>>,
    ) -> Self {
        Self { edges, pairs, keeps_timed_relations: false, keeps_reverses: false }
    }

    /// Returns the argument name and the device of each input.
    pub fn list_devices(&self) -> impl Iterator<Item = (&str, Device)> {
        let edge_sets = self.edges.iter().flat_map(ByType::iter_values);
        let edge_devices = edge_sets.map(|edge_set| match edge_set {
            EdgeSet::Ids(ids) => ("exclude_edges", ids.get_device()),
            EdgeSet::Filter(filter) => ("exclude_edges", filter.get_device()),
        });
        let endpoints = self.pairs.iter().flat_map(ByType::iter_values).flatten();
        edge_devices.chain(endpoints.map(|nodes| ("exclude_pairs", nodes.get_device())))
    }
}

impl<'a> SamplingRequest<'a> {
    /// A request for uniform sampling without replacement, with no fixed random seed.
    pub fn new(graph: &'a Arc<Graph>, seeds: ByType<'a, &'a Tensor>) -> Self {
        Self {
            graph,
            seeds,
            seeds_name: "seeds",
            seed_times: None,
            seed: None,
            options: SamplingOptions::default(),
            exclude: Exclusions::default(),
            fetch_indices: true,
            is_cancelled: None,
        }
    }

    /// Whether the sample consists of disjoint trees.
    pub(super) fn has_trees(&self) -> bool {
        self.seed_times.is_some() || self.options.disjoint
    }

    pub fn check_not_cancelled(&self) -> Result {
        let is_cancelled = self.is_cancelled.is_some_and(|flag| flag.load(Relaxed));
        ensure!(!is_cancelled, RuntimeError, "the sample was cancelled");
        Ok(())
    }

    /// Returns the executor for the GPU that `context` or any input selects, or else for the CPU.
    pub(super) fn create_executor(&self, context: &Context) -> Result<Executor> {
        let seeds = self.seeds.iter_values().map(|seeds| (self.seeds_name, seeds.get_device()));
        let times = self.seed_times.iter().flat_map(ByType::iter_values);
        let times = times.map(|times| ("seed_times", times.get_device()));
        let inputs = [("graph", self.graph.get_device())].into_iter().chain(seeds).chain(times);
        Executor::for_inputs(context, inputs.chain(self.exclude.list_devices()))
    }

    /// Validates the options and `fanouts`, and returns the rules of each hop. `name` is the
    /// argument name of `fanouts` in error messages.
    pub(super) fn build_rules(
        &self,
        name: &str,
        fanouts: &ByType<Vec<i64>>,
    ) -> Result<Vec<HopRules>> {
        self.options.validate(self.graph, self.seed_times.is_some())?;
        let hop_count = fanouts.iter_values().next().map_or(0, Vec::len);
        ensure!(
            hop_count <= MAX_HOP_COUNT,
            ValueError,
            "fanouts has {hop_count} hops; the limit is {MAX_HOP_COUNT}"
        );
        let schema = self.graph.get_schema();
        let fanouts_by_relation: SmallVec<[_; 1]> = match (schema, fanouts) {
            (None, _) => [fanouts.get_single(name)?].into(),
            (Some(schema), ByType::Single(shared)) => smallvec![shared; schema.relations.len()],
            (Some(schema), ByType::Keyed(_)) => {
                let entries = schema.index_by_relation(name, fanouts)?.into_iter();
                entries
                    .zip(&schema.relations)
                    .map(|(entry, relation)| {
                        validate_fanouts(name, &relation.key, entry, hop_count)
                    })
                    .collect::<Result<_>>()?
            }
        };
        // Hash the seed first. Otherwise two seeds that differ by the SplitMix64 increment would
        // share hop keys.
        let root_key = generate_u64(self.seed.map_or_else(random::generate_seed, Ok)?, 0);
        let format_name = |relation: u64| match (schema, fanouts) {
            (Some(schema), ByType::Keyed(_)) => {
                format!("{name}[{:?}]", schema.relations[relation as usize].key)
            }
            _ => name.to_owned(),
        };
        let build_hop_rules = |hop: usize| {
            let key = generate_u64(root_key, hop as u64);
            let mut by_relation = SmallVec::with_capacity(fanouts_by_relation.len());
            for (fanouts, relation) in fanouts_by_relation.iter().zip(0..) {
                let relation_key = schema.map_or(key, |_| generate_u64(key, relation));
                let rule = SamplingRule::new(relation_key, fanouts[hop], self.options.replace);
                by_relation.push(rule.map_err(|error| error.with_prefix(format_name(relation)))?);
            }
            Ok(HopRules { key, by_relation })
        };
        (0..hop_count).map(build_hop_rules).collect()
    }
}

/// Returns the fanouts of one relation, which must be present and have `hop_count` entries.
fn validate_fanouts<'a>(
    name: &str,
    relation_key: &str,
    fanouts: Option<&'a Vec<i64>>,
    hop_count: usize,
) -> Result<&'a Vec<i64>> {
    let Some(fanouts) = fanouts else {
        fail!(ValueError, "{name} lacks {:?}; give it 0 to leave it out", relation_key)
    };
    ensure!(
        fanouts.len() == hop_count,
        ValueError,
        "fanouts has {} hops for {:?}, but {hop_count} for another relation",
        fanouts.len(),
        relation_key
    );
    Ok(fanouts)
}
