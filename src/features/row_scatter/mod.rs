//! Overwrites or adds to table rows without validating the index.

mod cpu;
mod cuda;
mod dispatch;
mod params;

pub use cpu::for_each_row_owner;
pub use cuda::PreparedScatter;
pub use dispatch::{copy_if_aliased, write_rows};
pub use params::RowUpdate;
