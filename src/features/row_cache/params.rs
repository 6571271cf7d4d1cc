//! The parameters of the look-ahead kernels.

use crate::base::ConstAddress;
use crate::tensor::DeviceIndexArray;

/// The largest number of upcoming batches that a cache considers.
pub const MAX_LOOK_AHEAD_DEPTH: usize = 16;

/// Declared in `kernels/features/cache_directory.cuh`.
pub enum DirectoryWord {}

/// The sets of table rows that determine the cache's next contents. Each is the GPU address of a
/// bitmap of `word_count` words.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReplacementInputs {
    /// The rows in the cache, in the words of a `CacheDirectory`.
    pub resident_rows: ConstAddress<DirectoryWord>,
    /// The rows that the cache was created with, in the same form.
    pub preferred_rows: ConstAddress<DirectoryWord>,
    /// The rows of the current batch, as a `RowSet`.
    pub requested_rows: ConstAddress<u32>,
    /// The `RowSet` of each upcoming batch, nearest first.
    pub upcoming_rows: [ConstAddress<u32>; MAX_LOOK_AHEAD_DEPTH],
    pub upcoming_count: usize,
    pub word_count: usize,
}

/// The arrays that the kernel `assign_cache_slots` writes. -1 marks an element to skip.
#[repr(C)]
pub struct SlotAssignment {
    /// For each element of the index, its cache slot if it is a hit.
    pub hit_slots: DeviceIndexArray,
    /// For each element of the index, its position among the missed rows if it is a miss.
    pub miss_positions: DeviceIndexArray,
    /// For each missed row, its new cache slot if it is admitted.
    pub admitted_slots: DeviceIndexArray,
}
