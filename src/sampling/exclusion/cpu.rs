//! Finds the positions of excluded edges on the CPU.

use super::params::{PairQuery, RelationStart, RowKind};
use crate::base::Result;
use crate::execution::Executor;
use crate::filter::IdHashSet;
use crate::graph::{Csc, EdgeIdIndex, RelationSegments};
use crate::memory::{ScratchArray, ensure_available_memory, reserve_items};
use crate::parallel::Chunks;
use crate::primitives::{EdgeBlocks, iter_set_bits};
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};
use multiversion::multiversion;
use multiversion::target::match_target;

const ROWS_PER_TASK: usize = 256;
const BLOCK_LENGTH: usize = 32;
/// Up to this many sources are compared with a row by SIMD. More are put in a Bloom filter.
const MAX_DIRECT_SOURCE_COUNT: usize = 8;
const BLOOM_FILTER_BITS: usize = 1 << 16;

/// A row in the high 32 bits, and a source to find in that row in the low 32 bits.
type SearchKey = u64;

/// Returns the sorted positions of the edges whose original IDs are in `edge_ids`.
pub fn find_positions_by_id(index: &EdgeIdIndex, edge_ids: &IdHashSet) -> Result<IndexArray> {
    let mut positions = Vec::new();
    for position in edge_ids.iter_ids().flat_map(|id| index.find_positions(id)) {
        reserve_items(&mut positions, 1)?;
        positions.push(position);
    }
    positions.sort_unstable();
    IndexArray::from_slice(&positions)
}

/// Given the `prefix_sums` of a value over all edges, returns its int64 prefix sums over the edges
/// at `positions`, starting with 0.
pub fn scan_at_positions(
    executor: &Executor,
    prefix_sums: &IndexArray,
    positions: &IndexArray,
) -> Result<IndexArray> {
    let mut output = IndexArrayMut::new(executor, IndexType::Int64, positions.len() + 1)?;
    let sums = output.as_typed_mut::<i64>();
    sums[0] = 0;
    for (i, &position) in positions.as_typed::<i64>().iter().enumerate() {
        sums[i + 1] = sums[i]
            .wrapping_add(prefix_sums.get_value(position as usize + 1))
            .wrapping_sub(prefix_sums.get_value(position as usize));
    }
    Ok(output.freeze())
}

/// Writes to `rows[i]` the segment of `nodes[i]` for the relation that `starts` gives pair `i`.
pub fn find_segment_rows(
    segments: &RelationSegments,
    starts: &[RelationStart],
    nodes: &IndexArray,
    rows: &mut IndexArrayMut,
) {
    let rows = rows.as_typed_mut::<i64>().iter_mut();
    for (i, (row, &node)) in rows.zip(nodes.as_typed::<i64>()).enumerate() {
        let relation = starts[starts.partition_point(|start| start.first_pair <= i) - 1].relation;
        *row = segments.find_segment(node as usize, relation) as i64;
    }
}

/// Returns the sorted union of the positions that match `query` and `other_positions`. Each row is
/// read once.
pub fn find_pair_positions(
    query: &PairQuery,
    other_positions: Option<&IndexArray>,
) -> Result<IndexArray> {
    let keys = build_sorted_keys(query)?;
    let other_count = other_positions.map_or(0, IndexArray::len);
    // This covers the lists of rows and of their ranges, which are allocated infallibly.
    ensure_available_memory(32 * (keys.len() + other_count))?;
    let keys_by_row: Vec<_> = keys.chunk_by(|left, right| left >> 32 == right >> 32).collect();
    let positions_by_task = Chunks::new(keys_by_row.len(), ROWS_PER_TASK)
        .map(|range| scan_rows(&query.csc, &keys_by_row[range]));
    let positions_by_task: Vec<_> = positions_by_task.into_iter().collect::<Result<_>>()?;

    let mut positions = Vec::new();
    let match_count: usize = positions_by_task.iter().map(Vec::len).sum();
    reserve_items(&mut positions, match_count + other_count)?;
    positions.extend(positions_by_task.into_iter().flatten());
    if let Some(other_positions) = other_positions {
        positions.extend(other_positions.as_typed::<i64>());
        // The stable sort merges two ascending runs in linear time, with a temporary buffer.
        ensure_available_memory(size_of_val(&positions[..]))?;
        positions.sort();
        positions.dedup();
    }
    IndexArray::from_slice(&positions)
}

fn build_sorted_keys(query: &PairQuery) -> Result<ScratchArray<SearchKey>> {
    let direction_count = if query.row_kind == RowKind::Nodes { 2 } else { 1 };
    let mut keys = ScratchArray::<SearchKey>::new(direction_count * query.sources.len())?;
    for (i, pair_keys) in keys.chunks_mut(direction_count).enumerate() {
        let (source, row) = (query.sources.get_value(i) as u64, query.rows.get_value(i) as u64);
        // With one direction, the second assignment overwrites the first.
        pair_keys[direction_count - 1] = source << 32 | row;
        pair_keys[0] = row << 32 | source;
    }
    keys.sort_unstable();
    Ok(keys)
}

/// Returns the ascending positions that match `keys_by_row`.
fn scan_rows(csc: &Csc, keys_by_row: &[&[SearchKey]]) -> Result<Vec<i64>> {
    let get_edge_range = |keys: &&[SearchKey]| {
        let row = (keys[0] >> 32) as usize;
        with_ids!(csc.indptr.as_slice(), |indptr| indptr[row].to_usize()
            ..indptr[row + 1].to_usize())
    };
    let ranges: Vec<_> = keys_by_row.iter().map(get_edge_range).collect();
    let blocks = EdgeBlocks::new(ranges.iter().cloned())?;
    with_ids!(csc.indices.as_slice(), |indices| scan_blocks(&blocks, indices, keys_by_row))
}

#[multiversion(targets("x86_64+avx512f+avx512vl+avx512bw", "x86_64+avx2"))]
fn scan_blocks<T: IndexElement>(
    blocks: &EdgeBlocks<BLOCK_LENGTH>,
    indices: &[T],
    keys_by_row: &[&[SearchKey]],
) -> Result<Vec<i64>> {
    // The blocks with a match are listed without a branch, which would be unpredictable.
    let mut matched_blocks = ScratchArray::<[usize; 2]>::new(blocks.len())?;
    let (matched_blocks, mut matched_count) = (&mut matched_blocks[..], 0);
    let (mut matches, mut index) = (Vec::new(), 0);
    while index < blocks.len() {
        let (block, sources) = (blocks[index], blocks.load_sources(index, indices));
        let (keys, edge_count) = (keys_by_row[block.row as usize], block.remaining_count as usize);
        if keys.len() > MAX_DIRECT_SOURCE_COUNT {
            append_positions(&matched_blocks[..std::mem::take(&mut matched_count)], &mut matches)?;
            let row = &indices[block.first_position..][..edge_count];
            scan_with_bloom_filter(row, block.first_position, keys, &mut matches)?;
            index += edge_count.div_ceil(BLOCK_LENGTH).max(1);
            continue;
        }
        // Most rows have one or two keys, and so take the same branches.
        let mut match_mask = 0_u32;
        for pair_index in 0..keys.len().div_ceil(2) {
            let get_source = |index: usize| T::from_usize(keys[index] as u32 as usize);
            let (first, second) = (get_source(pair_index), get_source(keys.len() - 1 - pair_index));
            let mut flags = [0_u8; BLOCK_LENGTH];
            for lane in 0..BLOCK_LENGTH {
                let is_match = (sources[lane] == first) | (sources[lane] == second);
                flags[lane] = u8::from(is_match) * u8::MAX;
            }
            match_mask |= match_target! {
                "x86_64+avx2" => std::arch::x86_64::_mm256_movemask_epi8(bytemuck::cast(flags)) as u32,
                _ => (0..BLOCK_LENGTH).fold(0, |mask, lane| mask | u32::from(flags[lane] & 1) << lane),
            };
        }
        let match_mask = match_mask as usize & ((1 << edge_count.min(BLOCK_LENGTH)) - 1);
        matched_blocks[matched_count] = [block.first_position, match_mask];
        matched_count += usize::from(match_mask != 0);
        index += 1;
    }
    append_positions(&matched_blocks[..matched_count], &mut matches)?;
    Ok(matches)
}

/// Appends to `matches` the position of each set bit, given pairs of a first position and a mask.
fn append_positions(matched_blocks: &[[usize; 2]], matches: &mut Vec<i64>) -> Result {
    for &[first_position, mask] in matched_blocks {
        reserve_items(matches, BLOCK_LENGTH)?;
        matches.extend(iter_set_bits(mask as u64).map(|lane| (first_position + lane) as i64));
    }
    Ok(())
}

/// Appends to `matches` the position of each of a row's `sources` that is in the sorted `keys`.
fn scan_with_bloom_filter<T: IndexElement>(
    sources: &[T],
    row_start: usize,
    keys: &[SearchKey],
    matches: &mut Vec<i64>,
) -> Result {
    let mut bloom_filter = [0_u64; BLOOM_FILTER_BITS / 64];
    for &key in keys {
        bloom_filter[key as usize % BLOOM_FILTER_BITS / 64] |= 1 << (key % 64);
    }
    let is_match = |source: usize| {
        bloom_filter[source % BLOOM_FILTER_BITS / 64] >> (source % 64) & 1 != 0
            && keys.binary_search_by_key(&(source as u32), |&key| key as u32).is_ok()
    };
    let edges = (row_start..).zip(sources);
    for (position, _) in edges.filter(|(_, source)| is_match(source.to_usize())) {
        reserve_items(matches, 1)?;
        matches.push(position as i64);
    }
    Ok(())
}
