//! Gathers rows without validating the index, by the fastest method for the table's memory.

mod cuda;
mod dispatch;
mod hybrid;
mod params;
mod plan;

pub use dispatch::{gather_into, gather_selection_into, is_long_pinned_read, take_ids, take_rows};
pub use params::{AccessPattern, RowSelection};
