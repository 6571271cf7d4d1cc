//! The `tensor` namespace: basic tensor operations, for hosts without an array library.

use super::device_selection::{create_transfer_executor, parse_device};
use crate::base::sync::Mutex;
use crate::base::{Device, Result, ensure};
use crate::execution::{Backend, Context, Executor};
use crate::memory::{
    Buffer, BufferAccess, BufferOwner, describe_mapped_file, is_read_only_file_mapping,
};
use crate::registry::{FunctionTable, PackedValue, Value, operation, options, value_map};
use crate::tensor::{DType, PinState, ShapeDisplay, Tensor, TensorView};
use crate::transfer;

options!(RecordStreamOptions { wait: bool = true });

pub fn register_functions(table: &FunctionTable) {
    operation!(table, "tensor._CAPI_To", "Returns the tensor in C order on \"cpu\", \"cuda\" or \"cuda:N\". It waits for the copy.",
        move_tensor(tensor: &Tensor, device: &str) -> "tensor");
    operation!(table, "tensor._CAPI_Align", "Returns the tensor if its address is aligned to 16 bytes, and otherwise a copy.",
        align_tensor(tensor: &Tensor) -> "tensor");
    operation!(table, "tensor._CAPI_Copy", "Returns a writable, C-ordered copy of the tensor, on its device.",
        copy_tensor(tensor: &Tensor) -> "tensor");
    operation!(table, "tensor._CAPI_Allocate", "Returns a C-ordered tensor with unspecified contents, on the context's device.",
        allocate_tensor(shape: Vec<i64>, dtype: &str) -> "tensor");
    operation!(table, "tensor._CAPI_Borrow",
        "Returns a view of the tensor that also keeps `owner` alive. Pinning the view pins all of `allocation`, which contains it.",
        borrow_tensor(tensor: &Tensor, allocation: &Tensor, owner: &PackedValue) -> "tensor");
    operation!(table, "tensor._CAPI_Describe", "Returns a tensor's shape, dtype, device and pinning state.",
        describe_tensor(tensor: &Tensor) -> "{shape, dtype, device, is_pinned}");
    operation!(table, "tensor._CAPI_IsReadOnlyMapping", "Returns whether the tensor lies in a file mapping that this process cannot write.",
        is_read_only_mapping(tensor: &Tensor) -> "bool");
    operation!(table, "tensor._CAPI_DescribeMapping", "Returns the file that a host tensor is mapped from, and whether it is shared memory or mapped for writing, or else none.",
        describe_mapping(tensor: &Tensor) -> "{path, is_shared} | none");
    operation!(table, "tensor._CAPI_RecordStream",
        "Marks a result as in use by the context's stream, so that its memory is not reused until the stream's queued work is complete. With `wait`, the stream also waits for the result.",
        record_stream(tensor: &Tensor, options: RecordStreamOptions) -> "none");
}

fn move_tensor(context: &Context, tensor: &Tensor, device: &str) -> Result<Tensor> {
    let device = parse_device(context, device, tensor.get_device())?;
    let executor = create_transfer_executor(context, "tensor", tensor.get_device(), device)?;
    let moved = transfer::move_to_device(&executor, tensor, device)?;
    executor.synchronize().map(|()| moved)
}

fn align_tensor(context: &Context, tensor: &Tensor) -> Result<Tensor> {
    if tensor.address.is_multiple_of(16) {
        return Ok(tensor.clone());
    }
    copy_tensor(context, tensor)
}

fn copy_tensor(context: &Context, tensor: &Tensor) -> Result<Tensor> {
    transfer::copy_dense(&Executor::for_device(context, tensor.get_device())?, tensor)
}

fn allocate_tensor(context: &Context, shape: Vec<i64>, dtype: &str) -> Result<Tensor> {
    let is_valid = shape.iter().all(|&size| size >= 0);
    ensure!(is_valid, ValueError, "shape is {}; no size may be negative", ShapeDisplay(&shape));
    Tensor::empty(&Executor::for_inputs(context, [])?, DType::from_name(dtype)?, &shape)
}

fn borrow_tensor(
    _: &Context,
    tensor: &Tensor,
    allocation: &Tensor,
    owner: &PackedValue,
) -> Result<Tensor> {
    let (tensor_range, allocation_range) =
        (tensor.get_address_range(), allocation.get_address_range());
    let is_contained = allocation.get_device() == tensor.get_device()
        && (tensor_range.is_empty()
            || allocation_range.start <= tensor_range.start
                && tensor_range.end <= allocation_range.end);
    ensure!(is_contained, ValueError, "allocation does not contain all of tensor");
    // The mutex only makes the value `Sync`. It is never locked.
    let owners = Box::new((tensor.clone(), allocation.clone(), Mutex::new(owner.to_owned()?)));
    let buffer =
        Buffer::with_extent(tensor.get_device(), allocation_range, BufferOwner::External(owners));
    Ok(TensorView { buffer, ..TensorView::clone(tensor) }.into())
}

fn describe_tensor(_: &Context, tensor: &Tensor) -> Result<Value> {
    value_map! {
        "shape": tensor.shape.to_vec(),
        "dtype": tensor.dtype.to_string(),
        "device": tensor.get_device().to_string(),
        "is_pinned": tensor.pin_state == PinState::Pinned,
    }
}

fn is_read_only_mapping(_: &Context, tensor: &Tensor) -> bool {
    is_read_only_file_mapping(&tensor.get_address_range())
}

fn describe_mapping(_: &Context, tensor: &Tensor) -> Result<Value> {
    let is_on_host = tensor.get_device() == Device::Cpu;
    match is_on_host.then(|| describe_mapped_file(&tensor.get_address_range())).flatten() {
        Some((path, is_shared)) => {
            value_map! { "path": path.to_string_lossy().into_owned(), "is_shared": is_shared }
        }
        None => Ok(Value::NONE),
    }
}

fn record_stream(context: &Context, tensor: &Tensor, options: RecordStreamOptions) -> Result {
    let executor = Executor::for_device(context, tensor.get_device())?;
    let Backend::Cuda(stream) = executor.get_backend() else { return Ok(()) };
    // A result that a framework has re-exported has a new `Buffer`, so find the original by
    // address.
    let buffer = Buffer::find_containing(tensor.address).unwrap_or_else(|| tensor.buffer.clone());
    if options.wait {
        return stream
            .retain_buffer(&tensor.buffer, BufferAccess::Read)
            .and_then(|()| stream.export_buffer(&buffer));
    }
    stream.record_stream(&buffer);
    Ok(())
}
