//! Samples the edges of a row that have the smallest random keys, for LABOR and for weighted
//! sampling with a large fanout.
//!
//! One pass collects the edges whose keys are within a threshold that slightly more than `fanout`
//! edges are expected to meet. Only those are ranked.

use super::candidates::{CandidateEdges, EdgeRange};
use crate::base::random::generate_u64;
use crate::memory::prefetch;
use crate::primitives::iter_set_bits;
use crate::sampling::keys::{compute_weighted_key, hash_source};
use crate::sampling::rule::{SamplingRule, prevent_loop_vectorization};
use crate::tensor::IndexElement;
use multiversion::multiversion;

/// An upper bound on the sampler's heap use for each sample of a row, including buffer growth.
pub const BUFFER_BYTES_PER_SAMPLE: usize = 64;
/// The number of edges whose keys are computed together.
const KEY_BLOCK_SIZE: usize = 64;
/// Rows of up to this length are ranked directly, without a threshold.
const MAX_SHORT_ROW_LENGTH: usize = 32;
const SSE_REGISTER_BYTES: usize = 16;
const ROW_PREFETCH_DISTANCE: usize = 6;
const PREFETCH_DISTANCE_BYTES: usize = 4096;

/// LABOR derives an edge's key from its source node, instead of from its row and offset.
#[derive(Clone, Copy)]
pub struct LaborSources<'a, T> {
    /// The graph's `indices`.
    pub indices: &'a [T],
    pub hop_key: u64,
}

pub struct TopKSampler<'a, T> {
    candidates: &'a CandidateEdges<'a>,
    labor: Option<LaborSources<'a, T>>,
    /// The prefix sums of the weights, if the sample is weighted.
    weight_sums: Option<&'a [i64]>,
    /// The keys and row offsets of the edges within the threshold, in CSC order, with padding.
    keys: Vec<u32>,
    offsets: Vec<u32>,
    /// The result of `sample_rows`.
    positions: Vec<usize>,
}

/// Returns a mask whose bit `i` is `predicate(items[i])`.
#[inline(always)]
fn compute_mask<const N: usize>(items: &[u32; N], predicate: impl Fn(u32) -> bool) -> u64 {
    let mut bytes = [0_i8; N];
    bytes.iter_mut().zip(items).for_each(|(byte, &item)| *byte = -i8::from(predicate(item)));
    #[cfg(target_arch = "x86_64")]
    let pack_sign_bits = |group: &[i8; SSE_REGISTER_BYTES]| {
        // SAFETY: every x86-64 processor has SSE2. The compiler does not emit this instruction for
        // the portable version.
        unsafe { std::arch::x86_64::_mm_movemask_epi8(bytemuck::cast(*group)) }
    };
    #[cfg(not(target_arch = "x86_64"))]
    let pack_sign_bits = |group: &[i8; SSE_REGISTER_BYTES]| {
        group.iter().rfold(0, |mask, &byte| mask << 1 | i32::from(byte < 0))
    };
    let groups = bytes.as_chunks().0.iter();
    groups.rfold(0, |mask, group| mask << SSE_REGISTER_BYTES | pack_sign_bits(group) as u64)
}

/// Returns a mask of the `count` smallest of `keys[..length]`, with ties broken by index. `keys`
/// has at least `N` elements, and `length <= N`.
#[inline(always)]
fn select_smallest<const N: usize>(keys: &[u32], length: usize, count: usize) -> u64 {
    let (block, mut ranks) = (*keys.first_chunk::<N>().expect("the keys are padded"), [0_u32; N]);
    for &other in &keys[..length] {
        ranks.iter_mut().zip(&block).for_each(|(rank, &key)| *rank += u32::from(other < key));
        prevent_loop_vectorization();
    }
    // Otherwise the compiler chooses the loop's vector width to suit the code that follows.
    std::hint::black_box(&mut ranks);
    let mut selected = compute_mask(&ranks, |rank| rank < count as u32) & u64::MAX >> (64 - length);
    if selected.count_ones() as usize > count {
        let max_key = iter_set_bits(selected).fold(0, |max_key, i| block[i].max(max_key));
        let tied = compute_mask(&block, |key| key == max_key) & selected;
        let tied_count = count - (selected ^ tied).count_ones() as usize;
        selected =
            iter_set_bits(tied).take(tied_count).fold(selected ^ tied, |mask, i| mask | 1 << i);
    }
    selected
}

impl<T: IndexElement> LaborSources<'_, T> {
    #[inline(always)]
    fn hash_sources(self, sources: &[T], keys: &mut [u32]) {
        keys.iter_mut()
            .zip(sources)
            .for_each(|(key, source)| *key = hash_source(self.hop_key, source.to_usize() as u32));
    }

    /// Prefetches the start of `row`, including what block loads read beyond its end.
    #[inline(always)]
    fn prefetch_row(self, row: &EdgeRange) {
        let length = row.get_positions().len();
        let padded_length = if length <= MAX_SHORT_ROW_LENGTH {
            MAX_SHORT_ROW_LENGTH
        } else {
            length.next_multiple_of(KEY_BLOCK_SIZE)
        };
        let start = self.indices.as_ptr().wrapping_add(row.start);
        let byte_count = PREFETCH_DISTANCE_BYTES.min(padded_length * size_of::<T>());
        (0..=byte_count).step_by(64).for_each(|offset| prefetch(start.wrapping_byte_add(offset)));
    }
}

impl<'a, T: IndexElement> TopKSampler<'a, T> {
    pub fn new(candidates: &'a CandidateEdges, labor: Option<LaborSources<'a, T>>) -> Self {
        Self {
            candidates,
            labor,
            weight_sums: candidates.weights.map(|weights| weights.all_edges.as_typed()),
            keys: Vec::new(),
            offsets: Vec::new(),
            positions: Vec::new(),
        }
    }

    /// Samples whole `rows` until they have at least `min_edge_count` edges, and returns the number
    /// of rows. `first_row` is the index of `rows[0]` in the hop.
    pub fn sample_rows(
        &mut self,
        rule: SamplingRule,
        first_row: usize,
        rows: &[EdgeRange],
        min_edge_count: usize,
    ) -> usize {
        sample_rows_multiversioned(self, rule, first_row, rows, min_edge_count)
    }

    /// Returns the CSC positions that the last `sample_rows` selected.
    pub fn get_positions(&self) -> &[usize] {
        &self.positions
    }

    /// Returns the keys of `N` edges of `row` from `offset` on. Keys beyond the row are
    /// unspecified.
    #[inline(always)]
    fn compute_keys<const N: usize>(
        &self,
        row: &EdgeRange,
        row_key: u64,
        offset: usize,
    ) -> [u32; N] {
        let (start, mut keys) = (row.start + offset, [0; N]);
        // A full block is faster than a partial one, even if it extends into the next row.
        if let (Some(labor), None) = (self.labor, self.weight_sums)
            && let Some(sources) = labor.indices[start..].first_chunk::<N>()
        {
            labor.hash_sources(sources, &mut keys);
            return keys;
        }
        let length = N.min(row.get_positions().end - start);
        match self.labor {
            Some(labor) => labor.hash_sources(&labor.indices[start..], &mut keys[..length]),
            None => keys[..length]
                .iter_mut()
                .zip(offset as u64..)
                .for_each(|(key, offset)| *key = (generate_u64(row_key, offset) >> 32) as u32),
        }
        if let Some(sums) = self.weight_sums {
            for (key, pair) in keys.iter_mut().zip(sums[start..=start + length].windows(2)) {
                // A zero weight gives infinity, which exceeds every threshold.
                *key = compute_weighted_key(*key, pair[1].wrapping_sub(pair[0]));
            }
        }
        keys
    }

    /// Writes the candidates whose keys are at most `threshold` to `keys` and `offsets`, and
    /// returns their count.
    #[inline(always)]
    fn collect_within_threshold(&mut self, row: &EdgeRange, row_key: u64, threshold: u32) -> usize {
        let (length, mut collected_count) = (row.get_positions().len(), 0);
        let mut excluded = if row.skipped_count > 0 {
            &self.candidates.get_excluded_positions()
                [self.candidates.find_exclusions(row.get_positions())]
        } else {
            &[]
        };
        for block_start in (0..length).step_by(KEY_BLOCK_SIZE) {
            if let Some(labor) = self.labor
                && block_start + PREFETCH_DISTANCE_BYTES / size_of::<T>() < length
            {
                let block = labor.indices[row.start + block_start..].as_ptr();
                let upcoming = block.wrapping_byte_add(PREFETCH_DISTANCE_BYTES);
                (0..KEY_BLOCK_SIZE)
                    .step_by(64 / size_of::<T>())
                    .for_each(|i| prefetch(upcoming.wrapping_add(i)));
            }
            let block_keys = self.compute_keys::<KEY_BLOCK_SIZE>(row, row_key, block_start);
            let mut mask = compute_mask(&block_keys, |key| key <= threshold)
                & u64::MAX >> KEY_BLOCK_SIZE.saturating_sub(length - block_start);
            while let [position, remaining @ ..] = excluded
                && let bit @ ..KEY_BLOCK_SIZE = *position as usize - row.start - block_start
            {
                (mask, excluded) = (mask & !(1 << bit), remaining);
            }
            if self.keys.len() < collected_count + 2 * KEY_BLOCK_SIZE {
                self.keys.resize(2 * (collected_count + KEY_BLOCK_SIZE), 0);
                self.offsets.resize(self.keys.len(), 0);
            }
            let keys = self.keys[collected_count..].first_chunk_mut::<KEY_BLOCK_SIZE>();
            let offsets = self.offsets[collected_count..].first_chunk_mut::<KEY_BLOCK_SIZE>();
            let key_groups = keys.expect("the buffer is resized above").as_chunks_mut::<4>().0;
            let offset_groups =
                offsets.expect("the buffer is resized above").as_chunks_mut::<4>().0;
            collected_count += mask.count_ones() as usize;
            // Write groups of four, padding included, since a loop of the exact length mispredicts.
            for (keys, offsets) in key_groups.iter_mut().zip(offset_groups) {
                for (key, offset) in keys.iter_mut().zip(offsets) {
                    let i = mask.trailing_zeros() as usize % KEY_BLOCK_SIZE;
                    (*key, *offset) = (block_keys[i], (block_start + i) as u32);
                    mask &= mask.wrapping_sub(1);
                }
                if mask == 0 {
                    break;
                }
            }
        }
        collected_count
    }

    /// Appends the positions of the `count` candidates with the smallest keys, in CSC order. The
    /// first threshold is chosen to admit about `expected_count` edges.
    #[inline(always)]
    fn sample_row(&mut self, row: &EdgeRange, row_key: u64, count: usize, expected_count: f32) {
        if row.skipped_count == 0 && row.degree as usize <= MAX_SHORT_ROW_LENGTH {
            let keys = self.compute_keys::<MAX_SHORT_ROW_LENGTH>(row, row_key, 0);
            let selected =
                select_smallest::<MAX_SHORT_ROW_LENGTH>(&keys, row.degree as usize, count);
            return self.positions.extend(iter_set_bits(selected).map(|offset| row.start + offset));
        }
        let (mut threshold, mut increment, max_threshold) = match self.weight_sums {
            Some(sums) => {
                let total_weight = sums[row.get_positions().end].wrapping_sub(sums[row.start]);
                // These keys are float32 bits, so adding `1 << 23` doubles the threshold.
                (
                    (1.5 * expected_count / total_weight as f32).to_bits(),
                    1 << 23,
                    f32::MAX.to_bits(),
                )
            }
            None => {
                let threshold = (expected_count / row.degree as f32 * u32::MAX as f32) as u32;
                (threshold, threshold.saturating_mul(2).max(1), u32::MAX)
            }
        };
        let collected_count = loop {
            let collected_count = self.collect_within_threshold(row, row_key, threshold);
            if collected_count >= count {
                break collected_count;
            }
            threshold = threshold.saturating_add(increment).min(max_threshold);
            increment = increment.saturating_mul(2);
        };
        let Self { keys, offsets, positions, .. } = self;
        let selected = match collected_count {
            0..=32 => select_smallest::<32>(keys, collected_count, count),
            33..=64 => select_smallest::<64>(keys, collected_count, count),
            _ => {
                // The offset in the low bits breaks ties.
                let iter_sort_keys = || {
                    let entries = keys[..collected_count].iter().zip(&*offsets);
                    entries.map(|(&key, &offset)| u64::from(key) << 32 | u64::from(offset))
                };
                let max_key =
                    *iter_sort_keys().collect::<Vec<_>>().select_nth_unstable(count - 1).1;
                let selected = iter_sort_keys().filter(|&key| key <= max_key);
                return positions.extend(selected.map(|key| row.start + key as u32 as usize));
            }
        };
        positions.extend(iter_set_bits(selected).map(|i| row.start + offsets[i] as usize));
    }
}

/// The body of `TopKSampler::sample_rows`, since `multiversion` does not apply to methods.
#[multiversion(targets(
    "x86_64+avx512f+avx512dq+avx512vl+avx512bw+avx512cd+bmi1+bmi2+popcnt+lzcnt",
    "x86_64+avx2+bmi1+bmi2+popcnt+lzcnt"
))]
fn sample_rows_multiversioned<T: IndexElement>(
    sampler: &mut TopKSampler<T>,
    rule: SamplingRule,
    first_row: usize,
    rows: &[EdgeRange],
    min_edge_count: usize,
) -> usize {
    // Three standard deviations above the fanout, so that a second pass is rare.
    let expected_count = rule.get_fanout() as f32 + 3.0 * (rule.get_fanout() as f32).sqrt() + 1.0;
    sampler.positions.clear();
    for (index, row) in rows.iter().enumerate() {
        let edge_count = sampler.positions.len();
        if edge_count >= min_edge_count {
            return index;
        }
        if let Some((labor, upcoming)) = sampler.labor.zip(rows.get(index + ROW_PREFETCH_DISTANCE))
        {
            labor.prefetch_row(upcoming);
        }
        let sample_count = rule.count_samples(row.degree);
        if sample_count < row.degree as usize {
            sampler.sample_row(
                row,
                rule.derive_row_key(sampler.candidates.get_row_id(first_row + index)),
                sample_count,
                expected_count,
            );
        } else {
            sampler.positions.extend(row.start..row.start + sample_count);
            sampler.candidates.map_to_graph_positions(row, &mut sampler.positions[edge_count..]);
        }
    }
    rows.len()
}
