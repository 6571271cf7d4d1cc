//! Launches the kernels that find excluded edges.

use super::params::{PairQuery, RelationStart, RowKind};
use crate::base::{MutAddress, Result};
use crate::cuda::{BLOCK_SIZE, WARP_SIZE, kernels, launch};
use crate::execution::{Executor, InlineList, ScalarResult, StreamScope};
use crate::filter::{DeviceIdHashSet, IdHashSet};
use crate::graph::{EdgeIdIndex, RelationSegments};
use crate::memory::PooledBlock;
use crate::primitives;
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut, IndexType};

kernels!(
    exclusion: find_edges_by_id, insert_excluded_pairs, mask_excluded_pairs, list_masked_positions,
    scan_excluded_weights
);
kernels!(heterogeneous: find_relation_segments);

/// A row's bit mask is split into chunks of this many edges, each of which one warp computes.
const EDGES_PER_MASK_CHUNK: usize = 512;
/// The sizes of the kernels' structs for a mask chunk and for a masked row.
const MASK_CHUNK_BYTES: usize = 96;
const MASKED_ROW_BYTES: usize = 24;
/// The chunk counter, padded to the alignment of the chunks that follow it.
const COUNTER_BYTES: usize = 16;

/// An unordered output list to which a kernel appends positions.
///
/// If `count` exceeds `capacity`, the host launches the kernel again with a larger list.
#[repr(C)]
struct DevicePositionList {
    positions: DeviceIndexArray,
    /// The capacity of `positions`. The kernel counts further positions without writing them.
    capacity: usize,
    count: ScalarResult,
}

/// The excluded pairs, as the masking kernels look them up.
#[repr(C)]
#[derive(Clone, Copy)]
struct DevicePairSet {
    /// The keys of the (row, source) pairs.
    keys: DeviceIdHashSet,
    /// The address of the counter of allocated mask chunks.
    chunk_count: MutAddress<u64>,
}

/// Declared in `kernels/sampling/exclusion_masks.cuh`.
enum MaskedRow {}

/// Declared in `kernels/sampling/exclusion_masks.cuh`.
enum MaskChunk {}

/// A bit mask of the excluded edges in each row that occurs in a pair. The default has no rows.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct DeviceExclusionMasks {
    /// `node + 1` for each row that has a mask.
    nodes: DeviceIdHashSet,
    /// The address of the row records, one for each slot of `nodes`.
    rows: MutAddress<MaskedRow>,
    /// The address of the mask chunks.
    chunks: MutAddress<MaskChunk>,
}

/// The masks of a `PairQuery`, which enqueued kernels compute. Unlike a list of positions, their
/// size is bounded in advance and they need no sort, so they need no synchronization.
pub struct ExclusionMasks {
    pub kernel_arg: DeviceExclusionMasks,
    /// Nonzero if a node of `query` is out of range.
    pub validation: ScalarResult,
    pub query: PairQuery,
    pair_set: DevicePairSet,
    max_chunk_count: usize,
    /// Owns the memory that `kernel_arg` and `pair_set` point to.
    _storage: PooledBlock,
}

/// Returns the positions that `launch_search` appends, sorted. If they exceed `capacity`, the
/// search runs again with their exact count. `edge_count` bounds the positions.
fn collect_sorted_positions(
    executor: &Executor,
    stream: &StreamScope,
    edge_count: usize,
    mut capacity: usize,
    launch_search: impl Fn(DevicePositionList) -> Result,
) -> Result<IndexArray> {
    loop {
        let output = IndexArrayMut::new(executor, IndexType::Int64, capacity)?;
        let positions = output.to_kernel_output();
        let count = stream.compute_scalar(|count| {
            launch_search(DevicePositionList { positions, capacity, count })
        })?;
        if count <= capacity {
            let key_bits = primitives::get_significant_bits(edge_count);
            let index_type = IndexType::for_max_value(count);
            let unsorted = output.slice_prefix(count);
            return Ok(primitives::sort_keys(executor, &unsorted, key_bits, index_type)?.keys);
        }
        capacity = count;
    }
}

/// The CUDA implementation of `cpu::find_positions_by_id`, for a graph with `edge_count` edges.
pub fn find_positions_by_id(
    executor: &Executor,
    stream: &StreamScope,
    edge_count: usize,
    index: &EdgeIdIndex,
    edge_ids: &IdHashSet,
) -> Result<IndexArray> {
    let slot_count = edge_ids.count_slots();
    let grid_size = stream.get_gpu().limit_grid_size(slot_count.div_ceil(BLOCK_SIZE));
    collect_sorted_positions(executor, stream, edge_count, slot_count / 2, |output| {
        let (edge_ids, index) = (edge_ids.to_kernel_arg(stream)?, index.to_kernel_arg(stream)?);
        // SAFETY: `stream` retains both inputs, and the kernel writes within the output's capacity.
        unsafe { launch!(stream, find_edges_by_id[grid_size](edge_ids, index, output)) }
    })
}

/// The CUDA implementation of `cpu::scan_at_positions`.
pub fn scan_at_positions(
    executor: &Executor,
    stream: &StreamScope,
    prefix_sums: &IndexArray,
    positions: &IndexArray,
) -> Result<IndexArray> {
    let count = positions.len();
    // This limits the grid to `BLOCK_SIZE` blocks, so that one block can sum all their totals.
    let items_per_block = (count + 1).div_ceil(BLOCK_SIZE * BLOCK_SIZE) * BLOCK_SIZE;
    let grid_size = (count + 1).div_ceil(items_per_block);
    let output = IndexArrayMut::new(executor, IndexType::Int64, count + 1)?;
    let block_totals = stream.allocate_from_pool(BLOCK_SIZE * size_of::<u64>())?;
    let prefix_sums = prefix_sums.to_kernel_input(stream)?;
    let positions = positions.to_kernel_input(stream)?;
    // The first pass has no totals to read and computes them. The second computes the sums.
    let passes = [(0, block_totals.get_address()), (block_totals.get_address(), output.address)];
    for (totals_address, output_address) in passes {
        // SAFETY: the positions index `prefix_sums`, and `stream` retains both. `block_totals` has
        // a word for each block, and `output` has `count + 1` words.
        unsafe {
            launch!(
                stream,
                scan_excluded_weights[grid_size](
                    prefix_sums,
                    positions,
                    count,
                    items_per_block,
                    totals_address,
                    output_address
                )
            )
        }?;
    }
    Ok(output.freeze())
}

/// The CUDA implementation of `cpu::find_segment_rows`.
pub fn find_segment_rows(
    stream: &StreamScope,
    segments: &RelationSegments,
    starts: &[RelationStart],
    nodes: &IndexArray,
    rows: &mut IndexArrayMut,
) -> Result {
    let (starts, _spill_buffer) = InlineList::new(stream, starts)?;
    let segments = RelationSegments::to_kernel_arg(Some(segments), stream)?;
    let (nodes, count) = (nodes.to_kernel_input(stream)?, rows.len());
    let grid_size = stream.get_gpu().limit_grid_size(count.div_ceil(BLOCK_SIZE));
    // SAFETY: `stream` retains the arrays. `nodes` has `count` validated IDs, like `rows`.
    unsafe {
        launch!(
            stream,
            find_relation_segments[grid_size](
                starts,
                segments,
                nodes,
                count,
                rows.to_kernel_output()
            )
        )
    }
}

impl ExclusionMasks {
    /// Enqueues the kernels that mask the edges of `query`, and those of `other_positions` that are
    /// in the same rows. `max_degree` bounds the length of a row.
    pub fn new(
        stream: &StreamScope,
        query: PairQuery,
        max_degree: usize,
        other_positions: Option<&IndexArray>,
    ) -> Result<Self> {
        let (csc, pair_count) = (&query.csc, query.sources.len());
        let max_row_count = 2 * pair_count;
        // Every row of every hop is looked up and most are absent, so the load factor is kept low.
        let slot_count = (4 * max_row_count).max(2).next_power_of_two();
        let max_chunk_count = (max_row_count + csc.count_edges() / EDGES_PER_MASK_CHUNK)
            .min(max_row_count * max_degree.div_ceil(EDGES_PER_MASK_CHUNK));

        // One block holds the pair set, the row set, the row records, the counter and the chunks.
        let set_bytes = slot_count * size_of::<u64>();
        let counter_offset = 2 * set_bytes + slot_count * MASKED_ROW_BYTES;
        let chunks_offset = counter_offset + COUNTER_BYTES;
        let storage =
            stream.allocate_from_pool(chunks_offset + max_chunk_count * MASK_CHUNK_BYTES)?;
        let base = storage.get_address();
        let pair_set = DevicePairSet {
            keys: DeviceIdHashSet::new(base, slot_count),
            chunk_count: base + counter_offset,
        };
        let masks = DeviceExclusionMasks {
            nodes: DeviceIdHashSet::new(base + set_bytes, slot_count),
            rows: base + 2 * set_bytes,
            chunks: base + chunks_offset,
        };
        // SAFETY: `storage` is GPU memory of at least `chunks_offset` bytes.
        unsafe { stream.fill_zeros(base, chunks_offset) }?;

        let indptr = csc.indptr.to_kernel_input(stream)?;
        let indices = csc.indices.to_kernel_input(stream)?;
        let validation = stream.allocate_scalar()?;
        let sources = query.sources.to_kernel_input(stream)?;
        let rows = query.rows.to_kernel_input(stream)?;
        let (id_bound, is_bidirectional) = match query.row_kind {
            RowKind::Nodes => (csc.count_nodes(), 1_u64),
            RowKind::RelationSegments => (usize::MAX, 0),
        };
        let grid_size = 2 * max_row_count.div_ceil(BLOCK_SIZE).max(1);
        // SAFETY: `stream` retains the arrays, and `storage` is sized for `pair_count` pairs. The
        // kernel skips IDs from `id_bound` on, and segment rows are already validated.
        unsafe {
            launch!(
                stream,
                insert_excluded_pairs[grid_size](
                    indptr,
                    id_bound,
                    sources,
                    rows,
                    pair_count,
                    is_bidirectional,
                    pair_set,
                    masks,
                    validation
                )
            )
        }?;
        let other_count = other_positions.map_or(0, IndexArray::len);
        let others = IndexArray::to_optional_kernel_input(other_positions, stream)?;
        let thread_count = max_chunk_count * WARP_SIZE;
        let grid_size = stream.get_gpu().limit_grid_size(thread_count.div_ceil(BLOCK_SIZE));
        // SAFETY: the previous kernel initializes `pair_set` and `masks` with ranges of `indices`,
        // and `stream` retains `other_count` positions.
        unsafe {
            launch!(
                stream,
                mask_excluded_pairs[grid_size](
                    indices,
                    pair_set,
                    masks,
                    others,
                    other_count,
                    validation
                )
            )
        }?;
        Ok(Self {
            kernel_arg: masks,
            validation,
            query,
            pair_set,
            max_chunk_count,
            _storage: storage,
        })
    }

    /// Returns the sorted union of the masked positions and `other_positions`. It synchronizes.
    pub fn list_positions(
        &self,
        executor: &Executor,
        stream: &StreamScope,
        other_positions: Option<&IndexArray>,
    ) -> Result<IndexArray> {
        let other_count = other_positions.map_or(0, IndexArray::len);
        let others = IndexArray::to_optional_kernel_input(other_positions, stream)?;
        let mask_word_count = self.max_chunk_count * EDGES_PER_MASK_CHUNK / 32;
        let thread_count = mask_word_count.max(other_count);
        let grid_size = stream.get_gpu().limit_grid_size(thread_count.div_ceil(BLOCK_SIZE));
        let edge_count = self.query.csc.count_edges();
        let estimated_count = other_count + 4 * self.query.sources.len();
        collect_sorted_positions(executor, stream, edge_count, estimated_count, |output| {
            let Self { pair_set, kernel_arg: masks, .. } = *self;
            // SAFETY: `self` owns the masks, `stream` retains `other_count` positions, and the
            // kernel writes within the output's capacity.
            unsafe {
                launch!(
                    stream,
                    list_masked_positions[grid_size](pair_set, masks, others, other_count, output)
                )
            }
        })
    }
}
