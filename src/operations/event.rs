//! The `event` namespace: waiting for work that runs on a side stream.

use crate::base::Result;
use crate::cuda::Event;
use crate::execution::{Backend, Context, Executor};
use crate::registry::{FunctionTable, HostObject, operation};
use std::sync::Arc;

/// Marks the completion of asynchronous work.
pub struct CompletionEvent {
    /// `None` for CPU work, which is complete when its call returns.
    pub cuda_event: Option<Arc<Event>>,
}

impl HostObject for CompletionEvent {
    const TYPE_NAME: &'static str = "Event";
}

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "event._CAPI_Wait", "Makes the context's stream wait for the event, without blocking the calling thread.",
        wait_on_stream(event: Arc<CompletionEvent>) -> "none");
    operation!(table, "event._CAPI_Synchronize", "Blocks the calling thread until the event is complete.",
        synchronize_event(event: Arc<CompletionEvent>) -> "none");
    operation!(table, "event._CAPI_IsDone", "Returns whether the event is complete.",
        is_event_complete(event: Arc<CompletionEvent>) -> "bool");
}

fn wait_on_stream(context: &Context, event: Arc<CompletionEvent>) -> Result {
    let Some(event) = &event.cuda_event else { return Ok(()) };
    let executor = Executor::for_device(context, event.get_gpu().get_device())?;
    match executor.get_backend() {
        Backend::Cpu => Ok(()),
        Backend::Cuda(stream) => stream.wait_for_event(event),
    }
}

fn synchronize_event(_: &Context, event: Arc<CompletionEvent>) -> Result {
    event.cuda_event.as_deref().map_or(Ok(()), Event::synchronize)
}

fn is_event_complete(_: &Context, event: Arc<CompletionEvent>) -> bool {
    event.cuda_event.as_deref().is_none_or(Event::is_complete)
}
