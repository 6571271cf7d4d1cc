//! Cumulative wall-clock time of each stage of a loader.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const STAGE_COUNT: usize = 4;

#[derive(Clone, Copy)]
pub enum LoaderStage {
    /// Selecting a batch's items, and sampling their negatives.
    SeedSelection,
    Sampling,
    /// Gathering features and labels, and building edge lists.
    Gathering,
    /// The consumer's time in `Epoch::take_batch`.
    Waiting,
}

/// Counters that the workers and the consumer update concurrently.
#[derive(Default)]
pub struct StageTimings {
    nanoseconds: [AtomicU64; STAGE_COUNT],
    batch_count: AtomicU64,
}

/// A snapshot of `StageTimings`.
pub struct TimingTotals {
    /// Indexed by `LoaderStage`.
    pub durations: [Duration; STAGE_COUNT],
    pub batch_count: usize,
}

impl StageTimings {
    /// Runs `body`, and adds its duration to `stage`.
    pub fn measure_stage<T>(&self, stage: LoaderStage, body: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = body();
        self.nanoseconds[stage as usize].fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        result
    }

    pub fn increment_batch_count(&self) {
        self.batch_count.fetch_add(1, Relaxed);
    }

    pub fn get_totals(&self) -> TimingTotals {
        self.read_counters(|counter| counter.load(Relaxed))
    }

    /// Returns the totals, and resets them to zero.
    pub fn take_totals(&self) -> TimingTotals {
        self.read_counters(|counter| counter.swap(0, Relaxed))
    }

    fn read_counters(&self, read: impl Fn(&AtomicU64) -> u64) -> TimingTotals {
        TimingTotals {
            durations: self.nanoseconds.each_ref().map(&read).map(Duration::from_nanos),
            batch_count: read(&self.batch_count) as usize,
        }
    }
}
