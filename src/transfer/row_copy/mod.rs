//! Copies rows, as bytes, between a strided table and a dense array.
//!
//! These are the inner loops and kernel launches that dense copies, gathers and scatters share.

pub mod cpu;
pub mod cuda;
mod paging;
mod paging_history;
mod params;
pub mod row_owners;
pub mod short_rows;
#[cfg(target_arch = "x86_64")]
mod streaming;

pub use paging::{may_have_uncached_rows, request_uncached_rows, schedule_row_reads};
pub use params::{CopyDirection, DeviceRowLayout, RowMapping};
