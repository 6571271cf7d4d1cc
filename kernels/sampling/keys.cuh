// The sort keys of top-k sampling, which serves LABOR and weighted sampling with a large fanout.
// They equal the CPU's, bit for bit.
#pragma once
#include "base/types.cuh"

// LABOR's random variate, which depends only on the source node, so that rows share neighbors.
DEVICE u32 generate_source_variate(u64 key, u32 source) {
  u32 state = source * 0x9E3779B9u + u32(key);
  state = (state ^ state >> 16) * 0x85EBCA6Bu ^ u32(key >> 32);
  state = (state ^ state >> 13) * 0xC2B2AE35u;
  return state ^ state >> 16;
}

// The float bits of `-ln(1 - variate / 2^32) / weight`, an exponential variate with rate `weight`.
// The logarithm is a series with unfused products, so that it rounds as on the CPU.
DEVICE u32 compute_weighted_key(u32 variate, u64 weight) {
  u64 complement = 2 * u64(~variate) + 1;
  // The exponent of the power of two whose ratio to `complement` is nearest to 1.
  u32 exponent = 64 - __clzll(complement + (complement * 53 >> 7)) - 1;
  double ratio =
      double(i64(complement) - (1ll << exponent)) / double(i64(complement) + (1ll << exponent));
  double square = __dmul_rn(ratio, ratio), series = 2.0 / 11;
#pragma unroll
  for (int odd = 9; odd > 0; odd -= 2) series = __dmul_rn(series, square) + 2.0 / odd;
  double exponential = __dmul_rn(33 - int(exponent), 0.6931471805599453) - __dmul_rn(series, ratio);
  return __float_as_uint(float(exponential / double(i64(weight))));
}
