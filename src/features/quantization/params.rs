//! The formats and the row layout of quantized tables.

use crate::base::{MutAddress, Result, fail};
use crate::tensor::{Dims, Tensor, TensorView};
use std::ffi::c_char;

/// A row starts with its scale, a little-endian float32. Its codes follow.
pub const SCALE_BYTES: usize = size_of::<f32>();
/// Decoders read a row in words of this size, so its address and stride are multiples of it.
pub const WORD_BYTES: usize = size_of::<u32>();
/// A GPU reads host memory in aligned sectors of this size.
const SECTOR_BYTES: usize = 32;

/// The type of a code. A value is its code multiplied by the row's scale.
#[repr(u64)]
#[derive(Clone, Copy, PartialEq)]
pub enum QuantizedFormat {
    /// Two's complement.
    Int8,
    /// OCP E4M3.
    Float8,
    /// Two's complement, with the even element in the low half of a byte.
    Int4,
}

impl QuantizedFormat {
    pub fn from_name(name: &str) -> Result<Self> {
        match name {
            "int8" => Ok(Self::Int8),
            "float8" => Ok(Self::Float8),
            "int4" => Ok(Self::Int4),
            _ => fail!(ValueError, r#"format is {name:?}; it must be "int8", "float8" or "int4""#),
        }
    }

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Int8 => "int8",
            Self::Float8 => "float8",
            Self::Int4 => "int4",
        }
    }

    #[inline(always)]
    pub fn count_codes_per_byte(self) -> usize {
        if matches!(self, Self::Int4) { 2 } else { 1 }
    }

    /// Returns the code of a row's largest magnitude.
    pub fn get_max_code(self) -> f32 {
        match self {
            Self::Int8 => 127.0,
            Self::Float8 => 448.0,
            Self::Int4 => 7.0,
        }
    }
}

/// Describes how the bytes of a row decode to float32 values.
#[derive(Clone)]
pub struct RowEncoding {
    pub format: QuantizedFormat,
    /// The decoded table's shape, without its first axis.
    pub row_shape: Dims,
}

impl RowEncoding {
    /// Returns the number of values in a row.
    pub fn get_width(&self) -> usize {
        self.row_shape.iter().product::<i64>() as usize
    }

    /// Returns the size of the scale and the codes, in whole words.
    pub fn count_packed_bytes(&self) -> usize {
        let codes_per_byte = self.format.count_codes_per_byte();
        SCALE_BYTES + self.get_width().div_ceil(codes_per_byte).next_multiple_of(WORD_BYTES)
    }

    /// Returns the row stride of a new table, with which a row overlaps the fewest sectors.
    pub fn count_padded_bytes(&self) -> usize {
        let packed_bytes = self.count_packed_bytes();
        packed_bytes.next_multiple_of(SECTOR_BYTES).min(packed_bytes.next_power_of_two())
    }

    /// Returns a view of the encoded rows `data` without their padding.
    pub fn strip_padding(&self, data: &Tensor) -> Tensor {
        let shape = Dims::from_slice(&[data.shape[0], self.count_packed_bytes() as i64]);
        TensorView { shape, ..TensorView::clone(data) }.into()
    }
}

/// A quantized table in GPU memory.
#[repr(C)]
pub struct DeviceQuantizedRows {
    pub address: MutAddress<c_char>,
    pub row_count: usize,
    /// In bytes.
    pub row_stride: isize,
    pub width: usize,
    pub format: QuantizedFormat,
}
