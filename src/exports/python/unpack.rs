//! Converts packed values to Python objects.

use super::capsule::create_value_capsule;
use super::dlpack::{DlpackCapsule, DlpackExchangeApi};
use super::hooks::PackageHooks;
use super::object::{Gil, OwnedObject, PyObject, PyResult};
use crate::base::Device;
use crate::registry::{Entry, PackedValue, ValueView};
use crate::tensor::{GF_OPAQUE, ManagedTensor, Tensor};
use std::ptr;

/// Unpacks the result of one call.
pub struct Unpacker<'a> {
    gil: Gil,
    hooks: &'static PackageHooks,
    /// Selects the type of returned arrays: `None` for NumPy, or a capsule with a framework's
    /// DLPack exchange API. Any other object is passed to the `wrap_result` hook.
    array_factory: &'a PyObject,
    exchange_api: Option<&'static DlpackExchangeApi>,
    /// Converts the DLPack capsule of a writable host tensor. It is the second item if the array
    /// factory was given as a pair.
    import_capsule: Option<&'a PyObject>,
    /// An interned string, or `None`. The tensor under this key of a map stays in a value capsule,
    /// unless another key has it too, which saves converting an array that is rarely read.
    deferred_key: &'a PyObject,
    /// The most recent conversion. A result often contains the same tensor twice in a row.
    last_tensor: Option<(Tensor, OwnedObject)>,
}

impl<'a> Unpacker<'a> {
    pub fn new(hooks: &'static PackageHooks, array_factory: &'a PyObject) -> Self {
        let (array_factory, import_capsule) = if array_factory.is_tuple() {
            let [array_factory, import_capsule] = array_factory.unpack_tuple();
            (array_factory, Some(import_capsule))
        } else {
            (array_factory, None)
        };
        let (gil, exchange_api) =
            (array_factory.get_gil(), DlpackExchangeApi::from_capsule(array_factory));
        let deferred_key = gil.get_none();
        Self {
            gil,
            hooks,
            array_factory,
            exchange_api,
            import_capsule,
            deferred_key,
            last_tensor: None,
        }
    }

    pub fn with_deferred_key(self, deferred_key: &'a PyObject) -> Self {
        Self { deferred_key, ..self }
    }

    pub fn unpack_value(&mut self, packed: &PackedValue) -> PyResult<OwnedObject> {
        let gil = self.gil;
        match packed.to_view()? {
            ValueView::None => Ok(gil.get_none().to_owned()),
            ValueView::Bool(flag) => gil.create_bool(flag),
            ValueView::Int(integer) => gil.create_int(integer),
            ValueView::Float(real) => gil.create_float(real),
            ValueView::String(text) => gil.create_string(text),
            ValueView::Tensor(tensor) => self.unpack_tensor(tensor, packed),
            ValueView::List(items) => gil.create_list(self.unpack_items(items)?),
            ValueView::Map(entries) => self.unpack_map(entries),
            ValueView::Object(_) => create_value_capsule(gil, packed.to_owned()?),
            ValueView::Function(_) => self.call_wrap_hook(packed, self.array_factory),
        }
    }

    pub fn unpack_items(&mut self, items: &[PackedValue]) -> PyResult<Vec<OwnedObject>> {
        items.iter().map(|item| self.unpack_value(item)).collect()
    }

    fn unpack_map(&mut self, entries: &[Entry]) -> PyResult<OwnedObject> {
        let layout = self.hooks.map_layouts.get_layout(self.gil, entries)?;
        let dict = layout.create_dict()?;
        for (key, Entry { value, .. }) in layout.iter_keys().zip(entries) {
            let item = if ptr::eq(key, self.deferred_key) && is_unique_tensor(value, entries) {
                create_value_capsule(self.gil, value.to_owned()?)?
            } else {
                self.unpack_value(value)?
            };
            dict.set_dict_item(key, &item)?;
        }
        Ok(dict)
    }

    /// `packed` is the value that holds `tensor`.
    fn unpack_tensor(&mut self, tensor: &Tensor, packed: &PackedValue) -> PyResult<OwnedObject> {
        if let Some((last_tensor, array)) = &self.last_tensor
            && ptr::eq(&**last_tensor, &**tensor)
        {
            return Ok(PyObject::to_owned(array));
        }
        // torch aborts on a dtype or stride that it does not support, so such a tensor is returned
        // as the package's own tensor class.
        let is_supported_by_frameworks = tensor.dtype.lanes == 1
            && tensor.dtype.code != GF_OPAQUE
            && tensor.strides.iter().all(|&stride| stride >= 0);
        let converted = match self.exchange_api {
            _ if self.array_factory.is_none() => self.hooks.numpy.export_array(self.gil, tensor)?,
            _ if !is_supported_by_frameworks => {
                Some(self.call_wrap_hook(packed, self.gil.get_none())?)
            }
            Some(api) => Some(api.export_tensor(self.gil, tensor)?),
            None => match self.import_capsule {
                Some(import) if tensor.is_writable && tensor.get_device() == Device::Cpu => {
                    Some(import.call(&[&*ManagedTensor::export_capsule(self.gil, tensor)?])?)
                }
                _ => None,
            },
        };
        let array =
            converted.map_or_else(|| self.call_wrap_hook(packed, self.array_factory), Ok)?;
        self.last_tensor = Some((tensor.clone(), PyObject::to_owned(&array)));
        Ok(array)
    }

    fn call_wrap_hook(
        &self,
        packed: &PackedValue,
        array_factory: &PyObject,
    ) -> PyResult<OwnedObject> {
        let capsule = create_value_capsule(self.gil, packed.to_owned()?)?;
        let type_name = self.gil.create_string(packed.to_view()?.get_type_name())?;
        self.hooks.wrap_result.call(&[&capsule, &type_name, array_factory])
    }
}

/// Returns whether `value` is a tensor that exactly one of `entries` has.
fn is_unique_tensor(value: &PackedValue, entries: &[Entry]) -> bool {
    let Ok(ValueView::Tensor(tensor)) = value.to_view() else { return false };
    let has_tensor = |entry: &&Entry| matches!(entry.value.to_view(), Ok(ValueView::Tensor(other)) if ptr::eq(&**other, &**tensor));
    entries.iter().filter(has_tensor).count() == 1
}
