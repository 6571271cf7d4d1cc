//! Validates the arrays of an update, and dispatches it to a back end.

use super::cuda::{SortedUpdate, try_update_distinct_rows};
use super::params::UpdateRule;
use super::{cpu, hybrid};
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Context, Executor};
use crate::features::{copy_if_aliased, notify_write, validate_selected_shape, validate_writable};
use crate::primitives::IdBound;
use crate::tensor::{IndexArray, NumericType, ShapeDisplay, Tensor};
use crate::transfer::{self, RowLayout};

/// Applies `gradients` to the rows `index` of `tables`: the embedding table and then the
/// optimizer's state, each with its argument's name. Invalid arguments are rejected before any
/// write, and the writes to a host table are complete on return.
pub fn update_rows(
    context: &Context,
    rule: UpdateRule,
    tables: &[(&str, &Tensor)],
    index: &Tensor,
    gradients: &Tensor,
) -> Result {
    validate_tables(tables)?;
    let (_, table) = tables[0];
    validate_float32("gradients", gradients)?;
    validate_selected_shape("gradients", gradients, &table.shape, index)?;
    let inputs = tables.iter().copied().chain([("index", index), ("gradients", gradients)]);
    let executor =
        &Executor::for_inputs(context, inputs.map(|(name, array)| (name, array.get_device())))?;
    let index = transfer::to_index_array(executor, "index", index)?;
    let index_bound = IdBound::for_rows("index", table.shape[0] as usize);
    if gradients.len() == 0 {
        return index_bound.validate_ids(executor, &index);
    }

    let get_gpu_view =
        |&(_, table): &(&str, &Tensor)| transfer::get_gpu_accessible_view(executor, table);
    let accessible_tables: Option<Vec<_>> = tables.iter().map(get_gpu_view).collect();
    let device = if accessible_tables.is_some() { executor.get_device() } else { Device::Cpu };
    let copy_or_move_input = |input: &Tensor| {
        let alias_candidate =
            tables.iter().find(|(_, table)| table.overlaps(input)).unwrap_or(&tables[0]);
        copy_if_aliased(executor, input, alias_candidate.1, device)
    };
    let index = IndexArray::from_tensor(&copy_or_move_input(&index)?)
        .expect("the index is dense and aligned");
    let gradients = copy_or_move_input(gradients)?;
    match (executor.get_backend(), accessible_tables) {
        (Backend::Cuda(stream), Some(tables)) => {
            if !try_update_distinct_rows(stream, rule, &tables, &index, &gradients)? {
                // The sort overlaps the wait for the validation.
                let pending_validation = index_bound.start_validation(executor, &index)?;
                let update =
                    SortedUpdate::new(executor, stream, rule, &tables, &index, &gradients)?;
                index_bound.finish_validation(executor, &index, pending_validation)?;
                if hybrid::should_use_cpu_threads(&tables, &gradients) {
                    hybrid::update_with_cpu_threads(executor, stream, &update)?
                } else {
                    update.launch_slice(stream, 0..index.len())?
                }
            }
        }
        _ => {
            index_bound.validate_ids(executor, &index)?;
            let tables: Vec<_> = tables.iter().map(|&(_, table)| table.clone()).collect();
            cpu::update_rows(rule, &tables, &index, gradients.as_elements())?
        }
    }
    if table.get_device() == Device::Cpu {
        executor.synchronize()?;
    }
    tables.iter().for_each(|(_, table)| notify_write(table));
    Ok(())
}

fn validate_float32(name: &str, array: &Tensor) -> Result {
    let dtype = array.dtype;
    let is_float32 = dtype == NumericType::Float32.to_dtype();
    ensure!(is_float32, TypeError, "{name} has dtype {dtype}; it must be float32");
    Ok(())
}

fn validate_tables(tables: &[(&str, &Tensor)]) -> Result {
    let (_, embeddings) = tables[0];
    ensure!(
        embeddings.shape.len() == 2,
        ValueError,
        "table has shape {}; it must have 2 dimensions",
        ShapeDisplay(&embeddings.shape)
    );
    for (position, &(name, table)) in tables.iter().enumerate() {
        validate_float32(name, table)?;
        validate_writable(name, table)?;
        ensure!(
            table.shape == embeddings.shape && table.get_device() == embeddings.get_device(),
            ValueError,
            "{name} has shape {} on {}, but table has shape {} on {}",
            ShapeDisplay(&table.shape),
            table.get_device(),
            ShapeDisplay(&embeddings.shape),
            embeddings.get_device()
        );
        let RowLayout { row_count, row_stride, row_bytes, strided_axes, .. } =
            RowLayout::from_tensor(table);
        let are_rows_disjoint = row_count <= 1 || row_stride.unsigned_abs() >= row_bytes;
        ensure!(
            table.len() == 0 || strided_axes.is_empty() && are_rows_disjoint && table.is_aligned(),
            ValueError,
            "{name} has byte strides {}; each row must be contiguous and aligned",
            ShapeDisplay(&table.strides)
        );
        for (other_name, other) in &tables[..position] {
            ensure!(!table.overlaps(other), ValueError, "{name} shares memory with {other_name}");
        }
    }
    Ok(())
}
