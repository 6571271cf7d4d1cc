//! Assigns a loader's items to batches, as a pure function of the random seed, the epoch, the rank
//! and the batch index.

use crate::base::random::generate_u64;
use crate::base::{Result, ensure};
use crate::execution::Executor;
use crate::memory::ScratchArray;
use crate::sampling::permute_indices;
use crate::sharding::validate_rank;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};

const MAX_ITEM_COUNT: usize = u32::MAX as usize;
const MAX_WORLD_SIZE: i64 = 1 << 20;

/// The independent random streams of a loader. Direct sampling calls use other values.
#[derive(Clone, Copy)]
enum RandomStream {
    Shuffle = 2,
    Sampling = 3,
}

/// The items of one batch.
pub struct BatchIndices {
    /// Indices into the loader's items, as int64 in host memory.
    pub item_indices: IndexArray,
    /// The number of trailing items that are repeated from the start of the epoch, so that all
    /// ranks have equally many.
    pub padding_count: usize,
}

/// The shuffling and sharding parameters. An epoch's items go to the ranks in round-robin order.
#[derive(Clone, Copy)]
pub struct BatchSampler {
    pub item_count: usize,
    pub batch_size: i64,
    pub shuffle: bool,
    pub drop_last: bool,
    pub seed: u64,
    pub rank: i64,
    pub world_size: i64,
}

impl BatchSampler {
    pub fn validate(self) -> Result<Self> {
        let Self { item_count, batch_size, rank, world_size, .. } = self;
        ensure!(
            item_count <= MAX_ITEM_COUNT,
            MemoryError,
            "the loader has {item_count} targets; the limit is {MAX_ITEM_COUNT}"
        );
        ensure!(batch_size >= 1, ValueError, "batch_size is {batch_size}; it must be 1 or more");
        validate_rank(rank, world_size, MAX_WORLD_SIZE)?;
        Ok(self)
    }

    /// Returns the number of items that each rank has in an epoch, including padding.
    fn count_items_per_rank(&self) -> usize {
        let (batch_size, world_size) = (self.batch_size as usize, self.world_size as usize);
        if self.drop_last {
            self.item_count / world_size / batch_size * batch_size
        } else {
            self.item_count.div_ceil(world_size)
        }
    }

    pub fn count_batches(&self) -> usize {
        self.count_items_per_rank().div_ceil(self.batch_size as usize)
    }

    /// Returns the number of batches that have as many items as the first.
    pub fn count_full_batches(&self) -> usize {
        (self.count_items_per_rank() / self.batch_size as usize).max(self.count_batches().min(1))
    }

    fn derive_epoch_key(&self, stream: RandomStream, epoch: u64) -> u64 {
        generate_u64(generate_u64(self.seed, stream as u64), epoch)
    }

    /// Returns the random seed for sampling one batch of this rank.
    pub fn derive_batch_seed(&self, epoch: u64, batch_index: usize) -> u64 {
        generate_u64(
            self.derive_epoch_key(RandomStream::Sampling, epoch),
            (batch_index * self.world_size as usize + self.rank as usize) as u64,
        )
    }

    pub fn get_batch_indices(&self, epoch: u64, batch_index: usize) -> Result<BatchIndices> {
        let batch_size = self.batch_size as usize;
        let start = batch_index * batch_size;
        let epoch_positions = (start..self.count_items_per_rank().min(start + batch_size))
            .map(|rank_position| rank_position * self.world_size as usize + self.rank as usize);
        let mut item_indices =
            IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, epoch_positions.len())?;
        let mut indices = ScratchArray::<u32>::new(epoch_positions.len())?;
        for (index, position) in indices.iter_mut().zip(epoch_positions.clone()) {
            *index = (position % self.item_count) as u32;
        }
        if self.shuffle {
            let key = self.derive_epoch_key(RandomStream::Shuffle, epoch);
            permute_indices(key, self.item_count as u32, &mut indices);
        }
        for (item_index, &index) in item_indices.as_typed_mut::<i64>().iter_mut().zip(&*indices) {
            *item_index = index.into();
        }
        let padding_count =
            epoch_positions.rev().take_while(|&position| position >= self.item_count).count();
        Ok(BatchIndices { item_indices: item_indices.freeze(), padding_count })
    }
}
