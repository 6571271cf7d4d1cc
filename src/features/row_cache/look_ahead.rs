//! Plans the replacement of cached rows, given the rows that the next batches need.
//!
//! After a batch, the cache keeps the best of its rows and the batch's rows: first those of the
//! upcoming batches, nearest first, and then those that it was created with. That is Belady's
//! policy within the window. All sets are bitmaps over the table's rows, so a plan takes three
//! short kernels, and yields the missed rows in address order.

use super::directory::ROWS_PER_WORD;
use super::params::{MAX_LOOK_AHEAD_DEPTH, ReplacementInputs, SlotAssignment};
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, count_tiles, kernels, launch};
use crate::execution::{Executor, StreamScope};
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut, IndexType, Tensor};

kernels!(cache_replacement: mark_rows, rank_cache_candidates, select_resident_rows, assign_cache_slots);

/// The words of the kernels' `ReplacementCounters`.
const COUNTER_COUNT: usize = MAX_LOOK_AHEAD_DEPTH + 5;

/// The rows of a table that one batch reads: a bitmap of 32-bit words on the GPU.
#[derive(Clone)]
pub struct RowSet(Tensor);

impl RowSet {
    /// `index` is on the GPU, and its values are below `row_count`.
    pub(super) fn new(
        executor: &Executor,
        stream: &StreamScope,
        index: &IndexArray,
        row_count: usize,
    ) -> Result<Self> {
        let shape = [row_count.div_ceil(ROWS_PER_WORD) as i64];
        let words = Tensor::zeros(executor, IndexType::Int32.to_dtype(), &shape)?;
        let (rows, count) = (index.to_kernel_input(stream)?, index.len());
        // SAFETY: the stream retains both arrays, and `words` has a bit for every row in `index`.
        unsafe { launch!(stream, mark_rows[count_tiles(count)](rows, count, words.address)) }?;
        Ok(Self(words))
    }
}

/// The map from table rows to slots of a cache whose rows are being replaced. Both arrays are on
/// the GPU.
pub struct DynamicDirectory {
    /// The words of a `CacheDirectory`, without their ranks.
    pub resident_rows: IndexArray,
    /// An int32 slot for each table row. It is valid only for a resident row.
    pub slot_by_row: IndexArray,
}

/// The row copies of one gather. The arrays are on the GPU, and `SlotAssignment` describes them.
pub struct ReplacementPlan {
    /// The distinct table rows that are not in the cache, ascending.
    pub missed_rows: IndexArray,
    pub hit_slots: IndexArray,
    pub miss_positions: IndexArray,
    pub admitted_slots: IndexArray,
}

/// The batches for which a replacement is planned.
pub struct BatchWindow<'a> {
    /// The current batch's rows, on the GPU. It has been validated, and is not empty.
    pub index: &'a IndexArray,
    /// At most `MAX_LOOK_AHEAD_DEPTH` sets, nearest first.
    pub upcoming: &'a [RowSet],
}

impl DynamicDirectory {
    /// Plans the gather of `window.index`, and updates the directory as if the plan had been
    /// executed. `preferred_rows` is the directory of the `capacity` rows that the cache was
    /// created with.
    pub fn plan_replacement(
        &mut self,
        executor: &Executor,
        stream: &StreamScope,
        BatchWindow { index, upcoming }: BatchWindow,
        preferred_rows: &IndexArray,
        capacity: usize,
    ) -> Result<ReplacementPlan> {
        let (count, word_count) = (index.len(), preferred_rows.len());
        let requested_rows = RowSet::new(executor, stream, index, self.slot_by_row.len())?;
        let mut inputs = ReplacementInputs {
            resident_rows: self.resident_rows.retain_for_read(stream)?,
            preferred_rows: preferred_rows.retain_for_read(stream)?,
            requested_rows: requested_rows.0.address,
            upcoming_rows: [0; MAX_LOOK_AHEAD_DEPTH],
            upcoming_count: upcoming.len(),
            word_count,
        };
        for (address, rows) in inputs.upcoming_rows[..upcoming.len()].iter_mut().zip(upcoming) {
            *address = rows.0.retain_for_read(stream)?;
        }
        let slot_by_row =
            DeviceIndexArray::new(self.slot_by_row.retain_for_write(stream)?, IndexType::Int32);
        let allocate = |index_type, len| IndexArrayMut::new(executor, index_type, len);
        let counters =
            Tensor::zeros(executor, IndexType::Int64.to_dtype(), &[COUNTER_COUNT as i64])?;
        let miss_directory = allocate(IndexType::Int64, word_count)?;
        let next_resident_rows = allocate(IndexType::Int64, word_count)?;
        let missed_rows = allocate(index.get_index_type(), count)?;
        let free_slots = allocate(IndexType::Int32, count.min(capacity))?;
        let hit_slots = allocate(IndexType::Int32, count)?;
        let miss_positions = allocate(IndexType::for_max_value(count), count)?;
        let admitted_slots = allocate(IndexType::Int32, count)?;
        let assignment = SlotAssignment {
            hit_slots: hit_slots.to_kernel_output(),
            miss_positions: miss_positions.to_kernel_output(),
            admitted_slots: admitted_slots.to_kernel_output(),
        };
        let (rows, block_count) = (index.to_kernel_input(stream)?, word_count.div_ceil(BLOCK_SIZE));

        let miss_count = stream.allocate_scalar()?;
        // SAFETY: the stream retains every array, and each bitmap has `word_count` words. At most
        // `count` rows are missed, and as many are evicted as are admitted.
        unsafe {
            let scan_state = stream.allocate_scan_state(block_count)?;
            launch!(
                stream,
                rank_cache_candidates[block_count](
                    inputs,
                    counters.address,
                    miss_directory.address,
                    missed_rows.to_kernel_output(),
                    scan_state,
                    miss_count
                )
            )?;
            let scan_state = stream.allocate_scan_state(block_count)?;
            launch!(
                stream,
                select_resident_rows[block_count](
                    inputs,
                    counters.address,
                    capacity,
                    slot_by_row,
                    next_resident_rows.address,
                    free_slots.to_kernel_output(),
                    scan_state
                )
            )?;
            launch!(
                stream,
                assign_cache_slots[count.div_ceil(BLOCK_SIZE)](
                    rows,
                    count,
                    miss_directory.address,
                    missed_rows.to_kernel_output(),
                    next_resident_rows.address,
                    free_slots.to_kernel_output(),
                    counters.address,
                    slot_by_row,
                    assignment
                )
            )?;
        }
        let miss_count = stream.wait_for_scalar(miss_count)?;
        self.resident_rows = next_resident_rows.freeze();
        Ok(ReplacementPlan {
            missed_rows: missed_rows.freeze().slice_prefix(miss_count),
            hit_slots: hit_slots.freeze(),
            miss_positions: miss_positions.freeze(),
            admitted_slots: admitted_slots.freeze().slice_prefix(miss_count),
        })
    }
}
