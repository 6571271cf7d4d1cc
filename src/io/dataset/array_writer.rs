//! Writes a tensor of any layout and device as a `.npy` file.

use super::directory::{Transaction, convert_io_error};
use super::manifest::ArrayEntry;
use super::npy::StoredDType;
use crate::base::{Device, Result};
use crate::execution::{Context, Executor};
use crate::parallel::Chunks;
use crate::tensor::Tensor;
use crate::transfer;
use std::io::Write;

/// Arrays are copied in parts of this size, so a table may be larger than the host's memory.
const CHUNK_BYTES: usize = 16 << 20;

pub struct ArrayWriter<'a> {
    pub context: &'a Context,
    pub transaction: &'a Transaction,
}

impl ArrayWriter<'_> {
    /// Writes and synchronizes the file `{stem}.npy`.
    pub fn write_array(&self, stem: &str, array: &Tensor) -> Result<ArrayEntry> {
        let dtype = StoredDType::from_dtype(array.dtype)?;
        let (mut file, path) =
            self.transaction.create_file(&format!("{stem}.npy")).map_err(convert_io_error)?;
        let mut hasher = crc32fast::Hasher::new();
        let mut write_bytes = |bytes: &[u8]| {
            hasher.update(bytes);
            file.write_all(bytes).map_err(convert_io_error)
        };
        write_bytes(&dtype.format_header(&array.shape))?;

        let rows = if array.shape.is_empty() { &array.reshape(&[1]) } else { array };
        let row_count = if rows.len() == 0 { 0 } else { rows.shape[0] as usize };
        let row_bytes = (rows.get_size_bytes() / row_count.max(1)).max(1);
        let chunks = Chunks::new(row_count, CHUNK_BYTES / row_bytes);
        for chunk_index in 0..chunks.count_chunks() {
            // An executor retains its GPU buffers, so each chunk has its own.
            let executor = &Executor::for_device(self.context, rows.get_device())?;
            let chunk = rows.slice_rows(chunks.get_range(chunk_index));
            write_bytes(transfer::move_to_device(executor, &chunk, Device::Cpu)?.as_elements())?;
        }
        file.sync_all().map_err(convert_io_error)?;
        let (dtype, shape) = (dtype.name.into(), array.shape.to_vec());
        Ok(ArrayEntry { file: path, dtype, shape, crc32: hasher.finalize() })
    }

    pub fn write_optional(&self, stem: &str, array: Option<&Tensor>) -> Result<Option<ArrayEntry>> {
        array.map(|array| self.write_array(stem, array)).transpose()
    }
}
