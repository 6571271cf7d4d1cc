//! The kinds of table that operations take.

use super::feature_table::FeatureTable;
use super::quantization::{QuantizedTable, RowEncoding, read_selection_into};
use super::row_gather::RowSelection;
use crate::base::{Device, Result};
use crate::execution::Executor;
use crate::tensor::{DType, Dims, IndexArray, NumericType, Tensor};
use std::sync::Arc;

/// The table that `gather` reads or `scatter` writes.
#[derive(Clone)]
pub enum RowTable<'a> {
    Array(&'a Tensor),
    Quantized(Arc<QuantizedTable>),
    Cached(Arc<FeatureTable>),
}

impl RowTable<'_> {
    /// Returns the stored array, which for a quantized table holds the encoded bytes.
    pub fn get_array(&self) -> &Tensor {
        match self {
            Self::Array(array) => array,
            Self::Quantized(table) => table.get_data(),
            Self::Cached(table) => table.get_array(),
        }
    }

    pub fn get_encoding(&self) -> Option<&RowEncoding> {
        match self {
            Self::Array(_) => None,
            Self::Quantized(table) => Some(table.get_encoding()),
            Self::Cached(table) => table.get_encoding(),
        }
    }

    pub fn is_quantized(&self) -> bool {
        self.get_encoding().is_some()
    }

    /// Returns the quantized table that this is or that it caches.
    pub fn to_quantized(&self) -> Option<QuantizedTable> {
        let RowEncoding { format, row_shape } = self.get_encoding()?;
        QuantizedTable::from_data(self.get_array(), *format, row_shape).ok()
    }

    /// Returns the shape of the decoded table.
    pub fn get_shape(&self) -> Dims {
        let stored_shape = &self.get_array().shape;
        match self.get_encoding() {
            Some(encoding) => {
                stored_shape[..1].iter().chain(&encoding.row_shape).copied().collect()
            }
            None => Dims::from_slice(stored_shape),
        }
    }

    /// Returns the dtype of the decoded table.
    pub fn get_dtype(&self) -> DType {
        if self.is_quantized() { NumericType::Float32.to_dtype() } else { self.get_array().dtype }
    }

    /// Returns the device on which operations on the table run.
    pub fn get_device(&self) -> Device {
        match self {
            Self::Cached(table) => table.get_device(),
            _ => self.get_array().get_device(),
        }
    }

    /// Returns the shape of `self[index]`.
    pub fn get_selected_shape(&self, index_shape: &[i64]) -> Dims {
        let row_shape = match self.get_encoding() {
            Some(encoding) => &encoding.row_shape,
            None => self.get_array().shape.get(1..).unwrap_or_default(),
        };
        index_shape.iter().chain(row_shape).copied().collect()
    }

    /// Computes `output = self[index]`, without synchronizing the stream. `output` is dense, in the
    /// decoded dtype, and on the executor's device. For a cached table, `index` must be valid.
    pub fn gather_into(&self, executor: &Executor, index: &IndexArray, output: &Tensor) -> Result {
        match self {
            Self::Cached(table) => table.gather_into(executor, index, output),
            _ => {
                let selection = RowSelection::from_index(index);
                read_selection_into(
                    executor,
                    self.get_array(),
                    self.get_encoding(),
                    selection,
                    output,
                )
            }
        }
    }
}
