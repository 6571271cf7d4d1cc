//! Pins host tensors in place, so that kernels can access them over PCIe.

use crate::base::{Device, Result, ensure};
use crate::cuda::Gpu;
use crate::execution::{Backend, Executor};
use crate::memory::pinning::PinnedRange;
use crate::memory::{Buffer, find_file_mappings};
use crate::tensor::{PinState, Tensor, TensorView};

/// Returns a view of `tensor` that owns `pinned_range`.
fn create_pinned_view(pinned_range: PinnedRange, tensor: &Tensor) -> Tensor {
    let buffer = Buffer::new(Device::Cpu, Box::new(pinned_range));
    TensorView { buffer, pin_state: PinState::Pinned, ..TensorView::clone(tensor) }.into()
}

/// Returns a view of `tensor` that keeps its memory pinned. If the driver refuses, the view has
/// `PinState::Failed`, and its rows reach a GPU through staging buffers.
///
/// The whole allocation is pinned if its extent is known, because the driver fails any copy that
/// crosses the end of a pinned range, including a framework's.
pub fn pin_memory(gpu: &'static Gpu, tensor: &Tensor) -> Result<Tensor> {
    let device = tensor.get_device();
    ensure!(
        device == Device::Cpu,
        ValueError,
        "only host memory can be pinned, and this is on {device}"
    );
    let tensor_range = tensor.get_address_range();
    let allocation_range = tensor.buffer.get_extent().unwrap_or(tensor_range.clone());
    match PinnedRange::register(gpu, allocation_range, &tensor.buffer) {
        Ok(pinned_range) => Ok(create_pinned_view(pinned_range, tensor)),
        Err(cause) => {
            // No driver pins a memory-mapped file, so that failure does not merit a warning.
            let is_file_mapping = !find_file_mappings(&tensor_range).is_empty();
            let level = if is_file_mapping { log::Level::Info } else { log::Level::Warn };
            let size_bytes = tensor_range.len();
            log::log!(
                level,
                "{size_bytes} bytes cannot be pinned in place, so they will be copied: {cause}"
            );
            Ok(TensorView { pin_state: PinState::Failed, ..TensorView::clone(tensor) }.into())
        }
    }
}

/// Returns a view through which the executor's kernels can access `tensor` without a copy, or
/// `None` if the executor runs on the CPU or `tensor` is in pageable memory.
pub fn get_gpu_accessible_view(executor: &Executor, tensor: &Tensor) -> Option<Tensor> {
    let Backend::Cuda(stream) = executor.get_backend() else { return None };
    if tensor.get_device() != Device::Cpu || tensor.pin_state == PinState::Pinned {
        return Some(tensor.clone());
    }
    PinnedRange::find_registered(stream.get_gpu(), tensor.get_address_range(), &tensor.buffer)
        .map(|pinned_range| create_pinned_view(pinned_range, tensor))
}
