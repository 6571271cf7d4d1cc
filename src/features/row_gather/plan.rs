//! Chooses how a GPU reads a pinned host table. The thresholds were measured on PCIe 5.

use super::params::AccessPattern;
use crate::base::Device;
use crate::tensor::Tensor;
use crate::transfer::{GPU_CACHE_LINE_BYTES, RowLayout};

/// Below this size, clustered indices share so many cache lines that CPU threads do not help.
const SMALL_TABLE_BYTES: usize = 32 << 20;
/// From this size, one radix sort pass over the index pays off for rows of a few cache lines.
const MEDIUM_TABLE_BYTES: usize = 512 << 20;
/// From this size, reading shorter rows in address order also saves more time than sorting costs.
const LARGE_TABLE_BYTES: usize = 1 << 30;
/// From this size, address translation limits the GPU to a fraction of the PCIe bandwidth.
const HUGE_TABLE_BYTES: usize = 4 << 30;
/// A gather of fewer rows neither sorts the index nor copies the table.
const MIN_PLANNED_ROWS: usize = 1 << 14;
/// With fewer rows, the kernel finishes before the CPU threads wake up.
const MIN_HYBRID_ROWS: usize = 1 << 16;
/// A second radix sort pass pays off only for an output of at least this size.
const MIN_TWO_PASS_OUTPUT_BYTES: usize = 4 << 20;

/// The optimizations that apply to a gather. The default has none.
#[derive(Default)]
pub struct GatherPlan {
    /// The index is so long that it is fastest to copy the whole table to the GPU first.
    pub copies_table: bool,
    /// The number of most significant bits by which to sort the index.
    pub sort_bits: Option<u32>,
    /// CPU threads help, because the kernel alone would leave much of the PCIe bandwidth unused.
    pub is_hybrid: bool,
}

impl GatherPlan {
    /// Plans a gather of `row_count` rows. A table in GPU memory needs no optimization.
    pub fn new(table: &Tensor, row_count: usize, access_pattern: AccessPattern) -> Self {
        if table.get_device() != Device::Cpu {
            return Self::default();
        }
        let layout = RowLayout::from_tensor(table);
        let (row_bytes, table_bytes) = (layout.row_bytes, table.get_address_range().len());
        let is_random = access_pattern != AccessPattern::Clustered;
        let is_huge = table_bytes >= HUGE_TABLE_BYTES;
        let has_many_rows = row_count >= MIN_PLANNED_ROWS;

        // The bytes that a bulk copy transfers in the time that reading one short row takes.
        let min_row_cost_bytes = if is_random { 40 } else { 12 };
        let is_copy_faster = table_bytes <= row_count * row_bytes.max(min_row_cost_bytes);

        let min_sorted_table_bytes = if row_bytes >= 2 * GPU_CACHE_LINE_BYTES {
            MEDIUM_TABLE_BYTES
        } else {
            LARGE_TABLE_BYTES
        };
        let is_sorting_faster = is_huge
            || (table_bytes >= min_sorted_table_bytes && row_bytes <= 8 * GPU_CACHE_LINE_BYTES);
        let uses_two_passes =
            row_count * row_bytes >= MIN_TWO_PASS_OUTPUT_BYTES && table_bytes >= LARGE_TABLE_BYTES;
        let sort_bits = if uses_two_passes { 16 } else { 8 };

        let has_short_rows =
            row_bytes < GPU_CACHE_LINE_BYTES / 2 && (is_random || table_bytes >= SMALL_TABLE_BYTES);
        // A NumPy array starts 16 bytes into a cache line, so each such row overlaps one more line.
        let has_misaligned_rows = row_bytes.is_multiple_of(GPU_CACHE_LINE_BYTES / 2)
            && row_bytes <= 4 * GPU_CACHE_LINE_BYTES
            && !layout.address.is_multiple_of(32);

        Self {
            copies_table: has_many_rows && table.is_dense() && is_copy_faster,
            sort_bits: (has_many_rows
                && is_sorting_faster
                && access_pattern != AccessPattern::Ascending)
                .then_some(sort_bits),
            is_hybrid: row_count >= MIN_HYBRID_ROWS
                && layout.strided_axes.is_empty()
                && (has_short_rows || has_misaligned_rows || is_huge),
        }
    }
}
