//! Communication among the ranks that share a graph, and the assignment of nodes to them.
//!
//! The host supplies the all-to-all. Nothing here opens a connection.

mod channel;
mod message;
mod partition;
mod routing;
mod row_requests;

pub use channel::{AllToAll, Channel, RankPosition, validate_rank};
pub use message::{Message, pack_integers};
pub use partition::NodePartition;
pub use routing::Routing;
pub use row_requests::{GroupedRows, group_rows_by_shard};
