//! Zero-copy conversion between `Tensor` and DLPack's structs.

use super::dtype::DType;
use super::handle::{RawTensorParts, Tensor};
use super::view::MAX_DIMS;
use crate::base::{Device, RawDevice, Result, drop_without_unwinding, ensure, fail};
use crate::memory::{Buffer, ExternalOwner};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::slice;

/// The library must not write to this memory. The value is DLPack's.
pub const GF_READ_ONLY: u64 = 1;

/// Describes an array. It has the layout of DLPack's `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Array {
    /// May be NULL if the array is empty.
    pub data: *mut c_void,
    pub device: RawDevice,
    pub ndim: i32,
    pub dtype: DType,
    pub shape: *const i64,
    /// In elements. NULL means C-contiguous.
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
pub struct ManagedTensorVersioned {
    version: [u32; 2],
    manager_context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    array: Array,
}

/// `DLManagedTensor`, from before DLPack 1.0. It has no read-only flag.
#[repr(C)]
pub struct ManagedTensor {
    array: Array,
    manager_context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

impl Tensor {
    /// Wraps the memory that `array` describes. `owner` is dropped on failure too.
    ///
    /// # Safety
    /// `array` must describe memory that stays valid until `owner` is dropped.
    pub unsafe fn from_array<T: 'static>(
        array: &Array,
        flags: u64,
        owner: ExternalOwner<T>,
    ) -> Result<Self> {
        let Array { data, device, ndim, dtype, shape, strides, byte_offset } = *array;
        let buffer = Buffer::new(Device::try_from(device)?, Box::new(owner));
        ensure!(
            (0..=MAX_DIMS as i32).contains(&ndim),
            ValueError,
            "ndim is {ndim}; it must be 0 to {MAX_DIMS}"
        );
        ensure!(ndim == 0 || !shape.is_null(), ValueError, "shape is NULL, but ndim is {ndim}");
        let read_dims = |dims: *const i64| {
            // SAFETY: the caller guarantees that each pointer is NULL or has `ndim` elements.
            (!dims.is_null()).then(|| unsafe { slice::from_raw_parts(dims, ndim as usize) })
        };
        // An axis of size 1 may have any stride, so the product may wrap.
        let to_byte_stride = |stride: &i64| stride.wrapping_mul(dtype.get_size_bytes() as i64);
        let parts = RawTensorParts {
            address: if data.is_null() { 0 } else { data as usize + byte_offset as usize },
            dtype,
            shape: read_dims(shape).unwrap_or_default(),
            strides: read_dims(strides).map(|strides| strides.iter().map(to_byte_stride).collect()),
            is_writable: flags & GF_READ_ONLY == 0,
        };
        // SAFETY: `buffer` holds `owner`, which the caller guarantees to keep the memory valid.
        unsafe { Self::from_raw_parts(buffer, parts) }
    }

    /// Returns the tensor's descriptor, whose pointers are valid while the tensor lives.
    pub fn to_array(&self) -> Result<Array> {
        let Some(element_strides) = self.get_element_strides() else {
            fail!(ValueError, "DLPack cannot describe strides that are not whole elements");
        };
        Ok(Array {
            data: self.address as *mut c_void,
            device: self.get_device().into(),
            ndim: self.shape.len() as i32,
            dtype: self.dtype,
            shape: self.shape.as_ptr(),
            strides: element_strides.as_ptr(),
            byte_offset: 0,
        })
    }

    pub fn get_dlpack_flags(&self) -> u64 {
        if self.is_writable { 0 } else { GF_READ_ONLY }
    }
}

/// Either of DLPack's owning structs.
pub trait ManagedDlpack: Sized + 'static {
    /// Takes ownership, even on failure.
    ///
    /// # Safety
    /// `managed` must be a live struct that nothing else will delete.
    unsafe fn import_tensor(managed: *mut Self) -> Result<Tensor>;

    /// Whether the struct has a read-only flag.
    const HAS_FLAGS: bool;

    fn from_array(array: Array, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self;

    /// The consumer owns the result, and calls its deleter.
    fn export_tensor(tensor: &Tensor) -> Result<*mut Self> {
        /// `managed` is first, so the two share an address.
        #[repr(C)]
        struct ExportedTensor<M> {
            managed: M,
            _tensor: Tensor,
        }
        unsafe extern "C" fn delete_export<M>(managed: *mut M) {
            // SAFETY: `export_tensor` boxed this pointer, and the consumer deletes it once.
            drop_without_unwinding(unsafe { Box::from_raw(managed.cast::<ExportedTensor<M>>()) });
        }
        ensure!(
            tensor.is_writable || Self::HAS_FLAGS,
            ValueError,
            "tensor is read-only, which DLPack before 1.0 cannot express; export a copy, or use DLPack 1.0"
        );
        let managed =
            Self::from_array(tensor.to_array()?, tensor.get_dlpack_flags(), delete_export);
        Ok(Box::into_raw(Box::new(ExportedTensor { managed, _tensor: tensor.clone() })).cast())
    }
}

impl ManagedDlpack for ManagedTensorVersioned {
    const HAS_FLAGS: bool = true;

    unsafe fn import_tensor(managed: *mut Self) -> Result<Tensor> {
        // SAFETY: the caller guarantees `managed`. Every version starts with the same three fields.
        unsafe {
            let [major, minor] = (*managed).version;
            let owner = ExternalOwner::new(managed, (*managed).deleter);
            ensure!(
                major == 1,
                ValueError,
                "the tensor is DLPack {major}.{minor}; expected version 1"
            );
            Tensor::from_array(&{ (*managed).array }, (*managed).flags, owner)
        }
    }

    fn from_array(array: Array, flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { version: [1, 0], manager_context: null_mut(), deleter: Some(deleter), flags, array }
    }
}

impl ManagedDlpack for ManagedTensor {
    const HAS_FLAGS: bool = false;

    unsafe fn import_tensor(managed: *mut Self) -> Result<Tensor> {
        // SAFETY: the caller guarantees `managed`, whose deleter frees the memory.
        unsafe {
            Tensor::from_array(
                &{ (*managed).array },
                0,
                ExternalOwner::new(managed, (*managed).deleter),
            )
        }
    }

    fn from_array(array: Array, _flags: u64, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { array, manager_context: null_mut(), deleter: Some(deleter) }
    }
}
