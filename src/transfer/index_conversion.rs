//! Validates the shapes of ID arguments, and converts any integer tensor to an `IndexArray`.
//!
//! In each function, `name` is the argument's name in error messages.

use super::copy::{copy_dense, move_ids_to_device, move_to_device};
use crate::base::{Device, Result, ensure, fail};
use crate::execution::Executor;
use crate::primitives::{self, ConcatSegment};
use crate::tensor::{
    DType, GF_SIGNED, GF_UNSIGNED, IndexArray, IndexArrayMut, IndexType, ShapeDisplay, Tensor,
};
use std::fmt::Display;
use std::slice;

/// Returns the integers of `tensor`, flattened in C order, on the same device. int32 and int64 keep
/// their dtype; every other integer dtype becomes int64.
pub fn to_index_array(executor: &Executor, name: &str, tensor: &Tensor) -> Result<IndexArray> {
    if let Some(ids) = IndexArray::from_tensor(tensor) {
        return Ok(ids);
    }
    if IndexType::from_dtype(tensor.dtype).is_some() {
        let dense = copy_dense(executor, tensor)?;
        return Ok(IndexArray::from_tensor(&dense).expect("a copy is dense and aligned"));
    }
    let ids = cast_to_int64(executor, name, tensor)?;
    move_ids_to_device(executor, &ids, tensor.get_device())
}

/// `to_index_array` for an argument that must be 1-D.
pub fn to_1d_index_array(executor: &Executor, name: &str, tensor: &Tensor) -> Result<IndexArray> {
    validate_1d(name, tensor)?;
    to_index_array(executor, name, tensor)
}

fn validate_1d(name: impl Display, tensor: &Tensor) -> Result {
    let shape = ShapeDisplay(&tensor.shape);
    ensure!(tensor.shape.len() == 1, ValueError, "{name} has shape {shape}; it must be 1-D");
    Ok(())
}

/// Accepts the shapes `(count,)` and `(count, 1)`.
pub fn validate_column(name: &str, tensor: &Tensor) -> Result {
    let is_column = tensor.shape.first() == Some(&(tensor.len() as i64));
    if is_column { Ok(()) } else { validate_1d(name, tensor) }
}

/// Checks that `endpoints`, the sources and destinations of some edges, are 1-D and equally long.
pub fn validate_endpoints(name: &str, endpoints: [&Tensor; 2]) -> Result {
    for (index, ids) in endpoints.iter().enumerate() {
        validate_1d(format_args!("{name}[{index}]"), ids)?;
    }
    let [source_count, destination_count] = endpoints.map(|ids| ids.len());
    ensure!(
        source_count == destination_count,
        ValueError,
        "{name} has {source_count} sources but {destination_count} destinations"
    );
    Ok(())
}

/// Converts an integer dtype other than int32 and int64. The result is on the host.
fn cast_to_int64(executor: &Executor, name: &str, tensor: &Tensor) -> Result<IndexArray> {
    let input = move_to_device(executor, tensor, Device::Cpu)?;
    let mut output = IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, input.len())?;
    // NumPy and torch convert an empty list to a float array, so an empty array may have any dtype.
    if input.len() == 0 {
        return Ok(output.freeze());
    }
    // SAFETY: `input` is a dense host tensor of this size. Reading bytes needs no alignment.
    let bytes =
        unsafe { slice::from_raw_parts(input.address as *const u8, input.get_size_bytes()) };
    let ids = output.as_typed_mut();
    match input.dtype {
        DType { code: GF_SIGNED, bits: 8, lanes: 1 } => {
            decode_integers(name, bytes, i8::from_ne_bytes, ids)
        }
        DType { code: GF_SIGNED, bits: 16, lanes: 1 } => {
            decode_integers(name, bytes, i16::from_ne_bytes, ids)
        }
        DType { code: GF_UNSIGNED, bits: 8, lanes: 1 } => {
            decode_integers(name, bytes, u8::from_ne_bytes, ids)
        }
        DType { code: GF_UNSIGNED, bits: 16, lanes: 1 } => {
            decode_integers(name, bytes, u16::from_ne_bytes, ids)
        }
        DType { code: GF_UNSIGNED, bits: 32, lanes: 1 } => {
            decode_integers(name, bytes, u32::from_ne_bytes, ids)
        }
        DType { code: GF_UNSIGNED, bits: 64, lanes: 1 } => {
            decode_integers(name, bytes, u64::from_ne_bytes, ids)
        }
        dtype => fail!(TypeError, "{name} has dtype {dtype}; IDs must be integers"),
    }?;
    Ok(output.freeze())
}

/// Fills `ids` by applying `decode` to each `SIZE` bytes. Fails on a value above `i64::MAX`.
fn decode_integers<T: Into<i128>, const SIZE: usize>(
    name: &str,
    bytes: &[u8],
    decode: impl Fn([u8; SIZE]) -> T,
    ids: &mut [i64],
) -> Result {
    for (position, (&encoded, id)) in bytes.as_chunks().0.iter().zip(ids).enumerate() {
        let value: i128 = decode(encoded).into();
        ensure!(value <= i64::MAX.into(), ValueError, "{name}[{position}] is {value}, past int64");
        *id = value as i64;
    }
    Ok(())
}

/// Returns the host array `ids` as `index_type`, which must hold its values.
pub fn convert_host_ids(ids: &IndexArray, index_type: IndexType) -> Result<IndexArray> {
    if ids.get_index_type() == index_type {
        return Ok(ids.clone());
    }
    let segments = [ConcatSegment::from_ids(ids.clone(), 0)];
    primitives::concatenate(&Executor::for_cpu(), &segments, None, index_type)
}
