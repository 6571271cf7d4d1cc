//! Weighted sampling by inverse transform: a sample is the edge whose interval of the row's weight
//! prefix sums contains a random target. Many searches are interleaved so that their cache misses
//! overlap.

use super::candidates::{CandidateEdges, EdgeRange, PrefixSums};
use crate::base::random::generate_u64;
use crate::memory::prefetch;
use crate::primitives::iter_set_bits;
use crate::sampling::rule::{MAX_FLOYD_FANOUT, SamplingRule};
use multiversion::multiversion;
use std::hint::select_unpredictable;
use std::ops::Range;

/// The number of interleaved searches.
const LANE_COUNT: usize = 64;
/// Each round of a search examines this many edges around its estimate.
const WINDOW_SIZE: usize = 16;
/// The first rounds estimate by linear interpolation, and later ones bisect.
const INTERPOLATION_ROUND_COUNT: usize = 3;

/// A search among the edges `low..high` for the one whose weight interval contains `target`.
#[derive(Clone, Copy, Default)]
struct Search {
    low: usize,
    high: usize,
    /// The prefix sum at `low`, to which `target` is relative.
    base: i64,
    /// The total weight of `low..high`.
    total: i64,
    target: i64,
    /// The first edge that the current round examines.
    window_start: usize,
}

/// A row that is being sampled.
#[derive(Clone, Default)]
struct WeightedRow {
    /// A search over the whole row, without a target.
    initial_search: Search,
    /// The row's range in the list of excluded positions.
    exclusions: Range<usize>,
    key: u64,
    /// The index in the output of the row's first sample.
    output_start: usize,
}

/// The edge that each lane sampled in one step, without replacement.
struct RemovedEdges {
    /// Where the edge was removed from the lane's remaining cumulative weight.
    offsets: [i64; LANE_COUNT],
    weights: [i64; LANE_COUNT],
}

/// What one call of `InverseCdfSampler::sample_rows` has sampled.
pub struct SampledCounts {
    pub row_count: usize,
    pub edge_count: usize,
}

pub struct InverseCdfSampler<'a> {
    candidates: &'a CandidateEdges<'a>,
    weights: PrefixSums<'a>,
    /// `weights.all_edges` as a slice.
    prefix_sums: &'a [i64],
    /// One row for each lane.
    lanes: Vec<WeightedRow>,
    searches: Vec<Search>,
    /// One entry for each completed step.
    removed: Vec<RemovedEdges>,
}

/// Returns the uniform random value in `0..total_weight` for a row's sample number `step`.
fn sample_target(row_key: u64, step: usize, total_weight: i64) -> i64 {
    ((u128::from(generate_u64(row_key, step as u64)) * total_weight as u128) >> 64) as i64
}

/// `min` may compile to a branch, which would mispredict here.
#[inline(always)]
fn select_min(left: i64, right: i64) -> i64 {
    select_unpredictable(left < right, left, right)
}

impl Search {
    /// Chooses the window of the next round, and prefetches it.
    #[inline(always)]
    fn prefetch_window(&mut self, prefix_sums: &[i64], round: usize) {
        const HALF_WINDOW: i64 = WINDOW_SIZE as i64 / 2;
        let length = (self.high - self.low) as i64;
        let fraction = if round < INTERPOLATION_ROUND_COUNT {
            self.target as f32 / self.total as f32
        } else {
            0.5
        };
        // SAFETY: `0 <= target < total`, so the product is finite and at most about `length`.
        let estimate = unsafe { (fraction * length as f32).to_int_unchecked::<i64>() };
        let start = select_min(estimate, length - HALF_WINDOW) - HALF_WINDOW;
        self.window_start = self.low + select_unpredictable(start > 0, start as usize, 0);
        [0, WINDOW_SIZE / 2, WINDOW_SIZE].into_iter().for_each(|offset| {
            let position = select_min((self.window_start + offset) as i64, self.high as i64);
            prefetch(prefix_sums.as_ptr().wrapping_add(position as usize));
        });
    }

    /// Narrows the search to one edge of the window, or to the edges before or after the window.
    #[inline(always)]
    fn search_window(&mut self, prefix_sums: &[i64]) {
        let start = self.window_start;
        let end = select_min((start + WINDOW_SIZE) as i64, self.high as i64) as usize;
        let sum_before = |position: usize| prefix_sums[position].wrapping_sub(self.base);
        let mut found = start;
        for stride in [8, 4, 2, 1] {
            let probe = select_min((found + stride) as i64, end as i64) as usize;
            found = select_unpredictable(sum_before(probe) <= self.target, probe, found);
        }
        let (is_before, is_after) =
            (self.target < sum_before(start), self.target >= sum_before(end));
        let low =
            select_unpredictable(is_before, self.low, select_unpredictable(is_after, end, found));
        let high = select_unpredictable(
            is_before,
            start,
            select_unpredictable(is_after, self.high, found + 1),
        );
        let (low_sum, high_sum) = (sum_before(low), sum_before(high));
        *self = Self {
            low,
            high,
            base: self.base.wrapping_add(low_sum),
            total: high_sum - low_sum,
            target: self.target - low_sum,
            window_start: 0,
        };
    }
}

/// Runs 1 to `LANE_COUNT` searches to completion. Each ends with its edge in `low`, that edge's
/// weight in `total`, and `target` relative to the start of that edge.
#[inline(always)]
fn run_searches(prefix_sums: &[i64], searches: &mut [Search]) {
    let mut active_mask = u64::MAX >> (LANE_COUNT - searches.len());
    for round in 0.. {
        for lane in iter_set_bits(active_mask) {
            searches[lane].prefetch_window(prefix_sums, round);
        }
        for lane in iter_set_bits(std::mem::take(&mut active_mask)) {
            let search = &mut searches[lane];
            search.search_window(prefix_sums);
            active_mask |= u64::from(search.high - search.low > 1) << lane;
        }
        if active_mask == 0 {
            return;
        }
    }
}

impl<'a> InverseCdfSampler<'a> {
    /// Returns `None` if the sample is not weighted.
    pub fn new(candidates: &'a CandidateEdges) -> Option<Self> {
        let weights = candidates.weights?;
        Some(Self {
            candidates,
            weights,
            prefix_sums: weights.all_edges.as_typed(),
            lanes: Vec::new(),
            searches: Vec::new(),
            removed: Vec::new(),
        })
    }

    fn load_row(&self, row: &EdgeRange, key: u64, output_start: usize) -> WeightedRow {
        let Range { start: low, end: high } = row.get_positions();
        let base = self.prefix_sums[low];
        let exclusions =
            if row.skipped_count > 0 { self.candidates.find_exclusions(low..high) } else { 0..0 };
        let total = self.prefix_sums[high].wrapping_sub(base);
        let initial_search = Search { low, high, base, total, target: 0, window_start: 0 };
        WeightedRow { initial_search, exclusions, key, output_start }
    }

    /// Returns the total weight of the row's edges that are not excluded.
    #[inline(always)]
    fn sum_candidate_weights(&self, row: &WeightedRow) -> i64 {
        row.initial_search.total - self.weights.sum_excluded(row.exclusions.clone())
    }

    /// Returns the search for `target`, a cumulative weight over the row's non-excluded edges.
    #[inline(always)]
    fn create_search(&self, row: &WeightedRow, mut target: i64) -> Search {
        if !row.exclusions.is_empty() {
            let (start, exclusions) = (row.initial_search.low, row.exclusions.clone());
            target = self.candidates.add_excluded_sum(self.weights, start, exclusions, target);
        }
        Search { target, ..row.initial_search }
    }

    /// Prefetches the prefix sums at both ends of `row`.
    #[inline(always)]
    pub fn prefetch_row(&self, row: Option<&EdgeRange>) {
        if let Some(Range { start, end }) = row.map(EdgeRange::get_positions) {
            [start, end].into_iter().for_each(|position| prefetch(&self.prefix_sums[position]));
        }
    }

    /// Enqueues the samples `steps` of `row`, with replacement, for the last `steps.len()` elements
    /// of `output`. Successive calls extend the same `output`, and `flush_samples` completes it.
    pub fn enqueue_samples(
        &mut self,
        row: &EdgeRange,
        key: u64,
        steps: Range<usize>,
        output: &mut [usize],
    ) {
        let output_start = output.len() - steps.len();
        let row = self.load_row(row, key, output_start);
        let total_weight = self.sum_candidate_weights(&row);
        if output_start == 0 {
            self.searches.clear();
        }
        for (step, output_index) in steps.zip(output_start..) {
            self.searches.push(self.create_search(&row, sample_target(key, step, total_weight)));
            if self.searches.len() == LANE_COUNT {
                self.flush_samples(&mut output[..=output_index]);
            }
        }
    }

    /// Runs the enqueued searches, and writes their results to the end of `output`.
    pub fn flush_samples(&mut self, output: &mut [usize]) {
        if !self.searches.is_empty() {
            run_independent_searches(self.prefix_sums, &mut self.searches);
        }
        let start = output.len() - self.searches.len();
        for (position, search) in output[start..].iter_mut().zip(self.searches.drain(..)) {
            *position = search.low;
        }
    }

    /// Samples a prefix of `rows` without replacement, as far as it fits in `output` and in the
    /// lanes. `first_row` is the index of `rows[0]` in the hop.
    pub fn sample_rows(
        &mut self,
        rule: SamplingRule,
        first_row: usize,
        rows: &[EdgeRange],
        output: &mut [usize],
    ) -> SampledCounts {
        let (mut row_count, mut edge_count) = (0, 0);
        self.lanes.clear();
        for row in rows {
            let sample_count = rule.count_samples(row.degree);
            if edge_count + sample_count > output.len() || self.lanes.len() == LANE_COUNT {
                break;
            }
            let upcoming = rows.get(row_count + LANE_COUNT);
            self.prefetch_row(upcoming.filter(|row| row.degree as usize > rule.get_fanout()));
            if sample_count < row.degree as usize {
                let key = rule.derive_row_key(self.candidates.get_row_id(first_row + row_count));
                self.lanes.push(self.load_row(row, key, edge_count));
            } else {
                let positions = &mut output[edge_count..edge_count + sample_count];
                positions
                    .iter_mut()
                    .zip(row.start..)
                    .for_each(|(output, position)| *output = position);
                self.candidates.map_to_graph_positions(row, positions);
            }
            (row_count, edge_count) = (row_count + 1, edge_count + sample_count);
        }
        if !self.lanes.is_empty() {
            sample_lanes(self, rule.get_fanout().min(MAX_FLOYD_FANOUT), output);
        }
        SampledCounts { row_count, edge_count }
    }
}

/// Samples `fanout` edges of each lane's row. Each step samples a target in the remaining weight,
/// and adds the weights of the earlier samples that precede it, so there is no rejection.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw+bmi2", "x86_64+avx2+bmi1+bmi2"))]
fn sample_lanes(sampler: &mut InverseCdfSampler, fanout: usize, output: &mut [usize]) {
    let (mut remaining_weights, mut targets) = ([0; LANE_COUNT], [0; LANE_COUNT]);
    for (remaining, row) in remaining_weights.iter_mut().zip(&sampler.lanes) {
        *remaining = sampler.sum_candidate_weights(row);
    }
    sampler.removed.clear();
    for step in 0..fanout {
        for (lane, row) in sampler.lanes.iter().enumerate() {
            targets[lane] = sample_target(row.key, step, remaining_weights[lane]);
        }
        let mut row_targets = targets;
        for RemovedEdges { offsets, weights } in &sampler.removed {
            for lane in 0..LANE_COUNT {
                row_targets[lane] += if offsets[lane] <= targets[lane] { weights[lane] } else { 0 };
            }
        }
        sampler.searches.clear();
        for (row, &target) in sampler.lanes.iter().zip(&row_targets) {
            sampler.searches.push(sampler.create_search(row, target));
        }
        run_searches(sampler.prefix_sums, &mut sampler.searches);

        let mut latest = RemovedEdges { offsets: [0; LANE_COUNT], weights: [0; LANE_COUNT] };
        for (lane, (row, search)) in sampler.lanes.iter().zip(&sampler.searches).enumerate() {
            output[row.output_start + step] = search.low;
            (latest.offsets[lane], latest.weights[lane]) =
                (targets[lane] - search.target, search.total);
            remaining_weights[lane] -= search.total;
        }
        for RemovedEdges { offsets, .. } in &mut sampler.removed {
            for lane in 0..LANE_COUNT {
                offsets[lane] -=
                    if offsets[lane] > targets[lane] { latest.weights[lane] } else { 0 };
            }
        }
        sampler.removed.push(latest);
    }
}

/// `run_searches` with runtime dispatch on the CPU's features.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn run_independent_searches(prefix_sums: &[i64], searches: &mut [Search]) {
    run_searches(prefix_sums, searches);
}
