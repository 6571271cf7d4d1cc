//! `Filter`: builds a hash set, queries it on either back end, and caches values derived from it.

use super::hash_set::IdHashSet;
use super::params::Membership;
use super::{cpu, cuda};
use crate::base::sync::ForkSafeMutex;
use crate::base::{Device, Result};
use crate::execution::{Backend, Executor};
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use crate::transfer;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The last result of `Filter::get_or_compute`.
#[derive(Clone)]
struct CachedValue {
    key: (u64, Device),
    value: Arc<dyn Any + Send + Sync>,
}

/// An immutable set of IDs.
pub struct Filter {
    /// Unique among the filters of a process.
    pub unique_id: u64,
    hash_set: IdHashSet,
    /// A copy of `hash_set` on the last other device that needed it.
    cached_copy: ForkSafeMutex<Option<IdHashSet>>,
    cached_value: ForkSafeMutex<Option<CachedValue>>,
}

impl Filter {
    /// Builds the set on the executor's device. `ids` may contain duplicates.
    pub fn new(executor: &Executor, ids: &IndexArray) -> Result<Self> {
        static NEXT_UNIQUE_ID: AtomicU64 = AtomicU64::new(0);

        let device = executor.get_device();
        let ids = transfer::move_ids_to_device(executor, ids, device)?;
        let word_count = IdHashSet::count_required_words(ids.len(), device);
        let words = IndexArrayMut::new(executor, IndexType::Int64, word_count)?;
        let hash_set = match executor.get_backend() {
            Backend::Cpu => cpu::build_hash_set(words, &ids),
            Backend::Cuda(stream) => cuda::build_hash_set(stream, words, &ids)?,
        };
        Ok(Self {
            unique_id: NEXT_UNIQUE_ID.fetch_add(1, Relaxed),
            hash_set,
            cached_copy: ForkSafeMutex::default(),
            cached_value: ForkSafeMutex::default(),
        })
    }

    pub fn get_device(&self) -> Device {
        self.hash_set.get_words().get_device()
    }

    /// Returns the hash set on `device`. If that or the filter's device is a GPU, `executor` must
    /// run on it.
    pub fn get_hash_set(&self, executor: &Executor, device: Device) -> Result<IdHashSet> {
        if self.get_device() == device {
            return Ok(self.hash_set.clone());
        }
        if let Some(copy) = self.cached_copy.with_lock(|cached| cached.clone())
            && copy.get_words().get_device() == device
        {
            return Ok(copy);
        }
        let words = self.hash_set.get_words();
        let copy = IdHashSet::new(transfer::move_ids_to_device(
            &executor.with_nested_scope()?,
            words,
            device,
        )?);
        // The evicted copy is dropped after the lock is released.
        let _evicted = self.cached_copy.with_lock(|cached| cached.replace(copy.clone()));
        Ok(copy)
    }

    /// Returns each ID once, in an unspecified order, as int64 on the filter's device.
    pub fn list_ids(&self, executor: &Executor) -> Result<IndexArray> {
        let hash_set = self.get_hash_set(executor, Device::Cpu)?;
        let id_count = hash_set.iter_ids().count();
        let mut ids = IndexArrayMut::new(&executor.for_cpu_step(), IndexType::Int64, id_count)?;
        for (output, id) in ids.as_typed_mut().iter_mut().zip(hash_set.iter_ids()) {
            *output = id;
        }
        transfer::move_ids_to_device(executor, &ids, self.get_device())
    }

    /// Memoizes one value that is derived from the set. Calls `compute` unless the last call had
    /// the same type `T` and the same `key`, which is a caller-defined ID and the value's device.
    pub fn get_or_compute<T: Any + Send + Sync>(
        &self,
        key: (u64, Device),
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        if let Some(cached) = self.cached_value.with_lock(|cached| cached.clone())
            && cached.key == key
            && let Ok(value) = cached.value.downcast()
        {
            return Ok(value);
        }
        let value = Arc::new(compute()?);
        let entry = CachedValue { key, value: value.clone() };
        // The evicted value is dropped after the lock is released.
        let _evicted = self.cached_value.with_lock(|cached| cached.replace(entry));
        Ok(value)
    }

    /// Returns the ascending positions in `queries` of the IDs that `membership` selects. The
    /// result is on the executor's device.
    pub fn find_positions(
        &self,
        executor: &Executor,
        queries: &IndexArray,
        membership: Membership,
    ) -> Result<IndexArray> {
        let device = executor.get_device();
        let hash_set = self.get_hash_set(executor, device)?;
        let queries = transfer::move_ids_to_device(executor, queries, device)?;
        let position_type = queries.get_index_type().max(IndexType::for_max_value(queries.len()));
        match executor.get_backend() {
            Backend::Cpu => {
                cpu::select_positions(executor, &hash_set, &queries, membership, position_type)
            }
            Backend::Cuda(stream) => {
                let positions = IndexArrayMut::new(executor, position_type, queries.len())?;
                cuda::select_positions(stream, &hash_set, &queries, membership, positions)
            }
        }
    }
}
