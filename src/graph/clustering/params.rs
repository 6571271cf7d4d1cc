//! The constants of label propagation, which both back ends use.

/// The number of sources over which a node's initial label is a MinHash.
pub const MIN_HASH_SOURCE_COUNT: usize = 256;
/// The number of sources whose labels a node reads in one round.
pub const VOTES_PER_NODE: usize = 8;
/// A label is a node ID times this odd number, which orders nodes independently of their IDs. The
/// low bits of a label determine as many low bits of the ID.
pub const LABEL_MULTIPLIER: u32 = 0x9E37_79B1;
/// A graph has no clusters if fewer than one in this many nodes have two sources with equal labels.
pub const MAX_NODES_PER_AGREEMENT: usize = 10;
