//! Updates host tables on the thread pool.

use super::params::{GRADIENT_CHUNK_SIZE, OptimizerKind, UpdateRule, UpdatedTables};
use crate::base::Result;
use crate::features::for_each_row_owner;
use crate::tensor::{IndexArray, Tensor};
use crate::transfer::RowLayout;
use crate::transfer::row_copy::cpu::{get_row_prefetch_distance, prefetch_row};
use crate::transfer::row_copy::short_rows::RowPair;
use multiversion::multiversion;
use std::slice;

/// `tables` have been validated, and `index` is in range. `gradients` has a row for each index, and
/// is not empty.
pub fn update_rows(
    rule: UpdateRule,
    tables: &[Tensor],
    index: &IndexArray,
    gradients: &[f32],
) -> Result {
    let updated_tables = UpdatedTables::new(tables);
    for_each_row_owner(&RowLayout::from_tensor(&tables[0]), index, |entries| {
        // SAFETY: the tables are writable and disjoint, and only this task has these rows.
        unsafe { update_owned_rows(rule, &updated_tables, tables.len(), entries, gradients) }
    })
}

/// # Safety
/// The first `table_count` of `tables` are writable host memory. They have the rows of `entries`,
/// which no other thread accesses.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn update_owned_rows(
    rule: UpdateRule,
    tables: &UpdatedTables,
    table_count: usize,
    entries: &[RowPair],
    gradients: &[f32],
) {
    let (width, row_bytes) = (tables.width, tables.width * size_of::<f32>());
    let get_gradient = |entry: &RowPair| &gradients[entry.dense_row * width..][..width];
    let (mut sum, mut chunk_sum) = (vec![0.0; width], vec![0.0; width]);
    let mut upcoming = entries.iter().skip(get_row_prefetch_distance(row_bytes).div_ceil(4));
    for group in entries.chunk_by(|first, second| first.table_row == second.table_row) {
        for (chunk_index, chunk) in group.chunks(GRADIENT_CHUNK_SIZE).enumerate() {
            let accumulator = if chunk_index == 0 { &mut sum } else { &mut chunk_sum };
            accumulator.fill(0.0);
            for entry in chunk {
                if let Some(next) = upcoming.next() {
                    prefetch_row(get_gradient(next).as_ptr().addr(), row_bytes);
                    for table in 0..table_count {
                        prefetch_row(tables.get_row_address(table, next.table_row), row_bytes);
                    }
                }
                add_values(accumulator, get_gradient(entry));
            }
            if chunk_index > 0 {
                add_values(&mut sum, &chunk_sum);
            }
        }
        let rows = std::array::from_fn(|table| {
            if table >= table_count {
                return Default::default();
            }
            let address = tables.get_row_address(table, group[0].table_row) as *mut f32;
            // SAFETY: guaranteed by the caller.
            unsafe { slice::from_raw_parts_mut(address, width) }
        });
        apply_rule(rule, rows, &sum);
    }
}

#[inline(always)]
fn add_values(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}

/// Updates one row. The operations and their order are those of the kernel.
#[inline(always)]
fn apply_rule(rule: UpdateRule, [weights, first, second]: [&mut [f32]; 3], gradients: &[f32]) {
    let (step_size, epsilon) = (rule.step_size as f32, rule.epsilon as f32);
    let [mean_weight, square_weight] = rule.average_weights.map(|weight| weight as f32);
    let gradients = gradients.iter().map(|gradient| gradient * rule.gradient_sign as f32);
    let values = weights.iter_mut().zip(gradients);
    match rule.kind {
        OptimizerKind::Sgd => {
            for (weight, gradient) in values {
                *weight -= step_size * gradient;
            }
        }
        OptimizerKind::Adagrad => {
            for ((weight, gradient), square_sum) in values.zip(first) {
                *square_sum += gradient * gradient;
                *weight -= step_size * (gradient / (square_sum.sqrt() + epsilon));
            }
        }
        OptimizerKind::Adam => {
            for (((weight, gradient), mean), mean_square) in values.zip(first).zip(second) {
                *mean += (gradient - *mean) * mean_weight;
                *mean_square += (gradient * gradient - *mean_square) * square_weight;
                *weight -= step_size * (*mean / (mean_square.sqrt() + epsilon));
            }
        }
    }
}
