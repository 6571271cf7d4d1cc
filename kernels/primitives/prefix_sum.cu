// In-place prefix sums with all 64 bits, by reduce-then-scan: `ScanState` holds only 41 bits.
// `items[0]` counts as 0, so values stored at `i + 1` produce an exclusive scan.
#include "primitives/scan.cuh"
#include "tensor/index_array.cuh"

// Writes the sum of tile `i` to `tile_totals[i + 1]`. Every tile of the grid must be full.
KERNEL sum_tiles(IndexArray items, IndexArray tile_totals) {
  TileScan tile(items, 1, ~0ull);
  if (threadIdx.x == 0) tile_totals.set(blockIdx.x + 1, tile.tile_total);
}

// `tile_prefixes` is absent if there is only one tile.
KERNEL scan_tiles(IndexArray items, u64 count, IndexArray tile_prefixes) {
  TileScan tile(items, 1, count);
  u64 sum = tile.thread_prefix + tile_prefixes.get_or_identity(blockIdx.x);
  FOR_EACH_ITEM(j) {
    if (tile.first_index + j < count) items.set(tile.first_index + j, sum += tile.values[j]);
  }
}
