//! Launches the kernels that encode and decode quantized rows in GPU memory.

use super::params::{DeviceQuantizedRows, RowEncoding};
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, WARP_SIZE, count_tiles, kernels, launch};
use crate::execution::StreamScope;
use crate::tensor::Tensor;
use crate::transfer::RowLayout;
use crate::transfer::row_copy::RowMapping;

kernels!(quantization: encode_rows, decode_rows);

/// The largest number of values that a thread stores with one instruction.
const MAX_VECTOR_LENGTH: usize = 4;

impl DeviceQuantizedRows {
    /// The stream must retain `data`.
    fn new(data: &Tensor, encoding: &RowEncoding) -> Self {
        let RowLayout { address, row_count, row_stride, .. } = RowLayout::from_tensor(data);
        Self {
            address,
            row_count,
            row_stride,
            width: encoding.get_width(),
            format: encoding.format,
        }
    }
}

/// Encodes the dense float32 `values` to the dense `data`, both in GPU memory. It waits for the
/// kernel, and returns the first row that has a value that is not finite.
pub fn encode_on_gpu(
    stream: &StreamScope,
    encoding: &RowEncoding,
    values: &Tensor,
    data: &Tensor,
) -> Result<Option<usize>> {
    data.retain_for_write(stream)?;
    let values = values.retain_for_read(stream)?;
    // The kernel writes a whole stride, which the layout of a single row does not have.
    let row_stride = encoding.count_padded_bytes() as isize;
    let table = DeviceQuantizedRows { row_stride, ..DeviceQuantizedRows::new(data, encoding) };
    let block_count = (table.row_count * WARP_SIZE).div_ceil(BLOCK_SIZE).max(1);
    let grid_size = stream.get_gpu().limit_grid_size(block_count);
    let max_code = f64::from(encoding.format.get_max_code());
    // SAFETY: the stream retains both tensors, which have the same row count.
    let distance_from_end = stream.compute_scalar(|first_invalid| unsafe {
        launch!(stream, encode_rows[grid_size](values, table, max_code, first_invalid))
    })?;
    Ok((distance_from_end > 0).then(|| table.row_count - distance_from_end))
}

/// Decodes the rows of `data` that `mapping` pairs with rows of the dense float32 `output`. Both
/// are in GPU memory, and `output` is not empty.
pub fn launch_decoding(
    stream: &StreamScope,
    data: &Tensor,
    encoding: &RowEncoding,
    mapping: RowMapping,
    output: &Tensor,
) -> Result {
    data.retain_for_read(stream)?;
    let (table, width) = (DeviceQuantizedRows::new(data, encoding), encoding.get_width());
    let output = output.retain_for_write(stream)?;
    let alignment_bits = width | (output / size_of::<f32>()) | MAX_VECTOR_LENGTH;
    let vector_length = 1_usize << alignment_bits.trailing_zeros();
    let grid_size = count_tiles(mapping.count * width / vector_length).min(i32::MAX as usize);
    // SAFETY: the stream retains both tensors and the arrays of `mapping`. The kernel skips table
    // rows that are out of range, and every output row is aligned to `vector_length` values.
    unsafe { launch!(stream, decode_rows[grid_size](table, mapping, output, vector_length)) }
}
