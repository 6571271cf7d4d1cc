//! Concatenates the seeds of all node types, and assigns them to trees for temporal sampling.

use super::context::{SamplingContext, TypedIds};
use super::limits::check_item_count;
use super::request::SamplingRequest;
use crate::base::{Result, ensure, fail};
use crate::graph::{ByType, NodeType, to_timestamps};
use crate::primitives::{self, ConcatSegment, IdBound};
use crate::tensor::{IndexArray, IndexType, ShapeDisplay, Tensor};
use crate::transfer;
use smallvec::SmallVec;

/// The seeds of all node types as one array.
pub struct FusedSeeds<'a> {
    /// The caller's array for each node type. A homogeneous graph has one entry.
    pub inputs: SmallVec<[Option<&'a Tensor>; 1]>,
    /// Global IDs, flattened and ordered by node type. For a homogeneous graph they are not yet
    /// validated against `id_bound`, so that a GPU can validate them without a synchronization.
    pub ids: IndexArray,
    /// `Some` if the request has `seed_times`, or is disjoint.
    pub trees: Option<SeedTrees>,
    /// Whether each seed gets its own local ID, in a sample without trees.
    pub keeps_repeats: bool,
    pub id_bound: IdBound<'static>,
}

/// The disjoint subgraphs of a sample. The arrays are on the worker's device.
pub struct SeedTrees {
    /// The tree of each seed.
    pub tree_ids: IndexArray,
    /// The time cutoff of each tree, or 0 for each without `seed_times`.
    pub times: IndexArray,
    pub max_seeds_per_tree: usize,
}

impl<'a> FusedSeeds<'a> {
    pub fn new(context: &SamplingContext, request: &SamplingRequest<'a>) -> Result<Self> {
        let name = request.seeds_name;
        let lengths = request.seeds.iter_values().map(|seeds| seeds.len());
        check_item_count(name, lengths.fold(0, usize::saturating_add))?;
        let (inputs, ids): (SmallVec<_>, _) = match context.graph.get_schema() {
            None => {
                let seeds = *request.seeds.get_single(name)?;
                ([Some(seeds)].into(), transfer::to_index_array(context.executor, name, seeds)?)
            }
            Some(schema) => {
                let by_type = schema.index_by_node_type(name, &request.seeds)?;
                let inputs: SmallVec<_> = by_type.into_iter().map(Option::<&_>::copied).collect();
                let to_typed_ids = |(&seeds, node_type): (_, &NodeType)| {
                    Option::map(seeds, |ids| TypedIds {
                        name: format!("{name}[{:?}]", node_type.name),
                        ids,
                        global_range: node_type.node_range.clone(),
                    })
                };
                let typed_ids: Vec<_> =
                    inputs.iter().zip(&schema.node_types).filter_map(to_typed_ids).collect();
                let index_type = context.csc.indices.get_index_type();
                (inputs, context.concatenate_typed_ids(&typed_ids, "nodes", index_type)?)
            }
        };
        let trees = match &request.seed_times {
            Some(times) => Some(SeedTrees::new(context, &inputs, times)?),
            None if request.options.disjoint => Some(SeedTrees::without_times(context, &inputs)?),
            None => None,
        };
        let keeps_repeats = request.options.keeps_repeated_seeds && trees.is_none();
        let id_bound = IdBound::for_nodes(name, context.graph.node_count);
        Ok(Self { inputs, ids, trees, keeps_repeats, id_bound })
    }

    /// Returns the number of seeds of each node type.
    pub fn count_by_type(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().map(|seeds| seeds.map_or(0, |seeds| seeds.len()))
    }

    /// Returns the time cutoff of each tree.
    pub fn get_tree_times(&self) -> Option<&IndexArray> {
        self.trees.as_ref().map(|trees| &trees.times)
    }

    /// Returns the tree of each seed, in temporal sampling.
    pub fn get_tree_ids(&self) -> Option<&IndexArray> {
        self.trees.as_ref().map(|trees| &trees.tree_ids)
    }
}

/// Returns how many consecutive seeds share each time. Without its trailing axes of size 1, the
/// shape of `times` must be a prefix of the shape of `seeds`.
fn count_seeds_per_time(seeds: &Tensor, times: &Tensor) -> Result<usize> {
    let axis_count = times.shape.iter().rposition(|&size| size != 1).map_or(0, |axis| axis + 1);
    ensure!(
        seeds.shape.starts_with(&times.shape[..axis_count])
            && (axis_count > 0
                || times.shape.is_empty()
                || seeds.shape.first().is_none_or(|&size| size == 1)),
        ValueError,
        "seed_times has shape {}, but the seeds have {}; give a time for each seed, or for each row of them",
        ShapeDisplay(&times.shape),
        ShapeDisplay(&seeds.shape)
    );
    Ok((seeds.len() / times.len().max(1)).max(1))
}

impl SeedTrees {
    /// See `SamplingOptions::disjoint`.
    fn without_times(context: &SamplingContext, seeds_by_type: &[Option<&Tensor>]) -> Result<Self> {
        let (mut segments, mut tree_count, mut max_seeds_per_tree) = (Vec::new(), 0, 0);
        let shares_trees = seeds_by_type.iter().flatten().all(|seeds| seeds.shape.len() > 1);
        for seeds in seeds_by_type.iter().flatten() {
            let row_count = seeds.shape.first().map_or(1, |&size| size as usize);
            let repeat_count = (seeds.len() / row_count.max(1)).max(1);
            let first_tree = if shares_trees { 0 } else { tree_count };
            let sequence = ConcatSegment::from_sequence(seeds.len(), first_tree);
            segments.push(ConcatSegment { repeat_count, ..sequence });
            tree_count = tree_count.max(first_tree + row_count.min(seeds.len()));
            max_seeds_per_tree += repeat_count;
        }
        let (worker, index_type) = (context.get_worker(), context.csc.indices.get_index_type());
        let times = [ConcatSegment::from_constant(tree_count, 0)];
        Ok(Self {
            tree_ids: primitives::concatenate(worker, &segments, None, index_type)?,
            times: primitives::concatenate(worker, &times, None, IndexType::Int32)?,
            max_seeds_per_tree,
        })
    }

    /// If `seed_times` is a single array, it applies to every node type, and the types share the
    /// trees. If it is keyed by node type, each type has separate trees.
    fn new(
        context: &SamplingContext,
        seeds_by_type: &[Option<&Tensor>],
        seed_times: &ByType<&Tensor>,
    ) -> Result<Self> {
        let import_times =
            |times| context.copy_to_worker(&to_timestamps(context.executor, "seed_times", times)?);
        let times_by_type = match (context.graph.get_schema(), seed_times) {
            (Some(schema), ByType::Keyed(_)) => {
                schema.index_by_node_type("seed_times", seed_times)?
            }
            _ => vec![Some(seed_times.get_single("seed_times")?); seeds_by_type.len()],
        };
        let (mut tree_id_segments, mut time_segments) = (Vec::new(), Vec::new());
        let (mut first_tree, mut max_seeds_per_tree) = (0, 0);
        for (seeds, times) in seeds_by_type.iter().zip(times_by_type) {
            let Some(seeds) = seeds else { continue };
            let Some(times) = times else {
                fail!(ValueError, "seed_times lacks a node type that has seeds")
            };
            let repeat_count = count_seeds_per_time(seeds, times)?;
            let sequence = ConcatSegment::from_sequence(seeds.len(), first_tree);
            tree_id_segments.push(ConcatSegment { repeat_count, ..sequence });
            max_seeds_per_tree += repeat_count;
            if let ByType::Keyed(_) = seed_times {
                time_segments.push(ConcatSegment::from_ids(import_times(times)?, 0));
                first_tree += times.len();
            }
        }
        let worker = context.get_worker();
        let times = match seed_times {
            ByType::Single(times) => import_times(times)?,
            ByType::Keyed(_) => {
                primitives::concatenate(worker, &time_segments, None, IndexType::Int64)?
            }
        };
        check_item_count("trees", times.len())?;
        let index_type = context.csc.indices.get_index_type();
        let tree_ids = primitives::concatenate(worker, &tree_id_segments, None, index_type)?;
        Ok(Self { tree_ids, times, max_seeds_per_tree })
    }
}
