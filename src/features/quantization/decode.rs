//! Gathers rows that may be quantized, and decodes them on the device where they arrive.

use super::params::RowEncoding;
use super::{cpu, cuda};
use crate::base::{Device, Result};
use crate::execution::{Backend, Executor};
use crate::features::row_gather::{RowSelection, gather_selection_into};
use crate::features::shape::get_selected_shape;
use crate::tensor::Tensor;
use crate::transfer;
use crate::transfer::row_copy::RowMapping;

/// `gather_selection_into` for a table that may have an `encoding`. If it has one, `output` is
/// float32.
pub fn read_selection_into(
    executor: &Executor,
    table: &Tensor,
    encoding: Option<&RowEncoding>,
    selection: RowSelection,
    output: &Tensor,
) -> Result {
    let Some(encoding) = encoding else {
        return gather_selection_into(executor, table, selection, output);
    };
    let RowSelection { index, output_rows, .. } = selection;
    if output.len() == 0 || index.len() == 0 {
        return Ok(());
    }
    match executor.get_backend() {
        Backend::Cpu => {
            // SAFETY: only this call accesses `output`, which does not overlap `table`.
            cpu::decode_rows(table, encoding, index, unsafe { output.as_elements_mut() });
            Ok(())
        }
        Backend::Cuda(stream) if table.get_device() != Device::Cpu => {
            let index = transfer::move_ids_to_device(executor, index, executor.get_device())?;
            let mapping = RowMapping::new(stream, Some(&index), output_rows, index.len())?;
            cuda::launch_decoding(stream, table, encoding, mapping, output)
        }
        Backend::Cuda(stream) => {
            // The PCIe transfer uses few thread blocks, and decoding uses the whole GPU briefly.
            let shape = get_selected_shape(table, &index.shape);
            let encoded_rows = Tensor::empty(executor, table.dtype, &shape)?;
            let selection = RowSelection { output_rows: None, ..selection };
            gather_selection_into(executor, table, selection, &encoded_rows)?;
            let mapping = RowMapping::new(stream, None, output_rows, index.len())?;
            cuda::launch_decoding(stream, &encoded_rows, encoding, mapping, output)
        }
    }
}
