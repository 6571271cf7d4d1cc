//! Moves the cost of freeing a GPU batch from the consumer's thread to the workers.
//!
//! Freeing an array takes several locks and returns memory to another thread's heap. For a small
//! batch, that costs the consumer more than receiving it.

use crate::tensor::Tensor;

/// A larger batch takes much longer to produce than to free, so it is not kept any longer.
const MAX_RETAINED_BYTES: usize = 64 << 20;

/// Extra references to the parts of a batch, so that the consumer's are not the last. See
/// `Prefetcher::release_on_worker`.
pub struct RetainedHandles {
    _tensors: Vec<Tensor>,
    _objects: Box<dyn Send>,
}

impl RetainedHandles {
    /// Returns `None` for a large batch. The worker calls this once it has synchronized its stream,
    /// which also saves the consumer's stream from waiting for the writes to `tensors`.
    pub fn new(tensors: Vec<Tensor>, objects: impl Send + 'static) -> Option<Self> {
        tensors.iter().for_each(|tensor| tensor.buffer.remove_completed_uses());
        let size_bytes: usize = tensors.iter().map(|tensor| tensor.get_size_bytes()).sum();
        // A worker must not record on the consumer's stream, which could invalidate a capture.
        let can_drop_on_worker = tensors.iter().all(|tensor| tensor.buffer.shares_fence());
        (size_bytes <= MAX_RETAINED_BYTES && can_drop_on_worker)
            .then(|| Self { _tensors: tensors, _objects: Box::new(objects) })
    }
}
