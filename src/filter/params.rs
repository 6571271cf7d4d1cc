//! The parameters of a filter query.

use crate::base::MutAddress;

/// Which IDs a query selects.
#[derive(Clone, Copy, PartialEq)]
pub enum Membership {
    /// The IDs that are in the set.
    Included,
    /// The IDs that are not in the set.
    Excluded,
}

/// An `IdHashSet` for kernels. The default is an absent set.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct DeviceIdHashSet {
    /// Zero-initialized: the slots, where 0 means empty; a word that is set if the set contains
    /// ID 0; and a Bloom filter with one hash function and 8 bits for each slot.
    words: MutAddress<u64>,
    /// The right shift that maps a 64-bit hash to a slot: `64 - log2(slot_count)`.
    hash_shift: u64,
}

impl DeviceIdHashSet {
    /// `slot_count` must be a power of two.
    pub fn new(address: usize, slot_count: usize) -> Self {
        Self { words: address, hash_shift: (u64::BITS - slot_count.ilog2()).into() }
    }
}
