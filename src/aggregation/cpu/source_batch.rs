//! Lists a task's next few thousand source rows as one `u32` slice, so that the SIMD kernel is
//! independent of the row order and of the index types.

use super::simd::build_array;
use crate::aggregation::params::{EDGE_CHUNK_SIZE, SpmmParams};
use crate::memory::{CACHE_LINE_BYTES, prefetch, prefetch_to_l2};
use crate::tensor::{IndexElement, IndexType, with_ids};
use multiversion::multiversion;
use std::ops::Range;

/// A batch ends with the step that reaches this many sources or chunks.
const BATCH_SOURCE_COUNT: usize = 4096;
const MAX_BATCH_CHUNK_COUNT: usize = 1024;
/// The short rows that one vectorized step adds to a batch.
const ROWS_PER_STEP: usize = 8;
const MAX_SOURCE_COUNT: usize = BATCH_SOURCE_COUNT + ROWS_PER_STEP * EDGE_CHUNK_SIZE;
/// The maximum prefetch distance of the SIMD kernel, in sources.
pub const MAX_PREFETCH_DISTANCE: usize = 128;
/// With a row order, the distance in rows at which `indices` is prefetched.
const ROW_PREFETCH_DISTANCE: usize = 8;
const MAX_PREFETCH_STEPS_PER_ROW: usize = 32;
const COPY_BLOCK_LENGTH: usize = 16;

/// Chunks that one loop of the kernel reduces: consecutive rows of one chunk each, or one chunk of a
/// longer row. A chunk has up to `EDGE_CHUNK_SIZE` edges.
#[derive(Clone, Copy)]
pub struct ChunkGroup {
    pub first_edge: usize,
    pub first_row: u32,
    pub chunk_count: u16,
    pub has_earlier_chunk: bool,
    pub has_later_chunk: bool,
}

/// Consecutive chunks of a task, with their sources.
#[derive(Clone, Copy)]
pub struct SourceBatch<'a> {
    pub groups: &'a [ChunkGroup],
    /// The end of each chunk in `sources`.
    pub chunk_ends: &'a [u32],
    /// The dense matrix's row for each edge, which is not validated. At least
    /// `MAX_PREFETCH_DISTANCE` entries follow, which are only used for prefetching.
    pub sources: &'a [u32],
}

/// A cursor over a task's rows, with the buffers of its current batch.
pub struct BatchCursor {
    /// The positions in the row order that are not completely loaded yet.
    remaining_positions: Range<usize>,
    /// The number of edges already loaded from the first remaining row.
    offset_in_row: usize,
    /// Whether a group may have several rows.
    groups_rows: bool,
    groups: Vec<ChunkGroup>,
    chunk_ends: [u32; MAX_BATCH_CHUNK_COUNT + ROWS_PER_STEP],
    sources: [u32; MAX_SOURCE_COUNT + MAX_PREFETCH_DISTANCE + COPY_BLOCK_LENGTH],
}

impl BatchCursor {
    #[inline(always)]
    pub fn new(groups_rows: bool) -> Self {
        Self {
            remaining_positions: 0..0,
            offset_in_row: 0,
            groups_rows,
            groups: Vec::with_capacity(32),
            chunk_ends: [0; _],
            sources: [0; _],
        }
    }

    /// Starts a task, which has these `positions` in the row order.
    pub fn set_positions(&mut self, positions: Range<usize>) {
        (self.remaining_positions, self.offset_in_row) = (positions, 0);
    }

    pub fn has_remaining_rows(&self) -> bool {
        !self.remaining_positions.is_empty()
    }

    /// Loads the next batch. Returns `None` if a column is not an index of the row map.
    pub fn load_next_batch<'a>(&'a mut self, params: &'a SpmmParams) -> Option<SourceBatch<'a>> {
        let (csc, dense) = (params.csc, params.dense);
        self.groups.clear();
        let (chunk_count, source_count) = with_ids!(csc.indptr.as_slice(), |indptr| {
            match params.row_order {
                None => collect_consecutive_chunks(self, indptr),
                Some(row_order) => with_ids!(csc.indices.as_slice(), |indices| {
                    collect_reordered_chunks(self, row_order.as_typed(), indptr, indices)
                }),
            }
        });
        let (groups, chunk_ends) = (&self.groups[..], &self.chunk_ends[..chunk_count]);
        if params.row_order.is_none() {
            let (first_edge, padded_count) =
                (groups[0].first_edge, source_count + MAX_PREFETCH_DISTANCE);
            // As a `u32`, a negative int32 column is at least 2^31.
            let can_borrow_indices = csc.indices.get_index_type() == IndexType::Int32
                && dense.row_map.is_none()
                && dense.layout.row_count <= 1 << 31
                && first_edge + padded_count <= csc.indices.len();
            if can_borrow_indices {
                let columns = &csc.indices.as_typed::<i32>()[first_edge..];
                return Some(SourceBatch {
                    groups,
                    chunk_ends,
                    sources: bytemuck::cast_slice(columns),
                });
            }
            with_ids!(csc.indices.as_slice(), |indices| {
                let columns = &indices[first_edge..];
                convert_columns(&columns[..columns.len().min(padded_count)], &mut self.sources)
            });
        }
        if let Some(row_map) = &dense.row_map {
            with_ids!(row_map.as_slice(), |row_map| {
                for source in &mut self.sources[..source_count] {
                    *source = to_saturated_u32(*row_map.get(*source as usize)?);
                }
            });
        }
        Some(SourceBatch { groups, chunk_ends, sources: &self.sources })
    }
}

/// Converts a negative or too large `id` to `u32::MAX`, so that it stays out of range.
#[inline(always)]
fn to_saturated_u32<T: IndexElement>(id: T) -> u32 {
    if size_of::<T>() == 4 {
        return (id.to_i64() as i32 | id.to_i64() as i32 >> 31) as u32;
    }
    id.to_usize().min(u32::MAX as usize) as u32
}

/// Returns the chunk of `row` that starts `offset_in_row` edges into `edges`, and its edge count.
#[inline(always)]
fn create_chunk(row: usize, edges: Range<usize>, offset_in_row: usize) -> (ChunkGroup, usize) {
    let remaining_count = edges.end - edges.start - offset_in_row;
    let chunk = ChunkGroup {
        first_edge: edges.start + offset_in_row,
        first_row: row as u32,
        chunk_count: 1,
        has_earlier_chunk: offset_in_row > 0,
        has_later_chunk: remaining_count > EDGE_CHUNK_SIZE,
    };
    (chunk, remaining_count.min(EDGE_CHUNK_SIZE))
}

/// Fills the chunks of `cursor` without a row order. Returns the numbers of chunks and of sources.
#[multiversion(targets("x86_64+avx2"))]
fn collect_consecutive_chunks<Offset: IndexElement>(
    cursor: &mut BatchCursor,
    indptr: &[Offset],
) -> (usize, usize) {
    let (mut row, mut offset_in_row) = (cursor.remaining_positions.start, cursor.offset_in_row);
    let indptr = &indptr[..=cursor.remaining_positions.end];
    let (mut chunk_count, mut source_count) = (0, 0);
    let has_capacity = |chunk_count, source_count| {
        source_count < BATCH_SOURCE_COUNT && chunk_count < MAX_BATCH_CHUNK_COUNT
    };
    while has_capacity(chunk_count, source_count) && row + 1 < indptr.len() {
        let edges = indptr[row].to_usize()..indptr[row + 1].to_usize();
        let (mut group, edge_count) = create_chunk(row, edges, offset_in_row);
        source_count += edge_count;
        cursor.chunk_ends[chunk_count] = source_count as u32;
        chunk_count += 1;
        (row, offset_in_row) = if group.has_later_chunk {
            (row, offset_in_row + EDGE_CHUNK_SIZE)
        } else {
            (row + 1, 0)
        };
        let can_extend = cursor.groups_rows && !group.has_earlier_chunk && !group.has_later_chunk;
        while can_extend
            && has_capacity(chunk_count, source_count)
            && let Some(offsets) = indptr[row..].first_chunk::<{ ROWS_PER_STEP + 1 }>()
        {
            // The low 32 bits suffice, because a validated degree fits in them.
            let get_offset = |index: usize| offsets[index].to_usize() as u32;
            let degrees: [_; ROWS_PER_STEP] =
                build_array(|i| get_offset(i + 1).wrapping_sub(get_offset(i)));
            let first_offset = get_offset(0).wrapping_sub(source_count as u32);
            let ends: [_; ROWS_PER_STEP] =
                build_array(|i| get_offset(i + 1).wrapping_sub(first_offset));
            cursor.chunk_ends[chunk_count..][..ROWS_PER_STEP].copy_from_slice(&ends);
            let is_short = |degree: &u32| *degree <= EDGE_CHUNK_SIZE as u32;
            let row_count =
                if degrees.iter().fold(true, |are_short, degree| are_short & is_short(degree)) {
                    ROWS_PER_STEP
                } else {
                    degrees.into_iter().take_while(is_short).count()
                };
            (row, chunk_count) = (row + row_count, chunk_count + row_count);
            group.chunk_count += row_count as u16;
            source_count = cursor.chunk_ends[chunk_count - 1] as usize;
            if row_count < ROWS_PER_STEP {
                break;
            }
        }
        cursor.groups.push(group);
    }
    (cursor.remaining_positions.start, cursor.offset_in_row) = (row, offset_in_row);
    (chunk_count, source_count)
}

/// Fills the chunks and the sources of `cursor`, and returns the number of each.
#[multiversion(targets("x86_64+avx2"))]
fn collect_reordered_chunks<Offset: IndexElement, Index: IndexElement>(
    cursor: &mut BatchCursor,
    row_order: &[i32],
    indptr: &[Offset],
    indices: &[Index],
) -> (usize, usize) {
    let (mut position, mut offset_in_row) =
        (cursor.remaining_positions.start, cursor.offset_in_row);
    let (mut chunk_count, mut source_count) = (0, 0);
    let get_edge_range = |row: usize| indptr[row].to_usize()..indptr[row + 1].to_usize();
    while source_count < BATCH_SOURCE_COUNT
        && chunk_count < MAX_BATCH_CHUNK_COUNT
        && position < cursor.remaining_positions.end
    {
        let get_row_at_distance =
            |distance: usize| row_order[(position + distance).min(row_order.len() - 1)].to_usize();
        let upcoming_edges = get_edge_range(get_row_at_distance(ROW_PREFETCH_DISTANCE));
        // Each step prefetches several cache lines, so that most rows take the same branches.
        let step_count = if offset_in_row == 0 { MAX_PREFETCH_STEPS_PER_ROW } else { 0 };
        for first_edge in upcoming_edges.step_by(4 * COPY_BLOCK_LENGTH).take(step_count) {
            let step_start = indices.as_ptr().wrapping_add(first_edge);
            (0..4 * COPY_BLOCK_LENGTH)
                .step_by(CACHE_LINE_BYTES / size_of::<Index>())
                .for_each(|i| prefetch_to_l2(step_start.wrapping_add(i)));
        }
        prefetch(&indptr[get_row_at_distance(2 * ROW_PREFETCH_DISTANCE)]);
        let row = get_row_at_distance(0);
        let (chunk, edge_count) = create_chunk(row, get_edge_range(row), offset_in_row);
        copy_sources(&indices[chunk.first_edge..], edge_count, &mut cursor.sources[source_count..]);
        cursor.groups.push(chunk);
        cursor.chunk_ends[chunk_count] = (source_count + edge_count) as u32;
        (chunk_count, source_count) = (chunk_count + 1, source_count + edge_count);
        (position, offset_in_row) = if chunk.has_later_chunk {
            (position, offset_in_row + EDGE_CHUNK_SIZE)
        } else {
            (position + 1, 0)
        };
    }
    (cursor.remaining_positions.start, cursor.offset_in_row) = (position, offset_in_row);
    (chunk_count, source_count)
}

#[multiversion(targets("x86_64+avx2"))]
fn convert_columns<Index: IndexElement>(columns: &[Index], sources: &mut [u32]) {
    sources.iter_mut().zip(columns).for_each(|(source, &id)| *source = to_saturated_u32(id));
}

/// Copies the first `edge_count` columns. It rounds the count up to whole blocks if `columns` is
/// long enough, so that a short chunk needs no scalar loop.
#[inline(always)]
fn copy_sources<Index: IndexElement>(
    columns: &[Index],
    edge_count: usize,
    destination: &mut [u32],
) {
    let padded_count = edge_count.next_multiple_of(COPY_BLOCK_LENGTH);
    let Some(columns) = columns.get(..padded_count) else {
        return convert_columns(&columns[..edge_count], destination);
    };
    for (destination, block) in destination
        .as_chunks_mut::<COPY_BLOCK_LENGTH>()
        .0
        .iter_mut()
        .zip(columns.as_chunks::<COPY_BLOCK_LENGTH>().0)
    {
        *destination = build_array(|i| to_saturated_u32(block[i]));
    }
}
