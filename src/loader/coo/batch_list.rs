//! Batches whose items the caller lists, instead of the loader's `BatchSampler`.

use crate::base::{Result, ensure};
use crate::execution::Executor;
use crate::primitives::{self, BoundedIds, ConcatSegment, IdBound};
use crate::tensor::{IndexArray, IndexType, Tensor};
use crate::transfer;

/// A sequence of batches, each a list of indices into a loader's items. An index may repeat.
pub struct BatchList {
    /// The indices of all batches, as int64 in host memory.
    item_indices: IndexArray,
    /// The start of each batch in `item_indices`, and then their count.
    offsets: Vec<usize>,
}

impl BatchList {
    /// Copies the host array `indices`, which is split into batches of the given `sizes`. Without
    /// `sizes` it is one batch.
    pub fn new(indices: &Tensor, sizes: Option<&[i64]>, item_count: usize) -> Result<Self> {
        let cpu = &Executor::for_cpu();
        let ids = transfer::to_1d_index_array(cpu, "index", indices)?;
        let bound = IdBound::for_rows_of("index", "the loader's targets have", item_count);
        let item_indices = primitives::concatenate_validated(
            cpu,
            &[BoundedIds { bound, ids, offset: 0 }],
            IndexType::Int64,
        )?;
        let (index_count, mut offsets) = (item_indices.len(), vec![0_usize]);
        for &size in sizes.unwrap_or(&[index_count as i64]) {
            offsets.push(offsets[offsets.len() - 1].saturating_add(size as usize));
        }
        ensure!(
            offsets.last() == Some(&index_count),
            ValueError,
            "sizes must not be negative, and must add up to the {index_count} indices"
        );
        Ok(Self { item_indices, offsets })
    }

    pub fn count_batches(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Returns a copy of the indices of the batch at `position`.
    pub fn copy_batch_indices(&self, position: usize) -> Result<IndexArray> {
        let range = self.offsets[position]..self.offsets[position + 1];
        let segments = [ConcatSegment::from_ids(self.item_indices.slice_range(range), 0)];
        primitives::concatenate(&Executor::for_cpu(), &segments, None, IndexType::Int64)
    }
}
