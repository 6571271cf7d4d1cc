//! An array whose length is not known in advance.

use crate::base::{Device, Result, fail};
use crate::memory::{Buffer, ensure_available_memory};
use crate::tensor::{IndexType, RawTensorParts, Tensor};
use bytemuck::Pod;
use memmap2::{Advice, MmapMut, RemapOptions};
use std::io;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

const INITIAL_BYTES: usize = 1 << 16;

/// It is an anonymous mapping, so that it grows without a copy, and on huge pages. A `Vec` would
/// spend more time in page faults and TLB misses than the encoder spends on lookups.
pub struct MappedVec<T> {
    mapping: MmapMut,
    len: usize,
    element_type: PhantomData<T>,
}

fn check_mapping<T>(result: io::Result<T>, size_bytes: usize) -> Result<T> {
    let Ok(value) = result else { fail!(MemoryError, "the host has no {size_bytes} bytes free") };
    Ok(value)
}

impl<T: Pod> MappedVec<T> {
    pub fn new() -> Result<Self> {
        let mapping = check_mapping(MmapMut::map_anon(INITIAL_BYTES), INITIAL_BYTES)?;
        _ = mapping.advise(Advice::HugePage);
        Ok(Self { mapping, len: 0, element_type: PhantomData })
    }

    /// Appends `count` elements with unspecified values, and returns them.
    #[inline]
    pub fn grow_by(&mut self, count: usize) -> Result<&mut [T]> {
        let (start, end) = (self.len, self.len + count);
        if end * size_of::<T>() > self.mapping.len() {
            let size_bytes = (end * size_of::<T>()).next_power_of_two();
            ensure_available_memory(size_bytes - self.mapping.len())?;
            // SAFETY: an anonymous mapping has no file that it could outgrow.
            let result =
                unsafe { self.mapping.remap(size_bytes, RemapOptions::new().may_move(true)) };
            check_mapping(result, size_bytes)?;
        }
        self.len = end;
        Ok(&mut self[start..])
    }

    pub fn shrink_by(&mut self, count: usize) {
        self.len -= count;
    }
}

impl<T: Pod> Deref for MappedVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.mapping[..self.len * size_of::<T>()])
    }
}

impl<T: Pod> DerefMut for MappedVec<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.mapping[..self.len * size_of::<T>()])
    }
}

impl MappedVec<i32> {
    pub fn into_tensor(mut self) -> Result<Tensor> {
        let parts = RawTensorParts {
            address: self.mapping.as_mut_ptr() as usize,
            dtype: IndexType::Int32.to_dtype(),
            shape: &[self.len as i64],
            strides: None,
            is_writable: true,
        };
        // SAFETY: the buffer owns the mapping, which holds `len` elements.
        unsafe { Tensor::from_raw_parts(Buffer::new(Device::Cpu, Box::new(self.mapping)), parts) }
    }
}
