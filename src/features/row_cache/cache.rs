//! Reads and writes rows through the cache, and reloads it after a write to the host table.

use super::cuda::{self, CacheLookup};
use super::directory::CacheDirectory;
use super::look_ahead::{BatchWindow, DynamicDirectory, RowSet};
use super::reload_policy::ReloadPolicy;
use crate::base::Result;
use crate::execution::{Backend, Executor, StreamScope};
use crate::features::quantization::{RowEncoding, read_selection_into};
use crate::features::row_gather::{
    AccessPattern, RowSelection, gather_into, gather_selection_into,
};
use crate::features::row_scatter::{PreparedScatter, RowUpdate, copy_if_aliased, write_rows};
use crate::features::shape::get_selected_shape;
use crate::features::write_watch::WriteWatch;
use crate::primitives;
use crate::tensor::{IndexArray, IndexType, Tensor};
use crate::transfer::row_copy::cuda::launch_row_copy;
use crate::transfer::row_copy::{CopyDirection, RowMapping};
use crate::transfer::{self, RowLayout};
use parking_lot::{RwLock, RwLockWriteGuard};

/// Every method takes an executor that runs on the cache's GPU, and an index that has been
/// validated against the table.
///
/// A reader holds the lock of `state` until its kernels have finished. A writer only enqueues its
/// kernels under the lock, and each later access waits for them through the buffers' events. A
/// scope waits for a buffer only once, so every access opens a nested scope under the lock.
pub struct RowCache {
    /// The host table, without the padding of quantized rows.
    table: Tensor,
    encoding: Option<RowEncoding>,
    /// The cached rows, on the GPU.
    rows: Tensor,
    /// The words of the `CacheDirectory` of the preferred rows, on the GPU.
    directory: IndexArray,
    /// The preferred rows, which the cache is created with: ascending, and on the host.
    row_ids: IndexArray,
    watch: WriteWatch,
    reload_policy: ReloadPolicy,
    state: RwLock<CacheState>,
}

struct CacheState {
    /// The version of the table that `rows` reflects. `None` before the first access, and after a
    /// failed replacement.
    version: Option<u64>,
    /// `None` while `rows` holds the preferred rows, in order.
    dynamic_directory: Option<DynamicDirectory>,
}

impl RowCache {
    /// Allocates a cache for the rows that `CacheDirectory::new` admits. The first access loads them.
    pub fn new(
        executor: &Executor,
        table: &Tensor,
        encoding: Option<&RowEncoding>,
        requested_rows: Option<&IndexArray>,
        capacity: usize,
    ) -> Result<Self> {
        let table = encoding.map_or(table.clone(), |encoding| encoding.strip_padding(table));
        let CacheDirectory { words, row_ids } =
            CacheDirectory::new(table.shape[0] as usize, requested_rows, capacity)?;
        let exact_executor = executor.with_exact_allocations()?;
        let shape = get_selected_shape(&table, &row_ids.shape);
        let rows = Tensor::empty(&exact_executor, table.dtype, &shape)?;
        let watch = WriteWatch::new(&table);
        let state = CacheState { version: None, dynamic_directory: None };
        let directory = transfer::move_ids_to_device(executor, &words, executor.get_device())?;
        executor.synchronize()?;
        let (encoding, state) = (encoding.cloned(), RwLock::new(state));
        let reload_policy =
            ReloadPolicy::new(row_ids.len(), RowLayout::from_tensor(&table).row_bytes);
        Ok(Self { table, encoding, rows, directory, row_ids, watch, reload_policy, state })
    }

    pub fn count_rows(&self) -> usize {
        self.row_ids.len()
    }

    /// Returns the size of a row in the cache.
    pub fn count_row_bytes(&self) -> usize {
        RowLayout::from_tensor(&self.table).row_bytes
    }

    /// Computes `output = table[index]`, and returns the number of cache misses.
    pub fn gather_into(
        &self,
        executor: &Executor,
        index: &IndexArray,
        output: &Tensor,
    ) -> Result<usize> {
        let (mut state, version) = (self.state.read(), self.watch.poll_version());
        let should_reload = self.reload_policy.record_gather(version, index.len());
        if state.version != Some(version) {
            drop(state);
            if !should_reload {
                let selection = RowSelection::from_index(index);
                read_selection_into(
                    executor,
                    &self.table,
                    self.encoding.as_ref(),
                    selection,
                    output,
                )?;
                executor.synchronize()?;
                return Ok(index.len());
            }
            state = RwLockWriteGuard::downgrade(self.lock_and_refresh(executor)?);
        }
        let executor = &executor.with_nested_scope()?;
        let lookup = self.look_up_rows(executor, &state, index)?;
        self.read_rows_into(executor, &self.rows, &lookup.slots, output)?;
        let misses = RowSelection {
            index: &lookup.missed_rows,
            output_rows: Some(&lookup.missed_positions),
            access_pattern: AccessPattern::Random,
        };
        read_selection_into(executor, &self.table, self.encoding.as_ref(), misses, output)?;
        executor.synchronize()?;
        Ok(lookup.missed_rows.len())
    }

    /// Returns the set of the rows in `index`, for `gather_and_replace`.
    pub fn create_row_set(&self, executor: &Executor, index: &IndexArray) -> Result<RowSet> {
        let index = transfer::move_ids_to_device(executor, index, executor.get_device())?;
        RowSet::new(executor, get_stream(executor), &index, self.table.shape[0] as usize)
    }

    /// `gather_into` that also replaces cached rows by those that the `upcoming` batches need.
    /// `index` is not empty.
    ///
    /// Each of the three steps has its own scope, so that the next call's plan and PCIe transfer
    /// need not wait for this call's transfer.
    pub fn gather_and_replace(
        &self,
        executor: &Executor,
        index: &IndexArray,
        upcoming: &[RowSet],
        output: &Tensor,
    ) -> Result<usize> {
        let index = &transfer::move_ids_to_device(executor, index, executor.get_device())?;
        let mut state = self.lock_and_refresh(executor)?;
        self.reload_policy.record_gather(self.watch.get_last_version(), index.len());
        let plan_executor = executor.with_nested_scope()?;
        let mut directory = match state.dynamic_directory.take() {
            Some(directory) => directory,
            None => self.create_dynamic_directory(executor, &state)?,
        };
        // The directory changes before the rows do, so a failure must cause a reload.
        let version = state.version.take();
        let plan = directory.plan_replacement(
            &plan_executor,
            get_stream(&plan_executor),
            BatchWindow { index, upcoming },
            &self.directory,
            self.count_rows(),
        )?;
        drop(plan_executor);

        let shape = get_selected_shape(&self.table, &plan.missed_rows.shape);
        let missed = Tensor::empty(executor, self.table.dtype, &shape)?;
        let selection = RowSelection {
            access_pattern: AccessPattern::Ascending,
            ..RowSelection::from_index(&plan.missed_rows)
        };
        gather_selection_into(executor, &self.table, selection, &missed)?;

        let copy_executor = executor.with_nested_scope()?;
        self.read_rows_into(&copy_executor, &self.rows, &plan.hit_slots, output)?;
        let (stream, miss_count) = (get_stream(&copy_executor), plan.missed_rows.len());
        let admissions = RowMapping::new(stream, Some(&plan.admitted_slots), None, miss_count)?;
        launch_row_copy(stream, &self.rows, admissions, &missed, CopyDirection::Scatter)?;
        drop(copy_executor);
        *state = CacheState { version, dynamic_directory: Some(directory) };
        drop(state);
        self.read_rows_into(executor, &missed, &plan.miss_positions, output)?;
        Ok(miss_count)
    }

    /// Applies `rows` to `table[index]` and to the cached copies of those rows.
    pub fn write_through(
        &self,
        executor: &Executor,
        index: &IndexArray,
        rows: &Tensor,
        update: RowUpdate,
    ) -> Result {
        let mut state = self.lock_and_refresh(executor)?;
        let executor = &executor.with_nested_scope()?;
        if state.dynamic_directory.is_some() {
            // A replacement may still be reading the table.
            self.rows.retain_for_write(get_stream(executor))?;
            executor.synchronize()?;
        }
        let slots = self.look_up_rows(executor, &state, index)?.slots;
        let rows = copy_if_aliased(executor, rows, &self.table, self.rows.get_device())?;
        // The cache's scatter allocates first, so that running out of memory cannot leave only the
        // table updated.
        let cache_scatter =
            PreparedScatter::new(executor, get_stream(executor), &self.rows, &slots)?;
        write_rows(executor, &self.table, index, &rows, update)?;
        cache_scatter.write_rows(&rows, update)?;
        executor.synchronize()?;
        state.version = Some(self.watch.poll_version());
        Ok(())
    }

    /// Takes the write lock, and reloads the preferred rows if the table's version has changed.
    fn lock_and_refresh(&self, executor: &Executor) -> Result<RwLockWriteGuard<'_, CacheState>> {
        let mut state = self.state.write();
        let table_version = Some(self.watch.poll_version());
        if state.version != table_version {
            *state = CacheState { version: None, dynamic_directory: None };
            let executor = &executor.with_nested_scope()?;
            gather_into(executor, &self.table, &self.row_ids, &self.rows)?;
            executor.synchronize()?;
            state.version = table_version;
        }
        Ok(state)
    }

    /// Decodes or copies `stored_rows[index]`, which are on the GPU, to `output`. Skips an index
    /// that is out of range.
    fn read_rows_into(
        &self,
        executor: &Executor,
        stored_rows: &Tensor,
        index: &IndexArray,
        output: &Tensor,
    ) -> Result {
        let selection = RowSelection::from_index(index);
        read_selection_into(executor, stored_rows, self.encoding.as_ref(), selection, output)
    }

    fn look_up_rows(
        &self,
        executor: &Executor,
        state: &CacheState,
        index: &IndexArray,
    ) -> Result<CacheLookup> {
        let index = transfer::move_ids_to_device(executor, index, executor.get_device())?;
        let (words, slot_by_row) = match &state.dynamic_directory {
            Some(directory) => (&directory.resident_rows, Some(&directory.slot_by_row)),
            None => (&self.directory, None),
        };
        let stream = get_stream(executor);
        cuda::look_up_rows(executor, stream, words, slot_by_row, self.count_rows(), &index)
    }

    /// Returns the directory of the preferred rows in a form that can change.
    fn create_dynamic_directory(
        &self,
        executor: &Executor,
        state: &CacheState,
    ) -> Result<DynamicDirectory> {
        let (executor, row_count) = (&executor.with_nested_scope()?, self.table.shape[0] as usize);
        let all_rows =
            primitives::create_sequence(executor, row_count, IndexType::for_max_value(row_count))?;
        let slot_by_row = self.look_up_rows(executor, state, &all_rows)?.slots;
        Ok(DynamicDirectory { resident_rows: self.directory.clone(), slot_by_row })
    }
}

fn get_stream(executor: &Executor) -> &StreamScope {
    match executor.get_backend() {
        Backend::Cpu => unreachable!("an operation on a cached table runs on the cache's GPU"),
        Backend::Cuda(stream) => stream,
    }
}
