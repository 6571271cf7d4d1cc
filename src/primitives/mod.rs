//! Generic algorithms on index arrays: validation, reduction, scan, search, sort and concatenation.
//!
//! Each operation's file dispatches to `cpu.rs` or `cuda.rs`.

mod bits;
mod concatenate;
mod cpu;
mod cuda;
mod edge_blocks;
mod params;
mod partition_points;
mod prefix_sum;
mod probe;
mod reduce;
mod search;
mod sort;
mod validate;

pub use bits::{BITS_PER_GROUP, get_significant_bits, iter_set_bits, list_set_bits};
pub use concatenate::{
    BoundedIds, ConcatBatch, concatenate, concatenate_groups, concatenate_validated,
    create_sequence, is_wasteful_view,
};
pub use edge_blocks::{EdgeBlock, EdgeBlocks};
pub use params::{ConcatSegment, SearchQueries};
pub use partition_points::{SEARCH_BATCH_SIZE, find_partition_points};
pub use prefix_sum::compute_prefix_sum;
pub use probe::ProbeSequence;
pub use reduce::{
    are_equal, count_occurrences, find_max, find_max_difference, is_permutation, read_value,
};
pub use search::{expand_offsets, search_sorted};
pub use sort::sort_keys;
pub use validate::IdBound;
