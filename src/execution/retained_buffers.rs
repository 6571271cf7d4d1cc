//! The buffers that a call's enqueued GPU work accesses.

use crate::cuda::Event;
use crate::memory::{Buffer, BufferAccess};
use smallvec::SmallVec;
use std::sync::Arc;

struct RetainedBuffer {
    buffer: Arc<Buffer>,
    access: BufferAccess,
}

/// Keeps each buffer alive until the call has recorded its completion event on it.
#[derive(Default)]
pub struct RetainedBuffers(SmallVec<[RetainedBuffer; 16]>);

impl RetainedBuffers {
    /// Adds a buffer that is known not to be in the set.
    pub fn push(&mut self, buffer: Arc<Buffer>, access: BufferAccess) {
        self.0.push(RetainedBuffer { buffer, access });
    }

    /// Adds `buffer`, or upgrades its access to `Write`. Returns whether it was added.
    pub fn insert(&mut self, buffer: &Arc<Buffer>, access: BufferAccess) -> bool {
        let Some(entry) = self.0.iter_mut().rfind(|entry| Arc::ptr_eq(&entry.buffer, buffer))
        else {
            self.push(buffer.clone(), access);
            return true;
        };
        if access == BufferAccess::Write {
            entry.access = access;
        }
        false
    }

    /// Removes and returns the buffers that are only read.
    pub fn take_inputs(&mut self) -> Self {
        let entries = std::mem::take(&mut self.0).into_iter();
        let (inputs, outputs) = entries.partition(|entry| entry.access == BufferAccess::Read);
        self.0 = outputs;
        Self(inputs)
    }

    /// Returns the buffers that the library allocated.
    pub fn list_library_allocations(&self) -> Vec<Arc<Buffer>> {
        let buffers = self.0.iter().map(|entry| &entry.buffer);
        buffers.filter(|buffer| buffer.is_library_allocation()).cloned().collect()
    }

    /// Records on every buffer that its use ends at `completion_event`.
    pub fn record_uses(&self, completion_event: &Arc<Event>) {
        for RetainedBuffer { buffer, access } in &self.0 {
            buffer.record_use(completion_event, *access);
        }
    }
}
