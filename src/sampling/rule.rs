//! Uniform sampling within a row. The sampled offsets are a pure function of the random seed, the
//! hop, the row index and the row's degree, so they do not depend on the device or thread count.
//!
//! `docs/sampling.md` specifies the algorithms, and the CUDA kernels implement the same ones.

use super::limits::MAX_ITEM_COUNT;
use crate::base::random::{generate_u64, rewind_key, scale_to_bound};
use crate::base::{Result, ensure};
use crate::graph::Graph;
use bytemuck::{Pod, Zeroable};
use multiversion::{multiversion, target::target_cfg_f};
use smallvec::SmallVec;

/// Floyd's algorithm is quadratic in the fanout, so larger fanouts use `permute_indices`.
pub const MAX_FLOYD_FANOUT: usize = 64;
/// The number of rows that run Floyd's algorithm together, one in each SIMD lane.
pub const FLOYD_LANE_COUNT: usize = 16;
/// Each of these rounds updates both halves of a value.
const FEISTEL_ROUND_COUNT: usize = 6;

/// One value for each SIMD lane.
pub type FloydLanes = [u32; FLOYD_LANE_COUNT];

/// The random key and the fanout of one relation in one hop.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SamplingRule {
    key: u64,
    /// At most `u32::MAX`, which selects every edge.
    fanout: u64,
    /// 1 to sample with replacement, else 0.
    replace: u64,
}

/// The sampling rules of one hop.
pub struct HopRules {
    /// The hop's random key, with which LABOR hashes the source nodes.
    pub key: u64,
    /// A homogeneous graph has one entry.
    pub by_relation: SmallVec<[SamplingRule; 1]>,
}

impl HopRules {
    /// Returns the rules that select every edge of each relation of `graph`.
    pub fn for_all_edges(graph: &Graph) -> Self {
        let rule = SamplingRule { key: 0, fanout: u32::MAX.into(), replace: 0 };
        Self { key: 0, by_relation: SmallVec::from_elem(rule, graph.count_relations()) }
    }

    /// Returns the words that `from_words` reads on another rank.
    pub fn to_words(&self) -> Vec<i64> {
        [&[self.key as i64], bytemuck::cast_slice(&self.by_relation)].concat()
    }

    pub fn from_words(words: &[i64]) -> Self {
        Self { key: words[0] as u64, by_relation: bytemuck::cast_slice(&words[1..]).into() }
    }

    /// Returns `get_max_row_length` for each relation.
    pub fn list_max_row_lengths(&self, graph: &Graph) -> Vec<usize> {
        self.by_relation.iter().map(|rule| rule.get_max_row_length(graph)).collect()
    }

    /// Whether any relation is sampled with replacement.
    pub fn has_replacement(&self) -> bool {
        self.by_relation.iter().any(|rule| rule.has_replacement())
    }

    /// Returns an upper bound on the edges in a row of `relation`, or 0 if there is no such
    /// relation.
    pub fn get_max_row_length(&self, graph: &Graph, relation: usize) -> usize {
        self.by_relation.get(relation).map_or(0, |rule| rule.get_max_row_length(graph))
    }
}

impl SamplingRule {
    /// A `fanout` of -1 selects every edge once.
    #[inline]
    pub fn new(key: u64, fanout: i64, replace: bool) -> Result<Self> {
        ensure!(
            fanout >= -1,
            ValueError,
            "a fanout is {fanout}; it must be 0 or more, or -1 for all edges"
        );
        let replace = replace && fanout != -1;
        ensure!(
            !replace || fanout as usize <= MAX_ITEM_COUNT,
            MemoryError,
            "a fanout of {fanout} with replacement is past a hop's limit of {MAX_ITEM_COUNT} edges"
        );
        Ok(Self { key, fanout: (fanout as u64).min(u32::MAX.into()), replace: replace.into() })
    }

    /// Returns the rule that gives row `first_row + i` the key that `self` gives row `i`.
    pub fn with_first_row(self, first_row: usize) -> Self {
        Self { key: rewind_key(self.key, first_row as u64), ..self }
    }

    pub fn with_zero_fanout(self) -> Self {
        Self { fanout: 0, ..self }
    }

    pub fn get_fanout(self) -> usize {
        self.fanout as usize
    }

    pub fn has_replacement(self) -> bool {
        self.replace != 0
    }

    #[inline(always)]
    pub fn derive_row_key(self, row: usize) -> u64 {
        generate_u64(self.key, row as u64)
    }

    /// Returns the number of edges that are sampled from a row with `degree` candidates.
    #[inline(always)]
    pub fn count_samples(self, degree: u32) -> usize {
        (if self.replace != 0 && degree > 0 { self.fanout } else { self.fanout.min(degree.into()) })
            as usize
    }

    /// Returns an upper bound on `count_samples` over the rows of `graph`.
    pub fn get_max_row_length(self, graph: &Graph) -> usize {
        self.count_samples(graph.max_degree as u32)
    }

    /// Whether to sample whole rows with `sample_floyd`. Otherwise `sample_offsets` computes any
    /// part of a row.
    pub fn uses_floyd(self) -> bool {
        self.replace == 0 && self.fanout as usize <= MAX_FLOYD_FANOUT
    }

    /// Writes sample `step` of row `row_ids[lane]` to `offsets[step][lane]`. Steps beyond a
    /// row's sample count get a small offset that the caller ignores.
    pub fn sample_floyd(
        self,
        row_ids: &FloydLanes,
        degrees: &FloydLanes,
        offsets: &mut [FloydLanes],
    ) {
        run_floyd(self.key, self.fanout as u32, row_ids, degrees, offsets);
    }

    /// Fills `offsets` with the samples of `row`, starting at sample index `first_step`.
    #[inline]
    pub fn sample_offsets(self, row: usize, degree: u32, first_step: u32, offsets: &mut [u32]) {
        if self.replace != 0 {
            return sample_with_replacement(self.derive_row_key(row), degree, first_step, offsets);
        }
        offsets.iter_mut().zip(first_step..).for_each(|(offset, step)| *offset = step);
        if u64::from(degree) > self.fanout {
            permute_indices(self.derive_row_key(row), degree, offsets);
        }
    }
}

/// Floyd's algorithm (Bentley and Floyd, 1987), whose cost does not depend on the degree. Step `i`
/// takes a random offset in `0..=degree - fanout + i`, or that upper limit if the offset is a
/// duplicate.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2+bmi1+bmi2"))]
fn run_floyd(
    key: u64,
    fanout: u32,
    row_ids: &FloydLanes,
    degrees: &FloydLanes,
    offsets: &mut [FloydLanes],
) {
    let derive_row_key = |lane: usize| generate_u64(key, row_ids[lane].into());
    let get_max_offset =
        |lane: usize, step: usize| degrees[lane].wrapping_sub(fanout).wrapping_add(step as u32);
    if target_cfg_f!(target_feature = "avx512dq") {
        let row_keys: [u64; FLOYD_LANE_COUNT] = std::array::from_fn(derive_row_key);
        for (step, candidates) in offsets.iter_mut().enumerate() {
            for lane in 0..FLOYD_LANE_COUNT {
                candidates[lane] = scale_to_bound(
                    generate_u64(row_keys[lane], step as u64),
                    get_max_offset(lane, step).wrapping_add(1),
                );
            }
        }
    } else {
        // Without 64-bit SIMD multiplication, scalar code is faster, and it can skip the rows that
        // take all their edges.
        let mut lane_mask = (0..FLOYD_LANE_COUNT)
            .fold(0_u32, |mask, lane| mask | u32::from(degrees[lane] > fanout) << lane);
        while lane_mask != 0 {
            let lane = lane_mask.trailing_zeros() as usize % FLOYD_LANE_COUNT;
            let row_key = derive_row_key(lane);
            for (step, candidates) in offsets.iter_mut().enumerate() {
                let product = u128::from(generate_u64(row_key, step as u64))
                    * u128::from(get_max_offset(lane, step) + 1);
                candidates[lane] = (product >> 64) as u32;
                prevent_loop_vectorization();
            }
            lane_mask &= lane_mask - 1;
        }
    }
    replace_duplicates(fanout, degrees, offsets);
}

/// Replaces each offset that an earlier step of its lane has taken by the step's upper limit.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn replace_duplicates(fanout: u32, degrees: &FloydLanes, offsets: &mut [FloydLanes]) {
    // A minimum XOR of 0 indicates a duplicate. Rows with `degree <= fanout` start at 0, so they
    // take their edges in order.
    let initial_min_xor = degrees.map(|degree| if degree <= fanout { 0 } else { u32::MAX });
    let mut max_offsets = degrees.map(|degree| degree.saturating_sub(fanout));
    let mut step = 0;
    while let Some((earlier_steps, [current, ..])) = offsets.split_at_mut_checked(step) {
        let (candidates, mut min_xor) = (*current, initial_min_xor);
        for earlier in &*earlier_steps {
            min_xor =
                std::array::from_fn(|lane| min_xor[lane].min(earlier[lane] ^ candidates[lane]));
            prevent_loop_vectorization();
        }
        *current = std::array::from_fn(|lane| {
            if min_xor[lane] == 0 { max_offsets[lane] } else { candidates[lane] }
        });
        (max_offsets, step) = (max_offsets.map(|offset| offset + 1), step + 1);
    }
}

/// Stops the compiler from vectorizing across the iterations of the enclosing loop, for loops where
/// that is slower.
#[inline(always)]
pub fn prevent_loop_vectorization() {
    // SAFETY: the assembly block is empty.
    unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2"))]
fn sample_with_replacement(row_key: u64, degree: u32, first_step: u32, offsets: &mut [u32]) {
    for (i, offset) in offsets.iter_mut().enumerate() {
        *offset = scale_to_bound(generate_u64(row_key, u64::from(first_step) + i as u64), degree);
    }
}

/// Maps `indices` through the pseudorandom permutation of `0..length` that `key` selects.
///
/// The permutation is a Feistel network over a slightly larger domain, with cycle walking (Black
/// and Rogaway, 2002): it is reapplied until the result is below `length`.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2"))]
pub fn permute_indices(key: u64, length: u32, indices: &mut [u32]) {
    let low_bits = (u32::BITS - (length - 1).leading_zeros()) / 2;
    let (low_bound, high_bound) = (1 << low_bits, ((length - 1) >> low_bits) + 1);
    let round_keys: [u64; FEISTEL_ROUND_COUNT] =
        std::array::from_fn(|round| generate_u64(key, round as u64));
    let hash_half = |half: u32, half_key: u64, bound: u32| {
        let mixed = half.wrapping_add(half_key as u32).wrapping_mul(0x85EB_CA6B);
        (((mixed ^ (mixed >> 15)).wrapping_mul(0xC2B2_AE35) >> 16) * bound) >> 16
    };
    let apply_round = |index: u32, round_key: u64| {
        let low = index.wrapping_add(hash_half(index >> low_bits, round_key, low_bound))
            & (low_bound - 1);
        let high = (index >> low_bits) + hash_half(low, round_key >> 32, high_bound);
        high.min(high.wrapping_sub(high_bound)) << low_bits | low
    };
    for round_key in round_keys {
        indices.iter_mut().for_each(|index| *index = apply_round(*index, round_key));
    }
    for index in indices {
        while *index >= length {
            *index = round_keys.into_iter().fold(*index, apply_round);
        }
    }
}
