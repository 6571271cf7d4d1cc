//! Keeps a lack of host memory an error instead of an abort.
//!
//! Rust aborts when an infallible allocation, such as `Vec::push`, fails. An allocation that grows
//! with the input must therefore be fallible: a tensor, a `ScratchArray`, `reserve_items`, or a
//! `Vec` announced by `ensure_available_memory`. Each of them fails unless `HEADROOM_BYTES` would
//! remain for the small infallible allocations that follow it.

use super::host;
use crate::base::{Result, ensure};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const HEADROOM_BYTES: usize = 32 << 20;
/// A check costs two system calls, so small requests share one until they total this size.
const CHECK_INTERVAL_BYTES: usize = 1 << 20;

/// The total size of the requests since the last successful check. A concurrent update may be lost,
/// which only delays the next check.
static UNCHECKED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Whether `size_bytes` can be allocated and still leave the headroom.
pub(super) fn can_allocate(size_bytes: usize) -> bool {
    if size_bytes == 0 {
        return true;
    }
    let unchecked_bytes = UNCHECKED_BYTES.load(Relaxed).saturating_add(size_bytes);
    if unchecked_bytes < CHECK_INTERVAL_BYTES {
        UNCHECKED_BYTES.store(unchecked_bytes, Relaxed);
        return true;
    }
    let is_available = host::can_map(size_bytes.saturating_add(HEADROOM_BYTES));
    UNCHECKED_BYTES.store(if is_available { 0 } else { CHECK_INTERVAL_BYTES }, Relaxed);
    is_available
}

/// Fails unless `size_bytes` are available. Call it before infallible allocations of that total size.
pub fn ensure_available_memory(size_bytes: usize) -> Result {
    ensure!(can_allocate(size_bytes), MemoryError, "the host has no {size_bytes} bytes free");
    Ok(())
}

/// Like `Vec::reserve`, but a lack of memory is an error.
#[inline]
pub fn reserve_items<T>(items: &mut Vec<T>, additional_count: usize) -> Result {
    #[cold]
    fn grow_capacity<T>(items: &mut Vec<T>, additional_count: usize) -> Result {
        // `try_reserve` at least doubles the capacity.
        let capacity = items.len().saturating_add(additional_count).max(2 * items.capacity());
        let size_bytes = capacity.saturating_mul(size_of::<T>());
        let is_reserved = can_allocate(size_bytes) && items.try_reserve(additional_count).is_ok();
        ensure!(is_reserved, MemoryError, "the host has no {size_bytes} bytes free");
        Ok(())
    }

    if items.capacity() - items.len() >= additional_count {
        return Ok(());
    }
    grow_capacity(items, additional_count)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Status;

    #[test]
    fn test_oversized_requests_return_a_memory_error() {
        for result in [ensure_available_memory(1 << 62), reserve_items(&mut vec![0_u8], 1 << 62)] {
            assert_eq!(result.unwrap_err().get_status(), Status::MemoryError);
        }
        assert!(ensure_available_memory(CHECK_INTERVAL_BYTES).is_ok());
    }
}
