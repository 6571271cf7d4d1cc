//! The CPU implementations of the primitives. Every array is on the host.

use super::params::{ConcatSegment, MaxOperand, SearchQueries};
use super::partition_points::SEARCH_BATCH_SIZE;
use crate::base::random;
use crate::parallel::{self, Chunks};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, with_ids};
use multiversion::multiversion;
use std::num::Wrapping;
use std::ops::Range;

/// The elements in one task of a sequential pass.
const ELEMENTS_PER_TASK: usize = 1 << 18;
const CONCAT_ELEMENTS_PER_TASK: usize = 1 << 16;
const QUERIES_PER_TASK: usize = 1 << 13;

pub fn reduce_max(ids: &IndexArray, operand: MaxOperand) -> usize {
    #[multiversion(targets("x86_64+avx512f+avx512vl", "x86_64+avx2"))]
    fn reduce_chunk<T: IndexElement>(ids: &[T], operand: MaxOperand) -> usize {
        match operand {
            MaxOperand::Elements => ids.iter().map(|id| id.to_usize()).fold(0, usize::max),
            MaxOperand::AdjacentDifferences => {
                let pairs = ids.iter().zip(&ids[1..]);
                pairs
                    .map(|(id, next)| next.to_usize().wrapping_sub(id.to_usize()))
                    .fold(0, usize::max)
            }
        }
    }

    // A chunk of differences also reads the first element of the next chunk.
    let overlap = usize::from(operand == MaxOperand::AdjacentDifferences);
    let chunks = Chunks::new(operand.count_values(ids.len()), ELEMENTS_PER_TASK);
    let chunk_maxima = with_ids!(ids.as_slice(), |ids| {
        chunks.map(|range| reduce_chunk(&ids[range.start..range.end + overlap], operand))
    });
    chunk_maxima.into_iter().fold(0, usize::max)
}

/// Returns the index of the first ID outside `0..bound`.
pub fn find_out_of_range(ids: &IndexArray, bound: usize) -> Option<usize> {
    // The maximum is vectorized and parallel, unlike the search.
    if ids.len() == 0 || reduce_max(ids, MaxOperand::Elements) < bound {
        return None;
    }
    let index = with_ids!(ids.as_slice(), |ids| ids.iter().position(|id| id.to_usize() >= bound));
    // The search finds nothing only if another thread modifies the array.
    Some(index.unwrap_or(0))
}

/// The arrays have the same length.
pub fn are_equal(left: &IndexArray, right: &IndexArray) -> bool {
    (0..left.len()).all(|index| left.get_value(index) == right.get_value(index))
}

/// Returns the wrapping sum of `hash(ids[i]) - hash(i)`, which is 0 for a permutation.
pub fn sum_hash_differences(ids: &IndexArray, key: u64) -> u64 {
    // A folded product costs one multiplication. Opening a stored graph hashes every edge ID.
    let other_key = random::generate_u64(key, 0);
    let hash = |value: usize| {
        let product = u128::from(value as u64 ^ key) * u128::from(value as u64 ^ other_key);
        Wrapping(product as u64 ^ (product >> 64) as u64)
    };
    let chunks = Chunks::new(ids.len(), ELEMENTS_PER_TASK);
    let chunk_sums: Vec<Wrapping<u64>> = with_ids!(ids.as_slice(), |ids| {
        chunks.map(|range| range.map(|index| hash(ids[index].to_usize()) - hash(index)).sum())
    });
    chunk_sums.into_iter().sum::<Wrapping<u64>>().0
}

/// Each task reads every ID and counts those in its own range of bins, so it needs no atomics.
pub fn count_occurrences(ids: &IndexArray, counts: &mut [i32]) {
    const BATCH_SIZE: usize = 1024;
    let bins_per_task = counts.len().div_ceil(parallel::get_thread_count()).max(ELEMENTS_PER_TASK);
    Chunks::new(counts.len(), bins_per_task).for_each_mut(counts, |bins, counts| {
        counts.fill(0);
        let mut local_bins = [0; BATCH_SIZE];
        with_ids!(ids.as_slice(), |ids| {
            for batch in ids.chunks(BATCH_SIZE) {
                // Compacts the task's IDs without a branch, which would be unpredictable.
                let mut match_count = 0;
                for local_bin in batch.iter().map(|id| id.to_usize().wrapping_sub(bins.start)) {
                    local_bins[match_count % BATCH_SIZE] = local_bin;
                    match_count += usize::from(local_bin < counts.len());
                }
                for &local_bin in &local_bins[..match_count] {
                    counts[local_bin] = counts[local_bin].wrapping_add(1);
                }
            }
        });
    });
}

pub fn compute_prefix_sum<T: IndexElement>(values: &mut [T]) {
    values[0] = T::from_usize(0);
    let chunk_size = ELEMENTS_PER_TASK.max(values.len() / parallel::get_thread_count());
    let chunks = Chunks::new(values.len(), chunk_size);
    // First each chunk's sum, then the sum of the chunks before it.
    let mut chunk_offsets = chunks.map(|range| {
        values[range].iter().fold(0, |sum: usize, value| sum.wrapping_add(value.to_usize()))
    });
    let mut total = 0_usize;
    for offset in &mut chunk_offsets {
        total = total.wrapping_add(std::mem::replace(offset, total));
    }
    chunks.for_each_mut(values, |range, values| {
        let mut sum = chunk_offsets[range.start / chunk_size];
        for value in values {
            sum = sum.wrapping_add(value.to_usize());
            *value = T::from_usize(sum);
        }
    });
}

pub fn expand_offsets(indptr: &IndexArray, rows: &mut IndexArrayMut) {
    fn expand_typed<T: IndexElement, R: IndexElement>(indptr: &[T], rows: &mut [R]) {
        Chunks::new(rows.len(), ELEMENTS_PER_TASK).for_each_mut(rows, |edges, rows| {
            let mut row = indptr.partition_point(|offset| offset.to_usize() <= edges.start) - 1;
            let mut start = 0;
            while start < rows.len() {
                let end = indptr[row + 1].to_usize().min(edges.end) - edges.start;
                rows[start..end].fill(R::from_usize(row));
                start = end;
                row += 1;
            }
        });
    }

    with_ids!(indptr.as_slice(), |indptr| {
        with_ids!(rows.as_slice_mut(), |rows| expand_typed(indptr, rows))
    });
}

pub fn search_sorted(sorted: &IndexArray, queries: SearchQueries, output: &mut IndexArrayMut) {
    let values = queries.as_array();
    let get_query = |index: usize| values.map_or(index as i64, |values| values.get_value(index));
    let chunks = Chunks::new(queries.len(), QUERIES_PER_TASK);
    with_ids!(sorted.as_slice(), |sorted| with_ids!(output.as_slice_mut(), |output| {
        chunks.for_each_mut(output, |range, output| {
            search_in_batches(sorted, |index| get_query(range.start + index), output);
        });
    }));
}

/// Queries are mostly ascending, so each batch first narrows `sorted` to a short window.
fn search_in_batches<T: IndexElement, R: IndexElement>(
    sorted: &[T],
    get_query: impl Fn(usize) -> i64,
    output: &mut [R],
) {
    let find_lower_bound = |ids: &[T], query: i64| ids.partition_point(|id| id.to_i64() < query);
    for (batch_index, output) in output.chunks_mut(SEARCH_BATCH_SIZE).enumerate() {
        let batch_start = batch_index * SEARCH_BATCH_SIZE;
        let queries = (batch_start..batch_start + output.len()).map(&get_query);
        let [window_start, window_end] = [queries.clone().min(), queries.clone().max()]
            .map(|query| find_lower_bound(sorted, query.expect("a batch is not empty")));
        let window = sorted.get(window_start..window_end).unwrap_or_default();
        for (result, query) in output.iter_mut().zip(queries) {
            *result = R::from_usize(window_start + find_lower_bound(window, query));
        }
    }
}

pub fn concatenate(
    segments: &[ConcatSegment],
    lookup_table: Option<&IndexArray>,
    output: &mut IndexArrayMut,
) {
    with_ids!(output.as_slice_mut(), |mut remaining| {
        for segment in segments {
            let output = remaining.split_off_mut(..segment.len).expect("the lengths were summed");
            fill_segment(segment, lookup_table, output);
        }
    });
}

/// Writes `map_value` of the elements `range` of `segment` to `output`.
fn fill_range<T>(
    segment: &ConcatSegment,
    range: Range<usize>,
    output: &mut [T],
    map_value: impl Fn(usize) -> T,
) {
    let (values, offset, repeat_count) = (output.iter_mut(), segment.offset, segment.repeat_count);
    let convert_id = |id: i64| map_value(id.wrapping_add(offset) as usize);
    match &segment.ids {
        Some(ids) => with_ids!(ids.as_slice(), |ids| {
            values.zip(&ids[range]).for_each(|(value, id)| *value = convert_id(id.to_i64()));
        }),
        // A separate arm, to avoid the division.
        None if repeat_count == 1 => {
            values.zip(range).for_each(|(value, index)| *value = convert_id(index as i64));
        }
        None => values.zip(range).for_each(|(value, index)| {
            *value = convert_id((index / repeat_count) as i64);
        }),
    }
}

fn fill_segment<T: IndexElement>(
    segment: &ConcatSegment,
    lookup_table: Option<&IndexArray>,
    output: &mut [T],
) {
    Chunks::new(segment.len, CONCAT_ELEMENTS_PER_TASK).for_each_mut(output, |range, output| {
        match lookup_table {
            None => fill_range(segment, range, output, T::from_usize),
            Some(table) => with_ids!(table.as_slice(), |table| {
                fill_range(segment, range, output, |id| T::from_usize(table[id].to_usize()))
            }),
        }
    });
}
