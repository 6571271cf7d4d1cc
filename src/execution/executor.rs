//! Selects the device on which a call runs, and allocates its results there.

use super::context::{Allocator, Context};
use super::external_allocation::ExternalAllocation;
use super::scalar::DeferredCount;
use super::stream_scope::{CapturePolicy, StreamScope};
use crate::base::{Device, Result, ensure};
use crate::cuda::Gpu;
use crate::memory::{Buffer, BufferOwner, PooledBlock};
use std::ptr;
use std::sync::Arc;

/// The implementation that an operation dispatches to.
#[derive(Clone, Copy)]
pub enum Backend<'a> {
    Cpu,
    Cuda(&'a StreamScope),
}

/// The back end and the allocator of one call.
pub struct Executor {
    /// `None` on the CPU.
    stream: Option<StreamScope>,
    /// `None` selects the library's pools.
    allocator: Option<Allocator>,
    /// Whether GPU allocations skip the pool's rounding to a size class.
    allocates_exact_sizes: bool,
}

impl Executor {
    /// For intermediate results on the CPU, in the library's pool.
    pub const fn for_cpu() -> Self {
        Self { stream: None, allocator: None, allocates_exact_sizes: false }
    }

    /// Runs on the GPU that `context` requests or that holds an input, and otherwise on the CPU.
    /// Each input is an argument's name and device. Fails if two different GPUs are involved.
    pub fn for_inputs<'a>(
        context: &Context,
        inputs: impl IntoIterator<Item = (&'a str, Device)>,
    ) -> Result<Self> {
        Self::for_device(context, Self::select_device(context, inputs)?)
    }

    /// Like `for_inputs`, for an operation that a CUDA graph may capture. It must be memory-safe
    /// without validation on the GPU, which `IdBound::start_validation` skips in a capture.
    pub fn for_capturable_inputs<'a>(
        context: &Context,
        inputs: impl IntoIterator<Item = (&'a str, Device)>,
    ) -> Result<Self> {
        Self::open(context, Self::select_device(context, inputs)?, CapturePolicy::Allow)
    }

    fn select_device<'a>(
        context: &Context,
        inputs: impl IntoIterator<Item = (&'a str, Device)>,
    ) -> Result<Device> {
        let mut selected_name = "the context's device";
        let mut selected_device = context.get_requested_device()?;
        for (name, device) in inputs.into_iter().filter(|&(_, device)| device != Device::Cpu) {
            ensure!(
                selected_device == Device::Cpu || selected_device == device,
                ValueError,
                "{name} is on {device} but {selected_name} is on {selected_device}; a call uses one GPU"
            );
            (selected_name, selected_device) = (name, device);
        }
        Ok(selected_device)
    }

    /// Runs on `device`, with the stream and the allocator of `context`.
    pub fn for_device(context: &Context, device: Device) -> Result<Self> {
        Self::open(context, device, CapturePolicy::Reject)
    }

    fn open(context: &Context, device: Device, capture_policy: CapturePolicy) -> Result<Self> {
        let stream = match device {
            Device::Cpu => None,
            Device::Cuda(ordinal) => {
                let gpu = Gpu::from_ordinal(ordinal)?;
                // SAFETY: `graphfeed.h` requires a context's stream to be live during the call.
                Some(unsafe { StreamScope::open(gpu, context.stream, capture_policy) }?)
            }
        };
        // SAFETY: `graphfeed.h` requires the pointer to be NULL or valid during the call.
        let allocator = unsafe { context.allocator.as_ref() }.copied();
        Ok(Self { stream, allocator, allocates_exact_sizes: false })
    }

    /// Like `for_device`, on the GPU's side stream instead of the stream of `context`.
    pub fn for_side_stream(context: &Context, device: Device) -> Result<Self> {
        let Device::Cuda(ordinal) = device else { return Self::for_device(context, device) };
        let stream = Gpu::from_ordinal(ordinal)?.get_side_stream()?;
        Self::for_device(&Context { stream, ..*context }, device)
    }

    /// Returns a CPU executor with the same allocator.
    pub fn to_cpu(&self) -> Self {
        Self { allocator: self.allocator, ..Self::for_cpu() }
    }

    /// Returns a CPU executor for one step of the call. Its output is a final result, and so uses
    /// the application's allocator, only if the whole call runs on the CPU.
    pub fn for_cpu_step(&self) -> Self {
        match self.get_backend() {
            Backend::Cpu => self.to_cpu(),
            Backend::Cuda(_) => Self::for_cpu(),
        }
    }

    /// Returns an executor with a nested scope on the same stream, which uses the library's
    /// pool: for temporaries, and for arrays that an object caches across calls.
    /// Once it is dropped, any thread and any stream may use its results.
    pub fn with_nested_scope(&self) -> Result<Self> {
        let stream = self.stream.as_ref().map(StreamScope::open_nested).transpose()?;
        Ok(Self { stream, ..Self::for_cpu() })
    }

    /// Returns a CPU executor if `device` is the CPU, and otherwise one with a nested scope.
    /// A GPU `device` must be the one on which `self` runs.
    pub fn with_nested_scope_on(&self, device: Device) -> Result<Self> {
        match device {
            Device::Cpu => Ok(Self::for_cpu()),
            Device::Cuda(_) => self.with_nested_scope(),
        }
    }

    /// For large, long-lived GPU arrays, which the pool would round up by as much as a quarter. It
    /// opens a nested scope.
    pub fn with_exact_allocations(&self) -> Result<Self> {
        Ok(Self {
            allocator: self.allocator,
            allocates_exact_sizes: true,
            ..self.with_nested_scope()?
        })
    }

    pub fn get_backend(&self) -> Backend<'_> {
        self.stream.as_ref().map_or(Backend::Cpu, Backend::Cuda)
    }

    /// See `StreamScope::is_capturing`.
    pub fn is_capturing(&self) -> bool {
        self.stream.as_ref().is_some_and(StreamScope::is_capturing)
    }

    pub fn get_device(&self) -> Device {
        match self.get_backend() {
            Backend::Cpu => Device::Cpu,
            Backend::Cuda(stream) => stream.get_gpu().get_device(),
        }
    }

    /// See `StreamScope::skip_retired_memory`.
    pub fn skip_retired_memory(&self) {
        self.stream.as_ref().inspect(|stream| stream.skip_retired_memory());
    }

    /// Returns the value of `count`, and waits for the kernel that computes it if it is pending.
    pub fn resolve_count(&self, count: DeferredCount) -> Result<usize> {
        match (count, self.get_backend()) {
            (DeferredCount::Pending { scalar, .. }, Backend::Cuda(stream)) => {
                stream.wait_for_scalar(scalar)
            }
            _ => Ok(count.get_upper_bound()),
        }
    }

    /// Blocks until all enqueued work has completed.
    pub fn synchronize(&self) -> Result {
        match self.get_backend() {
            Backend::Cpu => Ok(()),
            Backend::Cuda(stream) => stream.synchronize(),
        }
    }

    /// Allocates memory that may outlive the call. Returns its buffer and its address.
    pub fn allocate(&self, size_bytes: usize) -> Result<(Arc<Buffer>, usize)> {
        let size_bytes = size_bytes.max(1);
        let (owner, address) = match self.allocator {
            Some(allocator) => {
                let allocation = self.allocate_external(allocator, size_bytes)?;
                let address = allocation.get_address();
                (BufferOwner::External(Box::new(allocation)), address)
            }
            None => {
                let block = self.allocate_pooled(size_bytes)?;
                let address = block.get_address();
                (BufferOwner::Pooled(block), address)
            }
        };
        let extent = address..address + size_bytes;
        let buffer = match self.get_backend() {
            Backend::Cpu => Buffer::with_extent(Device::Cpu, extent, owner),
            Backend::Cuda(stream) => stream.adopt_allocation(extent, owner),
        };
        Ok((buffer, address))
    }

    fn allocate_external(
        &self,
        allocator: Allocator,
        size_bytes: usize,
    ) -> Result<ExternalAllocation> {
        let raw_stream = match self.get_backend() {
            Backend::Cpu => ptr::null_mut(),
            Backend::Cuda(stream) => stream.get_raw_stream(),
        };
        // SAFETY: the allocator is the one in the call's context, and the scope's stream is live.
        unsafe { ExternalAllocation::new(allocator, self.get_device(), size_bytes, raw_stream) }
    }

    fn allocate_pooled(&self, size_bytes: usize) -> Result<PooledBlock> {
        match self.get_backend() {
            Backend::Cpu => PooledBlock::allocate_on_host(size_bytes),
            Backend::Cuda(stream) if self.allocates_exact_sizes || stream.is_capturing() => {
                stream.allocate_exact(size_bytes)
            }
            Backend::Cuda(stream) => stream.allocate_from_pool(size_bytes),
        }
    }
}
