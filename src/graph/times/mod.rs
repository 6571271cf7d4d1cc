//! Converts a graph's times to integers, and sorts its edges by time.

mod argsort;
mod cpu;
mod cuda;
mod timestamps;

pub use argsort::argsort_by_time;
pub use timestamps::to_timestamps;
