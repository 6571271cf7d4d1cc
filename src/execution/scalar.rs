//! Scalars that a kernel computes, and that the host or later kernels read without a stream
//! synchronization.

use crate::base::{ConstAddress, MutAddress, Result, VolatileAddress, fail};
use crate::cuda::{Gpu, Stream};
use crate::memory::{MemoryPool, PooledBlock};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{hint, thread};

/// The scalars that one call can have allocated at a time.
const MAX_SCALAR_COUNT: usize = 8192;
const SCALAR_BYTES: usize = size_of::<u64>();
/// The size of the state at `ScalarResult::reduction_address`.
const REDUCTION_BYTES: usize = 2 * SCALAR_BYTES;
/// The value of a host slot until its kernel writes it.
const PENDING_VALUE: u64 = u64::MAX;

/// The destination of one 64-bit result of a kernel. It is valid while the `StreamScope` that
/// allocated it is open.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ScalarResult {
    /// The slot in GPU memory, which later kernels read.
    device_address: MutAddress<u64>,
    /// The slot in pinned host memory, which the host polls.
    host_address: VolatileAddress<u64>,
    /// Two words for a grid-wide reduction: the value, and the number of finished blocks. Both are
    /// zero between kernels. Null if the host does not request the result.
    reduction_address: MutAddress<u64>,
}

impl ScalarResult {
    /// Tells a kernel to discard its result.
    pub const NONE: Self = Self { device_address: 0, host_address: 0, reduction_address: 0 };

    fn get_host_slot(&self) -> &AtomicU64 {
        assert!(self.host_address != 0, "ScalarResult::NONE has no value");
        // SAFETY: only `ScalarSlots` creates a non-null address, in an aligned block that it owns,
        // and a result is used only while the scope that holds those slots is open.
        unsafe { AtomicU64::from_ptr(self.host_address as *mut u64) }
    }

    /// Returns the value if the kernel has written it.
    pub(super) fn poll_value(&self) -> Option<u64> {
        Some(self.get_host_slot().load(Ordering::Acquire)).filter(|&value| value != PENDING_VALUE)
    }

    /// Busy-waits for the value from a kernel on `stream`. This is faster than a stream
    /// synchronization, and returns while the kernel's remaining blocks still run.
    pub(super) fn wait_for_value(self, stream: Stream) -> Result<u64> {
        const POLLS_PER_STREAM_QUERY: usize = 4096;
        let mut is_stream_idle = false;
        loop {
            for _ in 0..POLLS_PER_STREAM_QUERY {
                if let Some(value) = self.poll_value() {
                    return Ok(value);
                }
                hint::spin_loop();
            }
            if is_stream_idle {
                fail!(InternalError, "a kernel finished without writing its scalar result");
            }
            // The query reports a failed kernel, which would never write the value.
            is_stream_idle = stream.is_idle()?;
            if !is_stream_idle {
                thread::yield_now();
            }
        }
    }
}

/// A count that the host knows, or that an enqueued kernel computes.
#[derive(Clone, Copy)]
pub enum DeferredCount {
    Known(usize),
    Pending { scalar: ScalarResult, upper_bound: usize },
}

/// A `DeferredCount` as a kernel argument.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceCount {
    /// The GPU address of the count, or 0 if it is `known_count`.
    pending_address: ConstAddress<u64>,
    known_count: usize,
}

impl DeferredCount {
    pub fn get_upper_bound(self) -> usize {
        match self {
            Self::Known(upper_bound) | Self::Pending { upper_bound, .. } => upper_bound,
        }
    }

    pub fn to_device_count(self) -> DeviceCount {
        match self {
            Self::Known(known_count) => DeviceCount { pending_address: 0, known_count },
            Self::Pending { scalar, .. } => {
                DeviceCount { pending_address: scalar.device_address, known_count: 0 }
            }
        }
    }
}

/// A stack allocator of `ScalarResult`s.
pub(super) struct ScalarSlots {
    /// The reduction state, followed by the GPU slots.
    device_block: PooledBlock,
    host_block: PooledBlock,
    allocated_count: usize,
}

impl ScalarSlots {
    pub fn new(gpu: &'static Gpu, stream: Stream) -> Result<Self> {
        let slot_bytes = MAX_SCALAR_COUNT * SCALAR_BYTES;
        let device_block =
            MemoryPool::Gpu(gpu).allocate(REDUCTION_BYTES + slot_bytes, stream.id)?;
        // SAFETY: the range is the block, which was allocated for `stream`.
        unsafe { stream.fill_bytes(device_block.get_address(), 0, device_block.get_size_bytes()) }?;
        let host_block = MemoryPool::Pinned(gpu).allocate(slot_bytes, 0)?;
        Ok(Self { device_block, host_block, allocated_count: 0 })
    }

    fn get_scalar(&self, index: usize) -> ScalarResult {
        let reduction_address = self.device_block.get_address();
        ScalarResult {
            device_address: reduction_address + REDUCTION_BYTES + index * SCALAR_BYTES,
            host_address: self.host_block.get_address() + index * SCALAR_BYTES,
            reduction_address,
        }
    }

    pub fn allocate_scalar(&mut self) -> ScalarResult {
        assert!(self.allocated_count < MAX_SCALAR_COUNT, "the hop limit bounds the scalar count");
        let scalar = self.get_scalar(self.allocated_count);
        scalar.get_host_slot().store(PENDING_VALUE, Ordering::Release);
        self.allocated_count += 1;
        scalar
    }

    /// The latest scalar must have been written, and no later kernel may read it.
    pub fn release_last_scalar(&mut self) {
        self.allocated_count -= 1;
    }

    /// No kernel may write any of the scalars afterwards.
    pub fn release_all_scalars(&mut self) {
        self.allocated_count = 0;
    }

    /// Whether every allocated scalar has been written.
    pub fn are_all_written(&self) -> bool {
        (0..self.allocated_count).all(|index| self.get_scalar(index).poll_value().is_some())
    }
}
