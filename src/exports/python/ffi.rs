//! The subset of CPython's C API that the bridge uses, resolved in the running process.

use once_cell::sync::OnceCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::{mem, ptr, thread};

/// A `PyObject*`, which may be NULL.
pub type RawObject = *mut c_void;
pub type CapsuleDestructor = Option<unsafe extern "C" fn(RawObject)>;
/// A builtin function with the `METH_FASTCALL` convention: `(self, args, argument_count)`.
pub type FastcallFunction = unsafe extern "C" fn(RawObject, *const RawObject, isize) -> RawObject;
/// `visitproc`: `(referent, context)`. A result other than 0 ends the traversal.
pub type VisitFunction = unsafe extern "C" fn(RawObject, *mut c_void) -> c_int;
/// `traverseproc`: `(object, visit, context)`.
pub type TraverseFunction = unsafe extern "C" fn(RawObject, VisitFunction, *mut c_void) -> c_int;

/// `PyMethodDef`.
#[repr(C)]
pub struct MethodDefinition {
    name: *const c_char,
    function: FastcallFunction,
    flags: c_int,
    documentation: *const c_char,
}

impl MethodDefinition {
    pub const fn new(name: &'static CStr, function: FastcallFunction) -> Self {
        const METH_FASTCALL: c_int = 0x80;
        Self { name: name.as_ptr(), function, flags: METH_FASTCALL, documentation: ptr::null() }
    }
}

/// Declares `PythonApi`, with a field for each symbol, and `resolve_symbols`.
macro_rules! declare_python_api {
    (objects: $($object:ident),+; $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        /// The addresses of the interpreter's static objects and functions.
        #[allow(non_snake_case)]
        pub struct PythonApi {
            $(pub $object: usize,)+
            $(pub $name: unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?,)+
        }

        fn resolve_symbols() -> Option<PythonApi> {
            let find_symbol = |name: &str| {
                // SAFETY: every `name` below ends in a NUL.
                let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr().cast()) };
                (!address.is_null()).then_some(address)
            };
            Some(PythonApi {
                $($object: find_symbol(concat!(stringify!($object), "\0"))? as usize,)+
                $($name: {
                    type Function = unsafe extern "C-unwind" fn($($argument),*) $(-> $result)?;
                    let address = find_symbol(concat!(stringify!($name), "\0"))?;
                    // SAFETY: the function has this signature in every supported CPython.
                    unsafe { mem::transmute::<*mut c_void, Function>(address) }
                },)+
            })
        }
    };
}

declare_python_api! {
    objects: _Py_NoneStruct, PyBool_Type, PyLong_Type, PyFloat_Type, PyUnicode_Type, PyList_Type,
        PyTuple_Type, PyDict_Type, PyFunction_Type;
    fn Py_IncRef(RawObject);
    fn Py_DecRef(RawObject);
    fn Py_IsInitialized() -> c_int;
    fn PyBool_FromLong(i64) -> RawObject;
    fn PyCFunction_NewEx(*const MethodDefinition, RawObject, RawObject) -> RawObject;
    fn PyCapsule_GetPointer(RawObject, *const c_char) -> *mut c_void;
    fn PyCapsule_IsValid(RawObject, *const c_char) -> c_int;
    fn PyCapsule_New(*mut c_void, *const c_char, CapsuleDestructor) -> RawObject;
    fn PyCapsule_SetName(RawObject, *const c_char) -> c_int;
    fn PyDict_Copy(RawObject) -> RawObject;
    fn PyDict_GetItem(RawObject, RawObject) -> RawObject;
    fn PyDict_New() -> RawObject;
    fn PyDict_Next(RawObject, *mut isize, *mut RawObject, *mut RawObject) -> c_int;
    fn PyDict_SetItem(RawObject, RawObject, RawObject) -> c_int;
    fn PyErr_Clear();
    fn PyErr_Fetch(*mut RawObject, *mut RawObject, *mut RawObject);
    fn PyErr_NormalizeException(*mut RawObject, *mut RawObject, *mut RawObject);
    fn PyErr_SetObject(RawObject, RawObject);
    fn PyEval_RestoreThread(*mut c_void);
    fn PyEval_SaveThread() -> *mut c_void;
    fn PyException_SetTraceback(RawObject, RawObject) -> c_int;
    fn PyFloat_AsDouble(RawObject) -> f64;
    fn PyFloat_FromDouble(f64) -> RawObject;
    fn PyGILState_Ensure() -> c_int;
    fn PyGILState_Release(c_int);
    fn PyList_New(isize) -> RawObject;
    fn PyList_SetItem(RawObject, isize, RawObject) -> c_int;
    fn PyLong_AsLongLongAndOverflow(RawObject, *mut c_int) -> i64;
    fn PyLong_AsVoidPtr(RawObject) -> *mut c_void;
    fn PyLong_FromLongLong(i64) -> RawObject;
    fn PyCallable_Check(RawObject) -> c_int;
    fn PyObject_CallObject(RawObject, RawObject) -> RawObject;
    fn PyObject_GetAttr(RawObject, RawObject) -> RawObject;
    fn PyObject_IS_GC(RawObject) -> c_int;
    fn PyObject_IsTrue(RawObject) -> c_int;
    fn PyObject_Type(RawObject) -> RawObject;
    fn PySequence_Tuple(RawObject) -> RawObject;
    fn PyTuple_GetItem(RawObject, isize) -> RawObject;
    fn PyTuple_New(isize) -> RawObject;
    fn PyTuple_SetItem(RawObject, isize, RawObject) -> c_int;
    fn PyTuple_Size(RawObject) -> isize;
    fn PyType_GetSlot(RawObject, c_int) -> *mut c_void;
    fn PyType_IsSubtype(RawObject, RawObject) -> c_int;
    fn PyUnicode_AsUTF8AndSize(RawObject, *mut isize) -> *const c_char;
    fn PyUnicode_FromStringAndSize(*const c_char, isize) -> RawObject;
    fn PyUnicode_InternInPlace(*mut RawObject);
}

static PYTHON_API: OnceCell<PythonApi> = OnceCell::new();

/// Resolves the interpreter's symbols. Returns false if one is missing.
pub fn load_api() -> bool {
    PYTHON_API.get_or_try_init(|| resolve_symbols().ok_or(())).is_ok()
}

#[inline]
pub fn get_api() -> &'static PythonApi {
    PYTHON_API.get().expect("the package calls gf_python_init first")
}

/// Blocks the thread forever if it is dropped.
///
/// During finalization, CPython terminates a daemon thread by unwinding it from any call that takes
/// the GIL. Unwinding further through Rust frames would abort the process.
pub struct ParkOnUnwind;

impl Drop for ParkOnUnwind {
    fn drop(&mut self) {
        loop {
            thread::park();
        }
    }
}

/// Calls a function of `PythonApi`, or `(function_pointer)(..)`, under a `ParkOnUnwind` guard.
///
/// It needs an `unsafe` block, like the function itself. The arguments must not return early or
/// panic, because that would drop the guard.
macro_rules! call_python {
    ($name:ident($($argument:expr),*)) => {
        $crate::exports::python::ffi::call_python!(
            ($crate::exports::python::ffi::get_api().$name)($($argument),*)
        )
    };
    (($function:expr)($($argument:expr),*)) => {{
        let (function, guard) = ($function, $crate::exports::python::ffi::ParkOnUnwind);
        let result = function($($argument),*);
        std::mem::forget(guard);
        result
    }};
}
pub(super) use call_python;
