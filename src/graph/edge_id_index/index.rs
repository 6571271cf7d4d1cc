//! `EdgeIdIndex`: builds the hash chains on either back end, and searches them.

use super::params::{DeviceEdgeIdIndex, HashChains, get_bucket};
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor, StreamScope};
use crate::graph::csc::Csc;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use std::iter;

/// What is known about the values of a graph's edge IDs.
#[derive(Clone, Copy)]
pub enum EdgeIdRange {
    /// They are a permutation of `0..edge_count`.
    Contiguous,
    Arbitrary,
}

pub struct EdgeIdIndex {
    edge_count: usize,
    /// `None` if each edge's ID is its position.
    chains: Option<HashChains>,
}

impl EdgeIdIndex {
    /// `csc` is on the executor's device.
    pub(in crate::graph) fn new(
        executor: &Executor,
        csc: &Csc,
        id_range: EdgeIdRange,
    ) -> Result<Self> {
        let edge_count = csc.count_edges();
        let Some(edge_ids) = csc.edge_ids.clone().filter(|_| edge_count > 0) else {
            return Ok(Self { edge_count, chains: None });
        };
        let allocate_links =
            || IndexArrayMut::new(executor, IndexType::for_max_value(edge_count), edge_count);
        let heads = allocate_links()?;
        let next = match id_range {
            EdgeIdRange::Contiguous => None,
            EdgeIdRange::Arbitrary => Some(allocate_links()?),
        };
        let chains = match executor.get_backend() {
            Backend::Cpu => cpu::build_chains(edge_ids, heads, next),
            Backend::Cuda(stream) => cuda::build_chains(stream, edge_ids, heads, next)?,
        };
        Ok(Self { edge_count, chains: Some(chains) })
    }

    /// Yields the position of each edge whose ID is `id`. The index must be on the host.
    pub fn find_positions(&self, id: i64) -> impl Iterator<Item = i64> {
        let chains = self.chains.as_ref();
        let read_link = |links: &IndexArray, index: usize| {
            Some(links.get_value(index) - 1).filter(|&position| position >= 0)
        };
        let first_position = match chains {
            Some(chains) => read_link(&chains.heads, get_bucket(id, self.edge_count)),
            None => Some(id).filter(|&id| (id as usize) < self.edge_count),
        };
        iter::successors(first_position, move |&position| {
            read_link(chains?.next.as_ref()?, position as usize)
        })
        .filter(move |&position| {
            chains.is_none_or(|chains| chains.edge_ids.get_value(position as usize) == id)
        })
    }

    /// Retains the arrays on `stream`.
    pub fn to_kernel_arg(&self, stream: &StreamScope) -> Result<DeviceEdgeIdIndex> {
        DeviceEdgeIdIndex::new(stream, self.chains.as_ref(), self.edge_count)
    }
}
