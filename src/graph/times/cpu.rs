//! Sorts each edge group by time on the CPU.

use crate::base::Result;
use crate::execution::Executor;
use crate::graph::csc_rows::{are_rows_sorted, fill_rows};
use crate::graph::edge_groups::EdgeGroups;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};
use multiversion::multiversion;
use std::ops::Range;

/// A rank sort keeps one bit for each time in a `u32`.
const RANK_SORT_MAX_LENGTH: usize = 32;

pub fn argsort_groups(
    executor: &Executor,
    groups: &EdgeGroups,
    times: &IndexArray,
    position_type: IndexType,
) -> Result<Option<IndexArray>> {
    if are_rows_sorted(&groups.offsets, times) {
        return Ok(None);
    }
    let mut order = IndexArrayMut::new(executor, position_type, times.len())?;
    with_ids!(times.as_slice(), |times| {
        with_ids!(order.as_slice_mut(), |order| {
            fill_rows(&groups.offsets, order, |positions, order| {
                argsort_group(times, positions, order)
            })
        })
    });
    Ok(Some(order.freeze()))
}

/// Fills `order` with `positions`, sorted stably by `times`.
fn argsort_group<Time: IndexElement, Position: IndexElement>(
    times: &[Time],
    positions: Range<usize>,
    order: &mut [Position],
) {
    if positions.len() <= RANK_SORT_MAX_LENGTH {
        return argsort_short_group(&times[positions.clone()], positions.start, order);
    }
    for (output, position) in order.iter_mut().zip(positions) {
        *output = Position::from_usize(position);
    }
    order.sort_unstable_by_key(|&position| (times[position.to_usize()], position));
}

/// A rank sort: each edge's output index is the number of edges that precede it. That needs no
/// branch, whereas a comparison sort mispredicts most of its branches on short inputs.
#[multiversion(targets("x86_64+avx512f+avx512vl+popcnt", "x86_64+avx2+popcnt"))]
fn argsort_short_group<Time: IndexElement, Position: IndexElement>(
    group_times: &[Time],
    first_position: usize,
    order: &mut [Position],
) {
    let mut padded_times = [i64::MAX; RANK_SORT_MAX_LENGTH];
    for (padded, time) in padded_times.iter_mut().zip(group_times) {
        *padded = time.to_i64();
    }
    for (index, time) in group_times.iter().map(|time| time.to_i64()).enumerate() {
        let (mut earlier_mask, mut equal_mask) = (0_u32, 0_u32);
        for (other_index, &other_time) in padded_times.iter().enumerate() {
            earlier_mask |= u32::from(other_time < time) << other_index;
            equal_mask |= u32::from(other_time == time) << other_index;
        }
        let rank = (earlier_mask | equal_mask & ((1 << index) - 1)).count_ones();
        order[rank as usize] = Position::from_usize(first_position + index);
    }
}
