//! The layout of a tensor in its buffer, and access to its elements.

use super::dtype::DType;
use super::numeric_type::NumericType;
use crate::base::{Device, Result};
use crate::execution::StreamScope;
use crate::memory::{Buffer, BufferAccess};
use bytemuck::Pod;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, mem, ptr};

/// A shape or strides: one value for each axis.
pub type Dims = SmallVec<[i64; 4]>;

/// The maximum number of axes, as in NumPy.
pub const MAX_DIMS: usize = 64;

/// The fields of a `Tensor`. Every element that they describe must be in `buffer`.
#[derive(Clone)]
pub struct TensorView {
    pub buffer: Arc<Buffer>,
    /// The address of the element at index 0 on every axis.
    pub address: usize,
    pub dtype: DType,
    pub shape: Dims,
    /// In bytes: the stride of a field of a NumPy record array need not be a multiple of its size.
    pub strides: Dims,
    pub is_writable: bool,
    pub pin_state: PinState,
}

/// What is known about the pinning of host memory without a driver query.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PinState {
    Unknown,
    /// The buffer keeps the memory pinned.
    Pinned,
    /// The user requested pinning, and the driver could not pin the memory.
    Failed,
}

impl TensorView {
    pub fn get_device(&self) -> Device {
        self.buffer.get_device()
    }

    /// Returns the number of elements on all axes.
    pub fn len(&self) -> usize {
        self.shape.iter().product::<i64>() as usize
    }

    /// Returns the total size of the elements, without gaps between them.
    pub fn get_size_bytes(&self) -> usize {
        self.len() * self.dtype.get_size_bytes()
    }

    /// Whether the tensor is C-contiguous.
    pub fn is_dense(&self) -> bool {
        let mut expected_stride = self.dtype.get_size_bytes() as i64;
        let mut axes = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1);
        self.len() == 0
            || axes
                .all(|(size, &stride)| stride == mem::replace(&mut expected_stride, stride * size))
    }

    /// Whether every element's address is a multiple of the largest power of two, up to 16, that
    /// divides the element size.
    pub fn is_aligned(&self) -> bool {
        let axes = self.shape.iter().zip(&self.strides).filter(|(size, _)| **size > 1);
        let address_bits = axes.fold(self.address, |bits, (_, &stride)| bits | stride as usize);
        address_bits.trailing_zeros() >= (self.dtype.get_size_bytes() | 16).trailing_zeros()
    }

    /// Returns the smallest address range that contains every element. Strides may be negative.
    pub fn get_address_range(&self) -> Range<usize> {
        if self.len() == 0 {
            return self.address..self.address;
        }
        let (mut min_offset, mut max_offset) = (0, 0);
        for (size, stride) in self.shape.iter().zip(&self.strides) {
            let last_offset = (size - 1) * stride;
            min_offset += last_offset.min(0);
            max_offset += last_offset.max(0);
        }
        let to_address = |offset: i64| self.address.wrapping_add_signed(offset as isize);
        to_address(min_offset)..to_address(max_offset) + self.dtype.get_size_bytes()
    }

    /// Whether the address ranges intersect. Interleaved views count as overlapping.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (range, other_range) = (self.get_address_range(), other.get_address_range());
        self.get_device() == other.get_device()
            && range.start < other_range.end
            && other_range.start < range.end
    }

    /// Returns the element type. Panics unless it is a supported floating-point type.
    pub fn get_float_type(&self) -> NumericType {
        NumericType::from_float_dtype(self.dtype).expect("the dtype was validated as a float")
    }

    fn get_host_slice<T: Pod>(&self) -> *mut [T] {
        let start = if self.len() == 0 { ptr::dangling_mut() } else { self.address as *mut T };
        assert!(self.get_device() == Device::Cpu && self.is_dense() && start.is_aligned());
        ptr::slice_from_raw_parts_mut(start, self.get_size_bytes() / size_of::<T>())
    }

    /// Reinterprets the memory as `T`. Panics unless the tensor is dense, aligned and on the host.
    pub fn as_elements<T: Pod>(&self) -> &[T] {
        // SAFETY: the buffer keeps the memory alive, and `T` is `Pod`.
        unsafe { &*self.get_host_slice() }
    }

    /// Like `as_elements`, for writing.
    ///
    /// # Safety
    /// The tensor must be writable, and nothing else may access its memory while the result lives.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn as_elements_mut<T: Pod>(&self) -> &mut [T] {
        // SAFETY: as in `as_elements`, and the caller guarantees exclusive access.
        unsafe { &mut *self.get_host_slice() }
    }

    /// Retains the buffer for kernels on `stream` that read it, and returns the tensor's address.
    pub fn retain_for_read(&self, stream: &StreamScope) -> Result<usize> {
        stream.retain_buffer(&self.buffer, BufferAccess::Read).map(|()| self.address)
    }

    /// Retains the buffer for kernels on `stream` that write it, and returns the tensor's address.
    pub fn retain_for_write(&self, stream: &StreamScope) -> Result<usize> {
        stream.retain_buffer(&self.buffer, BufferAccess::Write).map(|()| self.address)
    }
}

/// Formats a shape as a Python tuple.
pub struct ShapeDisplay<'a>(pub &'a [i64]);

impl fmt::Display for ShapeDisplay<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let sizes: Vec<_> = self.0.iter().map(i64::to_string).collect();
        write!(formatter, "({}{})", sizes.join(", "), if sizes.len() == 1 { "," } else { "" })
    }
}
