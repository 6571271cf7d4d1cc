//! Assigns the nodes of a graph to ranks, in blocks of consecutive IDs.
//!
//! The owner of a node stores its in-edges as one *local row*. Local rows are in node order.

use super::channel::Channel;
use super::routing::Routing;
use crate::base::Result;
use crate::execution::Executor;
use crate::memory::ScratchArray;
use crate::parallel::Chunks;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Many blocks balance the requests as well as the memory, and this many still fit a CPU cache.
const MAX_BLOCKS_PER_RANK: usize = 512;
const NODES_PER_TASK: usize = 1 << 16;

pub struct NodePartition {
    /// A block has `1 << block_bits` nodes. Only the last may have fewer.
    block_bits: u32,
    /// By block.
    owners: ScratchArray<u16>,
    /// By block, the local row of its first node.
    first_rows: ScratchArray<u32>,
    /// By rank.
    pub row_counts: Vec<usize>,
}

impl NodePartition {
    fn new(
        node_count: usize,
        block_bits: u32,
        owners: ScratchArray<u16>,
        world_size: usize,
    ) -> Result<Self> {
        let (mut first_rows, mut row_counts) =
            (ScratchArray::new(owners.len())?, vec![0; world_size]);
        for (block, (first_row, &owner)) in first_rows.iter_mut().zip(&*owners).enumerate() {
            let row_count = &mut row_counts[usize::from(owner)];
            *first_row = *row_count as u32;
            *row_count += (node_count - (block << block_bits)).min(1 << block_bits);
        }
        Ok(Self { block_bits, owners, first_rows, row_counts })
    }

    /// `node_ranks` has a valid rank for each node.
    pub fn from_node_ranks(node_ranks: &IndexArray, world_size: usize) -> Result<Self> {
        let mut owners = ScratchArray::new(node_ranks.len())?;
        owners
            .iter_mut()
            .enumerate()
            .for_each(|(node, owner)| *owner = node_ranks.get_value(node) as u16);
        Self::new(node_ranks.len(), 0, owners, world_size)
    }

    /// Balances the ranks' counts of nodes plus edges: each block, from the largest down, goes to the
    /// rank that has the fewest. Every rank calls it with the valid `destinations` of its edges.
    pub fn balance_edges(
        channel: &Channel,
        destinations: &IndexArray,
        node_count: usize,
    ) -> Result<Self> {
        let world_size = channel.position.world_size;
        let block_bits =
            node_count.div_ceil(MAX_BLOCKS_PER_RANK * world_size).next_power_of_two().ilog2();
        let block_count = node_count.div_ceil(1 << block_bits);
        let mut edge_counts = vec![0_i64; block_count];
        with_ids!(destinations.as_slice(), |nodes| {
            nodes.iter().for_each(|node| edge_counts[node.to_usize() >> block_bits] += 1)
        });
        let mut sizes = vec![1 << block_bits; block_count];
        for counts in channel.gather_all(IndexArray::from_slice(&edge_counts)?)? {
            sizes.iter_mut().zip(counts.as_typed::<i64>()).for_each(|(size, count)| *size += count);
        }
        let mut blocks: Vec<_> = (0..block_count).collect();
        blocks.sort_by_key(|&block| Reverse(sizes[block]));
        let mut loads: BinaryHeap<_> = (0..world_size).map(|rank| Reverse((0, rank))).collect();
        let mut owners = ScratchArray::new(block_count)?;
        for block in blocks {
            let Reverse((load, rank)) = &mut *loads.peek_mut().expect("there is a rank");
            (owners[block], *load) = (*rank as u16, *load + sizes[block]);
        }
        Self::new(node_count, block_bits, owners, world_size)
    }

    pub fn count_bytes(&self) -> usize {
        size_of_val(&*self.owners) + size_of_val(&*self.first_rows)
    }

    /// Groups the valid `nodes` by owner.
    pub fn route_nodes(&self, nodes: &IndexArray) -> Result<Routing> {
        let owners = &*self.owners;
        Routing::new(nodes, self.row_counts.len(), |node| owners[node >> self.block_bits].into())
    }

    /// Returns the local row of each of the valid `nodes` on its owner.
    pub fn find_rows(&self, nodes: &IndexArray) -> Result<IndexArray> {
        let index_type =
            IndexType::for_max_value(self.row_counts.iter().copied().fold(0, usize::max));
        let mut rows = IndexArrayMut::new(&Executor::for_cpu(), index_type, nodes.len())?;
        let (first_rows, block_bits) = (&*self.first_rows, self.block_bits);
        with_ids!(rows.as_slice_mut(), |rows| with_ids!(nodes.as_slice(), |nodes| {
            Chunks::new(nodes.len(), NODES_PER_TASK).for_each_mut(rows, |range, rows| {
                for (row, node) in
                    rows.iter_mut().zip(nodes[range].iter().map(|node| node.to_usize()))
                {
                    let offset = node & ((1 << block_bits) - 1);
                    *row =
                        IndexElement::from_usize(first_rows[node >> block_bits] as usize + offset);
                }
            })
        }));
        Ok(rows.freeze())
    }

    /// Returns the index of the block of the local `row` among those of its owner.
    #[inline]
    pub fn get_local_block(&self, row: usize) -> usize {
        row >> self.block_bits
    }

    /// Returns, for each local block, what converts a position in this rank's CSC to the position in
    /// the whole graph's. Every rank calls it with its local `indptr`.
    pub fn compute_position_shifts(
        &self,
        channel: &Channel,
        indptr: &IndexArray,
    ) -> Result<ScratchArray<i64>> {
        let (rank, row_count) = (channel.position.rank, indptr.len() - 1);
        let block_count = row_count.div_ceil(1 << self.block_bits);
        let mut offsets =
            IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, block_count + 1)?;
        for (block, offset) in offsets.as_typed_mut().iter_mut().enumerate() {
            *offset = indptr.get_value(row_count.min(block << self.block_bits));
        }
        let offsets_by_rank = channel.gather_all(offsets.freeze())?;
        let (mut shifts, mut global_start) = (ScratchArray::new(block_count)?, 0);
        for (&owner, &first_row) in self.owners.iter().zip(&*self.first_rows) {
            let (offsets, block) =
                (&offsets_by_rank[usize::from(owner)], self.get_local_block(first_row as usize));
            if usize::from(owner) == rank {
                shifts[block] = global_start - offsets.get_value(block);
            }
            global_start += offsets.get_value(block + 1) - offsets.get_value(block);
        }
        Ok(shifts)
    }
}
