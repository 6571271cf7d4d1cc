// Adds the mirror of each sampled edge, and merges duplicates.
//
// With `n` sampled edges, entry `i < n` is edge `i`, and entry `n + i` is its mirror. The rows of
// all relations are numbered consecutively, and an entry's key is `row << source_bits | source`.
#include "primitives/search.cuh"

constexpr u64 NO_MIRROR = ~0ull;

DEVICE u64 get_start(const MirrorSpan& span) { return span.first_edge; }

// An edge without a mirror gets its own key twice.
KERNEL compute_mirror_keys(const __grid_constant__ InlineList<MirrorSpan> spans, IndexArray endpoints,
                         u64 edge_count, u64 source_bits, IndexArray keys) {
  FOR_GRID_STRIDE(edge, edge_count) {
    MirrorSpan span = find_containing_range(spans, edge);
    u64 source = endpoints[span.first_edge + edge];
    u64 destination = endpoints[span.first_edge + span.edge_count + edge];
    u64 key = (span.first_row + destination) << source_bits | source;
    u64 mirror_key = (span.mirror_first_row + source) << source_bits | destination;
    keys.set(edge, key);
    keys.set(edge_count + edge, span.mirror_first_row == NO_MIRROR ? key : mirror_key);
  }
}

// Sets `flags[i + 1]` to whether the sorted key `i` differs from its predecessor.
KERNEL flag_distinct_keys(IndexArray keys, u64 count, IndexArray flags) {
  FOR_GRID_STRIDE(i, count) flags.set(i + 1, i == 0 || keys[i] != keys[i - 1]);
}

// `ranks` is the prefix sum of the flags.
KERNEL compact_distinct_keys(IndexArray keys, IndexArray entries, IndexArray ranks, u64 count,
                           IndexArray distinct_keys, IndexArray distinct_entries) {
  FOR_GRID_STRIDE(i, count) {
    if (ranks[i + 1] == ranks[i]) continue;
    distinct_keys.set(ranks[i], keys[i]);
    distinct_entries.set(ranks[i], entries[i]);
  }
}

// Writes an edge for each key. `edge_ids` is not written if `sampled_edge_ids` is absent.
KERNEL decode_mirror_keys(const __grid_constant__ InlineList<MirrorSpan> spans, IndexArray keys,
                        IndexArray entries, u64 count, u64 source_bits,
                        IndexArray sampled_positions, IndexArray sampled_edge_ids,
                        u64 sampled_count, IndexArray sources, IndexArray destinations,
                        IndexArray positions, IndexArray edge_ids) {
  FOR_GRID_STRIDE(i, count) {
    u64 key = keys[i], row = key >> source_bits, entry = entries[i];
    MirrorSpan span =
        spans[partition_point(1, spans.count, [&](u64 j) { return spans[j].first_row <= row; }) -
              1];
    bool is_mirror = entry >= sampled_count;
    u64 edge = is_mirror ? entry - sampled_count : entry;
    sources.set(i, key - (row << source_bits));
    destinations.set(i, row - span.first_row);
    positions.set(i, sampled_positions[edge]);
    if (!sampled_edge_ids.is_present()) continue;
    edge_ids.set(i, is_mirror && !span.shares_edge_ids ? -1 : sampled_edge_ids[edge]);
  }
}
