//! A short host array as a kernel argument.

use super::stream_scope::StreamScope;
use crate::base::{ConstAddress, Device, Result};
use crate::memory::{Buffer, PooledBlock};
use bytemuck::NoUninit;

/// The 8-byte words that an `InlineList` holds inline. Two lists fit in the 4 KiB limit on a
/// kernel's parameters.
const INLINE_WORD_COUNT: usize = 240;

/// A list that is passed in the kernel's parameters if it fits, which saves a host-to-device copy.
/// A longer list spills to GPU memory.
#[repr(C)]
pub struct InlineList {
    /// The number of elements.
    count: usize,
    /// The GPU address of the elements, or 0 if they are in `inline_words`.
    spill_address: ConstAddress<u64>,
    inline_words: [u64; INLINE_WORD_COUNT],
}

impl InlineList {
    /// Returns the list and its spill block, which must live until the launch is enqueued. The size
    /// and the alignment of `T` must be multiples of 8.
    pub fn new<T: NoUninit>(
        stream: &StreamScope,
        elements: &[T],
    ) -> Result<(Self, Option<PooledBlock>)> {
        let words: &[u64] = bytemuck::cast_slice(elements);
        let mut list =
            Self { count: elements.len(), spill_address: 0, inline_words: [0; INLINE_WORD_COUNT] };
        if let Some(inline_words) = list.inline_words.get_mut(..words.len()) {
            inline_words.copy_from_slice(words);
            return Ok((list, None));
        }
        let size_bytes = size_of_val(words);
        let spill_block = stream.allocate_from_pool(size_bytes)?;
        list.spill_address = spill_block.get_address();
        let owned_words = words.to_vec();
        let source = owned_words.as_ptr() as usize;
        let source_buffer = Buffer::new(Device::Cpu, Box::new(owned_words));
        // SAFETY: `spill_block` and the words in `source_buffer` both have `size_bytes` bytes.
        unsafe { stream.upload_bytes(list.spill_address, source, size_bytes, &source_buffer) }?;
        Ok((list, Some(spill_block)))
    }
}
