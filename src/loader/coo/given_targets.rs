//! Samples targets that each call gives, with the options of a loader that was created for others.

use super::batch::{BatchKey, CooBatch, CooLoader};
use crate::base::{Result, ensure, fail};
use crate::execution::{Context, Executor};
use crate::loader::link_policy::{LinkExclusion, LinkPolicy};
use crate::loader::link_set::LinkSet;
use crate::loader::make_internal_context;
use crate::loader::seed_set::{SeedSet, copy_node_ids, copy_times};
use crate::primitives;
use crate::tensor::{IndexArray, IndexType, Tensor};
use crate::transfer;
use std::sync::Arc;

/// Links in host memory, with the times that their loader's links have.
pub struct GivenLinks<'a> {
    pub endpoints: [&'a Tensor; 2],
    pub seed_times: Option<&'a Tensor>,
    pub link_times: Option<&'a Tensor>,
    /// Whether the loader chose its exclusion by testing its links against the edges' times.
    pub has_inferred_exclusion: bool,
}

impl CooLoader {
    /// Returns the batch of `nodes`, which are in host memory. `epoch` selects the random numbers.
    pub fn sample_nodes(
        &self,
        context: &Context,
        epoch: u64,
        nodes: &Tensor,
        seed_times: Option<&Tensor>,
    ) -> Result<CooBatch> {
        let (source, cpu) = (&*self.loader.source, &Executor::for_cpu());
        let SeedSet { node_types, link_policy, .. } = &*source.seed_set;
        ensure!(link_policy.is_none(), ValueError, "seeds are nodes, but the loader's are links");
        transfer::validate_column("seeds", nodes)?;
        let nodes = copy_node_ids(cpu, &source.sampling.graph, "seeds", node_types[0], nodes)?;
        let seed_set = SeedSet {
            seed_times: self.copy_seed_times(seed_times, nodes.len())?,
            endpoints: vec![nodes],
            node_types: node_types.clone(),
            link_policy: None,
        };
        self.load_all_items(context, epoch, seed_set)
    }

    /// Returns the batch of `links`, or `None` unless a quick test shows that the loader's
    /// `LinkPolicy` keeps their labels hidden too. The caller must then create a loader for them.
    pub fn sample_links(
        &self,
        context: &Context,
        epoch: u64,
        links: &GivenLinks,
    ) -> Result<Option<CooBatch>> {
        let (source, cpu) = (&*self.loader.source, &Executor::for_cpu());
        let (graph, node_types) = (&*source.sampling.graph, &source.seed_set.node_types);
        let Some(policy) = &source.seed_set.link_policy else {
            fail!(ValueError, "pairs are links, but the loader's seeds are nodes")
        };
        transfer::validate_endpoints("pairs", links.endpoints)?;
        let endpoints = vec![
            copy_node_ids(cpu, graph, "pairs[0]", node_types[0], links.endpoints[0])?,
            copy_node_ids(cpu, graph, "pairs[1]", node_types[1], links.endpoints[1])?,
        ];
        let seed_times = self.copy_seed_times(links.seed_times, endpoints[0].len())?;
        let link_set = LinkSet {
            endpoints: &endpoints,
            node_types,
            relation: policy.relation,
            seed_times: seed_times.as_ref(),
            window: source.sampling.options.window,
            labels: None,
        };
        let relies_on_times =
            links.has_inferred_exclusion && policy.exclusion != LinkExclusion::AllRelations;
        let needs_past_destinations =
            policy.negative_count > 0 && policy.exclusion != LinkExclusion::None;
        let graph_context = &make_internal_context(context, graph.get_device());
        if (relies_on_times && !link_set.has_edges_at_cutoffs(graph))
            || (needs_past_destinations
                && link_set.compute_future_destination_share(graph_context, graph)? > Some(0.0))
        {
            return Ok(None);
        }
        let link_times = match policy.link_times {
            Some(_) => copy_times(cpu, "link_times", links.link_times, endpoints[0].len())?
                .or(seed_times.clone()),
            None => None,
        };
        let positives =
            policy.positives.as_ref().map(|_| link_set.build_positive_set(graph_context, graph));
        let link_policy = Some(LinkPolicy {
            positives: positives.transpose()?,
            link_times,
            extra_orientations: policy.extra_orientations.clone(),
            warnings: Vec::new(),
            negative_weights: policy.negative_weights.clone(),
            ..*policy
        });
        let seed_set =
            SeedSet { endpoints, node_types: node_types.clone(), seed_times, link_policy };
        self.load_all_items(context, epoch, seed_set).map(Some)
    }

    fn copy_seed_times(&self, times: Option<&Tensor>, count: usize) -> Result<Option<IndexArray>> {
        ensure!(
            times.is_some() == self.loader.source.seed_set.seed_times.is_some(),
            ValueError,
            "seed_times must be given if and only if the loader has them"
        );
        copy_times(&Executor::for_cpu(), "seed_times", times, count)
    }

    fn load_all_items(&self, context: &Context, epoch: u64, items: SeedSet) -> Result<CooBatch> {
        let indices =
            primitives::create_sequence(&Executor::for_cpu(), items.len(), IndexType::Int64)?;
        self.load_batch(context, BatchKey { epoch, batch_index: 0 }, &Arc::new(items), indices)
    }
}
