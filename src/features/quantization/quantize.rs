//! Encodes a table in bounded slices, so that it may be larger than RAM.

use super::params::{QuantizedFormat, RowEncoding};
use super::table::{DATA_DTYPE, QuantizedTable};
use super::{cpu, cuda};
use crate::base::{Device, Result, ensure, fail};
use crate::execution::{Backend, Executor};
use crate::parallel::Chunks;
use crate::tensor::{NumericType, ShapeDisplay, Tensor};
use crate::transfer;

/// The number of values that are converted to float32 at a time.
const VALUES_PER_SLICE: usize = 4 << 20;

/// Returns `table` in `format`, on the table's device, which is also the executor's. Error messages
/// number the table's rows from `first_row`.
pub fn quantize_table(
    executor: &Executor,
    table: &Tensor,
    format: QuantizedFormat,
    first_row: usize,
) -> Result<QuantizedTable> {
    ensure!(
        table.shape.len() >= 2,
        ValueError,
        "table has shape {}; it needs at least 2 dimensions, since each row has one scale",
        ShapeDisplay(&table.shape)
    );
    let encoding = RowEncoding { format, row_shape: table.shape[1..].into() };
    let (row_count, width) = (table.shape[0] as usize, encoding.get_width());
    let data_shape = [row_count as i64, encoding.count_padded_bytes() as i64];
    let data = Tensor::empty(executor, DATA_DTYPE, &data_shape)?;

    let slices = Chunks::new(row_count, VALUES_PER_SLICE / width.max(1));
    // An empty table also has one slice, whose conversion validates the dtype.
    for rows in (0..slices.count_chunks().max(1)).map(|slice| slices.get_range(slice)) {
        let slice_executor = &executor.with_nested_scope()?;
        let values = transfer::to_floats(
            slice_executor,
            "table",
            &table.slice_rows(rows.clone()),
            NumericType::Float32,
        )?;
        let output = data.slice_rows(rows.clone());
        let invalid_row = match slice_executor.get_backend() {
            // SAFETY: `data` is new, so nothing else refers to its elements.
            Backend::Cpu => cpu::encode_rows(&encoding, values.as_elements(), unsafe {
                output.as_elements_mut()
            }),
            Backend::Cuda(stream) => cuda::encode_on_gpu(stream, &encoding, &values, &output)?,
        };
        if let Some(row) = invalid_row {
            let values = values.slice_rows(row..row + 1);
            let values = transfer::move_to_device(slice_executor, &values, Device::Cpu)?;
            let value = values.as_elements::<f32>().iter().find(|value| !value.is_finite());
            fail!(
                ValueError,
                "row {} of table has a value that is {} in float32; values must be finite, and within the range of float32",
                first_row + rows.start + row,
                value.unwrap_or(&f32::NAN)
            );
        }
    }
    executor.synchronize()?;
    QuantizedTable::from_data(&data, format, &encoding.row_shape)
}
