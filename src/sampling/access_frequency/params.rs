//! The format of a node's sort key, which both back ends use.
//!
//! A key is an int32 that is lower for a node that is accessed more often. It is `MAX_KEY`, minus
//! the node's clamped out-degree, minus `BATCH_ACCESS_WEIGHT` for each probe batch that has the node.

/// The number of batches that are sampled to estimate access frequencies.
pub const PROBE_BATCH_COUNT: usize = 32;
/// An out-degree is clamped to one less, so that it only breaks ties.
pub const BATCH_ACCESS_WEIGHT: usize = 1 << 24;
pub const MAX_KEY: usize = (PROBE_BATCH_COUNT + 1) * BATCH_ACCESS_WEIGHT - 1;
