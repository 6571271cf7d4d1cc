//! The inner loop of the tuned CPU SpMM. It is written once on fixed-size arrays, and the compiler
//! vectorizes it for each instruction set.

use super::feature_block::{
    MIN_UNALIGNED_BLOCK_BYTES, NONTEMPORAL_STORE_BYTES, load_block, prefetch_block_pair,
    store_block, stream_block,
};
use super::feature_tile::FeatureTile;
use super::simd::{SimdLevel, build_array};
use super::source_batch::{ChunkGroup, MAX_PREFETCH_DISTANCE, SourceBatch};
use crate::aggregation::params::{ReduceOp, SpmmParams, write_output};
use crate::memory::{CACHE_LINE_BYTES, MIN_NONTEMPORAL_BYTES, fence_nontemporal_stores};
use crate::tensor::{AccumulatorFloat, FloatElement, Tensor};

/// The prefetch distance: large enough to hide the memory latency, and small enough for the
/// prefetched rows to stay in the L1 cache.
const PREFETCH_DISTANCE_BYTES: usize = 12 << 10;
/// A table up to this size is read from the L3 cache, whose latency needs a shorter distance. If the
/// output fits too, it is stored in the caches.
const MAX_CACHED_BYTES: usize = 24 << 20;
const CACHED_PREFETCH_DISTANCE_BYTES: usize = 8 << 10;
const MAX_CACHED_PREFETCH_DISTANCE: usize = 24;
/// The distance for rows of up to two cache lines.
const CACHED_NARROW_PREFETCH_DISTANCE: usize = 32;

const SUM: u64 = ReduceOp::Sum as u64;
const MAX: u64 = ReduceOp::Max as u64;
const MIN: u64 = ReduceOp::Min as u64;

/// A fixed number of consecutive features of one segment: a head, or several heads of one feature
/// each. A segment's last block overlaps the previous one, so that every block is full.
#[derive(Clone, Copy)]
struct FeatureBlock {
    first_feature: usize,
    /// The head of `first_feature`.
    head: usize,
    /// The leading features that the previous block also has.
    overlap_length: usize,
}

/// An instantiation of `InstructionSet::reduce_batch`.
type BatchReducer<T> = unsafe fn(&mut SimdKernel<T>, SourceBatch) -> bool;

/// One task's state for reducing batches of sources from `tile` into `output`.
pub struct SimdKernel<'a, T: FloatElement> {
    params: &'a SpmmParams<'a>,
    tile: &'a FeatureTile<T>,
    output: &'a Tensor,
    /// Each pass over an edge chunk accumulates two blocks, which fill the vector registers.
    block_pairs: Vec<[FeatureBlock; 2]>,
    /// Each block's result over the current row's earlier chunks.
    partial_results: Vec<T::Accumulator>,
    /// In sources.
    prefetch_distance: usize,
    /// Whether stores to `output` bypass the caches, to leave them to the dense matrix.
    uses_nontemporal_stores: bool,
    reducer: BatchReducer<T>,
    /// Whether a tile's row is aligned, and is exactly one pair of blocks.
    is_row_one_pair: bool,
}

impl<'a, T: FloatElement> SimdKernel<'a, T> {
    pub fn new(
        params: &'a SpmmParams,
        tile: &'a FeatureTile<T>,
        level: SimdLevel,
        output: &'a Tensor,
    ) -> Self {
        let (features, head_width) =
            (&tile.features, params.dense.count_features() / params.count_heads());
        let segment_length = match has_weight_per_feature(params) {
            true => features.len(),
            false => head_width.min(features.len()),
        };
        // The longest block that fits in a segment, and of which a pair covers more than one does.
        let max_block_length = segment_length.min(features.len() - 1);
        let (block_length, reducer) = match (max_block_length, level) {
            _ if segment_length < 2 || features.len() == 2 => {
                (1, select_reducer::<T, Baseline, 1>(params))
            }
            _ if segment_length < 4 => (2, select_reducer::<T, Baseline, 2>(params)),
            (..8, _) => (4, select_reducer::<T, Baseline, 4>(params)),
            #[cfg(target_arch = "x86_64")]
            (..16, SimdLevel::Avx2 | SimdLevel::Avx512) => {
                (8, select_reducer::<T, Avx2, 8>(params))
            }
            (..16, _) => (8, select_reducer::<T, Baseline, 8>(params)),
            #[cfg(target_arch = "x86_64")]
            (64.., SimdLevel::Avx512) => (64, select_reducer::<T, Avx512, 64>(params)),
            #[cfg(target_arch = "x86_64")]
            (_, SimdLevel::Avx512) => {
                select_block_length_and_reducer::<T, Avx512>(params, max_block_length)
            }
            // A plain float32 sum needs no register besides its accumulators.
            #[cfg(target_arch = "x86_64")]
            (64.., SimdLevel::Avx2)
                if size_of::<T>() == 4
                    && params.weights.is_none()
                    && !params.reduce.is_min_or_max() =>
            {
                match features.len() {
                    ..=112 => (56, Avx2::reduce_batch::<T, 56, SUM, 0> as BatchReducer<T>),
                    _ => (64, Avx2::reduce_batch::<T, 64, SUM, 0> as BatchReducer<T>),
                }
            }
            #[cfg(target_arch = "x86_64")]
            (_, SimdLevel::Avx2) => {
                select_block_length_and_reducer::<T, Avx2>(params, max_block_length)
            }
            _ => select_block_length_and_reducer::<T, Baseline>(params, max_block_length),
        };
        let list_segment_blocks = |start: usize| {
            (0..segment_length).step_by(block_length).map(move |offset| {
                let overlap_length = (offset + block_length).saturating_sub(segment_length);
                let first_feature = start + offset - overlap_length;
                FeatureBlock { first_feature, head: first_feature / head_width, overlap_length }
            })
        };
        let mut blocks: Vec<_> =
            features.clone().step_by(segment_length).flat_map(list_segment_blocks).collect();
        // An odd block is paired with a copy of itself.
        blocks.push(FeatureBlock { overlap_length: block_length, ..blocks[blocks.len() - 1] });
        let block_pairs = blocks.as_chunks().0.to_vec();
        let bytes_per_source =
            tile.get_row_bytes() + CACHE_LINE_BYTES * usize::from(tile.is_misaligned());
        let table_bytes = params.dense.layout.row_count.saturating_mul(tile.get_row_bytes());
        let (distance_bytes, max_distance) = if table_bytes > MAX_CACHED_BYTES {
            (PREFETCH_DISTANCE_BYTES, MAX_PREFETCH_DISTANCE)
        } else if bytes_per_source <= 2 * CACHE_LINE_BYTES {
            (CACHED_PREFETCH_DISTANCE_BYTES, CACHED_NARROW_PREFETCH_DISTANCE)
        } else {
            (CACHED_PREFETCH_DISTANCE_BYTES, MAX_CACHED_PREFETCH_DISTANCE)
        };
        let prefetch_distance = (distance_bytes / bytes_per_source).clamp(4, max_distance);
        let row_bytes = params.dense.layout.row_bytes;
        let is_aligned = |length: usize, alignment: usize| {
            let size_bytes = (features.start | segment_length | length) * size_of::<T>();
            (output.address | row_bytes | size_bytes).is_multiple_of(alignment)
        };
        // If whole rows are written in order, each completes the previous row's last cache line.
        let is_sequential = params.row_order.is_none()
            && tile.get_row_bytes() == row_bytes
            && row_bytes >= 2 * MIN_UNALIGNED_BLOCK_BYTES
            && block_length * size_of::<T>() >= MIN_UNALIGNED_BLOCK_BYTES;
        let uses_nontemporal_stores = output.get_size_bytes() >= MIN_NONTEMPORAL_BYTES
            && output.get_size_bytes().saturating_add(table_bytes) > MAX_CACHED_BYTES
            && (is_aligned(2 * block_length, CACHE_LINE_BYTES)
                || (is_sequential && is_aligned(block_length, NONTEMPORAL_STORE_BYTES)));
        let is_row_one_pair = features.len() == 2 * block_length && !tile.is_misaligned();
        let partial_results =
            vec![AccumulatorFloat::from_f64(0.0); block_pairs.len() * 2 * block_length];
        Self {
            params,
            tile,
            output,
            block_pairs,
            partial_results,
            prefetch_distance,
            uses_nontemporal_stores,
            reducer,
            is_row_one_pair,
        }
    }

    /// Returns the number of passes over each chunk's edges.
    pub fn count_passes(&self) -> usize {
        self.block_pairs.len()
    }

    /// Reduces the chunks of `batch`, and writes the rows that they complete. Returns false if a
    /// source is out of range.
    ///
    /// # Safety
    /// No other thread accesses the output rows of `batch`.
    pub unsafe fn aggregate_batch(&mut self, batch: SourceBatch) -> bool {
        // SAFETY: the caller upholds the contract, and `get_simd_level` only returns instruction
        // sets that the CPU supports.
        let are_sources_valid = unsafe { (self.reducer)(self, batch) };
        if self.uses_nontemporal_stores {
            fence_nontemporal_stores();
        }
        are_sources_valid
    }

    /// Combines one block's `sums` over a chunk of `row` with those of the row's earlier chunks, and writes
    /// the result after the row's last chunk. It is the general case of the inner loop's store.
    ///
    /// # Safety
    /// As for `aggregate_batch`.
    #[inline(never)]
    unsafe fn finish_chunk(
        &mut self,
        group: &ChunkGroup,
        row: usize,
        block_index: usize,
        sums: &[T::Accumulator],
    ) {
        let reduce = self.params.reduce;
        let totals = &mut self.partial_results[block_index * sums.len()..][..sums.len()];
        if group.has_earlier_chunk {
            totals
                .iter_mut()
                .zip(sums)
                .for_each(|(total, &sum)| *total = reduce.combine(*total, sum));
        } else {
            totals.copy_from_slice(sums);
        }
        if !group.has_later_chunk {
            let degree = self.params.get_edge_range(row).len();
            totals.iter_mut().for_each(|total| *total = reduce.finalize(*total, degree));
            let first_feature = self.block_pairs.as_flattened()[block_index].first_feature;
            let offset = row * self.params.dense.count_features() + first_feature;
            // SAFETY: the block lies within an output row that only this thread accesses.
            unsafe { write_output(self.output, offset, totals) };
        }
    }
}

/// Returns whether `params` is a sum whose heads have one feature each, as in the gradient of an
/// elementwise product.
fn has_weight_per_feature(params: &SpmmParams) -> bool {
    params.count_heads() == params.dense.count_features() && !params.reduce.is_min_or_max()
}

fn select_block_length_and_reducer<T: FloatElement, I: InstructionSet>(
    params: &SpmmParams,
    max_block_length: usize,
) -> (usize, BatchReducer<T>) {
    match max_block_length {
        ..32 => (16, select_reducer::<T, I, 16>(params)),
        _ => (32, select_reducer::<T, I, 32>(params)),
    }
}

fn select_reducer<T: FloatElement, I: InstructionSet, const N: usize>(
    params: &SpmmParams,
) -> BatchReducer<T> {
    match (params.reduce, params.weights) {
        (ReduceOp::Sum | ReduceOp::Mean, None) => I::reduce_batch::<T, N, SUM, 0>,
        _ if has_weight_per_feature(params) => I::reduce_batch::<T, N, SUM, N>,
        (ReduceOp::Sum | ReduceOp::Mean, Some(_)) => I::reduce_batch::<T, N, SUM, 1>,
        (ReduceOp::Max, None) => I::reduce_batch::<T, N, MAX, 0>,
        (ReduceOp::Max, Some(_)) => I::reduce_batch::<T, N, MAX, 1>,
        (ReduceOp::Min, None) => I::reduce_batch::<T, N, MIN, 0>,
        (ReduceOp::Min, Some(_)) => I::reduce_batch::<T, N, MIN, 1>,
    }
}

/// A set of target features for which the inner loop is compiled.
trait InstructionSet {
    const HAS_AVX: bool;

    /// `N` is the block length, and `REDUCE` is the discriminant of a `ReduceOp`. `WEIGHT_COUNT` is
    /// the number of an edge's weights for one block: 0, 1 or `N`.
    ///
    /// # Safety
    /// As for `SimdKernel::aggregate_batch`, and the CPU supports this instruction set.
    unsafe fn reduce_batch<
        T: FloatElement,
        const N: usize,
        const REDUCE: u64,
        const WEIGHT_COUNT: usize,
    >(
        kernel: &mut SimdKernel<T>,
        batch: SourceBatch,
    ) -> bool;
}

macro_rules! define_instruction_set {
    ($name:ident $(, $features:literal)?) => {
        struct $name;

        impl InstructionSet for $name {
            const HAS_AVX: bool = !stringify!($($features)?).is_empty();

            $(#[target_feature(enable = $features)])?
            unsafe fn reduce_batch<T: FloatElement, const N: usize, const REDUCE: u64, const WEIGHT_COUNT: usize>(
                kernel: &mut SimdKernel<T>,
                batch: SourceBatch,
            ) -> bool {
                let reduce = [ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Max, ReduceOp::Min][REDUCE as usize];
                // SAFETY: this method has the same contract.
                unsafe {
                    // Only the plain sum's loop is short enough to gain from a second copy.
                    if REDUCE == SUM && WEIGHT_COUNT == 0 && kernel.is_row_one_pair {
                        return reduce_batch::<T, Self, N>(kernel, batch, reduce, 0, true);
                    }
                    reduce_batch::<T, Self, N>(kernel, batch, reduce, WEIGHT_COUNT, false)
                }
            }
        }
    };
}

define_instruction_set!(Baseline);
#[cfg(target_arch = "x86_64")]
define_instruction_set!(Avx2, "avx2,f16c");
#[cfg(target_arch = "x86_64")]
define_instruction_set!(Avx512, "avx512f,avx2,f16c");

/// Returns false. The call keeps the valid case on the inner loop's straight path.
#[cold]
#[inline(never)]
fn reject_source() -> bool {
    std::hint::black_box(false)
}

/// The loop body, inlined into each instruction set with constant `reduce`, `weight_count` and
/// `is_row_one_pair`. The last removes the branches among the prefetches.
///
/// # Safety
/// As for `InstructionSet::reduce_batch`.
#[inline(always)]
unsafe fn reduce_batch<T: FloatElement, I: InstructionSet, const N: usize>(
    kernel: &mut SimdKernel<T>,
    SourceBatch { groups, mut chunk_ends, sources }: SourceBatch,
    reduce: ReduceOp,
    weight_count: usize,
    is_row_one_pair: bool,
) -> bool {
    let is_weighted = weight_count > 0;
    let SimdKernel { params, output, prefetch_distance, uses_nontemporal_stores, .. } = *kernel;
    let (rows, source_count) = (kernel.tile.rows, params.dense.layout.row_count);
    let head_count = params.count_heads();
    let pass_count = if is_row_one_pair { 1 } else { kernel.count_passes() };
    // A later pair may start inside a cache line of an aligned row.
    let is_misaligned = !is_row_one_pair && (kernel.tile.is_misaligned() || pass_count > 1);
    let weights = params.weights.map_or(&[][..], |weights| weights.as_elements::<T::Accumulator>());
    let (feature_count, is_mean) = (params.dense.count_features(), params.reduce == ReduceOp::Mean);
    let has_matching_output_type = output.dtype == T::NUMERIC_TYPE.to_dtype();
    let prefetches_output =
        has_matching_output_type && !uses_nontemporal_stores && params.row_order.is_some();
    let output = output.address as *mut T;
    let upcoming_sources = &sources[prefetch_distance..];
    let mut group_start = 0;
    for group in groups {
        let ends = chunk_ends.split_off(..group.chunk_count.into()).expect("each chunk has an end");
        let group_end = ends[ends.len() - 1] as usize;
        assert!(group_start <= group_end && group_end <= upcoming_sources.len());
        let group_weights = if is_weighted {
            &weights[group.first_edge * head_count..][..(group_end - group_start) * head_count]
        } else {
            weights
        };
        let can_store_directly =
            has_matching_output_type && !group.has_earlier_chunk && !group.has_later_chunk;
        let is_plain_store = can_store_directly && !is_mean && !uses_nontemporal_stores;
        for pair_index in 0..pass_count {
            let [low, high] = kernel.block_pairs[pair_index];
            let high_offset =
                if is_row_one_pair { N } else { high.first_feature - low.first_feature };
            let low_rows = rows.skip_features(low.first_feature);
            let high_rows = low_rows.skip_features(high_offset);
            let pair_bytes = (high_offset + N) * size_of::<T>();
            let mut next_output =
                output.wrapping_add(group.first_row as usize * feature_count + low.first_feature);
            if prefetches_output {
                prefetch_block_pair::<T, N>(next_output, pair_bytes, true);
            }
            let (mut index, mut edge_weights) = (group_start, group_weights.as_ptr());
            for (row, &end) in (group.first_row as usize..).zip(ends) {
                let (start, end, low_output) = (index, end as usize, next_output);
                next_output = next_output.wrapping_add(feature_count);
                assert!(end <= group_end);
                let identity = if start < end {
                    reduce.get_identity()
                } else {
                    AccumulatorFloat::from_f64(0.0)
                };
                let (mut low_sums, mut high_sums) = ([identity; N], [identity; N]);
                while index < end {
                    // SAFETY: `index` is below `end`, which is asserted above.
                    let (source, upcoming) = unsafe {
                        (*sources.get_unchecked(index), *upcoming_sources.get_unchecked(index))
                    };
                    // In the shortest loops, out-of-order execution overlaps enough loads.
                    if N > 2 || is_weighted {
                        prefetch_block_pair::<T, N>(
                            low_rows.get_row_pointer(upcoming),
                            pair_bytes,
                            is_misaligned,
                        );
                    }
                    if source as usize >= source_count {
                        return reject_source();
                    }
                    for (rows, head, sums) in [
                        (low_rows, low.head, &mut low_sums),
                        (high_rows, high.head, &mut high_sums),
                    ] {
                        // SAFETY: `source` is in range, and the block is within the tile's features.
                        let mut message =
                            unsafe { load_block::<T, N>(rows.get_row_pointer(source), I::HAS_AVX) };
                        if is_weighted {
                            // SAFETY: `index` is below `group_end`, so the edge is in
                            // `group_weights`. The block has `weight_count` heads.
                            let weights = unsafe {
                                match weight_count {
                                    1 => [*edge_weights.add(head); N],
                                    _ => edge_weights.add(head).cast::<[_; N]>().read(),
                                }
                            };
                            message = build_array(|lane| weights[lane] * message[lane]);
                        }
                        *sums = build_array(|lane| reduce.combine(sums[lane], message[lane]));
                    }
                    index += 1;
                    edge_weights = edge_weights.wrapping_add(head_count);
                }
                let high_output = low_output.wrapping_add(high_offset);
                // SAFETY: the blocks lie within an output row that only this thread accesses.
                // `aggregate_batch` fences the non-temporal stores.
                unsafe {
                    if is_plain_store {
                        store_block::<T, N>(low_sums, low_output, I::HAS_AVX);
                        store_block::<T, N>(high_sums, high_output, I::HAS_AVX);
                    } else if can_store_directly {
                        if is_mean {
                            let degree = ((index - start) as u32).max(1);
                            let degree: T::Accumulator = AccumulatorFloat::from_f64(degree.into());
                            low_sums = build_array(|lane| low_sums[lane] / degree);
                            high_sums = build_array(|lane| high_sums[lane] / degree);
                        }
                        if uses_nontemporal_stores {
                            stream_block::<T, N>(
                                low_sums,
                                low_output,
                                low.overlap_length,
                                I::HAS_AVX,
                            );
                            stream_block::<T, N>(
                                high_sums,
                                high_output,
                                high.overlap_length,
                                I::HAS_AVX,
                            );
                        } else {
                            store_block::<T, N>(low_sums, low_output, I::HAS_AVX);
                            store_block::<T, N>(high_sums, high_output, I::HAS_AVX);
                        }
                    } else {
                        // This copy lets the accumulators stay in registers elsewhere.
                        let sums = [low_sums, high_sums];
                        kernel.finish_chunk(group, row, 2 * pair_index, &sums[0]);
                        kernel.finish_chunk(group, row, 2 * pair_index + 1, &sums[1]);
                    }
                }
            }
        }
        group_start = group_end;
    }
    true
}
