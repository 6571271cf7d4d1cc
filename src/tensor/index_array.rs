//! Arrays of IDs or offsets in the form that inner loops and kernels take.

use super::handle::Tensor;
use super::index_type::{IndexElement, IndexType};
use super::numeric_type::NumericType;
use crate::base::{Device, MutAddress, Result};
use crate::execution::{Executor, StreamScope};
use bytemuck::{Pod, Zeroable};
use std::ffi::c_void;
use std::ops::{Deref, Range};
use std::slice;

/// A 1-D, dense, aligned tensor of int32 or int64.
#[derive(Clone)]
pub struct IndexArray(Tensor);

/// A new `IndexArray` that is being filled, and whose buffer is not shared yet.
pub struct IndexArrayMut(IndexArray);

/// The elements of a host array, as a slice of their type. `with_ids!` dispatches on it.
pub enum IndexSlice<Slice32, Slice64> {
    Int32(Slice32),
    Int64(Slice64),
}

/// `with_ids!(index_slice, |name| body)` evaluates `body` with `name` bound to the typed slice.
/// `body` is compiled once for each index type.
macro_rules! with_ids {
    ($slice:expr, |$name:pat_param| $body:expr) => {
        match $slice {
            $crate::tensor::IndexSlice::Int32($name) => $body,
            $crate::tensor::IndexSlice::Int64($name) => $body,
        }
    };
}
pub(crate) use with_ids;

/// An int32 or int64 array as a kernel argument. Its length is passed separately.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DeviceIndexArray {
    /// 0 for an optional array that is absent.
    address: MutAddress<c_void>,
    is_int64: u64,
}

impl DeviceIndexArray {
    pub const NULL: Self = Self { address: 0, is_int64: 0 };

    pub fn new(address: usize, index_type: IndexType) -> Self {
        Self { address, is_int64: (index_type == IndexType::Int64).into() }
    }

    /// Returns the array without its first `count` elements.
    pub fn skip_elements(self, count: usize) -> Self {
        Self { address: self.address + ((count * size_of::<i32>()) << self.is_int64), ..self }
    }
}

impl IndexArray {
    /// Returns a flattened view, or `None` unless `tensor` is dense, aligned, and int32 or int64.
    pub fn from_tensor(tensor: &Tensor) -> Option<Self> {
        IndexType::from_dtype(tensor.dtype)?;
        let is_viewable = tensor.is_dense() && tensor.is_aligned();
        is_viewable.then(|| Self(tensor.reshape(&[tensor.len() as i64])))
    }

    /// Copies `values` to a new host array.
    pub fn from_slice<T: IndexElement>(values: &[T]) -> Result<Self> {
        let index_type = if size_of::<T>() == 8 { IndexType::Int64 } else { IndexType::Int32 };
        let mut array = IndexArrayMut::new(&Executor::for_cpu(), index_type, values.len())?;
        array.as_typed_mut().copy_from_slice(values);
        Ok(array.freeze())
    }

    /// Returns a view of the bits as float32 or float64.
    pub fn reinterpret_as_floats(&self) -> Tensor {
        let float_type =
            if self.dtype.bits == 64 { NumericType::Float64 } else { NumericType::Float32 };
        self.reinterpret_dtype(float_type.to_dtype())
    }

    pub fn into_tensor(self) -> Tensor {
        self.0
    }

    pub fn get_index_type(&self) -> IndexType {
        if self.dtype.bits == 64 { IndexType::Int64 } else { IndexType::Int32 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.shape[0] as usize
    }

    /// Returns a view of the elements in `range`.
    pub fn slice_range(&self, range: Range<usize>) -> Self {
        Self(self.0.slice_rows(range))
    }

    /// Returns a view of the first `len` elements.
    pub fn slice_prefix(&self, len: usize) -> Self {
        Self(self.reshape(&[len as i64]))
    }

    #[inline]
    fn get_host_pointer<T>(&self) -> *mut T {
        assert!(self.get_device() == Device::Cpu && size_of::<T>() == self.dtype.get_size_bytes());
        if self.address == 0 { std::ptr::dangling_mut() } else { self.address as *mut T }
    }

    /// Panics unless the array is on the host and its elements have type `T`.
    #[inline]
    pub fn as_typed<T: IndexElement>(&self) -> &[T] {
        // SAFETY: this is dense, aligned host memory of type `T`, which the tensor keeps alive.
        unsafe { slice::from_raw_parts(self.get_host_pointer(), self.len()) }
    }

    /// Panics unless the array is on the host.
    #[inline]
    pub fn as_slice(&self) -> IndexSlice<&[i32], &[i64]> {
        match self.get_index_type() {
            IndexType::Int32 => IndexSlice::Int32(self.as_typed()),
            IndexType::Int64 => IndexSlice::Int64(self.as_typed()),
        }
    }

    /// Panics unless the array is on the host.
    #[inline(always)]
    pub fn get_value(&self, index: usize) -> i64 {
        with_ids!(self.as_slice(), |values| values[index].to_i64())
    }

    /// Retains the array for kernels on `stream` that read it. It must be on that GPU, or pinned.
    pub fn to_kernel_input(&self, stream: &StreamScope) -> Result<DeviceIndexArray> {
        Ok(DeviceIndexArray::new(self.retain_for_read(stream)?, self.get_index_type()))
    }

    /// Like `to_kernel_input`, with `DeviceIndexArray::NULL` for `None`.
    pub fn to_optional_kernel_input(
        array: Option<&Self>,
        stream: &StreamScope,
    ) -> Result<DeviceIndexArray> {
        array.map_or(Ok(DeviceIndexArray::NULL), |array| array.to_kernel_input(stream))
    }
}

impl Deref for IndexArray {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

impl IndexArrayMut {
    /// Allocates `len` elements with unspecified values, on the executor's device.
    pub fn new(executor: &Executor, index_type: IndexType, len: usize) -> Result<Self> {
        Ok(Self(IndexArray(Tensor::empty(executor, index_type.to_dtype(), &[len as i64])?)))
    }

    /// Panics unless the array is on the host and its elements have type `T`.
    pub fn as_typed_mut<T: IndexElement>(&mut self) -> &mut [T] {
        // SAFETY: as in `as_typed`, and no other tensor accesses the buffer yet.
        unsafe { slice::from_raw_parts_mut(self.get_host_pointer(), self.len()) }
    }

    /// Panics unless the array is on the host.
    pub fn as_slice_mut(&mut self) -> IndexSlice<&mut [i32], &mut [i64]> {
        match self.get_index_type() {
            IndexType::Int32 => IndexSlice::Int32(self.as_typed_mut()),
            IndexType::Int64 => IndexSlice::Int64(self.as_typed_mut()),
        }
    }

    /// For kernels of the executor that allocated the array, whose scope already retains it.
    pub fn to_kernel_output(&self) -> DeviceIndexArray {
        DeviceIndexArray::new(self.address, self.get_index_type())
    }

    /// Ends mutable access, so that the array can be shared.
    pub fn freeze(self) -> IndexArray {
        self.0
    }
}

impl Deref for IndexArrayMut {
    type Target = IndexArray;

    fn deref(&self) -> &IndexArray {
        &self.0
    }
}
