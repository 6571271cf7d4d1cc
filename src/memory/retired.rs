//! Deferred freeing of GPU memory whose buffer is dropped while other streams may still use it.

use super::owner::BufferOwner;
use super::pool::CacheReservation;
use crate::base::sync::Mutex;
use crate::base::{ProcessLocal, Result};
use crate::cuda::{Event, Gpu, Stream};
use smallvec::SmallVec;
use std::sync::Arc;

pub(super) type EventList = SmallVec<[Arc<Event>; 2]>;

/// The GPU work that must complete before memory is freed.
#[derive(Default)]
pub(super) struct PendingUses {
    pub events: EventList,
    /// The application's streams that may use the memory, and on which no event is recorded yet.
    pub unfenced_stream_ids: SmallVec<[u64; 1]>,
}

struct RetiredMemory {
    owner: BufferOwner,
    uses: PendingUses,
    /// The application may never pass an unfenced stream again, so the memory counts as cached
    /// while there is one.
    reservation: Option<CacheReservation>,
}

static RETIRED_MEMORY: ProcessLocal<Mutex<Vec<RetiredMemory>>> = ProcessLocal::new();

/// Drops `owner` once `uses` have completed.
pub(super) fn retire_memory(owner: BufferOwner, uses: PendingUses) {
    let (owner, reservation) = match owner {
        BufferOwner::Pooled(block) if !uses.unfenced_stream_ids.is_empty() => {
            let Some(reservation) = block.get_pool().reserve_cache(block.get_size_bytes()) else {
                return block.release_to_system();
            };
            (BufferOwner::Pooled(block), Some(reservation))
        }
        owner => (owner, None),
    };
    RETIRED_MEMORY.get().lock().push(RetiredMemory { owner, uses, reservation });
}

/// Records an event on `stream` for all retired memory that lists it as unfenced. Call it when the
/// application passes `stream`, which proves that it is live. Returns the event, if one was needed.
pub fn fence_retired(gpu: &'static Gpu, stream: Stream) -> Result<Option<Arc<Event>>> {
    let mut fence = None;
    for RetiredMemory { uses, reservation, .. } in RETIRED_MEMORY.get().lock().iter_mut() {
        let Some(index) = uses.unfenced_stream_ids.iter().position(|&id| id == stream.id) else {
            continue;
        };
        let event = fence.take().map_or_else(|| Event::record(gpu, stream), Ok)?;
        uses.events.push(fence.insert(event).clone());
        uses.unfenced_stream_ids.swap_remove(index);
        reservation.take_if(|_| uses.unfenced_stream_ids.is_empty());
    }
    Ok(fence)
}

/// The caller drops the result outside the lock: a deleter may take locks or call the library.
fn extract_retired(predicate: impl FnMut(&mut RetiredMemory) -> bool) -> Vec<RetiredMemory> {
    RETIRED_MEMORY.get().lock().extract_if(.., predicate).collect()
}

/// Frees the retired memory whose uses have completed. It does not wait.
pub fn release_finished() {
    // Consecutive entries usually share an event, which is then queried once.
    let mut pending_event = None;
    extract_retired(|RetiredMemory { uses, .. }| {
        uses.unfenced_stream_ids.is_empty()
            && uses.events.iter().all(|event| {
                let address = Some(Arc::as_ptr(event));
                let is_complete = pending_event != address && event.is_complete();
                pending_event = if is_complete { pending_event } else { address };
                is_complete
            })
    });
}

/// Waits for the uses of all retired pool blocks, and frees those blocks to the system.
///
/// Freeing GPU memory waits for all enqueued work, which covers the unfenced streams.
pub fn release_pending() {
    let is_pooled = |memory: &mut RetiredMemory| matches!(memory.owner, BufferOwner::Pooled(_));
    for memory in extract_retired(is_pooled) {
        // An event fails only if its context has failed, and then no work is left.
        _ = memory.uses.events.iter().try_for_each(|event| event.synchronize());
        if let BufferOwner::Pooled(block) = memory.owner {
            block.release_to_system();
        }
    }
}
