//! The values that own a buffer's memory, and free it when dropped.

use super::pool::PooledBlock;

pub enum BufferOwner {
    Pooled(PooledBlock),
    /// Any other value that keeps the memory alive, such as an `ExternalOwner`.
    External(Box<dyn Send + Sync>),
}

/// A pointer from the application, and the deleter that is called on it when this is dropped.
pub struct ExternalOwner<T> {
    pointer: *mut T,
    deleter: Option<unsafe extern "C" fn(*mut T)>,
}

// SAFETY: DLPack and `graphfeed.h` both allow a deleter to run on any thread.
unsafe impl<T> Send for ExternalOwner<T> {}
// SAFETY: a shared reference exposes only the pointer's value.
unsafe impl<T> Sync for ExternalOwner<T> {}

impl<T> ExternalOwner<T> {
    /// # Safety
    /// It must be sound to call `deleter(pointer)` once, on any thread.
    pub unsafe fn new(pointer: *mut T, deleter: Option<unsafe extern "C" fn(*mut T)>) -> Self {
        Self { pointer, deleter }
    }

    pub fn as_ptr(&self) -> *mut T {
        self.pointer
    }
}

impl<T> Drop for ExternalOwner<T> {
    fn drop(&mut self) {
        if let Some(deleter) = self.deleter {
            // SAFETY: guaranteed by the caller of `new`.
            unsafe { deleter(self.pointer) };
        }
    }
}
