// Lookups by node type and relation, for sampling from a heterogeneous graph.
#include "cuda/scalar_result.cuh"
#include "graph/relation_segments.cuh"

// Runs as one block, and writes to `offsets` in pinned memory. The first `type_count` queries are
// node IDs: they find where each type starts in `nodes[begin..end]`, which is grouped by type. The
// other queries are rows: they find where each relation starts among a hop's edges.
KERNEL find_type_offsets(const __grid_constant__ InlineList<u64> queries, u64 type_count,
                       IndexArray nodes, u64 begin, DeviceCount end, IndexArray indptr,
                       u64* offsets, ScalarResult completion) {
  for (u64 i = threadIdx.x; i < queries.count; i += BLOCK_SIZE) {
    offsets[i] = i < type_count ? lower_bound(nodes, begin, load_count(end), queries[i])
                                : indptr[queries[i]];
  }
  if (threadIdx.x < queries.count) __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) publish_result(completion, 0);
}

DEVICE u64 get_start(const RelationStart& range) { return range.first_pair; }

// Finds each node's segment for the relation of its range.
KERNEL find_relation_segments(const __grid_constant__ InlineList<RelationStart> ranges,
                            RelationSegments segments, IndexArray nodes, u64 count,
                            IndexArray output) {
  FOR_GRID_STRIDE(i, count) {
    output.set(i, find_segment(segments, nodes[i], find_containing_range(ranges, i).relation));
  }
}

// Returns the graph's index of the segment with `number`, and sets its index into `nodes`.
DEVICE u64 find_segment(const NodeSegments& list, u64 number, u64& node_index) {
  u64 row = find_containing_row(list.offsets, list.node_count, number);
  node_index = list.first_node + row;
  return list.segments.node_offsets[list.nodes[node_index]] + (number - list.offsets[row]);
}

// Writes the counts whose prefix sum is `input.offsets`.
KERNEL count_node_segments(NodeSegments input) {
  FOR_GRID_STRIDE(i, input.node_count) {
    u64 node = input.nodes[input.first_node + i];
    input.offsets.set(i + 1,
                      input.segments.node_offsets[node + 1] - input.segments.node_offsets[node]);
  }
}

KERNEL list_segment_relations(NodeSegments input, u64 count, IndexArray relations) {
  FOR_GRID_STRIDE(i, count) {
    u64 node_index;
    relations.set(i, input.segments.relations[find_segment(input, i, node_index)]);
  }
}

// Row `i` is the segment with the number `order[i]`. `node_trees` and `row_trees` may be absent.
KERNEL write_sparse_rows(NodeSegments input, IndexArray order, u64 count, IndexArray per_type_ids,
                       IndexArray node_trees, IndexArray segment_ids, IndexArray row_ids,
                       IndexArray row_trees) {
  FOR_GRID_STRIDE(i, count) {
    u64 node_index;
    segment_ids.set(i, find_segment(input, order[i], node_index));
    row_ids.set(i, per_type_ids.get_or_identity(node_index));
    if (row_trees.is_present()) row_trees.set(i, node_trees[node_index]);
  }
}

// Converts the offsets of one relation's sparse rows to zero-based offsets for every destination.
KERNEL expand_sparse_offsets(IndexArray offsets, IndexArray row_ids, u64 row_count, IndexArray output,
                           u64 count) {
  FOR_GRID_STRIDE(i, count) {
    output.set(i, offsets[lower_bound(row_ids, 0, row_count, i)] - offsets[0]);
  }
}
