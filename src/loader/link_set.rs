//! A link loader's links, and queries about how the graph stores them.

use crate::base::{Device, Result, ensure, fail};
use crate::execution::{Context, Executor};
use crate::features::take_ids;
use crate::filter::Filter;
use crate::graph::{EdgeAttributes, Graph, PairOrientation, TimedPairs};
use crate::memory::ScratchArray;
use crate::parallel::Chunks;
use crate::primitives::{self, ConcatSegment, SEARCH_BATCH_SIZE};
use crate::sampling::{self, EdgeSearch};
use crate::tensor::{
    IndexArray, IndexArrayMut, IndexElement, IndexType, NumericType, Tensor, with_ids,
};
use crate::transfer;

/// The count of links, and their share, from which earlier reverse edges are taken to be copies.
const MIN_MIRRORED_COUNT: usize = 32;
const MAX_MIRRORED_SHARE: f64 = 0.9;
/// The share of links from which earlier edges in a reversed copy are taken to be those links.
const MAX_MISALIGNED_SHARE: f64 = 0.01;
/// A set of fewer links takes at most a few megabytes.
const MIN_REDUCED_SET_SIZE: usize = 1 << 16;
const SEARCH_BATCHES_PER_TASK: usize = 64;

/// The links of a loader. `endpoints` and `seed_times` are in host memory.
pub struct LinkSet<'a> {
    /// The sources and the destinations, as IDs within their node types.
    pub endpoints: &'a [IndexArray],
    pub node_types: &'a [usize],
    /// `None` for a homogeneous graph.
    pub relation: Option<usize>,
    pub seed_times: Option<&'a IndexArray>,
    pub window: Option<i64>,
    pub labels: Option<&'a Tensor>,
}

fn has_host_edges(graph: &Graph) -> bool {
    graph.get_device() == Device::Cpu && graph.shard.is_none()
}

impl LinkSet<'_> {
    /// Returns the sources and destinations as IDs of the whole graph, across node types.
    /// `endpoints` must be on the device of `executor`.
    fn convert_to_graph_ids(&self, executor: &Executor, graph: &Graph) -> Result<[IndexArray; 2]> {
        let [sources, destinations] = [0, 1].map(|endpoint| {
            let first_id = graph.get_node_range(self.node_types[endpoint]).start as i64;
            let segments = [ConcatSegment::from_ids(self.endpoints[endpoint].clone(), first_id)];
            primitives::concatenate(executor, &segments, None, IndexType::Int64)
        });
        Ok([sources?, destinations?])
    }

    /// Returns the source and the destination of `link` as IDs of the whole graph.
    fn get_graph_ids(&self, graph: &Graph, link: usize) -> [usize; 2] {
        [0, 1].map(|endpoint| {
            let first_id = graph.get_node_range(self.node_types[endpoint]).start;
            first_id + self.endpoints[endpoint].get_value(link) as usize
        })
    }

    /// Returns whether each link is an edge whose time is exactly its cutoff, which hides that
    /// edge. It is false unless the graph's edges are in this host's memory.
    pub fn has_edges_at_cutoffs(&self, graph: &Graph) -> bool {
        let EdgeAttributes { times, segments, .. } = &graph.edge_attributes;
        let times = times.as_ref().filter(|_| has_host_edges(graph));
        let Some((times, cutoffs)) = times.zip(self.seed_times) else { return false };
        with_ids!(times.as_slice(), |times| {
            (0..cutoffs.len()).all(|link| {
                let [source, destination] = self.get_graph_ids(graph, link);
                let (offsets, group) = match segments.as_ref().zip(self.relation) {
                    Some((segments, relation)) => {
                        (&segments.edge_offsets, segments.find_segment(destination, relation))
                    }
                    None => (&graph.csc.indptr, destination),
                };
                let [start, end] =
                    [group, group + 1].map(|index| offsets.get_value(index) as usize);
                let cutoff = cutoffs.get_value(link);
                (start + times[start..end].partition_point(|time| time.to_i64() < cutoff)..end)
                    .take_while(|&position| times[position].to_i64() == cutoff)
                    .any(|position| graph.csc.indices.get_value(position) as usize == source)
            })
        })
    }

    /// Returns the indices of the links that are not edges of their relation.
    fn list_absent_links(&self, graph: &Graph) -> Result<IndexArray> {
        let (cpu, link_count) = (&Executor::for_cpu(), self.endpoints[0].len());
        let (search, groups) =
            (EdgeSearch::new(cpu, graph)?, Chunks::new(link_count, SEARCH_BATCH_SIZE));
        let mut absent_masks = ScratchArray::<u64>::new(groups.count_chunks())?;
        let tasks = Chunks::new(absent_masks.len(), SEARCH_BATCHES_PER_TASK);
        tasks.for_each_mut(&mut absent_masks, |task_groups, masks| {
            for (mask, links) in
                masks.iter_mut().zip(task_groups.map(|group| groups.get_range(group)))
            {
                let pairs: Vec<_> = links.map(|link| self.get_graph_ids(graph, link)).collect();
                let edge_mask = search.test_edges(&pairs, self.relation.unwrap_or(0), 0);
                *mask = !edge_mask & (u64::MAX >> (SEARCH_BATCH_SIZE - pairs.len()));
            }
        });
        let absent_count = absent_masks.iter().map(|mask| mask.count_ones() as usize).sum();
        let absent_links = absent_masks.iter().enumerate().flat_map(|(group, &mask)| {
            primitives::iter_set_bits(mask).map(move |lane| group * SEARCH_BATCH_SIZE + lane)
        });
        let mut links = IndexArrayMut::new(cpu, IndexType::Int64, absent_count)?;
        let slots = links.as_typed_mut::<i64>().iter_mut();
        slots.zip(absent_links).for_each(|(slot, link)| *slot = link as i64);
        Ok(links.freeze())
    }

    /// Returns a set of pairs that strict negative sampling must reject in addition to the edges.
    /// A large set omits the links that are edges, which in training are usually all of them.
    pub fn build_positive_set(&self, context: &Context, graph: &Graph) -> Result<Filter> {
        let (cpu, mut endpoints) = (&Executor::for_cpu(), self.endpoints.to_vec());
        if endpoints[0].len() >= MIN_REDUCED_SET_SIZE && has_host_edges(graph) {
            let links = self.list_absent_links(graph)?;
            endpoints =
                endpoints.iter().map(|ids| take_ids(cpu, ids, &links)).collect::<Result<_>>()?;
        }
        let device = graph.get_device();
        let executor = &Executor::for_device(context, device)?;
        let move_ids = |ids| transfer::move_ids_to_device(executor, ids, device);
        let endpoints = &endpoints.iter().map(move_ids).collect::<Result<Vec<_>>>()?;
        let [sources, destinations] =
            LinkSet { endpoints, ..*self }.convert_to_graph_ids(executor, graph)?;
        sampling::build_pair_set(executor, &sources, &destinations)
    }

    /// Returns the distinct orientations of the relations that the keys name. Each relation must
    /// connect the links' node types: in reverse for `reversed_keys`, and in order otherwise.
    pub fn resolve_orientations(
        &self,
        graph: &Graph,
        reversed_keys: &[&str],
        parallel_keys: &[&str],
    ) -> Result<Vec<PairOrientation>> {
        let mut orientations = Vec::new();
        for (argument, keys, is_reversed) in
            [("other_reverses", reversed_keys, true), ("parallel_relations", parallel_keys, false)]
        {
            for key in keys {
                let Some(schema) = graph.get_schema() else {
                    fail!(ValueError, "{argument} is given, but the graph has no types")
                };
                let relation = schema.find_relation(argument, key)?;
                let candidate = &schema.relations[relation];
                let mut node_types = [candidate.source_type, candidate.destination_type];
                node_types.rotate_left(is_reversed.into());
                ensure!(
                    Some(relation) != self.relation && node_types == self.node_types,
                    ValueError,
                    "{argument} names {key:?}, which cannot hold the pairs in that direction"
                );
                orientations.push(PairOrientation { relation, is_reversed });
            }
        }
        orientations.sort_unstable();
        orientations.dedup();
        Ok(orientations)
    }

    /// Returns the share of links whose destination's node time is at or after their seed time, so
    /// that its out-edges are never sampled. `None` without both kinds of times.
    pub fn compute_future_destination_share(
        &self,
        context: &Context,
        graph: &Graph,
    ) -> Result<Option<f64>> {
        let Some((node_times, cutoffs)) = graph.metadata.node_times.as_ref().zip(self.seed_times)
        else {
            return Ok(None);
        };
        let executor = Executor::for_device(context, node_times.get_device())?;
        let node_times = transfer::move_ids_to_device(&executor, node_times, Device::Cpu)?;
        let first_id = graph.get_node_range(self.node_types[1]).start;
        let is_future = |&link: &usize| {
            let destination = first_id + self.endpoints[1].get_value(link) as usize;
            node_times.get_value(destination) >= cutoffs.get_value(link)
        };
        let future_count = (0..cutoffs.len()).filter(is_future).count();
        Ok(Some(future_count as f64 / cutoffs.len().max(1) as f64))
    }

    /// Returns every relation and direction in which the graph may store a link.
    pub fn list_orientations(
        &self,
        graph: &Graph,
        extra_orientations: &[PairOrientation],
    ) -> Vec<PairOrientation> {
        let reversed = |relation| PairOrientation { relation, is_reversed: true };
        let Some((schema, relation)) = graph.get_schema().zip(self.relation) else {
            return vec![PairOrientation { relation: 0, is_reversed: false }, reversed(0)];
        };
        let may_be_reverse = |&index: &usize| {
            let candidate = &schema.relations[index];
            !schema.declares_reverses
                && [candidate.destination_type, candidate.source_type] == self.node_types
        };
        let undeclared = (0..schema.relations.len()).filter(may_be_reverse);
        let mut orientations = schema.list_pair_orientations(relation);
        orientations.extend(undeclared.map(reversed));
        orientations.extend(extra_orientations);
        orientations
    }

    /// Whether `orientation` is another relation that holds the reverses of the links' relation:
    /// the declared one, or one with as many edges.
    fn is_reversed_copy(&self, graph: &Graph, orientation: &PairOrientation) -> bool {
        let Some((schema, relation)) = graph.get_schema().zip(self.relation) else { return false };
        let [target, other] =
            [relation, orientation.relation].map(|index| &schema.relations[index]);
        orientation.is_reversed
            && orientation.relation != relation
            && (target.reverse == Some(orientation.relation)
                || target.edge_range.len() == other.edge_range.len())
    }

    /// Returns the labels as float64, if there is one per link, all are 0 or 1, and at least one is
    /// 1.
    fn read_binary_labels(&self, context: &Context) -> Option<Tensor> {
        let labels = self.labels.filter(|labels| labels.len() == self.endpoints[0].len())?;
        let executor = Executor::for_device(context, labels.get_device()).ok()?;
        let labels = transfer::move_to_device(&executor, labels, Device::Cpu).ok()?;
        let labels =
            transfer::to_floats(&Executor::for_cpu(), "labels", &labels, NumericType::Float64)
                .ok()?;
        let values = labels.as_elements::<f64>();
        let is_binary = values.iter().all(|&label| label == 0.0 || label == 1.0);
        (is_binary && values.contains(&1.0)).then_some(labels)
    }

    /// Returns a test of a link's index, which is false if that link has the binary label 0.
    pub fn create_positive_test(&self, context: &Context) -> impl Fn(usize) -> bool {
        let labels = self.read_binary_labels(context);
        move |link| labels.as_ref().is_none_or(|labels| labels.as_elements::<f64>()[link] != 0.0)
    }

    /// Returns the first link whose own edge may precede its time cutoff, and so be visible to
    /// sampling.
    ///
    /// An edge at or after the cutoff is assumed to be the link's own, and earlier edges to be its
    /// history. Without such an edge, an earlier one is indistinguishable from the link itself. A
    /// pair whose binary label is 0 has no edge of its own.
    ///
    /// If nearly every pair's first edge is preceded by a reverse edge, those are not history
    /// either: they are the links' reverse copies, with earlier timestamps. In a relation that is
    /// known to be a copy, a few such edges suffice.
    pub fn find_visible_link(
        &self,
        context: &Context,
        graph: &Graph,
        cutoffs: &IndexArray,
        timed_orientations: &[PairOrientation],
    ) -> Result<Option<usize>> {
        let [sources, destinations] = self.convert_to_graph_ids(&Executor::for_cpu(), graph)?;
        let pairs =
            TimedPairs { sources, destinations, cutoffs: cutoffs.clone(), window: self.window };
        let executor = Executor::for_device(context, graph.get_device())?;
        let flag_pairs = |is_selected: &dyn Fn(&PairOrientation) -> bool| {
            let orientations = timed_orientations.iter().copied().filter(is_selected);
            graph.flag_pair_times(&executor, &pairs, orientations)
        };
        let is_copy = |orientation: &PairOrientation| self.is_reversed_copy(graph, orientation);
        let forward = flag_pairs(&|orientation| !orientation.is_reversed)?;
        let backward = flag_pairs(&|orientation| orientation.is_reversed)?;
        let is_positive = self.create_positive_test(context);
        let is_visible = |link: usize| {
            // The reverse direction decides only for a pair that has no forward edge.
            let deciding = [forward[link], backward[link]]
                .into_iter()
                .find(|flags| flags.has_visible_edge | flags.has_later_edge != 0);
            deciding.is_some_and(|flags| flags.has_later_edge == 0)
        };
        let positives = (0..cutoffs.len()).filter(|&link| is_positive(link));
        let first_events = positives.clone().filter(|&link| {
            forward[link].has_later_edge != 0 && forward[link].has_visible_edge == 0
        });
        let mut mirrored =
            first_events.clone().filter(|&link| backward[link].has_visible_edge != 0);
        let mirrored_count = mirrored.clone().count();
        let first_event_count = if mirrored_count > 0 { first_events.count() as f64 } else { 0.0 };
        if mirrored_count >= MIN_MIRRORED_COUNT
            && mirrored_count as f64 > MAX_MIRRORED_SHARE * first_event_count
        {
            return Ok(mirrored.next());
        }
        if mirrored_count > 0 && timed_orientations.iter().any(is_copy) {
            let copies = flag_pairs(&is_copy)?;
            let mut misaligned = mirrored.filter(|&link| copies[link].has_visible_edge != 0);
            if misaligned.clone().count() as f64 > MAX_MISALIGNED_SHARE * first_event_count {
                return Ok(misaligned.next());
            }
        }
        Ok(positives.clone().find(|&link| is_visible(link)))
    }
}
