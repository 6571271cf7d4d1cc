// Fixed-width integer types. NVRTC has no standard headers.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define DEVICE __device__ __forceinline__

DEVICE u64 min_u64(u64 a, u64 b) { return a < b ? a : b; }
DEVICE u64 max_u64(u64 a, u64 b) { return a < b ? b : a; }

// Sets the lowest `bit_count` bits, for `bit_count` < 32.
DEVICE u32 make_low_mask(u32 bit_count) {
  return (1u << bit_count) - 1;
}
