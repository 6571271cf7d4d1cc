//! The scope in which one call enqueues work on one CUDA stream.

use super::completion::CompletionState;
use super::retained_buffers::RetainedBuffers;
use super::scalar::ScalarResult;
use super::workspace::{MinTable, ScanState, SlotWidth, Workspace};
use crate::base::{Device, Result};
use crate::cuda::{self, ContextGuard, Event, Gpu, Kernel, KernelArgument, LaunchShape, Stream};
use crate::memory::{self, Buffer, BufferAccess, BufferOwner, MemoryPool, PooledBlock, pinning};
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

/// Keeps the GPU's context current, and orders the call's work after earlier writes to its inputs.
///
/// Dropping it does not synchronize the stream. It records one event on every buffer that the work
/// accesses, which later calls and the buffers' destructors wait for.
///
/// While the stream captures a CUDA graph, the graph takes ownership of the library's memory that
/// the work accesses, and anything that involves the host is an error.
pub struct StreamScope {
    gpu: &'static Gpu,
    stream: Stream,
    /// Acquired on first use.
    workspace: RefCell<Option<Workspace>>,
    retained_buffers: RefCell<RetainedBuffers>,
    completion: RefCell<CompletionState>,
    /// An event after the work that preceded the call, if opening the scope recorded one.
    opening_event: Option<Arc<Event>>,
    uploads: RefCell<PendingUploads>,
    /// The last write that the stream was made to wait for. The arrays of one result share it.
    awaited_write: RefCell<Option<Arc<Event>>>,
    /// The temporary memory of captured work.
    captured_blocks: RefCell<Vec<PooledBlock>>,
    releases_retired_memory: Cell<bool>,
    /// The last field, so that the context is current while the others are dropped.
    _context: ContextGuard,
}

/// The enqueued host-to-device copies. The scope waits for them when it is dropped, because the
/// application may modify host memory as soon as the call returns.
#[derive(Default)]
struct PendingUploads {
    source_buffers: SmallVec<[Arc<Buffer>; 4]>,
    /// Follows the last copy.
    completion_event: Option<Arc<Event>>,
}

/// Whether a call may be captured in a CUDA graph.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CapturePolicy {
    Reject,
    Allow,
}

impl StreamScope {
    /// # Safety
    /// `raw_stream` must be NULL, or a stream of `gpu` that outlives the scope.
    pub(super) unsafe fn open(
        gpu: &'static Gpu,
        raw_stream: *mut c_void,
        capture_policy: CapturePolicy,
    ) -> Result<Self> {
        let context = gpu.make_current()?;
        // SAFETY: the context is current, and the caller guarantees the handle.
        let stream = unsafe { Stream::from_raw(raw_stream) }?;
        if capture_policy == CapturePolicy::Reject {
            stream.ensure_not_capturing()?;
        }
        let mut opening_event = None;
        if !stream.is_capturing() {
            cuda::drop_released_graph_resources();
            opening_event = memory::fence_retired(gpu, stream)?;
        }
        Ok(Self {
            gpu,
            stream,
            workspace: RefCell::default(),
            retained_buffers: RefCell::default(),
            completion: RefCell::new(CompletionState::Complete),
            opening_event,
            uploads: RefCell::default(),
            awaited_write: RefCell::default(),
            captured_blocks: RefCell::default(),
            releases_retired_memory: Cell::new(true),
            _context: context,
        })
    }

    /// Opens a second scope on the same stream, for use within the same call.
    pub(super) fn open_nested(&self) -> Result<Self> {
        // SAFETY: the stream is live for the whole call.
        unsafe { Self::open(self.gpu, self.get_raw_stream(), CapturePolicy::Reject) }
    }

    pub fn get_gpu(&self) -> &'static Gpu {
        self.gpu
    }

    pub fn get_raw_stream(&self) -> *mut c_void {
        self.stream.as_raw().cast()
    }

    /// Whether the work is recorded in a CUDA graph. The host then cannot read any of its results.
    pub fn is_capturing(&self) -> bool {
        self.stream.is_capturing()
    }

    pub fn is_side_stream(&self) -> bool {
        self.gpu.is_side_stream(self.get_raw_stream())
    }
}

/// Memory.
impl StreamScope {
    /// Allocates temporary GPU memory. Reuse is stream-ordered, so the block may be dropped as soon
    /// as the work on it is enqueued.
    pub fn allocate_from_pool(&self, size_bytes: usize) -> Result<PooledBlock> {
        let block = MemoryPool::Gpu(self.gpu).allocate(size_bytes, self.stream.id)?;
        if !self.is_capturing() {
            return Ok(block);
        }
        let alias = block.create_alias();
        self.captured_blocks.borrow_mut().push(block);
        Ok(alias)
    }

    /// Allocates GPU memory that may outlive the call, without rounding to a size class.
    pub(super) fn allocate_exact(&self, size_bytes: usize) -> Result<PooledBlock> {
        MemoryPool::Gpu(self.gpu).allocate_exact(size_bytes, self.stream.id)
    }

    /// Wraps new GPU memory in a buffer that is retained for writing.
    pub(super) fn adopt_allocation(&self, extent: Range<usize>, owner: BufferOwner) -> Arc<Buffer> {
        let buffer = Buffer::for_stream(self.gpu, self.stream, extent, owner);
        self.retained_buffers.borrow_mut().push(buffer.clone(), BufferAccess::Write);
        buffer
    }

    /// Keeps `buffer` alive for the call's work, and orders that work after the library's last
    /// write to it.
    pub fn retain_buffer(&self, buffer: &Arc<Buffer>, access: BufferAccess) -> Result {
        if buffer.get_device() == Device::Cpu {
            self.stream.ensure_not_capturing()?;
        }
        let is_new = self.retained_buffers.borrow_mut().insert(buffer, access);
        if is_new { self.wait_for_last_write(buffer) } else { Ok(()) }
    }

    /// Releases the read-only buffers early. A `ScalarResult` must have shown that every kernel
    /// has finished reading them.
    pub fn release_inputs(&self) {
        // Dropped after the borrow ends, since a deleter may call the library.
        let inputs = self.retained_buffers.borrow_mut().take_inputs();
        drop(inputs);
    }

    /// Leaves it to other threads' calls to free retired memory, which dropping a scope otherwise does.
    pub fn skip_retired_memory(&self) {
        self.releases_retired_memory.set(false);
    }

    /// Makes `buffer` safe for the application to use on this stream.
    pub fn export_buffer(&self, buffer: &Buffer) -> Result {
        self.record_stream(buffer);
        self.wait_for_last_write(buffer)
    }

    /// Delays the reuse of `buffer` until this stream has finished with it. It enqueues no wait.
    pub fn record_stream(&self, buffer: &Buffer) {
        buffer.record_external_stream(self.stream.for_any_thread());
    }

    fn wait_for_last_write(&self, buffer: &Buffer) -> Result {
        let Some(write) = buffer.get_last_write() else { return Ok(()) };
        let mut awaited_write = self.awaited_write.borrow_mut();
        if awaited_write.as_ref().is_none_or(|awaited| !Arc::ptr_eq(awaited, &write)) {
            self.wait_for_event(&write)?;
            *awaited_write = Some(write);
        }
        Ok(())
    }
}

/// Launches, fills and copies.
impl StreamScope {
    /// Returns the stream, and invalidates the completion event. All enqueued work goes through this.
    fn begin_enqueue(&self) -> Stream {
        self.completion.replace(CompletionState::Unrecorded);
        self.stream
    }

    /// The function behind `launch!`. A `grid_size` of 0 enqueues nothing.
    ///
    /// # Safety
    /// See `launch!`.
    #[inline]
    pub unsafe fn launch<const COUNT: usize>(
        &self,
        kernel: &Kernel,
        shape: impl Into<LaunchShape>,
        arguments: [KernelArgument; COUNT],
    ) -> Result {
        let shape = shape.into();
        // The driver rejects an empty grid.
        if shape.grid_size == 0 {
            return Ok(());
        }
        // SAFETY: the caller guarantees the arguments.
        unsafe { kernel.launch(self.gpu, self.begin_enqueue(), shape, arguments) }
    }

    /// # Safety
    /// The range must be writable GPU memory that the scope retains, or a scratch block of its stream.
    pub unsafe fn fill_zeros(&self, address: usize, size_bytes: usize) -> Result {
        // SAFETY: the caller guarantees the range.
        unsafe { self.begin_enqueue().fill_bytes(address, 0, size_bytes) }
    }

    /// Enqueues a copy. Each address may be in host or GPU memory.
    ///
    /// # Safety
    /// Both ranges must stay valid until the copy completes. The caller must synchronize before the
    /// CPU accesses the destination or modifies the source.
    pub unsafe fn copy_bytes(
        &self,
        destination: usize,
        source: usize,
        size_bytes: usize,
    ) -> Result {
        self.stream.ensure_not_capturing()?;
        let mut offset = 0;
        while offset < size_bytes {
            let (destination, source) = (destination + offset, source + offset);
            // The driver rejects a copy that crosses the end of a registered range.
            let chunk_bytes =
                pinning::clamp_to_segment_end([destination, source], size_bytes - offset);
            // SAFETY: the chunk is within the ranges that the caller guarantees.
            unsafe { self.begin_enqueue().copy_bytes(destination, source, chunk_bytes) }?;
            offset += chunk_bytes;
        }
        Ok(())
    }

    /// Enqueues a host-to-device copy, which the scope waits for when it is dropped.
    ///
    /// # Safety
    /// The source range must be in `source_buffer`. The destination is as for `fill_zeros`.
    pub unsafe fn upload_bytes(
        &self,
        destination: usize,
        source: usize,
        size_bytes: usize,
        source_buffer: &Arc<Buffer>,
    ) -> Result {
        let mut uploads = self.uploads.borrow_mut();
        uploads.source_buffers.push(source_buffer.clone());
        // SAFETY: `uploads` keeps the source alive, and the caller guarantees the destination.
        let copy_result = unsafe { self.copy_bytes(destination, source, size_bytes) };
        // Recorded after a failure too: an earlier chunk of the copy may be enqueued.
        uploads.completion_event = self.record_completion()?;
        copy_result
    }
}

/// The workspace: scalar results, scan states and min tables.
impl StreamScope {
    fn with_workspace<T>(&self, access: impl FnOnce(&mut Workspace) -> Result<T>) -> Result<T> {
        self.stream.ensure_not_capturing()?;
        match &mut *self.workspace.borrow_mut() {
            Some(workspace) => access(workspace),
            empty => access(empty.insert(Workspace::acquire(self.gpu, self.begin_enqueue())?)),
        }
    }

    /// Allocates a scalar, which the next kernel must write. It stays allocated for the whole scope.
    pub fn allocate_scalar(&self) -> Result<ScalarResult> {
        self.with_workspace(|workspace| Ok(workspace.scalars.allocate_scalar()))
    }

    /// Blocks until a kernel has written `scalar`, which this scope allocated.
    pub fn wait_for_scalar(&self, scalar: ScalarResult) -> Result<usize> {
        if scalar.poll_value().is_none() {
            // The destructor needs this event, and recording it now overlaps with the wait.
            self.record_completion()?;
        }
        scalar.wait_for_value(self.stream).map(|value| value as usize)
    }

    /// Returns the scalar written by the kernel that `launch` enqueues. Its slot is then released,
    /// so a call may do this any number of times.
    pub fn compute_scalar(&self, launch: impl FnOnce(ScalarResult) -> Result) -> Result<usize> {
        let scalar = self.allocate_scalar()?;
        launch(scalar)?;
        let value = self.wait_for_scalar(scalar)?;
        self.with_workspace(|workspace| {
            workspace.scalars.release_last_scalar();
            Ok(value)
        })
    }

    /// Returns the state for one kernel's scan over `tile_count` tiles.
    pub fn allocate_scan_state(&self, tile_count: usize) -> Result<ScanState> {
        if self.is_capturing() {
            let block = self.allocate_from_pool(tile_count * size_of::<u64>())?;
            return ScanState::reset_block(self.stream, &block);
        }
        self.with_workspace(|workspace| workspace.allocate_scan_state(self.stream, tile_count))
    }

    /// Returns an empty table for values below `value_count`. It is valid until the next request
    /// with the same `slot_width`.
    pub fn allocate_min_table(
        &self,
        slot_count: usize,
        slot_width: SlotWidth,
        value_count: u64,
    ) -> Result<MinTable> {
        self.with_workspace(|workspace| {
            workspace.allocate_min_table(self.stream, slot_count, slot_width, value_count)
        })
    }
}

/// Events and synchronization.
impl StreamScope {
    fn record_completion(&self) -> Result<Option<Arc<Event>>> {
        self.completion.borrow_mut().get_or_record_event(self.gpu, self.stream)
    }

    /// Returns an event after all work on the stream, from this call or from earlier ones.
    pub fn record_event(&self) -> Result<Arc<Event>> {
        self.record_completion()?.map_or_else(|| Event::record(self.gpu, self.stream), Ok)
    }

    /// Returns an event after the work that was on the stream before this call.
    pub fn fence_earlier_calls(&self) -> Result<Arc<Event>> {
        self.opening_event.clone().map_or_else(|| self.record_event(), Ok)
    }

    /// Makes later work on this stream wait for `event`, without blocking this thread.
    pub fn wait_for_event(&self, event: &Event) -> Result {
        // A capture cannot depend on an event from outside it.
        if self.is_capturing() { event.synchronize() } else { event.enqueue_wait(self.stream) }
    }

    /// Blocks until all work on the stream has completed.
    pub fn synchronize(&self) -> Result {
        self.stream.synchronize()?;
        self.completion.replace(CompletionState::Complete);
        self.uploads.borrow_mut().completion_event = None;
        Ok(())
    }
}

impl Drop for StreamScope {
    fn drop(&mut self) {
        if self.is_capturing() {
            let buffers = self.retained_buffers.get_mut().list_library_allocations();
            let memory = Box::new((buffers, self.captured_blocks.take()));
            // This fails only if the capture is invalid, and then no graph accesses the memory.
            _ = cuda::attach_to_captured_graph(self.stream, memory);
            return;
        }
        let workspace = self.workspace.take();
        // After an error a scalar may be unwritten. Its kernel must finish before the next call
        // reuses the slot, so that case synchronizes.
        let are_scalars_written =
            workspace.as_ref().is_none_or(|workspace| workspace.scalars.are_all_written());
        let completion_event = match are_scalars_written.then(|| self.record_completion()) {
            Some(Ok(event)) => event,
            _ => {
                _ = self.synchronize();
                None
            }
        };
        if let Some(event) = &completion_event {
            self.retained_buffers.get_mut().record_uses(event);
        }
        if let Some(workspace) = workspace {
            workspace.release(completion_event);
        }
        if let Some(event) = &self.uploads.get_mut().completion_event {
            _ = event.synchronize();
        }
        if self.releases_retired_memory.get() {
            memory::release_finished();
        }
    }
}
