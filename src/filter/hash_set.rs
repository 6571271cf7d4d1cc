//! The storage of a filter: a hash set of IDs with the same layout on the CPU and on a GPU.
//!
//! It is one array of 64-bit words, in three sections:
//!
//! 1. The slots, a power of two in number, with linear probing. The value 0 marks an empty slot.
//! 2. One word that is not 0 if the set contains ID 0.
//! 3. A Bloom filter with one hash function and 8 bits for each slot. It rejects most absent IDs,
//!    and fits in a cache that the slots exceed.

use super::params::DeviceIdHashSet;
use crate::base::random::hash_to_slot;
use crate::base::{Device, Result};
use crate::execution::StreamScope;
use crate::primitives::ProbeSequence;
use crate::tensor::{IndexArray, IndexSlice};

const BLOOM_BITS_PER_SLOT: usize = 8;

/// A shared, immutable hash set of IDs.
#[derive(Clone)]
pub struct IdHashSet {
    words: IndexArray,
}

/// Returns the number of slots in a set of `word_count` words.
pub(super) fn count_slots_in_words(word_count: usize) -> usize {
    1 << word_count.ilog2()
}

/// Returns the shift with which `hash_to_slot` maps an ID to its bit in the Bloom filter.
pub(super) fn get_bloom_shift(slot_count: usize) -> u32 {
    u64::BITS - BLOOM_BITS_PER_SLOT.ilog2() - slot_count.ilog2()
}

/// Returns the slots to probe for the ID whose bit in the Bloom filter is `bloom_bit`.
#[inline(always)]
pub(super) fn get_probe_sequence(bloom_bit: usize, slot_count: usize) -> ProbeSequence {
    ProbeSequence::new(get_initial_slot(bloom_bit), slot_count)
}

#[inline(always)]
pub(super) fn get_initial_slot(bloom_bit: usize) -> usize {
    bloom_bit / BLOOM_BITS_PER_SLOT
}

/// The three sections of a set on the host.
pub(super) struct HostSections<'a> {
    pub slots: &'a [i64],
    pub contains_zero: bool,
    pub bloom_filter: &'a [i64],
}

impl IdHashSet {
    /// Returns the number of words to allocate for up to `id_count` IDs on `device`.
    pub fn count_required_words(id_count: usize, device: Device) -> usize {
        // The load factor is at most 1/2. A small set gets 1/8, which costs little memory and keeps
        // the Bloom filter sparse. A GPU gets 1/4 for larger sets too, because the longest probe
        // sequence determines a kernel's run time.
        let small_set_slots = 8 * id_count.clamp(1, 4096);
        let gpu_slots = if device == Device::Cpu { 0 } else { 4 * id_count.min(1 << 20) };
        let slot_count = (2 * id_count).max(small_set_slots).max(gpu_slots).next_power_of_two();
        slot_count + 1 + slot_count * BLOOM_BITS_PER_SLOT / 64
    }

    /// `words` is an int64 array whose length `count_required_words` returned.
    pub fn new(words: IndexArray) -> Self {
        Self { words }
    }

    pub fn get_words(&self) -> &IndexArray {
        &self.words
    }

    pub fn count_slots(&self) -> usize {
        count_slots_in_words(self.words.len())
    }

    /// The set must be on the host.
    #[inline]
    pub(super) fn get_host_sections(&self) -> HostSections<'_> {
        let IndexSlice::Int64(words) = self.words.as_slice() else {
            unreachable!("the words are int64")
        };
        let (slots, rest) = words.split_at(count_slots_in_words(words.len()));
        HostSections { slots, contains_zero: rest[0] != 0, bloom_filter: &rest[1..] }
    }

    /// The set must be on the host.
    #[inline]
    pub fn contains(&self, id: i64) -> bool {
        let HostSections { slots, contains_zero, bloom_filter } = self.get_host_sections();
        let bloom_bit = hash_to_slot(id as u64, get_bloom_shift(slots.len()));
        if bloom_filter[bloom_bit / 64] >> (bloom_bit % 64) & 1 == 0 {
            return false;
        }
        if id == 0 {
            return contains_zero;
        }
        let slot = get_probe_sequence(bloom_bit, slots.len())
            .find_slot(|slot| slots[slot] == 0 || slots[slot] == id);
        slots[slot] == id
    }

    /// Yields each ID once, in an unspecified order. The set must be on the host.
    pub fn iter_ids(&self) -> impl Iterator<Item = i64> {
        let HostSections { slots, contains_zero, .. } = self.get_host_sections();
        slots.iter().copied().filter(|&id| id != 0).chain(contains_zero.then_some(0))
    }

    /// Retains the set on `stream`.
    pub fn to_kernel_arg(&self, stream: &StreamScope) -> Result<DeviceIdHashSet> {
        Ok(DeviceIdHashSet::new(self.words.retain_for_read(stream)?, self.count_slots()))
    }
}
