//! How a `Dictionary` hashes, stores and compares each type of ID.

use super::mapped_vec::MappedVec;
use crate::base::{Result, random};
use crate::memory::prefetch;
use bytemuck::Pod;
use foldhash::quality::FixedState;
use std::hash::{BuildHasher, Hasher};

/// A string that is shorter than its word is in the word, with its length in the last byte, so its
/// lookup has one cache miss. A longer one is in the arena, and the word has its offset and length.
pub type StringWord = [u64; 3];
const INLINE_CAPACITY: usize = size_of::<StringWord>() - 1;
/// The last byte of the word of a string in the arena.
const ARENA_TAG: u8 = u8::MAX;

/// An ID. A slot of the hash table holds it as a *word*.
pub trait Key: Copy + Sync {
    type Word: Pod + Sync;

    fn compute_hash(self, seed: u64) -> u64;

    /// Prefetches what `is_stored_as` reads outside the word.
    fn prefetch_contents(_word: &Self::Word, _arena: &[u8]) {}

    fn is_stored_as(self, word: &Self::Word, arena: &[u8]) -> bool;

    /// Returns the word of a new ID.
    fn store_in(self, arena: &mut MappedVec<u8>) -> Result<Self::Word>;
}

impl Key for i64 {
    type Word = i64;

    #[inline(always)]
    fn compute_hash(self, seed: u64) -> u64 {
        random::generate_u64(seed, self as u64)
    }

    #[inline(always)]
    fn is_stored_as(self, word: &i64, _: &[u8]) -> bool {
        self == *word
    }

    fn store_in(self, _: &mut MappedVec<u8>) -> Result<i64> {
        Ok(self)
    }
}

impl Key for &[u8] {
    type Word = StringWord;

    #[inline(always)]
    fn compute_hash(self, seed: u64) -> u64 {
        let mut hasher = FixedState::with_seed(seed).build_hasher();
        hasher.write(self);
        hasher.finish()
    }

    #[inline(always)]
    fn prefetch_contents(word: &StringWord, arena: &[u8]) {
        if bytemuck::bytes_of(word)[INLINE_CAPACITY] == ARENA_TAG {
            let start = arena.as_ptr().wrapping_add(word[0] as usize);
            prefetch(start);
            prefetch(start.wrapping_add(word[1] as usize - 1));
        }
    }

    #[inline(always)]
    fn is_stored_as(self, word: &StringWord, arena: &[u8]) -> bool {
        self == read_string(word, arena)
    }

    fn store_in(self, arena: &mut MappedVec<u8>) -> Result<StringWord> {
        let length = self.len();
        let mut word = [arena.len() as u64, length as u64, 0];
        let bytes = bytemuck::bytes_of_mut(&mut word);
        if length <= INLINE_CAPACITY {
            bytes[..length].copy_from_slice(self);
            bytes[INLINE_CAPACITY] = length as u8;
        } else {
            arena.grow_by(length)?.copy_from_slice(self);
            bytes[INLINE_CAPACITY] = ARENA_TAG;
        }
        Ok(word)
    }
}

#[inline(always)]
pub fn read_string<'a>(word: &'a StringWord, arena: &'a [u8]) -> &'a [u8] {
    let bytes = bytemuck::bytes_of(word);
    match bytes[INLINE_CAPACITY] {
        ARENA_TAG => &arena[word[0] as usize..][..word[1] as usize],
        length => &bytes[..length.into()],
    }
}
