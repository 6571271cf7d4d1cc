//! Converts Python objects to packed values.

use super::capsule::get_capsule_value;
use super::dlpack::{DlpackExchangeApi, import_dlpack_capsule};
use super::ffi::get_api;
use super::hooks::PackageHooks;
use super::numpy::UnknownDtype;
use super::object::{Gil, PyObject, PyResult, with_gil};
use super::storage_probe;
use super::unpack::Unpacker;
use crate::base::{Device, Error, Status};
use crate::registry::{Function, PackedValue, Value};
use crate::tensor::{GF_COMPLEX, Tensor};
use smallvec::SmallVec;

/// The maximum nesting depth of lists and dicts in an argument.
const MAX_DEPTH: usize = 64;

/// Packs the arguments of one call.
#[derive(Clone, Copy)]
pub struct Packer<'a> {
    hooks: &'static PackageHooks,
    /// The call's CUDA stream as a Python int. A GPU array must be ready for use on it.
    stream: &'a PyObject,
}

impl<'a> Packer<'a> {
    pub fn new(hooks: &'static PackageHooks, stream: &'a PyObject) -> Self {
        storage_probe::record_foreign_accesses();
        Self { hooks, stream }
    }

    pub fn pack_object(self, object: &PyObject) -> PyResult<Value> {
        self.pack_with_depth_limit(object, MAX_DEPTH)
    }

    fn pack_with_depth_limit(self, object: &PyObject, depth_limit: usize) -> PyResult<Value> {
        if depth_limit == 0 {
            let message = format!("an argument nests more than {MAX_DEPTH} deep");
            return Err(Error::new(Status::ValueError, message).into());
        }
        if let Some(value) = self.try_pack_directly(object, depth_limit, UnknownDtype::Reject)? {
            return Ok(value);
        }
        // The hook raises for arrays whose elements cannot be copied as bytes.
        let adapted = self.hooks.adapt_argument.call(&[object, self.stream])?;
        match self.try_pack_directly(&adapted, depth_limit, UnknownDtype::ImportAsBytes)? {
            Some(value) => Ok(value),
            None if adapted.is_callable() => Ok(pack_callable(self.hooks, &adapted)),
            None => {
                let message = "an argument is of a type that has no packed form";
                Err(Error::new(Status::TypeError, message).into())
            }
        }
    }

    /// Returns `None` if `object` needs the `adapt_argument` hook.
    fn try_pack_directly(
        self,
        object: &PyObject,
        depth_limit: usize,
        unknown_dtype: UnknownDtype,
    ) -> PyResult<Option<Value>> {
        let (class, api) = (object.get_type(), get_api());
        let has_exact_type = |type_address: usize| class.as_ptr() as usize == type_address;
        Ok(if object.is_none() {
            Some(Value::NONE)
        } else if has_exact_type(api.PyBool_Type) {
            Some(Value::from_bool(object.is_true()))
        } else if has_exact_type(api.PyLong_Type) {
            object.to_i64().map(Value::from_int)
        } else if has_exact_type(api.PyFloat_Type) {
            Some(Value::from_float(object.to_f64()))
        } else if has_exact_type(api.PyUnicode_Type) {
            Some(Value::from_string(object.to_str()?)?)
        } else if has_exact_type(api.PyList_Type) || has_exact_type(api.PyTuple_Type) {
            // Packing an item can run Python code, which could modify a list but not a tuple.
            let tuple = object.to_tuple()?;
            let items =
                tuple.iter_tuple().map(|item| self.pack_with_depth_limit(item, depth_limit - 1));
            Some(Value::from_list(items.collect::<PyResult<_>>()?)?)
        } else if has_exact_type(api.PyDict_Type) {
            Some(self.pack_dict(object, depth_limit - 1)?)
        } else if let Some(value) = get_capsule_value(object) {
            Some(PackedValue::to_owned(value)?)
        } else {
            let tensor = self.try_import_tensor(object, &class, unknown_dtype)?;
            tensor.map(|tensor| {
                storage_probe::ignore_own_access(&tensor);
                Value::from_tensor(tensor)
            })
        })
    }

    fn pack_dict(self, dict: &PyObject, depth_limit: usize) -> PyResult<Value> {
        let (mut keys, mut values) = (SmallVec::<[_; 16]>::new(), SmallVec::<[_; 16]>::new());
        for (key, value) in dict.iter_dict() {
            if !key.is_string() {
                return Err(Error::new(Status::TypeError, "a dict's keys must be strings").into());
            }
            keys.push(key);
            values.push(self.pack_with_depth_limit(&value, depth_limit)?);
        }
        let names: SmallVec<[_; 16]> =
            keys.iter().map(|key| key.to_str()).collect::<PyResult<_>>()?;
        Ok(Value::from_map(names.into_iter().zip(values))?)
    }

    /// Imports a NumPy array, a DLPack capsule, or a tensor whose `class` has the DLPack exchange
    /// API or a capsule exporter.
    fn try_import_tensor(
        self,
        object: &PyObject,
        class: &PyObject,
        unknown_dtype: UnknownDtype,
    ) -> PyResult<Option<Tensor>> {
        if self.hooks.numpy.is_array_class(class) {
            // SAFETY: `object` is an instance of `class`, which is exactly `numpy.ndarray`.
            return unsafe { self.hooks.numpy.import_array(object, unknown_dtype) };
        }
        if let Some(imported) = import_dlpack_capsule(object) {
            return imported.map(Some);
        }
        let imported = match self.hooks.capsule_exporters.get_dict_item(class) {
            Some(export_capsule) => import_host_tensor(&export_capsule, object),
            None => class.get_attribute(self.hooks.exchange_api_attribute).and_then(|capsule| {
                let Some(api) = DlpackExchangeApi::from_capsule(&capsule) else { return Ok(None) };
                // SAFETY: `api` comes from the class of `object`.
                unsafe { api.import_tensor(object, self.stream.to_address()) }
            }),
        };
        // After any failure, the `adapt_argument` hook tries again and reports the reason.
        Ok(imported.unwrap_or_else(|_| {
            object.get_gil().clear_exception();
            None
        }))
    }
}

/// Imports `object` through one of `PackageHooks::capsule_exporters`. Returns `None` for a tensor
/// that needs `__dlpack__`, which synchronizes GPU streams and rejects a deferred conjugation.
fn import_host_tensor(export_capsule: &PyObject, object: &PyObject) -> PyResult<Option<Tensor>> {
    let capsule = export_capsule.call(&[object])?;
    let tensor = import_dlpack_capsule(&capsule).transpose()?;
    Ok(tensor
        .filter(|tensor| tensor.get_device() == Device::Cpu && tensor.dtype.code != GF_COMPLEX))
}

/// Wraps a Python callable as a function value, which any thread may call.
fn pack_callable(hooks: &'static PackageHooks, callable: &PyObject) -> Value {
    let callable = callable.to_owned().into_external_owner();
    Value::from_function(Function::new(move |context, args| {
        let call_callable = |gil: Gil| {
            let args = Unpacker::new(hooks, gil.get_none()).unpack_items(args)?;
            let stream = gil.create_int(context.stream as i64)?;
            // SAFETY: `callable` owns a reference to the object, and the GIL is held.
            let callable = unsafe { PyObject::from_ptr(callable.as_ptr()) };
            let result =
                callable.call(&args.iter().map(|argument| &**argument).collect::<Vec<_>>())?;
            Packer::new(hooks, &stream).pack_object(&result)
        };
        with_gil(|gil| call_callable(gil).map_err(|error| hooks.convert_callback_error(gil, error)))
            .unwrap_or_else(|| {
                Err(Error::new(Status::RuntimeError, "the Python interpreter has ended"))
            })
    }))
}
