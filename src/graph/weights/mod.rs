//! Validates edge weights, and quantizes them to the integer prefix sums that samplers search.

mod cpu;
mod cuda;
mod params;
mod quantize;

pub use quantize::{quantize_weights, validate_and_convert_weights};
