//! `table[index]` for a user's arguments, with the table in pageable, pinned or GPU memory.

use super::row_scatter::{RowUpdate, write_rows};
use super::row_table::RowTable;
use super::shape::{count_rows, validate_selected_shape, validate_writable};
use super::write_watch::notify_write;
use crate::base::{Device, Result, ensure, fail};
use crate::execution::{Backend, Executor};
use crate::primitives::{self, IdBound};
use crate::tensor::{DType, IndexArray, IndexType, NumericType, Tensor};
use crate::transfer::row_copy::cuda::launch_validating_gather;
use crate::transfer::{self, RowLayout};

/// A gather of up to this size is faster than the launch of a separate validation.
const MAX_SMALL_OUTPUT_BYTES: usize = 64 << 10;

/// Returns `table[index]`, in `out` if that is given and otherwise on the executor's device.
///
/// `dtype`, or the dtype of `out`, may be float32 for a table of 16-bit floats. A host table has
/// been read completely on return, so the caller may then modify it.
pub fn gather(
    executor: &Executor,
    source: &RowTable,
    index: &Tensor,
    out: Option<&Tensor>,
    dtype: Option<DType>,
) -> Result<Tensor> {
    let table = source.get_array();
    let index_bound = IdBound::for_rows("index", count_rows(table)?);
    let table_dtype = source.get_dtype();
    let dtype = resolve_output_dtype(table_dtype, dtype, out)?;
    if let Some(out) = out {
        validate_selected_shape("out", out, &source.get_shape(), index)?;
        validate_writable("out", out)?;
    }
    let shape = source.get_selected_shape(&index.shape);
    let index = transfer::to_index_array(executor, "index", index)?;
    if matches!(source, RowTable::Array(_))
        && out.is_none()
        && dtype == table_dtype
        && let Some(output) = try_gather_few_rows(executor, table, &index, &shape, index_bound)?
    {
        return Ok(output);
    }
    // The copy skips invalid indices, so it can overlap their validation. That is not allowed if a
    // failed call would have modified `out`, or with a cache, whose lookup needs valid indices.
    let mut pending_validation = index_bound.start_validation(executor, &index)?;
    if out.is_some() || matches!(source, RowTable::Cached(_)) {
        index_bound.finish_validation(executor, &index, pending_validation.take())?;
    }

    let direct_output = out.filter(|out| {
        out.get_device() == executor.get_device()
            && out.is_dense()
            && out.is_aligned()
            && !out.overlaps(table)
            && !out.overlaps(&index)
    });
    let output = match direct_output {
        Some(out) => out.clone(),
        None => Tensor::empty(executor, dtype, &shape)?,
    };
    let needs_cast = dtype != table_dtype;
    let rows =
        if needs_cast { Tensor::empty(executor, table_dtype, &shape)? } else { output.clone() };
    source.gather_into(executor, &index, &rows)?;
    if needs_cast {
        transfer::cast_floats_into(executor, &rows, &output)?;
    }
    index_bound.finish_validation(executor, &index, pending_validation)?;
    if let (Some(out), None) = (out, direct_output) {
        copy_into(executor, &output, out)?;
    }
    if table.get_device() == Device::Cpu {
        executor.synchronize()?;
    }
    let Some(out) = out else { return Ok(output) };
    notify_write(out);
    Ok(out.clone())
}

/// Returns `table[index]`, of `shape`, if one short kernel can both validate and gather it.
fn try_gather_few_rows(
    executor: &Executor,
    table: &Tensor,
    index: &IndexArray,
    shape: &[i64],
    index_bound: IdBound,
) -> Result<Option<Tensor>> {
    let Backend::Cuda(stream) = executor.get_backend() else { return Ok(None) };
    let layout = RowLayout::from_tensor(table);
    let is_supported = (1..=MAX_SMALL_OUTPUT_BYTES)
        .contains(&index.len().saturating_mul(layout.row_bytes))
        && layout.strided_axes.is_empty()
        && index.get_device() != Device::Cpu
        && !stream.is_capturing();
    let Some(gpu_table) =
        is_supported.then(|| transfer::get_gpu_accessible_view(executor, table)).flatten()
    else {
        return Ok(None);
    };
    let output = Tensor::empty(executor, table.dtype, shape)?;
    let validation = launch_validating_gather(stream, &gpu_table, index, &output)?;
    index_bound.finish_validation(executor, index, Some(validation))?;
    // The kernel publishes the result after it has read the table and the index.
    stream.release_inputs();
    Ok(Some(output))
}

/// Returns the whole decoded table on the executor's device.
pub fn read_all_rows(executor: &Executor, source: &RowTable) -> Result<Tensor> {
    let row_count = count_rows(source.get_array())?;
    let index_type = IndexType::for_max_value(row_count);
    let all_rows = primitives::create_sequence(executor, row_count, index_type)?;
    gather(executor, source, &all_rows, None, None)
}

/// Returns the first that is given of `requested_dtype`, the dtype of `out`, and `table_dtype`.
fn resolve_output_dtype(
    table_dtype: DType,
    requested_dtype: Option<DType>,
    out: Option<&Tensor>,
) -> Result<DType> {
    let out_dtype = out.map(|out| out.dtype);
    let dtype = requested_dtype.or(out_dtype).unwrap_or(table_dtype);
    if let Some(out_dtype) = out_dtype.filter(|&out_dtype| out_dtype != dtype) {
        fail!(TypeError, "out has dtype {out_dtype}, but dtype is {dtype}");
    }
    let is_upcast = NumericType::from_dtype(table_dtype)
        .is_some_and(|table_type| table_type.get_accumulator_type().to_dtype() == dtype);
    ensure!(
        dtype == table_dtype || is_upcast,
        TypeError,
        "a table of dtype {table_dtype} cannot give {dtype}; only float16 and bfloat16 widen, to float32"
    );
    Ok(dtype)
}

/// Copies the dense `input` to `output`, which has the same shape, and any strides and device.
fn copy_into(executor: &Executor, input: &Tensor, output: &Tensor) -> Result {
    let row_count = RowLayout::from_tensor(output).row_count;
    let all_rows = primitives::create_sequence(&Executor::for_cpu(), row_count, IndexType::Int64)?;
    write_rows(executor, output, &all_rows, input, RowUpdate::Overwrite)
}
