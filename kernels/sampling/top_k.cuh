// Samples the edges of a row that have the smallest sort keys, and writes them in position order.
//
// A sort key is a 32-bit random key followed by the edge's offset, so all are distinct. Each pass
// over the row collects the sort keys in an interval. The interval starts from an estimate, and
// grows or shrinks until the collected keys fit in a `KeyBuffer` and include the k-th smallest.
#pragma once
#include "sampling/keys.cuh"
#include "sampling/sample_output.cuh"

constexpr u64 MAX_SORT_KEY = ~0ull;
constexpr u32 KEY_BUFFER_CAPACITY = 128;

struct KeyBuffer {
  u64 sort_keys[KEY_BUFFER_CAPACITY];
  u64 threshold;  // the result of `select_buffered_key`
  u32 count;      // may exceed the capacity
};

// The `GROUP_SIZE` threads of a warp or a block sample one row together.
template <u32 GROUP_SIZE>
struct TopKSampler {
  const CandidateEdges& edges;
  const SampleOutput& output;
  KeyBuffer& buffer;  // in shared memory
  EdgeRange range;
  u64 row_key;
  u32 first_edge, sample_count, thread_rank;

  DEVICE TopKSampler(const RowSegments& segments, const CandidateEdges& edges,
                     const SampleOutput& output, KeyBuffer& buffer, u32 row)
      : edges(edges),
        output(output),
        buffer(buffer),
        range(output.ranges[row]),
        row_key(derive_row_key(edges, find_containing_range(segments, row), row)),
        first_edge(output.hop.indptr[row]),
        sample_count(count_samples(output, row)),
        thread_rank(threadIdx.x % GROUP_SIZE) {}

  DEVICE static void sync_group() { GROUP_SIZE == 32 ? __syncwarp() : __syncthreads(); }
  DEVICE bool is_weighted() const { return edges.weight_sums.all_edges.is_present(); }

  DEVICE u32 generate_variate(u64 offset) const {
    if (offset >= range.length) return 0;
    if (!edges.labor_sources.is_present()) return generate_random_word(row_key, offset) >> 32;
    return generate_source_variate(edges.labor_key,
                                   edges.labor_sources.get_u32(range.start + offset));
  }

  // Whether the edge at `offset` is a candidate with a sort key in [low, high]. Sets `sort_key` if
  // so.
  DEVICE bool has_key_within(u64 offset, u32 variate, u64 low, u64 high, u64& sort_key) const {
    if (offset >= range.length) return false;
    u32 key = variate;
    if (is_weighted()) {
      const IndexArray& sums = edges.weight_sums.all_edges;
      u64 weight = u64(sums[range.start + offset + 1]) - sums[range.start + offset];
      if (weight == 0) return false;
      key = compute_weighted_key(variate, weight);
    }
    sort_key = u64(key) << 32 | offset;
    return low <= sort_key && sort_key <= high &&
           !(range.excluded_count && is_excluded(edges, range, offset));
  }

  // Fills `buffer` with the sort keys in [low, high], and returns how many the row has.
  DEVICE u32 collect_keys(u64 low, u64 high) const {
    sync_group();
    if (thread_rank == 0) buffer.count = 0;
    sync_group();
    NO_UNROLL
    for (u64 first = thread_rank; first < range.length; first += GROUP_SIZE * ITEMS_PER_THREAD) {
      u32 variates[ITEMS_PER_THREAD];
      FOR_EACH_ITEM(j) variates[j] = generate_variate(first + j * GROUP_SIZE);
      FOR_EACH_ITEM(j) {
        u64 sort_key;
        if (!has_key_within(first + j * GROUP_SIZE, variates[j], low, high, sort_key)) continue;
        u32 index = atomicAdd(&buffer.count, 1u);
        if (index < KEY_BUFFER_CAPACITY) buffer.sort_keys[index] = sort_key;
      }
    }
    sync_group();
    return buffer.count;
  }

  // Writes every candidate whose sort key is at most `threshold`, in one more pass over the row.
  DEVICE void write_edges_up_to(u64 threshold) const {
    __shared__ u32 warp_counts[WARPS_PER_BLOCK];
    u32 next_edge = first_edge;
    NO_UNROLL
    for (u64 offset = thread_rank; next_edge < first_edge + sample_count; offset += GROUP_SIZE) {
      u64 sort_key;
      bool is_selected =
          has_key_within(offset, sample_count < range.degree ? generate_variate(offset) : 0, 0,
                         threshold, sort_key);
      u32 selected_lanes = __ballot_sync(FULL_WARP_MASK, is_selected);
      u32 edge = next_edge + __popc(selected_lanes & make_low_mask(get_lane_id()));
      if (GROUP_SIZE == 32) {
        next_edge += __popc(selected_lanes);
      } else {
        sync_group();
        if (get_lane_id() == 0) warp_counts[get_warp_id()] = __popc(selected_lanes);
        sync_group();
        for (u32 warp = 0; warp < WARPS_PER_BLOCK; ++warp) {
          edge += warp < get_warp_id() ? warp_counts[warp] : 0;
          next_edge += warp_counts[warp];
        }
      }
      if (is_selected) copy_edge(output, edges.graph, edge, range, offset);
    }
  }

  // A sort key that is likely to exceed those of slightly more than `sample_count` edges.
  DEVICE u64 estimate_threshold() const {
    float target_count = sample_count + 3 * sqrtf(sample_count) + 2;
    if (target_count >= range.degree || (is_weighted() && range.degree <= 64))
      return MAX_SORT_KEY - 1;
    if (is_weighted()) {
      return u64(__float_as_uint(1.5f * target_count /
                                 sum_edges(edges.weight_sums, range, range.length)))
             << 32;
    }
    // The factor is the largest float below 2^32.
    return u64(u32(target_count / range.degree * 4294967040.f) | 1) << 32;
  }

  // The `k`-th smallest of the buffer's first `key_count` sort keys, counting from 1.
  DEVICE u64 select_buffered_key(u32 key_count, u32 k) const {
    NO_UNROLL
    for (u32 i = thread_rank; i < key_count; i += GROUP_SIZE) {
      u64 sort_key = buffer.sort_keys[i];
      u32 smaller_count = 0;
      for (u32 other = 0; other < key_count; ++other)
        smaller_count += buffer.sort_keys[other] < sort_key;
      if (smaller_count + 1 == k) buffer.threshold = sort_key;
    }
    sync_group();
    return buffer.threshold;
  }

  DEVICE void sample_row() const {
    if (sample_count == range.degree) return write_edges_up_to(MAX_SORT_KEY);
    // The threshold is in [low, high], and each pass collects [low, limit].
    u64 low = 0, high = MAX_SORT_KEY - 1, limit = estimate_threshold();
    // A weighted key is a float, whose exponent starts at bit 55 of the sort key.
    u64 growth = is_weighted() ? 1ull << 56 : limit;
    u32 count_below_low = 0, key_count;
    NO_UNROLL
    for (;;) {
      key_count = collect_keys(low, limit);
      if (count_below_low + key_count < sample_count) {
        // A small sample collects its keys again, so that it can be written from the buffer.
        if (sample_count > MAX_FLOYD_FANOUT) {
          count_below_low += key_count;
          low = limit + 1;
        }
        growth = min_u64(growth, (high - limit + 1) / 2);
        limit += growth;
        growth = min_u64(growth, MAX_SORT_KEY / 4) * 4;
      } else if (key_count > KEY_BUFFER_CAPACITY) {
        high = limit;
        growth = MAX_SORT_KEY;
        limit = sample_count - count_below_low <= MAX_FLOYD_FANOUT
                    ? select_buffered_key(KEY_BUFFER_CAPACITY, sample_count - count_below_low)
                    : low + (high - low) / 2;
      } else {
        break;
      }
    }
    u64 threshold = select_buffered_key(key_count, sample_count - count_below_low);
    if (count_below_low) return write_edges_up_to(threshold);
    NO_UNROLL
    for (u32 i = thread_rank; i < key_count; i += GROUP_SIZE) {
      u64 sort_key = buffer.sort_keys[i];
      if (sort_key > threshold) continue;
      u32 edge = first_edge;
      for (u32 other = 0; other < key_count; ++other) {
        edge +=
            (buffer.sort_keys[other] <= threshold) & (u32(buffer.sort_keys[other]) < u32(sort_key));
      }
      copy_edge(output, edges.graph, edge, range, sort_key);
    }
  }
};
