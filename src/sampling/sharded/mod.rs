//! Sampling from a sharded graph. The owner of a row samples it with the requester's random key,
//! so a sample has the same bytes at any number of ranks.

mod hop;
mod hop_request;
mod merge;
mod server;

pub use hop::sample_remote_hop;
pub use server::connect_shard;
