// Selects which of a row's `degree` edges a uniform sample contains. docs/sampling.md defines the
// result, and the CPU implementation matches it bit for bit.
#pragma once
#include "base/random.cuh"
#include "params.h"

constexpr u32 FEISTEL_ROUNDS = 6;

// The Feistel round function, with values in [0, bound).
DEVICE u32 hash_feistel_half(u32 half, u32 key, u32 bound) {
  u32 mixed = (half + key) * 0x85EBCA6Bu;
  return ((mixed ^ mixed >> 15) * 0xC2B2AE35u >> 16) * bound >> 16;
}

// Element `index` of a pseudorandom permutation of [0, degree): a Feistel network with cycle
// walking.
DEVICE u32 permute_index(u64 row_key, u32 degree, u32 index) {
  u32 low_bits = (32 - __clz(degree - 1)) / 2, low_bound = 1u << low_bits;
  u32 high_bound = ((degree - 1) >> low_bits) + 1;
  do {
    u32 low = index & (low_bound - 1), high = index >> low_bits;
    for (u32 round = 0; round < FEISTEL_ROUNDS; ++round) {
      u64 round_keys = generate_random_word(row_key, round);
      low = (low + hash_feistel_half(high, u32(round_keys), low_bound)) & (low_bound - 1);
      high += hash_feistel_half(low, u32(round_keys >> 32), high_bound);
      if (high >= high_bound) high -= high_bound;
    }
    index = high << low_bits | low;
  } while (index >= degree);
  return index;
}

// The largest fanout that uses Floyd's algorithm, whose cost is quadratic in the fanout.
constexpr u32 MAX_FLOYD_FANOUT = 64;

// A row's samples are numbered by `step`. An edge's rank is its index among the row's `degree`
// candidate edges.

DEVICE u64 derive_row_key(const SamplingRule& rule, u64 row) {
  return generate_random_word(rule.key, row);
}

DEVICE u32 count_samples(const SamplingRule& rule, u32 degree) {
  return (rule.replace && degree) || u32(rule.fanout) < degree ? u32(rule.fanout) : degree;
}

// For a fanout up to MAX_FLOYD_FANOUT.
DEVICE bool uses_floyd(const SamplingRule& rule, u32 degree) {
  return !rule.replace && degree > u32(rule.fanout);
}

// The rank of sample `step`. If `uses_floyd`, the caller must still replace duplicates.
DEVICE u32 propose_rank(const SamplingRule& rule, u64 row_key, u32 degree, u32 step) {
  if (!rule.replace && degree <= u32(rule.fanout)) return step;
  return scale_to_bound(generate_random_word(row_key, step),
                        rule.replace ? degree : degree - u32(rule.fanout) + step + 1);
}

// The rank of sample `step`, for a fanout above MAX_FLOYD_FANOUT. Steps are independent.
DEVICE u32 sample_independent_rank(const SamplingRule& rule, u64 row_key, u32 degree, u32 step) {
  return !rule.replace && degree > rule.fanout ? permute_index(row_key, degree, step)
                                               : propose_rank(rule, row_key, degree, step);
}
