//! A stable sort of integer keys on the GPU. CPU code uses sorts that are specific to its data.

use super::params::SortedKeys;
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, count_tiles, kernels, launch};
use crate::execution::{Backend, Executor, StreamScope};
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut, IndexType};
use std::mem;
use std::ops::Range;

kernels!(sort: sort_by_counting, count_digits, scan_digit_counts, scatter_by_digit);

/// Up to this many keys, one quadratic kernel is faster than the launches of a radix sort.
const MAX_RANK_SORT_COUNT: usize = 8192;
const WARPS_PER_BLOCK: usize = BLOCK_SIZE / 32;
/// The key bits that one radix pass sorts by.
const DIGIT_BITS: u32 = 8;
/// The keys that one block processes in a radix pass.
const RADIX_TILE_SIZE: usize = 8 * BLOCK_SIZE;

/// The output of one pass.
struct SortBuffers {
    keys: IndexArrayMut,
    permutation: IndexArrayMut,
}

/// Sorts `keys` as unsigned integers by the bits in `bit_range`. Higher bits may affect the order
/// too. The executor must be a GPU's.
pub fn sort_keys(
    executor: &Executor,
    keys: &IndexArray,
    bit_range: Range<u32>,
    source_index_type: IndexType,
) -> Result<SortedKeys> {
    let Backend::Cuda(stream) = executor.get_backend() else {
        unreachable!("sort_keys has no CPU implementation")
    };
    let allocate_buffers = || {
        Ok(SortBuffers {
            keys: IndexArrayMut::new(executor, keys.get_index_type(), keys.len())?,
            permutation: IndexArrayMut::new(executor, source_index_type, keys.len())?,
        })
    };
    let sorted = if keys.len() <= MAX_RANK_SORT_COUNT {
        sort_by_rank(stream, keys, allocate_buffers()?)?
    } else {
        sort_by_radix(stream, keys, bit_range, allocate_buffers)?
    };
    Ok(SortedKeys { keys: sorted.keys.freeze(), permutation: sorted.permutation.freeze() })
}

/// One warp for each key counts the keys that precede it.
fn sort_by_rank(
    stream: &StreamScope,
    keys: &IndexArray,
    output: SortBuffers,
) -> Result<SortBuffers> {
    let key_count = keys.len();
    let grid_size = key_count.div_ceil(WARPS_PER_BLOCK).max(1);
    let input_keys = keys.to_kernel_input(stream)?;
    let output_keys = output.keys.to_kernel_output();
    let output_indices = output.permutation.to_kernel_output();
    // SAFETY: the three arrays are retained, and each has `key_count` elements.
    unsafe {
        launch!(
            stream,
            sort_by_counting[grid_size](input_keys, key_count, output_keys, output_indices)
        )
    }?;
    Ok(output)
}

/// A least-significant-digit radix sort that alternates between two `SortBuffers`.
fn sort_by_radix(
    stream: &StreamScope,
    keys: &IndexArray,
    bit_range: Range<u32>,
    allocate_buffers: impl Fn() -> Result<SortBuffers>,
) -> Result<SortBuffers> {
    let key_count = keys.len();
    let tile_count = key_count.div_ceil(RADIX_TILE_SIZE);
    // One counter for each pair of a digit value and a tile.
    let counter_count = tile_count << DIGIT_BITS;
    let scan_tile_count = count_tiles(counter_count);

    // In the first pass, NULL indices stand for `0..key_count`.
    let mut input_keys = keys.to_kernel_input(stream)?;
    let mut input_indices = DeviceIndexArray::NULL;
    let mut output = allocate_buffers()?;
    let mut previous_output = None;
    let counter_block = stream.allocate_from_pool(counter_count * size_of::<u64>())?;
    let counters = counter_block.get_address();

    let pass_count = (bit_range.len() as u32).div_ceil(DIGIT_BITS).max(1);
    for pass in 0..pass_count {
        if pass > 0 {
            input_keys = output.keys.to_kernel_output();
            input_indices = output.permutation.to_kernel_output();
            let next_output = previous_output.take().map_or_else(&allocate_buffers, Ok)?;
            previous_output = Some(mem::replace(&mut output, next_output));
        }
        let shift = u64::from(bit_range.start + pass * DIGIT_BITS);
        let output_keys = output.keys.to_kernel_output();
        let output_indices = output.permutation.to_kernel_output();
        // SAFETY: the arrays are retained and have `key_count` elements. `counters` is scratch
        // memory of this stream with `counter_count` words.
        unsafe {
            launch!(stream, count_digits[tile_count](input_keys, key_count, shift, counters))?;
            let scan_state = stream.allocate_scan_state(scan_tile_count)?;
            launch!(
                stream,
                scan_digit_counts[scan_tile_count](counters, counter_count, scan_state)
            )?;
            launch!(
                stream,
                scatter_by_digit[tile_count](
                    input_keys,
                    input_indices,
                    key_count,
                    shift,
                    counters,
                    output_keys,
                    output_indices
                )
            )?;
        }
    }
    Ok(output)
}
