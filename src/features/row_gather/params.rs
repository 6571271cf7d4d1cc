//! The parameters of a gather.

use crate::base::{MutAddress, VolatileAddress};
use crate::tensor::{DeviceIndexArray, IndexArray};
use std::ffi::c_char;

/// The locality that an index is known to have.
#[derive(Clone, Copy, PartialEq)]
pub enum AccessPattern {
    Random,
    /// Consecutive indices are often close together, as the CSC positions of sampled edges are.
    Clustered,
    /// Random rows, in ascending order.
    Ascending,
}

/// The table rows that a gather reads, and the output rows that it writes.
#[derive(Clone, Copy)]
pub struct RowSelection<'a> {
    pub index: &'a IndexArray,
    /// The output row for each element of `index`; `None` means the element's position. Only a GPU
    /// supports `Some`, and the array is then in GPU memory.
    pub output_rows: Option<&'a IndexArray>,
    pub access_pattern: AccessPattern,
}

impl<'a> RowSelection<'a> {
    /// Selects the rows at a random `index`, for consecutive output rows.
    pub fn from_index(index: &'a IndexArray) -> Self {
        Self { index, output_rows: None, access_pattern: AccessPattern::Random }
    }
}

/// The pinned memory through which the hybrid gather kernel and the CPU threads communicate.
///
/// Each thread block has a ring of `ring_slot_count` slots. A slot holds one chunk's indices in
/// `offered_indices`, and its rows in `staged_rows`.
#[repr(C)]
pub struct HybridGatherParams {
    /// The address of a `u32` state for each chunk.
    pub chunk_states: VolatileAddress<u32>,
    /// Written by the kernel.
    pub offered_indices: DeviceIndexArray,
    /// The address of the rows that the CPU threads write.
    pub staged_rows: MutAddress<c_char>,
    pub rows_per_chunk: usize,
    pub ring_slot_count: usize,
}
