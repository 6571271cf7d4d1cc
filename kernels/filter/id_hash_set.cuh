// A hash set of 64-bit IDs with linear probing. The CPU implementation has the same layout.
#pragma once
#include "cuda/common.cuh"
#include "primitives/linear_probing.cuh"

DEVICE u64 get_capacity(const IdHashSet& set) { return 1ull << (64 - set.hash_shift); }
DEVICE u64& get_zero_flag(const IdHashSet& set) { return set.words[get_capacity(set)]; }
DEVICE u32* get_bloom_filter(const IdHashSet& set) {
  return (u32*)(set.words + get_capacity(set) + 1);
}
DEVICE u64 get_bloom_bit(const IdHashSet& set, u64 id) { return hash_id(id, set.hash_shift - 3); }

// Returns the slot of `id`, which must not be 0, and sets `is_inserted` if this thread added it.
// The Bloom filter is not updated.
DEVICE u64 find_or_insert(const IdHashSet& set, u64 id, bool& is_inserted) {
  NO_UNROLL
  for (u64 slot = hash_id(id, set.hash_shift);; slot = advance_slot(slot, get_capacity(set) - 1)) {
    u64 previous = atomicCAS(set.words + slot, 0ull, id);
    is_inserted = previous == 0;
    if (is_inserted || previous == id) return slot;
  }
}

// Returns the slot of `id`, which must not be 0, or the empty slot that ends its probe sequence.
DEVICE u64 find_slot(const IdHashSet& set, u64 id) {
  u64 slot = hash_id(id, set.hash_shift);
  NO_UNROLL
  while (set.words[slot] != id && set.words[slot] != 0) {
    slot = advance_slot(slot, get_capacity(set) - 1);
  }
  return slot;
}

DEVICE void insert(const IdHashSet& set, u64 id) {
  u64 bit = get_bloom_bit(set, id);
  atomicOr(get_bloom_filter(set) + bit / 32, 1u << bit % 32);
  bool is_inserted;
  if (id == 0) {
    get_zero_flag(set) = 1;
  } else {
    find_or_insert(set, id, is_inserted);
  }
}

DEVICE bool may_contain(const IdHashSet& set, u64 id) {
  u64 bit = get_bloom_bit(set, id);
  return get_bloom_filter(set)[bit / 32] >> bit % 32 & 1;
}

DEVICE bool contains(const IdHashSet& set, u64 id) {
  return id == 0 ? get_zero_flag(set) : set.words[find_slot(set, id)];
}
