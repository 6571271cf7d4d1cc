//! A GPU cache of rows of a host table. It holds a fixed set of rows, except that a loader can
//! replace them by those that its next batches need.

mod cache;
mod cuda;
mod directory;
mod look_ahead;
mod params;
mod reload_policy;

pub use cache::RowCache;
pub use look_ahead::RowSet;
pub use params::MAX_LOOK_AHEAD_DEPTH;
