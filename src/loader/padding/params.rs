//! The description of a padded copy, which both back ends take.

use crate::base::{ConstAddress, MutAddress};
use crate::tensor::Tensor;
use bytemuck::{Pod, Zeroable};
use std::ffi::c_void;

/// The value of a segment's elements after those of its input.
#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    /// The last element of the input, or 0 if the input is empty.
    LastElement,
    Constant(i64),
}

/// A part of an output array: a copy of `input`, then padding up to `capacity` elements.
pub struct Segment {
    /// Dense integers on the executor's device. `None` stands for `input_count` ones.
    pub input: Option<Tensor>,
    pub input_count: usize,
    pub capacity: usize,
    pub fill: Fill,
}

impl Segment {
    pub fn new(input: &Tensor, capacity: usize, fill: Fill) -> Self {
        let input_count = input.len();
        assert!(input_count <= capacity && input.is_dense() && input.is_aligned());
        let fill =
            if input_count == 0 && fill == Fill::LastElement { Fill::Constant(0) } else { fill };
        Self { input: Some(input.clone()), input_count, capacity, fill }
    }

    /// `true_count` ones, then zeros.
    pub fn from_mask(true_count: usize, capacity: usize) -> Self {
        assert!(true_count <= capacity);
        Self { input: None, input_count: true_count, capacity, fill: Fill::Constant(0) }
    }
}

/// A segment with the dense 1-D array of `segment.capacity` elements that receives it.
pub struct SegmentCopy {
    pub segment: Segment,
    pub output: Tensor,
}

/// A non-empty `SegmentCopy` as a kernel argument.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DevicePaddedSegment {
    /// Null for a mask, whose `input_count` leading elements are 1.
    pub input: ConstAddress<c_void>,
    pub input_count: usize,
    pub output: MutAddress<c_void>,
    pub capacity: usize,
    /// 1, 2, 4 or 8.
    pub element_bytes: usize,
    pub fill_value: i64,
    /// If nonzero, the padding is the input's last element instead of `fill_value`.
    pub repeats_last: u64,
    /// The index of the first thread block that writes this segment.
    pub first_tile: usize,
}
