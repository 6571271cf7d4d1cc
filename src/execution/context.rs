//! The C structs with which the application selects a call's device, stream and allocator.

use crate::base::{Device, RawDevice, Result};
use std::ffi::c_void;
use std::ptr;

/// The application's allocator for results. It must stay valid until they are all released.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Allocator {
    /// Passed to both functions.
    pub user: *mut c_void,
    /// Returns `bytes` (never 0) aligned to 16, ready for use on `stream`, or NULL if it is out
    /// of memory. It is called on the thread that made the call.
    pub allocate: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            device: RawDevice,
            bytes: usize,
            stream: *mut c_void,
        ) -> *mut c_void,
    >,
    /// Frees memory, on any thread. Work may still be enqueued on the stream that it was
    /// allocated for, but on no other.
    pub release: Option<
        unsafe extern "C" fn(user: *mut c_void, device: RawDevice, data: *mut c_void, bytes: usize),
    >,
}

/// The execution context of a call. Zero it, set `size`, then set the fields that you need.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Context {
    /// `sizeof(GfContext)`. Fields past this size count as zero.
    pub size: usize,
    /// A GPU named here runs the call even if every input is on the host. Otherwise the call runs
    /// on the GPU that holds an input, or on the CPU.
    pub device: RawDevice,
    /// The `CUstream` that orders the call's GPU work. NULL is the legacy default stream.
    pub stream: *mut c_void,
    /// The allocator for results. NULL selects the library's own pool.
    pub allocator: *const Allocator,
}

impl Context {
    /// The context of a call that passes NULL.
    pub const DEFAULT: Self = Self {
        size: size_of::<Self>(),
        device: RawDevice { kind: 0, id: 0 },
        stream: ptr::null_mut(),
        allocator: ptr::null(),
    };

    /// Returns `device`, where a zeroed one means the CPU.
    pub(crate) fn get_requested_device(&self) -> Result<Device> {
        if self.device.kind == 0 { Ok(Device::Cpu) } else { self.device.try_into() }
    }
}
