//! The kernel parameter for an array of floats of any precision.

use crate::base::{MutAddress, Result};
use crate::execution::StreamScope;
use crate::tensor::{NumericType, Tensor};
use std::ffi::c_void;

/// A float array whose element type a kernel dispatches on at run time.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceFloatArray {
    pub address: MutAddress<c_void>,
    pub dtype: NumericType,
}

impl DeviceFloatArray {
    /// Retains `floats` on `stream` as a kernel's input.
    pub fn for_reading(floats: &Tensor, stream: &StreamScope) -> Result<Self> {
        Ok(Self { address: floats.retain_for_read(stream)?, dtype: floats.get_float_type() })
    }

    /// Retains `floats` on `stream` as a kernel's output.
    pub fn for_writing(floats: &Tensor, stream: &StreamScope) -> Result<Self> {
        Ok(Self { address: floats.retain_for_write(stream)?, dtype: floats.get_float_type() })
    }
}
