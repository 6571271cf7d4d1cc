//! Zero-copy import and export of tensors.

use super::boundary::{deref_non_null, run_at_boundary, write_result, write_value_result};
use super::function::Deleter;
use crate::base::{Result, Status, ensure};
use crate::memory::ExternalOwner;
use crate::registry::{FromArg, PackedValue, Value};
use crate::tensor::{Array, ManagedDlpack, ManagedTensor, ManagedTensorVersioned, Tensor};
use std::ffi::c_void;
use std::ptr::null_mut;

/// # Safety
/// `value` is NULL or valid for `'a`.
unsafe fn get_tensor<'a>(value: *const PackedValue) -> Result<&'a Tensor> {
    // SAFETY: guaranteed by the caller.
    FromArg::from_arg(unsafe { deref_non_null(value, "tensor") }?)
        .map_err(|error| error.with_prefix("tensor"))
}

/// # Safety
/// `managed` is NULL or a structure that the caller owns, and `out` is NULL or valid for writes.
unsafe fn import_dlpack<M: ManagedDlpack>(managed: *mut M, out: *mut PackedValue) -> Status {
    // The import comes first, so that the deleter runs even if `out` is NULL.
    // SAFETY: `managed` is imported only if it is not NULL, and the caller transfers ownership.
    let imported = unsafe {
        deref_non_null(managed, "managed").map(drop).and_then(|()| M::import_tensor(managed))
    };
    // SAFETY: guaranteed by the caller.
    unsafe { write_value_result(out, || imported.map(Value::from_tensor)) }
}

/// Creates an owned tensor value that references the caller's memory. `flags` is 0 or
/// `GF_READ_ONLY`.
///
/// The memory must stay valid until `deleter` is called with `user`, which also happens on failure.
/// If `deleter` is NULL, it must outlive the tensor and every graph and pinned view created from
/// it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_tensor_wrap(
    array: *const Array,
    flags: u64,
    user: *mut c_void,
    deleter: Deleter,
    out: *mut PackedValue,
) -> Status {
    // SAFETY: the contract of `Deleter` allows one call on any thread.
    let owner = unsafe { ExternalOwner::new(user, deleter) };
    // SAFETY: the host passes valid or NULL pointers, and keeps the array's memory alive.
    unsafe {
        write_value_result(out, || {
            Tensor::from_array(deref_non_null(array, "array")?, flags, owner)
                .map(Value::from_tensor)
        })
    }
}

/// Describes a tensor value. The pointers in `*out` are valid as long as the tensor is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_tensor_describe(tensor: *const PackedValue, out: *mut Array) -> Status {
    run_at_boundary(|| {
        ensure!(!out.is_null(), ValueError, "out is NULL; expected a pointer to a GfArray");
        // SAFETY: the host passes valid or NULL pointers, and `out` is not NULL.
        unsafe { get_tensor(tensor)?.to_array().map(|array| out.write(array)) }
    })
}

/// Creates an owned tensor value. It takes ownership of `managed`, even on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_tensor_from_dlpack(
    managed: *mut ManagedTensorVersioned,
    out: *mut PackedValue,
) -> Status {
    // SAFETY: the host passes valid or NULL pointers, and transfers ownership of `managed`.
    unsafe { import_dlpack(managed, out) }
}

/// `gf_tensor_from_dlpack` for DLPack before 1.0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_tensor_from_legacy_dlpack(
    managed: *mut ManagedTensor,
    out: *mut PackedValue,
) -> Status {
    // SAFETY: the host passes valid or NULL pointers, and transfers ownership of `managed`.
    unsafe { import_dlpack(managed, out) }
}

/// Exports a tensor value without a copy. The caller owns `*out`, and must call its deleter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_tensor_to_dlpack(
    tensor: *const PackedValue,
    out: *mut *mut ManagedTensorVersioned,
) -> Status {
    // SAFETY: the host passes valid or NULL pointers.
    unsafe { write_result(out, null_mut(), || ManagedDlpack::export_tensor(get_tensor(tensor)?)) }
}

/// `gf_tensor_to_dlpack` for DLPack before 1.0, which has no flags. A read-only tensor is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gf_tensor_to_legacy_dlpack(
    tensor: *const PackedValue,
    out: *mut *mut ManagedTensor,
) -> Status {
    // SAFETY: the host passes valid or NULL pointers.
    unsafe { write_result(out, null_mut(), || ManagedDlpack::export_tensor(get_tensor(tensor)?)) }
}
