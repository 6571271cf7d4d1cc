// Gather and scatter over PCIe, for contiguous rows at any alignment.
//
// Eight threads access each 128-byte cache line that a row overlaps, one 16-byte vector each. A
// line therefore costs one PCIe request, and only the accesses to GPU memory are unit-sized.
#include "transfer/row_copy.cuh"

template <CopyDirection DIRECTION, class Unit>
DEVICE void copy_vector_tile(const RowLayout& table, CacheLineLayout layout, RowMapping mapping,
                             u64 tile, Unit* dense) {
  constexpr int UNITS_PER_VECTOR = 16 / sizeof(Unit);
  constexpr bool IS_SCATTER = DIRECTION == SCATTER;
  union Vector {
    Bytes16 bytes;
    Unit units[UNITS_PER_VECTOR];
  } values[ITEMS_PER_THREAD];
  auto items = TileCoordinates::from_tile<DIRECTION>(mapping, 0, tile, layout.vectors_per_row);
  Unit *table_vector[ITEMS_PER_THREAD], *dense_vector[ITEMS_PER_THREAD];
  u32 unit_mask[ITEMS_PER_THREAD];  // a bit for each unit of the vector that is inside the row
  FOR_EACH_ITEM(j) {
    unit_mask[j] = 0;
    if (items.table_rows[j] >= table.row_count) continue;
    Unit* row = (Unit*)get_row(table, items.table_rows[j]);
    table_vector[j] = (Unit*)(u64(row) & ~127ull) +
                      items.get_column(j, layout.vectors_per_row) * UNITS_PER_VECTOR;
    i64 first_unit = table_vector[j] - row;
    i64 remaining_units = i64(table.units_per_row) - first_unit;
    if (first_unit <= -UNITS_PER_VECTOR || remaining_units <= 0) continue;
    unit_mask[j] = make_low_mask(min_u64(remaining_units, UNITS_PER_VECTOR)) &
                   ~make_low_mask(first_unit < 0 ? -first_unit : 0);
    dense_vector[j] = dense +
                      mapping.dense_rows.get_or_identity(items.get_entry(j)) * table.units_per_row +
                      first_unit;
  }
  auto copy_masked_units = [&](Unit* destination, const Unit* source, u32 j) {
#pragma unroll
    for (int unit = 0; unit < UNITS_PER_VECTOR; ++unit) {
      if (unit_mask[j] >> unit & 1) destination[unit] = source[unit];
    }
  };
  FOR_EACH_ITEM(j) {
    if (!unit_mask[j]) continue;
    if (!IS_SCATTER && (char*)table_vector[j] >= layout.table_begin &&
        (char*)table_vector[j] + 16 <= layout.table_end) {
      values[j].bytes = *(Bytes16*)table_vector[j];
    } else {
      copy_masked_units(values[j].units, IS_SCATTER ? dense_vector[j] : table_vector[j], j);
    }
  }
  FOR_EACH_ITEM(j) {
    if (!unit_mask[j]) continue;
    if (IS_SCATTER && unit_mask[j] == make_low_mask(UNITS_PER_VECTOR)) {
      *(Bytes16*)table_vector[j] = values[j].bytes;
    } else {
      copy_masked_units(IS_SCATTER ? table_vector[j] : dense_vector[j], values[j].units, j);
    }
  }
}

template <CopyDirection DIRECTION>
DEVICE void copy_cache_lines(const RowLayout& table, CacheLineLayout layout, RowMapping mapping,
                             void* dense) {
  dispatch_unit_type(table, dense, [&](auto* dense_units) {
    for (u64 tile = blockIdx.x; tile * TILE_SIZE < mapping.count * layout.vectors_per_row;
         tile += gridDim.x) {
      copy_vector_tile<DIRECTION>(table, layout, mapping, tile, dense_units);
    }
  });
}

KERNEL gather_cache_lines(const __grid_constant__ RowLayout table, CacheLineLayout layout,
                        RowMapping mapping, void* dense) {
  copy_cache_lines<GATHER>(table, layout, mapping, dense);
}

KERNEL scatter_cache_lines(const __grid_constant__ RowLayout table, CacheLineLayout layout,
                         RowMapping mapping, void* dense) {
  copy_cache_lines<SCATTER>(table, layout, mapping, dense);
}
