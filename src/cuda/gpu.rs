//! One GPU: its primary context, the library's streams on it, and raw allocation.

use super::capture::RelaxedCaptureGuard;
use super::driver::{call_checked, ensure_not_forked, get_gpu_count};
use crate::base::{Device, Result, Status, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute, CUstream_flags};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use std::ffi::c_void;
use std::ptr::null_mut;

/// The blocks of `BLOCK_SIZE` threads that one multiprocessor can hold at once.
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;
/// The first major compute capability with programmatic dependent launch.
const MIN_DEPENDENT_LAUNCH_CAPABILITY: i32 = 9;

/// The per-process state of one GPU. Driver handles are stored as integers, since the driver lets
/// any thread use them, and are never destroyed.
pub struct Gpu {
    ordinal: u32,
    context: usize,
    multiprocessor_count: usize,
    l2_cache_bytes: usize,
    /// Whether a kernel can be launched before the previous one has flushed its writes, and wait
    /// for that itself. CUDA calls this programmatic dependent launch.
    pub(super) has_dependent_launch: bool,
    side_stream: OnceCell<usize>,
    idle_streams: Mutex<Vec<usize>>,
    pub(super) idle_events: Mutex<Vec<usize>>,
}

static GPUS: [OnceCell<Gpu>; Gpu::MAX_COUNT] = [const { OnceCell::new() }; Gpu::MAX_COUNT];

/// A stream for one user at a time. Dropping it keeps the handle for reuse, because the memory pool
/// caches blocks by stream.
pub struct PooledStream {
    gpu: &'static Gpu,
    handle: usize,
}

impl PooledStream {
    pub fn as_raw(&self) -> *mut c_void {
        self.handle as *mut c_void
    }
}

impl Drop for PooledStream {
    fn drop(&mut self) {
        self.gpu.idle_streams.lock().push(self.handle);
    }
}

/// Keeps a GPU's context current on this thread, and restores the previous one when dropped.
pub struct ContextGuard {
    /// False if the context was already current.
    is_pushed: bool,
    _capture_mode: RelaxedCaptureGuard,
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        if self.is_pushed {
            // SAFETY: the output pointer is valid, and this guard pushed the context that it pops.
            _ = unsafe { call_checked!(cuCtxPopCurrent_v2(&mut null_mut())) };
        }
    }
}

impl Gpu {
    /// GPUs with this ordinal or a higher one are not used.
    pub const MAX_COUNT: usize = 32;

    /// Returns the GPU, and retains its primary context on first use.
    pub fn from_ordinal(ordinal: u32) -> Result<&'static Self> {
        let gpu_count = get_gpu_count()?.min(Self::MAX_COUNT as u32);
        ensure!(
            ordinal < gpu_count,
            ValueError,
            "device: there is no cuda:{ordinal}; found {gpu_count} GPUs"
        );
        GPUS[ordinal as usize].get_or_try_init(|| Self::initialize(ordinal))
    }

    /// Iterates over the GPUs that this process has used. A forked child has none.
    pub fn iter_initialized() -> impl Iterator<Item = &'static Self> {
        GPUS.iter().filter_map(OnceCell::get).filter(|_| ensure_not_forked().is_ok())
    }

    fn initialize(ordinal: u32) -> Result<Self> {
        let (mut device, mut context) = (0, null_mut());
        // SAFETY: the output pointers are valid, and the driver validates `ordinal`.
        unsafe {
            call_checked!(cuDeviceGet(&mut device, ordinal as i32))?;
            call_checked!(cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        let get_attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the output pointer and `device` are valid.
            unsafe { call_checked!(cuDeviceGetAttribute(&mut value, attribute, device)) }
                .map(|()| value)
        };
        let multiprocessor_count =
            get_attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let l2_cache_bytes = get_attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?;
        let major_capability =
            get_attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        log::info!("using cuda:{ordinal}, with {multiprocessor_count} multiprocessors");
        Ok(Self {
            ordinal,
            context: context as usize,
            multiprocessor_count: multiprocessor_count as usize,
            l2_cache_bytes: l2_cache_bytes as usize,
            has_dependent_launch: major_capability >= MIN_DEPENDENT_LAUNCH_CAPABILITY,
            side_stream: OnceCell::new(),
            idle_streams: Mutex::default(),
            idle_events: Mutex::default(),
        })
    }

    pub fn get_ordinal(&self) -> u32 {
        self.ordinal
    }

    pub fn get_device(&self) -> Device {
        Device::Cuda(self.ordinal)
    }

    pub fn get_l2_cache_bytes(&self) -> usize {
        self.l2_cache_bytes
    }

    /// Returns the grid size for a grid-stride kernel with `block_count` blocks of work: at least
    /// 1, and at most the number of blocks that fills the GPU once.
    pub fn limit_grid_size(&self, block_count: usize) -> usize {
        block_count.clamp(1, self.multiprocessor_count * BLOCKS_PER_MULTIPROCESSOR)
    }

    /// Makes the primary context current on this thread. Fails in a forked child.
    pub fn make_current(&self) -> Result<ContextGuard> {
        ensure_not_forked()?;
        let mut current_context = null_mut();
        // SAFETY: the only argument is a valid output pointer.
        unsafe { call_checked!(cuCtxGetCurrent(&mut current_context)) }?;
        let is_pushed = current_context as usize != self.context;
        if is_pushed {
            // SAFETY: the primary context is retained and never released.
            unsafe { call_checked!(cuCtxPushCurrent_v2(self.context as sys::CUcontext)) }?;
        }
        Ok(ContextGuard { is_pushed, _capture_mode: RelaxedCaptureGuard::new() })
    }

    /// The stream has the highest priority, so its blocks start while a model's kernels fill the GPU.
    fn create_stream(&self) -> Result<usize> {
        let _context = self.make_current()?;
        let (mut stream, mut lowest_priority, mut highest_priority) = (null_mut(), 0, 0);
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the output pointers are valid.
        unsafe {
            call_checked!(cuCtxGetStreamPriorityRange(
                &mut lowest_priority,
                &mut highest_priority
            ))?;
            call_checked!(cuStreamCreateWithPriority(&mut stream, flags, highest_priority))?;
        }
        Ok(stream as usize)
    }

    /// Returns the shared stream for work that overlaps with the application's own stream.
    pub fn get_side_stream(&self) -> Result<*mut c_void> {
        let handle = self.side_stream.get_or_try_init(|| self.create_stream())?;
        Ok(*handle as *mut c_void)
    }

    pub fn is_side_stream(&self, stream: *mut c_void) -> bool {
        self.side_stream.get() == Some(&stream.addr())
    }

    /// Returns an idle stream, or a new one.
    pub fn acquire_stream(&'static self) -> Result<PooledStream> {
        let idle_handle = self.idle_streams.lock().pop();
        let handle = idle_handle.map_or_else(|| self.create_stream(), Ok)?;
        Ok(PooledStream { gpu: self, handle })
    }

    /// Returns the bytes of GPU memory that no process has allocated.
    pub fn get_free_bytes(&self) -> Result<usize> {
        let _context = self.make_current()?;
        let (mut free_bytes, mut total_bytes) = (0, 0);
        // SAFETY: the output pointers are valid.
        unsafe { call_checked!(cuMemGetInfo_v2(&mut free_bytes, &mut total_bytes)) }?;
        Ok(free_bytes)
    }

    /// Returns the address of new GPU memory, or `None` if the GPU is out of memory.
    pub fn allocate_device_memory(&self, size_bytes: usize) -> Result<Option<usize>> {
        let _context = self.make_current()?;
        let mut address = 0;
        // SAFETY: the output pointer is valid.
        let result = unsafe { call_checked!(cuMemAlloc_v2(&mut address, size_bytes)) };
        map_out_of_memory_to_none(result.map(|()| address as usize))
    }

    /// Returns the address of new pinned host memory that every GPU maps, or `None` if the system
    /// is out of memory.
    pub fn allocate_pinned_memory(&self, size_bytes: usize) -> Result<Option<usize>> {
        let _context = self.make_current()?;
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        let mut pointer = null_mut();
        // SAFETY: the output pointer is valid.
        let result = unsafe { call_checked!(cuMemHostAlloc(&mut pointer, size_bytes, flags)) };
        map_out_of_memory_to_none(result.map(|()| pointer as usize))
    }

    /// Frees GPU memory. The driver first waits for all enqueued work. A failure is ignored: it
    /// happens only when the driver is unavailable, at exit or after a fork.
    ///
    /// # Safety
    /// `address` must come from `allocate_device_memory`, and must not be used again.
    pub unsafe fn free_device_memory(&self, address: usize) {
        let Ok(_context) = self.make_current() else { return };
        // SAFETY: the caller guarantees `address`.
        _ = unsafe { call_checked!(cuMemFree_v2(address as u64)) };
    }

    /// Like `free_device_memory`, for pinned host memory.
    ///
    /// # Safety
    /// `address` must come from `allocate_pinned_memory`, and must not be used again.
    pub unsafe fn free_pinned_memory(&self, address: usize) {
        let Ok(_context) = self.make_current() else { return };
        // SAFETY: the caller guarantees `address`.
        _ = unsafe { call_checked!(cuMemFreeHost(address as *mut c_void)) };
    }
}

fn map_out_of_memory_to_none(address: Result<usize>) -> Result<Option<usize>> {
    match address {
        Err(error) if error.get_status() == Status::MemoryError => Ok(None),
        address => address.map(Some),
    }
}
