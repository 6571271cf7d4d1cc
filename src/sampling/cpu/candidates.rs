//! Finds the candidate edges of each row: those of its relation that are within its time limits,
//! have a positive weight, and are not excluded.

use crate::base::Result;
use crate::graph::{Csc, EdgeAttributes, RelationSegments};
use crate::memory::prefetch;
use crate::primitives::{SEARCH_BATCH_SIZE, find_partition_points};
use crate::sampling::context::SamplingContext;
use crate::sampling::exclusion::{ExclusionIndex, skip_excluded_positions};
use crate::sampling::params::{Frontier, FrontierTrees};
use crate::sampling::request::{SamplingMethod, SamplingOptions};
use crate::sampling::rule::FloydLanes;
use crate::sampling::segment::RowSegment;
use crate::tensor::{IndexArray, IndexElement, with_ids};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const ROW_PREFETCH_DISTANCE: usize = 64;

/// The `degree + skipped_count` consecutive CSC positions of one row.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct EdgeRange {
    pub start: usize,
    /// The number of candidates.
    pub degree: u32,
    /// The number of edges that are excluded or have zero weight.
    pub skipped_count: u32,
}

/// The prefix sums of a per-edge value.
#[derive(Clone, Copy)]
pub struct PrefixSums<'a> {
    /// Indexed by CSC position.
    pub all_edges: &'a IndexArray,
    /// Indexed like the list of excluded positions.
    excluded_edges: &'a [i64],
}

/// What determines the candidate edges of a frontier's rows.
pub struct CandidateEdges<'a> {
    pub csc: &'a Csc,
    attributes: &'a EdgeAttributes,
    pub options: SamplingOptions,
    frontier: &'a Frontier<'a>,
    /// `frontier.row_ids` as a slice.
    row_ids: Option<&'a [i32]>,
    exclusion_index: Option<&'a ExclusionIndex>,
    /// The excluded edges that `load_rows` has found so far, if no two rows have the same edges.
    found_exclusion_count: AtomicUsize,
    /// `None` unless the sample is weighted.
    pub weights: Option<PrefixSums<'a>>,
    /// Counts the edges with a positive weight. Also `None` if no weight is zero.
    positive_counts: Option<PrefixSums<'a>>,
}

impl EdgeRange {
    /// Returns the range in which every position is a candidate.
    fn from_positions(positions: Range<usize>) -> Self {
        Self { start: positions.start, degree: positions.len() as u32, skipped_count: 0 }
    }

    #[inline(always)]
    pub fn get_positions(&self) -> Range<usize> {
        self.start..self.start + (self.degree + self.skipped_count) as usize
    }
}

impl<'a> PrefixSums<'a> {
    fn new(all_edges: &'a Option<IndexArray>, excluded: &'a Option<IndexArray>) -> Option<Self> {
        let excluded_edges = excluded.as_ref().map_or(&[][..], IndexArray::as_typed);
        Some(Self { all_edges: all_edges.as_ref()?, excluded_edges })
    }

    #[inline(always)]
    fn sum_positions(self, positions: Range<usize>) -> i64 {
        self.all_edges
            .get_value(positions.end)
            .wrapping_sub(self.all_edges.get_value(positions.start))
    }

    /// Returns the sum over a range of the list of excluded positions.
    #[inline(always)]
    pub fn sum_excluded(self, exclusions: Range<usize>) -> i64 {
        if exclusions.is_empty() {
            0
        } else {
            self.excluded_edges[exclusions.end].wrapping_sub(self.excluded_edges[exclusions.start])
        }
    }
}

/// Sets `rows[i]` to the range that `offsets` has at index `get_index(i, rows)`.
fn load_ranges<O: IndexElement>(
    offsets: &[O],
    rows: &mut [EdgeRange],
    get_index: impl Fn(usize, &[EdgeRange]) -> usize,
) {
    for i in 0..rows.len() {
        let upcoming = (i + ROW_PREFETCH_DISTANCE).min(rows.len() - 1);
        let upcoming_offset = offsets.as_ptr().wrapping_add(get_index(upcoming, rows));
        // The row's end may be in the next cache line.
        prefetch(upcoming_offset);
        prefetch(upcoming_offset.wrapping_add(1));
        let index = get_index(i, rows);
        let (start, end) = (offsets[index].to_usize(), offsets[index + 1].to_usize());
        rows[i] = EdgeRange { start, degree: (end - start) as u32, skipped_count: 0 };
    }
}

/// Converts each of `rows` from the range of its node's segments to the range of the node's edges
/// of `relation`.
fn select_relation(segments: &RelationSegments, relation: usize, rows: &mut [EdgeRange]) {
    let relations = segments.relations.as_typed::<i32>();
    for i in 0..rows.len() {
        let upcoming = (i + ROW_PREFETCH_DISTANCE).min(rows.len() - 1);
        prefetch(relations.as_ptr().wrapping_add(rows[upcoming].start));
        rows[i].start =
            RelationSegments::find_segment_in_range(relations, rows[i].get_positions(), relation);
    }
    with_ids!(segments.edge_offsets.as_slice(), |offsets| {
        load_ranges(offsets, rows, |i, rows| rows[i].start);
    });
}

/// Narrows row `i` to the edges with `0 < get_cutoff(i) - time < window`. Each row is sorted by
/// time.
fn restrict_by_time<T: IndexElement>(
    times: &[T],
    window: Option<i64>,
    rows: &mut [EdgeRange],
    get_cutoff: impl Fn(usize) -> i64,
) {
    for (batch, rows) in rows.chunks_mut(SEARCH_BATCH_SIZE).enumerate() {
        let mut cutoffs = [0; SEARCH_BATCH_SIZE];
        let mut ranges = [const { 0..0 }; SEARCH_BATCH_SIZE];
        for (lane, row) in rows.iter().enumerate() {
            cutoffs[lane] = get_cutoff(batch * SEARCH_BATCH_SIZE + lane);
            ranges[lane] = row.get_positions();
        }
        find_partition_points(times, &mut ranges, |lane, position| {
            times[position].to_i64() < cutoffs[lane]
        });
        for (row, range) in rows.iter_mut().zip(&mut ranges) {
            *range = row.start..range.start;
            *row = EdgeRange::from_positions(range.clone());
        }
        let Some(window) = window else { continue };
        find_partition_points(times, &mut ranges, |lane, position| {
            cutoffs[lane].abs_diff(times[position].to_i64()) >= window as u64
        });
        for (row, range) in rows.iter_mut().zip(ranges) {
            *row = EdgeRange::from_positions(range.start..row.get_positions().end);
        }
    }
}

impl<'a> CandidateEdges<'a> {
    pub fn new(context: &'a SamplingContext, frontier: &'a Frontier) -> Result<Self> {
        let (attributes, excluded) =
            (&context.attributes, frontier.excluded.get_weight_sums(context)?);
        Ok(Self {
            csc: &context.csc,
            attributes,
            options: context.options,
            frontier,
            row_ids: frontier.row_ids.map(IndexArray::as_typed),
            exclusion_index: frontier.excluded.get_index(),
            found_exclusion_count: 0.into(),
            weights: PrefixSums::new(&attributes.weight_prefix_sums, &excluded.weight_prefix_sums),
            positive_counts: PrefixSums::new(
                &attributes.positive_weight_counts,
                &excluded.positive_weight_counts,
            ),
        })
    }

    /// Returns the index from which `row` derives its random key.
    #[inline(always)]
    pub fn get_row_id(&self, row: usize) -> usize {
        self.row_ids.map_or(row, |row_ids| row_ids[row] as usize)
    }

    /// Returns `get_row_id` for the rows from `first_row` on. Lanes past the last row are arbitrary.
    #[inline(always)]
    pub fn list_row_ids(&self, first_row: usize) -> FloydLanes {
        match self.row_ids {
            None => std::array::from_fn(|lane| (first_row + lane) as u32),
            Some(row_ids) => std::array::from_fn(|lane| {
                row_ids.get(first_row + lane).map_or(0, |&row_id| row_id as u32)
            }),
        }
    }

    /// Whether the edge at `position` is neither excluded nor of zero weight.
    pub fn is_candidate(&self, position: usize) -> bool {
        self.count_candidates(position..position + 1).degree == 1
    }

    /// Fills consecutive `rows` of `segment`, starting with the frontier node at `first_node`.
    pub fn load_rows(&self, segment: &RowSegment, first_node: usize, rows: &mut [EdgeRange]) {
        let Self { csc, attributes, options, frontier, .. } = self;
        let (offsets, relation_segments) = match (&attributes.segments, frontier.row_ids) {
            (Some(segments), Some(_)) => (&segments.edge_offsets, None),
            (Some(segments), None) => (&segments.node_offsets, Some(segments)),
            (None, _) => (&csc.indptr, None),
        };
        with_ids!(frontier.nodes.as_slice(), |nodes| {
            let nodes = &nodes[first_node..first_node + rows.len()];
            with_ids!(offsets.as_slice(), |offsets| load_ranges(offsets, rows, |i, _| nodes[i]
                .to_usize()))
        });
        if let Some(relation_segments) = relation_segments {
            select_relation(relation_segments, segment.relation, rows);
        }
        if let Some(FrontierTrees { tree_ids, times: cutoffs }) = &frontier.trees
            && let Some(times) = &attributes.times
            && segment.is_timed()
        {
            let get_cutoff = |i| cutoffs.get_value(tree_ids.get_value(first_node + i) as usize);
            with_ids!(times.as_slice(), |times| restrict_by_time(
                times,
                options.window,
                rows,
                get_cutoff
            ));
        }
        if self.positive_counts.is_some() {
            rows.iter_mut().for_each(|row| *row = self.count_candidates(row.get_positions()));
        } else if let Some(index) = self.exclusion_index {
            self.subtract_exclusions(index, rows);
        }
        if options.method == SamplingMethod::Recent && segment.is_timed() {
            self.keep_most_recent(segment.rule.get_fanout(), rows);
        }
    }

    /// Removes the excluded edges from the degrees of `rows`. It stops once all have been found, which
    /// is usually among the first rows, since those are the seeds.
    fn subtract_exclusions(&self, index: &ExclusionIndex, rows: &mut [EdgeRange]) {
        let unfound_count = index.get_positions().len() - self.found_exclusion_count.load(Relaxed);
        let (are_rows_disjoint, mut found_count) = (self.frontier.has_distinct_rows, 0);
        for row in rows {
            if are_rows_disjoint && found_count == unfound_count {
                break;
            }
            row.skipped_count = index.find_in_range(row.get_positions()).len() as u32;
            row.degree -= row.skipped_count;
            found_count += row.skipped_count as usize;
        }
        if are_rows_disjoint {
            self.found_exclusion_count.fetch_add(found_count, Relaxed);
        }
    }

    /// Narrows each row to its last `fanout` candidates.
    fn keep_most_recent(&self, fanout: usize, rows: &mut [EdgeRange]) {
        for row in rows.iter_mut().filter(|row| row.degree as usize > fanout) {
            let mut first_kept = [row.start + row.degree as usize - fanout];
            self.map_to_graph_positions(row, &mut first_kept);
            let ([start], end) = (first_kept, row.get_positions().end);
            *row = EdgeRange {
                start,
                degree: fanout as u32,
                skipped_count: (end - start - fanout) as u32,
            };
        }
    }

    /// Returns the indices in `get_excluded_positions` of the exclusions within `positions`.
    #[inline(always)]
    pub fn find_exclusions(&self, positions: Range<usize>) -> Range<usize> {
        let Some(index) = self.exclusion_index else { return 0..0 };
        index.find_in_range(positions)
    }

    pub fn get_excluded_positions(&self) -> &[i64] {
        self.exclusion_index.map_or(&[], ExclusionIndex::get_positions)
    }

    #[inline(always)]
    fn count_candidates(&self, positions: Range<usize>) -> EdgeRange {
        let exclusions = self.find_exclusions(positions.clone());
        let degree = match self.positive_counts {
            Some(counts) => {
                (counts.sum_positions(positions.clone()) - counts.sum_excluded(exclusions)) as usize
            }
            None => positions.len() - exclusions.len(),
        };
        let skipped_count = (positions.len() - degree) as u32;
        EdgeRange { start: positions.start, degree: degree as u32, skipped_count }
    }

    /// Converts `target` from a cumulative sum over a row's non-excluded edges to one over all its
    /// edges. `exclusions` is the row's result from `find_exclusions`.
    pub fn add_excluded_sum(
        &self,
        sums: PrefixSums,
        row_start: usize,
        exclusions: Range<usize>,
        target: i64,
    ) -> i64 {
        let (first, excluded) = (exclusions.start, self.get_excluded_positions());
        let mut range = [exclusions];
        find_partition_points(excluded, &mut range, |_, index| {
            sums.sum_positions(row_start..excluded[index] as usize)
                - sums.sum_excluded(first..index)
                <= target
        });
        target + sums.sum_excluded(first..range[0].start)
    }

    /// Replaces each `row.start + i` in `positions` by the CSC position of the row's candidate `i`.
    #[inline(always)]
    pub fn map_to_graph_positions(&self, row: &EdgeRange, positions: &mut [usize]) {
        if row.skipped_count > 0 {
            self.skip_non_candidates(row, positions);
        }
    }

    fn skip_non_candidates(&self, row: &EdgeRange, positions: &mut [usize]) {
        if let (Some(index), None) = (self.exclusion_index, self.positive_counts) {
            let excluded = &index.get_positions()[index.count_below(row.start)..];
            return skip_excluded_positions(&excluded[..row.skipped_count as usize], positions);
        }
        let exclusions = self.find_exclusions(row.get_positions());
        let has_zero_weights = exclusions.len() < row.skipped_count as usize;
        let Some(positive_counts) = self.positive_counts.filter(|_| has_zero_weights) else {
            return skip_excluded_positions(&self.get_excluded_positions()[exclusions], positions);
        };
        with_ids!(positive_counts.all_edges.as_slice(), |counts| {
            let counts = &counts[row.start..=row.get_positions().end];
            for position in positions {
                let candidate = (*position - row.start) as i64;
                let rank = self.add_excluded_sum(
                    positive_counts,
                    row.start,
                    exclusions.clone(),
                    candidate,
                );
                let end =
                    counts.partition_point(|count| count.to_i64() - counts[0].to_i64() <= rank);
                *position = row.start + end - 1;
            }
        });
    }
}
