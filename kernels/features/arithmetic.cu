// The row operations that depend on the dtype: conversion and scatter-add.
#include "primitives/search.cuh"
#include "tensor/numeric_type.cuh"
#include "transfer/row_copy.cuh"

// The dtypes differ, so at least one is no wider than `float`, which is the intermediate type.
KERNEL cast_floats(FloatArray input, u64 count, FloatArray output) {
  for (u64 tile = blockIdx.x; tile * TILE_SIZE < count; tile += gridDim.x) {
    float values[ITEMS_PER_THREAD];
    FOR_EACH_ITEM(j) {
      if (get_item_index(tile, j) < count)
        values[j] = load_float<float>(input, get_item_index(tile, j));
    }
    FOR_EACH_ITEM(j) {
      if (get_item_index(tile, j) < count) store_float(output, get_item_index(tile, j), values[j]);
    }
  }
}

KERNEL cast_integers(IndexArray input, u64 count, double* output) {
  FOR_GRID_STRIDE(i, count) output[i] = double(input[i]);
}

// `mapping` is stably sorted by table row. The thread of a row's first entry adds all of that
// row's entries in order, so the result is deterministic.
template <class Element, class Accumulator>
DEVICE void add_sorted_rows(const RowLayout& table, RowMapping mapping, const void* dense) {
  FOR_GRID_STRIDE(i, mapping.count * table.units_per_row) {
    u64 entry = i / table.units_per_row, column = i % table.units_per_row;
    u64 row = mapping.table_rows[entry];
    if (row >= table.row_count || (entry > 0 && u64(mapping.table_rows[entry - 1]) == row))
      continue;
    Element& target = *(Element*)(get_row(table, row) + get_column_offset(table, column));
    Accumulator sum = Accumulator(target);
    u64 end = entry + 1;
    if (has_later_duplicate(mapping, entry, row)) {
      end = lower_bound(mapping.table_rows, entry, mapping.count, row + 1);
    }
    for (; entry < end; ++entry) {
      sum += Accumulator(
          ((const Element*)dense)[mapping.dense_rows[entry] * table.units_per_row + column]);
    }
    target = Element(sum);
  }
}

// A unit of `table` must be one element of `dtype`.
KERNEL add_rows(const __grid_constant__ RowLayout table, RowMapping mapping, const void* dense,
              NumericType dtype) {
  switch (dtype) {
    case FLOAT16:
      return add_sorted_rows<Float16, float>(table, mapping, dense);
    case BFLOAT16:
      return add_sorted_rows<BFloat16, float>(table, mapping, dense);
    case FLOAT32:
      return add_sorted_rows<float, float>(table, mapping, dense);
    case FLOAT64:
      return add_sorted_rows<double, double>(table, mapping, dense);
    case INT32:
      return add_sorted_rows<u32, u32>(table, mapping, dense);
    case INT64:
      return add_sorted_rows<u64, u64>(table, mapping, dense);
  }
}
