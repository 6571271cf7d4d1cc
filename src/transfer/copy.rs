//! Copies whole tensors: into dense layout, and between the host and a GPU.

use super::pinning::get_gpu_accessible_view;
use super::row_copy::{cpu, cuda};
use super::staging;
use crate::base::{Device, Result};
use crate::execution::{Backend, Executor};
use crate::primitives;
use crate::tensor::{IndexArray, Tensor};

/// Returns a dense copy of `tensor` on the same device.
pub fn copy_dense(executor: &Executor, tensor: &Tensor) -> Result<Tensor> {
    match executor.get_backend() {
        Backend::Cuda(stream) if tensor.get_device() != Device::Cpu => {
            let output = Tensor::empty(executor, tensor.dtype, &tensor.shape)?;
            cuda::copy_all_rows(stream, tensor, None, &output)?;
            Ok(output)
        }
        _ => {
            let output = Tensor::empty(&executor.for_cpu_step(), tensor.dtype, &tensor.shape)?;
            if tensor.is_dense() {
                cpu::copy_bytes(tensor, &output);
            } else {
                cpu::gather_rows(tensor, None, &output);
            }
            Ok(output)
        }
    }
}

/// Returns `tensor`, or a copy of it if it is a view that keeps a much larger allocation alive.
pub fn shrink_to_fit(executor: &Executor, tensor: &Tensor) -> Result<Tensor> {
    let allocated_bytes = tensor.buffer.get_extent().map_or(0, |extent| extent.len());
    if primitives::is_wasteful_view(tensor.get_size_bytes(), allocated_bytes) {
        copy_dense(executor, tensor)
    } else {
        Ok(tensor.clone())
    }
}

/// `shrink_to_fit` for an `IndexArray`.
pub fn shrink_ids_to_fit(executor: &Executor, ids: &IndexArray) -> Result<IndexArray> {
    let tensor = shrink_to_fit(executor, ids)?;
    Ok(IndexArray::from_tensor(&tensor).expect("a copy is dense and aligned"))
}

/// Returns `tensor` in dense layout on `device`, copying it only if necessary.
///
/// If `tensor` or `device` is on a GPU, `executor` must run on that GPU. A copy to the host is
/// complete on return; a copy to the GPU is only enqueued.
pub fn move_to_device(executor: &Executor, tensor: &Tensor, device: Device) -> Result<Tensor> {
    let input = if tensor.is_dense() { tensor.clone() } else { copy_dense(executor, tensor)? };
    let stream = match executor.get_backend() {
        Backend::Cuda(stream) if input.get_device() != device => stream,
        _ => return Ok(input),
    };
    let (is_download, size_bytes) = (device == Device::Cpu, input.get_size_bytes());
    let output_executor = if is_download { &executor.to_cpu() } else { executor };
    let output = Tensor::empty(output_executor, input.dtype, &input.shape)?;
    let host_tensor = if is_download { &output } else { &input };
    if staging::should_stage_copy(size_bytes)
        && get_gpu_accessible_view(executor, host_tensor).is_none()
    {
        staging::copy_through_staging(executor, &input, &output)?;
    } else if is_download {
        let input_address = input.retain_for_read(stream)?;
        // SAFETY: both tensors are dense and of this size, and outlive the synchronization below.
        unsafe { stream.copy_bytes(output.address, input_address, size_bytes) }?;
        stream.synchronize()?;
    } else {
        // SAFETY: both tensors are dense and of this size, and `input.buffer` owns the source.
        unsafe { stream.upload_bytes(output.address, input.address, size_bytes, &input.buffer) }?;
    }
    Ok(output)
}

/// `move_to_device` for an `IndexArray`.
pub fn move_ids_to_device(
    executor: &Executor,
    ids: &IndexArray,
    device: Device,
) -> Result<IndexArray> {
    if ids.get_device() == device {
        return Ok(ids.clone());
    }
    let tensor = move_to_device(executor, ids, device)?;
    Ok(IndexArray::from_tensor(&tensor).expect("a new allocation is aligned"))
}
