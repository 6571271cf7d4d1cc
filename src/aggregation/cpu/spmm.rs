//! Selects the CPU implementation of SpMM, and splits the tuned one into tiles and parallel tasks.
//!
//! A task collects a batch of source rows that spans many destination rows. The SIMD kernel can
//! then prefetch at a fixed distance, however short the rows are.

use super::feature_tile::{FeatureTile, plan_tiles};
use super::reference;
use super::simd::{SimdLevel, get_simd_level};
use super::simd_kernel::SimdKernel;
use super::source_batch::BatchCursor;
use crate::aggregation::params::SpmmParams;
use crate::base::Result;
use crate::parallel::{self, Chunks};
use crate::tensor::{FloatElement, Tensor, with_float};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A task with fewer multiplications does not amortize the cost of scheduling it.
const MIN_PRODUCTS_PER_TASK: usize = 1 << 16;
/// Low, because adjacent rows share sources, but enough to balance a skewed degree distribution.
const TASKS_PER_THREAD: usize = 32;

/// Writes the product to the newly allocated `output`. Returns false if a column is out of range.
pub fn aggregate(params: &SpmmParams, output: &Tensor) -> Result<bool> {
    let Some(level) = get_simd_level().filter(|_| params.selected_edges.is_none()) else {
        return reference::aggregate(params, output);
    };
    with_float!(params.dense.array.get_float_type(), |T| {
        let Some(feature_ranges) = plan_tiles::<T>(params) else {
            return Ok(aggregate_tile::<T>(
                params,
                &FeatureTile::from_dense(params),
                level,
                output,
            ));
        };
        for features in feature_ranges {
            let tile = FeatureTile::from_copied_features(params, features)?;
            if !aggregate_tile::<T>(params, &tile, level, output) {
                return Ok(false);
            }
        }
        Ok(true)
    })
}

/// Computes the features of `output` that `tile` covers. Returns false if a column is out of range.
fn aggregate_tile<T: FloatElement>(
    params: &SpmmParams,
    tile: &FeatureTile<T>,
    level: SimdLevel,
    output: &Tensor,
) -> bool {
    let (row_count, edge_count) = (params.csc.count_nodes(), params.csc.count_edges());
    let max_task_count =
        (row_count + edge_count).saturating_mul(tile.features.len().max(8)) / MIN_PRODUCTS_PER_TASK;
    let task_count = match parallel::get_thread_count() {
        1 => 1,
        thread_count => max_task_count.clamp(1, thread_count * TASKS_PER_THREAD),
    };
    let (tasks, are_columns_valid) =
        (Chunks::new(row_count, row_count.div_ceil(task_count)), AtomicBool::new(true));
    let create_state = || {
        let kernel = SimdKernel::new(params, tile, level, output);
        // Several passes are made over one row at a time, so that they read adjacent cache lines.
        let cursor = BatchCursor::new(kernel.count_passes() == 1);
        (kernel, cursor)
    };
    parallel::for_each_adjacent_task(
        tasks.count_chunks(),
        create_state,
        |(kernel, cursor), task| {
            cursor.set_positions(tasks.get_range(task));
            while cursor.has_remaining_rows() {
                // SAFETY: tasks have disjoint rows.
                let aggregate_batch = |batch| unsafe { kernel.aggregate_batch(batch) };
                if !cursor.load_next_batch(params).is_some_and(aggregate_batch) {
                    return are_columns_valid.store(false, Relaxed);
                }
            }
        },
    );
    are_columns_valid.into_inner()
}
