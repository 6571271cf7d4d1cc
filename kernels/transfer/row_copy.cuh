// Copies rows as bytes between a table, which may be in pinned host memory, and a dense array.
// A gather reads the table, and a scatter writes it.
#pragma once
#include "cuda/common.cuh"
#include "tensor/index_array.cuh"

enum CopyDirection : bool { GATHER, SCATTER };

struct alignas(16) Bytes16 {
  u64 low, high;
};

DEVICE char* get_row(const RowLayout& layout, u64 row) {
  return layout.address + i64(row) * layout.row_stride;
}

// The byte offset of unit `column` from the start of its row.
DEVICE i64 get_column_offset(const RowLayout& layout, u64 column) {
  if (layout.axis_count == 0) return column * layout.unit_bytes;
  i64 offset = column % layout.contiguous_units * layout.unit_bytes;
  column /= layout.contiguous_units;
  NO_UNROLL
  for (u32 axis = 0; axis < layout.axis_count; ++axis) {
    offset += i64(column % layout.extents[axis]) * layout.strides[axis];
    column /= layout.extents[axis];
  }
  return offset;
}

// Calls `body` with `pointer` cast to a type of `unit_bytes` bytes.
template <class Body>
DEVICE void dispatch_unit_type(const RowLayout& layout, void* pointer, Body body) {
  switch (layout.unit_bytes) {
    case 16:
      return body((Bytes16*)pointer);
    case 8:
      return body((u64*)pointer);
    case 4:
      return body((u32*)pointer);
    case 2:
      return body((u16*)pointer);
    default:
      return body((u8*)pointer);
  }
}

// Whether the next entry also has table row `row`. A scatter's entries are stably sorted by
// table row, so the last duplicate determines the result.
DEVICE bool has_later_duplicate(const RowMapping& mapping, u64 entry, u64 row) {
  return entry + 1 < mapping.count && u64(mapping.table_rows[entry + 1]) == row;
}

// The entry and column of each of this thread's items, in a tile of a row-major array that has
// `width` columns for each entry of a `RowMapping`.
struct TileCoordinates {
  u64 first_entry, first_column;        // of the tile's first item
  u32 entry_offsets[ITEMS_PER_THREAD];  // relative to `first_entry`
  u64 table_rows[ITEMS_PER_THREAD];     // out of range for an item to skip

  // Tile 0 begins at `start_entry`.
  template <CopyDirection DIRECTION>
  DEVICE static TileCoordinates from_tile(RowMapping mapping, u64 start_entry, u64 tile,
                                          u64 width) {
    // One 64-bit division for each tile suffices: an offset in the tile either fits in 32 bits, or
    // reaches at most the next entry.
    TileCoordinates items{start_entry + tile * TILE_SIZE / width, tile * TILE_SIZE % width};
    u32 reciprocal = width < TILE_SIZE ? (1 << 21) / u32(width) + 1 : 0;
    FOR_EACH_ITEM(j) {
      u64 column = items.first_column + get_item_index(0, j);
      items.entry_offsets[j] = width < TILE_SIZE ? u32(column) * reciprocal >> 21 : column >= width;
    }
    FOR_EACH_ITEM(j) {
      items.table_rows[j] = items.get_entry(j) < mapping.count
                                ? mapping.table_rows.get_or_identity(items.get_entry(j))
                                : ~0ull;
    }
    FOR_EACH_ITEM(j) {
      if (DIRECTION == SCATTER &&
          has_later_duplicate(mapping, items.get_entry(j), items.table_rows[j])) {
        items.table_rows[j] = ~0ull;
      }
    }
    return items;
  }

  DEVICE u64 get_entry(u32 j) const { return first_entry + entry_offsets[j]; }
  DEVICE u64 get_column(u32 j, u64 width) const {
    return first_column + get_item_index(0, j) - entry_offsets[j] * width;
  }
};

// Copies one tile of units. The table's rows must be contiguous. If `staged` is not null, a gather
// reads the rows from it, in entry order, instead of from the table.
template <CopyDirection DIRECTION, class Unit>
DEVICE void copy_unit_tile(const RowLayout& table, RowMapping mapping, u64 start_entry, u64 tile,
                           Unit* dense, Unit* staged = nullptr) {
  u64 width = table.units_per_row;
  auto items = TileCoordinates::from_tile<DIRECTION>(mapping, start_entry, tile, width);
  auto get_table_unit = [&](u32 j) {
    return (Unit*)get_row(table, items.table_rows[j]) + items.get_column(j, width);
  };
  auto get_dense_unit = [&](u32 j) {
    return dense + mapping.dense_rows.get_or_identity(items.get_entry(j)) * width +
           items.get_column(j, width);
  };
  Unit values[ITEMS_PER_THREAD];
  FOR_EACH_ITEM(j) {
    if (items.table_rows[j] < table.row_count) {
      values[j] = *(DIRECTION == SCATTER ? get_dense_unit(j)
                    : staged             ? staged + get_item_index(tile, j)
                                         : get_table_unit(j));
    }
  }
  FOR_EACH_ITEM(j) {
    if (items.table_rows[j] < table.row_count) {
      *(DIRECTION == SCATTER ? get_table_unit(j) : get_dense_unit(j)) = values[j];
    }
  }
}
