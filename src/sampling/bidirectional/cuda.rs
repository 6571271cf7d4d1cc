//! Sorts the entries on the GPU with a stable radix sort, and keeps the first of each key.

use super::params::{DistinctKeys, MirrorInput, MirrorOutput};
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, kernels, launch};
use crate::execution::{Executor, InlineList, StreamScope};
use crate::primitives;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};

kernels!(
    bidirectional: compute_mirror_keys, flag_distinct_keys, compact_distinct_keys,
    decode_mirror_keys
);

fn get_grid_size(stream: &StreamScope, item_count: usize) -> usize {
    stream.get_gpu().limit_grid_size(item_count.div_ceil(BLOCK_SIZE))
}

/// It synchronizes the stream.
pub fn list_distinct_keys(
    executor: &Executor,
    stream: &StreamScope,
    input: &MirrorInput,
) -> Result<DistinctKeys> {
    let (edge_count, entry_count) = (input.positions.len(), 2 * input.positions.len());
    let (spans, _spill_block) = InlineList::new(stream, input.spans)?;
    let keys = IndexArrayMut::new(executor, IndexType::Int64, entry_count)?;
    // SAFETY: `stream` retains the arrays, which have two elements for each edge of the spans.
    unsafe {
        launch!(
            stream,
            compute_mirror_keys[get_grid_size(stream, edge_count)](
                spans,
                input.endpoints.to_kernel_input(stream)?,
                edge_count,
                u64::from(input.source_bits),
                keys.to_kernel_output()
            )
        )
    }?;
    let sorted = primitives::sort_keys(executor, &keys, 0..input.key_bits, IndexType::Int32)?;
    let (sorted_keys, grid_size) =
        (sorted.keys.to_kernel_input(stream)?, get_grid_size(stream, entry_count));
    let flags = IndexArrayMut::new(executor, IndexType::Int32, entry_count + 1)?;
    // SAFETY: `flags` has one element more than the keys.
    unsafe {
        launch!(
            stream,
            flag_distinct_keys[grid_size](sorted_keys, entry_count, flags.to_kernel_output())
        )
    }?;
    let ranks = primitives::compute_prefix_sum(executor, flags)?;
    let key_count = primitives::read_value(executor, &ranks, entry_count)? as usize;
    let keys = IndexArrayMut::new(executor, IndexType::Int64, key_count)?;
    let entries = IndexArrayMut::new(executor, IndexType::Int32, key_count)?;
    // SAFETY: the rank of each distinct key is below `key_count`.
    unsafe {
        launch!(
            stream,
            compact_distinct_keys[grid_size](
                sorted_keys,
                sorted.permutation.to_kernel_input(stream)?,
                ranks.to_kernel_input(stream)?,
                entry_count,
                keys.to_kernel_output(),
                entries.to_kernel_output()
            )
        )
    }?;
    Ok(DistinctKeys { keys: keys.freeze(), entries: entries.freeze() })
}

pub fn decode_keys(
    stream: &StreamScope,
    input: &MirrorInput,
    distinct: &DistinctKeys,
    output: &MirrorOutput,
) -> Result {
    let (spans, _spill_block) = InlineList::new(stream, input.spans)?;
    let key_count = distinct.keys.len();
    // SAFETY: `stream` retains the arrays. The outputs have an element for each key, except for
    // `edge_ids`, which is not written if the input has none.
    unsafe {
        launch!(
            stream,
            decode_mirror_keys[get_grid_size(stream, key_count)](
                spans,
                distinct.keys.to_kernel_input(stream)?,
                distinct.entries.to_kernel_input(stream)?,
                key_count,
                u64::from(input.source_bits),
                input.positions.to_kernel_input(stream)?,
                IndexArray::to_optional_kernel_input(input.edge_ids, stream)?,
                input.positions.len(),
                output.sources.to_kernel_output(),
                output.destinations.to_kernel_output(),
                output.positions.to_kernel_output(),
                output.edge_ids.to_kernel_output()
            )
        )
    }
}
