// Encodes and decodes quantized rows, to the same bits as the CPU. docs/quantization.md specifies
// their layout.
#include "cuda/scalar_result.cuh"
#include "transfer/row_copy.cuh"

constexpr u32 MAGNITUDE_MASK = 0x7FFFFFFF, MIN_NORMAL_BITS = 0x00800000, INFINITY_BITS = 0x7F800000;

// The low byte of the nearest integer, with ties to even.
DEVICE u32 round_to_byte(float value) {
  // The sum's unit in the last place is 1, so the addition rounds.
  constexpr float ROUNDING_OFFSET = 3 << 22;
  return __float_as_uint(value + ROUNDING_OFFSET) & 0xFF;
}

// The nearest E4M3 code, with ties to even. `value` is within its range.
DEVICE u32 encode_float8(float value) {
  u32 bits = __float_as_uint(value) & MAGNITUDE_MASK;
  u32 normal_code = ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
  float subnormal_code = __uint_as_float(bits) * 512;
  return (__float_as_uint(value) >> 24 & 0x80) |
         (subnormal_code < 8 ? round_to_byte(subnormal_code) : normal_code);
}

// The positive scale with which `max_code` decodes to `max_magnitude`.
DEVICE float compute_scale(float max_magnitude, float max_code) {
  float scale = max_magnitude / max_code;
  u32 bits = __float_as_uint(scale);
  // A subnormal scale is imprecise, and a scale that is too small would clip values.
  if (bits < MIN_NORMAL_BITS) return __uint_as_float(bits + 1);
  // The next lower scale is taken if `max_code` would decode to infinity.
  return __uint_as_float(bits - (__float_as_uint(scale * max_code) == INFINITY_BITS));
}

// A warp encodes each row of the dense `values` to `table`, with its padding. It flags the rows
// that have a value that is not finite.
KERNEL encode_rows(const float* values, QuantizedRows table, double max_code,
                 ScalarResult first_invalid) {
  u32 code_bits = table.format == QuantizedFormat::INT4 ? 4 : 8;
  FOR_GRID_STRIDE(i, table.row_count * 32) {
    const float* row = values + i / 32 * table.width;
    // The bits of magnitudes have the order of their values, with infinity and NaN last.
    u32 max_bits = 0;
    for (u64 column = get_lane_id(); column < table.width; column += 32) {
      max_bits = max_u64(max_bits, __float_as_uint(row[column]) & MAGNITUDE_MASK);
    }
    for (u32 distance = 1; distance < 32; distance *= 2) {
      max_bits = max_u64(max_bits, __shfl_xor_sync(FULL_WARP_MASK, max_bits, distance));
    }
    if (max_bits >= INFINITY_BITS) flag_index(first_invalid, i / 32, table.row_count);
    float limit = max_code, scale = max_bits ? compute_scale(__uint_as_float(max_bits), limit) : 0;
    u32* words = (u32*)(table.address + i / 32 * table.row_stride);
    if (get_lane_id() == 0) words[0] = __float_as_uint(scale);
    for (u64 word = get_lane_id(); word + 1 < table.row_stride / sizeof(u32); word += 32) {
      u32 codes = 0;
      u64 column = word * (32 / code_bits);
      for (u32 shift = 0; shift < 32 && column < table.width && max_bits; shift += code_bits) {
        float value = row[column++] / scale;
        value = value < -limit ? -limit : value > limit ? limit : value;
        u32 code =
            table.format == QuantizedFormat::FLOAT8 ? encode_float8(value) : round_to_byte(value);
        codes |= (code & ((1 << code_bits) - 1)) << shift;
      }
      words[word + 1] = codes;
    }
  }
  publish_accumulator(first_invalid);
}

// Converts the E4M3 code in the low byte of `bits`.
DEVICE float decode_float8(u32 bits) {
  u32 magnitude_code = bits & 0x7F;
  u32 magnitude_bits = magnitude_code < 8 ? __float_as_uint(float(magnitude_code) * (1.0f / 512))
                                          : (magnitude_code << 20) + ((127 - 7) << 23);
  return __uint_as_float(magnitude_bits | (bits & 0x80) << 24);
}

// An item is `VECTOR_LENGTH` consecutive values of a row, whose codes lie in one 32-bit word.
template <u32 VECTOR_LENGTH>
DEVICE void decode_row_vectors(const QuantizedRows& table, RowMapping mapping, float* output) {
  struct alignas(4 * VECTOR_LENGTH) Vector {
    float values[VECTOR_LENGTH];
  };
  u64 vectors_per_row = table.width / VECTOR_LENGTH;
  u32 code_bits = table.format == QuantizedFormat::INT4 ? 4 : 8;
  for (u64 tile = blockIdx.x; tile * TILE_SIZE < mapping.count * vectors_per_row;
       tile += gridDim.x) {
    auto items = TileCoordinates::from_tile<GATHER>(mapping, 0, tile, vectors_per_row);
    float scales[ITEMS_PER_THREAD];
    u32 codes[ITEMS_PER_THREAD];
    FOR_EACH_ITEM(j) {
      if (items.table_rows[j] >= table.row_count) continue;
      const u32* words = (const u32*)(table.address + i64(items.table_rows[j]) * table.row_stride);
      u64 first_bit = items.get_column(j, vectors_per_row) * VECTOR_LENGTH * code_bits;
      scales[j] = __uint_as_float(words[0]);
      codes[j] = words[1 + first_bit / 32] >> first_bit % 32;
    }
    FOR_EACH_ITEM(j) {
      if (items.table_rows[j] >= table.row_count) continue;
      Vector vector;
#pragma unroll
      for (u32 i = 0; i < VECTOR_LENGTH; ++i) {
        u32 bits = codes[j] >> i * code_bits;
        float code = table.format == QuantizedFormat::FLOAT8
                         ? decode_float8(bits)
                         : float(int(bits << (32 - code_bits)) >> (32 - code_bits));
        vector.values[i] = code * scales[j];
      }
      u64 output_row = mapping.dense_rows.get_or_identity(items.get_entry(j));
      ((Vector*)output)[output_row * vectors_per_row + items.get_column(j, vectors_per_row)] =
          vector;
    }
  }
}

// `vector_length` divides the width, and `output` is aligned to that many values.
KERNEL_MIN_BLOCKS(4)
decode_rows(const __grid_constant__ QuantizedRows table, RowMapping mapping, float* output,
            u64 vector_length) {
  switch (vector_length) {
    case 4:
      return decode_row_vectors<4>(table, mapping, output);
    case 2:
      return decode_row_vectors<2>(table, mapping, output);
    default:
      return decode_row_vectors<1>(table, mapping, output);
  }
}
