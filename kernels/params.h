// Generated from src/ by tests/kernel_params.rs. Do not edit: run `make header`.
//
// The structs and enums that kernels take.
#pragma once
#include "base/types.cuh"

template <class T>
using ConstAddress = const T*;
template <class T>
using MutAddress = T*;
template <class T>
using VolatileAddress = volatile T*;

constexpr static const u64 INLINE_WORD_COUNT = 240;

constexpr static const u64 MAX_AXES = 16;

constexpr static const u64 MAX_LOOK_AHEAD_DEPTH = 16;

constexpr static const u64 MAX_UPDATED_TABLES = 3;

/// A dtype that supports arithmetic. Kernels take the discriminant.
enum NumericType : u64 {
  FLOAT16,
  BFLOAT16,
  FLOAT32,
  FLOAT64,
  INT32,
  INT64,
};

/// The type of a code. A value is its code multiplied by the row's scale.
enum QuantizedFormat : u64 {
  /// Two's complement.
  INT8,
  /// OCP E4M3.
  FLOAT8,
  /// Two's complement, with the even element in the low half of a byte.
  INT4,
};

/// What `RowSumParams` computes. The gradients take the transposed matrix, and the gradient of the
/// forward output as `input`.
enum RowSumMode : u64 {
  /// An output row is the sum of the row's sources, the row's own features, and then padding.
  WITH_ROOT,
  WITH_ROOT_GRADIENT,
  /// An output row has, for each head, the sum of the row's sources with that head's weights.
  SHARED_HEADS,
  /// `input` has a row for each head of each forward row.
  SHARED_HEADS_GRADIENT,
};

/// How SDDMM combines the rows of an edge's endpoints.
enum SddmmOp : u64 {
  /// One dot product for each head.
  DOT,
  ADD,
  MUL,
};

/// The reduction that a row applies to its messages.
enum ReduceOp : u64 {
  SUM,
  MEAN,
  MAX,
  MIN,
};

enum OptimizerKind : u64 {
  /// Has no state.
  SGD,
  /// The state is the sum of the squared gradients.
  ADAGRAD,
  /// The state is the moving averages of the gradient and of its square.
  ADAM,
};

/// How a row with more candidate edges than its fanout selects among them.
enum SamplingAlgorithm : u64 {
  /// The offsets from `SamplingRule`. This also covers rows that take all their edges, or their
  /// most recent ones.
  UNIFORM,
  /// Weighted sampling by searching the prefix sums of the weights for random values.
  INVERSE_CDF,
  /// The edges with the smallest random keys. This reads the whole row.
  TOP_K,
};

/// Declared in `kernels/sampling/candidate_edges.cuh`.
struct EdgeRange;

/// Declared in `kernels/features/cache_directory.cuh`.
struct DirectoryWord;

/// Declared in `kernels/aggregation/padded_csc.cuh`.
struct EdgeInterval;

/// Declared in `kernels/sampling/exclusion_masks.cuh`.
struct MaskChunk;

/// Declared in `kernels/sampling/exclusion_masks.cuh`.
struct MaskedRow;

/// The extra parameters of the kernels that access a pinned table in whole cache lines.
struct CacheLineLayout {
  /// The 16-byte vectors in all the cache lines that one row can overlap.
  u64 vectors_per_row;
  /// Every read must stay within `table_begin..table_end`.
  MutAddress<char> table_begin;
  MutAddress<char> table_end;
};

/// The scratch arrays have `edge_capacity` elements, and `offsets` has `column_count + 1`.
struct CountingSort {
  MutAddress<u32> offsets;
  /// `column_count` for a padding edge.
  MutAddress<u32> columns;
  MutAddress<u32> arrival_ranks;
  MutAddress<u32> grouped_edges;
};

/// An int32 or int64 array as a kernel argument. Its length is passed separately.
struct IndexArray {
  /// 0 for an optional array that is absent.
  MutAddress<void> address;
  u64 is_int64;
  // Defined in tensor/index_array.cuh.
  DEVICE bool is_present() const;
  DEVICE i64 operator[](u64 index) const;
  DEVICE u32 get_u32(u64 index) const;
  DEVICE i64 get_or_identity(u64 index) const;
  DEVICE void set(u64 index, i64 value) const;
};

/// An `IdHashSet` for kernels. The default is an absent set.
struct IdHashSet {
  /// Zero-initialized: the slots, where 0 means empty; a word that is set if the set contains
  /// ID 0; and a Bloom filter with one hash function and 8 bits for each slot.
  MutAddress<u64> words;
  /// The right shift that maps a 64-bit hash to a slot: `64 - log2(slot_count)`.
  u64 hash_shift;
};

/// A bit mask of the excluded edges in each row that occurs in a pair. The default has no rows.
struct ExclusionMasks {
  /// `node + 1` for each row that has a mask.
  IdHashSet nodes;
  /// The address of the row records, one for each slot of `nodes`.
  MutAddress<MaskedRow> rows;
  /// The address of the mask chunks.
  MutAddress<MaskChunk> chunks;
};

/// The graph's structure, and the edges to skip.
struct GraphView {
  IndexArray indptr;
  /// Null if the kernel does not fetch the sources.
  IndexArray indices;
  /// The node count. A frontier node that is not below it gets no edges.
  u64 node_count;
  /// The sorted excluded positions, or null.
  IndexArray excluded_positions;
  u64 excluded_count;
  /// A row's mask also covers its `excluded_positions`.
  ExclusionMasks masks;
};

/// `RelationSegments` for kernels. The arrays are absent for a homogeneous graph.
struct RelationSegments {
  /// Each node's first segment; absent if the graph is homogeneous.
  IndexArray node_offsets;
  /// Of each segment, ascending within a node.
  IndexArray relations;
  /// Each segment's first CSC position.
  IndexArray edge_offsets;
  /// The number of segments, which is also the index of the sentinel segment.
  u64 count;
};

/// Prefix sums of a per-edge value. They lay a range's edges out as consecutive intervals, and a
/// point is an integer in one of those intervals.
struct PrefixSums {
  IndexArray all_edges;
  /// Over `GraphView::excluded_positions`.
  ConstAddress<u64> excluded_edges;
};

/// What determines the candidate edges of each row. `cpu::CandidateEdges` is the CPU equivalent.
struct CandidateEdges {
  GraphView graph;
  u64 max_degree;
  /// The relation segments of a heterogeneous graph.
  RelationSegments relation_segments;
  /// The edge weights. Null unless the sample is weighted.
  PrefixSums weight_sums;
  /// The counts of positive weights. Also null if no weight is zero.
  PrefixSums positive_counts;
  /// Absent unless the sample has seed times.
  IndexArray times;
  /// The tree of each frontier node. Null unless the sample is temporal.
  IndexArray trees;
  /// The time cutoff of each tree.
  IndexArray seed_times;
  /// 0 if there is no time window.
  i64 window;
  /// 1 for `SamplingMethod::Recent`, else 0.
  u64 is_recent;
  /// The graph's `indices` for LABOR, else null.
  IndexArray labor_sources;
  u64 labor_key;
  /// Present if the rows are sparse: the index from which each row derives its random key. The
  /// frontier then has indices into `relation_segments.edge_offsets` in place of nodes.
  IndexArray row_ids;
};

/// The order of the destination type's nodes, and which of them each source samples from.
struct CandidateNodes {
  /// By time; absent for the order of the IDs.
  IndexArray sorted_nodes;
  /// The length of each source's prefix; absent if it has all nodes.
  IndexArray counts;
  /// An exclusive prefix sum; absent if the weights are equal.
  IndexArray weight_sums;
};

/// A non-empty `ConcatSegment` as a kernel argument.
struct ConcatSegment {
  /// If absent, the IDs are 0, 1, 2 and so on, each `bound` times.
  IndexArray ids;
  /// With `ids`, their exclusive upper bound; all ones disables validation.
  u64 bound;
  /// The total length of the launch's earlier segments.
  u64 first_item;
  /// Added to each ID.
  i64 offset;
  u64 uses_lookup_table;
  /// The segment's range of its output array.
  IndexArray output;
};

/// A `DeferredCount` as a kernel argument.
struct DeviceCount {
  /// The GPU address of the count, or 0 if it is `known_count`.
  ConstAddress<u64> pending_address;
  u64 known_count;
};

/// `HashChains` for kernels. All arrays are absent if each edge's ID is its position.
///
/// A chained hash table from edge IDs to positions. A link is a position plus one, and 0 ends a
/// chain.
struct EdgeIdIndex {
  /// Absent if an edge's ID is its position.
  IndexArray edge_ids;
  /// The first link of each bucket.
  IndexArray heads;
  /// The link after each position; absent if no chain has two links.
  IndexArray next;
  /// Also the number of buckets.
  u64 edge_count;
};

/// A float array whose element type a kernel dispatches on at run time.
struct FloatArray {
  MutAddress<void> address;
  NumericType dtype;
};

struct FeatureRows {
  FloatArray values;
  /// In bytes.
  i64 row_stride;
  u64 row_count;
  /// The row for each source; absent for the identity.
  IndexArray row_map;
  /// Whether every quad is complete, and aligned to its size.
  u64 is_vectorized;
};

/// The pairs to reject: self-loops, and the graph's edges and the listed pairs in either direction.
struct ForbiddenPairs {
  /// Absent if no pair is rejected.
  IndexArray indptr;
  /// The graph's `indices`, sorted within each row or relation segment.
  IndexArray sorted_sources;
  RelationSegments relation_segments;
  /// The relations to search for an edge from source to destination, and in the opposite
  /// direction.
  u64 forward_relation;
  u64 backward_relations[2];
  IdHashSet listed_pairs;
};

/// The kernels' view of a `Frontier`.
struct Frontier {
  IndexArray nodes;
  /// The first row that gets edges.
  DeviceCount first_row;
  /// The row count.
  DeviceCount row_count;
};

/// The kernel's view of `HopColumns`. The optional arrays may be null.
struct HopColumns {
  IndexArray indptr;
  u64 row_count;
  /// The destination of each row; absent if the rows are dense.
  IndexArray row_ids;
  IndexArray sources;
  /// Maps `sources`; may be absent.
  IndexArray per_type_ids;
  IndexArray values;
  u64 edge_count;
};

/// A hash table from (tree, node) to the lowest local ID of that pair.
struct LocalIdTable {
  /// `(local ID + 1) << 32 | node`, or 0 for an empty slot.
  MutAddress<u64> slots;
  /// The shift for `hash_to_slot`.
  u64 shift;
  /// The tree of each local ID. Null unless the sample is disjoint.
  IndexArray trees;
};

/// The candidate edges of all rows, numbered consecutively.
struct InducedCandidates {
  /// The address of the edge range of each row.
  ConstAddress<EdgeRange> ranges;
  /// The number of candidates before each row.
  IndexArray offsets;
  u64 row_count;
  u64 candidate_count;
  LocalIdTable table;
};

/// The destination of one 64-bit result of a kernel. It is valid while the `StreamScope` that
/// allocated it is open.
struct ScalarResult {
  /// The slot in GPU memory, which later kernels read.
  MutAddress<u64> device_address;
  /// The slot in pinned host memory, which the host polls.
  VolatileAddress<u64> host_address;
  /// Two words for a grid-wide reduction: the value, and the number of finished blocks. Both are
  /// zero between kernels. Null if the host does not request the result.
  MutAddress<u64> reduction_address;
};

/// Where a kernel that assigns local IDs appends the nodes that are new.
struct NewNodes {
  /// The global ID of each local ID.
  IndexArray nodes;
  DeviceCount old_node_count;
  /// Receives the count with the new nodes.
  ScalarResult node_count;
  /// 1 if no list follows, so that the local IDs need not be written to the ID map.
  u64 is_last_list;
};

/// Slots that kernels update with `atomicMin`. This table's values are in
/// `base..base + value_count`, below those of every earlier table in the same memory, so a slot
/// with a larger value is empty and the memory is rarely cleared.
struct MinTable {
  /// The GPU address of the slots.
  MutAddress<void> slots;
  u64 base;
  u64 value_count;
};

/// The map from global to local node IDs. A node's slot holds the minimum of its values: its local
/// ID once it has one, else `pending_base` plus its index in the list that is being relabeled. The
/// default has no slots, and kernels do not insert into it.
struct NodeIdMap {
  /// The slots.
  MinTable table;
  /// If 0, there is a 4-byte slot for each node. Otherwise the map is a hash table with
  /// `2^(64 - shift)` slots of `value << 32 | node`.
  u64 shift;
  /// The graph's node count, against which inserted IDs are validated.
  u64 node_count;
  /// Greater than every local ID.
  u64 pending_base;
  /// A word for each 32 list indices: the high half is the next local ID, and the low half has a
  /// bit for each first occurrence. Insertion zeroes the words, and relabeling fills them.
  VolatileAddress<u64> first_occurrences;
};

/// The segments of `nodes[first_node..first_node + node_count]`, numbered consecutively.
struct NodeSegments {
  RelationSegments segments;
  IndexArray nodes;
  u64 first_node;
  u64 node_count;
  /// The number of segments before each of those nodes, then the total.
  IndexArray offsets;
};

/// The entries of `indices` past `indptr[row_count]` are padding. Neither array needs to be valid:
/// every accessor clamps what it reads.
struct PaddedCsc {
  IndexArray indptr;
  IndexArray indices;
  u64 row_count;
  /// The length of `indices`.
  u64 edge_capacity;
  u64 column_count;
};

/// A non-empty `SegmentCopy` as a kernel argument.
struct PaddedSegment {
  /// Null for a mask, whose `input_count` leading elements are 1.
  ConstAddress<void> input;
  u64 input_count;
  MutAddress<void> output;
  u64 capacity;
  /// 1, 2, 4 or 8.
  u64 element_bytes;
  i64 fill_value;
  /// If nonzero, the padding is the input's last element instead of `fill_value`.
  u64 repeats_last;
  /// The index of the first thread block that writes this segment.
  u64 first_tile;
};

/// The excluded pairs, as the masking kernels look them up.
struct PairSet {
  /// The keys of the (row, source) pairs.
  IdHashSet keys;
  /// The address of the counter of allocated mask chunks.
  MutAddress<u64> chunk_count;
};

/// An unordered output list to which a kernel appends positions.
///
/// If `count` exceeds `capacity`, the host launches the kernel again with a larger list.
struct PositionList {
  IndexArray positions;
  /// The capacity of `positions`. The kernel counts further positions without writing them.
  u64 capacity;
  ScalarResult count;
};

/// A quantized table in GPU memory.
struct QuantizedRows {
  MutAddress<char> address;
  u64 row_count;
  /// In bytes.
  i64 row_stride;
  u64 width;
  QuantizedFormat format;
};

/// A `RowLayout` for kernels, which copy a row in units of `unit_bytes`.
///
/// A strided table. A unit is the widest access that the alignment of every address allows.
struct RowLayout {
  MutAddress<char> address;
  u64 row_count;
  /// In bytes.
  i64 row_stride;
  u64 unit_bytes;
  u64 units_per_row;
  /// The number of entries of `extents` and `strides` in use.
  u64 axis_count;
  /// The units in each contiguous range of a row.
  u64 contiguous_units;
  /// The strided axes within a row, innermost first.
  u64 extents[MAX_AXES];
  /// In bytes.
  i64 strides[MAX_AXES];
};

struct RowSumParams {
  PaddedCsc csc;
  FeatureRows input;
  FeatureRows output;
  FeatureRows activations;
  u64 width;
  u64 output_width;
  RowSumMode mode;
  u64 is_mean;
  u64 applies_relu;
  u64 has_ones_column;
  IndexArray forward_indptr;
  IndexArray forward_positions;
  ConstAddress<void> weights;
  u64 head_count;
  /// At most 4, so that a block has at most one row for each lane.
  u64 rows_per_warp;
};

/// The sampled edges, in CSC form.
struct HopArrays {
  IndexArray indptr;
  IndexArray positions;
  /// Global IDs, until relabeling replaces them with local IDs. Null if they are not fetched.
  IndexArray sources;
};

/// The rows that the sampling kernels read, and the arrays that they fill.
struct SampleOutput {
  /// The row count.
  DeviceCount row_count;
  /// From `find_edge_ranges`. Uninitialized for a row without samples.
  ConstAddress<EdgeRange> ranges;
  HopArrays hop;
  /// Of each sampled edge; may be absent.
  IndexArray trees;
  NodeIdMap id_map;
};

struct SddmmParams {
  PaddedCsc csc;
  FeatureRows sources;
  FeatureRows destinations;
  FeatureRows output;
  SddmmOp operation;
  u64 head_count;
  u64 head_width;
  /// In features; 0 if the heads share the source's features.
  u64 source_head_stride;
  /// For DOT: the lanes that share one head of one edge, a power of two.
  u64 group_size;
};

/// The arrays have shape `[edge_capacity, head_count]`, and an absent one is null.
struct SoftmaxParams {
  PaddedCsc csc;
  u64 head_count;
  FloatArray scores;
  FloatArray weights;
  FloatArray weights_grad;
  FloatArray scores_grad;
  double negative_slope;
  u64 has_appended_self_loops;
  IndexArray dropout_seed;
  u64 dropout_threshold;
  double dropout_scale;
};

struct SpmmParams {
  IndexArray indptr;
  IndexArray indices;
  /// The order in which to process the rows; absent for ascending order.
  IndexArray row_order;
  u64 row_count;
  u64 edge_count;
  /// Nonzero if the matrix is invalid.
  DeviceCount validation_error;
  FloatArray features;
  /// Bytes between rows of `features`.
  i64 feature_stride;
  /// Features in each row.
  u64 width;
  u64 column_count;
  /// The row of `features` for each column; absent for the identity.
  IndexArray column_map;
  u64 feature_row_count;
  /// Of shape `[edge_count, head_count]`, or null.
  ConstAddress<void> weights;
  u64 head_count;
  ReduceOp reduction;
  /// For the backward pass of MAX and MIN, else absent. For each element of `features`:
  /// `edge_count` minus the forward position of the edge that produced the extremum.
  IndexArray selected_edges;
  /// Each transposed edge's position in the forward matrix.
  IndexArray forward_positions;
};

/// For each tree, the chunks of 32 pairs in which it has a pair.
struct TreeChunks {
  /// The chunk count of each tree.
  MutAddress<u32> counts;
  /// `capacity` chunks for each tree.
  MutAddress<u32> chunks;
  u64 capacity;
};

struct TreeNodes {
  IndexArray nodes;
  IndexArray trees;
};

/// Sorted rows of nodes. A row's edges are consecutive intervals with the lengths of their weights,
/// and a point is an integer in one of them, counted from the row's start.
struct WalkEdges {
  IndexArray offsets;
  ConstAddress<u32> nodes;
  /// Null if every weight is 1.
  ConstAddress<u64> weight_sums;
  /// For each bucket of a row's points, the offset of its first edge.
  ConstAddress<u32> guides;
};

/// The inputs from which a kernel finds the relation of the edge at a position.
struct EdgeRelationParams {
  /// The global ID of the edge at each position.
  IndexArray edge_ids;
  /// The end of each relation's range of global edge IDs.
  IndexArray relation_ends;
  u64 relation_count;
  u64 edge_count;
};

/// The edges of one relation in a hop, which end at the next span's `first_edge`.
struct EdgeSpan {
  u64 first_edge;
  /// The hop's row of the relation's destination 0. It is unused if the rows are sparse.
  u64 first_row;
  /// The output indices of the first edge's source, destination and value.
  u64 source_start;
  u64 destination_start;
  u64 value_start;
  /// Added to each value.
  i64 value_offset;
};

/// The pinned memory through which the hybrid gather kernel and the CPU threads communicate.
///
/// Each thread block has a ring of `ring_slot_count` slots. A slot holds one chunk's indices in
/// `offered_indices`, and its rows in `staged_rows`.
struct HybridGatherParams {
  /// The address of a `u32` state for each chunk.
  VolatileAddress<u32> chunk_states;
  /// Written by the kernel.
  IndexArray offered_indices;
  /// The address of the rows that the CPU threads write.
  MutAddress<char> staged_rows;
  u64 rows_per_chunk;
  u64 ring_slot_count;
};

/// A list that is passed in the kernel's parameters if it fits, which saves a host-to-device copy.
/// A longer list spills to GPU memory.
struct InlineListWords {
  /// The number of elements.
  u64 count;
  /// The GPU address of the elements, or 0 if they are in `inline_words`.
  ConstAddress<u64> spill_address;
  u64 inline_words[INLINE_WORD_COUNT];
};

/// One relation of an edge list.
struct MirrorSpan {
  u64 first_edge;
  u64 edge_count;
  /// The row of the relation's destination 0.
  u64 first_row;
  /// `first_row` of the relation that receives the mirrors, or `NO_MIRROR`.
  u64 mirror_first_row;
  /// 1 if an edge's ID is also valid for its mirror, else 0.
  u64 shares_edge_ids;
};

/// The parameters that the quantization kernels share.
struct QuantizeWeightsParams {
  FloatArray weights;
  /// The group of each edge.
  IndexArray group_ids;
  u64 edge_count;
  /// The address of a zeroed `u64` for each group, for the bits of its largest float64 weight.
  MutAddress<u64> group_max_bits;
  /// The address of a zeroed `u64` for each group, for the sum of its normalized weights.
  MutAddress<u64> group_totals;
};

/// Where a relation starts in a concatenated list of pairs.
struct RelationStart {
  u64 first_pair;
  u64 relation;
};

/// The sets of table rows that determine the cache's next contents. Each is the GPU address of a
/// bitmap of `word_count` words.
struct ReplacementInputs {
  /// The rows in the cache, in the words of a `CacheDirectory`.
  ConstAddress<DirectoryWord> resident_rows;
  /// The rows that the cache was created with, in the same form.
  ConstAddress<DirectoryWord> preferred_rows;
  /// The rows of the current batch, as a `RowSet`.
  ConstAddress<u32> requested_rows;
  /// The `RowSet` of each upcoming batch, nearest first.
  ConstAddress<u32> upcoming_rows[MAX_LOOK_AHEAD_DEPTH];
  u64 upcoming_count;
  u64 word_count;
};

/// Pairs table row `table_rows[i]` with dense row `dense_rows[i]`, for each `i` below `count`.
///
/// An absent array is the identity. Kernels skip a table row that is out of range, but do not check
/// `dense_rows`, which therefore never comes from the user.
struct RowMapping {
  IndexArray table_rows;
  IndexArray dense_rows;
  u64 count;
};

/// How the update kernel assigns the values of a row to threads.
struct RowPartition {
  /// The values that a thread accesses with one instruction.
  u64 vector_length;
  u64 threads_per_row;
  /// A row's first thread has the address of the row, rounded down to a multiple of this.
  u64 alignment_bytes;
};

/// The random key and the fanout of one relation in one hop.
struct SamplingRule {
  u64 key;
  /// At most `u32::MAX`, which selects every edge.
  u64 fanout;
  /// 1 to sample with replacement, else 0.
  u64 replace;
};

/// Consecutive rows of a hop, up to the next segment's `first_row`. A hop of a homogeneous graph
/// has one segment.
struct RowSegment {
  u64 first_row;
  /// The index in the frontier's nodes of the node of `first_row`.
  u64 first_node;
  u64 relation;
  /// 1 if the relation's edges have timestamps, else 0.
  u64 is_timed;
  SamplingAlgorithm algorithm;
  SamplingRule rule;
};

/// The state of one single-pass prefix scan with decoupled look-back.
struct ScanState {
  /// For each tile: a 22-bit epoch, a flag for an inclusive sum, and a 41-bit sum.
  VolatileAddress<u64> tile_states;
  /// A tile state with any other epoch is left over from an earlier scan.
  u64 epoch;
};

/// The arrays that the kernel `assign_cache_slots` writes. -1 marks an element to skip.
struct SlotAssignment {
  /// For each element of the index, its cache slot if it is a hit.
  IndexArray hit_slots;
  /// For each element of the index, its position among the missed rows if it is a miss.
  IndexArray miss_positions;
  /// For each missed row, its new cache slot if it is admitted.
  IndexArray admitted_slots;
};

struct TailChunks {
  MutAddress<EdgeInterval> intervals;
  MutAddress<u64> count;
  /// The tail blocks that have written their `partial_results`.
  VolatileAddress<u64> finished_block_count;
  u64 capacity;
  /// One row of partial results for each EDGE_CHUNK_SIZE positions, since no two tail chunks
  /// begin closer than that. Null if the tail chunks are not listed.
  MutAddress<void> partial_results;
};

/// The hash table of a disjoint sample. A key's probe sequence wraps around within its region.
struct TreeSlotLayout {
  u64 slot_count;
  /// If nonzero, each tree hashes into a separate range of this many slots, for cache locality.
  u64 slots_per_tree;
};

/// The coefficients of one step. The back ends round them to float32.
struct UpdateRule {
  OptimizerKind kind;
  /// -1 to maximize the objective, and otherwise 1.
  double gradient_sign;
  /// The learning rate, after any decay or bias correction.
  double step_size;
  /// The weight of the new gradient in each moving average: `1 - beta`.
  double average_weights[2];
  double epsilon;
};

/// The embedding table, followed by the optimizer's state. Rows are contiguous float32.
struct UpdatedTables {
  /// 0 for a table that the optimizer does not have.
  MutAddress<char> addresses[MAX_UPDATED_TABLES];
  /// In bytes.
  i64 row_strides[MAX_UPDATED_TABLES];
  u64 width;
};

/// node2vec's factors on an edge's weight. The larger of `common` and `other` is 1.
struct WalkBiases {
  /// For an edge to the previous node.
  double back;
  /// For an edge to a node that has an edge to the previous node.
  double common;
  double other;
};

/// The scalar parameters of a set of walks.
struct WalkSettings {
  u64 key;
  /// Walk `w` starts at seed `w / walks_per_seed`.
  u64 walks_per_seed;
  u64 step_count;
  /// A step that completes the metapath returns to the seed if its word 0 is below this.
  u64 restart_threshold;
  /// The walk ends after such a step if the next step's word 0 is below this. With
  /// `restart_threshold`, it is 0.
  u64 stop_threshold;
  /// 0 to record the seed and the node after each step. 1 to record only the node after each
  /// traversal of the metapath.
  u64 records_traversals;
};

/// How the grid divides the chunks and features. The features are split into slices, which run one
/// after another so that each fits in the L2 cache.
struct WorkPartition {
  /// The threads that share one chunk, in one slice.
  u64 group_size;
  u64 rows_per_group;
  u64 row_blocks_per_slice;
  u64 tail_blocks_per_slice;
  /// The blocks at the start of the grid, which reduce the tail chunks of all slices.
  u64 tail_block_count;
};
