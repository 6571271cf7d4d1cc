// Random walks with a thread for each, and the ranking of the nodes that they visit.
#include "sampling/node2vec.cuh"

constexpr u64 WORDS_PER_STEP = 128;
// The previous node of a walk that is at its start.
constexpr u32 NO_PREVIOUS_NODE = ~0u;

// `take_step(edges, row, previous, generate_word)` returns the node that follows the one with the
// out-edges `row`.
template <class TakeStep>
DEVICE void run_walks(const InlineList<WalkEdges>& metapath, const WalkSettings& settings,
                      IndexArray seeds, u64 walk_count, u64 column_count, IndexArray output,
                      TakeStep take_step) {
  FOR_GRID_STRIDE(walk, walk_count) {
    u64 key = generate_random_word(settings.key, walk), column = walk * column_count;
    u32 seed = seeds[u32(walk) / u32(settings.walks_per_seed)], node = seed;
    u32 previous = NO_PREVIOUS_NODE, index = 0;
    if (!settings.records_traversals) output.set(column++, node);
    NO_UNROLL
    for (u64 step = 0; step < settings.step_count; ++step) {
      auto generate_word = [&](u64 i) {
        return generate_random_word(key, step * WORDS_PER_STEP + i);
      };
      bool completes_metapath = index + 1 == metapath.count;
      if (settings.stop_threshold && index == 0 && step > 0 &&
          generate_word(0) < settings.stop_threshold)
        break;
      if (settings.restart_threshold && completes_metapath &&
          generate_word(0) < settings.restart_threshold) {
        node = seed;
        previous = NO_PREVIOUS_NODE;
      } else {
        WalkEdges edges = metapath[index];
        PositionRange row = get_row(edges, node);
        if (sum_weights(edges, row) == 0) break;
        u32 next_node = take_step(edges, row, previous, generate_word);
        previous = node;
        node = next_node;
      }
      if (!settings.records_traversals || completes_metapath) output.set(column++, node);
      index = completes_metapath ? 0 : index + 1;
    }
    while (column < (walk + 1) * column_count) output.set(column++, -1);
  }
}

DEVICE u32 take_first_order_step(const WalkEdges& edges, PositionRange row, u64 word) {
  return find_node(edges, row, __umul64hi(word, sum_weights(edges, row)));
}

KERNEL run_first_order_walks(const __grid_constant__ InlineList<WalkEdges> metapath,
                           WalkSettings settings, IndexArray seeds, u64 walk_count,
                           u64 column_count, IndexArray output) {
  auto take_step = [](const WalkEdges& edges, PositionRange row, u32, auto generate_word) {
    return take_first_order_step(edges, row, generate_word(1));
  };
  run_walks(metapath, settings, seeds, walk_count, column_count, output, take_step);
}

KERNEL run_second_order_walks(const __grid_constant__ InlineList<WalkEdges> metapath,
                            WalkEdges in_edges, WalkBiases biases, WalkSettings settings,
                            IndexArray seeds, u64 walk_count, u64 column_count, IndexArray output) {
  auto take_step = [&](const WalkEdges& edges, PositionRange row, u32 previous,
                       auto generate_word) {
    if (previous == NO_PREVIOUS_NODE) return take_first_order_step(edges, row, generate_word(1));
    return SecondOrderStep{edges, in_edges, biases, row, previous}.sample_node(generate_word);
  };
  run_walks(metapath, settings, seeds, walk_count, column_count, output, take_step);
}

// A visit's key is `seed * (node_count + 1) + node`, with `node_count` in place of the padding.
KERNEL compute_visit_keys(IndexArray visits, u64 count, u64 visits_per_seed, u64 node_count,
                        IndexArray keys) {
  FOR_GRID_STRIDE(i, count) {
    keys.set(i, i / visits_per_seed * (node_count + 1) + min_u64(visits[i], node_count));
  }
}

// The first of a node's sorted visits gets the key `seed * (visits_per_seed + 1) + visits_per_seed
// - visit count`. The others and the padding have a visit count of 0.
KERNEL compute_rank_keys(IndexArray visit_keys, u64 count, u64 visits_per_seed, u64 node_count,
                       IndexArray rank_keys) {
  FOR_GRID_STRIDE(i, count) {
    u64 seed = i / visits_per_seed, key = visit_keys[i], visit_count = 0;
    if (key - seed * (node_count + 1) < node_count && (i == 0 || u64(visit_keys[i - 1]) != key)) {
      visit_count = lower_bound(visit_keys, i, (seed + 1) * visits_per_seed, key + 1) - i;
    }
    rank_keys.set(i, seed * (visits_per_seed + 1) + visits_per_seed - visit_count);
  }
}

// `order` has the index in `visit_keys` of each of the sorted `rank_keys`.
KERNEL write_visit_ranking(IndexArray visit_keys, IndexArray rank_keys, IndexArray order,
                         u64 visits_per_seed, u64 node_count, u64 column_count, u64 count,
                         IndexArray nodes, IndexArray visit_counts) {
  FOR_GRID_STRIDE(i, count) {
    u64 seed = i / column_count, rank = i % column_count, index = seed * visits_per_seed + rank;
    u64 padding_key = seed * (visits_per_seed + 1) + visits_per_seed;
    u64 visit_count = rank < visits_per_seed ? padding_key - rank_keys[index] : 0;
    nodes.set(i, visit_count ? i64(visit_keys[order[index]] - seed * (node_count + 1)) : -1);
    visit_counts.set(i, visit_count);
  }
}
