//! The functions that the Python package calls, with the GIL held. It calls `gf_python_init` through
//! ctypes, and receives the others as builtins, whose calls cost less.

use super::call_hooks::{self, CallHook};
use super::capsule::get_capsule_value;
use super::dlpack::DlpackCapsule;
use super::ffi::{MethodDefinition, RawObject, load_api};
use super::heap_search::{self, HeapQuery};
use super::hooks::PackageHooks;
use super::object::{Gil, OwnedObject, PyObject, PyResult};
use super::pack::Packer;
use super::storage_probe::{self, StorageLayout, StorageProbe};
use super::unpack::Unpacker;
use crate::base::{Error, Status, catch_panics, ensure};
use crate::execution::Context;
use crate::exports::c_api::{gf_func_call, take_last_error};
use crate::registry::{Function, PackedValue, Value, ValueView};
use crate::tensor::{ManagedTensor, ManagedTensorVersioned};
use smallvec::SmallVec;
use std::ptr::null_mut;

const BUILTINS: &[MethodDefinition] = &[
    MethodDefinition::new(c"call_function", call_function),
    MethodDefinition::new(c"export_tensor", export_tensor),
    MethodDefinition::new(c"search_heap", search_heap),
    MethodDefinition::new(c"set_storage_probe", set_storage_probe),
    MethodDefinition::new(c"poll_storage_probe", poll_storage_probe),
    MethodDefinition::new(c"register_call_hook", register_call_hook),
];

/// Returns a new list with each of `BUILTINS`, or NULL if the interpreter lacks a symbol that the
/// bridge needs.
///
/// # Safety
/// `hooks` is a tuple as `PackageHooks::from_tuple` requires.
#[unsafe(no_mangle)]
unsafe extern "C" fn gf_python_init(hooks: &PyObject) -> RawObject {
    let create_builtins = |gil: Gil| {
        // SAFETY: guaranteed by the caller.
        let hooks = Box::into_raw(Box::new(unsafe { PackageHooks::from_tuple(hooks) }));
        let hooks_address = gil.create_int(hooks as i64)?;
        // SAFETY: each builtin expects the address of the hooks.
        let create_builtin = |definition| unsafe { gil.create_builtin(definition, &hooks_address) };
        gil.create_list(BUILTINS.iter().map(create_builtin).collect::<PyResult<_>>()?)
    };
    if !load_api() {
        return null_mut();
    }
    create_builtins(hooks.get_gil()).map_or(null_mut(), OwnedObject::into_raw)
}

fn to_size(value: &PyObject) -> usize {
    value.to_address() as usize
}

fn to_optional_size(value: &PyObject) -> Option<usize> {
    (!value.is_none()).then(|| to_size(value))
}

/// Runs the `body` of a builtin that takes `N` arguments, and returns a new reference, or NULL with
/// an exception set. A panic becomes an `InternalError`.
///
/// # Safety
/// The first three parameters are those of a call of one of `BUILTINS`.
unsafe fn serve_request<const N: usize>(
    hooks_address: RawObject,
    arguments: *const RawObject,
    argument_count: isize,
    body: impl FnOnce(&'static PackageHooks, [&PyObject; N]) -> PyResult<OwnedObject>,
) -> RawObject {
    // SAFETY: guaranteed by the caller. The hooks are never freed.
    let (gil, hooks) = unsafe {
        let hooks_address = PyObject::from_ptr(hooks_address);
        (hooks_address.get_gil(), &*hooks_address.to_address().cast::<PackageHooks>())
    };
    let run_body = || {
        ensure!(
            argument_count == N as isize,
            TypeError,
            "got {argument_count} arguments; expected {N}"
        );
        // SAFETY: CPython keeps the `N` arguments alive during the call.
        let arguments = unsafe { arguments.cast::<[&PyObject; N]>().read() };
        Ok(body(hooks, arguments))
    };
    match catch_panics(run_body).unwrap_or_else(|error| Err(error.into())) {
        Ok(result) => result.into_raw(),
        Err(error) => {
            hooks.raise_error(gil, error);
            null_mut()
        }
    }
}

/// `(function, args, stream, array_factory, deferred_key)`: packs `args`, calls `function` with the
/// GIL released, and unpacks its result. `Unpacker` describes the last two.
///
/// # Safety
/// As for `serve_request`. `function` is a value capsule or an address from `gf_func_get`.
unsafe extern "C" fn call_function(
    hooks_address: RawObject,
    arguments: *const RawObject,
    argument_count: isize,
) -> RawObject {
    let body = |hooks, [function, args, stream, array_factory, deferred_key]: [&PyObject; 5]| {
        let function = match get_capsule_value(function).map(|value| value.to_view()) {
            Some(Ok(ValueView::Function(function))) => function as *const Function,
            _ => function.to_address().cast(),
        };
        let context = Context { stream: stream.to_address(), ..Context::DEFAULT };
        let packer = Packer::new(hooks, stream);
        let args: SmallVec<[Value; 4]> = args
            .iter_tuple()
            .map(|argument| packer.pack_object(argument))
            .collect::<PyResult<_>>()?;

        let mut result = PackedValue::NONE;
        // SAFETY: `function` is a valid handle, and `Value` has the layout of `PackedValue`.
        // `gf_func_call` catches panics, and Python callbacks take the GIL themselves.
        let status = unsafe {
            stream.get_gil().run_released(|| {
                gf_func_call(function, &context, args.as_ptr().cast(), args.len(), &mut result)
            })
        };
        if status != Status::Ok {
            return Err(take_last_error(status as i32).into());
        }
        // SAFETY: `gf_func_call` returns an owned value.
        let result = unsafe { Value::from_packed(result) };
        Unpacker::new(hooks, array_factory).with_deferred_key(deferred_key).unpack_value(&result)
    };
    // SAFETY: guaranteed by the caller.
    unsafe { serve_request(hooks_address, arguments, argument_count, body) }
}

/// `(capsule, is_versioned)`: returns a DLPack capsule for the tensor in a value capsule.
///
/// # Safety
/// As for `serve_request`.
unsafe extern "C" fn export_tensor(
    hooks_address: RawObject,
    arguments: *const RawObject,
    argument_count: isize,
) -> RawObject {
    let body = |_, [capsule, is_versioned]: [&PyObject; 2]| {
        let Some(Ok(ValueView::Tensor(tensor))) =
            get_capsule_value(capsule).map(|value| value.to_view())
        else {
            return Err(Error::new(Status::TypeError, "only a tensor can be exported").into());
        };
        if is_versioned.is_true() {
            ManagedTensorVersioned::export_capsule(capsule.get_gil(), tensor)
        } else {
            ManagedTensor::export_capsule(capsule.get_gil(), tensor)
        }
    };
    // SAFETY: guaranteed by the caller.
    unsafe { serve_request(hooks_address, arguments, argument_count, body) }
}

/// `(roots, address_ranges, reported_classes, skipped_classes, max_visit_count)`: returns the list
/// that `heap_search::search_heap` describes. An address range is a pair of ints.
///
/// # Safety
/// As for `serve_request`. The first four arguments are tuples, and each class is a type.
unsafe extern "C" fn search_heap(
    hooks_address: RawObject,
    arguments: *const RawObject,
    argument_count: isize,
) -> RawObject {
    let body = |hooks: &PackageHooks, arguments: [&PyObject; 5]| {
        let [roots, address_ranges, reported_classes, skipped_classes, max_visit_count] = arguments;
        let to_range = |[start, end]: [&PyObject; 2]| to_size(start)..to_size(end);
        let query = HeapQuery {
            address_ranges: address_ranges
                .iter_tuple()
                .map(|pair| to_range(pair.unpack_tuple()))
                .collect(),
            reported_classes,
            skipped_classes,
            max_visit_count: to_optional_size(max_visit_count),
        };
        roots.get_gil().create_list(heap_search::search_heap(&hooks.numpy, roots, query))
    };
    // SAFETY: guaranteed by the caller.
    unsafe { serve_request(hooks_address, arguments, argument_count, body) }
}

/// `(data_ptr_address, description)`: arms a probe, or disarms it if `description` is None.
/// `description` is `(size_bytes, check_flag_offset, materializer_offset, cow_deleter)`.
///
/// # Safety
/// As for `serve_request` and `StorageProbe::new`.
unsafe extern "C" fn set_storage_probe(
    hooks_address: RawObject,
    arguments: *const RawObject,
    argument_count: isize,
) -> RawObject {
    let body = |_, [data_ptr, description]: [&PyObject; 2]| {
        let probe = (!description.is_none()).then(|| {
            let [size_bytes, check_flag_offset, materializer_offset, cow_deleter] =
                description.unpack_tuple();
            let layout = StorageLayout {
                check_flag_offset: to_size(check_flag_offset),
                materializer_offset: to_optional_size(materializer_offset),
                cow_deleter: to_size(cow_deleter),
            };
            // SAFETY: guaranteed by the caller.
            unsafe { StorageProbe::new(data_ptr.to_address().cast(), to_size(size_bytes), layout) }
        });
        storage_probe::set_probe(to_size(data_ptr), probe);
        Ok(data_ptr.get_gil().get_none().to_owned())
    };
    // SAFETY: guaranteed by the caller.
    unsafe { serve_request(hooks_address, arguments, argument_count, body) }
}

/// `(data_ptr_address)`: returns the result of `storage_probe::poll_probe`, as an int or None.
///
/// # Safety
/// As for `serve_request`.
unsafe extern "C" fn poll_storage_probe(
    hooks_address: RawObject,
    arguments: *const RawObject,
    argument_count: isize,
) -> RawObject {
    let body = |_, [data_ptr]: [&PyObject; 1]| {
        let gil = data_ptr.get_gil();
        match storage_probe::poll_probe(to_size(data_ptr)) {
            Some(access_count) => gil.create_int(access_count.cast_signed()),
            None => Ok(gil.get_none().to_owned()),
        }
    };
    // SAFETY: guaranteed by the caller.
    unsafe { serve_request(hooks_address, arguments, argument_count, body) }
}

/// `(field_address, original, callbacks)`: returns the address of a trampoline for that
/// `CallHook`.
///
/// # Safety
/// As for `serve_request`.
unsafe extern "C" fn register_call_hook(
    hooks_address: RawObject,
    arguments: *const RawObject,
    argument_count: isize,
) -> RawObject {
    let body = |_, [field_address, original, callbacks]: [&PyObject; 3]| {
        let trampoline = call_hooks::register_hook(CallHook {
            field_address: to_size(field_address),
            original: to_size(original),
            callbacks: callbacks.to_owned().into_raw().addr(),
        })?;
        callbacks.get_gil().create_int(trampoline as i64)
    };
    // SAFETY: guaranteed by the caller.
    unsafe { serve_request(hooks_address, arguments, argument_count, body) }
}
