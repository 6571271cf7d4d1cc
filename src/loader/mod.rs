//! Data loaders, which sample an epoch's mini-batches on background threads and CUDA streams.
//!
//! A loader iterates over *items*: seed nodes, or the links of a link-prediction task.

mod batch_loader;
mod batch_sampler;
mod batch_source;
mod calibration;
pub mod coo;
mod cpu_workers;
mod epoch;
mod link_policy;
mod link_sample;
mod link_set;
mod overlapping_relations;
mod padding;
mod pair_search;
mod prefetch;
mod retained_handles;
mod sampling_config;
mod seed_set;
mod sharded_epoch;
mod tables;
mod timings;

pub use batch_loader::{LoadedBatch, Loader};
pub use batch_sampler::BatchSampler;
pub use batch_source::{
    BatchSource, BatchSourceArguments, make_internal_context, validate_input_device,
};
pub use calibration::estimate_capacities;
pub use epoch::{Epoch, EpochPosition};
pub use link_policy::LinkArguments;
pub use padding::{ArrayId, PaddedBatch, PaddedHop, pad_ids};
pub use prefetch::PollResult;
pub use retained_handles::RetainedHandles;
pub use sampling_config::SamplingConfig;
pub use seed_set::{LinkLocalIds, SeedOptions, SeedSet};
pub use sharded_epoch::validate_sharded_loader;
pub use tables::{TableArguments, TableIndicesByName};
