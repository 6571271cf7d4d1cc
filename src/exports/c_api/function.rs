//! Looking up, calling and creating functions.

use super::boundary::{deref_non_null, take_last_error, write_result, write_value_result};
use crate::base::{Result, Status, ensure, fail};
use crate::execution::Context;
use crate::memory::ExternalOwner;
use crate::operations;
use crate::registry::{Function, PackedValue, Value, borrow_c_string, borrow_slice};
use std::ffi::{c_char, c_void};
use std::ptr;

/// A function that a host implements. It runs on the calling thread, and must not unwind.
///
/// `context` is never NULL, and `*result` is initially none. A result other than a scalar must be
/// an owned value, from a call or from `gf_value_copy`. The callback returns `GF_OK`, or the result
/// of `gf_set_last_error`.
pub type Callback = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        context: *const Context,
        args: *const PackedValue,
        count: usize,
        result: *mut PackedValue,
    ) -> i32,
>;

/// Frees a host's resource when the library no longer needs it. It runs once, on any thread.
pub type Deleter = Option<unsafe extern "C" fn(user: *mut c_void)>;

/// Looks up the function `name`. The handle is valid for the life of the process, and needs no
/// release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_func_get(name: *const c_char, out: *mut *const Function) -> Status {
    // SAFETY: the host passes valid or NULL pointers.
    unsafe {
        write_result(out, ptr::null(), || {
            Ok(operations::get_function_table()?.find_function(borrow_c_string(name, "name")?)?)
        })
    }
}

/// Reads a host's context, whose `size` may be that of an older or newer header. Missing fields
/// keep their defaults.
///
/// # Safety
/// `context` is NULL, or points to as many bytes as its first field states.
#[inline]
unsafe fn read_context(context: *const Context) -> Result<Context> {
    let mut full_context = Context::DEFAULT;
    if context.is_null() {
        return Ok(full_context);
    }
    // SAFETY: `size` is the first field in every version of the struct.
    let size = unsafe { context.cast::<usize>().read() };
    if size == full_context.size {
        // SAFETY: the host's struct has the same size as `Context`.
        return Ok(unsafe { *context });
    }
    ensure!(
        size > 0 && size.is_multiple_of(8),
        ValueError,
        "context->size is {size}; expected sizeof(GfContext)"
    );
    let copied_bytes = size.min(full_context.size);
    // SAFETY: both structs have at least `copied_bytes` bytes.
    unsafe {
        ptr::copy_nonoverlapping(context.cast::<u8>(), (&raw mut full_context).cast(), copied_bytes)
    };
    Ok(Context { size: size_of::<Context>(), ..full_context })
}

/// Calls `function` with `count` borrowed arguments. It is thread-safe, and takes no global lock.
///
/// `context` may be NULL. `*result` is overwritten with an owned value, or with none on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_func_call(
    function: *const Function,
    context: *const Context,
    args: *const PackedValue,
    count: usize,
    result: *mut PackedValue,
) -> Status {
    // SAFETY: the host passes valid or NULL pointers, and `args` has `count` elements.
    unsafe {
        write_value_result(result, || {
            deref_non_null(function, "function")?
                .call(&read_context(context)?, borrow_slice(args, count, "args")?)
        })
    }
}

/// Creates an owned function value, to call or to pass to `registry._CAPI_RegisterFunction`.
///
/// `deleter` may be NULL. Otherwise it is called with `user` when the last reference is released,
/// or on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_func_create(
    callback: Callback,
    user: *mut c_void,
    deleter: Deleter,
    out: *mut PackedValue,
) -> Status {
    // SAFETY: the contract of `Deleter` allows one call on any thread.
    let user = unsafe { ExternalOwner::new(user, deleter) };
    let create_function = || {
        let Some(callback) = callback else {
            fail!(ValueError, "callback is NULL; expected a function")
        };
        Ok(Value::from_function(Function::new(move |context, args| {
            let mut result = PackedValue::NONE;
            // SAFETY: the arguments are valid for the call, as the contract of `Callback` requires.
            let status =
                unsafe { callback(user.as_ptr(), context, args.as_ptr(), args.len(), &mut result) };
            // SAFETY: the contract of `Callback` requires a scalar or an owned value.
            let result = unsafe { Value::from_packed(result) };
            if status == Status::Ok as i32 { Ok(result) } else { Err(take_last_error(status)) }
        })))
    };
    // SAFETY: the host passes a valid or NULL `out`.
    unsafe { write_value_result(out, create_function) }
}
