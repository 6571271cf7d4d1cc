//! Merges the rows that the owners sampled into the order that one process would give them.

use super::hop_request::HopResponse;
use crate::base::Result;
use crate::execution::Executor;
use crate::memory::{ScratchArray, ensure_available_memory};
use crate::parallel::{Chunks, DisjointSlice};
use crate::sampling::limits::check_item_count;
use crate::sharding::Routing;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

const ROWS_PER_TASK: usize = 4096;
/// A row of up to this many edges is copied with a fixed length, which avoids mispredictions.
const FIXED_COPY_LENGTH: usize = 16;

/// Where the edges of a row are. A hop has fewer than 2^32 edges and nodes.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct RowLocation {
    /// The index of the row's node in the request.
    node: u32,
    owner: u32,
    /// In the owner's response.
    first_edge: u32,
    edge_count: u32,
}

pub struct MergedRows {
    /// It may be longer than `row_count`.
    rows: ScratchArray<RowLocation>,
    pub row_count: usize,
    /// The first edge of each row, and then the edge count.
    offsets: ScratchArray<usize>,
    /// See `HopRecord::relation_offsets`.
    pub relation_offsets: Vec<usize>,
}

fn locate_row(indptr: &[impl IndexElement], row: usize, owner: usize, node: usize) -> RowLocation {
    let (start, end) = (indptr[row].to_usize(), indptr[row + 1].to_usize());
    RowLocation {
        node: node as u32,
        owner: owner as u32,
        first_edge: start as u32,
        edge_count: (end - start) as u32,
    }
}

#[inline(always)]
fn copy_values<Output: IndexElement>(input: &[impl IndexElement], output: &mut [Output]) {
    for (output, value) in output.iter_mut().zip(input) {
        *output = Output::from_usize(value.to_usize());
    }
}

impl MergedRows {
    fn new(
        rows: ScratchArray<RowLocation>,
        row_count: usize,
        relation_offsets: Vec<usize>,
    ) -> Result<Self> {
        let (mut offsets, mut edge_count) = (ScratchArray::new(row_count + 1)?, 0);
        for (offset, row) in offsets.iter_mut().zip(&rows[..row_count]) {
            *offset = edge_count;
            edge_count += row.edge_count as usize;
        }
        offsets[row_count] = edge_count;
        check_item_count("edges in a hop", edge_count)?;
        Ok(Self { rows, row_count, offsets, relation_offsets })
    }

    /// Returns `empty_row_count` rows without edges, and then a row for each node of the request.
    pub fn for_homogeneous(
        routing: &Routing,
        responses: &[HopResponse],
        empty_row_count: usize,
    ) -> Result<Self> {
        let row_count = empty_row_count + routing.count_entries();
        let mut rows = ScratchArray::new(row_count)?;
        let (empty_rows, requested_rows) = rows.split_at_mut(empty_row_count);
        empty_rows.fill(RowLocation::zeroed());
        for (owner, response) in responses.iter().enumerate() {
            with_ids!(response.indptr.as_slice(), |indptr| {
                for (row, &node) in routing.get_indices(owner).as_typed::<i32>().iter().enumerate()
                {
                    requested_rows[node as usize] = locate_row(indptr, row, owner, node as usize);
                }
            });
        }
        Self::new(rows, row_count, Vec::new())
    }

    /// Returns the rows that have edges, by relation and then by node.
    pub fn for_relations(
        routing: &Routing,
        responses: &[HopResponse],
        relation_count: usize,
    ) -> Result<Self> {
        let capacity = responses.iter().map(|response| response.node_indices.len()).sum();
        check_item_count("rows in a hop, over all relations", capacity)?;
        let (mut rows, mut row_count, mut relation_offsets) =
            (ScratchArray::new(capacity)?, 0, vec![0]);
        // The stable sort merges the owners' ascending runs, with a temporary buffer.
        ensure_available_memory(size_of_val::<[RowLocation]>(&rows))?;
        let nodes_by_owner: Vec<_> =
            (0..responses.len()).map(|owner| routing.get_indices(owner)).collect();
        for relation in 0..relation_count {
            for (owner, (response, nodes)) in responses.iter().zip(&nodes_by_owner).enumerate() {
                let (nodes, node_indices) =
                    (nodes.as_typed::<i32>(), response.node_indices.as_typed::<i32>());
                let [start, end] = [relation, relation + 1]
                    .map(|index| response.relation_offsets.get_value(index) as usize);
                with_ids!(response.indptr.as_slice(), |indptr| {
                    for (row, &index) in (start..).zip(&node_indices[start..end]) {
                        rows[row_count] =
                            locate_row(indptr, row, owner, nodes[index as usize] as usize);
                        row_count += usize::from(rows[row_count].edge_count > 0);
                    }
                });
            }
            rows[relation_offsets[relation]..row_count].sort_by_key(|row| row.node);
            relation_offsets.push(row_count);
        }
        Self::new(rows, row_count, relation_offsets)
    }

    pub fn count_edges(&self) -> usize {
        self.offsets[self.row_count]
    }

    pub fn build_indptr(&self, index_type: IndexType) -> Result<IndexArray> {
        let mut indptr = IndexArrayMut::new(&Executor::for_cpu(), index_type, self.offsets.len())?;
        with_ids!(indptr.as_slice_mut(), |indptr| {
            for (output, &offset) in indptr.iter_mut().zip(&*self.offsets) {
                *output = IndexElement::from_usize(offset);
            }
        });
        Ok(indptr.freeze())
    }

    /// Returns each row's entry of `node_values`, which are int32.
    pub fn take_row_values(&self, node_values: &IndexArray) -> Result<IndexArray> {
        let mut output =
            IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int32, self.row_count)?;
        let node_values = node_values.as_typed::<i32>();
        output
            .as_typed_mut()
            .iter_mut()
            .zip(&*self.rows)
            .for_each(|(output, row)| *output = node_values[row.node as usize]);
        Ok(output.freeze())
    }

    /// Returns, for each edge, the entry of `node_values` for its row.
    pub fn repeat_node_values(&self, node_values: &IndexArray) -> Result<IndexArray> {
        let mut output = IndexArrayMut::new(
            &Executor::for_cpu(),
            node_values.get_index_type(),
            self.count_edges(),
        )?;
        with_ids!(node_values.as_slice(), |node_values| {
            self.fill_edges(output.as_typed_mut(), |row, edges| {
                edges[..row.edge_count as usize].fill_with(|| node_values[row.node as usize]);
            })
        });
        Ok(output.freeze())
    }

    /// Merges one per-edge array of each owner. Those have the same type.
    pub fn merge_edge_values<'a>(
        &self,
        parts: impl Iterator<Item = &'a IndexArray> + Clone,
        index_type: IndexType,
    ) -> Result<IndexArray> {
        let mut output = IndexArrayMut::new(&Executor::for_cpu(), index_type, self.count_edges())?;
        let part_type = parts.clone().next().expect("there is a rank").get_index_type();
        with_ids!(output.as_slice_mut(), |output| match part_type {
            IndexType::Int32 => self.copy_rows::<i32, _>(parts, output),
            IndexType::Int64 => self.copy_rows::<i64, _>(parts, output),
        });
        Ok(output.freeze())
    }

    fn copy_rows<'a, Input: IndexElement, Output: IndexElement>(
        &self,
        parts: impl Iterator<Item = &'a IndexArray>,
        output: &mut [Output],
    ) {
        let parts: Vec<&[Input]> = parts.map(IndexArray::as_typed).collect();
        self.fill_edges(output, |row, output| {
            let (input, length) =
                (&parts[row.owner as usize][row.first_edge as usize..], row.edge_count as usize);
            if length <= FIXED_COPY_LENGTH && input.len().min(output.len()) >= FIXED_COPY_LENGTH {
                copy_values(&input[..FIXED_COPY_LENGTH], &mut output[..FIXED_COPY_LENGTH])
            } else {
                copy_values(&input[..length], &mut output[..length])
            }
        })
    }

    /// Calls `fill_row` with a slice of `output` that starts at the row's first edge. Later rows
    /// overwrite what it writes past the row's end.
    fn fill_edges<T: Send>(
        &self,
        output: &mut [T],
        fill_row: impl Fn(&RowLocation, &mut [T]) + Sync,
    ) {
        let (output, rows, offsets) = (DisjointSlice::new(output), &*self.rows, &*self.offsets);
        Chunks::new(self.row_count, ROWS_PER_TASK).for_each(|Range { start, end }| {
            // SAFETY: the tasks' rows do not overlap, and neither do their edges.
            let output = unsafe { output.get_range_mut(offsets[start]..offsets[end]) };
            for (row, offset) in rows[start..end].iter().zip(&offsets[start..]) {
                fill_row(row, &mut output[offset - offsets[start]..]);
            }
        });
    }
}
