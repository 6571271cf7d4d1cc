//! Reference-counted memory that stays allocated until its last GPU use has completed.

use super::owner::BufferOwner;
use super::retired::{self, EventList, PendingUses};
use crate::base::sync::Mutex;
use crate::base::{Device, ProcessLocal, Result};
use crate::cuda::{Event, Gpu, Stream};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// Up to this size, a buffer that is held until the next call costs less than an event of its own.
const MAX_SHARED_FENCE_BYTES: usize = 16 << 20;

/// How GPU work uses a buffer. `Write` includes reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BufferAccess {
    Read,
    Write,
}

/// The storage of one or more tensors, with the events that order its uses across streams.
pub struct Buffer {
    device: Device,
    /// `None` only while the buffer is being dropped.
    owner: Option<BufferOwner>,
    /// The addresses of the whole allocation, or an empty range if they are unknown.
    extent: Range<usize>,
    /// `Some` for GPU memory that the library allocated. That stream can reuse it without waiting.
    allocation_stream_id: Option<u64>,
    usage: Mutex<BufferUsage>,
}

#[derive(Default)]
struct BufferUsage {
    last_write: Option<Arc<Event>>,
    /// The library's latest use on each stream.
    last_uses: EventList,
    /// Streams on which the application may use the memory for as long as it has a reference.
    external_streams: SmallVec<[Stream; 1]>,
}

struct GpuAllocation {
    end: usize,
    buffer: Weak<Buffer>,
}

/// The library's live GPU allocations, keyed by start address.
static GPU_ALLOCATIONS: ProcessLocal<Mutex<BTreeMap<usize, GpuAllocation>>> = ProcessLocal::new();

impl Buffer {
    /// Wraps memory of an unknown extent, which dropping `owner` frees.
    pub fn new(device: Device, owner: Box<dyn Send + Sync>) -> Arc<Self> {
        Self::with_extent(device, 0..0, BufferOwner::External(owner))
    }

    pub fn with_extent(device: Device, extent: Range<usize>, owner: BufferOwner) -> Arc<Self> {
        Arc::new(Self {
            device,
            owner: Some(owner),
            extent,
            allocation_stream_id: None,
            usage: Mutex::default(),
        })
    }

    /// Wraps GPU memory that was allocated for `stream`.
    pub fn for_stream(
        gpu: &Gpu,
        stream: Stream,
        extent: Range<usize>,
        owner: BufferOwner,
    ) -> Arc<Self> {
        let Range { start, end } = extent;
        let buffer = Arc::new(Self {
            device: gpu.get_device(),
            owner: Some(owner),
            extent,
            allocation_stream_id: Some(stream.id),
            usage: Mutex::default(),
        });
        let allocation = GpuAllocation { end, buffer: Arc::downgrade(&buffer) };
        GPU_ALLOCATIONS.get().lock().insert(start, allocation);
        buffer
    }

    /// Returns the library's buffer that contains a GPU address. A result that a framework passes
    /// back arrives in a new `Buffer`, and this finds the original with its events.
    pub fn find_containing(address: usize) -> Option<Arc<Self>> {
        let allocations = GPU_ALLOCATIONS.get().lock();
        let (_, allocation) = allocations.range(..=address).next_back()?;
        if address < allocation.end { allocation.buffer.upgrade() } else { None }
    }

    /// Returns the addresses of the whole allocation, if they are known.
    pub fn get_extent(&self) -> Option<Range<usize>> {
        Some(self.extent.clone()).filter(|extent| !extent.is_empty())
    }

    /// Whether the library allocated this GPU memory, as opposed to importing it.
    pub fn is_library_allocation(&self) -> bool {
        self.allocation_stream_id.is_some()
    }

    pub fn get_device(&self) -> Device {
        self.device
    }

    /// Returns the event after the library's latest write on a GPU.
    pub fn get_last_write(&self) -> Option<Arc<Event>> {
        self.usage.lock().last_write.clone()
    }

    /// Records that the GPU work before `event` accesses the memory.
    pub fn record_use(&self, event: &Arc<Event>, access: BufferAccess) {
        let mut usage = self.usage.lock();
        usage.last_uses.retain(|earlier| {
            earlier.get_stream_id() != event.get_stream_id() && !earlier.is_complete()
        });
        usage.last_uses.push(event.clone());
        if access == BufferAccess::Write {
            usage.last_write = Some(event.clone());
        }
    }

    /// Removes the events that have completed, so that no later call waits for or queries them.
    pub fn remove_completed_uses(&self) {
        let BufferUsage { last_write, last_uses, .. } = &mut *self.usage.lock();
        last_uses.retain(|event| !event.is_complete());
        last_write.take_if(|event| event.is_complete());
    }

    /// Like torch's `record_stream`: the memory is not reused until the work that is on `stream`
    /// when the buffer is dropped has completed.
    pub fn record_external_stream(&self, stream: Stream) {
        let streams = &mut self.usage.lock().external_streams;
        let is_new = streams.iter().all(|recorded| recorded.id != stream.id);
        if is_new && !self.is_allocation_stream(stream.id) {
            streams.push(stream);
        }
    }

    fn is_allocation_stream(&self, stream_id: u64) -> bool {
        self.allocation_stream_id == Some(stream_id)
    }

    /// Whether dropping the buffer records no event, even on the default stream.
    pub fn shares_fence(&self) -> bool {
        matches!(self.owner, Some(BufferOwner::Pooled(_)))
            && self.extent.len() <= MAX_SHARED_FENCE_BYTES
    }

    /// Returns the unfinished work on the memory, on streams other than the allocation stream.
    ///
    /// The application may have destroyed one of its streams, or be capturing it. For pooled
    /// memory, such a stream therefore gets its event later, in `retired::fence_retired`. So does
    /// the default stream for a small buffer, since the arrays of a batch then share one event.
    fn collect_pending_uses(&mut self) -> Result<PendingUses> {
        let BufferUsage { last_uses, external_streams, .. } = mem::take(&mut *self.usage.lock());
        let mut uses = PendingUses { events: last_uses, ..PendingUses::default() };
        if let Device::Cuda(ordinal) = self.device {
            let is_pooled = matches!(self.owner, Some(BufferOwner::Pooled(_)));
            for stream in external_streams {
                let gpu = Gpu::from_ordinal(ordinal)?;
                if self.shares_fence() || (is_pooled && !stream.is_legacy_default()) {
                    uses.unfenced_stream_ids.push(stream.id);
                } else {
                    let _context = gpu.make_current()?;
                    uses.events.push(Event::record(gpu, stream)?);
                }
            }
        }
        uses.events.retain(|event| {
            !self.is_allocation_stream(event.get_stream_id()) && !event.is_complete()
        });
        Ok(uses)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.allocation_stream_id.is_some() {
            GPU_ALLOCATIONS.get().lock().remove(&self.extent.start);
        }
        if self.device == Device::Cpu && self.usage.get_mut().last_uses.is_empty() {
            return;
        }
        // An error means that the GPU is unavailable, as after a fork, so no work is pending.
        let uses = self.collect_pending_uses().unwrap_or_default();
        if self.device == Device::Cpu {
            // The application may unmap or reuse host memory as soon as its deleter has run.
            uses.events.iter().for_each(|event| _ = event.synchronize());
        } else if uses.events.is_empty() && uses.unfenced_stream_ids.is_empty() {
            retired::release_finished();
        } else if let Some(owner) = self.owner.take() {
            retired::retire_memory(owner, uses);
        }
    }
}
