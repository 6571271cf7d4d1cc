// A short list that the host builds for one launch and passes among the kernel's parameters.
#pragma once
#include "params.h"

// Declare the parameter `const __grid_constant__`, or each thread copies it to local memory.
template <class T>
struct InlineList : InlineListWords {
  // Returns by value, since NVRTC 12.0 fails on a pointer that may point to a parameter.
  DEVICE T operator[](u64 index) const {
    if (spill_address) return ((const T*)spill_address)[index];
    return ((const T*)inline_words)[index];
  }
};
