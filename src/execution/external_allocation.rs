//! Memory from the application's `Allocator`.

use super::context::Allocator;
use crate::base::{Device, Result, ensure, fail};
use std::ffi::c_void;

/// The alignment that `graphfeed.h` requires of `Allocator::allocate`.
const REQUIRED_ALIGNMENT: usize = 16;

/// Calls `Allocator::release` when dropped.
pub struct ExternalAllocation {
    allocator: Allocator,
    device: Device,
    data: *mut c_void,
    size_bytes: usize,
}

// SAFETY: `graphfeed.h` requires `release` to work on any thread.
unsafe impl Send for ExternalAllocation {}
// SAFETY: a shared reference exposes only the address.
unsafe impl Sync for ExternalAllocation {}

impl ExternalAllocation {
    /// # Safety
    /// `allocator` must meet the contract in `graphfeed.h`, and `stream` must be NULL or live.
    pub unsafe fn new(
        allocator: Allocator,
        device: Device,
        size_bytes: usize,
        stream: *mut c_void,
    ) -> Result<Self> {
        let (Some(allocate), Some(_)) = (allocator.allocate, allocator.release) else {
            fail!(ValueError, "the context's allocator needs both `allocate` and `release`");
        };
        // SAFETY: the caller guarantees the allocator and the stream.
        let data = unsafe { allocate(allocator.user, device.into(), size_bytes, stream) };
        ensure!(
            !data.is_null(),
            MemoryError,
            "the host's allocator has no {size_bytes} bytes on {device}"
        );
        // Constructed before the alignment check, so that a failure releases the memory.
        let allocation = Self { allocator, device, data, size_bytes };
        ensure!(
            data.addr().is_multiple_of(REQUIRED_ALIGNMENT),
            ValueError,
            "the host's allocator gave {data:?}, which is not aligned to {REQUIRED_ALIGNMENT}"
        );
        Ok(allocation)
    }

    pub fn get_address(&self) -> usize {
        self.data as usize
    }
}

impl Drop for ExternalAllocation {
    fn drop(&mut self) {
        if let Some(release) = self.allocator.release {
            // SAFETY: the arguments are those of the `allocate` call, and this runs once.
            unsafe { release(self.allocator.user, self.device.into(), self.data, self.size_bytes) };
        }
    }
}
