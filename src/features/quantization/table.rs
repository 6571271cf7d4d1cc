//! `QuantizedTable`: encoded rows, and the description that decodes them.

use super::params::{QuantizedFormat, RowEncoding, WORD_BYTES};
use crate::base::{Result, ensure};
use crate::tensor::{DType, GF_UNSIGNED, ShapeDisplay, Tensor};

/// The dtype of encoded rows.
pub(super) const DATA_DTYPE: DType = DType::scalar(GF_UNSIGNED, 8);

#[derive(Clone)]
pub struct QuantizedTable {
    /// Bytes of shape `(row_count, row_stride)`, in any memory.
    data: Tensor,
    encoding: RowEncoding,
}

impl QuantizedTable {
    /// Wraps encoded rows without reading or copying them. Any bytes are safe to decode.
    pub fn from_data(data: &Tensor, format: QuantizedFormat, row_shape: &[i64]) -> Result<Self> {
        ensure!(
            data.dtype == DATA_DTYPE,
            TypeError,
            "data has dtype {}; it must be uint8",
            data.dtype
        );
        let multiply_size = |width: i64, &size: &i64| width.checked_mul(size).filter(|_| size >= 0);
        ensure!(
            row_shape.iter().try_fold(1, multiply_size).is_some(),
            ValueError,
            "row_shape is {}, which is not a possible shape",
            ShapeDisplay(row_shape)
        );
        let encoding = RowEncoding { format, row_shape: row_shape.into() };
        let packed_bytes = encoding.count_packed_bytes();
        let is_valid_stride = |size: usize| size >= packed_bytes && size.is_multiple_of(WORD_BYTES);
        ensure!(
            matches!(*data.shape, [_, row_stride] if is_valid_stride(row_stride as usize)),
            ValueError,
            "data has shape {}; {} rows of shape {} need (rows, n), where n is at least {packed_bytes} and a multiple of {WORD_BYTES}",
            ShapeDisplay(&data.shape),
            format.get_name(),
            ShapeDisplay(row_shape)
        );
        ensure!(
            Self::is_decodable_in_place(data),
            ValueError,
            "data must have contiguous rows that are aligned to {WORD_BYTES} bytes"
        );
        Ok(Self { data: data.clone(), encoding })
    }

    /// Whether the strides and the address of `data` are as `from_data` requires.
    pub fn is_decodable_in_place(data: &Tensor) -> bool {
        let [row_stride, column_stride] = *data.strides else { return false };
        let address_bits = data.address | if data.shape[0] > 1 { row_stride as usize } else { 0 };
        data.len() == 0 || column_stride == 1 && address_bits.is_multiple_of(WORD_BYTES)
    }

    pub fn get_data(&self) -> &Tensor {
        &self.data
    }

    pub fn get_encoding(&self) -> &RowEncoding {
        &self.encoding
    }

    pub fn get_format(&self) -> QuantizedFormat {
        self.encoding.format
    }

    pub fn get_row_shape(&self) -> &[i64] {
        &self.encoding.row_shape
    }
}
