//! Row access and task partitioning that the CPU loops of the fused layers share.

use crate::aggregation::params::DenseMatrix;
use crate::graph::Csc;
use crate::memory::{CACHE_LINE_BYTES, prefetch, prefetch_to_l2};
use crate::parallel::Chunks;
use crate::tensor::{
    AccumulatorFloat, FloatElement, IndexArray, NumericType, with_float, with_ids,
};
use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

/// The arithmetic operations in one parallel task.
const OPERATIONS_PER_TASK: usize = 1 << 20;
/// The cache lines that are prefetched ahead of their use.
const PREFETCH_DISTANCE_LINES: usize = 192;
/// The rows whose pages are prefetched together.
const PAGE_BURST_LENGTH: usize = 64;
/// The hardware prefetcher fetches the rest of a longer row.
const MAX_PREFETCH_LINES_PER_ROW: usize = 16;

/// Runs `task` in parallel on ranges of rows that have about the same number of rows plus edges.
pub fn for_each_row_range(
    csc: &Csc,
    operations_per_edge: usize,
    task: impl Fn(Range<usize>) + Sync,
) {
    let find_first_row = |position: usize| {
        with_ids!(csc.indptr.as_slice(), |indptr| {
            let (mut low, mut high) = (0, csc.count_nodes());
            while low < high {
                let middle = (low + high) / 2;
                let is_before = indptr[middle] as usize + middle < position;
                (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
            }
            low
        })
    };
    let chunk_size = OPERATIONS_PER_TASK / operations_per_edge.max(128);
    Chunks::new(csc.count_nodes() + csc.count_edges(), chunk_size)
        .for_each(|positions| task(find_first_row(positions.start)..find_first_row(positions.end)));
}

/// Returns `ids[range]`. Inner loops read this copy, which needs no dispatch on the index type.
pub fn read_indices(ids: &IndexArray, range: Range<usize>) -> Vec<usize> {
    with_ids!(ids.as_slice(), |ids| ids[range].iter().map(|&id| id as usize).collect())
}

/// The rows that a task reads in order. Their addresses are looked up together, so those cache
/// misses overlap, and each access prefetches a later row.
pub struct RowList<'a, T> {
    addresses: Vec<usize>,
    row_length: usize,
    line_count: usize,
    prefetch_distance: usize,
    rows: PhantomData<&'a [T]>,
}

impl<'a, T: FloatElement> RowList<'a, T> {
    /// Lists the features of each of `sources`.
    pub fn new(dense: &'a DenseMatrix, mut sources: Vec<usize>) -> Self {
        assert!(T::NUMERIC_TYPE == dense.array.get_float_type());
        if let Some(row_map) = &dense.row_map {
            with_ids!(row_map.as_slice(), |rows| sources
                .iter_mut()
                .for_each(|source| *source = rows[*source] as usize));
        }
        let layout = &dense.layout;
        for source in &mut sources {
            assert!(*source < layout.row_count);
            *source = layout.get_row_address(*source);
        }
        let line_count = (layout.row_bytes / CACHE_LINE_BYTES + 1).min(MAX_PREFETCH_LINES_PER_ROW);
        let list = Self {
            addresses: sources,
            row_length: layout.row_bytes / size_of::<T>(),
            line_count,
            prefetch_distance: (PREFETCH_DISTANCE_LINES / line_count).min(32),
            rows: PhantomData,
        };
        (0..list.prefetch_distance).for_each(|index| list.prefetch_row(index));
        list
    }

    #[inline(always)]
    fn prefetch_row(&self, index: usize) {
        let Some(&address) = self.addresses.get(index) else { return };
        (0..self.line_count)
            .for_each(|line| prefetch((address + line * CACHE_LINE_BYTES) as *const u8));
    }

    /// Call this with consecutive ranges of indices. It touches the pages of later rows in bursts,
    /// within which the page walks overlap.
    #[inline(always)]
    pub fn prefetch_pages(&self, indices: &Range<usize>) {
        let to_later_index = |index: usize| (index / PAGE_BURST_LENGTH + 2) * PAGE_BURST_LENGTH;
        let [start, end] = [indices.start, indices.end]
            .map(|index| to_later_index(index).min(self.addresses.len()));
        self.addresses[start..end].iter().for_each(|&address| prefetch_to_l2(address as *const u8));
    }

    /// Returns the features from `start` of one row, and prefetches those of a later row. That
    /// spreads the prefetches evenly over a computation that reads each row in several blocks.
    #[inline(always)]
    pub fn take_block<const LENGTH: usize>(&self, index: usize, start: usize) -> [T; LENGTH] {
        assert!(start + LENGTH <= self.row_length);
        let later_index = (index + self.prefetch_distance).min(self.addresses.len() - 1);
        let later_block = (self.addresses[later_index] as *const T).wrapping_add(start);
        for line in 0..size_of::<[T; LENGTH]>() / CACHE_LINE_BYTES {
            prefetch(later_block.wrapping_byte_add(line * CACHE_LINE_BYTES));
        }
        prefetch(later_block.wrapping_add(LENGTH - 1));
        // SAFETY: as in `take_row`, and the assertion shows that the block is within the row.
        unsafe { (self.addresses[index] as *const T).add(start).cast::<[T; LENGTH]>().read() }
    }

    /// Call this once for each index, in order.
    #[inline(always)]
    pub fn take_row(&self, index: usize) -> &'a [T] {
        self.prefetch_row(index + self.prefetch_distance);
        // SAFETY: `new` has checked that this is a row of the matrix, and that `T` is its type.
        unsafe { slice::from_raw_parts(self.addresses[index] as *const T, self.row_length) }
    }
}

/// Like `to_accumulator`, with a conversion from float16 that the compiler can vectorize.
#[inline(always)]
pub fn widen_element<T: FloatElement>(element: T) -> T::Accumulator {
    if T::NUMERIC_TYPE != NumericType::Float16 {
        return element.to_accumulator();
    }
    let bits = u32::from(bytemuck::cast::<T, u16>(element));
    // The factor 2^112 corrects the exponent's bias, and normalizes a subnormal value.
    let magnitude = f32::from_bits((bits & 0x7FFF) << 13) * f32::from_bits(239 << 23);
    let non_finite_exponent = if bits & 0x7C00 == 0x7C00 { 0x7F80_0000 } else { 0 };
    bytemuck::cast(magnitude.to_bits() | non_finite_exponent | (bits & 0x8000) << 16)
}

/// Converts the features of `column` to `output`, whose type is the accumulator type of `dense`.
#[inline(always)]
pub fn read_row<R: AccumulatorFloat>(dense: &DenseMatrix, column: usize, output: &mut [R]) {
    with_float!(dense.array.get_float_type(), |T| {
        for (value, &element) in output.iter_mut().zip(dense.get_row::<T>(column)) {
            *value = R::from_f64(widen_element(element).to_f64());
        }
    });
}
