// Gather and scatter with one unit for each access.
#include "cuda/scalar_result.cuh"
#include "transfer/row_copy.cuh"

template <CopyDirection DIRECTION>
DEVICE void copy_contiguous_rows(const RowLayout& table, RowMapping mapping, void* dense) {
  dispatch_unit_type(table, dense, [&](auto* dense_units) {
    for (u64 tile = blockIdx.x; tile * TILE_SIZE < mapping.count * table.units_per_row;
         tile += gridDim.x) {
      copy_unit_tile<DIRECTION>(table, mapping, 0, tile, dense_units);
    }
  });
}

KERNEL_MIN_BLOCKS(4)
gather_rows(const __grid_constant__ RowLayout table, RowMapping mapping, void* dense) {
  copy_contiguous_rows<GATHER>(table, mapping, dense);
}

// `gather_rows`, which publishes whether a table row is out of range once it has read its inputs.
KERNEL gather_and_validate_rows(const __grid_constant__ RowLayout table, RowMapping mapping,
                              void* dense, ScalarResult first_invalid) {
  FOR_GRID_STRIDE(i, mapping.count) {
    if (u64(mapping.table_rows[i]) >= table.row_count) flag_index(first_invalid, i, mapping.count);
  }
  copy_contiguous_rows<GATHER>(table, mapping, dense);
  publish_accumulator(first_invalid);
}

KERNEL_MIN_BLOCKS(4)
scatter_rows(const __grid_constant__ RowLayout table, RowMapping mapping, void* dense) {
  copy_contiguous_rows<SCATTER>(table, mapping, dense);
}

// For a table whose rows are not contiguous.
KERNEL copy_strided_rows(const __grid_constant__ RowLayout table, RowMapping mapping, char* dense,
                       u64 is_scatter) {
  FOR_GRID_STRIDE(i, mapping.count * table.units_per_row) {
    u64 entry = i / table.units_per_row, column = i % table.units_per_row;
    u64 row = mapping.table_rows.get_or_identity(entry);
    if (row >= table.row_count || (is_scatter && has_later_duplicate(mapping, entry, row)))
      continue;
    char* table_unit = get_row(table, row) + get_column_offset(table, column);
    char* dense_unit =
        dense + (mapping.dense_rows.get_or_identity(entry) * table.units_per_row + column) *
                    table.unit_bytes;
    dispatch_unit_type(table, is_scatter ? table_unit : dense_unit, [&](auto* destination) {
      *destination = *decltype(destination)(is_scatter ? dense_unit : table_unit);
    });
  }
}
