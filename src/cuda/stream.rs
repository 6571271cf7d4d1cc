//! A borrowed CUDA stream, and the copies and fills that can be enqueued on it.

use super::driver::{call_checked, call_driver};
use crate::base::{Result, ensure};
use cudarc::driver::sys::{self, CUresult, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE};
use std::ffi::c_void;

/// A stream that the application or a `Gpu` owns. Every method that calls the driver needs the
/// stream's context to be current.
#[derive(Clone, Copy)]
pub struct Stream {
    handle: usize,
    /// From `cuStreamGetId`. Unlike a handle, an ID is never reused for a later stream.
    pub id: u64,
}

impl Stream {
    /// `CU_STREAM_LEGACY`. A NULL handle means the same stream.
    const LEGACY_HANDLE: usize = 1;
    /// `CU_STREAM_PER_THREAD`.
    const PER_THREAD_HANDLE: usize = 2;
    /// The `id` of every stream while it captures a CUDA graph, whose work may run on any stream.
    pub const CAPTURING_ID: u64 = u64::MAX;

    /// # Safety
    /// `handle` must be NULL or a stream of the current context, and must not be destroyed while
    /// the result is used for driver calls.
    pub unsafe fn from_raw(handle: *mut c_void) -> Result<Self> {
        // This check is first: inside a capture, `cuStreamGetId` fails and invalidates the capture.
        let mut capture_status = CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the caller guarantees the handle, and the output pointer is valid.
        unsafe { call_checked!(cuStreamIsCapturing(handle.cast(), &mut capture_status)) }?;
        let mut id = Self::CAPTURING_ID;
        if capture_status == CU_STREAM_CAPTURE_STATUS_NONE {
            // SAFETY: as above.
            unsafe { call_checked!(cuStreamGetId(handle.cast(), &mut id)) }?;
        }
        Ok(Self { handle: handle as usize, id })
    }

    pub fn is_capturing(self) -> bool {
        self.id == Self::CAPTURING_ID
    }

    /// Call this before any work that a CUDA graph cannot replay, which would invalidate a capture.
    pub fn ensure_not_capturing(self) -> Result {
        ensure!(
            !self.is_capturing(),
            RuntimeError,
            "the stream is capturing a CUDA graph, and this call cannot be captured; only gather and aggregation can, with all arrays on the GPU and int32 or int64 IDs"
        );
        Ok(())
    }

    pub fn as_raw(self) -> sys::CUstream {
        self.handle as sys::CUstream
    }

    /// Whether this is the legacy default stream, which can be neither destroyed nor captured.
    pub fn is_legacy_default(self) -> bool {
        self.handle <= Self::LEGACY_HANDLE
    }

    /// Returns a stream on which any thread can record an event after this stream's work. The
    /// per-thread handle means a different stream on each thread, so it becomes the legacy stream.
    pub fn for_any_thread(self) -> Self {
        match self.handle {
            Self::PER_THREAD_HANDLE => Self { handle: Self::LEGACY_HANDLE, ..self },
            _ => self,
        }
    }

    /// Blocks until all enqueued work has completed.
    pub fn synchronize(self) -> Result {
        self.ensure_not_capturing()?;
        // SAFETY: the handle is live, by the contract of `from_raw`.
        unsafe { call_checked!(cuStreamSynchronize(self.as_raw())) }
    }

    /// Whether all enqueued work has completed. Fails if any of it has failed.
    pub fn is_idle(self) -> Result<bool> {
        // SAFETY: the handle is live, by the contract of `from_raw`.
        let code = unsafe { call_driver!(cuStreamQuery(self.as_raw())) };
        if code == CUresult::CUDA_ERROR_NOT_READY {
            return Ok(false);
        }
        code.into_result("a kernel on the stream").map(|()| true)
    }

    /// Enqueues a fill of `size_bytes` bytes at `address` with `value`.
    ///
    /// # Safety
    /// The range must be writable GPU memory that stays allocated until the fill completes.
    pub unsafe fn fill_bytes(self, address: usize, value: u8, size_bytes: usize) -> Result {
        // SAFETY: the caller guarantees the range.
        unsafe { call_checked!(cuMemsetD8Async(address as u64, value, size_bytes, self.as_raw())) }
    }

    /// Enqueues a copy. Each address may be in host or GPU memory.
    ///
    /// # Safety
    /// Both ranges must stay valid until the copy completes, and nothing else may access the
    /// destination until then.
    pub unsafe fn copy_bytes(self, destination: usize, source: usize, size_bytes: usize) -> Result {
        let (destination, source) = (destination as u64, source as u64);
        // SAFETY: the caller guarantees both ranges.
        unsafe { call_checked!(cuMemcpyAsync(destination, source, size_bytes, self.as_raw())) }
    }
}
