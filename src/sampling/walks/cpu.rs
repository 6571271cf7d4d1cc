//! Random walks on the CPU. A group of walks advances in lockstep, one lane for each, and each stage
//! of a step prefetches for the next, so that the lanes' cache misses overlap.

use super::node2vec::{EdgeIntervals, find_equal_range, scale_word, to_unit_interval};
use super::params::{
    ATTEMPTS_PER_ROUND, WORDS_PER_ROUND, WORDS_PER_STEP, WalkBiases, WalkParams, count_rounds,
};
use crate::base::random::generate_u64;
use crate::graph::{AdjacencyList, get_guide_bucket};
use crate::memory::prefetch;
use crate::parallel::{self, Chunks};
use crate::primitives::{SEARCH_BATCH_SIZE, find_partition_points, iter_set_bits};
use crate::tensor::{IndexArrayMut, IndexElement, with_ids};
use std::ops::Range;

const LANE_COUNT: usize = SEARCH_BATCH_SIZE;
const MIN_STEPS_PER_TASK: usize = 512;
/// The previous node of a walk that is at its start.
const NO_NODE: u32 = u32::MAX;

/// The state of up to `LANE_COUNT` walks. A mask has a bit for each lane.
struct WalkGroup {
    keys: [u64; LANE_COUNT],
    seeds: [u32; LANE_COUNT],
    nodes: [u32; LANE_COUNT],
    previous_nodes: [u32; LANE_COUNT],
    /// The counter of the current step's word 0.
    first_word: u64,
    /// The out-edges of `nodes`, and their total weight.
    rows: [Range<usize>; LANE_COUNT],
    row_weights: [u64; LANE_COUNT],
    /// The position of the edge that the current attempt proposes.
    positions: [usize; LANE_COUNT],
}

/// Returns the lanes of `mask` for which `predicate` holds.
#[inline(always)]
fn filter_lanes(mask: u64, mut predicate: impl FnMut(usize) -> bool) -> u64 {
    iter_set_bits(mask).fold(0, |result, lane| result | u64::from(predicate(lane)) << lane)
}

impl WalkGroup {
    fn new(params: &WalkParams, walks: Range<usize>) -> Self {
        let get_walk = |lane: usize| (walks.start + lane).min(walks.end - 1);
        let seeds: &[i64] = params.seeds.as_typed();
        let seeds = std::array::from_fn(|lane| {
            seeds[get_walk(lane) / params.settings.walks_per_seed] as u32
        });
        Self {
            keys: std::array::from_fn(|lane| {
                generate_u64(params.settings.key, get_walk(lane) as u64)
            }),
            seeds,
            nodes: seeds,
            previous_nodes: [NO_NODE; LANE_COUNT],
            first_word: 0,
            rows: [const { 0..0 }; LANE_COUNT],
            row_weights: [0; LANE_COUNT],
            positions: [0; LANE_COUNT],
        }
    }

    #[inline(always)]
    fn generate_word(&self, lane: usize, index: u64) -> u64 {
        generate_u64(self.keys[lane], self.first_word + index)
    }

    /// Loads the rows of `mask`, and returns the lanes that are not at a dead end.
    #[inline(always)]
    fn load_rows(&mut self, list: &AdjacencyList, edges: EdgeIntervals, mask: u64) -> u64 {
        with_ids!(list.offsets.as_slice(), |offsets| {
            for lane in iter_set_bits(mask) {
                prefetch(offsets.as_ptr().wrapping_add(self.nodes[lane] as usize));
            }
            for lane in iter_set_bits(mask) {
                let node = self.nodes[lane] as usize;
                self.rows[lane] = offsets[node].to_usize()..offsets[node + 1].to_usize();
            }
        });
        if let Some((sums, _)) = edges.weights {
            for row in iter_set_bits(mask).map(|lane| &self.rows[lane]) {
                [row.start, row.end].into_iter().for_each(|position| prefetch(&sums[position]));
            }
        }
        filter_lanes(mask, |lane| {
            self.row_weights[lane] = edges.sum_weights(self.rows[lane].clone());
            self.row_weights[lane] > 0
        })
    }

    /// Samples an edge by weight for each lane of `mask`, from the step's word `word_index`.
    #[inline(always)]
    fn propose_edges(&mut self, edges: EdgeIntervals, mask: u64, word_index: u64) {
        let get_point = |group: &Self, lane: usize| {
            scale_word(group.generate_word(lane, word_index), group.row_weights[lane])
        };
        let Some((sums, guides)) = edges.weights else {
            for lane in iter_set_bits(mask) {
                self.positions[lane] = self.rows[lane].start + get_point(self, lane) as usize;
                prefetch(edges.destinations.as_ptr().wrapping_add(self.positions[lane]));
            }
            return;
        };
        let mut points = [0; LANE_COUNT];
        for lane in iter_set_bits(mask) {
            points[lane] = get_point(self, lane);
            let row = &self.rows[lane];
            self.positions[lane] = row.start + get_guide_bucket(points[lane], row.len());
            prefetch(&guides[self.positions[lane]]);
        }
        for lane in iter_set_bits(mask) {
            let first = self.rows[lane].start + guides[self.positions[lane]] as usize;
            prefetch(&sums[first + 1]);
            prefetch(&edges.destinations[first]);
        }
        for lane in iter_set_bits(mask) {
            self.positions[lane] = edges.find_position(self.rows[lane].clone(), points[lane]);
        }
    }

    #[inline(always)]
    fn take_first_order_step(&mut self, edges: EdgeIntervals, mask: u64) {
        self.propose_edges(edges, mask, 1);
        for lane in iter_set_bits(mask) {
            self.nodes[lane] = edges.destinations[self.positions[lane]];
        }
    }

    /// `load_rows` and `take_first_order_step` for equal weights, in fewer passes. `next_list` has the
    /// rows of the next step. Returns the lanes that moved.
    #[inline(always)]
    fn take_uniform_step(
        &mut self,
        list: &AdjacencyList,
        next_list: &AdjacencyList,
        mask: u64,
    ) -> u64 {
        let destinations = list.get_host_nodes();
        let moving = with_ids!(list.offsets.as_slice(), |offsets| filter_lanes(mask, |lane| {
            let node = self.nodes[lane] as usize;
            let (start, end) = (offsets[node].to_usize(), offsets[node + 1].to_usize());
            let offset = scale_word(self.generate_word(lane, 1), (end - start) as u64);
            self.positions[lane] = start + offset as usize;
            prefetch(destinations.as_ptr().wrapping_add(self.positions[lane]));
            start < end
        }));
        with_ids!(next_list.offsets.as_slice(), |offsets| {
            for lane in iter_set_bits(moving) {
                self.nodes[lane] = destinations[self.positions[lane]];
                prefetch(offsets.as_ptr().wrapping_add(self.nodes[lane] as usize));
            }
        });
        moving
    }

    /// Advances the lanes of `mask` along relation `index` of the metapath, and returns those that
    /// were not at a dead end.
    #[inline(always)]
    fn take_step(&mut self, params: &WalkParams, index: usize, mask: u64) -> u64 {
        let step_edges = &params.metapath[index];
        if step_edges.weights.is_none() && params.second_order.is_none() {
            let next_edges = params.metapath.get(index + 1).unwrap_or(&params.metapath[0]);
            return self.take_uniform_step(step_edges.out_edges, next_edges.out_edges, mask);
        }
        let edges = EdgeIntervals::new(step_edges);
        let moving = self.load_rows(step_edges.out_edges, edges, mask);
        match params.second_order {
            None => self.take_first_order_step(edges, moving),
            Some((in_edges, biases)) => {
                self.take_second_order_step(edges, in_edges, biases, moving)
            }
        }
        moving
    }

    /// Rejection sampling under an envelope of 1. If `biases.back` exceeds that, each attempt first
    /// returns with the probability of the excess (Yang et al., 2019).
    fn take_second_order_step(
        &mut self,
        edges: EdgeIntervals,
        in_edges: &AdjacencyList,
        biases: WalkBiases,
        mask: u64,
    ) {
        let previous_nodes = self.previous_nodes;
        for lane in iter_set_bits(mask) {
            self.previous_nodes[lane] = self.nodes[lane];
        }
        let mut pending = filter_lanes(mask, |lane| previous_nodes[lane] != NO_NODE);
        self.take_first_order_step(edges, mask & !pending);
        let excess_weights = self.compute_excess_weights(edges, biases, &previous_nodes, pending);
        let sources = in_edges.get_host_nodes();
        let mut source_rows = [const { 0..0 }; LANE_COUNT];
        with_ids!(in_edges.offsets.as_slice(), |offsets| {
            for lane in iter_set_bits(pending) {
                let node = previous_nodes[lane] as usize;
                source_rows[lane] = offsets[node].to_usize()..offsets[node + 1].to_usize();
            }
        });
        for round in 0.. {
            let round_start = round * WORDS_PER_ROUND;
            for first_word in (0..ATTEMPTS_PER_ROUND).map(|attempt| round_start + 1 + 3 * attempt) {
                if pending == 0 {
                    return;
                }
                if biases.back > 1.0 {
                    pending = filter_lanes(pending, |lane| {
                        self.nodes[lane] = previous_nodes[lane];
                        let total = excess_weights[lane] + self.row_weights[lane] as i64 as f64;
                        let point =
                            to_unit_interval(self.generate_word(lane, first_word + 2)) * total;
                        point >= excess_weights[lane]
                    });
                }
                self.propose_edges(edges, pending, first_word);
                // The search is needed only where the two biases decide differently.
                let (mut rejected, mut rejected_if_common) = (0, 0);
                for lane in iter_set_bits(pending) {
                    self.nodes[lane] = edges.destinations[self.positions[lane]];
                    let variate = to_unit_interval(self.generate_word(lane, first_word + 1));
                    let is_back = self.nodes[lane] == previous_nodes[lane];
                    let [other, common] =
                        if is_back { [biases.back; 2] } else { [biases.other, biases.common] };
                    rejected |= u64::from(variate >= other) << lane;
                    rejected_if_common |= u64::from(variate >= common) << lane;
                }
                let undecided = rejected ^ rejected_if_common;
                pending = rejected ^ search_rows(sources, &source_rows, &self.nodes, undecided).0;
            }
            pending = filter_lanes(pending, |lane| {
                let (row, sources) = (self.rows[lane].clone(), &sources[source_rows[lane].clone()]);
                if round + 1 < count_rounds(row.len().min(sources.len())) {
                    return true;
                }
                let words =
                    [1, 2].map(|index| self.generate_word(lane, 3 * ATTEMPTS_PER_ROUND + index));
                self.nodes[lane] =
                    edges.sample_exactly(row, sources, previous_nodes[lane], biases, words);
                false
            });
        }
    }

    /// Returns the biased weight of each lane's edges back, beyond the envelope.
    fn compute_excess_weights(
        &self,
        edges: EdgeIntervals,
        biases: WalkBiases,
        previous_nodes: &[u32; LANE_COUNT],
        mask: u64,
    ) -> [f64; LANE_COUNT] {
        let mut excess_weights = [0.0; LANE_COUNT];
        if biases.back > 1.0 {
            let (found, starts) = search_rows(edges.destinations, &self.rows, previous_nodes, mask);
            for lane in iter_set_bits(found) {
                let (start, end) = (starts[lane], self.rows[lane].end);
                let is_repeated =
                    edges.destinations[start + 1..end].first() == Some(&previous_nodes[lane]);
                let positions = match is_repeated {
                    true => find_equal_range(edges.destinations, start..end, previous_nodes[lane]),
                    false => start..start + 1,
                };
                excess_weights[lane] = edges.sum_weights(positions) as f64 * (biases.back - 1.0);
            }
        }
        excess_weights
    }

    /// Runs the walks of the first `output.len() / params.count_columns()` lanes.
    fn run_walks<T: IndexElement>(&mut self, params: &WalkParams, output: &mut [T]) {
        let (settings, column_count) = (params.settings, params.count_columns());
        let mut active = u64::MAX >> (LANE_COUNT - output.len() / column_count);
        output.fill(T::from_usize(usize::MAX));
        let mut column = 0;
        let mut record_nodes = |nodes: &[u32; LANE_COUNT], mask: u64| {
            for lane in iter_set_bits(mask) {
                output[lane * column_count + column] = T::from_usize(nodes[lane] as usize);
            }
            column += 1;
        };
        if settings.records_traversals == 0 {
            record_nodes(&self.nodes, active);
        }
        for (index, step) in (0..params.metapath.len()).cycle().zip(0..settings.step_count) {
            self.first_word = step as u64 * WORDS_PER_STEP;
            let completes_metapath = index + 1 == params.metapath.len();
            if settings.stop_threshold > 0 && index == 0 && step > 0 {
                active = filter_lanes(active, |lane| {
                    self.generate_word(lane, 0) >= settings.stop_threshold
                });
            }
            let mut restarting = 0;
            if settings.restart_threshold > 0 && completes_metapath {
                restarting = filter_lanes(active, |lane| {
                    self.generate_word(lane, 0) < settings.restart_threshold
                });
            }
            let moving = self.take_step(params, index, active & !restarting);
            for lane in iter_set_bits(restarting) {
                (self.nodes[lane], self.previous_nodes[lane]) = (self.seeds[lane], NO_NODE);
            }
            active = moving | restarting;
            if active == 0 {
                return;
            }
            if settings.records_traversals == 0 || completes_metapath {
                record_nodes(&self.nodes, active);
            }
        }
    }
}

/// Searches `nodes[rows[lane]]` for `queries[lane]`, for each lane of `mask`. Returns the lanes that
/// have a match, and each one's first position.
#[inline(always)]
fn search_rows(
    nodes: &[u32],
    rows: &[Range<usize>; LANE_COUNT],
    queries: &[u32; LANE_COUNT],
    mask: u64,
) -> (u64, [usize; LANE_COUNT]) {
    let (mut ranges, mut packed_queries) = ([const { 0..0 }; LANE_COUNT], [0; LANE_COUNT]);
    for (index, lane) in iter_set_bits(mask).enumerate() {
        (ranges[index], packed_queries[index]) = (rows[lane].clone(), queries[lane]);
    }
    find_partition_points(nodes, &mut ranges[..mask.count_ones() as usize], |index, position| {
        nodes[position] < packed_queries[index]
    });
    let (mut found, mut starts) = (0, [0; LANE_COUNT]);
    for (range, lane) in ranges.iter().zip(iter_set_bits(mask)) {
        starts[lane] = range.start;
        let is_found = range.start < rows[lane].end && nodes[range.start] == queries[lane];
        found |= u64::from(is_found) << lane;
    }
    (found, starts)
}

pub fn run_walks(params: &WalkParams, output: &mut IndexArrayMut) {
    let column_count = params.count_columns();
    // Few walks are spread over the threads, at the cost of unused lanes.
    let walks_per_thread = params.count_walks().div_ceil(parallel::get_thread_count());
    let min_walks_per_task = MIN_STEPS_PER_TASK.div_ceil(params.settings.step_count + 1);
    let full_task_size = (4 * min_walks_per_task).next_multiple_of(LANE_COUNT);
    let walks_per_task = walks_per_thread.clamp(min_walks_per_task, full_task_size);
    with_ids!(output.as_slice_mut(), |output| {
        Chunks::new(output.len(), walks_per_task * column_count).for_each_mut(
            output,
            |range, output| {
                let first_walks = (range.start / column_count..).step_by(LANE_COUNT);
                for (output, first_walk) in
                    output.chunks_mut(LANE_COUNT * column_count).zip(first_walks)
                {
                    let walks = first_walk..first_walk + output.len() / column_count;
                    WalkGroup::new(params, walks).run_walks(params, output);
                }
            },
        );
    });
}
