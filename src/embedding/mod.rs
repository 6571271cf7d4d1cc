//! Sparse optimizer updates of embedding tables.
//!
//! An update sums the gradients of each distinct row in a fixed order, and then reads and writes
//! that row of the table and of the optimizer's state once. Every device gives the same bits.

mod cpu;
mod cuda;
mod hybrid;
mod optimizer;
mod params;
mod update;

pub use optimizer::{AdagradSettings, AdamSettings, SgdSettings};
pub use update::update_rows;
