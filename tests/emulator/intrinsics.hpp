// The CUDA keywords and intrinsics that the kernels use, implemented for the fibers of fibers.hpp.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>

#include "fibers.hpp"

using Float16 = _Float16;

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static

inline void __syncthreads() { emulator::arrive_and_wait(emulator::block_barrier); }
inline bool __syncthreads_or(bool flag) {
  static bool any_flag;
  __syncthreads();
  any_flag = false;
  __syncthreads();
  any_flag |= flag;
  __syncthreads();
  return any_flag;
}
inline void __syncwarp() { emulator::arrive_and_wait(emulator::get_warp_barrier()); }
inline void __nanosleep(unsigned) {}
inline void __threadfence() {}
inline void __threadfence_system() {}
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(uint64_t bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t(a) * b >> 64; }

inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }

template <class T>
T __shfl_sync(unsigned, T value, unsigned lane) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, emulator::gather_warp_values(bits) + lane % emulator::WARP_SIZE,
              sizeof value);
  return value;
}

template <class T>
T __shfl_up_sync(unsigned, T value, unsigned distance) {
  unsigned lane = threadIdx.x % emulator::WARP_SIZE;
  return __shfl_sync(0, value, lane < distance ? lane : lane - distance);
}

template <class T>
T __shfl_xor_sync(unsigned, T value, unsigned lane_mask) {
  return __shfl_sync(0, value, (threadIdx.x % emulator::WARP_SIZE) ^ lane_mask);
}

inline unsigned __ballot_sync(unsigned, bool flag) { return emulator::match_warp_values(flag, 1); }
inline unsigned __match_any_sync(unsigned, unsigned value) {
  return emulator::match_warp_values(value, value);
}

template <class T>
T atomicExch(T* address, T value) {
  T previous = *address;
  *address = value;
  return previous;
}
template <class T>
T atomicAdd(T* address, T value) {
  return atomicExch<T>(address, *address + value);
}
template <class T>
T atomicOr(T* address, T value) {
  return atomicExch<T>(address, *address | value);
}
template <class T>
T atomicMin(T* address, T value) {
  return atomicExch(address, *address < value ? *address : value);
}
template <class T>
T atomicMax(T* address, T value) {
  return atomicExch(address, *address < value ? value : *address);
}
template <class T>
T atomicCAS(T* address, T expected, T value) {
  return atomicExch(address, *address == expected ? value : *address);
}
