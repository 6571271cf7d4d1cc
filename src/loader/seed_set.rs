//! The nodes or links that a loader iterates over, and the sampler's seeds for a batch of them.

use super::link_policy::{LinkArguments, LinkExclusion, LinkPolicy};
use super::link_set::LinkSet;
use super::tables::ExpectedRowCount;
use crate::base::{Device, Result, fail};
use crate::execution::{Context, Executor};
use crate::features;
use crate::graph::{ByType, Graph, to_timestamps, validate_length};
use crate::primitives::{self, BoundedIds, ConcatSegment};
use crate::sampling::{self, Batch, EdgeSet, Exclusions, SamplingRequest};
use crate::tensor::{GF_BOOLEAN, IndexArray, IndexArrayMut, IndexType, Tensor};
use crate::transfer;
use std::sync::Arc;

/// All items of a loader.
pub struct SeedSet {
    /// `[nodes]` or `[sources, destinations]`, as copies in host memory.
    pub(super) endpoints: Vec<IndexArray>,
    /// The node type of each array in `endpoints`.
    pub(super) node_types: Vec<usize>,
    pub(super) seed_times: Option<IndexArray>,
    /// `None` for a node loader.
    pub link_policy: Option<LinkPolicy>,
}

/// The loader options that `SeedSet` depends on.
pub struct SeedOptions<'a> {
    pub seed_times: Option<&'a Tensor>,
    pub window: Option<i64>,
    pub labels: Option<&'a Tensor>,
}

/// The items of one batch.
pub struct SeedBatch {
    seed_set: Arc<SeedSet>,
    /// `[nodes]`, or the `[sources, destinations]` of the pairs to exclude.
    endpoints: Vec<IndexArray>,
    /// `endpoints` in both directions, if a relation stores the links in both.
    symmetric_endpoints: Option<[IndexArray; 2]>,
    seed_times: Option<IndexArray>,
    /// Each node type with its seeds. For links, a row holds one link's source, destination and
    /// negatives, or those of them that have this node type.
    seeds: Vec<(usize, Tensor)>,
}

/// The local IDs of a batch's links and negatives.
pub struct LinkLocalIds {
    pub src: Tensor,
    pub dst: Tensor,
    /// The negative destinations, of shape `(links, negatives)`.
    pub negatives: Tensor,
}

/// Returns the index and value of the only node type or relation that has a value.
fn get_only_type<'a, T>(name: &str, values: Vec<Option<&'a T>>) -> Result<(usize, &'a T)> {
    let mut present =
        values.iter().enumerate().filter_map(|(index, value)| Some((index, (*value)?)));
    match (present.next(), present.next()) {
        (Some(only), None) => Ok(only),
        _ => fail!(
            ValueError,
            "a loader's {name} must be of exactly one type; make a loader for each"
        ),
    }
}

/// Returns a range-checked copy of `ids` in host memory, as int32 if the node count allows. The
/// device of `ids` validates and converts them.
pub(super) fn copy_node_ids(
    executor: &Executor,
    graph: &Graph,
    name: &str,
    node_type: usize,
    ids: &Tensor,
) -> Result<IndexArray> {
    let bound = graph.get_node_id_bound(name, graph.get_node_range(node_type).len());
    let ids = transfer::to_index_array(executor, name, ids)?;
    let executor = &executor.with_nested_scope_on(ids.get_device())?;
    let (inputs, index_type) =
        ([BoundedIds { bound, ids, offset: 0 }], IndexType::for_max_value(graph.node_count));
    let copy = primitives::concatenate_validated(executor, &inputs, index_type)?;
    transfer::move_ids_to_device(executor, &copy, Device::Cpu)
}

/// Returns a copy of `times` in host memory. It must have `item_count` elements.
pub(super) fn copy_times(
    executor: &Executor,
    name: &str,
    times: Option<&Tensor>,
    item_count: usize,
) -> Result<Option<IndexArray>> {
    let Some(times) = times else { return Ok(None) };
    validate_length(name, times, item_count, "targets")?;
    let times = transfer::move_ids_to_device(
        executor,
        &to_timestamps(executor, name, times)?,
        Device::Cpu,
    )?;
    Ok(IndexArray::from_tensor(&transfer::copy_dense(&Executor::for_cpu(), &times)?))
}

/// Returns the indices at which the boolean `mask` is true.
fn convert_mask_to_ids(executor: &Executor, mask: &Tensor) -> Result<IndexArray> {
    let mask = transfer::move_to_device(executor, mask, Device::Cpu)?;
    let set_indices = (0..).zip(mask.as_elements::<u8>()).filter(|(_, flag)| **flag != 0);
    let mut ids =
        IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, set_indices.clone().count())?;
    ids.as_typed_mut::<i64>().iter_mut().zip(set_indices).for_each(|(id, (index, _))| *id = index);
    Ok(ids.freeze())
}

/// A row-major matrix of IDs with `column_count` columns.
#[derive(Clone, Copy)]
struct IdColumns<'a> {
    ids: &'a IndexArray,
    column_count: usize,
}

/// Concatenates matrices of `row_count` rows along the column axis.
fn concatenate_columns(row_count: usize, matrices: &[IdColumns]) -> Result<Tensor> {
    let width: usize = matrices.iter().map(|matrix| matrix.column_count).sum();
    let mut first_column = 0;
    let mut rows = IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, row_count * width)?;
    for &IdColumns { ids, column_count } in matrices {
        let elements = rows.as_typed_mut::<i64>();
        for i in 0..ids.len() {
            elements[i / column_count * width + first_column + i % column_count] = ids.get_value(i);
        }
        first_column += column_count;
    }
    Ok(rows.reshape(&[row_count as i64, width as i64]))
}

impl SeedSet {
    /// `seeds` are node IDs, or a boolean mask over the nodes.
    pub fn from_nodes(
        executor: &Executor,
        graph: &Graph,
        seeds: &ByType<&Tensor>,
        options: &SeedOptions,
    ) -> Result<Self> {
        let (node_type, &seeds) = match graph.get_schema() {
            Some(schema) => get_only_type("seeds", schema.index_by_node_type("seeds", seeds)?)?,
            None => (0, seeds.get_single("seeds")?),
        };
        transfer::validate_column("seeds", seeds)?;
        let node_count = graph.get_node_range(node_type).len();
        let ids = if seeds.dtype.code == GF_BOOLEAN {
            validate_length("seeds, a boolean mask,", seeds, node_count, "nodes")?;
            convert_mask_to_ids(executor, seeds)?
        } else {
            let ids = copy_node_ids(executor, graph, "seeds", node_type, seeds)?;
            sampling::validate_not_mask(executor, "seeds", seeds, node_count, "nodes")?;
            ids
        };
        let times = copy_times(executor, "seed_times", options.seed_times, ids.len())?;
        Ok(Self {
            endpoints: vec![ids],
            node_types: vec![node_type],
            seed_times: times,
            link_policy: None,
        })
    }

    pub fn from_links(
        context: &Context,
        executor: &Executor,
        graph: &Arc<Graph>,
        pairs: &ByType<[&Tensor; 2]>,
        options: &SeedOptions,
        arguments: &LinkArguments,
    ) -> Result<Self> {
        let (node_types, relation, &endpoints) = match graph.get_schema() {
            Some(schema) => {
                let (index, endpoints) =
                    get_only_type("pairs", schema.index_by_relation("pairs", pairs)?)?;
                let relation = &schema.relations[index];
                (vec![relation.source_type, relation.destination_type], Some(index), endpoints)
            }
            None => (vec![0, 0], None, pairs.get_single("pairs")?),
        };
        let name = match graph.get_schema().zip(relation) {
            Some((schema, index)) => format!("pairs[{:?}]", schema.relations[index].key),
            None => "pairs".to_owned(),
        };
        transfer::validate_endpoints(&name, endpoints)?;
        let endpoints = vec![
            copy_node_ids(executor, graph, &format!("{name}[0]"), node_types[0], endpoints[0])?,
            copy_node_ids(executor, graph, &format!("{name}[1]"), node_types[1], endpoints[1])?,
        ];
        let times = copy_times(executor, "seed_times", options.seed_times, endpoints[0].len())?;
        let link_times =
            copy_times(executor, "link_times", arguments.link_times, endpoints[0].len())?;
        let link_set = LinkSet {
            endpoints: &endpoints,
            node_types: &node_types,
            relation,
            seed_times: times.as_ref(),
            window: options.window,
            labels: options.labels,
        };
        let link_policy = LinkPolicy::new(context, graph, &link_set, arguments, link_times)?;
        Ok(Self { endpoints, node_types, seed_times: times, link_policy: Some(link_policy) })
    }

    pub fn len(&self) -> usize {
        self.endpoints[0].len()
    }

    /// Returns the row count that the label table must have.
    pub fn get_label_count(&self, graph: &Graph) -> ExpectedRowCount {
        match self.link_policy {
            Some(_) => ExpectedRowCount::Pairs(self.len()),
            None => ExpectedRowCount::NodeLabels {
                node_count: graph.get_node_range(self.node_types[0]).len(),
                target_count: self.len(),
            },
        }
    }

    /// Selects the items at `item_indices`, and samples their negatives.
    pub(super) fn select_batch(
        self: &Arc<Self>,
        context: &Context,
        graph: &Graph,
        item_indices: &IndexArray,
        random_seed: u64,
    ) -> Result<SeedBatch> {
        let select = |ids: &IndexArray| features::take_ids(&Executor::for_cpu(), ids, item_indices);
        let mut endpoints: Vec<_> = self.endpoints.iter().map(select).collect::<Result<_>>()?;
        let times = self.seed_times.as_ref().map(select).transpose()?;
        let Some(link_policy) = &self.link_policy else {
            let seeds = vec![(self.node_types[0], Tensor::clone(&endpoints[0]))];
            return self.create_batch(seeds, endpoints, times);
        };
        let (link_count, negative_count) = (item_indices.len(), link_policy.negative_count);
        let negatives = if negative_count == 0 {
            item_indices.slice_prefix(0)
        } else {
            let sampled = link_policy.sample_negatives(
                context,
                graph,
                item_indices,
                &endpoints[0],
                negative_count,
                random_seed,
            )?;
            let nodes = IndexArray::from_tensor(&sampled.nodes).expect("new IDs");
            transfer::move_ids_to_device(
                &Executor::for_device(context, nodes.get_device())?,
                &nodes,
                Device::Cpu,
            )?
        };
        let matrices = [(&endpoints[0], 1), (&endpoints[1], 1), (&negatives, negative_count)]
            .map(|(ids, column_count)| IdColumns { ids, column_count });
        let groups = if self.node_types[0] == self.node_types[1] {
            vec![&matrices[..]]
        } else {
            vec![&matrices[..1], &matrices[1..]]
        };
        let seeds = (self.node_types.iter().zip(groups))
            .map(|(&node_type, matrices)| {
                Ok((node_type, concatenate_columns(link_count, matrices)?))
            })
            .collect::<Result<_>>()?;
        // A negative that may be an edge is excluded like a positive, so that the presence of the
        // edge does not reveal the label.
        if link_policy.has_unfiltered_negatives && link_policy.exclusion != LinkExclusion::None {
            let columns = [vec![matrices[0]; 1 + negative_count], matrices[1..].to_vec()];
            let flatten = |matrices: &Vec<_>| {
                Ok(IndexArray::from_tensor(&concatenate_columns(link_count, matrices)?)
                    .expect("new IDs"))
            };
            endpoints = columns.iter().map(flatten).collect::<Result<_>>()?;
        }
        self.create_batch(seeds, endpoints, times)
    }

    /// The arguments are the fields of `SeedBatch` that have the same names.
    pub(super) fn create_batch(
        self: &Arc<Self>,
        seeds: Vec<(usize, Tensor)>,
        endpoints: Vec<IndexArray>,
        seed_times: Option<IndexArray>,
    ) -> Result<SeedBatch> {
        let has_symmetric_relation = self.link_policy.as_ref().is_some_and(|link_policy| {
            link_policy
                .extra_orientations
                .windows(2)
                .any(|pair| pair[0].relation == pair[1].relation)
        });
        let symmetric_endpoints = if has_symmetric_relation {
            let [sources, destinations] = [[0, 1], [1, 0]].map(|order| {
                let segments =
                    order.map(|index| ConcatSegment::from_ids(endpoints[index].clone(), 0));
                primitives::concatenate(&Executor::for_cpu(), &segments, None, IndexType::Int64)
            });
            Some([sources?, destinations?])
        } else {
            None
        };
        Ok(SeedBatch { seed_set: self.clone(), endpoints, symmetric_endpoints, seed_times, seeds })
    }
}

impl SeedBatch {
    /// Returns the batch's seed nodes, or `None` for a batch of links.
    pub fn get_seed_nodes(&self) -> Option<&IndexArray> {
        self.seed_set.link_policy.is_none().then(|| &self.endpoints[0])
    }

    /// Returns the sources and the destinations of a batch of links.
    pub fn get_endpoints(&self) -> [&Tensor; 2] {
        [&self.endpoints[0], &self.endpoints[1]]
    }

    fn list_excluded_pairs<'a>(&'a self, graph: &'a Graph) -> Option<ByType<'a, [&'a Tensor; 2]>> {
        let link_policy = self
            .seed_set
            .link_policy
            .as_ref()
            .filter(|link_policy| link_policy.exclusion != LinkExclusion::None)?;
        let [sources, destinations] = self.get_endpoints();
        let Some((schema, relation)) = graph.get_schema().zip(link_policy.relation) else {
            return Some(ByType::Single([sources, destinations]));
        };
        let get_key = |index: usize| &*schema.relations[index].key;
        let by_relation =
            link_policy.extra_orientations.chunk_by(|left, right| left.relation == right.relation);
        let extra_pairs = by_relation.map(|orientations| {
            let pairs = match (orientations, &self.symmetric_endpoints) {
                ([_, _], Some([sources, destinations])) => [&**sources, &**destinations],
                _ if orientations[0].is_reversed => [destinations, sources],
                _ => [sources, destinations],
            };
            (get_key(orientations[0].relation), pairs)
        });
        let mut pairs: Vec<_> = extra_pairs.collect();
        if link_policy.extra_orientations.iter().all(|extra| extra.relation != relation) {
            pairs.push((get_key(relation), [sources, destinations]));
        }
        Some(ByType::Keyed(pairs))
    }

    /// Returns a sampling request with these seeds and exclusions, and default options.
    pub fn to_request<'a>(
        &'a self,
        graph: &'a Arc<Graph>,
        excluded_edges: Option<ByType<'a, EdgeSet<'a>>>,
    ) -> SamplingRequest<'a> {
        let seeds = match graph.get_schema() {
            Some(schema) => ByType::Keyed(
                self.seeds
                    .iter()
                    .map(|(node_type, seeds)| (&*schema.node_types[*node_type].name, seeds))
                    .collect(),
            ),
            None => ByType::Single(&self.seeds[0].1),
        };
        let keeps_timed_relations = (self.seed_set.link_policy.as_ref())
            .is_some_and(|link_policy| link_policy.exclusion == LinkExclusion::UntimedRelations);
        SamplingRequest {
            seed_times: self.seed_times.as_deref().map(ByType::Single),
            exclude: Exclusions {
                edges: excluded_edges,
                pairs: self.list_excluded_pairs(graph),
                keeps_timed_relations,
                keeps_reverses: false,
            },
            ..SamplingRequest::new(graph, seeds)
        }
    }

    /// Returns contiguous copies of the links' local IDs in `batch`, or `None` for a batch of
    /// nodes.
    pub fn copy_link_ids(
        &self,
        executor: &Executor,
        batch: &Batch,
    ) -> Result<Option<LinkLocalIds>> {
        if self.seed_set.link_policy.is_none() {
            return Ok(None);
        }
        let [src, dst] = [0, 1].map(|endpoint| {
            batch.seed_index[self.seed_set.node_types[endpoint]]
                .as_ref()
                .expect("the node type has seeds")
        });
        // One transposed copy makes every column contiguous, which saves a GPU two launches.
        let columns = transfer::copy_dense(executor, &dst.transpose())?;
        let (column_count, link_count) = (columns.shape[0] as usize, columns.shape[1]);
        let get_column = |index: usize| columns.slice_rows(index..index + 1).reshape(&[link_count]);
        // If both endpoints have the same node type, column 0 holds the sources.
        let (src, dst_index) = match self.seeds.len() {
            1 => (get_column(0), 1),
            _ => (transfer::copy_dense(executor, src)?.reshape(&[link_count]), 0),
        };
        let negatives = columns.slice_rows(dst_index + 1..column_count);
        let negatives = match negatives.shape[0] {
            count @ (0 | 1) => negatives.reshape(&[link_count, count]),
            _ => transfer::copy_dense(executor, &negatives.transpose())?,
        };
        Ok(Some(LinkLocalIds { src, dst: get_column(dst_index), negatives }))
    }
}
