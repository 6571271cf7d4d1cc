//! Safe wrappers for Python objects and the GIL.
//!
//! The invariant of this module is that a thread with a `Gil`, a `&PyObject` or an `OwnedObject`
//! holds the GIL, and that the object is alive. None of these types is `Send`.

use super::ffi::{CapsuleDestructor, MethodDefinition, RawObject, call_python, get_api};
use crate::base::Error;
use crate::memory::ExternalOwner;
use std::cell::UnsafeCell;
use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, null_mut};
use std::{mem, slice, str};

/// The failure of a step of the bridge.
pub enum PyError {
    /// The interpreter's error indicator is set.
    Raised,
    /// An error of the library, which `PackageHooks::raise_error` turns into an exception.
    Library(Error),
}

impl From<Error> for PyError {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

pub type PyResult<T> = Result<T, PyError>;

/// Proof that the current thread holds the GIL.
#[derive(Clone, Copy)]
pub struct Gil(PhantomData<RawObject>);

/// A Python object. It only exists behind a reference, which is a borrowed `PyObject*`.
///
/// The `UnsafeCell` tells the compiler that CPython mutates the object through shared references.
#[repr(C)]
pub struct PyObject(UnsafeCell<PhantomData<RawObject>>);

/// A strong reference to a Python object.
pub struct OwnedObject(RawObject);

/// Runs `body` with the GIL, on any thread. Returns `None` if the interpreter is finalized.
pub fn with_gil<T: Send>(body: impl FnOnce(Gil) -> T) -> Option<T> {
    struct ReleaseOnDrop(i32);

    impl Drop for ReleaseOnDrop {
        fn drop(&mut self) {
            // SAFETY: this pairs with the `PyGILState_Ensure` that returned the state.
            unsafe { call_python!(PyGILState_Release(self.0)) };
        }
    }

    // SAFETY: neither function requires the GIL, and the second runs in a live interpreter.
    let _guard = unsafe {
        (call_python!(Py_IsInitialized()) != 0)
            .then(|| ReleaseOnDrop(call_python!(PyGILState_Ensure())))?
    };
    Some(body(Gil(PhantomData)))
}

impl Gil {
    /// Runs `body` with the GIL released.
    ///
    /// # Safety
    /// `body` does not unwind, and uses Python objects only inside `with_gil`.
    #[inline]
    pub unsafe fn run_released<T>(self, body: impl FnOnce() -> T) -> T {
        // SAFETY: this thread holds the GIL, and takes it back with the state that it saved.
        unsafe {
            let thread_state = call_python!(PyEval_SaveThread());
            let result = body();
            call_python!(PyEval_RestoreThread(thread_state));
            result
        }
    }

    pub fn get_none(self) -> &'static PyObject {
        // SAFETY: `None` is a static object.
        unsafe { PyObject::from_ptr(get_api()._Py_NoneStruct as RawObject) }
    }

    pub fn create_bool(self, value: bool) -> PyResult<OwnedObject> {
        // SAFETY: the GIL is held, and the function returns a new reference.
        unsafe { OwnedObject::from_new_reference(call_python!(PyBool_FromLong(value.into()))) }
    }

    pub fn create_int(self, value: i64) -> PyResult<OwnedObject> {
        // SAFETY: the GIL is held, and the function returns a new reference.
        unsafe { OwnedObject::from_new_reference(call_python!(PyLong_FromLongLong(value))) }
    }

    pub fn create_float(self, value: f64) -> PyResult<OwnedObject> {
        // SAFETY: the GIL is held, and the function returns a new reference.
        unsafe { OwnedObject::from_new_reference(call_python!(PyFloat_FromDouble(value))) }
    }

    pub fn create_string(self, text: &str) -> PyResult<OwnedObject> {
        let (start, length) = (text.as_ptr().cast(), text.len() as isize);
        // SAFETY: the GIL is held, and the function copies `text` into a new reference.
        unsafe {
            OwnedObject::from_new_reference(call_python!(PyUnicode_FromStringAndSize(
                start, length
            )))
        }
    }

    /// Like `create_string`. A dict lookup matches the result to a literal by its address.
    pub fn create_interned_string(self, text: &str) -> PyResult<OwnedObject> {
        let mut string = self.create_string(text)?;
        // SAFETY: the function replaces one strong reference to a string by another.
        unsafe { call_python!(PyUnicode_InternInPlace(&mut string.0)) };
        Ok(string)
    }

    /// Returns a builtin function, which receives `receiver` as its `self`.
    ///
    /// # Safety
    /// `receiver` is what the function of `definition` expects.
    pub unsafe fn create_builtin(
        self,
        definition: &'static MethodDefinition,
        receiver: &PyObject,
    ) -> PyResult<OwnedObject> {
        // SAFETY: `definition` outlives the builtin, and the function returns a new reference.
        unsafe {
            OwnedObject::from_new_reference(call_python!(PyCFunction_NewEx(
                definition,
                receiver.as_ptr(),
                null_mut()
            )))
        }
    }

    pub fn create_dict(self) -> PyResult<OwnedObject> {
        // SAFETY: the GIL is held, and the function returns a new reference.
        unsafe { OwnedObject::from_new_reference(call_python!(PyDict_New())) }
    }

    pub fn create_tuple<'a>(
        self,
        items: impl ExactSizeIterator<Item = &'a PyObject>,
    ) -> PyResult<OwnedObject> {
        // SAFETY: every slot of the new tuple is filled. `PyTuple_SetItem` steals the reference.
        unsafe {
            let tuple =
                OwnedObject::from_new_reference(call_python!(PyTuple_New(items.len() as isize)))?;
            for (index, item) in (0..).zip(items) {
                call_python!(PyTuple_SetItem(tuple.0, index, item.to_owned().into_raw()));
            }
            Ok(tuple)
        }
    }

    pub fn create_list(self, items: Vec<OwnedObject>) -> PyResult<OwnedObject> {
        // SAFETY: every slot of the new list is filled, and `PyList_SetItem` steals the reference.
        unsafe {
            let list =
                OwnedObject::from_new_reference(call_python!(PyList_New(items.len() as isize)))?;
            for (index, item) in (0..).zip(items) {
                call_python!(PyList_SetItem(list.0, index, item.into_raw()));
            }
            Ok(list)
        }
    }

    /// # Safety
    /// `pointer` is what consumers of capsules named `name`, and `destructor`, expect.
    pub unsafe fn create_capsule(
        self,
        pointer: *mut c_void,
        name: &'static CStr,
        destructor: CapsuleDestructor,
    ) -> PyResult<OwnedObject> {
        // SAFETY: `name` outlives the capsule, and the function returns a new reference.
        unsafe {
            OwnedObject::from_new_reference(call_python!(PyCapsule_New(
                pointer,
                name.as_ptr(),
                destructor
            )))
        }
    }

    pub fn clear_exception(self) {
        // SAFETY: the GIL is held.
        unsafe { call_python!(PyErr_Clear()) };
    }

    /// Clears the error indicator, and returns the exception with its traceback attached.
    pub fn take_exception(self) -> Option<OwnedObject> {
        let [mut class, mut exception, mut traceback] = [null_mut(); 3];
        // SAFETY: the GIL is held, and each of the three results is a new reference or NULL.
        unsafe {
            call_python!(PyErr_Fetch(&mut class, &mut exception, &mut traceback));
            call_python!(PyErr_NormalizeException(&mut class, &mut exception, &mut traceback));
            let [_, exception, traceback] = [class, exception, traceback]
                .map(|object| OwnedObject::from_new_reference(object).ok());
            if let (Some(exception), Some(traceback)) = (&exception, traceback) {
                call_python!(PyException_SetTraceback(exception.0, traceback.0));
            }
            exception
        }
    }
}

impl PyObject {
    /// # Safety
    /// `pointer` is an object that is alive for `'a`, and is only used while the GIL is held.
    pub unsafe fn from_ptr<'a>(pointer: RawObject) -> &'a Self {
        // SAFETY: guaranteed by the caller.
        unsafe { &*pointer.cast() }
    }

    pub fn as_ptr(&self) -> RawObject {
        ptr::from_ref(self).cast_mut().cast()
    }

    pub fn get_gil(&self) -> Gil {
        Gil(PhantomData)
    }

    pub fn to_owned(&self) -> OwnedObject {
        // SAFETY: the object is alive, and the GIL is held.
        unsafe { call_python!(Py_IncRef(self.as_ptr())) };
        OwnedObject(self.as_ptr())
    }

    pub fn get_type(&self) -> OwnedObject {
        // SAFETY: for a live object, the function returns a new reference and cannot fail.
        OwnedObject(unsafe { call_python!(PyObject_Type(self.as_ptr())) })
    }

    pub fn is_none(&self) -> bool {
        ptr::eq(self, self.get_gil().get_none())
    }

    /// Returns whether the type is exactly `tuple`.
    pub fn is_tuple(&self) -> bool {
        self.get_type().as_ptr() as usize == get_api().PyTuple_Type
    }

    pub fn is_true(&self) -> bool {
        // SAFETY: the function accepts any object.
        unsafe { call_python!(PyObject_IsTrue(self.as_ptr())) == 1 }
    }

    pub fn is_callable(&self) -> bool {
        // SAFETY: the function accepts any object.
        unsafe { call_python!(PyCallable_Check(self.as_ptr())) != 0 }
    }

    /// Returns whether this is an instance of `str` or of a subclass.
    pub fn is_string(&self) -> bool {
        // SAFETY: `str` is a static object.
        self.get_type()
            .is_subclass_of(unsafe { Self::from_ptr(get_api().PyUnicode_Type as RawObject) })
    }

    /// Returns `issubclass(self, base)` for two types, without `__subclasscheck__`.
    pub fn is_subclass_of(&self, base: &Self) -> bool {
        // SAFETY: the function compares `base` with the addresses in the MRO of the type `self`.
        unsafe { call_python!(PyType_IsSubtype(self.as_ptr(), base.as_ptr())) != 0 }
    }

    /// Returns the value of an int, or `None` if it does not fit in 64 bits.
    pub fn to_i64(&self) -> Option<i64> {
        let mut overflow = 0;
        // SAFETY: the function checks the object's type.
        let value =
            unsafe { call_python!(PyLong_AsLongLongAndOverflow(self.as_ptr(), &mut overflow)) };
        (overflow == 0).then_some(value)
    }

    /// Returns the value of an int as an address.
    pub fn to_address(&self) -> *mut c_void {
        // SAFETY: the function checks the object's type.
        unsafe { call_python!(PyLong_AsVoidPtr(self.as_ptr())) }
    }

    pub fn to_f64(&self) -> f64 {
        // SAFETY: the function checks the object's type.
        unsafe { call_python!(PyFloat_AsDouble(self.as_ptr())) }
    }

    pub fn to_str(&self) -> PyResult<&str> {
        let mut length = 0;
        // SAFETY: on success the result is `length` bytes of UTF-8, which the object owns.
        unsafe {
            let start = call_python!(PyUnicode_AsUTF8AndSize(self.as_ptr(), &mut length));
            if start.is_null() {
                return Err(PyError::Raised);
            }
            Ok(str::from_utf8_unchecked(slice::from_raw_parts(start.cast(), length as usize)))
        }
    }

    /// Returns `tuple(self)`.
    pub fn to_tuple(&self) -> PyResult<OwnedObject> {
        // SAFETY: the function accepts any object, and returns a new reference.
        unsafe { OwnedObject::from_new_reference(call_python!(PySequence_Tuple(self.as_ptr()))) }
    }

    /// Iterates over the items of a tuple. Any other object yields nothing.
    pub fn iter_tuple(&self) -> impl Iterator<Item = &Self> {
        // SAFETY: the function checks the object's type, and returns -1 for a mismatch.
        let length = unsafe { call_python!(PyTuple_Size(self.as_ptr())) };
        // SAFETY: `index` is in range, and a tuple keeps its items alive.
        (0..length).map(|index| unsafe {
            Self::from_ptr(call_python!(PyTuple_GetItem(self.as_ptr(), index)))
        })
    }

    /// Returns the first `N` items of a tuple that the package built. Panics if it is shorter.
    pub fn unpack_tuple<const N: usize>(&self) -> [&Self; N] {
        let mut items = self.iter_tuple();
        std::array::from_fn(|_| items.next().expect("the package passes a complete tuple"))
    }

    /// Iterates over a dict. The keys and values are strong references, so Python code that runs
    /// between steps cannot free them.
    pub fn iter_dict(&self) -> impl Iterator<Item = (OwnedObject, OwnedObject)> {
        let (mut position, mut key, mut value) = (0, null_mut(), null_mut());
        // SAFETY: the function checks the object's type and `position`, and yields live objects.
        std::iter::from_fn(move || unsafe {
            let has_item =
                call_python!(PyDict_Next(self.as_ptr(), &mut position, &mut key, &mut value)) != 0;
            has_item.then(|| (Self::from_ptr(key).to_owned(), Self::from_ptr(value).to_owned()))
        })
    }

    pub fn copy_dict(&self) -> PyResult<OwnedObject> {
        // SAFETY: the function checks the object's type, and returns a new reference.
        unsafe { OwnedObject::from_new_reference(call_python!(PyDict_Copy(self.as_ptr()))) }
    }

    /// Returns `self.get(key)` for a dict.
    pub fn get_dict_item(&self, key: &Self) -> Option<OwnedObject> {
        // SAFETY: the function checks the object's type, and returns a borrowed reference or NULL.
        unsafe {
            let item = call_python!(PyDict_GetItem(self.as_ptr(), key.as_ptr()));
            (!item.is_null()).then(|| Self::from_ptr(item).to_owned())
        }
    }

    pub fn set_dict_item(&self, key: &Self, value: &Self) -> PyResult<()> {
        // SAFETY: the function checks the object's type, and takes its own references.
        let status =
            unsafe { call_python!(PyDict_SetItem(self.as_ptr(), key.as_ptr(), value.as_ptr())) };
        if status == 0 { Ok(()) } else { Err(PyError::Raised) }
    }

    pub fn get_attribute(&self, name: &Self) -> PyResult<OwnedObject> {
        // SAFETY: the function accepts any objects, and returns a new reference.
        unsafe {
            OwnedObject::from_new_reference(call_python!(PyObject_GetAttr(
                self.as_ptr(),
                name.as_ptr()
            )))
        }
    }

    /// Returns `self(*args)`.
    pub fn call(&self, args: &[&Self]) -> PyResult<OwnedObject> {
        let tuple = self.get_gil().create_tuple(args.iter().copied())?;
        // SAFETY: the function accepts any object, and returns a new reference.
        unsafe {
            OwnedObject::from_new_reference(call_python!(PyObject_CallObject(
                self.as_ptr(),
                tuple.0
            )))
        }
    }

    /// Sets the error indicator to this exception instance.
    pub fn raise_exception(&self) {
        let class = self.get_type();
        // SAFETY: the function checks that `class` is an exception class.
        unsafe { call_python!(PyErr_SetObject(class.0, self.as_ptr())) };
    }

    /// Returns the pointer in a capsule, or `None` unless this is a capsule with that `name`.
    pub fn get_capsule_pointer<T>(&self, name: Option<&CStr>) -> Option<*mut T> {
        let name = name.map_or(ptr::null(), CStr::as_ptr);
        // SAFETY: `PyCapsule_IsValid` accepts any object, and guards the second call.
        unsafe {
            let is_valid = call_python!(PyCapsule_IsValid(self.as_ptr(), name)) != 0;
            is_valid.then(|| call_python!(PyCapsule_GetPointer(self.as_ptr(), name)).cast())
        }
    }

    /// # Safety
    /// The capsule's pointer and destructor remain valid under the new `name`.
    pub unsafe fn set_capsule_name(&self, name: &'static CStr) {
        // SAFETY: the function checks the object's type, and `name` outlives the capsule.
        unsafe { call_python!(PyCapsule_SetName(self.as_ptr(), name.as_ptr())) };
    }
}

impl OwnedObject {
    /// Takes the result of a C API function.
    ///
    /// # Safety
    /// The GIL is held. `pointer` is a new reference, or NULL with the error indicator set.
    pub unsafe fn from_new_reference(pointer: RawObject) -> PyResult<Self> {
        if pointer.is_null() { Err(PyError::Raised) } else { Ok(Self(pointer)) }
    }

    /// Transfers the reference to the caller.
    pub fn into_raw(self) -> RawObject {
        mem::ManuallyDrop::new(self).0
    }

    /// Returns a reference that any thread may drop, with or without the GIL.
    pub fn into_external_owner(self) -> ExternalOwner<c_void> {
        unsafe extern "C" fn release_reference(object: RawObject) {
            with_gil(|_| drop(OwnedObject(object)));
        }
        // SAFETY: `release_reference` takes the GIL, so it can run on any thread.
        unsafe { ExternalOwner::new(self.into_raw(), Some(release_reference)) }
    }
}

impl Deref for OwnedObject {
    type Target = PyObject;

    fn deref(&self) -> &PyObject {
        // SAFETY: this reference keeps the object alive.
        unsafe { PyObject::from_ptr(self.0) }
    }
}

impl Drop for OwnedObject {
    fn drop(&mut self) {
        // SAFETY: this releases the reference that `self` owns, with the GIL held.
        unsafe { call_python!(Py_DecRef(self.0)) };
    }
}
