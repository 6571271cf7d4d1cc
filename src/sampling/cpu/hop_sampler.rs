//! Computes a hop's `indptr`, and then samples any chunk of its edges independently of the others.

use super::candidates::{CandidateEdges, EdgeRange};
use super::chunk_offsets::ChunkOffsets;
use super::inverse_cdf::InverseCdfSampler;
use super::top_k::{BUFFER_BYTES_PER_SAMPLE, LaborSources, TopKSampler};
use crate::base::Result;
use crate::execution::DeferredCount;
use crate::memory::{ScratchArray, ensure_available_memory, prefetch_to_l2};
use crate::parallel::{self, Chunks, DisjointSlice};
use crate::sampling::context::SamplingContext;
use crate::sampling::limits::check_item_count;
use crate::sampling::params::{Frontier, SampledHop};
use crate::sampling::request::SamplingMethod;
use crate::sampling::rule::{FLOYD_LANE_COUNT, FloydLanes, MAX_FLOYD_FANOUT, SamplingRule};
use crate::sampling::segment::{RowSegment, SamplingAlgorithm};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, with_ids};
use bytemuck::Zeroable;
use std::ops::Range;

pub const EDGES_PER_TASK: usize = 4096;
const ROWS_PER_TASK: usize = 8192;
const CHUNK_BOUNDARIES_PER_TASK: usize = 64;
/// The number of edges between the prefetch of a source and its load.
const SOURCE_PREFETCH_DISTANCE: usize = 256;
/// The maximum number of positions that are sampled between two rounds of source loads.
const BATCH_CAPACITY: usize = FLOYD_LANE_COUNT * MAX_FLOYD_FANOUT;

pub struct HopSampler<'a> {
    frontier: &'a Frontier<'a>,
    candidates: CandidateEdges<'a>,
    rows: ScratchArray<EdgeRange>,
    /// A copy of the frontier's tree IDs. The relabeler appends to the original while tasks read
    /// these.
    tree_ids: Option<IndexArray>,
    indptr: IndexArray,
}

/// The next sample to compute: number `step` of `row`.
#[derive(Clone, Copy)]
struct SampleCursor {
    row: usize,
    step: usize,
}

fn find_segment_of_row(frontier: &Frontier, row: usize) -> usize {
    frontier.segments.partition_point(|segment| segment.first_row <= row).saturating_sub(1)
}

/// Returns each segment that intersects `rows`, with the intersection.
fn split_by_segment<'a>(
    frontier: &'a Frontier,
    rows: Range<usize>,
) -> impl Iterator<Item = (&'a RowSegment, Range<usize>)> {
    let indices = find_segment_of_row(frontier, rows.start)..frontier.segments.len();
    let indices = indices.take_while(move |&index| frontier.segments[index].first_row < rows.end);
    indices.map(move |index| {
        let Range { start, end } = frontier.get_segment_rows(index, rows.end);
        (&frontier.segments[index], start.max(rows.start)..end.min(rows.end))
    })
}

/// Fills `rows` with their candidates, and returns the number of samples in each of `tasks`.
fn load_all_rows(
    frontier: &Frontier,
    candidates: &CandidateEdges,
    tasks: Chunks,
    rows: &mut [EdgeRange],
) -> Vec<usize> {
    let (first_active_row, rows) =
        (frontier.first_active_row.get_upper_bound(), DisjointSlice::new(rows));
    let load_segment_rows = |(segment, range): (&RowSegment, Range<usize>)| {
        let rule = segment.rule;
        let active_start = match rule.get_fanout() {
            0 => range.end,
            _ => first_active_row.clamp(range.start, range.end),
        };
        // SAFETY: `range` is within one task's rows, and tasks do not overlap.
        let rows = unsafe { rows.get_range_mut(range.clone()) };
        let (inactive, active) = rows.split_at_mut(active_start - range.start);
        inactive.fill(EdgeRange::zeroed());
        candidates.load_rows(
            segment,
            segment.first_node + (active_start - segment.first_row),
            active,
        );
        active.iter().map(|row| rule.count_samples(row.degree)).sum::<usize>()
    };
    tasks.map(|range| split_by_segment(frontier, range).map(load_segment_rows).sum())
}

/// Checks that every thread can allocate its top-k buffers, which grow infallibly.
fn check_top_k_memory(context: &SamplingContext, frontier: &Frontier, edge_count: usize) -> Result {
    let segments = frontier.segments.iter();
    let max_row_length = segments
        .filter(|segment| segment.algorithm == SamplingAlgorithm::TopK)
        .map(|segment| segment.rule.get_max_row_length(context.graph).min(edge_count))
        .fold(0, usize::max);
    ensure_available_memory(BUFFER_BYTES_PER_SAMPLE * max_row_length * parallel::get_thread_count())
}

/// Copies the tree IDs of the nodes that the first `row_count` rows refer to.
fn copy_tree_ids(frontier: &Frontier, row_count: usize) -> Result<Option<IndexArray>> {
    let Some(trees) = &frontier.trees else { return Ok(None) };
    let node_ends = frontier.segments.iter().enumerate().map(|(index, segment)| {
        segment.first_node + frontier.get_segment_rows(index, row_count).len()
    });
    let tree_ids = trees.tree_ids.slice_prefix(node_ends.fold(0, usize::max));
    with_ids!(tree_ids.as_slice(), |tree_ids| IndexArray::from_slice(tree_ids)).map(Some)
}

/// Prefetches the sources of the new `batch`, which follows `sampled_count` edges. For each one, it
/// loads the source that is `SOURCE_PREFETCH_DISTANCE` edges earlier.
#[inline(always)]
fn prefetch_and_load_sources<P: IndexElement, T: IndexElement>(
    indices: &[T],
    batch: &[usize],
    sampled_count: usize,
    positions: &[P],
    sources: &mut [T],
) {
    let warm_up_count = SOURCE_PREFETCH_DISTANCE.saturating_sub(sampled_count).min(batch.len());
    let (warm_up, steady) = batch.split_at(warm_up_count);
    warm_up.iter().for_each(|&position| prefetch_to_l2(indices.as_ptr().wrapping_add(position)));
    let first_load = (sampled_count + warm_up.len()).saturating_sub(SOURCE_PREFETCH_DISTANCE);
    let loads = sources[first_load..].iter_mut().zip(&positions[first_load..]);
    for (&upcoming, (source, position)) in steady.iter().zip(loads) {
        prefetch_to_l2(indices.as_ptr().wrapping_add(upcoming));
        *source = indices[position.to_usize()];
    }
}

impl<'a> HopSampler<'a> {
    /// Finds the candidates of each row, and computes `indptr`.
    pub fn new(context: &'a SamplingContext, frontier: &'a Frontier<'a>) -> Result<Self> {
        let row_count = frontier.row_count.get_upper_bound();
        let candidates = CandidateEdges::new(context, frontier)?;
        let (mut rows, tasks) =
            (ScratchArray::new(row_count)?, Chunks::new(row_count, ROWS_PER_TASK));
        let mut task_offsets = load_all_rows(frontier, &candidates, tasks, &mut rows);
        let edge_count = parallel::compute_exclusive_sum(&mut task_offsets);
        check_item_count("edges in a hop", edge_count)?;
        check_top_k_memory(context, frontier, edge_count)?;

        let index_type = context.csc.indptr.get_index_type();
        let mut indptr = IndexArrayMut::new(context.get_worker(), index_type, row_count + 1)?;
        with_ids!(indptr.as_slice_mut(), |indptr| {
            indptr[row_count] = IndexElement::from_usize(edge_count);
            tasks.for_each_mut(indptr, |task_rows, offsets| {
                let mut next_edge = task_offsets[task_rows.start / ROWS_PER_TASK];
                for (&RowSegment { rule, .. }, range) in
                    split_by_segment(frontier, task_rows.clone())
                {
                    let offsets = &mut offsets[range.start - task_rows.start..];
                    for (offset, row) in offsets.iter_mut().zip(&rows[range]) {
                        *offset = IndexElement::from_usize(next_edge);
                        next_edge += rule.count_samples(row.degree);
                    }
                }
            });
        });
        let tree_ids = copy_tree_ids(frontier, row_count)?;
        Ok(Self { frontier, candidates, rows, tree_ids, indptr: indptr.freeze() })
    }

    #[inline(always)]
    fn get_row_offset(&self, row: usize) -> usize {
        self.indptr.get_value(row) as usize
    }

    pub fn get_candidates(&self) -> &CandidateEdges<'a> {
        &self.candidates
    }

    pub fn get_rows(&self) -> &[EdgeRange] {
        &self.rows
    }

    /// Returns the tree of `row`, or 0 if the sample has no trees.
    pub fn get_tree(&self, row: usize) -> usize {
        self.tree_ids.as_ref().map_or(0, |tree_ids| {
            let segment = &self.frontier.segments[find_segment_of_row(self.frontier, row)];
            tree_ids.get_value(segment.first_node + row - segment.first_row) as usize
        })
    }

    pub fn count_edges(&self) -> usize {
        self.get_row_offset(self.rows.len())
    }

    fn find_row_of_edge(&self, edge: usize) -> usize {
        with_ids!(self.indptr.as_slice(), |indptr| {
            indptr.partition_point(|offset| offset.to_usize() <= edge) - 1
        })
    }

    /// Splits the hop's edges into chunks of about `chunk_size` for `sample_chunk`. If
    /// `can_fuse_relabeling` holds, each has fewer than `chunk_size + MAX_FLOYD_FANOUT` edges.
    pub fn split_edges(&self, chunk_size: usize) -> ChunkOffsets {
        let mut chunks = ChunkOffsets::with_chunk_size(self.count_edges(), chunk_size);
        let starts = chunks.get_starts_mut();
        Chunks::new(starts.len(), CHUNK_BOUNDARIES_PER_TASK).for_each_mut(starts, |_, starts| {
            for start in starts {
                let row = self.find_row_of_edge(*start);
                if self.frontier.segments[find_segment_of_row(self.frontier, row)]
                    .requires_whole_rows()
                {
                    *start = self.get_row_offset(row);
                }
            }
        });
        chunks
    }

    /// Allocates an array for the tree of each edge, if the sample is temporal.
    pub fn allocate_tree_ids(&self, context: &SamplingContext) -> Result<Option<IndexArrayMut>> {
        let index_type = context.csc.indices.get_index_type();
        let allocate = || IndexArrayMut::new(context.get_worker(), index_type, self.count_edges());
        self.tree_ids.is_some().then(allocate).transpose()
    }

    /// Writes the tree of each of `edges` to `output`.
    pub fn fill_tree_ids<T: IndexElement>(&self, edges: Range<usize>, output: &mut [T]) {
        const FIXED_LENGTH: usize = 16;
        let tree_ids: &[T] = self.tree_ids.as_ref().expect("the sample is temporal").as_typed();
        let remaining_rows = self.find_row_of_edge(edges.start)..self.rows.len();
        let mut start = 0;
        for (segment, rows) in split_by_segment(self.frontier, remaining_rows) {
            for row in rows {
                let end = self.get_row_offset(row + 1).min(edges.end) - edges.start;
                let tree = tree_ids[segment.first_node + row - segment.first_row];
                // A fixed-length store avoids mispredictions. The next row overwrites the excess.
                match output[start..].first_chunk_mut().filter(|_| end - start <= FIXED_LENGTH) {
                    Some(block) => *block = [tree; FIXED_LENGTH],
                    None => output[start..end].fill(tree),
                }
                start = end;
                if start == output.len() {
                    return;
                }
            }
        }
    }

    /// Samples the `edges` of one chunk from `split_edges`. It writes their CSC positions, and
    /// optionally the global IDs of their sources.
    pub fn sample_chunk<P: IndexElement, T: IndexElement>(
        &self,
        edges: Range<usize>,
        positions: &mut [P],
        mut sources: Option<&mut [T]>,
    ) {
        let indices: &[T] = self.candidates.csc.indices.as_typed();
        let first_row = self.find_row_of_edge(edges.start);
        let mut cursor =
            SampleCursor { row: first_row, step: edges.start - self.get_row_offset(first_row) };
        let mut buffer = [0; BATCH_CAPACITY + FLOYD_LANE_COUNT];
        let mut offsets = [[0; FLOYD_LANE_COUNT]; MAX_FLOYD_FANOUT];
        let labor = (self.candidates.options.method == SamplingMethod::Labor)
            .then_some(LaborSources { indices, hop_key: self.frontier.labor_key });
        let mut inverse_cdf = InverseCdfSampler::new(&self.candidates);
        let mut top_k = TopKSampler::new(&self.candidates, labor);
        let mut sampled_count = 0;
        for (segment, segment_rows) in split_by_segment(self.frontier, first_row..self.rows.len()) {
            let RowSegment { algorithm, rule, .. } = *segment;
            let segment_end = self.get_row_offset(segment_rows.end).min(edges.end) - edges.start;
            while sampled_count < segment_end {
                let (row, rows) = (cursor.row, &self.rows[cursor.row..segment_rows.end]);
                let max_count = (segment_end - sampled_count).min(BATCH_CAPACITY);
                let weighted =
                    inverse_cdf.as_mut().filter(|_| algorithm == SamplingAlgorithm::InverseCdf);
                let batch: &[usize] = match (algorithm, weighted) {
                    (SamplingAlgorithm::TopK, _) => {
                        cursor.row += top_k.sample_rows(rule, row, rows, max_count);
                        top_k.get_positions()
                    }
                    (_, weighted) if !rule.uses_floyd() => {
                        let batch = &mut buffer[..max_count.min(BATCH_CAPACITY / 4)];
                        self.sample_steps(
                            rule,
                            weighted,
                            &mut cursor,
                            offsets.as_flattened_mut(),
                            batch,
                        );
                        batch
                    }
                    (_, Some(weighted)) => {
                        let counts =
                            weighted.sample_rows(rule, row, rows, &mut buffer[..max_count]);
                        cursor.row += counts.row_count;
                        &buffer[..counts.edge_count]
                    }
                    (_, None) => {
                        let count =
                            self.sample_floyd_rows(rule, row, rows, &mut offsets, &mut buffer);
                        cursor.row += FLOYD_LANE_COUNT;
                        &buffer[..count.min(max_count)]
                    }
                };
                for (output, &position) in positions[sampled_count..].iter_mut().zip(batch) {
                    *output = P::from_usize(position);
                }
                if let Some(sources) = sources.as_deref_mut() {
                    prefetch_and_load_sources(indices, batch, sampled_count, positions, sources);
                }
                sampled_count += batch.len();
            }
            if sampled_count == edges.len() {
                break;
            }
            cursor = SampleCursor { row: segment_rows.end, step: 0 };
        }
        let loads = sources.unwrap_or_default().iter_mut().zip(&*positions);
        loads
            .skip(sampled_count.saturating_sub(SOURCE_PREFETCH_DISTANCE))
            .for_each(|(source, position)| *source = indices[position.to_usize()]);
    }

    /// Samples the first `FLOYD_LANE_COUNT` of `rows` into `batch`, and returns their edge count.
    /// `first_row` is the index of `rows[0]` in the hop, and `offsets` is scratch space.
    #[inline(always)]
    fn sample_floyd_rows(
        &self,
        rule: SamplingRule,
        first_row: usize,
        rows: &[EdgeRange],
        offsets: &mut [FloydLanes],
        batch: &mut [usize],
    ) -> usize {
        let degrees = std::array::from_fn(|lane| rows.get(lane).map_or(0, |row| row.degree));
        let offsets = &mut offsets[..rule.count_samples(degrees.into_iter().fold(0, u32::max))];
        rule.sample_floyd(&self.candidates.list_row_ids(first_row), &degrees, offsets);
        let mut edge_count = 0;
        for (lane, row) in (0..FLOYD_LANE_COUNT).zip(rows) {
            let sample_count = rule.count_samples(row.degree);
            // With a small fanout every row writes the same length, which avoids mispredictions.
            let write_count =
                if offsets.len() <= FLOYD_LANE_COUNT { offsets.len() } else { sample_count };
            for (position, step) in
                batch[edge_count..edge_count + write_count].iter_mut().zip(&*offsets)
            {
                *position = row.start + step[lane] as usize;
            }
            self.candidates
                .map_to_graph_positions(row, &mut batch[edge_count..edge_count + sample_count]);
            edge_count += sample_count;
        }
        edge_count
    }

    /// Fills `batch` with the samples from `cursor` on, and advances it. This applies to rules
    /// whose samples are independent, so `batch` may start and end within a row.
    fn sample_steps(
        &self,
        rule: SamplingRule,
        mut weighted: Option<&mut InverseCdfSampler>,
        cursor: &mut SampleCursor,
        offsets: &mut [u32],
        batch: &mut [usize],
    ) {
        let (SampleCursor { row: mut row_index, mut step }, mut start) = (*cursor, 0);
        while start < batch.len() {
            let row = &self.rows[row_index];
            let row_id = self.candidates.get_row_id(row_index);
            let count = (rule.count_samples(row.degree) - step).min(batch.len() - start);
            if let Some(weighted) = &mut weighted {
                weighted.prefetch_row(self.rows.get(row_index + FLOYD_LANE_COUNT));
                let row_key = rule.derive_row_key(row_id);
                weighted.enqueue_samples(
                    row,
                    row_key,
                    step..step + count,
                    &mut batch[..start + count],
                );
            } else {
                let (offsets, positions) =
                    (&mut offsets[..count], &mut batch[start..start + count]);
                rule.sample_offsets(row_id, row.degree, step as u32, offsets);
                for (position, offset) in positions.iter_mut().zip(offsets) {
                    *position = row.start + *offset as usize;
                }
                self.candidates.map_to_graph_positions(row, positions);
            }
            (start, step) = (start + count, step + count);
            if step == rule.count_samples(row.degree) {
                (row_index, step) = (row_index + 1, 0);
            }
        }
        if let Some(weighted) = weighted {
            weighted.flush_samples(batch);
        }
        *cursor = SampleCursor { row: row_index, step };
    }

    /// Combines `indptr` with the per-edge arrays that the caller has filled.
    pub fn into_hop(
        self,
        positions: IndexArrayMut,
        sources: Option<IndexArrayMut>,
        tree_ids: Option<IndexArrayMut>,
    ) -> SampledHop {
        SampledHop {
            edge_count: DeferredCount::Known(self.count_edges()),
            indptr: self.indptr,
            positions: positions.freeze(),
            sources: sources.map(IndexArrayMut::freeze),
            tree_ids: tree_ids.map(IndexArrayMut::freeze),
        }
    }
}
