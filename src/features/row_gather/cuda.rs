//! Gathers from GPU or pinned memory with kernels, following a `GatherPlan`.

use super::hybrid;
use super::params::RowSelection;
use super::plan::GatherPlan;
use crate::base::Result;
use crate::execution::{Executor, StreamScope};
use crate::tensor::{IndexArray, IndexArrayMut, Tensor};
use crate::transfer;
use crate::transfer::row_copy::cuda::{launch_row_copy, sort_by_table_row};
use crate::transfer::row_copy::{CopyDirection, RowMapping};

/// Copies the selected rows of `table` to the dense `output`. The arrays of `selection` are on the
/// GPU, and neither they nor `output` are empty.
pub fn gather_rows(
    executor: &Executor,
    stream: &StreamScope,
    table: &Tensor,
    selection: RowSelection,
    output: &Tensor,
) -> Result {
    let RowSelection { index, output_rows, access_pattern } = selection;
    let plan = GatherPlan::new(table, index.len(), access_pattern);
    // The side stream exists to keep the calling thread free, so its work must not block it.
    let may_block = !stream.is_side_stream();
    if plan.copies_table && may_block {
        let gpu_table = transfer::move_to_device(executor, table, executor.get_device())?;
        return gather_rows(executor, stream, &gpu_table, selection, output);
    }
    let mapping = match plan.sort_bits {
        Some(sort_bits) => {
            let sorted = sort_by_table_row(executor, table, index, sort_bits)?;
            let sorted_output_rows = match output_rows {
                Some(rows) => permute_ids(executor, stream, rows, &sorted.positions)?,
                None => sorted.positions,
            };
            RowMapping::new(
                stream,
                Some(&sorted.table_rows),
                Some(&sorted_output_rows),
                index.len(),
            )?
        }
        None => RowMapping::new(stream, Some(index), output_rows, index.len())?,
    };
    if plan.is_hybrid && may_block {
        hybrid::gather_with_cpu_threads(stream, table, mapping, output)
    } else {
        launch_row_copy(stream, table, mapping, output, CopyDirection::Gather)
    }
}

/// Returns `ids[permutation]`. Both arrays are on the GPU.
fn permute_ids(
    executor: &Executor,
    stream: &StreamScope,
    ids: &IndexArray,
    permutation: &IndexArray,
) -> Result<IndexArray> {
    let output = IndexArrayMut::new(executor, ids.get_index_type(), permutation.len())?;
    let mapping = RowMapping::new(stream, Some(permutation), None, permutation.len())?;
    launch_row_copy(stream, ids, mapping, &output, CopyDirection::Gather)?;
    Ok(output.freeze())
}
