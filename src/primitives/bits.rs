//! Bit manipulation.

use std::ops::Range;

/// The set bits of a word are listed in groups of this many, so most words take the same branches.
pub const BITS_PER_GROUP: usize = 8;

/// Iterates over the indices of the set bits of `word`, from the least significant.
#[inline(always)]
pub fn iter_set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    (0..word.count_ones()).map(move |_| {
        // The remainder lets the compiler omit bounds checks on arrays of 64 elements.
        let bit_index = word.trailing_zeros() as usize % 64;
        word &= word.wrapping_sub(1);
        bit_index
    })
}

/// Writes the index of each set bit of the little-endian `words`. `output` has `BITS_PER_GROUP`
/// more elements than there are set bits.
#[inline(always)]
pub fn list_set_bits(words: &[u64], output: &mut [usize]) {
    let mut start = 0;
    for (word_index, &word) in words.iter().enumerate() {
        let (mut word, end) = (u64::from_le(word), start + word.count_ones() as usize);
        loop {
            // The next word overwrites the excess.
            for bit in &mut output[start..][..BITS_PER_GROUP] {
                *bit = 64 * word_index + word.trailing_zeros() as usize;
                word &= word.wrapping_sub(1);
            }
            start += BITS_PER_GROUP;
            if start >= end {
                break;
            }
        }
        start = end;
    }
}

/// Returns the bits that can be set in a value below `exclusive_bound`.
pub fn get_significant_bits(exclusive_bound: usize) -> Range<u32> {
    0..usize::BITS - exclusive_bound.saturating_sub(1).leading_zeros()
}
