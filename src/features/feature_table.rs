//! A host table of features with an optional GPU cache, and hit statistics.

use super::quantization::{RowEncoding, read_selection_into};
use super::row_cache::{MAX_LOOK_AHEAD_DEPTH, RowCache, RowSet};
use super::row_gather::RowSelection;
use super::row_scatter::{RowUpdate, write_rows};
use super::shape::count_rows;
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Executor};
use crate::primitives::IdBound;
use crate::tensor::{IndexArray, Tensor};
use crate::transfer::{self, RowLayout};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Cache slots are int32.
const MAX_CACHED_ROWS: usize = i32::MAX as usize;

/// The number of upcoming batches that a cache considers by default.
const DEFAULT_LOOK_AHEAD_DEPTH: usize = 6;
/// By default, a cache looks ahead only if it and a batch's misses each have this size. Below
/// it, planning a replacement takes longer than the transfers that it saves on PCIe 5.
const MIN_LOOK_AHEAD_BYTES: usize = 40 << 20;
/// By default, a cache looks ahead only if the table has at most this many times the rows of a
/// batch. In a larger table few missed rows recur in the window, and the bitmaps would be large.
const MAX_LOOK_AHEAD_ROW_RATIO: usize = 64;

pub struct CacheSettings {
    pub size_bytes: usize,
    /// The number of upcoming batches for which a loader replaces cached rows. `None` uses the
    /// default depth for the batches where that saves time.
    pub look_ahead: Option<i64>,
}

/// A host table that is gathered to `device`, where its most frequently read rows are cached.
pub struct FeatureTable {
    /// Pinned if `device` is a GPU and the driver allows it.
    array: Tensor,
    /// `Some` if `array` holds quantized rows, which are also cached in that form.
    encoding: Option<RowEncoding>,
    device: Device,
    cache: Option<RowCache>,
    look_ahead: Option<usize>,
    hit_count: AtomicUsize,
    miss_count: AtomicUsize,
}

impl FeatureTable {
    /// Caches as many rows of `array` as fit in `size_bytes` on the executor's GPU, if it has one.
    ///
    /// `select_rows` receives the capacity in rows, and returns the rows to cache as a host array
    /// in descending priority. It may return `None` only if every row fits, or none does.
    pub fn new(
        executor: &Executor,
        array: &Tensor,
        encoding: Option<&RowEncoding>,
        CacheSettings { size_bytes: cache_bytes, look_ahead }: CacheSettings,
        select_rows: impl FnOnce(usize) -> Result<Option<IndexArray>>,
    ) -> Result<Self> {
        let (row_count, array_device) = (count_rows(array)?, array.get_device());
        ensure!(
            array_device == Device::Cpu,
            ValueError,
            "table is on {array_device}; a feature table's is on the host"
        );
        if let Some(depth) = look_ahead {
            ensure!(
                depth as usize <= MAX_LOOK_AHEAD_DEPTH,
                ValueError,
                "look_ahead is {depth}; it must be from 0 to {MAX_LOOK_AHEAD_DEPTH}"
            );
        }
        let row_bytes = encoding
            .map_or(RowLayout::from_tensor(array).row_bytes, RowEncoding::count_packed_bytes);
        let max_cached_rows =
            cache_bytes.checked_div(row_bytes).unwrap_or(0).min(row_count).min(MAX_CACHED_ROWS);
        let capacity = if executor.get_device() == Device::Cpu { 0 } else { max_cached_rows };
        let requested_rows = select_rows(capacity)?;
        match &requested_rows {
            Some(rows) => IdBound::for_rows("rows", row_count).validate_ids(executor, rows)?,
            None => ensure!(
                max_cached_rows == 0 || max_cached_rows == row_count,
                ValueError,
                "only {max_cached_rows} of {row_count} rows fit the cache: name them with `rows`, or pass a `graph` to choose by"
            ),
        }
        let array = match executor.get_backend() {
            Backend::Cpu => array.clone(),
            Backend::Cuda(stream) => transfer::pin_memory(stream.get_gpu(), array)?,
        };
        let cache = (capacity > 0)
            .then(|| RowCache::new(executor, &array, encoding, requested_rows.as_ref(), capacity))
            .transpose()?;
        Ok(Self {
            array,
            encoding: encoding.cloned(),
            device: executor.get_device(),
            cache,
            look_ahead: look_ahead.map(|depth| depth as usize),
            hit_count: AtomicUsize::new(0),
            miss_count: AtomicUsize::new(0),
        })
    }

    pub fn get_array(&self) -> &Tensor {
        &self.array
    }

    pub fn get_encoding(&self) -> Option<&RowEncoding> {
        self.encoding.as_ref()
    }

    pub fn get_device(&self) -> Device {
        self.device
    }

    pub fn count_cached_rows(&self) -> usize {
        self.cache.as_ref().map_or(0, RowCache::count_rows)
    }

    /// Returns the numbers of cache hits and misses, in rows.
    pub fn get_statistics(&self) -> [usize; 2] {
        [&self.hit_count, &self.miss_count].map(|counter| counter.load(Relaxed))
    }

    /// As `get_statistics`, and sets both numbers to 0.
    pub fn take_statistics(&self) -> [usize; 2] {
        [&self.hit_count, &self.miss_count].map(|counter| counter.swap(0, Relaxed))
    }

    /// Computes `output = self[index]`. `index` has been validated.
    pub(super) fn gather_into(
        &self,
        executor: &Executor,
        index: &IndexArray,
        output: &Tensor,
    ) -> Result {
        let miss_count = match &self.cache {
            Some(cache) => cache.gather_into(executor, index, output)?,
            None => {
                let selection = RowSelection::from_index(index);
                read_selection_into(executor, &self.array, self.get_encoding(), selection, output)?;
                index.len()
            }
        };
        self.record_gather(index.len(), miss_count);
        Ok(())
    }

    fn record_gather(&self, row_count: usize, miss_count: usize) {
        self.hit_count.fetch_add(row_count - miss_count, Relaxed);
        self.miss_count.fetch_add(miss_count, Relaxed);
    }

    /// Returns the number of batches that a loader should sample ahead for this table.
    pub fn get_look_ahead_depth(&self) -> usize {
        let is_partial = (1..self.array.shape[0] as usize).contains(&self.count_cached_rows());
        if is_partial { self.look_ahead.unwrap_or(DEFAULT_LOOK_AHEAD_DEPTH) } else { 0 }
    }

    /// Returns the rows of a batch with the valid `index`, if the cache looks ahead for that batch.
    pub fn create_row_set(
        &self,
        executor: &Executor,
        index: &IndexArray,
    ) -> Result<Option<RowSet>> {
        let Some(cache) = self.cache.as_ref().filter(|_| self.get_look_ahead_depth() > 0) else {
            return Ok(None);
        };
        let (row_count, capacity) = (self.array.shape[0] as usize, cache.count_rows());
        let estimated_miss_count = index.len() as f64 * (1.0 - capacity as f64 / row_count as f64);
        let max_saved_bytes = capacity.min(estimated_miss_count as usize) * cache.count_row_bytes();
        let saves_time = max_saved_bytes >= MIN_LOOK_AHEAD_BYTES
            && row_count <= index.len() * MAX_LOOK_AHEAD_ROW_RATIO;
        // The kernels number the missed rows in 32 bits.
        let is_supported = (1..=MAX_CACHED_ROWS).contains(&index.len());
        (is_supported && (saves_time || self.look_ahead.is_some()))
            .then(|| cache.create_row_set(executor, index))
            .transpose()
    }

    /// `gather_into` for a batch that has a row set. The cache then keeps the rows of the `upcoming`
    /// batches, which are nearest first. The stream is not synchronized.
    pub fn gather_and_replace(
        &self,
        executor: &Executor,
        index: &IndexArray,
        upcoming: &[RowSet],
        output: &Tensor,
    ) -> Result {
        let cache = self.cache.as_ref().expect("only a table with a cache has row sets");
        let upcoming = &upcoming[..upcoming.len().min(self.get_look_ahead_depth())];
        let miss_count = cache.gather_and_replace(executor, index, upcoming, output)?;
        self.record_gather(index.len(), miss_count);
        Ok(())
    }

    /// Applies `rows` to `self[index]`, in the table and in the cache. `index` has been validated.
    pub(super) fn write_rows(
        &self,
        executor: &Executor,
        index: &IndexArray,
        rows: &Tensor,
        update: RowUpdate,
    ) -> Result {
        match &self.cache {
            Some(cache) => cache.write_through(executor, index, rows, update),
            None => write_rows(executor, &self.array, index, rows, update),
        }
    }
}
