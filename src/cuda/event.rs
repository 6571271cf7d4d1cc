//! CUDA events, whose handles are pooled for each GPU.

use super::capture::RelaxedCaptureGuard;
use super::driver::{call_checked, call_driver, ensure_not_forked};
use super::gpu::Gpu;
use super::stream::Stream;
use crate::base::Result;
use cudarc::driver::sys::{self, CUevent_flags, CUresult};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// An event that has been recorded once. Dropping it returns the handle to the GPU's pool.
pub struct Event {
    gpu: &'static Gpu,
    handle: usize,
    stream_id: u64,
    /// Many buffers share an event, and each driver call takes about a microsecond.
    is_known_complete: AtomicBool,
}

impl Event {
    /// Records an event after the work enqueued on `stream`. The GPU's context must be current.
    pub fn record(gpu: &'static Gpu, stream: Stream) -> Result<Arc<Self>> {
        stream.ensure_not_capturing()?;
        let mut handle =
            gpu.idle_events.lock().pop().map_or(null_mut(), |idle| idle as sys::CUevent);
        if handle.is_null() {
            let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            // SAFETY: the output pointer is valid.
            unsafe { call_checked!(cuEventCreate(&mut handle, flags)) }?;
        }
        let event = Self {
            gpu,
            handle: handle as usize,
            stream_id: stream.id,
            is_known_complete: AtomicBool::new(false),
        };
        // SAFETY: event handles are never destroyed, and `stream` is live.
        unsafe { call_checked!(cuEventRecord(handle, stream.as_raw())) }?;
        Ok(Arc::new(event))
    }

    pub fn get_gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// Returns the ID of the stream on which the event was recorded.
    pub fn get_stream_id(&self) -> u64 {
        self.stream_id
    }

    /// Work that failed, or that belongs to the parent of a fork, counts as complete.
    pub fn is_complete(&self) -> bool {
        if self.is_known_complete.load(Acquire) || ensure_not_forked().is_err() {
            return true;
        }
        let _capture_mode = RelaxedCaptureGuard::new();
        // SAFETY: event handles are never destroyed.
        let code = unsafe { call_driver!(cuEventQuery(self.as_raw())) };
        self.is_known_complete.fetch_or(code == CUresult::CUDA_SUCCESS, Release);
        code != CUresult::CUDA_ERROR_NOT_READY
    }

    /// Blocks this thread until the event has completed.
    pub fn synchronize(&self) -> Result {
        ensure_not_forked()?;
        if self.is_known_complete.load(Acquire) {
            return Ok(());
        }
        let _capture_mode = RelaxedCaptureGuard::new();
        // SAFETY: event handles are never destroyed.
        unsafe { call_checked!(cuEventSynchronize(self.as_raw())) }?;
        self.is_known_complete.store(true, Release);
        Ok(())
    }

    /// Makes later work on `stream` wait for the event, without blocking this thread.
    pub fn enqueue_wait(&self, stream: Stream) -> Result {
        if self.stream_id == stream.id || self.is_known_complete.load(Acquire) {
            return Ok(());
        }
        // SAFETY: event handles are never destroyed, and `stream` is live.
        unsafe { call_checked!(cuStreamWaitEvent(stream.as_raw(), self.as_raw(), 0)) }
    }

    fn as_raw(&self) -> sys::CUevent {
        self.handle as sys::CUevent
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if ensure_not_forked().is_ok() {
            self.gpu.idle_events.lock().push(self.handle);
        }
    }
}
