//! The size limits of a sample.

use crate::base::{Result, ensure};

/// The maximum number of edges in a hop, and of seeds or nodes in a batch, so that local IDs fit in
/// int32.
pub const MAX_ITEM_COUNT: usize = i32::MAX as usize;
pub const MAX_HOP_COUNT: usize = 1000;

/// Returns a `MemoryError` that names `item_noun` if `count` exceeds `MAX_ITEM_COUNT`.
pub fn check_item_count(item_noun: &str, count: usize) -> Result {
    ensure!(
        count <= MAX_ITEM_COUNT,
        MemoryError,
        "the sample would have {count} {item_noun}; the limit is {MAX_ITEM_COUNT}"
    );
    Ok(())
}
