//! Dispatches the requests that a rank receives for its rows.

use super::hop_request::serve_hop_request;
use crate::base::Result;
use crate::graph::{Graph, LocalShard, OwnerRequest, RequestKind};
use crate::sampling::exclusion::RequesterExclusions;
use crate::sampling::negatives::serve_edge_tests;
use crate::sharding::Channel;
use std::sync::Arc;

/// Returns the whole graph that `local` is a part of. It serves the other ranks' requests during
/// the sessions of `channel`.
pub fn connect_shard(local: Arc<LocalShard>, mut channel: Channel) -> Result<Graph> {
    let mut exclusions_by_rank: Vec<_> =
        (0..channel.position.world_size).map(|_| RequesterExclusions::NONE).collect();
    let served = local.clone();
    channel.set_server(Box::new(move |rank, message| {
        let (request, exclusions) =
            (&OwnerRequest::parse_message(&served, message)?, &mut exclusions_by_rank[rank]);
        match request.kind {
            RequestKind::SampleRows => serve_hop_request(&served, request, &exclusions.excluded),
            RequestKind::SetExclusions => exclusions.serve_request(&served.rows, request),
            RequestKind::TestEdges => serve_edge_tests(&served.rows, request),
            RequestKind::FlagPairTimes => served.rows.serve_pair_times(request),
        }
    }));
    Graph::from_shard(local, channel)
}
