//! The parameters of the row copy kernels.

use crate::base::{MutAddress, Result, ensure};
use crate::execution::StreamScope;
use crate::tensor::{DeviceIndexArray, IndexArray, Tensor};
use crate::transfer::row_layout::RowLayout;
use std::ffi::c_char;

/// The largest number of strided axes within a row that a kernel supports.
pub const MAX_AXES: usize = 16;
/// The widest load or store that a kernel thread issues.
pub(super) const MAX_UNIT_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum CopyDirection {
    /// From the table to the dense array.
    Gather,
    /// From the dense array to the table.
    Scatter,
}

/// A `RowLayout` for kernels, which copy a row in units of `unit_bytes`.
///
/// A strided table. A unit is the widest access that the alignment of every address allows.
#[repr(C)]
pub struct DeviceRowLayout {
    address: MutAddress<c_char>,
    row_count: usize,
    /// In bytes.
    row_stride: isize,
    pub(super) unit_bytes: usize,
    pub(super) units_per_row: usize,
    /// The number of entries of `extents` and `strides` in use.
    pub(super) axis_count: usize,
    /// The units in each contiguous range of a row.
    contiguous_units: usize,
    /// The strided axes within a row, innermost first.
    extents: [usize; MAX_AXES],
    /// In bytes.
    strides: [isize; MAX_AXES],
}

impl DeviceRowLayout {
    /// Uses the widest unit to which every address in `table` and `dense` is aligned.
    pub fn new(table: &RowLayout, dense: &Tensor) -> Result<Self> {
        let stride_bits =
            table.strided_axes.iter().fold(table.row_stride, |bits, axis| bits | axis.stride);
        let address_bits =
            table.address | dense.address | table.contiguous_bytes | stride_bits as usize;
        Self::with_unit_bytes(table, 1 << (address_bits | MAX_UNIT_BYTES).trailing_zeros())
    }

    /// `unit_bytes` must divide every address and stride of `table`.
    pub fn with_unit_bytes(table: &RowLayout, unit_bytes: usize) -> Result<Self> {
        let axis_count = table.strided_axes.len();
        ensure!(
            axis_count <= MAX_AXES,
            ValueError,
            "a row has {axis_count} strided axes; a GPU takes {MAX_AXES}"
        );
        let (mut extents, mut strides) = ([0; MAX_AXES], [0; MAX_AXES]);
        for (index, axis) in table.strided_axes.iter().enumerate() {
            extents[index] = axis.extent;
            strides[index] = axis.stride;
        }
        Ok(Self {
            address: table.address,
            row_count: table.row_count,
            row_stride: table.row_stride,
            unit_bytes,
            units_per_row: table.row_bytes / unit_bytes,
            axis_count,
            contiguous_units: table.contiguous_bytes / unit_bytes,
            extents,
            strides,
        })
    }
}

/// Pairs table row `table_rows[i]` with dense row `dense_rows[i]`, for each `i` below `count`.
///
/// An absent array is the identity. Kernels skip a table row that is out of range, but do not check
/// `dense_rows`, which therefore never comes from the user.
#[repr(C)]
pub struct RowMapping {
    table_rows: DeviceIndexArray,
    dense_rows: DeviceIndexArray,
    pub count: usize,
}

impl RowMapping {
    /// Each array that is present has `count` elements. `stream` retains them.
    pub fn new(
        stream: &StreamScope,
        table_rows: Option<&IndexArray>,
        dense_rows: Option<&IndexArray>,
        count: usize,
    ) -> Result<Self> {
        Ok(Self {
            table_rows: IndexArray::to_optional_kernel_input(table_rows, stream)?,
            dense_rows: IndexArray::to_optional_kernel_input(dense_rows, stream)?,
            count,
        })
    }
}

/// The extra parameters of the kernels that access a pinned table in whole cache lines.
#[repr(C)]
pub struct CacheLineLayout {
    /// The 16-byte vectors in all the cache lines that one row can overlap.
    pub vectors_per_row: usize,
    /// Every read must stay within `table_begin..table_end`.
    pub table_begin: MutAddress<c_char>,
    pub table_end: MutAddress<c_char>,
}
