//! The CUDA back end of SpMM: kernel selection, launch geometry and launches.

use crate::aggregation::params::{EDGE_CHUNK_SIZE, MessageGradient, ReduceOp, SpmmParams};
use crate::base::{ConstAddress, MutAddress, Result, VolatileAddress};
use crate::cuda::{BLOCK_SIZE, Gpu, Kernel, LaunchShape, WARP_SIZE, count_tiles, kernels, launch};
use crate::execution::{DeferredCount, DeviceCount, ScalarResult, StreamScope};
use crate::graph::Csc;
use crate::tensor::{DeviceIndexArray, IndexArray, IndexArrayMut, NumericType, Tensor};
use crate::transfer::{DeviceFloatArray, GPU_CACHE_LINE_BYTES, RowLayout};
use std::ffi::c_void;

kernels!(
    spmm: flag_invalid_matrix, list_tail_chunks, sum_f32_rows_vec4, sum_f32_rows_vec4_unrolled,
    sum_half_rows_vec4, sum_rows_vec2, reduce_rows_vec4, reduce_rows_scalar, reduce_rows_f64
);
kernels!(spmm_backward: divide_grad_by_degree, mark_selected_edges, compute_edge_weight_grad);

/// The share of the L2 cache that a slice of the features may fill.
const L2_CACHE_PERCENT: usize = 80;
/// A block stays resident until its longest row is finished, so small blocks idle less.
const SPMM_BLOCK_SIZE: usize = 128;
/// A product with at most this many terms takes about as long as one full chunk of edges.
const MAX_LATENCY_BOUND_TERMS: usize = 64 << 20;
/// Shorter rows, as in a sampled hop, are faster with more resident threads.
const MIN_LATENCY_BOUND_DEGREE: usize = 32;
/// The rows per thread when rows are so short that scheduling a block would dominate the run time.
const SHORT_ROWS_PER_THREAD: usize = 4;
/// Rows are short if their mean length is below this.
const SHORT_ROW_LENGTH: usize = 3;

#[repr(C)]
struct DeviceSpmmParams {
    indptr: DeviceIndexArray,
    indices: DeviceIndexArray,
    /// The order in which to process the rows; absent for ascending order.
    row_order: DeviceIndexArray,
    row_count: usize,
    edge_count: usize,
    /// Nonzero if the matrix is invalid.
    validation_error: DeviceCount,
    features: DeviceFloatArray,
    /// Bytes between rows of `features`.
    feature_stride: isize,
    /// Features in each row.
    width: usize,
    column_count: usize,
    /// The row of `features` for each column; absent for the identity.
    column_map: DeviceIndexArray,
    feature_row_count: usize,
    /// Of shape `[edge_count, head_count]`, or null.
    weights: ConstAddress<c_void>,
    head_count: usize,
    reduction: ReduceOp,
    /// For the backward pass of MAX and MIN, else absent. For each element of `features`:
    /// `edge_count` minus the forward position of the edge that produced the extremum.
    selected_edges: DeviceIndexArray,
    /// Each transposed edge's position in the forward matrix.
    forward_positions: DeviceIndexArray,
}

/// Declared in `kernels/aggregation/padded_csc.cuh`.
enum EdgeInterval {}

#[repr(C)]
#[derive(Default)]
struct TailChunks {
    intervals: MutAddress<EdgeInterval>,
    count: MutAddress<u64>,
    /// The tail blocks that have written their `partial_results`.
    finished_block_count: VolatileAddress<u64>,
    capacity: usize,
    /// One row of partial results for each EDGE_CHUNK_SIZE positions, since no two tail chunks
    /// begin closer than that. Null if the tail chunks are not listed.
    partial_results: MutAddress<c_void>,
}

/// How the grid divides the chunks and features. The features are split into slices, which run one
/// after another so that each fits in the L2 cache.
#[repr(C)]
struct WorkPartition {
    /// The threads that share one chunk, in one slice.
    group_size: usize,
    rows_per_group: usize,
    row_blocks_per_slice: usize,
    tail_blocks_per_slice: usize,
    /// The blocks at the start of the grid, which reduce the tail chunks of all slices.
    tail_block_count: usize,
}

impl DeviceSpmmParams {
    fn new(params: &SpmmParams, stream: &StreamScope) -> Result<Self> {
        let SpmmParams { csc, dense, reduce, .. } = *params;
        let is_invalid = params.pending_validation.map_or(DeferredCount::Known(0), |scalar| {
            DeferredCount::Pending { scalar, upper_bound: 1 }
        });
        Ok(Self {
            indptr: csc.indptr.to_kernel_input(stream)?,
            indices: csc.indices.to_kernel_input(stream)?,
            row_order: IndexArray::to_optional_kernel_input(params.row_order, stream)?,
            row_count: csc.count_nodes(),
            edge_count: csc.count_edges(),
            validation_error: is_invalid.to_device_count(),
            features: DeviceFloatArray::for_reading(&dense.array, stream)?,
            feature_stride: dense.layout.row_stride,
            width: dense.count_features(),
            column_count: dense.count_sources(),
            column_map: IndexArray::to_optional_kernel_input(dense.row_map.as_ref(), stream)?,
            feature_row_count: dense.layout.row_count,
            weights: params.weights.map_or(Ok(0), |weights| weights.retain_for_read(stream))?,
            head_count: params.count_heads(),
            reduction: reduce,
            selected_edges: IndexArray::to_optional_kernel_input(params.selected_edges, stream)?,
            forward_positions: IndexArray::to_optional_kernel_input(csc.edge_ids.as_ref(), stream)?,
        })
    }
}

/// Starts validating `csc`. The result is nonzero if `indptr` is not a valid offset array, or if an
/// index is not below `column_count`. With `is_padded`, `indptr` may end before `indices` does.
pub fn start_csc_validation(
    stream: &StreamScope,
    csc: &Csc,
    column_count: usize,
    is_padded: bool,
) -> Result<ScalarResult> {
    let (row_count, edge_count) = (csc.count_nodes(), csc.count_edges());
    let is_invalid = stream.allocate_scalar()?;
    let indptr = csc.indptr.to_kernel_input(stream)?;
    let indices = csc.indices.to_kernel_input(stream)?;
    let grid = stream.get_gpu().limit_grid_size(count_tiles(row_count.max(edge_count)));
    // SAFETY: the stream retains `indptr` and `indices`, which have `row_count + 1` and
    // `edge_count` elements.
    unsafe {
        launch!(
            stream,
            flag_invalid_matrix[grid](
                indptr,
                row_count,
                indices,
                edge_count,
                column_count,
                u64::from(is_padded),
                is_invalid
            )
        )
    }?;
    Ok(is_invalid)
}

/// Returns the kernel with the longest vector loads that the alignment allows, and that vector
/// length in features.
fn select_kernel(params: &SpmmParams) -> (&'static Kernel, usize) {
    let (layout, element_bytes) = (&params.dense.layout, params.dense.array.dtype.get_size_bytes());
    let alignment = (layout.address | layout.row_stride as usize) / element_bytes;
    let combined_alignment = alignment | (params.dense.count_features() / params.count_heads());
    let is_unweighted_sum = !params.reduce.is_min_or_max()
        && params.weights.is_none()
        && params.selected_edges.is_none();
    let edge_count = params.csc.count_edges();
    let is_small =
        edge_count.saturating_mul(params.dense.count_features()) <= MAX_LATENCY_BOUND_TERMS;
    let is_latency_bound = (is_small && params.max_degree >= MIN_LATENCY_BOUND_DEGREE)
        || edge_count >= EDGE_CHUNK_SIZE * params.csc.count_nodes();
    match (params.dense.array.get_float_type(), combined_alignment % 4, is_unweighted_sum) {
        (NumericType::Float64, ..) => (&reduce_rows_f64, 1),
        (NumericType::Float32, 0, true) if is_latency_bound => (&sum_f32_rows_vec4_unrolled, 4),
        (NumericType::Float32, 0, true) => (&sum_f32_rows_vec4, 4),
        (_, 0, true) => (&sum_half_rows_vec4, 4),
        (_, 0, false) => (&reduce_rows_vec4, 4),
        (_, 2, true) => (&sum_rows_vec2, 2),
        _ => (&reduce_rows_scalar, 1),
    }
}

/// Returns the number of threads that reduce one edge chunk, for rows of `vector_count` vectors.
/// Wider rows are split into feature slices, each of which reads the edges again.
fn count_threads_per_chunk(gpu: &Gpu, params: &SpmmParams, vector_count: usize) -> usize {
    let RowLayout { address, row_count, row_stride, row_bytes, .. } = params.dense.layout;
    let is_line_aligned =
        (address | row_stride as usize | row_bytes).is_multiple_of(GPU_CACHE_LINE_BYTES);
    let cache_bytes = gpu.get_l2_cache_bytes() * L2_CACHE_PERCENT / 100;
    let line_count = row_bytes / GPU_CACHE_LINE_BYTES;
    // Slices of a few cache lines may fit in the L2 cache when whole rows do not.
    let cached_line_count = cache_bytes / (row_count * GPU_CACHE_LINE_BYTES).max(1);
    if is_line_aligned && (1..line_count).contains(&cached_line_count) {
        return ((vector_count / line_count) << cached_line_count.ilog2()).min(WARP_SIZE);
    }
    vector_count.div_ceil(vector_count.div_ceil(WARP_SIZE))
}

/// Writes the product to the contiguous `output`.
pub fn aggregate(stream: &StreamScope, params: &SpmmParams, output: &Tensor) -> Result {
    let device_params = DeviceSpmmParams::new(params, stream)?;
    let output = DeviceFloatArray::for_writing(output, stream)?;
    let (row_count, edge_count) = (params.csc.count_nodes(), params.csc.count_edges());
    let feature_count = params.dense.count_features();
    let (kernel, vector_length) = select_kernel(params);
    let vector_count = feature_count / vector_length;
    let group_size = count_threads_per_chunk(stream.get_gpu(), params, vector_count);
    let reduce_chunks = |tails: TailChunks| {
        let (group_count, slice_count) =
            (SPMM_BLOCK_SIZE / group_size, vector_count.div_ceil(group_size));
        let rows_per_group =
            if edge_count < SHORT_ROW_LENGTH * row_count { SHORT_ROWS_PER_THREAD } else { 1 };
        let tail_blocks_per_slice = tails.capacity.div_ceil(group_count);
        let partition = WorkPartition {
            group_size,
            rows_per_group,
            row_blocks_per_slice: row_count.div_ceil(group_count * rows_per_group),
            tail_blocks_per_slice,
            tail_block_count: tail_blocks_per_slice * slice_count,
        };
        let grid_size = partition.tail_block_count + partition.row_blocks_per_slice * slice_count;
        let shape = LaunchShape { grid_size, block_size: SPMM_BLOCK_SIZE };
        // SAFETY: the stream retains the arrays, and the kernel clamps every index that it reads
        // from them. `output` has `row_count` rows of `feature_count` elements, and `tails` is
        // either empty or the scratch memory allocated below.
        unsafe { launch!(stream, kernel[shape](device_params, tails, partition, output)) }
    };
    if params.max_degree <= EDGE_CHUNK_SIZE {
        return reduce_chunks(TailChunks::default());
    }
    let tail_capacity = edge_count / EDGE_CHUNK_SIZE + 1;
    let intervals_bytes = tail_capacity * size_of::<[u64; 2]>();
    let intervals_and_counts =
        stream.allocate_from_pool(intervals_bytes + size_of::<[u64; 2]>())?;
    let accumulator_dtype = params.dense.array.get_float_type().get_accumulator_type().to_dtype();
    let partial_results = stream
        .allocate_from_pool(tail_capacity * feature_count * accumulator_dtype.get_size_bytes())?;
    let tails = TailChunks {
        intervals: intervals_and_counts.get_address(),
        count: intervals_and_counts.get_address() + intervals_bytes,
        finished_block_count: intervals_and_counts.get_address()
            + intervals_bytes
            + size_of::<u64>(),
        capacity: tail_capacity,
        partial_results: partial_results.get_address(),
    };
    let grid = row_count.div_ceil(BLOCK_SIZE);
    let scan_state = stream.allocate_scan_state(grid)?;
    // SAFETY: the kernel writes at most `tail_capacity` intervals and two counts, which is the
    // size of `intervals_and_counts`. `scan_state` is sized for `grid`.
    unsafe { launch!(stream, list_tail_chunks[grid](device_params, tails, scan_state)) }?;
    reduce_chunks(tails)
}

/// Writes each row of `grad`, divided by that row's degree, to `scaled_grad`.
pub fn divide_by_degree(
    stream: &StreamScope,
    params: &SpmmParams,
    grad: &Tensor,
    scaled_grad: &Tensor,
) -> Result {
    let grid = stream.get_gpu().limit_grid_size(count_tiles(grad.len()));
    let params = DeviceSpmmParams::new(params, stream)?;
    let (grad, scaled_grad) =
        (grad.retain_for_read(stream)?, scaled_grad.retain_for_write(stream)?);
    // SAFETY: the stream retains both tensors, which are contiguous and have the output's shape.
    unsafe { launch!(stream, divide_grad_by_degree[grid](params, grad, scaled_grad)) }
}

/// Returns the number of threads for each (edge, head) pair, and the grid size.
fn plan_edge_launch(stream: &StreamScope, params: &SpmmParams) -> (usize, usize) {
    let head_width = params.dense.count_features() / params.count_heads();
    let threads_per_head = (head_width / 4).next_power_of_two().min(WARP_SIZE);
    let thread_count = params.csc.count_edges() * params.count_heads() * threads_per_head;
    (threads_per_head, stream.get_gpu().limit_grid_size(thread_count.div_ceil(BLOCK_SIZE)))
}

/// For each element of the max or min `output`, finds the first edge whose message equals it. It
/// stores `edge_count - position`, so that an atomic maximum selects the first and 0 means none.
pub fn find_selected_edges(
    stream: &StreamScope,
    params: &SpmmParams,
    edge_rows: &IndexArray,
    output: &Tensor,
    selected_edges: &IndexArrayMut,
) -> Result {
    let (threads_per_head, grid) = plan_edge_launch(stream, params);
    let params = DeviceSpmmParams::new(params, stream)?;
    let (edge_rows, output) = (edge_rows.to_kernel_input(stream)?, output.retain_for_read(stream)?);
    // SAFETY: `edge_rows` has a valid row for each edge. `output` and `selected_edges` have the
    // output's element count, and the caller has just allocated the latter for this stream.
    unsafe {
        stream.fill_zeros(selected_edges.address, selected_edges.get_size_bytes())?;
        let selected_edges = selected_edges.to_kernel_output();
        launch!(
            stream,
            mark_selected_edges[grid](params, edge_rows, threads_per_head, output, selected_edges)
        )
    }
}

/// Writes the dot product of the source's features and the message gradient, for each edge and
/// head.
pub fn compute_edge_dot_products(
    stream: &StreamScope,
    params: &SpmmParams,
    edge_rows: &IndexArray,
    message_grad: &MessageGradient,
    dot_products: &Tensor,
) -> Result {
    let (threads_per_head, grid) = plan_edge_launch(stream, params);
    let params = DeviceSpmmParams::new(params, stream)?;
    let grad = message_grad.grad.retain_for_read(stream)?;
    let selected_edges =
        IndexArray::to_optional_kernel_input(message_grad.selected_edges.as_ref(), stream)?;
    let edge_rows = edge_rows.to_kernel_input(stream)?;
    let dot_products = dot_products.retain_for_write(stream)?;
    // SAFETY: the stream retains the arrays. `edge_rows` has a valid row of `grad` for each edge,
    // and `dot_products` has an element for each edge and head.
    unsafe {
        launch!(
            stream,
            compute_edge_weight_grad[grid](
                params,
                edge_rows,
                threads_per_head,
                grad,
                selected_edges,
                dot_products
            )
        )
    }
}
