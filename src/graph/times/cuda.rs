//! Sorts each edge group by time on a GPU.
//!
//! It radix-sorts all edges by time and then stably by group, so the cost does not depend on how
//! the edges are distributed among the groups.

use crate::base::Result;
use crate::cuda::{count_tiles, kernels, launch};
use crate::execution::{Executor, StreamScope};
use crate::features;
use crate::graph::edge_groups::EdgeGroups;
use crate::primitives::{self, ConcatSegment};
use crate::tensor::{IndexArray, IndexType};

kernels!(preprocessing: find_differing_time_bits);

/// Which pairs of adjacent edges within a group `count_differing_bits` compares.
#[derive(PartialEq)]
enum AdjacentPairs {
    All,
    /// The pairs whose time decreases.
    Decreasing,
}

pub fn argsort_groups(
    executor: &Executor,
    stream: &StreamScope,
    groups: &EdgeGroups,
    times: &IndexArray,
    position_type: IndexType,
) -> Result<Option<IndexArray>> {
    let group_ids = groups.get_edge_group_ids();
    if count_differing_bits(stream, times, group_ids, AdjacentPairs::Decreasing)? == 0 {
        return Ok(None);
    }
    // The higher bits are constant within each group, so the sort can ignore them.
    let key_bits = count_differing_bits(stream, times, group_ids, AdjacentPairs::All)?;
    // The sort treats keys as unsigned, so the sign bit is flipped if it varies within a group.
    let key_offset = if key_bits == i64::BITS { i64::MIN } else { 0 };
    let key_type = if key_bits <= i32::BITS { IndexType::Int32 } else { IndexType::Int64 };
    let key_segment = ConcatSegment::from_ids(times.clone(), key_offset);
    let keys = primitives::concatenate(executor, &[key_segment], None, key_type)?;
    let time_order =
        primitives::sort_keys(executor, &keys, 0..key_bits, position_type)?.permutation;

    let group_keys = features::take_ids(executor, group_ids, &time_order)?;
    let group_bits = primitives::get_significant_bits(groups.count_groups());
    let group_order =
        primitives::sort_keys(executor, &group_keys, group_bits, position_type)?.permutation;
    features::take_ids(executor, &time_order, &group_order).map(Some)
}

/// Returns the number of low bits that contain every difference between the times of `pairs`.
fn count_differing_bits(
    stream: &StreamScope,
    times: &IndexArray,
    group_ids: &IndexArray,
    pairs: AdjacentPairs,
) -> Result<u32> {
    let pair_count = times.len().saturating_sub(1);
    let grid_size = stream.get_gpu().limit_grid_size(count_tiles(pair_count));
    let (times, group_ids) = (times.to_kernel_input(stream)?, group_ids.to_kernel_input(stream)?);
    let decreasing_only = u64::from(pairs == AdjacentPairs::Decreasing);
    // SAFETY: the stream retains both arrays, which have an element for each edge.
    let bit_count = stream.compute_scalar(|bit_count| unsafe {
        launch!(
            stream,
            find_differing_time_bits[grid_size](
                times,
                group_ids,
                pair_count,
                decreasing_only,
                bit_count
            )
        )
    })?;
    Ok(bit_count as u32)
}
