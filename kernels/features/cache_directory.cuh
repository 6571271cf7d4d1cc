// One word of a map from table rows to consecutive slots.
#pragma once
#include "base/types.cuh"

constexpr u32 ROWS_PER_WORD = 32;

// Covers `ROWS_PER_WORD` consecutive table rows.
struct alignas(8) DirectoryWord {
  u32 row_mask;    // a bit for each of those rows that is in the map
  u32 first_slot;  // the number of rows in all earlier words
};

DEVICE bool contains(const DirectoryWord& word, u64 row) {
  return word.row_mask >> row % ROWS_PER_WORD & 1;
}

DEVICE u64 get_slot(const DirectoryWord& word, u64 row) {
  return word.first_slot + __popc(word.row_mask & make_low_mask(row % ROWS_PER_WORD));
}
