//! A set of IDs that is built once and queried many times, on the CPU or a GPU.

mod cpu;
mod cuda;
mod hash_set;
mod id_filter;
mod params;

pub use hash_set::IdHashSet;
pub use id_filter::Filter;
pub use params::{DeviceIdHashSet, Membership};
