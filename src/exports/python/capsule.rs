//! The capsules in which Python holds the library's values.

use super::ffi::RawObject;
use super::object::{Gil, OwnedObject, PyObject, PyResult};
use crate::base::drop_without_unwinding;
use crate::registry::{Value, ValueView};
use std::ffi::CStr;

const VALUE_CAPSULE_NAME: &CStr = c"graphfeed.value";

/// Returns a capsule that owns `value`.
pub fn create_value_capsule(gil: Gil, value: Value) -> PyResult<OwnedObject> {
    let pointer = Box::into_raw(Box::new(value)).cast();
    // SAFETY: `get_capsule_value` and the destructor both expect a boxed `Value`.
    unsafe { gil.create_capsule(pointer, VALUE_CAPSULE_NAME, Some(destroy_value_capsule)) }
}

/// Returns the value in `object`, if that is a capsule from `create_value_capsule`.
pub fn get_capsule_value(object: &PyObject) -> Option<&Value> {
    // SAFETY: a capsule with this name owns a boxed `Value`.
    object.get_capsule_pointer(Some(VALUE_CAPSULE_NAME)).map(|value| unsafe { &*value })
}

/// # Safety
/// Only CPython may call this, as the destructor of a value capsule.
unsafe extern "C" fn destroy_value_capsule(capsule: RawObject) {
    // SAFETY: CPython holds the GIL, and frees the capsule only after its destructor.
    let capsule = unsafe { PyObject::from_ptr(capsule) };
    let Some(pointer) = capsule.get_capsule_pointer::<Value>(Some(VALUE_CAPSULE_NAME)) else {
        return;
    };
    // SAFETY: the capsule owns the box, and its destructor runs once.
    let value = unsafe { Box::from_raw(pointer) };
    if matches!(value.to_view(), Ok(ValueView::Object(object)) if object.blocks_on_drop) {
        // The threads that the drop joins may be freeing an array, whose deleter takes the GIL.
        // SAFETY: a `Value` reaches Python objects only through such deleters.
        unsafe { capsule.get_gil().run_released(|| drop_without_unwinding(value)) };
    } else {
        drop_without_unwinding(value);
    }
}
