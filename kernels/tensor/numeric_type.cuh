// The element types that support arithmetic. Conversions round as the CPU implementation does.
#pragma once
#include "params.h"

#ifdef __CUDA_ARCH__  // the emulator defines `Float16` itself
struct Float16 {
  u16 bits;

  Float16() = default;
  DEVICE explicit Float16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  DEVICE explicit operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};
#endif

struct BFloat16 {
  u16 bits;

  BFloat16() = default;
  // Rounds to the nearest even value. A NaN becomes a quiet NaN.
  DEVICE explicit BFloat16(float value) {
    u32 float_bits = __float_as_uint(value);
    bits = value != value ? float_bits >> 16 | 0x40
                          : (float_bits + 0x7FFF + (float_bits >> 16 & 1)) >> 16;
  }
  DEVICE explicit operator float() const { return __uint_as_float(u32(bits) << 16); }
};

// The compiler cannot contract these into a fused multiply-add, which would differ from the CPU.
DEVICE float multiply_unfused(float a, float b) {
  return __fmul_rn(a, b);
}
DEVICE double multiply_unfused(double a, double b) { return __dmul_rn(a, b); }

// `load_float` and `store_float` dispatch on the dtype at each access, for code that is not
// performance-critical enough to instantiate for each type.
template <class Real>
DEVICE Real load_float(const FloatArray& array, i64 index) {
  switch (array.dtype) {
    case FLOAT16:
      return float(((const Float16*)array.address)[index]);
    case BFLOAT16:
      return float(((const BFloat16*)array.address)[index]);
    case FLOAT32:
      return ((const float*)array.address)[index];
    default:
      return ((const double*)array.address)[index];
  }
}

template <class Real>
DEVICE void store_float(const FloatArray& array, i64 index, Real value) {
  switch (array.dtype) {
    case FLOAT16:
      ((Float16*)array.address)[index] = Float16(float(value));
      break;
    case BFLOAT16:
      ((BFloat16*)array.address)[index] = BFloat16(float(value));
      break;
    case FLOAT32:
      ((float*)array.address)[index] = value;
      break;
    default:
      ((double*)array.address)[index] = value;
  }
}
