//! A hash table that gives each distinct ID a *code*: its index in order of first appearance.

use super::id_list::IDS_PER_TASK;
use super::keys::{Key, StringWord, read_string};
use super::mapped_vec::MappedVec;
use crate::base::{Result, ensure, random};
use crate::memory::{CACHE_LINE_BYTES, ScratchArray, prefetch};
use crate::parallel::Chunks;
use crate::primitives::ProbeSequence;
use bytemuck::{Pod, Zeroable};
use std::hint::select_unpredictable;
use std::ptr;

/// Codes are int32, and a table of twice this size is addressed by a 32-bit hash.
const MAX_ID_COUNT: usize = i32::MAX as usize;
const INITIAL_SLOT_COUNT: usize = 1 << 10;
const PREFETCH_DISTANCE: usize = 32;
/// The number of insertions whose cache misses overlap.
const INSERT_BATCH_SIZE: usize = 64;
const MISSING_CODE: i32 = -1;

/// It is not `#[repr(C)]`, which marks the structs that kernels take.
#[derive(Clone, Copy, Zeroable)]
struct Slot<Word> {
    word: Word,
    hash: u32,
    /// The code plus 1, so that a zeroed slot is empty.
    biased_code: u32,
}

// SAFETY: the fields are `Pod`, and `Dictionary::new` asserts that there is no padding.
unsafe impl<Word: Pod> Pod for Slot<Word> {}

impl<Word> Slot<Word> {
    /// A probe sequence starts at a multiple of this, which is one cache line.
    const PER_BUCKET: usize = CACHE_LINE_BYTES / size_of::<Self>();
}

pub struct Dictionary<Word> {
    /// A power of two of them, at most half of which are occupied.
    slots: ScratchArray<Slot<Word>>,
    /// The word of each code.
    words: MappedVec<Word>,
    /// The strings that are too long for a word.
    arena: MappedVec<u8>,
    hash_seed: u64,
}

impl Dictionary<StringWord> {
    #[inline]
    pub fn get_string(&self, code: usize) -> &[u8] {
        read_string(&self.words[code], &self.arena)
    }
}

impl<Word: Pod + Sync> Dictionary<Word> {
    pub fn new() -> Result<Self> {
        const { assert!(size_of::<Slot<Word>>() == size_of::<Word>() + 2 * size_of::<u32>()) };
        Ok(Self {
            slots: ScratchArray::zeroed(INITIAL_SLOT_COUNT)?,
            words: MappedVec::new()?,
            arena: MappedVec::new()?,
            hash_seed: random::generate_seed()?,
        })
    }

    pub fn get_words(&self) -> &[Word] {
        &self.words
    }

    /// Sets `codes[i]` to the code of `get_key(i)`. Known IDs are looked up in parallel, and then
    /// the new ones are inserted in order.
    pub fn encode_keys<K: Key<Word = Word>>(
        &mut self,
        get_key: impl Fn(usize) -> K + Sync,
        codes: &mut [i32],
    ) -> Result {
        Chunks::new(codes.len(), IDS_PER_TASK).for_each_mut(codes, |indices, codes| {
            self.find_codes(|index| get_key(indices.start + index), codes);
        });
        let mut missing_codes =
            codes.iter_mut().enumerate().filter(|(_, code)| **code == MISSING_CODE).peekable();
        let mut batch = Vec::with_capacity(INSERT_BATCH_SIZE);
        while missing_codes.peek().is_some() {
            if 2 * (self.words.len() + INSERT_BATCH_SIZE) > self.slots.len() {
                self.double_slots()?;
            }
            batch.extend(missing_codes.by_ref().take(INSERT_BATCH_SIZE).map(|(index, code)| {
                let key = get_key(index);
                (key, hash_and_prefetch(&self.slots, key, self.hash_seed), code)
            }));
            for (key, hash, code) in batch.drain(..) {
                *code = self.insert_key(key, hash)?;
            }
        }
        Ok(())
    }

    /// Each lookup has three stages, which run `PREFETCH_DISTANCE` IDs apart.
    #[inline(always)]
    fn find_codes<K: Key<Word = Word>>(&self, get_key: impl Fn(usize) -> K, codes: &mut [i32]) {
        const RING_SIZE: usize = 4 * PREFETCH_DISTANCE;
        let (slots, arena) = (&self.slots[..], &self.arena[..]);
        let mut hashes = [0; RING_SIZE];
        let mut candidates = [&slots[0]; RING_SIZE];
        for step in 0..codes.len() + 2 * PREFETCH_DISTANCE {
            if step < codes.len() {
                hashes[step % RING_SIZE] = hash_and_prefetch(slots, get_key(step), self.hash_seed);
            }
            // Outside the range of IDs, this stage repeats harmless work.
            let ring_index = step.wrapping_sub(PREFETCH_DISTANCE) % RING_SIZE;
            let candidate = select_candidate(slots, hashes[ring_index]);
            K::prefetch_contents(&candidate.word, arena);
            // An ID that is not in its first bucket is most likely in the next one.
            let is_absent = candidate.hash != hashes[ring_index];
            prefetch(
                ptr::from_ref(candidate)
                    .wrapping_add(Slot::<Word>::PER_BUCKET * usize::from(is_absent)),
            );
            candidates[ring_index] = candidate;
            if let Some(index) = step.checked_sub(2 * PREFETCH_DISTANCE) {
                let (key, mut slot) = (get_key(index), candidates[index % RING_SIZE]);
                let is_match = |word: &Word| key.is_stored_as(word, arena);
                if slot.biased_code == 0 || !is_match(&slot.word) {
                    slot = &slots[find_slot(slots, hashes[index % RING_SIZE], is_match)];
                }
                codes[index] = slot.biased_code as i32 - 1;
            }
        }
    }

    fn insert_key(&mut self, key: impl Key<Word = Word>, hash: u32) -> Result<i32> {
        let slot = find_slot(&self.slots, hash, |word| key.is_stored_as(word, &self.arena));
        if self.slots[slot].biased_code == 0 {
            ensure!(
                self.words.len() < MAX_ID_COUNT,
                MemoryError,
                "over {MAX_ID_COUNT} distinct IDs"
            );
            let word = key.store_in(&mut self.arena)?;
            self.words.grow_by(1)?[0] = word;
            self.slots[slot] = Slot { word, hash, biased_code: self.words.len() as u32 };
        }
        Ok(self.slots[slot].biased_code as i32 - 1)
    }

    /// The slots stay nearly in order of their hashes, so this accesses memory sequentially.
    fn double_slots(&mut self) -> Result {
        let mut slots = ScratchArray::<Slot<Word>>::zeroed((2 * self.slots.len()).min(1 << 32))?;
        for slot in self.slots.iter().filter(|slot| slot.biased_code != 0) {
            let index = find_slot(&slots, slot.hash, |_| false);
            slots[index] = *slot;
        }
        self.slots = slots;
        Ok(())
    }
}

#[inline(always)]
fn get_initial_slot<Word>(slots: &[Slot<Word>], hash: u32) -> usize {
    ((hash as usize * slots.len()) >> 32) & !(Slot::<Word>::PER_BUCKET - 1)
}

/// Returns the slot of the first bucket that has `hash`, or else its first slot. Nearly every known
/// ID is in that bucket, so a search without branches avoids most mispredictions.
#[inline(always)]
fn select_candidate<Word>(slots: &[Slot<Word>], hash: u32) -> &Slot<Word> {
    let bucket = &slots[get_initial_slot(slots, hash)..][..Slot::<Word>::PER_BUCKET];
    let mut candidate = &bucket[0];
    for slot in &bucket[1..] {
        candidate = select_unpredictable(slot.hash == hash, slot, candidate);
    }
    candidate
}

#[inline(always)]
fn hash_and_prefetch<Word>(slots: &[Slot<Word>], key: impl Key, seed: u64) -> u32 {
    let hash = (key.compute_hash(seed) >> 32) as u32;
    prefetch(slots.as_ptr().wrapping_add(get_initial_slot(slots, hash)));
    hash
}

/// Returns the first slot that is empty, or that has `hash` and a word that `is_match` accepts.
#[inline(always)]
fn find_slot<Word>(slots: &[Slot<Word>], hash: u32, is_match: impl Fn(&Word) -> bool) -> usize {
    ProbeSequence::new(get_initial_slot(slots, hash), slots.len()).find_slot(|index| {
        let slot = &slots[index];
        slot.biased_code == 0 || (slot.hash == hash && is_match(&slot.word))
    })
}
