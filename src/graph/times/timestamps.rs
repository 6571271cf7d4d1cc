//! Converts a user's times to integer timestamps.

use crate::base::{Device, Result, ensure};
use crate::execution::Executor;
use crate::tensor::{GF_OPAQUE, IndexArray, IndexArrayMut, IndexType, NumericType, Tensor};
use crate::transfer;

/// Returns `times` as flattened integers. Floats must be whole numbers that cannot have been rounded,
/// and their result is on the host. `name` is the argument's name in error messages.
pub fn to_timestamps(executor: &Executor, name: &str, times: &Tensor) -> Result<IndexArray> {
    let Some(float_type) = NumericType::from_float_dtype(times.dtype) else {
        // NumPy's datetime64 arrives with an opaque dtype.
        ensure!(
            times.dtype.code != GF_OPAQUE,
            TypeError,
            "{name} must be integers; give dates as a count of one unit"
        );
        return transfer::to_index_array(executor, name, times);
    };
    let significand_bits = match float_type {
        NumericType::Float64 => 53,
        NumericType::Float32 => 24,
        NumericType::Float16 => 11,
        _ => 8,
    };
    let exact_time_bound = (1_u64 << significand_bits) as f64;
    let cpu_executor = &Executor::for_cpu();
    let host_times = transfer::move_to_device(executor, times, Device::Cpu)?;
    let floats = transfer::to_floats(cpu_executor, name, &host_times, NumericType::Float64)?;
    let mut timestamps = IndexArrayMut::new(cpu_executor, IndexType::Int64, times.len())?;
    let pairs = timestamps.as_typed_mut().iter_mut().zip(floats.as_elements::<f64>());
    for (index, (timestamp, &time)) in pairs.enumerate() {
        *timestamp = time as i64;
        // The cast saturates, and `i64::MAX` converts back to 2^63, which is out of range.
        ensure!(
            *timestamp as f64 == time && *timestamp != i64::MAX,
            ValueError,
            "{name}[{index}] is {time}; times must be whole numbers, so use a finer unit"
        );
        ensure!(
            time.abs() < exact_time_bound,
            ValueError,
            "{name}[{index}] is {time}, which {} may have rounded; keep times as integers",
            times.dtype
        );
    }
    Ok(timestamps.freeze())
}
