//! Gathers and scatters the rows of feature tables, and caches them on a GPU.
//!
//! `gather` and `scatter` validate a user's arguments. `row_gather` and `row_scatter` take
//! validated arguments and select the back end.

mod feature_table;
mod gather;
mod gather_concatenated;
mod quantization;
mod row_cache;
mod row_gather;
mod row_scatter;
mod row_table;
mod scatter;
mod shape;
mod write_watch;

pub use feature_table::{CacheSettings, FeatureTable};
pub use gather::{gather, read_all_rows};
pub use gather_concatenated::gather_concatenated;
pub use quantization::{QuantizedFormat, QuantizedTable, quantize_table};
pub use row_cache::RowSet;
pub use row_gather::{is_long_pinned_read, take_ids, take_rows};
pub use row_scatter::{copy_if_aliased, for_each_row_owner};
pub use row_table::RowTable;
pub use scatter::{ScatterMode, scatter};
pub use shape::{validate_selected_shape, validate_writable};
pub use write_watch::{WriteWatch, notify_write};
