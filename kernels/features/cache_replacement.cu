// Plans which rows a feature cache keeps after a batch. src/features/row_cache/look_ahead.rs
// describes the policy. In the two kernels that take `ReplacementInputs`, a thread has one word.
#include "cuda/scalar_result.cuh"
#include "features/cache_directory.cuh"
#include "primitives/scan.cuh"
#include "tensor/index_array.cuh"

// One for each upcoming batch, one for the preferred rows, and one for the other resident rows.
constexpr u32 MAX_PRIORITY_COUNT = MAX_LOOK_AHEAD_DEPTH + 2;

DEVICE u32 get_resident_mask(const ReplacementInputs& inputs, u64 word) {
  return word < inputs.word_count ? inputs.resident_rows[word].row_mask : 0;
}
DEVICE u32 get_requested_mask(const ReplacementInputs& inputs, u64 word) {
  return word < inputs.word_count ? inputs.requested_rows[word] : 0;
}

// Calls `visit(priority, row_mask)` with the word's candidates of each priority, best first.
template <class Visit>
DEVICE void for_each_priority(const ReplacementInputs& inputs, u64 word, Visit visit) {
  u32 resident = get_resident_mask(inputs, word),
      remaining = resident | get_requested_mask(inputs, word);
  for (u32 priority = 0; priority < inputs.upcoming_count + 2; ++priority) {
    u32 row_mask = 0;
    if (remaining) {
      row_mask = priority < inputs.upcoming_count    ? inputs.upcoming_rows[priority][word]
                 : priority == inputs.upcoming_count ? inputs.preferred_rows[word].row_mask
                                                     : resident;
    }
    visit(priority, remaining & row_mask);
    remaining &= ~row_mask;
  }
}

// Zero before the first kernel of a plan.
struct ReplacementCounters {
  u64 candidate_counts[MAX_PRIORITY_COUNT];
  u64 miss_count;
  u64 eviction_count;
  u64 admission_count;
};

// Returns the sum of `count` over the grid's earlier threads.
DEVICE u64 grid_exclusive_sum(u32 count, ScanState scan) {
  u32 tile_total, thread_prefix = block_exclusive_sum(count, tile_total);
  publish_tile_total(scan, tile_total);
  return look_back(scan, tile_total) + thread_prefix;
}

// Adds every thread's `count` to `counter` with one atomic for the block, and returns the start of
// this thread's range.
DEVICE u64 reserve_counter_range(u64* counter, u32 count) {
  __shared__ u64 block_start;
  u32 block_total, thread_prefix = block_exclusive_sum(count, block_total);
  if (threadIdx.x == 0) block_start = block_total ? atomicAdd(counter, u64(block_total)) : 0;
  __syncthreads();
  return block_start + thread_prefix;
}

// Calls `visit` with each row in the mask of `word`, in ascending order.
template <class Visit>
DEVICE void for_each_masked_row(u64 word, u32 row_mask, Visit visit) {
  for (; row_mask; row_mask &= row_mask - 1) visit(word * ROWS_PER_WORD + __ffs(row_mask) - 1);
}

// `row_masks` is zero before the launch.
KERNEL mark_rows(IndexArray rows, u64 count, u32* row_masks) {
  FOR_GRID_STRIDE(i, count) {
    u64 row = rows[i];
    atomicOr(&row_masks[row / ROWS_PER_WORD], 1u << row % ROWS_PER_WORD);
  }
}

// Counts the candidates of each priority. Lists the requested rows that are not resident, and maps
// each to its position in that list.
KERNEL rank_cache_candidates(const __grid_constant__ ReplacementInputs inputs,
                           ReplacementCounters* counters, DirectoryWord* miss_directory,
                           IndexArray missed_rows, ScanState scan, ScalarResult miss_count) {
  __shared__ u32 block_counts[MAX_PRIORITY_COUNT];
  u64 word = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x;
  if (threadIdx.x < MAX_PRIORITY_COUNT) block_counts[threadIdx.x] = 0;
  __syncthreads();
  for_each_priority(inputs, word, [&](u32 priority, u32 row_mask) {
    u32 warp_count = warp_inclusive_sum<u32>(__popc(row_mask));
    if (get_lane_id() == 31) atomicAdd(&block_counts[priority], warp_count);
  });
  __syncthreads();
  if (threadIdx.x < MAX_PRIORITY_COUNT && block_counts[threadIdx.x]) {
    atomicAdd(&counters->candidate_counts[threadIdx.x], u64(block_counts[threadIdx.x]));
  }

  u32 miss_mask = get_requested_mask(inputs, word) & ~get_resident_mask(inputs, word);
  u64 position = grid_exclusive_sum(__popc(miss_mask), scan);
  if (word >= inputs.word_count) return;
  miss_directory[word] = {miss_mask, u32(position)};
  for_each_masked_row(word, miss_mask, [&](u64 row) { missed_rows.set(position++, row); });
  if (word == inputs.word_count - 1) publish_result(miss_count, counters->miss_count = position);
}

// Selects the best `capacity` candidates, and lists the slots of the resident rows that are not
// among them. Within the last priority that fits, lower rows are selected.
KERNEL select_resident_rows(const __grid_constant__ ReplacementInputs inputs,
                          ReplacementCounters* counters, u64 capacity, IndexArray slot_by_row,
                          DirectoryWord* next_resident_rows, IndexArray free_slots,
                          ScanState scan) {
  u64 word = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x, remaining_capacity = capacity;
  u32 selected_mask = 0, partial_mask = 0;
  bool is_full = false;
  for_each_priority(inputs, word, [&](u32 priority, u32 row_mask) {
    if (is_full) return;
    u64 candidate_count = counters->candidate_counts[priority];
    is_full = candidate_count > remaining_capacity;
    if (is_full) {
      partial_mask = row_mask;
    } else {
      selected_mask |= row_mask;
      remaining_capacity -= candidate_count;
    }
  });
  u64 rank = grid_exclusive_sum(__popc(partial_mask), scan);
  for_each_masked_row(word, partial_mask, [&](u64 row) {
    selected_mask |= u32(rank++ < remaining_capacity) << row % ROWS_PER_WORD;
  });
  if (word < inputs.word_count) next_resident_rows[word] = {selected_mask, 0};

  __syncthreads();
  u32 evicted_mask = get_resident_mask(inputs, word) & ~selected_mask;
  u64 position = reserve_counter_range(&counters->eviction_count, __popc(evicted_mask));
  for_each_masked_row(word, evicted_mask,
                      [&](u64 row) { free_slots.set(position++, slot_by_row[row]); });
}

// Thread `i` locates element `i` of `rows`, and gives missed row `i` a free slot if it is admitted.
// The first reads `slot_by_row` only for hits, and the second writes it only for misses.
KERNEL assign_cache_slots(IndexArray rows, u64 count, const DirectoryWord* miss_directory,
                        IndexArray missed_rows, const DirectoryWord* next_resident_rows,
                        IndexArray free_slots, ReplacementCounters* counters,
                        IndexArray slot_by_row, SlotAssignment assignment) {
  u64 i = u64(blockIdx.x) * BLOCK_SIZE + threadIdx.x;
  if (i < count) {
    u64 row = rows[i];
    DirectoryWord misses = miss_directory[row / ROWS_PER_WORD];
    assignment.hit_slots.set(i, contains(misses, row) ? -1 : slot_by_row[row]);
    assignment.miss_positions.set(i, contains(misses, row) ? i64(get_slot(misses, row)) : -1);
  }

  bool has_miss = i < counters->miss_count;
  u64 row = has_miss ? missed_rows[i] : 0;
  bool is_admitted = has_miss && contains(next_resident_rows[row / ROWS_PER_WORD], row);
  u64 position = reserve_counter_range(&counters->admission_count, is_admitted);
  i64 slot = is_admitted ? free_slots[position] : -1;
  if (is_admitted) slot_by_row.set(row, slot);
  if (has_miss) assignment.admitted_slots.set(i, slot);
}
