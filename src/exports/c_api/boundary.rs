//! The error boundary: converts errors and panics to a status code and a thread-local message.

use crate::base::{Error, Result, Status, catch_panics, ensure, fail};
use crate::registry::{PackedValue, Value};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};

thread_local! {
    static LAST_ERROR: RefCell<Option<(Status, CString)>> = const { RefCell::new(None) };
}

#[cold]
fn store_last_error(error: Error) -> Status {
    let message = CString::new(error.to_string().replace('\0', " ")).unwrap_or_default();
    // `try_with` fails only during thread exit.
    _ = LAST_ERROR.try_with(|last_error| last_error.replace(Some((error.get_status(), message))));
    error.get_status()
}

fn read_last_error<T>(read: impl FnOnce(&(Status, CString)) -> T) -> Option<T> {
    LAST_ERROR.try_with(|last_error| last_error.borrow().as_ref().map(read)).ok().flatten()
}

/// Takes this thread's last error, which the call that returned `status` should have stored.
pub(crate) fn take_last_error(status: i32) -> Error {
    let last_error = LAST_ERROR.try_with(RefCell::take).ok().flatten();
    let message = last_error
        .filter(|last_error| last_error.0 as i32 == status)
        .map(|last_error| last_error.1.to_string_lossy().into_owned());
    Error::new(
        Status::from_error_code(status),
        message.unwrap_or(format!("a host's function returned {status}")),
    )
}

/// Runs `body`. On an error or a panic, stores the message and returns the status code.
#[inline]
pub fn run_at_boundary(body: impl FnOnce() -> Result) -> Status {
    match catch_panics(body) {
        Ok(()) => Status::Ok,
        Err(error) => store_last_error(error),
    }
}

/// Writes the result of `body` to `out`, or `fallback` on failure. `out` may alias an input of
/// `body`, because it is written last.
///
/// # Safety
/// `out` is NULL or valid for writes.
#[inline]
pub unsafe fn write_result<T>(
    out: *mut T,
    fallback: T,
    body: impl FnOnce() -> Result<T>,
) -> Status {
    let mut result = fallback;
    let status = run_at_boundary(|| {
        ensure!(
            !out.is_null(),
            ValueError,
            "the pointer for the result is NULL; expected a writable address"
        );
        body().map(|value| result = value)
    });
    if !out.is_null() {
        // SAFETY: `out` is not NULL, so the caller guarantees that it is valid.
        unsafe { out.write(result) };
    }
    status
}

/// Like `write_result`, and transfers ownership of the value to the host.
///
/// # Safety
/// `out` is NULL or valid for writes.
#[inline]
pub unsafe fn write_value_result(
    out: *mut PackedValue,
    body: impl FnOnce() -> Result<Value>,
) -> Status {
    // SAFETY: guaranteed by the caller.
    unsafe { write_result(out, PackedValue::NONE, || body().map(Value::into_packed)) }
}

/// Dereferences the argument `name`, or fails if it is NULL.
///
/// # Safety
/// `pointer` is NULL or valid for `'a`.
#[inline]
pub unsafe fn deref_non_null<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: guaranteed by the caller.
    let Some(reference) = (unsafe { pointer.as_ref() }) else {
        fail!(ValueError, "{name} is NULL; expected a pointer to one")
    };
    Ok(reference)
}

/// Returns the status of this thread's last failed call, or `GF_OK` if none has failed.
#[unsafe(no_mangle)]
pub extern "C" fn gf_last_error_kind() -> Status {
    read_last_error(|last_error| last_error.0).unwrap_or(Status::Ok)
}

/// Returns the message of this thread's last failed call, or "". The string is valid until the
/// thread's next call.
#[unsafe(no_mangle)]
pub extern "C" fn gf_last_error_message() -> *const c_char {
    read_last_error(|last_error| last_error.1.as_ptr()).unwrap_or(c"".as_ptr())
}

/// Reports an error from a callback: `return gf_set_last_error(GF_VALUE_ERROR, "message");`
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_set_last_error(kind: i32, message: *const c_char) -> Status {
    // SAFETY: the host passes NULL or a NUL-terminated string.
    let message = if message.is_null() { c"" } else { unsafe { CStr::from_ptr(message) } };
    store_last_error(Error::new(Status::from_error_code(kind), message.to_string_lossy()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_at_boundary_converts_panic_to_internal_error() {
        assert_eq!(run_at_boundary(|| panic!("row {} is missing", 7)), Status::InternalError);
        assert_eq!(
            take_last_error(gf_last_error_kind() as i32).to_string(),
            "graphfeed panicked: row 7 is missing"
        );
    }
}
