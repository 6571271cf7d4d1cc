//! Lays out padded arrays in one allocation, and writes them in one pass.

use super::params::{Fill, Segment, SegmentCopy};
use super::{cpu, cuda};
use crate::base::Result;
use crate::execution::{Backend, Executor};
use crate::tensor::{DType, Dims, GF_BOOLEAN, GF_UNSIGNED, RawTensorParts, Tensor};
use std::ops::Index;

/// The alignment of each array's offset. XLA copies an array that is less aligned.
const ARRAY_ALIGNMENT: usize = 256;

/// Identifies an array of a `BufferBuilder`, and of the `PaddedBuffer` that it builds.
#[derive(Clone, Copy)]
pub struct ArrayId(usize);

struct ArrayLayout {
    byte_offset: usize,
    dtype: DType,
    shape: Dims,
    segments: Vec<Segment>,
}

#[derive(Default)]
pub struct BufferBuilder {
    arrays: Vec<ArrayLayout>,
    size_bytes: usize,
}

pub struct PaddedBuffer {
    /// The whole allocation, as uint8. The bytes between the arrays are unspecified.
    pub bytes: Tensor,
    arrays: Vec<Tensor>,
}

impl Index<ArrayId> for PaddedBuffer {
    type Output = Tensor;

    fn index(&self, id: ArrayId) -> &Tensor {
        &self.arrays[id.0]
    }
}

impl BufferBuilder {
    /// Adds an array whose elements, in C order, are the concatenation of `segments`.
    pub fn add_segments(&mut self, dtype: DType, shape: &[i64], segments: Vec<Segment>) -> ArrayId {
        let element_count: usize = segments.iter().map(|segment| segment.capacity).sum();
        assert!(shape.iter().product::<i64>() as usize == element_count);
        assert!(
            segments.iter().flat_map(|segment| &segment.input).all(|input| input.dtype == dtype)
        );
        let byte_offset = self.size_bytes.next_multiple_of(ARRAY_ALIGNMENT);
        self.size_bytes = byte_offset + element_count * dtype.get_size_bytes();
        self.arrays.push(ArrayLayout { byte_offset, dtype, shape: shape.into(), segments });
        ArrayId(self.arrays.len() - 1)
    }

    /// Adds `input` with its first axis padded to `row_count`.
    pub fn add_rows(&mut self, input: &Tensor, row_count: usize, fill: Fill) -> ArrayId {
        let mut shape = input.shape.clone();
        shape[0] = row_count as i64;
        let capacity = shape.iter().product::<i64>() as usize;
        self.add_segments(input.dtype, &shape, vec![Segment::new(input, capacity, fill)])
    }

    /// Adds a boolean array that is true at the first `true_count` of `capacity` elements.
    pub fn add_mask(&mut self, true_count: usize, capacity: usize) -> ArrayId {
        let segments = vec![Segment::from_mask(true_count, capacity)];
        self.add_segments(DType::scalar(GF_BOOLEAN, 8), &[capacity as i64], segments)
    }

    /// Allocates the buffer on the executor's device, and writes every array.
    pub fn build_buffer(self, executor: &Executor) -> Result<PaddedBuffer> {
        let size_bytes = self.size_bytes.next_multiple_of(ARRAY_ALIGNMENT) as i64;
        let bytes = Tensor::empty(executor, DType::scalar(GF_UNSIGNED, 8), &[size_bytes])?;
        let (mut arrays, mut copies) = (Vec::new(), Vec::new());
        for ArrayLayout { byte_offset, dtype, shape, segments } in self.arrays {
            let address = bytes.address + byte_offset;
            let parts =
                RawTensorParts { address, dtype, shape: &shape, strides: None, is_writable: true };
            // SAFETY: `add_segments` has reserved this range of `bytes`.
            let array = unsafe { Tensor::from_raw_parts(bytes.buffer.clone(), parts) }?;
            let (elements, mut start) = (array.reshape(&[array.len() as i64]), 0);
            for segment in segments {
                let output = elements.slice_rows(start..start + segment.capacity);
                start += segment.capacity;
                copies.push(SegmentCopy { segment, output });
            }
            arrays.push(array);
        }
        match executor.get_backend() {
            // SAFETY: the outputs are disjoint ranges of an allocation that is not shared yet.
            Backend::Cpu => unsafe { cpu::write_segments(&copies) },
            Backend::Cuda(stream) => cuda::write_segments(stream, &copies)?,
        }
        Ok(PaddedBuffer { bytes, arrays })
    }
}
