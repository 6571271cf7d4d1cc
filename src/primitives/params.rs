//! The types that both back ends of the primitives take.

use crate::tensor::{DeviceIndexArray, IndexArray};
use bytemuck::{Pod, Zeroable};
use std::borrow::Cow;

/// The values over which a maximum is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MaxOperand {
    Elements,
    /// `ids[i + 1] - ids[i]`, wrapping.
    AdjacentDifferences,
}

impl MaxOperand {
    /// Returns the number of values for an array of `len` elements.
    pub fn count_values(self, len: usize) -> usize {
        match self {
            Self::Elements => len,
            Self::AdjacentDifferences => len.saturating_sub(1),
        }
    }
}

/// The values that `search_sorted` looks up.
#[derive(Clone, Copy)]
pub enum SearchQueries<'a> {
    Values(&'a IndexArray),
    /// `0..count`.
    Sequence(usize),
}

impl<'a> SearchQueries<'a> {
    pub(super) fn len(self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Sequence(count) => count,
        }
    }

    pub(super) fn as_array(self) -> Option<&'a IndexArray> {
        match self {
            Self::Values(values) => Some(values),
            Self::Sequence(_) => None,
        }
    }
}

/// One input of a concatenation. Its element `i` is `ids[i] + offset`, or without `ids`,
/// `i / repeat_count + offset`.
#[derive(Clone)]
pub struct ConcatSegment {
    /// On the executor's device.
    pub ids: Option<IndexArray>,
    pub repeat_count: usize,
    pub len: usize,
    pub offset: i64,
    /// The exclusive upper bound on `ids`, before `offset` is added. Only the CUDA kernel checks it.
    pub limit: usize,
}

impl ConcatSegment {
    pub fn from_ids(ids: IndexArray, offset: i64) -> Self {
        Self { len: ids.len(), ids: Some(ids), repeat_count: 1, offset, limit: usize::MAX }
    }

    /// `start..start + len`.
    pub fn from_sequence(len: usize, start: usize) -> Self {
        Self { ids: None, repeat_count: 1, len, offset: start as i64, limit: usize::MAX }
    }

    /// `len` copies of `value`.
    pub fn from_constant(len: usize, value: usize) -> Self {
        Self { repeat_count: usize::MAX, ..Self::from_sequence(len, value) }
    }
}

/// The concatenation of `segments` into `output`, which has their total length.
pub struct Concatenation<'a> {
    pub segments: Cow<'a, [ConcatSegment]>,
    /// Whether each value is replaced by its entry in the launch's lookup table.
    pub uses_lookup_table: bool,
    pub output: DeviceIndexArray,
}

/// A non-empty `ConcatSegment` as a kernel argument.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DeviceConcatSegment {
    /// If absent, the IDs are 0, 1, 2 and so on, each `bound` times.
    pub ids: DeviceIndexArray,
    /// With `ids`, their exclusive upper bound; all ones disables validation.
    pub bound: usize,
    /// The total length of the launch's earlier segments.
    pub first_item: usize,
    /// Added to each ID.
    pub offset: i64,
    pub uses_lookup_table: u64,
    /// The segment's range of its output array.
    pub output: DeviceIndexArray,
}

/// The result of `sort_keys`.
pub struct SortedKeys {
    pub keys: IndexArray,
    /// The index that each key had in the input.
    pub permutation: IndexArray,
}
