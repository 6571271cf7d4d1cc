//! Tracks the end of a call's enqueued work, so that no redundant event is recorded.

use crate::base::Result;
use crate::cuda::{Event, Gpu, Stream};
use std::sync::Arc;

pub enum CompletionState {
    /// No work has been enqueued since the scope was opened or last synchronized.
    Complete,
    /// This event follows all enqueued work.
    Recorded(Arc<Event>),
    /// Work has been enqueued after the last event.
    Unrecorded,
}

impl CompletionState {
    /// Returns an event after all the call's work, or `None` if that is known to be complete.
    pub fn get_or_record_event(
        &mut self,
        gpu: &'static Gpu,
        stream: Stream,
    ) -> Result<Option<Arc<Event>>> {
        let event = match self {
            Self::Complete => return Ok(None),
            Self::Recorded(event) => return Ok(Some(event.clone())),
            Self::Unrecorded => Event::record(gpu, stream)?,
        };
        *self = Self::Recorded(event.clone());
        Ok(Some(event))
    }
}
