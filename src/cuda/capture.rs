//! Keeps the library's driver calls from invalidating the application's CUDA graph capture.

use super::driver::call_driver;
use cudarc::driver::sys::CUstreamCaptureMode::{self, CU_STREAM_CAPTURE_MODE_RELAXED};
use std::marker::PhantomData;

/// Puts this thread in the relaxed capture mode, and restores its previous mode when dropped.
///
/// While any thread captures in the global mode, which is torch's default, an allocation or an
/// event query on a thread that is not in the relaxed mode fails and invalidates the capture.
pub struct RelaxedCaptureGuard {
    previous_mode: CUstreamCaptureMode,
    /// The mode is per thread, so the guard is not `Send`.
    not_send: PhantomData<*const ()>,
}

/// Sets this thread's capture mode, and returns the previous one.
fn exchange_capture_mode(mut mode: CUstreamCaptureMode) -> CUstreamCaptureMode {
    // SAFETY: the only argument points to a valid mode.
    _ = unsafe { call_driver!(cuThreadExchangeStreamCaptureMode(&mut mode)) };
    mode
}

impl RelaxedCaptureGuard {
    pub fn new() -> Self {
        let previous_mode = exchange_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
        Self { previous_mode, not_send: PhantomData }
    }
}

impl Drop for RelaxedCaptureGuard {
    fn drop(&mut self) {
        if self.previous_mode != CU_STREAM_CAPTURE_MODE_RELAXED {
            exchange_capture_mode(self.previous_mode);
        }
    }
}
