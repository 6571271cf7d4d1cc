//! Encodes and decodes rows on the CPU. The loops are branch-free, so that they vectorize.

use super::params::{QuantizedFormat, RowEncoding, SCALE_BYTES};
use crate::parallel::{Chunks, DisjointSlice};
use crate::tensor::{IndexArray, IndexElement, Tensor, with_ids};
use crate::transfer::RowLayout;
use crate::transfer::row_copy::cpu::{get_row_prefetch_distance, prefetch_row};
use crate::transfer::row_copy::schedule_row_reads;
use multiversion::multiversion;
use std::slice;

const VALUES_PER_TASK: usize = 32 << 10;
/// The values in an AVX2 register, and the int4 codes in a word.
const VECTOR_LENGTH: usize = 8;
const SIGN_BIT: u32 = 1 << 31;
/// The exponent bias of float32 minus that of E4M3.
const EXPONENT_BIAS_DIFFERENCE: u32 = 127 - 7;
/// The mantissa bits of float32 that E4M3 lacks.
const DROPPED_MANTISSA_BITS: u32 = 23 - 3;
/// The subnormal E4M3 values are the first `FLOAT8_SUBNORMAL_COUNT` multiples of this.
const FLOAT8_SUBNORMAL_STEP: f32 = 1.0 / 512.0;
const FLOAT8_SUBNORMAL_COUNT: u32 = 8;

/// Returns the low byte of the integer nearest to `value`, with ties to even.
#[inline(always)]
fn round_to_byte(value: f32) -> u8 {
    // The sum's unit in the last place is 1, so the addition rounds.
    const ROUNDING_OFFSET: f32 = (3 << 22) as f32;
    (value + ROUNDING_OFFSET).to_bits() as u8
}

/// Returns the E4M3 code nearest to `value`, with ties to even. `value` is within its range.
#[inline(always)]
fn encode_float8(value: f32) -> u8 {
    let (magnitude, bits) = (value.abs(), value.abs().to_bits());
    let rounding_bias =
        (1 << (DROPPED_MANTISSA_BITS - 1)) - 1 + (bits >> DROPPED_MANTISSA_BITS & 1);
    let normal_code = ((bits + rounding_bias) >> DROPPED_MANTISSA_BITS)
        .wrapping_sub(EXPONENT_BIAS_DIFFERENCE << 3) as u8;
    let subnormal_code = round_to_byte(magnitude / FLOAT8_SUBNORMAL_STEP);
    let is_subnormal = magnitude < FLOAT8_SUBNORMAL_COUNT as f32 * FLOAT8_SUBNORMAL_STEP;
    ((value.to_bits() & SIGN_BIT) >> 24) as u8
        | if is_subnormal { subnormal_code } else { normal_code }
}

#[inline(always)]
fn decode_float8(code: u8) -> f32 {
    let magnitude_code = u32::from(code & 0x7F);
    let normal_bits = (magnitude_code << DROPPED_MANTISSA_BITS) + (EXPONENT_BIAS_DIFFERENCE << 23);
    let subnormal_bits = (magnitude_code as f32 * FLOAT8_SUBNORMAL_STEP).to_bits();
    let bits = if magnitude_code < FLOAT8_SUBNORMAL_COUNT { subnormal_bits } else { normal_bits };
    f32::from_bits(bits | u32::from(code) << 24 & SIGN_BIT)
}

/// Returns the positive scale with which `max_code` decodes to `max_magnitude`.
fn compute_scale(max_magnitude: f32, max_code: f32) -> f32 {
    match max_magnitude / max_code {
        // A subnormal scale is imprecise, and a scale that is too small would clip values.
        scale if scale < f32::MIN_POSITIVE => scale.next_up(),
        scale if (scale * max_code).is_infinite() => scale.next_down(),
        scale => scale,
    }
}

/// Writes the scale, the codes and the padding of one row. Returns false if a value is not finite.
#[multiversion(targets("x86_64+avx2"))]
fn encode_row(format: QuantizedFormat, values: &[f32], output: &mut [u8]) -> bool {
    // The bits of magnitudes have the order of their values, with infinity and NaN last.
    let max_bits = values.iter().fold(0, |max_bits, value| value.abs().to_bits().max(max_bits));
    output.fill(0);
    let (max_magnitude, max_code) = (f32::from_bits(max_bits), format.get_max_code());
    if max_magnitude == 0.0 || !max_magnitude.is_finite() {
        return max_magnitude.is_finite();
    }
    let scale = compute_scale(max_magnitude, max_code);
    let (scale_bytes, codes) = output.split_at_mut(SCALE_BYTES);
    scale_bytes.copy_from_slice(&scale.to_le_bytes());
    let normalize = |value: f32| (value / scale).clamp(-max_code, max_code);
    match format {
        QuantizedFormat::Int8 => {
            for (code, &value) in codes.iter_mut().zip(values) {
                *code = round_to_byte(normalize(value));
            }
        }
        QuantizedFormat::Float8 => {
            for (code, &value) in codes.iter_mut().zip(values) {
                *code = encode_float8(normalize(value));
            }
        }
        QuantizedFormat::Int4 => {
            let encode_nibble = |value: f32| round_to_byte(normalize(value)) & 0xF;
            let (pairs, remainder) = values.as_chunks::<2>();
            for (code, &[even, odd]) in codes.iter_mut().zip(pairs) {
                *code = encode_nibble(even) | encode_nibble(odd) << 4;
            }
            if let &[last] = remainder {
                codes[pairs.len()] = encode_nibble(last);
            }
        }
    }
    true
}

/// Encodes the rows of `values` to `output`, with the padding of a new table. Returns the first
/// row that has a value that is not finite.
pub fn encode_rows(encoding: &RowEncoding, values: &[f32], output: &mut [u8]) -> Option<usize> {
    let (width, row_stride) = (encoding.get_width(), encoding.count_padded_bytes());
    let chunks = Chunks::new(output.len() / row_stride, VALUES_PER_TASK / width.max(1));
    let output = DisjointSlice::new(output);
    let get_values = |row: usize| &values[row * width..][..width];
    let invalid_rows = chunks.map(|mut rows| {
        rows.find(|&row| {
            // SAFETY: each row belongs to one chunk.
            let output = unsafe { output.get_range_mut(row * row_stride..(row + 1) * row_stride) };
            !encode_row(encoding.format, get_values(row), output)
        })
    });
    invalid_rows.into_iter().flatten().next()
}

/// Decodes the first values of `codes` to `output`, which has at most `VECTOR_LENGTH` elements.
#[inline(always)]
fn decode_vector(format: QuantizedFormat, codes: &[u8], scale: f32, output: &mut [f32]) {
    match format {
        QuantizedFormat::Int8 => {
            let codes = &codes[..output.len()];
            for lane in 0..output.len() {
                output[lane] = f32::from(codes[lane].cast_signed()) * scale;
            }
        }
        QuantizedFormat::Float8 => {
            let codes = &codes[..output.len()];
            for lane in 0..output.len() {
                output[lane] = decode_float8(codes[lane]) * scale;
            }
        }
        QuantizedFormat::Int4 => {
            let word = i32::from_le_bytes(*codes.first_chunk().expect("codes fill whole words"));
            for (lane, value) in output.iter_mut().enumerate() {
                *value = (word << (28 - 4 * lane as u32) >> 28) as f32 * scale;
            }
        }
    }
}

/// Decodes one row. The compiler's own vectorization would leave up to 31 values to a scalar loop.
#[inline(always)]
fn decode_row(format: QuantizedFormat, encoded: &[u8], output: &mut [f32]) {
    let (scale_bytes, mut codes) =
        encoded.split_first_chunk().expect("a row starts with its scale");
    let scale = f32::from_le_bytes(*scale_bytes);
    let (vectors, remainder) = output.as_chunks_mut::<VECTOR_LENGTH>();
    for vector in vectors {
        // A local cannot alias `codes`.
        let mut values = [0.0; VECTOR_LENGTH];
        decode_vector(format, codes, scale, &mut values);
        *vector = values;
        codes = &codes[VECTOR_LENGTH / format.count_codes_per_byte()..];
    }
    if !remainder.is_empty() {
        decode_vector(format, codes, scale, remainder);
    }
}

/// Decodes the rows `table[index]` to `output`. Skips an index that is out of range.
///
/// # Safety
/// `table` describes a live host tensor, whose contiguous rows have the size that `encoding` needs.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn decode_range<T: IndexElement>(
    table: &RowLayout,
    encoding: &RowEncoding,
    index: &[T],
    output: &mut [f32],
) {
    let packed_bytes = encoding.count_packed_bytes();
    let (first_rows, upcoming_rows) =
        index.split_at(get_row_prefetch_distance(packed_bytes).min(index.len()));
    for row in first_rows {
        prefetch_row(table.get_row_address(row.to_usize()), packed_bytes);
    }
    for (position, output) in output.chunks_exact_mut(encoding.get_width()).enumerate() {
        if let Some(row) = upcoming_rows.get(position) {
            prefetch_row(table.get_row_address(row.to_usize()), packed_bytes);
        }
        let row = index[position];
        if row.to_usize() >= table.row_count {
            continue;
        }
        let address = table.get_row_address(row.to_usize()) as *const u8;
        // SAFETY: the row exists, and the caller guarantees its size.
        let encoded = unsafe { slice::from_raw_parts(address, packed_bytes) };
        // Each arm inlines a loop for a constant format.
        match encoding.format {
            QuantizedFormat::Int8 => decode_row(QuantizedFormat::Int8, encoded, output),
            QuantizedFormat::Float8 => decode_row(QuantizedFormat::Float8, encoded, output),
            QuantizedFormat::Int4 => decode_row(QuantizedFormat::Int4, encoded, output),
        }
    }
}

/// Decodes `data[index]` to `output`, which is not empty. Skips an index that is out of range.
pub fn decode_rows(data: &Tensor, encoding: &RowEncoding, index: &IndexArray, output: &mut [f32]) {
    let (table, width) = (&RowLayout::from_tensor(data), encoding.get_width());
    assert!(table.contiguous_bytes >= encoding.count_packed_bytes() || table.row_count == 0);
    let chunks = Chunks::new(output.len() / width, VALUES_PER_TASK / width);
    let output = DisjointSlice::new(output);
    schedule_row_reads(data, index, chunks, |entries| {
        // SAFETY: concurrent ranges are disjoint, and the size of the table's rows was asserted.
        unsafe {
            let output = output.get_range_mut(entries.start * width..entries.end * width);
            with_ids!(index.as_slice(), |index| decode_range(
                table,
                encoding,
                &index[entries],
                output
            ))
        }
    });
}
