//! `cuMemHostRegister` and related queries. Each function needs a current context.

use super::driver::call_checked;
use crate::base::{Result, ensure};
use cudarc::driver::sys::{self, CUpointer_attribute, CUpointer_attribute::*};
use std::ffi::c_void;
use std::ops::Range;

/// Pins `addresses`, and maps them for every GPU at the same addresses.
///
/// # Safety
/// The range must stay allocated until `unregister_range` is called for it.
pub unsafe fn register_range(addresses: Range<usize>) -> Result {
    // The read-only flag is never set: it can hang the driver on a file mapping.
    let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
    let start = addresses.start as *mut c_void;
    // SAFETY: the caller guarantees the range.
    unsafe { call_checked!(cuMemHostRegister_v2(start, addresses.len(), flags)) }?;
    let mut device_address = 0;
    // SAFETY: `start` is registered, and the output pointer is valid.
    let lookup =
        unsafe { call_checked!(cuMemHostGetDevicePointer_v2(&mut device_address, start, 0)) };
    let is_identity_mapped = lookup.is_ok() && device_address as usize == addresses.start;
    if !is_identity_mapped {
        // SAFETY: the range was registered above, and no kernel has used it.
        unsafe { unregister_range(addresses.start) }?;
    }
    ensure!(is_identity_mapped, RuntimeError, "this system maps pinned memory at another address");
    Ok(())
}

/// # Safety
/// `start` must be the start of a range given to `register_range`, which no kernel uses afterwards.
pub unsafe fn unregister_range(start: usize) -> Result {
    // SAFETY: the caller guarantees `start`.
    unsafe { call_checked!(cuMemHostUnregister(start as *mut c_void)) }
}

/// Returns the end of the pinned range that contains `address`, if it is mapped for the GPU at the
/// same address.
pub fn find_registered_range_end(address: usize) -> Option<usize> {
    let get_attribute = |attribute: CUpointer_attribute| {
        let mut value = 0_usize;
        let output = (&raw mut value).cast();
        // SAFETY: each attribute below is 8 bytes wide, and the driver does not access `address`.
        unsafe { call_checked!(cuPointerGetAttribute(output, attribute, address as u64)) }.ok()?;
        Some(value)
    };
    if get_attribute(CU_POINTER_ATTRIBUTE_DEVICE_POINTER)? != address {
        return None;
    }
    let start = get_attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)?;
    let end = start + get_attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE)?;
    (end > address).then_some(end)
}
