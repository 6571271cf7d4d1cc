//! Splits a dense matrix whose rows are read many times into aligned copies of a few features each.
//! More rows of such a tile fit in the caches, and no row straddles an extra cache line, as the
//! rows of NumPy's arrays often do.

use crate::aggregation::params::SpmmParams;
use crate::base::Result;
use crate::memory::{CACHE_LINE_BYTES, ScratchArray};
use crate::parallel::{self, Chunks};
use crate::tensor::FloatElement;
use std::marker::PhantomData;
use std::ops::Range;
use std::{iter, slice};

const TILE_ROW_BYTES: usize = 4 * CACHE_LINE_BYTES;
/// The reads of an average source row, per cache line of its first two tiles, that amortize the
/// copies and the extra passes over the edges.
const MIN_READS_PER_CACHE_LINE: usize = 16;
/// A copy that only aligns the rows saves one cache line in each read. It is amortized by this many
/// reads of an average row, and one more for each of the row's cache lines.
const MIN_READS_TO_ALIGN: usize = 4;
/// A copy up to this size stays in the caches of the cores that wrote it, from which each other core
/// must fetch it. With several threads, that multiplies the reads that amortize it.
const MAX_CACHED_COPY_BYTES: usize = 16 << 20;
const CACHED_COPY_COST_PER_THREAD: usize = 4;
const ROWS_PER_TASK: usize = 1024;

/// A range of features of every row of the dense matrix: whole heads, or part of one head.
pub struct FeatureTile<T> {
    pub features: Range<usize>,
    pub rows: TileRows<T>,
    /// Owns the memory of a copied tile.
    _copy: Option<ScratchArray<T>>,
}

/// The addresses of a tile's rows.
#[derive(Clone, Copy)]
pub struct TileRows<T> {
    /// The address of feature 0 of row 0. For a copy, it may lie before the allocation.
    address: usize,
    stride: isize,
    element_type: PhantomData<T>,
}

impl<T> TileRows<T> {
    fn new(address: usize, stride: isize) -> Self {
        Self { address, stride, element_type: PhantomData }
    }

    /// Returns the rows from `first_feature` on.
    pub fn skip_features(self, first_feature: usize) -> Self {
        Self::new(self.address.wrapping_add(first_feature * size_of::<T>()), self.stride)
    }

    /// Returns the address of feature 0 of `row`. Only the tile's features of a valid row may be
    /// dereferenced.
    #[inline(always)]
    pub fn get_row_pointer(&self, row: u32) -> *const T {
        self.address.wrapping_add_signed((row as isize).wrapping_mul(self.stride)) as _
    }
}

/// Returns the feature range of each tile, or `None` if reading the matrix in place is faster.
pub fn plan_tiles<T: FloatElement>(params: &SpmmParams) -> Option<Vec<Range<usize>>> {
    let (layout, feature_count) = (&params.dense.layout, params.dense.count_features());
    let line_count = layout.row_bytes.min(2 * TILE_ROW_BYTES).div_ceil(CACHE_LINE_BYTES);
    let has_avoidable_misalignment = layout.row_bytes.is_multiple_of(CACHE_LINE_BYTES)
        && FeatureTile::<T>::from_dense(params).is_misaligned();
    let read_count = params.csc.count_edges() / layout.row_count;
    if params.dense.row_map.is_some() {
        return None;
    }
    if layout.row_bytes < 2 * TILE_ROW_BYTES || read_count < MIN_READS_PER_CACHE_LINE * line_count {
        let is_cached = layout.row_count.saturating_mul(layout.row_bytes) <= MAX_CACHED_COPY_BYTES;
        let copy_cost = match parallel::get_thread_count() {
            thread_count @ 2.. if is_cached => CACHED_COPY_COST_PER_THREAD * thread_count,
            _ => 1,
        };
        let should_align = has_avoidable_misalignment
            && layout.row_bytes <= 2 * TILE_ROW_BYTES
            && read_count >= copy_cost * (MIN_READS_TO_ALIGN + line_count);
        return should_align.then(|| iter::once(0..feature_count).collect());
    }
    let (head_width, part_length) =
        (feature_count / params.count_heads(), TILE_ROW_BYTES / size_of::<T>());
    let head_groups = split_range(0..feature_count, part_length.next_multiple_of(head_width));
    Some(
        head_groups
            .flat_map(|heads| {
                split_range(
                    heads,
                    if head_width > part_length { part_length } else { feature_count },
                )
            })
            .collect(),
    )
}

/// Splits `range` into parts of `part_length`. The last part includes the remainder, which is too
/// short for a separate pass.
fn split_range(range: Range<usize>, part_length: usize) -> impl Iterator<Item = Range<usize>> {
    let part_count = (range.len() / part_length).max(1);
    let get_part_start =
        move |part| if part == part_count { range.end } else { range.start + part * part_length };
    (0..part_count).map(move |part| get_part_start(part)..get_part_start(part + 1))
}

impl<T: FloatElement> FeatureTile<T> {
    /// Returns a view of all features, without a copy.
    pub fn from_dense(params: &SpmmParams) -> Self {
        let (layout, features) = (&params.dense.layout, 0..params.dense.count_features());
        Self { features, rows: TileRows::new(layout.address, layout.row_stride), _copy: None }
    }

    pub fn from_copied_features(params: &SpmmParams, features: Range<usize>) -> Result<Self> {
        let stride = get_padded_stride(features.len() * size_of::<T>());
        let (row_count, row_elements) = (params.dense.layout.row_count, stride / size_of::<T>());
        let layout = &params.dense.layout;
        let is_verbatim = features.len() == row_elements
            && [layout.row_bytes, layout.row_stride as usize] == [stride; 2];
        let mut copy = ScratchArray::<T>::new(row_count * row_elements)?;
        Chunks::new(copy.len(), ROWS_PER_TASK * row_elements).for_each_mut(
            &mut copy,
            |range, destination| {
                if is_verbatim {
                    let start = (layout.address as *const T).wrapping_add(range.start);
                    // SAFETY: the matrix is contiguous, and has the layout of `copy`.
                    return destination
                        .copy_from_slice(unsafe { slice::from_raw_parts(start, range.len()) });
                }
                for (row, destination) in
                    (range.start / row_elements..).zip(destination.chunks_mut(row_elements))
                {
                    destination[..features.len()]
                        .copy_from_slice(&params.dense.get_row(row)[features.clone()]);
                }
            },
        );
        let address = copy.as_ptr().wrapping_sub(features.start) as usize;
        Ok(Self { features, rows: TileRows::new(address, stride as isize), _copy: Some(copy) })
    }

    /// Returns whether some rows may span more cache lines than their size requires.
    pub fn is_misaligned(&self) -> bool {
        let first_address = self.rows.get_row_pointer(0).wrapping_add(self.features.start) as usize;
        !(first_address | self.rows.stride as usize)
            .is_multiple_of(get_padded_stride(self.get_row_bytes()).min(CACHE_LINE_BYTES))
    }

    pub fn get_row_bytes(&self) -> usize {
        self.features.len() * size_of::<T>()
    }
}

/// Returns the smallest stride at which no row of `row_bytes` spans an extra cache line.
fn get_padded_stride(row_bytes: usize) -> usize {
    row_bytes.next_power_of_two().min(row_bytes.next_multiple_of(CACHE_LINE_BYTES))
}
