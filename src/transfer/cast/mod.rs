//! Converts tensors of floats, integers or booleans to a floating-point dtype.

mod convert;
mod cpu;
mod cuda;
mod params;

pub use convert::{cast_floats_into, to_floats};
pub use params::DeviceFloatArray;
