//! Groups the entries of a list by the rank that receives them.

use crate::base::Result;
use crate::execution::Executor;
use crate::features;
use crate::parallel::compute_exclusive_sum;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};

pub struct Routing {
    /// The indices of the entries, sorted stably by rank.
    order: IndexArray,
    /// The start of each rank's indices in `order`, and then their count.
    offsets: Vec<usize>,
}

impl Routing {
    /// `get_rank` maps a value of `keys` to a rank below `world_size`.
    pub fn new(
        keys: &IndexArray,
        world_size: usize,
        get_rank: impl Fn(usize) -> usize,
    ) -> Result<Self> {
        let index_type = IndexType::for_max_value(keys.len());
        let mut order = IndexArrayMut::new(&Executor::for_cpu(), index_type, keys.len())?;
        let mut offsets = vec![0; world_size + 1];
        with_ids!(keys.as_slice(), |keys| {
            let iter_ranks = || keys.iter().map(|key| get_rank(key.to_usize()));
            iter_ranks().for_each(|rank| offsets[rank] += 1);
            compute_exclusive_sum(&mut offsets);
            let mut next_slots = offsets.clone();
            with_ids!(order.as_slice_mut(), |order| {
                for (index, rank) in iter_ranks().enumerate() {
                    order[next_slots[rank]] = IndexElement::from_usize(index);
                    next_slots[rank] += 1;
                }
            })
        });
        Ok(Self { order: order.freeze(), offsets })
    }

    pub fn count_entries(&self) -> usize {
        self.order.len()
    }

    /// Returns the ascending indices of the entries of `rank`.
    pub fn get_indices(&self, rank: usize) -> IndexArray {
        self.order.slice_range(self.offsets[rank]..self.offsets[rank + 1])
    }

    /// Returns each rank's entries of `values`.
    pub fn split_values(&self, values: &IndexArray) -> Result<Vec<IndexArray>> {
        let sorted = features::take_ids(&Executor::for_cpu(), values, &self.order)?;
        Ok(self.offsets.windows(2).map(|range| sorted.slice_range(range[0]..range[1])).collect())
    }
}
