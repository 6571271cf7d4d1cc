//! Typed temporary arrays in pooled host memory.

use super::pool::PooledBlock;
use crate::base::Result;
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::slice;

/// A fixed-length array. Unlike a `Vec`, its allocation is fallible and cached.
pub struct ScratchArray<T> {
    block: PooledBlock,
    len: usize,
    element_type: PhantomData<T>,
}

impl<T: Pod> ScratchArray<T> {
    /// The elements are initialized, to unspecified values.
    pub fn new(len: usize) -> Result<Self> {
        let block = PooledBlock::allocate_on_host(len.saturating_mul(size_of::<T>()))?;
        Ok(Self { block, len, element_type: PhantomData })
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        let mut array = Self::new(len)?;
        array.fill(T::zeroed());
        Ok(array)
    }

    /// Returns the size of the underlying block.
    pub fn get_allocated_bytes(&self) -> usize {
        self.block.get_size_bytes()
    }
}

impl<T: Pod> Deref for ScratchArray<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the block is large enough, aligned and initialized, and `T` is `Pod`.
        unsafe { slice::from_raw_parts(self.block.get_address() as *const T, self.len) }
    }
}

impl<T: Pod> DerefMut for ScratchArray<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the array is the block's only owner.
        unsafe { slice::from_raw_parts_mut(self.block.get_address() as *mut T, self.len) }
    }
}
