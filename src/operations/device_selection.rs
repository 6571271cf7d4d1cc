//! Resolves device names such as "cuda", for the operations that take one.

use crate::base::{Device, Result};
use crate::cuda::get_current_ordinal;
use crate::execution::{Context, Executor};

/// Returns the ordinal that "cuda" denotes: the GPU of the input, or else that of the context, or
/// else the thread's current one.
pub fn get_default_gpu(context: &Context, input_device: Device) -> Result<u32> {
    match (input_device, context.get_requested_device()?) {
        (Device::Cuda(ordinal), _) | (_, Device::Cuda(ordinal)) => Ok(ordinal),
        _ => get_current_ordinal(),
    }
}

/// Parses "cpu", "cuda" or "cuda:N".
pub fn parse_device(context: &Context, device_name: &str, input_device: Device) -> Result<Device> {
    Device::parse(device_name, || get_default_gpu(context, input_device))
}

/// Returns an executor that can copy the argument `input_name` from `input_device` to `device`.
pub fn create_transfer_executor(
    context: &Context,
    input_name: &str,
    input_device: Device,
    device: Device,
) -> Result<Executor> {
    Executor::for_inputs(context, [(input_name, input_device), ("device", device)])
}
