// Looks up rows in a feature table's GPU cache.
#include "cuda/scalar_result.cuh"
#include "features/cache_directory.cuh"
#include "primitives/scan.cuh"
#include "tensor/index_array.cuh"

// Writes the cache slot of each of `rows` to `slots`, or `cached_count` for a miss. Compacts the
// misses into `miss_indices`, their indices in `rows`, and `miss_rows`.
//
// A row's slot is its rank in `directory`, unless `slot_by_row` is present.
KERNEL partition_cache_misses(const DirectoryWord* directory, IndexArray slot_by_row,
                            u64 cached_count, IndexArray rows, u64 count, IndexArray slots,
                            IndexArray miss_indices, IndexArray miss_rows, ScanState scan,
                            ScalarResult miss_count) {
  u64 row[ITEMS_PER_THREAD];
  DirectoryWord word[ITEMS_PER_THREAD];
  bool is_miss[ITEMS_PER_THREAD];
  FOR_EACH_ITEM(j) {
    row[j] = get_item_index(blockIdx.x, j) < count ? rows[get_item_index(blockIdx.x, j)] : 0;
  }
  FOR_EACH_ITEM(j) word[j] = directory[row[j] / ROWS_PER_WORD];
  FOR_EACH_ITEM(j) {
    is_miss[j] = get_item_index(blockIdx.x, j) < count && !contains(word[j], row[j]);
  }
  FlagScan misses(is_miss, scan);
  if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) {
    publish_result(miss_count, misses.tile_prefix + misses.tile_total);
  }
  FOR_EACH_ITEM(j) {
    if (u64 index = get_item_index(blockIdx.x, j); index < count) {
      slots.set(index, is_miss[j]                 ? cached_count
                       : slot_by_row.is_present() ? slot_by_row[row[j]]
                                                  : get_slot(word[j], row[j]));
      if (is_miss[j]) {
        miss_indices.set(misses.get_rank(j), index);
        miss_rows.set(misses.get_rank(j), row[j]);
      }
    }
  }
}
