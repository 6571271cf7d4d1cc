//! Requests about nodes, which go to the ranks that own their rows.

use crate::base::{Result, ensure, fail};
use crate::execution::Executor;
use crate::graph::storage::{LocalShard, Shard};
use crate::memory::ScratchArray;
use crate::primitives::IdBound;
use crate::sharding::{Message, Routing, pack_integers};
use crate::tensor::IndexArray;

/// Each kind's client and server are in one file, which defines its arrays.
#[derive(Clone, Copy)]
pub enum RequestKind {
    SampleRows,
    SetExclusions,
    TestEdges,
    FlagPairTimes,
}

/// The part of a request that one owner receives.
pub struct OwnerRequest<'a> {
    pub kind: RequestKind,
    /// The local rows of the nodes, validated.
    pub rows: &'a IndexArray,
    /// The nodes' entries of each column, followed by the shared arrays.
    pub arrays: &'a [IndexArray],
}

pub struct OwnerResponses {
    pub routing: Routing,
    /// By rank.
    pub messages: Vec<Message>,
}

impl Shard {
    /// Sends the owner of each of the valid `nodes` that node's entry of each of `columns`. Every
    /// rank also receives all of `shared`. A session of `channel` must be running.
    pub fn call_owners(
        &self,
        kind: RequestKind,
        nodes: &IndexArray,
        columns: &[&IndexArray],
        shared: &[IndexArray],
    ) -> Result<OwnerResponses> {
        let partition = &self.local.partition;
        let (routing, rows) = (partition.route_nodes(nodes)?, partition.find_rows(nodes)?);
        let mut requests =
            vec![vec![pack_integers([kind as usize])?]; self.channel.position.world_size];
        for column in [&rows].into_iter().chain(columns.iter().copied()) {
            requests
                .iter_mut()
                .zip(routing.split_values(column)?)
                .for_each(|(request, part)| request.push(part));
        }
        requests.iter_mut().for_each(|request| request.extend_from_slice(shared));
        Ok(OwnerResponses { routing, messages: self.channel.send_requests(requests)? })
    }
}

impl<'a> OwnerRequest<'a> {
    pub fn parse_message(local: &LocalShard, message: &'a [IndexArray]) -> Result<Self> {
        use RequestKind::*;
        let [kind, rows, arrays @ ..] = message else {
            fail!(
                RuntimeError,
                "another rank is in a different operation; all must make the same calls"
            )
        };
        let kind =
            [SampleRows, SetExclusions, TestEdges, FlagPairTimes][kind.get_value(0) as usize];
        IdBound::for_rows("a request's rows", local.rows.csc.count_nodes())
            .validate_ids(&Executor::for_cpu(), rows)?;
        Ok(Self { kind, rows, arrays })
    }

    /// Returns `arrays`, which must number `N`.
    pub fn get_arrays<const N: usize>(&self) -> Result<&'a [IndexArray; N]> {
        let count = self.arrays.len();
        ensure!(
            count == N,
            RuntimeError,
            "a request has {count} arrays, not {N}; the ranks may run different versions of graphfeed"
        );
        Ok(self.arrays.first_chunk().expect("the count is checked"))
    }
}

impl OwnerResponses {
    /// Returns a value for each node, from responses that are one array with a value for each row.
    pub fn collect_flags(&self) -> Result<ScratchArray<u8>> {
        let mut flags = ScratchArray::new(self.routing.count_entries())?;
        for (rank, message) in self.messages.iter().enumerate() {
            let indices = self.routing.get_indices(rank);
            for entry in 0..indices.len() {
                flags[indices.get_value(entry) as usize] = message[0].get_value(entry) as u8;
            }
        }
        Ok(flags)
    }
}
