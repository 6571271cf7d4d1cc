//! Writes padded segments on the CPU.

use super::params::{Fill, SegmentCopy};
use bytemuck::Pod;

/// `convert` truncates a value to the element type.
///
/// # Safety
/// See `write_segments`.
unsafe fn write_segment<T: Pod>(
    SegmentCopy { segment, output }: &SegmentCopy,
    convert: fn(i64) -> T,
) {
    // SAFETY: the caller guarantees exclusive access.
    let (values, padding) =
        unsafe { output.as_elements_mut::<T>() }.split_at_mut(segment.input_count);
    match &segment.input {
        Some(input) => values.copy_from_slice(input.as_elements()),
        None => values.fill(convert(1)),
    }
    padding.fill(match segment.fill {
        Fill::LastElement => values[values.len() - 1],
        Fill::Constant(value) => convert(value),
    });
}

/// # Safety
/// The outputs must be writable and disjoint, and nothing else may access them during the call.
pub unsafe fn write_segments(copies: &[SegmentCopy]) {
    for copy in copies {
        // SAFETY: the caller's guarantee covers each output.
        unsafe {
            match copy.output.dtype.get_size_bytes() {
                1 => write_segment(copy, |value| value as i8),
                2 => write_segment(copy, |value| value as i16),
                4 => write_segment(copy, |value| value as i32),
                _ => write_segment(copy, |value| value),
            }
        }
    }
}
