// Samples negative destination nodes by rejection. The results equal the CPU's.
#include "cuda/scalar_result.cuh"
#include "filter/id_hash_set.cuh"
#include "graph/relation_segments.cuh"

constexpr u32 MAX_NEGATIVE_ATTEMPTS = 64;
constexpr u64 NO_RELATION = ~0ull;

// Computes the keys of `ForbiddenPairs::listed_pairs`.
KERNEL pack_pairs(IndexArray sources, IndexArray destinations, u64 count, IndexArray keys) {
  FOR_GRID_STRIDE(i, count) keys.set(i, u64(sources[i]) << 32 | destinations[i]);
}

DEVICE bool has_edge(const ForbiddenPairs& pairs, u64 source, u64 destination, u64 relation) {
  if (relation == NO_RELATION) return false;
  u64 row = find_row(pairs.relation_segments, destination, relation);
  const IndexArray& offsets = pairs.relation_segments.node_offsets.is_present()
                                  ? pairs.relation_segments.edge_offsets
                                  : pairs.indptr;
  u64 end = offsets[row + 1],
      position = lower_bound(pairs.sorted_sources, offsets[row], end, source);
  return position < end && u64(pairs.sorted_sources[position]) == source;
}

DEVICE bool contains(const ForbiddenPairs& pairs, u64 source, u64 destination) {
  if (!pairs.indptr.is_present()) return false;
  return source == destination || contains(pairs.listed_pairs, source << 32 | destination) ||
         contains(pairs.listed_pairs, destination << 32 | source) ||
         has_edge(pairs, source, destination, pairs.forward_relation) ||
         has_edge(pairs, destination, source, pairs.backward_relations[0]) ||
         has_edge(pairs, destination, source, pairs.backward_relations[1]);
}

// Maps a random `word` to one of the first `count` nodes.
DEVICE u32 sample_node(const CandidateNodes& candidates, u64 word, u64 count) {
  if (!candidates.weight_sums.is_present())
    return candidates.sorted_nodes.get_or_identity(scale_to_bound(word, count));
  u64 point = __umul64hi(word, candidates.weight_sums[count]);
  return candidates.sorted_nodes.get_or_identity(
      find_containing_row(candidates.weight_sums, count, point));
}

// Samples `count` nodes of [first_node, first_node + node_count), and writes them relative to
// `first_node`. If every attempt is rejected, it writes -1 and increments `failure_count`.
KERNEL sample_negative_nodes(ForbiddenPairs forbidden, IndexArray sources, u64 count,
                           u64 negatives_per_source, u64 key, u64 first_node, u64 node_count,
                           CandidateNodes candidates, IndexArray output,
                           ScalarResult failure_count) {
  FOR_GRID_STRIDE(i, count) {
    u64 pair_key = generate_random_word(key, i), source = sources[i / negatives_per_source];
    u64 candidate_count =
        candidates.counts.is_present() ? candidates.counts[i / negatives_per_source] : node_count;
    i64 accepted = -1;
    NO_UNROLL
    for (u32 attempt = 0; attempt < MAX_NEGATIVE_ATTEMPTS && accepted < 0; ++attempt) {
      u32 candidate =
          sample_node(candidates, generate_random_word(pair_key, attempt), candidate_count);
      if (!contains(forbidden, source, first_node + candidate)) accepted = candidate;
    }
    output.set(i, accepted);
    if (accepted < 0) increment_accumulator(failure_count);
  }
  publish_accumulator(failure_count);
}
