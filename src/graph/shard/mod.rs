//! Graphs whose rows are divided among ranks.
//!
//! Each rank has a `LocalShard` with the rows that it owns. Operations take a `Graph` whose arrays
//! are empty, and whose `shard` reaches the rows of all ranks.

mod agreement;
mod build;
mod edge_part;
mod requests;

pub use agreement::{compute_array_fingerprint, compute_fingerprint, ensure_equal_on_all_ranks};
pub use edge_part::{EdgePart, IdTypes};
pub use requests::{OwnerRequest, OwnerResponses, RequestKind};
