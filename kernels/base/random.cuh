// Counter-based random numbers and the ID hash. The results equal the CPU's, bit for bit.
#pragma once
#include "base/types.cuh"

// 2^64 divided by the golden ratio: SplitMix64's increment.
constexpr u64 GOLDEN_GAMMA = 0x9E3779B97F4A7C15ull;

// Output number `counter` of SplitMix64, seeded with `key`.
DEVICE u64 generate_random_word(u64 key, u64 counter) {
  u64 state = key + GOLDEN_GAMMA * (counter + 1);
  state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ull;
  state = (state ^ state >> 27) * 0x94D049BB133111EBull;
  return state ^ state >> 31;
}

// Maps a random `word` to [0, bound), as `word * bound / 2^64`.
DEVICE u32 scale_to_bound(u64 word, u32 bound) {
  return ((word >> 32) * bound + __umulhi(u32(word), bound)) >> 32;
}

// Hashes `id` to `64 - shift` bits.
DEVICE u64 hash_id(u64 id, u32 shift) {
  u64 mixed = id * GOLDEN_GAMMA;
  return (mixed ^ (mixed >> 32)) * GOLDEN_GAMMA >> shift;
}
