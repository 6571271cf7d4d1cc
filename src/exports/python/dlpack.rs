//! Zero-copy tensor exchange with Python frameworks: DLPack capsules and DLPack's C exchange API.

use super::ffi::{RawObject, call_python};
use super::object::{Gil, OwnedObject, PyError, PyObject, PyResult};
use crate::base::{Device, RawDevice, drop_without_unwinding};
use crate::tensor::{ManagedDlpack, ManagedTensor, ManagedTensorVersioned, Tensor};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

/// A DLPack structure that is passed in a capsule.
pub trait DlpackCapsule: ManagedDlpack {
    const CAPSULE_NAME: &CStr;
    /// The name that a consumer gives the capsule when it takes ownership of the structure.
    const CONSUMED_CAPSULE_NAME: &CStr;

    /// Consumes `object`, or returns `None` unless it is an unconsumed capsule of this type.
    fn import_capsule(object: &PyObject) -> Option<PyResult<Tensor>> {
        let managed = object.get_capsule_pointer::<Self>(Some(Self::CAPSULE_NAME))?;
        // SAFETY: by the DLPack protocol, the new name transfers ownership of the structure.
        unsafe {
            object.set_capsule_name(Self::CONSUMED_CAPSULE_NAME);
            Some(Self::import_tensor(managed).map_err(PyError::from))
        }
    }

    fn export_capsule(gil: Gil, tensor: &Tensor) -> PyResult<OwnedObject> {
        unsafe extern "C" fn release_if_unconsumed<M: DlpackCapsule>(capsule: RawObject) {
            // SAFETY: CPython passes the capsule with the GIL held. If it still has its name, it
            // owns the structure, and dropping the imported tensor calls the deleter.
            unsafe {
                let managed =
                    PyObject::from_ptr(capsule).get_capsule_pointer::<M>(Some(M::CAPSULE_NAME));
                drop_without_unwinding(managed.map(|managed| M::import_tensor(managed)));
            }
        }
        let managed = Self::export_tensor(tensor)?;
        // SAFETY: `managed` is the structure that DLPack specifies for this capsule name.
        unsafe {
            gil.create_capsule(
                managed.cast(),
                Self::CAPSULE_NAME,
                Some(release_if_unconsumed::<Self>),
            )
        }
    }
}

impl DlpackCapsule for ManagedTensorVersioned {
    const CAPSULE_NAME: &CStr = c"dltensor_versioned";
    const CONSUMED_CAPSULE_NAME: &CStr = c"used_dltensor_versioned";
}

impl DlpackCapsule for ManagedTensor {
    const CAPSULE_NAME: &CStr = c"dltensor";
    const CONSUMED_CAPSULE_NAME: &CStr = c"used_dltensor";
}

/// Consumes `object`, or returns `None` unless it is an unconsumed DLPack capsule of either type.
pub fn import_dlpack_capsule(object: &PyObject) -> Option<PyResult<Tensor>> {
    ManagedTensorVersioned::import_capsule(object).or_else(|| ManagedTensor::import_capsule(object))
}

/// A prefix of `DLPackExchangeAPI`: a framework's C functions for converting its tensors without
/// running Python code. Each returns 0, or sets an exception.
#[repr(C)]
pub struct DlpackExchangeApi {
    /// Major and minor.
    version: [u32; 2],
    _previous_api: *const c_void,
    _allocate_tensor: *const c_void,
    from_object: unsafe extern "C-unwind" fn(RawObject, *mut *mut ManagedTensorVersioned) -> c_int,
    to_object: unsafe extern "C-unwind" fn(*mut ManagedTensorVersioned, *mut RawObject) -> c_int,
    _borrow_from_object: *const c_void,
    get_current_stream: unsafe extern "C-unwind" fn(c_int, i32, *mut *mut c_void) -> c_int,
}

impl DlpackExchangeApi {
    /// Returns `None` unless `object` is a capsule with major version 1 of the API.
    pub fn from_capsule(object: &PyObject) -> Option<&'static Self> {
        let pointer = object.get_capsule_pointer::<Self>(Some(c"dlpack_exchange_api"))?;
        // SAFETY: DLPack requires the table to live as long as the process.
        Some(unsafe { &*pointer }).filter(|api| api.version[0] == 1)
    }

    /// Imports `array`. The API does not synchronize, so this returns `None` if the framework's
    /// current stream is not `stream`.
    ///
    /// # Safety
    /// `array` is an instance of the class that provided this API.
    pub unsafe fn import_tensor(
        &self,
        array: &PyObject,
        stream: *mut c_void,
    ) -> PyResult<Option<Tensor>> {
        let (mut managed, mut framework_stream) = (null_mut(), stream);
        // SAFETY: `array` has the right class, and on success this function owns `managed`.
        let tensor = unsafe {
            if call_python!((self.from_object)(array.as_ptr(), &mut managed)) != 0 {
                return Err(PyError::Raised);
            }
            ManagedDlpack::import_tensor(managed)?
        };
        if tensor.get_device() != Device::Cpu {
            let RawDevice { kind, id } = tensor.get_device().into();
            // SAFETY: the GIL is held, and the device is one that the framework reported.
            if unsafe { call_python!((self.get_current_stream)(kind, id, &mut framework_stream)) }
                != 0
            {
                return Err(PyError::Raised);
            }
        }
        Ok((framework_stream == stream).then_some(tensor))
    }

    /// Returns a tensor of the framework that shares the memory of `tensor`.
    pub fn export_tensor(&self, _gil: Gil, tensor: &Tensor) -> PyResult<OwnedObject> {
        let (managed, mut array) = (ManagedDlpack::export_tensor(tensor)?, null_mut());
        // SAFETY: the function takes ownership of `managed`, and on success stores a new reference.
        unsafe {
            match call_python!((self.to_object)(managed, &mut array)) {
                0 => OwnedObject::from_new_reference(array),
                _ => Err(PyError::Raised),
            }
        }
    }
}
