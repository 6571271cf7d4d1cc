//! Orders the workers' long reads of a pinned table one after another.
//!
//! Concurrent reads share PCIe and so finish together, after which it is idle while every worker
//! samples its next batch.

use crate::base::Result;
use crate::base::sync::Mutex;
use crate::cuda::Event;
use crate::execution::StreamScope;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct TransferQueue {
    /// Follows the transfer that was enqueued last.
    last_event: Mutex<Option<Arc<Event>>>,
}

impl TransferQueue {
    /// Makes the work that `enqueue` puts on `stream` wait for that of the previous call.
    pub fn append_transfer<T>(
        &self,
        stream: &StreamScope,
        enqueue: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut last_event = self.last_event.lock();
        if let Some(event) = &*last_event {
            stream.wait_for_event(event)?;
        }
        let result = enqueue()?;
        *last_event = Some(stream.record_event()?);
        Ok(result)
    }
}
