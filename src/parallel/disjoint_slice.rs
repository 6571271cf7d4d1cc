//! Shared mutable access to one slice from several tasks.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

/// A slice that several tasks write concurrently, at indices that do not overlap.
pub struct DisjointSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the callers of `get_range_mut` and `get_mut` give each element to one thread at a time.
unsafe impl<T: Send> Sync for DisjointSlice<'_, T> {}

impl<'a, T> DisjointSlice<'a, T> {
    pub fn new(elements: &'a mut [T]) -> Self {
        Self { start: elements.as_mut_ptr(), len: elements.len(), borrow: PhantomData }
    }

    /// # Safety
    /// Nothing else may access `range` while the result lives.
    #[inline(always)]
    pub unsafe fn get_range_mut(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller guarantees exclusive access.
        unsafe { slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }

    /// # Safety
    /// Nothing else may access the element at `index` while the result lives.
    #[inline(always)]
    pub unsafe fn get_mut(&self, index: usize) -> &'a mut T {
        assert!(index < self.len);
        // SAFETY: the index is in bounds, and the caller guarantees exclusive access.
        unsafe { &mut *self.start.add(index) }
    }

    pub fn as_ptr(&self) -> *const T {
        self.start
    }
}
