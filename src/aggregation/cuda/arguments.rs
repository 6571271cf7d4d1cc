//! The kernel arguments for a padded sparse matrix and for a dense matrix.

use crate::aggregation::params::DenseMatrix;
use crate::base::Result;
use crate::cuda::{BLOCK_SIZE, WARP_SIZE};
use crate::execution::StreamScope;
use crate::graph::Csc;
use crate::tensor::{DeviceIndexArray, IndexArray, Tensor};
use crate::transfer::DeviceFloatArray;

pub const WARPS_PER_BLOCK: usize = BLOCK_SIZE / WARP_SIZE;
/// The consecutive features that a thread accesses at once.
pub const QUAD_LENGTH: usize = 4;

/// The entries of `indices` past `indptr[row_count]` are padding. Neither array needs to be valid:
/// every accessor clamps what it reads.
#[repr(C)]
pub struct DevicePaddedCsc {
    indptr: DeviceIndexArray,
    indices: DeviceIndexArray,
    row_count: usize,
    /// The length of `indices`.
    edge_capacity: usize,
    column_count: usize,
}

impl DevicePaddedCsc {
    pub fn new(stream: &StreamScope, csc: &Csc, column_count: usize) -> Result<Self> {
        Ok(Self {
            indptr: csc.indptr.to_kernel_input(stream)?,
            indices: csc.indices.to_kernel_input(stream)?,
            row_count: csc.count_nodes(),
            edge_capacity: csc.count_edges(),
            column_count,
        })
    }
}

#[repr(C)]
pub struct DeviceFeatureRows {
    values: DeviceFloatArray,
    /// In bytes.
    row_stride: isize,
    row_count: usize,
    /// The row for each source; absent for the identity.
    row_map: DeviceIndexArray,
    /// Whether every quad is complete, and aligned to its size.
    pub is_vectorized: u64,
}

impl DeviceFeatureRows {
    /// The kernel accesses each row in segments of `segment_width` features.
    pub fn for_reading(
        stream: &StreamScope,
        dense: &DenseMatrix,
        segment_width: usize,
    ) -> Result<Self> {
        let (layout, element_bytes) = (&dense.layout, dense.array.dtype.get_size_bytes());
        let offsets = layout.address | layout.row_stride as usize | layout.row_bytes;
        Ok(Self {
            values: DeviceFloatArray::for_reading(&dense.array, stream)?,
            row_stride: layout.row_stride,
            row_count: layout.row_count,
            row_map: IndexArray::to_optional_kernel_input(dense.row_map.as_ref(), stream)?,
            is_vectorized: ((offsets / element_bytes) | segment_width)
                .is_multiple_of(QUAD_LENGTH)
                .into(),
        })
    }

    pub fn for_writing(
        stream: &StreamScope,
        output: &Tensor,
        segment_width: usize,
    ) -> Result<Self> {
        output.retain_for_write(stream)?;
        Self::for_reading(stream, &DenseMatrix::new(output.clone(), None), segment_width)
    }
}
