//! The Python objects that the package gives the bridge, and error conversion through them.

use super::map_layout::MapLayoutCache;
use super::numpy::NumpyApi;
use super::object::{Gil, PyError, PyObject, PyResult};
use crate::base::{Error, Status};
use std::mem;

/// The package's callbacks and constants. Each import of the package has its own instance.
pub struct PackageHooks {
    /// `(object, stream)`: converts an object that the bridge cannot pack into one that it can.
    pub adapt_argument: &'static PyObject,
    /// `(capsule, type_name, array_factory)`: wraps a result that the bridge cannot convert.
    pub wrap_result: &'static PyObject,
    /// `(status, message)`: returns the exception for an error of the library.
    create_exception: &'static PyObject,
    /// `(exception)`: returns the `(status, message)` for an exception of a Python callback.
    describe_exception: &'static PyObject,
    /// The name of the class attribute that holds a framework's `DlpackExchangeApi`.
    pub exchange_api_attribute: &'static PyObject,
    /// A dict from a tensor class that lacks that API to a builtin function, which returns the
    /// DLPack capsule of an instance without synchronizing.
    pub capsule_exporters: &'static PyObject,
    pub numpy: NumpyApi,
    pub map_layouts: MapLayoutCache,
}

// SAFETY: the objects are never freed, and the bridge only uses them while it holds the GIL.
unsafe impl Sync for PackageHooks {}

impl PackageHooks {
    /// Reads the hooks from `tuple`, which it keeps alive for the rest of the process.
    ///
    /// # Safety
    /// The seventh item of `tuple` is NumPy's `_ARRAY_API` capsule.
    pub unsafe fn from_tuple(tuple: &PyObject) -> Self {
        mem::forget(tuple.to_owned());
        // SAFETY: the leaked reference keeps the tuple and its items alive.
        let tuple: &'static PyObject = unsafe { PyObject::from_ptr(tuple.as_ptr()) };
        let [
            adapt_argument,
            wrap_result,
            create_exception,
            describe_exception,
            exchange_api_attribute,
            array_struct_attribute,
            numpy_capsule,
            capsule_exporters,
        ] = tuple.unpack_tuple();
        // SAFETY: guaranteed by the caller.
        let numpy = unsafe { NumpyApi::new(numpy_capsule, array_struct_attribute) };
        Self {
            adapt_argument,
            wrap_result,
            create_exception,
            describe_exception,
            exchange_api_attribute,
            capsule_exporters,
            numpy,
            map_layouts: MapLayoutCache::new(),
        }
    }

    /// Ensures that the interpreter's error indicator is set for `error`.
    pub fn raise_error(&self, gil: Gil, error: PyError) {
        let PyError::Library(error) = error else { return };
        let create_exception = || {
            let status = gil.create_int(error.get_status() as i64)?;
            let message = gil.create_string(&error.to_string())?;
            self.create_exception.call(&[&status, &message])
        };
        // A failure to create the exception has set another one.
        if let Ok(exception) = create_exception() {
            exception.raise_exception();
        }
    }

    /// Converts the failure of a Python callback to an error of the library, and clears the
    /// interpreter's error indicator.
    pub fn convert_callback_error(&self, gil: Gil, error: PyError) -> Error {
        self.raise_error(gil, error);
        let exception = gil.take_exception();
        let describe_exception = || -> PyResult<Error> {
            let exception = exception.as_deref().ok_or(PyError::Raised)?;
            let description = self.describe_exception.call(&[exception])?;
            let [status, message] = description.unpack_tuple();
            let status = Status::from_error_code(status.to_i64().unwrap_or_default() as i32);
            Ok(Error::new(status, message.to_str()?))
        };
        describe_exception().unwrap_or_else(|_| {
            gil.clear_exception();
            Error::new(Status::RuntimeError, "a Python function failed")
        })
    }
}
