//! Zero-copy conversion between tensors and NumPy arrays.
//!
//! NumPy's DLPack support rejects read-only arrays in some versions, and strides that are not a
//! multiple of the item size in all. This file uses the array interface and the C API instead,
//! which are the same in NumPy 1 and 2.

use super::capsule::create_value_capsule;
use super::ffi::{RawObject, call_python};
use super::object::{Gil, OwnedObject, PyObject, PyResult};
use crate::base::Device;
use crate::memory::Buffer;
use crate::registry::{Value, borrow_slice};
use crate::tensor::{
    DType, GF_BOOLEAN, GF_COMPLEX, GF_FLOATING, GF_OPAQUE, GF_SIGNED, GF_UNSIGNED, RawTensorParts,
    Tensor,
};
use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, null_mut};
use std::{iter, mem};

const NPY_ARRAY_OWNDATA: c_int = 0x4;
const NPY_ARRAY_NOTSWAPPED: c_int = 0x200;
const NPY_ARRAY_WRITEABLE: c_int = 0x400;
const NPY_VOID: c_int = 20;

/// The indices of `PyArray_Type`, `PyArray_New` and `PyArray_SetBaseObject` in `_ARRAY_API`.
const API_TABLE_INDICES: [usize; 3] = [2, 93, 282];

/// A dtype that both NumPy and DLPack have.
struct SharedDtype {
    /// NumPy's `dtype.kind`.
    kind: u8,
    /// NumPy's `dtype.num`.
    type_number: c_int,
    dlpack_code: u8,
    item_bytes: c_int,
}

impl SharedDtype {
    const fn new(kind: u8, type_number: c_int, dlpack_code: u8, item_bytes: c_int) -> Self {
        Self { kind, type_number, dlpack_code, item_bytes }
    }
}

/// The most common dtypes come first, because lookups are linear.
const SHARED_DTYPES: [SharedDtype; 14] = [
    SharedDtype::new(b'i', 7, GF_SIGNED, 8),
    SharedDtype::new(b'i', 5, GF_SIGNED, 4),
    SharedDtype::new(b'f', 11, GF_FLOATING, 4),
    SharedDtype::new(b'f', 23, GF_FLOATING, 2),
    SharedDtype::new(b'f', 12, GF_FLOATING, 8),
    SharedDtype::new(b'i', 1, GF_SIGNED, 1),
    SharedDtype::new(b'i', 3, GF_SIGNED, 2),
    SharedDtype::new(b'u', 2, GF_UNSIGNED, 1),
    SharedDtype::new(b'u', 4, GF_UNSIGNED, 2),
    SharedDtype::new(b'u', 6, GF_UNSIGNED, 4),
    SharedDtype::new(b'u', 8, GF_UNSIGNED, 8),
    SharedDtype::new(b'b', 0, GF_BOOLEAN, 1),
    SharedDtype::new(b'c', 14, GF_COMPLEX, 8),
    SharedDtype::new(b'c', 15, GF_COMPLEX, 16),
];

/// How `import_array` treats a dtype that DLPack lacks.
#[derive(Clone, Copy, PartialEq)]
pub enum UnknownDtype {
    Reject,
    /// Each element becomes opaque bytes. The package has checked that it holds no Python object.
    ImportAsBytes,
}

/// NumPy's `PyArrayInterface`.
#[repr(C)]
struct ArrayInterface {
    _version: c_int,
    ndim: c_int,
    kind: u8,
    item_bytes: c_int,
    flags: c_int,
    shape: *const i64,
    /// In bytes.
    strides: *const i64,
    data: *mut c_void,
}

/// `PyObject_HEAD`: the reference count and the type.
type ObjectHeader = [UnsafeCell<usize>; 2];

/// The first fields of `PyArray_Descr`.
#[repr(C)]
struct DtypeFields {
    _header: ObjectHeader,
    _scalar_class: RawObject,
    kind: u8,
}

/// The first fields of `PyArrayObject`.
#[repr(C)]
pub struct ArrayFields {
    _header: ObjectHeader,
    data: *mut c_void,
    ndim: c_int,
    shape: *const usize,
    _strides: *const isize,
    base: RawObject,
    dtype: *const DtypeFields,
    flags: c_int,
}

impl ArrayFields {
    /// # Safety
    /// `array` is an instance of `ndarray`, and no Python code runs while the result is in use.
    pub unsafe fn from_object(array: &PyObject) -> &Self {
        // SAFETY: guaranteed by the caller.
        unsafe { &*array.as_ptr().cast() }
    }

    pub fn get_address(&self) -> usize {
        self.data as usize
    }

    pub fn has_object_dtype(&self) -> bool {
        // SAFETY: an array keeps its dtype alive.
        unsafe { (*self.dtype).kind == b'O' }
    }

    /// Iterates over the base, and over the objects whose references the array owns as its items.
    pub fn iter_referents(&self) -> impl Iterator<Item = &PyObject> {
        let owns_items = self.has_object_dtype() && self.flags & NPY_ARRAY_OWNDATA != 0;
        // SAFETY: `shape` has `ndim` extents. An array that owns its memory has no gaps in it, and
        // each item is a live object or NULL.
        unsafe {
            let extents = (0..self.ndim as usize).map(|axis| *self.shape.add(axis));
            let item_count = if owns_items { extents.product() } else { 0 };
            let items = (0..item_count).map(|index| *self.data.cast::<RawObject>().add(index));
            let referents = iter::once(self.base).chain(items).filter(|item| !item.is_null());
            referents.map(|referent| PyObject::from_ptr(referent))
        }
    }
}

/// `PyArray_New`.
type NewArrayFn = unsafe extern "C-unwind" fn(
    class: RawObject,
    ndim: c_int,
    shape: *const i64,
    type_number: c_int,
    strides: *const i64,
    address: usize,
    item_bytes: c_int,
    flags: c_int,
    parent: RawObject,
) -> RawObject;
/// `PyArray_SetBaseObject`, which steals the reference to `base`.
type SetBaseObjectFn = unsafe extern "C-unwind" fn(array: RawObject, base: RawObject) -> c_int;

/// The parts of NumPy's C API that the bridge uses.
pub struct NumpyApi {
    array_class: &'static PyObject,
    /// The string `"__array_struct__"`.
    array_struct_attribute: &'static PyObject,
    create_array: NewArrayFn,
    set_base_object: SetBaseObjectFn,
}

impl NumpyApi {
    /// # Safety
    /// `capsule` is NumPy's `_ARRAY_API`.
    pub unsafe fn new(capsule: &PyObject, array_struct_attribute: &'static PyObject) -> Self {
        let table = capsule
            .get_capsule_pointer::<RawObject>(None)
            .expect("_ARRAY_API is an unnamed capsule");
        // SAFETY: NumPy's ABI fixes the indices and types of the table's entries.
        unsafe {
            let [array_class, create_array, set_base_object] =
                API_TABLE_INDICES.map(|index| *table.add(index));
            Self {
                array_class: PyObject::from_ptr(array_class),
                array_struct_attribute,
                create_array: mem::transmute::<RawObject, NewArrayFn>(create_array),
                set_base_object: mem::transmute::<RawObject, SetBaseObjectFn>(set_base_object),
            }
        }
    }

    /// Returns whether `class` is exactly `ndarray`. A subclass may have a mask or override the
    /// array interface, so the package handles it.
    pub fn is_array_class(&self, class: &PyObject) -> bool {
        ptr::eq(class, self.array_class)
    }

    pub fn is_array_subclass(&self, class: &PyObject) -> bool {
        class.is_subclass_of(self.array_class)
    }

    /// Returns a tensor that keeps `array` alive, or `None` if its dtype or byte order is rejected.
    ///
    /// # Safety
    /// The type of `array` is exactly `ndarray`.
    pub unsafe fn import_array(
        &self,
        array: &PyObject,
        unknown_dtype: UnknownDtype,
    ) -> PyResult<Option<Tensor>> {
        let capsule = array.get_attribute(self.array_struct_attribute)?;
        let Some(interface) = capsule.get_capsule_pointer::<ArrayInterface>(None) else {
            return Ok(None);
        };
        // SAFETY: an `ndarray`'s capsule holds this structure, and a reference to the array.
        let ArrayInterface { ndim, kind, item_bytes, flags, shape, strides, data, .. } =
            unsafe { interface.read() };
        let shared = SHARED_DTYPES
            .iter()
            .find(|shared| (shared.kind, shared.item_bytes) == (kind, item_bytes));
        let dtype = match (shared, u16::try_from(item_bytes)) {
            (Some(shared), _) if flags & NPY_ARRAY_NOTSWAPPED != 0 => {
                DType::scalar(shared.dlpack_code, item_bytes as u8 * 8)
            }
            (None, Ok(lanes)) if unknown_dtype == UnknownDtype::ImportAsBytes => {
                DType { code: GF_OPAQUE, bits: 8, lanes }
            }
            _ => return Ok(None),
        };
        let buffer = Buffer::new(Device::Cpu, Box::new(capsule.into_external_owner()));
        // SAFETY: the interface describes the array's memory, and `buffer` keeps both alive.
        unsafe {
            let parts = RawTensorParts {
                address: data as usize,
                dtype,
                shape: borrow_slice(shape, ndim as usize, "shape")?,
                strides: Some(borrow_slice(strides, ndim as usize, "strides")?.into()),
                is_writable: flags & NPY_ARRAY_WRITEABLE != 0,
            };
            Ok(Some(Tensor::from_raw_parts(buffer, parts)?))
        }
    }

    /// Returns an array that keeps `tensor` alive, or `None` if `tensor` is on a GPU or has a dtype
    /// that NumPy lacks.
    pub fn export_array(&self, gil: Gil, tensor: &Tensor) -> PyResult<Option<OwnedObject>> {
        let (dtype, item_bytes) = (tensor.dtype, tensor.dtype.get_size_bytes() as c_int);
        let shared = SHARED_DTYPES.iter().find(|shared| {
            dtype.lanes == 1 && (shared.dlpack_code, shared.item_bytes) == (dtype.code, item_bytes)
        });
        let type_number = shared
            .map(|shared| shared.type_number)
            .or((dtype.code == GF_OPAQUE).then_some(NPY_VOID));
        let Some(type_number) = type_number.filter(|_| tensor.get_device() == Device::Cpu) else {
            return Ok(None);
        };
        let flags = if tensor.is_writable { NPY_ARRAY_WRITEABLE } else { 0 };
        // SAFETY: the arguments describe the tensor's host memory, which the array's base object
        // keeps alive.
        unsafe {
            let array = OwnedObject::from_new_reference(call_python!((self.create_array)(
                self.array_class.as_ptr(),
                tensor.shape.len() as c_int,
                tensor.shape.as_ptr(),
                type_number,
                tensor.strides.as_ptr(),
                tensor.address,
                item_bytes,
                flags,
                null_mut()
            )))?;
            let base = create_value_capsule(gil, Value::from_tensor(tensor.clone()))?;
            call_python!((self.set_base_object)(array.as_ptr(), base.into_raw()));
            Ok(Some(array))
        }
    }
}
