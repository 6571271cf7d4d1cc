// One node's out-edges as a distribution, and node2vec's step within it. The results equal the
// CPU's, so products of doubles are not fused with sums.
#pragma once
#include "base/random.cuh"
#include "primitives/search.cuh"

// See `count_rounds` in src/sampling/walks/params.rs.
constexpr u32 ATTEMPTS_PER_ROUND = 24;
constexpr u64 WORDS_PER_ROUND = 1ull << 40, EDGES_PER_ROUND = 64, MAX_ROUND_COUNT = 1 << 23;

struct PositionRange {
  u64 start;
  u64 end;
};

DEVICE double to_unit_interval(u64 word) {
  return __dmul_rn(double(i64(word >> 11)), 1.0 / (1ull << 53));
}

DEVICE PositionRange get_row(const WalkEdges& edges, u32 node) {
  return {u64(edges.offsets[node]), u64(edges.offsets[u64(node) + 1])};
}

DEVICE u64 sum_weights(const WalkEdges& edges, PositionRange range) {
  return edges.weight_sums ? edges.weight_sums[range.end] - edges.weight_sums[range.start]
                           : range.end - range.start;
}

// The destination of the edge of `row` that contains `point`.
DEVICE u32 find_node(const WalkEdges& edges, PositionRange row, u64 point) {
  if (!edges.weight_sums) return edges.nodes[row.start + point];
  u64 degree = row.end - row.start, base = edges.weight_sums[row.start];
  u64 bucket = min_u64(__umul64hi(point, degree << 2), degree - 1);
  u64 first = row.start + edges.guides[row.start + bucket];
  u64 last = row.start + (bucket + 1 < degree ? edges.guides[row.start + bucket + 1] : degree - 1);
  return edges.nodes[partition_point(
      first, last, [&](u64 i) { return edges.weight_sums[i + 1] - base <= point; })];
}

DEVICE u64 find_lower_bound(const WalkEdges& edges, PositionRange range, u32 node) {
  return partition_point(range.start, range.end, [&](u64 i) { return edges.nodes[i] < node; });
}

DEVICE bool contains(const WalkEdges& edges, PositionRange range, u32 node) {
  u64 position = find_lower_bound(edges, range, node);
  return position < range.end && edges.nodes[position] == node;
}

DEVICE PositionRange find_equal_range(const WalkEdges& edges, PositionRange range, u32 node) {
  u64 start = find_lower_bound(edges, range, node);
  if (start == range.end || edges.nodes[start] != node) return {start, start};
  if (start + 1 == range.end || edges.nodes[start + 1] != node) return {start, start + 1};
  return {start, find_lower_bound(edges, {start, range.end}, node + 1)};
}

// A step from the node with the out-edges `row`, which have a positive total weight.
struct SecondOrderStep {
  const WalkEdges& edges;
  const WalkEdges& in_edges;
  const WalkBiases& biases;
  PositionRange row;
  u32 previous;

  // Calls `visit` with the positions in `row` of each node other than `previous` that has an edge
  // to it, in ascending order, while `visit` returns true.
  template <class Visit>
  DEVICE void visit_common_nodes(Visit visit) const {
    PositionRange remaining = row, sources = get_row(in_edges, previous);
    while (remaining.start < remaining.end) {
      sources.start = find_lower_bound(in_edges, sources, edges.nodes[remaining.start]);
      if (sources.start == sources.end) return;
      u32 source = in_edges.nodes[sources.start];
      PositionRange positions = find_equal_range(edges, remaining, source);
      remaining.start = positions.end;
      if (positions.start < positions.end && source != previous && !visit(positions)) return;
    }
  }

  DEVICE u32 sample_exactly(u64 class_word, u64 edge_word) const {
    PositionRange back_edges = find_equal_range(edges, row, previous);
    u64 back_weight = sum_weights(edges, back_edges), common_weight = 0;
    visit_common_nodes([&](PositionRange positions) {
      common_weight += sum_weights(edges, positions);
      return true;
    });
    u64 other_weight = sum_weights(edges, row) - back_weight - common_weight;
    double back_end = __dmul_rn(double(back_weight), biases.back);
    double common_end = back_end + __dmul_rn(double(common_weight), biases.common);
    double total = common_end + __dmul_rn(double(other_weight), biases.other);
    double class_point = __dmul_rn(to_unit_interval(class_word), total);
    if (class_point < back_end || common_weight + other_weight == 0) return previous;
    if (class_point < common_end || other_weight == 0) {
      u64 point = __umul64hi(edge_word, common_weight);
      u32 node = previous;
      visit_common_nodes([&](PositionRange positions) {
        node = edges.nodes[positions.start];
        if (point < sum_weights(edges, positions)) return false;
        point -= sum_weights(edges, positions);
        return true;
      });
      return node;
    }
    // Move the point past the intervals of the common nodes, and then past the edges back.
    u64 point = __umul64hi(edge_word, other_weight);
    visit_common_nodes([&](PositionRange positions) {
      u64 skipped_weight = positions.start > back_edges.start ? back_weight : 0;
      if (sum_weights(edges, {row.start, positions.start}) - skipped_weight > point) return false;
      point += sum_weights(edges, positions);
      return true;
    });
    if (point >= sum_weights(edges, {row.start, back_edges.start})) point += back_weight;
    return find_node(edges, row, point);
  }

  DEVICE u64 count_rounds() const {
    PositionRange sources = get_row(in_edges, previous);
    u64 min_degree = min_u64(row.end - row.start, sources.end - sources.start);
    return min_u64(1 + min_degree / EDGES_PER_ROUND, MAX_ROUND_COUNT);
  }

  // Rejection sampling under an envelope of 1. If `biases.back` exceeds that, each attempt first
  // returns with the probability of the excess. `generate_word(i)` is the step's random word `i`.
  template <class GenerateWord>
  DEVICE u32 sample_node(GenerateWord generate_word) const {
    u64 row_weight = sum_weights(edges, row);
    double excess = 0;
    if (biases.back > 1) {
      u64 back_weight = sum_weights(edges, find_equal_range(edges, row, previous));
      excess = __dmul_rn(double(back_weight), biases.back - 1);
    }
    NO_UNROLL
    for (u64 word = 1;; word += 3) {
      if (u32(word) > 3 * ATTEMPTS_PER_ROUND) {
        u64 next_round = word / WORDS_PER_ROUND + 1;
        if (next_round >= count_rounds()) break;
        word = next_round * WORDS_PER_ROUND + 1;
      }
      if (excess > 0 && __dmul_rn(to_unit_interval(generate_word(word + 2)),
                                  excess + double(row_weight)) < excess) {
        return previous;
      }
      u32 node = find_node(edges, row, __umul64hi(generate_word(word), row_weight));
      double variate = to_unit_interval(generate_word(word + 1));
      bool is_accepted = variate < (node == previous ? biases.back : biases.other);
      // The search is needed only where the two biases decide differently.
      if (node != previous && is_accepted != (variate < biases.common)) {
        is_accepted ^= contains(in_edges, get_row(in_edges, previous), node);
      }
      if (is_accepted) return node;
    }
    return sample_exactly(generate_word(3 * ATTEMPTS_PER_ROUND + 1),
                          generate_word(3 * ATTEMPTS_PER_ROUND + 2));
  }
};
