// The sort keys that rank nodes for a feature cache. A node that is accessed more often has a lower
// key.
#include "cuda/common.cuh"
#include "tensor/index_array.cuh"

KERNEL initialize_access_keys(IndexArray out_degrees, u64 node_count, u64 max_degree, u64 max_key,
                            u32* keys) {
  FOR_GRID_STRIDE(node, node_count) {
    keys[node] = max_key - min_u64(out_degrees.get_u32(node), max_degree);
  }
}

// `nodes` are distinct.
KERNEL record_node_accesses(IndexArray nodes, u64 count, u64 weight, u32* keys) {
  FOR_GRID_STRIDE(i, count) keys[nodes[i]] -= weight;
}
