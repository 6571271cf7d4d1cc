//! Launches the kernel that looks up an index in the cache directory.

use crate::base::Result;
use crate::cuda::{count_tiles, kernels, launch};
use crate::execution::{Executor, StreamScope};
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};

kernels!(cache_lookup: partition_cache_misses);

/// An index, partitioned into cache hits and misses. The arrays are on the GPU.
pub struct CacheLookup {
    /// The cache slot of each element of the index. For a miss it is the number of cached rows,
    /// which is out of range, so row copies skip it.
    pub slots: IndexArray,
    /// The table row of each miss.
    pub missed_rows: IndexArray,
    /// The position in the index of each miss.
    pub missed_positions: IndexArray,
}

/// `directory` holds the words of a `CacheDirectory` with `cached_count` rows, whose ranks
/// `slot_by_row` overrides. `index` has been validated against its table. All are on the GPU.
pub fn look_up_rows(
    executor: &Executor,
    stream: &StreamScope,
    directory: &IndexArray,
    slot_by_row: Option<&IndexArray>,
    cached_count: usize,
    index: &IndexArray,
) -> Result<CacheLookup> {
    let count = index.len();
    let slots = IndexArrayMut::new(executor, IndexType::Int32, count)?;
    let missed_positions = IndexArrayMut::new(executor, IndexType::for_max_value(count), count)?;
    let missed_rows = IndexArrayMut::new(executor, index.get_index_type(), count)?;
    let directory = directory.retain_for_read(stream)?;
    let slot_by_row = IndexArray::to_optional_kernel_input(slot_by_row, stream)?;
    let index = index.to_kernel_input(stream)?;
    let tile_count = count_tiles(count);
    let scan_state = stream.allocate_scan_state(tile_count)?;
    // SAFETY: the stream retains every array, the outputs have `count` elements, and the directory
    // covers every row in `index`.
    let miss_count = stream.compute_scalar(|miss_count| unsafe {
        launch!(
            stream,
            partition_cache_misses[tile_count](
                directory,
                slot_by_row,
                cached_count,
                index,
                count,
                slots.to_kernel_output(),
                missed_positions.to_kernel_output(),
                missed_rows.to_kernel_output(),
                scan_state,
                miss_count
            )
        )
    })?;
    Ok(CacheLookup {
        slots: slots.freeze(),
        missed_rows: missed_rows.freeze().slice_prefix(miss_count),
        missed_positions: missed_positions.freeze().slice_prefix(miss_count),
    })
}
