//! `Tensor`: its constructors, and the views that share its buffer.

use super::dtype::{DType, GF_UNSIGNED};
use super::view::{Dims, MAX_DIMS, PinState, ShapeDisplay, TensorView};
use crate::base::{Device, Result, ensure, fail};
use crate::execution::{Backend, Executor, StreamScope};
use crate::memory::{Buffer, BufferAccess, MemoryPool};
use once_cell::sync::OnceCell;
use std::ops::{Deref, Range};
use std::sync::Arc;

/// A reference-counted handle to an immutable `TensorView`. Cloning it copies no elements.
#[derive(Clone)]
pub struct Tensor(Arc<TensorInner>);

struct TensorInner {
    view: TensorView,
    /// Stored so that a DLPack descriptor can point to them for as long as the tensor lives.
    element_strides: OnceCell<Dims>,
}

/// The description of existing memory that `Tensor::from_raw_parts` takes.
pub struct RawTensorParts<'a> {
    pub address: usize,
    pub dtype: DType,
    pub shape: &'a [i64],
    /// In bytes. `None` means C-contiguous.
    pub strides: Option<Dims>,
    pub is_writable: bool,
}

impl Deref for Tensor {
    type Target = TensorView;

    fn deref(&self) -> &TensorView {
        &self.0.view
    }
}

impl From<TensorView> for Tensor {
    fn from(view: TensorView) -> Self {
        Self(Arc::new(TensorInner { view, element_strides: OnceCell::new() }))
    }
}

/// The byte strides and the size of a C-contiguous array.
struct DenseLayout {
    strides: Dims,
    size_bytes: usize,
}

impl DenseLayout {
    /// Returns `None` if the size overflows.
    fn new(dtype: DType, shape: &[i64]) -> Option<Self> {
        let mut strides = Dims::from_slice(shape);
        let mut next_stride = dtype.get_size_bytes() as i64;
        for (stride, &size) in strides.iter_mut().zip(shape).rev() {
            *stride = next_stride;
            next_stride = next_stride.checked_mul(size.max(1))?;
        }
        let size_bytes = if shape.contains(&0) { 0 } else { next_stride as usize };
        Some(Self { strides, size_bytes })
    }
}

impl Tensor {
    /// Allocates a dense tensor with unspecified contents, on the executor's device.
    pub fn empty(executor: &Executor, dtype: DType, shape: &[i64]) -> Result<Self> {
        ensure!(shape.len() <= MAX_DIMS, ValueError, "the result has over {MAX_DIMS} dimensions");
        let Some(DenseLayout { strides, size_bytes }) = DenseLayout::new(dtype, shape) else {
            fail!(MemoryError, "a {dtype} array of shape {} is too large", ShapeDisplay(shape));
        };
        let (buffer, address) = executor.allocate(size_bytes)?;
        Ok(Self::from(TensorView {
            buffer,
            address,
            dtype,
            shape: shape.into(),
            strides,
            is_writable: true,
            pin_state: PinState::Unknown,
        }))
    }

    /// Like `empty`, filled with zeros.
    pub fn zeros(executor: &Executor, dtype: DType, shape: &[i64]) -> Result<Self> {
        let tensor = Self::empty(executor, dtype, shape)?;
        // SAFETY: the tensor is new and dense, and on a GPU the executor's scope retains it.
        unsafe {
            match executor.get_backend() {
                Backend::Cpu => tensor.as_elements_mut::<u8>().fill(0),
                Backend::Cuda(stream) => {
                    stream.fill_zeros(tensor.address, tensor.get_size_bytes())?
                }
            }
        }
        Ok(tensor)
    }

    /// Allocates a `uint8` tensor in pinned host memory, for copies on `stream`. Its memory is freed
    /// only after the call's GPU work has completed.
    pub fn allocate_staging(stream: &StreamScope, size_bytes: usize) -> Result<Self> {
        let block = MemoryPool::Pinned(stream.get_gpu()).allocate(size_bytes, 0)?;
        let parts = RawTensorParts {
            address: block.get_address(),
            dtype: DType::scalar(GF_UNSIGNED, 8),
            shape: &[size_bytes as i64],
            strides: None,
            is_writable: true,
        };
        let buffer = Buffer::new(Device::Cpu, Box::new(block));
        stream.retain_buffer(&buffer, BufferAccess::Write)?;
        // SAFETY: `buffer` owns the block, which has at least `size_bytes`.
        unsafe { Self::from_raw_parts(buffer, parts) }
    }

    /// Wraps existing memory without copying it.
    ///
    /// # Safety
    /// Every element that `parts` describes must stay valid while `buffer` lives.
    pub unsafe fn from_raw_parts(buffer: Arc<Buffer>, parts: RawTensorParts) -> Result<Self> {
        let RawTensorParts { address, dtype, shape, strides, is_writable } = parts;
        dtype.validate()?;
        let has_negative_size = shape.iter().any(|&size| size < 0);
        let Some(dense_layout) = DenseLayout::new(dtype, shape).filter(|_| !has_negative_size)
        else {
            fail!(ValueError, "{} is not a possible shape", ShapeDisplay(shape));
        };
        ensure!(
            address != 0 || dense_layout.size_bytes == 0,
            ValueError,
            "data is NULL, but the array is not empty"
        );
        Ok(Self::from(TensorView {
            buffer,
            address,
            dtype,
            shape: shape.into(),
            strides: strides.unwrap_or(dense_layout.strides),
            is_writable,
            pin_state: PinState::Unknown,
        }))
    }

    /// Returns the strides in elements, valid while any clone of the tensor lives. Returns `None`
    /// if a stride is not a multiple of the element size.
    pub(super) fn get_element_strides(&self) -> Option<&[i64]> {
        let element_bytes = self.dtype.get_size_bytes() as i64;
        if *self.strides == [element_bytes] {
            return Some(&[1]);
        }
        let divide_strides = || self.strides.iter().map(|stride| stride / element_bytes).collect();
        let is_divisible = self.strides.iter().all(|stride| stride % element_bytes == 0);
        is_divisible.then(|| &self.0.element_strides.get_or_init(divide_strides)[..])
    }

    /// Views the leading elements of a dense tensor in `shape`, which may have fewer elements.
    pub fn reshape(&self, shape: &[i64]) -> Self {
        if *self.shape == *shape {
            return self.clone();
        }
        let DenseLayout { strides, size_bytes } =
            DenseLayout::new(self.dtype, shape).expect("the shape is no larger than the tensor");
        assert!(self.is_dense() && size_bytes <= self.get_size_bytes());
        TensorView { shape: shape.into(), strides, ..TensorView::clone(self) }.into()
    }

    /// Returns `self[rows]`, a slice of the first axis.
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.shape[0] as usize);
        let mut view = TensorView::clone(self);
        let offset = rows.start as isize * view.strides[0] as isize;
        view.address = view.address.wrapping_add_signed(offset);
        view.shape[0] = rows.len() as i64;
        view.into()
    }

    /// Returns a view with the axes in reverse order.
    pub fn transpose(&self) -> Self {
        let mut view = TensorView::clone(self);
        view.shape.reverse();
        view.strides.reverse();
        view.into()
    }

    /// `dtype` must have the size of this tensor's.
    pub fn reinterpret_dtype(&self, dtype: DType) -> Self {
        assert!(dtype.get_size_bytes() == self.dtype.get_size_bytes());
        TensorView { dtype, ..TensorView::clone(self) }.into()
    }

    pub fn to_read_only(&self) -> Self {
        TensorView { is_writable: false, ..TensorView::clone(self) }.into()
    }
}
