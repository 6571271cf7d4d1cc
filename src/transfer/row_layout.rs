//! Describes a strided tensor as a table of rows, each made of contiguous byte ranges.

use crate::tensor::Tensor;
use smallvec::SmallVec;

/// The size of a GPU cache line, which is also the largest read request that a GPU sends over PCIe.
pub const GPU_CACHE_LINE_BYTES: usize = 128;
/// The bytes that one task of the thread pool copies.
pub const BYTES_PER_TASK: usize = 128 << 10;
const MAX_ROWS_PER_TASK: usize = 8192;

/// An axis within a row whose elements are not adjacent in memory.
#[derive(Clone, Copy)]
pub struct StridedAxis {
    pub extent: usize,
    /// In bytes.
    pub stride: isize,
}

/// The addresses of a tensor's rows, which are its slices along the first axis.
pub struct RowLayout {
    /// The address of row 0.
    pub address: usize,
    pub row_count: usize,
    /// In bytes. It is 0 if there is at most one row.
    pub row_stride: isize,
    /// The size of a row when it is stored densely.
    pub row_bytes: usize,
    /// The size of each contiguous range of a row. It equals `row_bytes` without `strided_axes`.
    pub contiguous_bytes: usize,
    /// The axes that step between a row's contiguous ranges, innermost first. Usually empty.
    pub strided_axes: SmallVec<[StridedAxis; 2]>,
}

impl RowLayout {
    /// Merges adjacent axes wherever their strides allow. A scalar counts as one row.
    pub fn from_tensor(table: &Tensor) -> Self {
        let mut axes = table.shape.iter().zip(&table.strides).map(|(&extent, &stride)| {
            StridedAxis { extent: extent as usize, stride: stride as isize }
        });
        let row_axis = axes.next().unwrap_or(StridedAxis { extent: 1, stride: 0 });
        let mut contiguous_bytes = table.dtype.get_size_bytes();
        let mut strided_axes = SmallVec::<[StridedAxis; 2]>::new();
        for axis in axes.rev().filter(|axis| axis.extent != 1) {
            match strided_axes.last_mut() {
                None if axis.stride == contiguous_bytes as isize => contiguous_bytes *= axis.extent,
                Some(inner) if axis.stride == inner.extent as isize * inner.stride => {
                    inner.extent *= axis.extent;
                }
                _ => strided_axes.push(axis),
            }
        }
        Self {
            address: table.address,
            row_count: row_axis.extent,
            row_stride: if row_axis.extent > 1 { row_axis.stride } else { 0 },
            row_bytes: strided_axes.iter().fold(contiguous_bytes, |size, axis| size * axis.extent),
            contiguous_bytes,
            strided_axes,
        }
    }

    /// `row` may be out of range, as in a prefetch; the address then wraps instead of overflowing.
    #[inline(always)]
    pub fn get_row_address(&self, row: usize) -> usize {
        self.address.wrapping_add_signed((row as isize).wrapping_mul(self.row_stride))
    }

    pub fn count_rows_per_task(&self) -> usize {
        (BYTES_PER_TASK / self.row_bytes.max(1)).min(MAX_ROWS_PER_TASK)
    }

    /// Returns the size of the address range over which the rows are spread.
    pub fn count_spanned_bytes(&self) -> usize {
        self.row_count.saturating_mul(self.row_stride.unsigned_abs())
    }

    /// Returns the largest number of GPU cache lines that one contiguous row overlaps.
    pub fn count_lines_per_row(&self) -> usize {
        // Within a line, the rows start at offsets that differ by multiples of this.
        let offset_step = 1 << (GPU_CACHE_LINE_BYTES | self.row_stride as usize).trailing_zeros();
        let max_offset = GPU_CACHE_LINE_BYTES - offset_step + self.address % offset_step;
        (max_offset + self.row_bytes).div_ceil(GPU_CACHE_LINE_BYTES)
    }

    /// Calls `visit` with the address of each contiguous range of the row at `row_address`, in C
    /// order.
    #[inline(always)]
    pub fn for_each_contiguous_range(&self, row_address: usize, mut visit: impl FnMut(usize)) {
        let Some((&inner_axis, outer_axes)) = self.strided_axes.split_first() else {
            return visit(row_address);
        };
        for outer_index in 0..outer_axes.iter().map(|axis| axis.extent).product() {
            let (mut address, mut remainder) = (row_address, outer_index);
            for &StridedAxis { extent, stride } in outer_axes {
                address = address.wrapping_add_signed((remainder % extent) as isize * stride);
                remainder /= extent;
            }
            for inner_index in 0..inner_axis.extent {
                visit(address.wrapping_add_signed(inner_index as isize * inner_axis.stride));
            }
        }
    }
}
