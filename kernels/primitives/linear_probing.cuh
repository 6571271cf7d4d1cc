// The probe sequence of the hash tables whose capacity is a power of two.
#pragma once
#include "base/random.cuh"

// The slot `distance` probes after `slot`. `slot_mask` is the capacity minus one.
template <class Slot>
DEVICE Slot advance_slot(Slot slot, Slot slot_mask, u32 distance = 1) {
  return (slot + distance) & slot_mask;
}
