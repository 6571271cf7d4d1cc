//! The parameters that both back ends take, for `output[row] = reduce(weights[edge] *
//! dense[indices[edge]])` over the edges of each row.

use crate::execution::ScalarResult;
use crate::graph::Csc;
use crate::tensor::{
    AccumulatorFloat, FloatElement, IndexArray, IndexElement, Tensor, with_float, with_ids,
};
use crate::transfer::RowLayout;
use std::ops::Range;
use std::slice;

/// A row's messages are reduced in chunks of this many edges, and the chunks' results are then
/// reduced in order. That fixes the rounding on every back end, lets a GPU split a long row among
/// threads, and keeps long sums accurate.
pub const EDGE_CHUNK_SIZE: usize = 256;

/// The reduction that a row applies to its messages.
#[repr(u64)]
#[derive(Clone, Copy, PartialEq)]
pub enum ReduceOp {
    Sum,
    Mean,
    Max,
    Min,
}

impl ReduceOp {
    pub fn is_min_or_max(self) -> bool {
        matches!(self, Self::Max | Self::Min)
    }

    #[inline(always)]
    pub(super) fn get_identity<R: AccumulatorFloat>(self) -> R {
        R::from_f64(match self {
            Self::Sum | Self::Mean => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        })
    }

    /// Folds `value` into `accumulator`. A NaN in either operand propagates.
    #[inline(always)]
    pub(super) fn combine<R: AccumulatorFloat>(self, accumulator: R, value: R) -> R {
        let is_selected = match self {
            Self::Sum | Self::Mean => return accumulator + value,
            Self::Max => value > accumulator,
            Self::Min => value < accumulator,
        };
        if is_selected | value.is_nan() { value } else { accumulator }
    }

    /// Converts the `total` of a row with `degree` edges into its output value.
    #[inline(always)]
    pub(super) fn finalize<R: AccumulatorFloat>(self, total: R, degree: usize) -> R {
        match self {
            _ if degree == 0 => R::from_f64(0.0),
            Self::Mean => total / R::from_f64(degree as f64),
            _ => total,
        }
    }
}

/// The dense operand. Each row is contiguous and aligned, and on the executor's device.
pub struct DenseMatrix {
    pub array: Tensor,
    pub layout: RowLayout,
    /// The row of `array` for each column of the sparse matrix. `None` is the identity.
    pub row_map: Option<IndexArray>,
}

impl DenseMatrix {
    pub fn new(array: Tensor, row_map: Option<IndexArray>) -> Self {
        Self { layout: RowLayout::from_tensor(&array), array, row_map }
    }

    pub fn count_features(&self) -> usize {
        self.layout.row_bytes / self.array.dtype.get_size_bytes()
    }

    /// Returns the number of columns that the sparse matrix may reference.
    pub fn count_sources(&self) -> usize {
        self.row_map.as_ref().map_or(self.layout.row_count, IndexArray::len)
    }

    /// Returns the features of source node `column`. The array must be in host memory.
    #[inline]
    pub fn get_row<T: FloatElement>(&self, column: usize) -> &[T] {
        let row = self.row_map.as_ref().map_or(column, |row_map| get_index(row_map, column));
        assert!(row < self.layout.row_count && size_of::<T>() == self.array.dtype.get_size_bytes());
        // SAFETY: the assertion shows that `row` is in range and that `T` has the element size.
        unsafe {
            slice::from_raw_parts(
                self.layout.get_row_address(row) as _,
                self.layout.row_bytes / size_of::<T>(),
            )
        }
    }
}

/// Returns `ids[position]`. `ids` must be in host memory.
#[inline(always)]
pub fn get_index(ids: &IndexArray, position: usize) -> usize {
    ids.get_value(position) as usize
}

/// The operands of one aggregation, all on the executor's device.
pub struct SpmmParams<'a> {
    /// If `selected_edges` is set, `edge_ids` holds each edge's position in the forward matrix.
    pub csc: &'a Csc,
    /// An upper bound on the number of edges in a row.
    pub max_degree: usize,
    /// The order in which to process the rows for cache locality. It does not affect the result.
    pub row_order: Option<&'a IndexArray>,
    pub dense: &'a DenseMatrix,
    /// Contiguous, of shape `(edges, heads)`, in the accumulator type of `dense`.
    pub weights: Option<&'a Tensor>,
    pub reduce: ReduceOp,
    /// For the gradient of max and min: the only edge through which each element of `dense`
    /// contributes.
    pub selected_edges: Option<&'a IndexArray>,
    /// The result of validating `csc` on the GPU. The output is unspecified if it is nonzero.
    pub pending_validation: Option<ScalarResult>,
}

impl SpmmParams<'_> {
    pub fn count_heads(&self) -> usize {
        self.weights.map_or(1, |weights| weights.shape[1] as usize)
    }

    /// Returns the positions of the edges of `row`. `csc` must be in host memory.
    #[inline(always)]
    pub fn get_edge_range(&self, row: usize) -> Range<usize> {
        with_ids!(self.csc.indptr.as_slice(), |indptr| indptr[row].to_usize()
            ..indptr[row + 1].to_usize())
    }
}

/// The gradient with respect to each edge's message.
pub struct MessageGradient {
    /// One row for each row of the sparse matrix, shared by all of that row's edges.
    pub grad: Tensor,
    /// For max and min: the only edge that receives each element of `grad`. The encoding is that
    /// of the back end's `find_selected_edges`.
    pub selected_edges: Option<IndexArray>,
}

/// Rounds `values` to the dtype of `output`, and writes them starting at element `offset`.
///
/// # Safety
/// `output` is contiguous, is in host memory and contains those elements, and no other thread
/// accesses them.
#[inline(never)]
pub unsafe fn write_output<R: AccumulatorFloat>(output: &Tensor, offset: usize, values: &[R]) {
    with_float!(output.get_float_type(), |T| {
        // SAFETY: guaranteed by the caller.
        let output = unsafe {
            slice::from_raw_parts_mut((output.address as *mut T).add(offset), values.len())
        };
        for (element, value) in output.iter_mut().zip(values) {
            *element = T::from_accumulator(AccumulatorFloat::from_f64(value.to_f64()));
        }
    });
}
