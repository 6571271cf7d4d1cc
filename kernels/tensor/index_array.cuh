// The methods of `IndexArray`, a view of int32 or int64 values such as node IDs or CSC offsets.
// The index type is a warp-uniform branch, so kernels need no instantiation for each type.
#pragma once
#include "params.h"

DEVICE bool IndexArray::is_present() const { return address != nullptr; }

DEVICE i64 IndexArray::operator[](u64 index) const {
  return is_int64 ? ((const i64*)address)[index] : ((const int*)address)[index];
}

// For an element that is known to fit in 32 bits: one load, without a branch on the type.
DEVICE u32 IndexArray::get_u32(u64 index) const {
  return ((const u32*)address)[index << u32(is_int64)];
}

// Treats an absent array as the identity mapping.
DEVICE i64 IndexArray::get_or_identity(u64 index) const {
  return is_present() ? (*this)[index] : index;
}

DEVICE void IndexArray::set(u64 index, i64 value) const {
  if (is_int64) {
    ((i64*)address)[index] = value;
  } else {
    ((int*)address)[index] = int(value);
  }
}
