//! The ABI version, and the ownership of values.

use super::boundary::{deref_non_null, run_at_boundary, write_value_result};
use crate::base::Status;
use crate::registry::{PackedValue, Value};
use std::mem;

/// Incremented by any change that could break a program built with an earlier header.
pub const GF_ABI_VERSION: u32 = 1;

/// Returns the `GF_ABI_VERSION` that the library was built with.
#[unsafe(no_mangle)]
pub extern "C" fn gf_abi_version() -> u32 {
    GF_ABI_VERSION
}

/// Stores an owned copy of `*value` in `*out`. Handles are shared, and everything else is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_value_copy(value: *const PackedValue, out: *mut PackedValue) -> Status {
    // SAFETY: the host passes valid or NULL pointers.
    unsafe { write_value_result(out, || deref_non_null(value, "value")?.to_owned()) }
}

/// Frees an owned value and its contents, and sets `*value` to none. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_value_release(value: *mut PackedValue) {
    // SAFETY: the host passes a valid or NULL pointer.
    let owned_value = unsafe { value.as_mut() }.map(|value| mem::replace(value, PackedValue::NONE));
    if let Some(packed) = owned_value.filter(PackedValue::owns_memory) {
        run_at_boundary(move || {
            // SAFETY: the host passes an owned value, and its copy has been reset to none.
            drop(unsafe { Value::from_packed(packed) });
            Ok(())
        });
    }
}
