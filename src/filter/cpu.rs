//! Builds and queries a filter on the CPU, probing a batch of IDs at a time.

use super::hash_set::{
    HostSections, IdHashSet, count_slots_in_words, get_bloom_shift, get_initial_slot,
    get_probe_sequence,
};
use super::params::Membership;
use crate::base::Result;
use crate::base::random::hash_to_slot;
use crate::execution::Executor;
use crate::memory::{ScratchArray, prefetch, prefetch_to_l2};
use crate::parallel::{self, Chunks, DisjointSlice};
use crate::primitives::iter_set_bits;
use crate::tensor::{IndexArray, IndexArrayMut, IndexElement, IndexType, with_ids};
use multiversion::multiversion;
use std::hint::select_unpredictable;

/// Each word of a membership mask covers 64 queries.
const MASK_WORDS_PER_TASK: usize = 1024;
/// The number of IDs that are probed together.
const PROBE_BATCH_SIZE: usize = 1024;

/// Probes for the IDs at the `pending` indices of a batch, until each is resolved.
///
/// `probe_slot(index, slot)` examines one slot, and returns whether that resolves the ID. The IDs
/// advance in lockstep, so that no branch depends on the contents of a slot.
#[inline(always)]
fn probe_batch(
    mut pending: &mut [u16],
    bloom_bits: &[usize; PROBE_BATCH_SIZE],
    slot_count: usize,
    mut probe_slot: impl FnMut(usize, usize) -> bool,
) {
    let mut step = 0;
    while !pending.is_empty() {
        let mut unresolved_count = 0;
        for position in 0..pending.len() {
            // The modulo has no effect on the value, and eliminates bounds checks.
            let index = usize::from(pending[position]) % PROBE_BATCH_SIZE;
            pending[unresolved_count] = index as u16;
            let slot = get_probe_sequence(bloom_bits[index], slot_count).get_slot_at_step(step);
            unresolved_count += usize::from(!probe_slot(index, slot));
        }
        pending = &mut pending[..unresolved_count];
        step += 1;
    }
}

/// `words` has the length that `IdHashSet::count_required_words` returns for `ids`.
pub fn build_hash_set(mut words: IndexArrayMut, ids: &IndexArray) -> IdHashSet {
    with_ids!(ids.as_slice(), |ids| insert_ids(words.as_typed_mut(), ids));
    IdHashSet::new(words.freeze())
}

fn insert_ids<T: IndexElement>(words: &mut [i64], ids: &[T]) {
    words.fill(0);
    let (slots, rest) = words.split_at_mut(count_slots_in_words(words.len()));
    let (zero_flag, bloom_filter) = rest.split_first_mut().expect("a flag follows the slots");
    let bloom_shift = get_bloom_shift(slots.len());
    let (mut bloom_bits, mut pending) = ([0; PROBE_BATCH_SIZE], [0; PROBE_BATCH_SIZE]);
    for batch in ids.chunks(PROBE_BATCH_SIZE) {
        for (index, id) in batch.iter().map(|id| id.to_i64()).enumerate() {
            let bloom_bit = hash_to_slot(id as u64, bloom_shift);
            prefetch_to_l2(slots.as_ptr().wrapping_add(get_initial_slot(bloom_bit)));
            bloom_bits[index] = bloom_bit;
            pending[index] = index as u16;
            bloom_filter[bloom_bit / 64] |= 1 << (bloom_bit % 64);
            *zero_flag |= i64::from(id == 0);
        }
        probe_batch(&mut pending[..batch.len()], &bloom_bits, slots.len(), |index, slot| {
            let (id, stored_id) = (batch[index].to_i64(), slots[slot]);
            slots[slot] = select_unpredictable(stored_id == 0, id, stored_id);
            slots[slot] == id
        });
    }
}

/// Sets bit `i` of `mask` to whether `queries[i]` is in `hash_set`.
#[multiversion(targets(
    "x86_64+avx512f+avx512dq+avx512vl+avx512bw+bmi1+bmi2+popcnt",
    "x86_64+avx2+bmi1+bmi2+popcnt"
))]
fn compute_membership_mask<T: IndexElement>(hash_set: &IdHashSet, queries: &[T], mask: &mut [u64]) {
    let HostSections { slots, contains_zero, bloom_filter } = hash_set.get_host_sections();
    let bloom_shift = get_bloom_shift(slots.len());
    let (mut bloom_bits, mut pending) = ([0; PROBE_BATCH_SIZE], [0; PROBE_BATCH_SIZE]);
    let batch_masks = mask.chunks_mut(PROBE_BATCH_SIZE / 64);
    for (batch, batch_mask) in queries.chunks(PROBE_BATCH_SIZE).zip(batch_masks) {
        for (bloom_bit, id) in bloom_bits.iter_mut().zip(batch) {
            *bloom_bit = hash_to_slot(id.to_i64() as u64, bloom_shift);
        }

        // Only the IDs that pass the Bloom filter are probed.
        let mut pending_count = 0;
        for (word_index, word_bits) in bloom_bits[..batch.len()].chunks(64).enumerate() {
            let read_bloom_bit = |bit: usize| {
                // SAFETY: `bloom_shift` limits a hash to the number of bits in `bloom_filter`.
                let word = unsafe { *bloom_filter.get_unchecked(bit / 64) };
                word as u64 >> (bit % 64) & 1
            };
            let candidates =
                word_bits.iter().rfold(0, |word, &bit| word << 1 | read_bloom_bit(bit));
            let next_batch = batch.as_ptr().wrapping_add(PROBE_BATCH_SIZE + 64 * word_index);
            (0..64).step_by(8).for_each(|offset| prefetch(next_batch.wrapping_add(offset)));
            for offset in iter_set_bits(candidates) {
                prefetch(slots.as_ptr().wrapping_add(get_initial_slot(word_bits[offset])));
                pending[pending_count] = (64 * word_index + offset) as u16;
                pending_count += 1;
            }
        }

        let mut is_member = [0_u8; PROBE_BATCH_SIZE];
        probe_batch(&mut pending[..pending_count], &bloom_bits, slots.len(), |index, slot| {
            let (id, stored_id) = (batch[index].to_i64(), slots[slot]);
            is_member[index] = u8::from((stored_id == id) & ((id != 0) | contains_zero));
            (stored_id == id) | (stored_id == 0)
        });
        for (mask_word, flags) in batch_mask.iter_mut().zip(is_member.as_chunks::<64>().0) {
            *mask_word =
                flags.as_chunks().0.iter().rfold(0, |word, &flags| word << 8 | pack_flags(flags));
        }
    }
}

/// Packs 8 flags of 0 or 1 into 8 bits, with the first flag in the least significant bit.
#[inline(always)]
fn pack_flags(flags: [u8; 8]) -> u64 {
    u64::from_le_bytes(flags).wrapping_mul(0x0102_0408_1020_4080) >> 56
}

/// Writes `first_position + i` to `positions` for each set bit `i` of `mask`.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+popcnt"))]
fn write_positions<T: IndexElement>(mask: &[u64], first_position: usize, mut positions: &mut [T]) {
    for (word_index, &word) in mask.iter().enumerate() {
        let word_positions = positions
            .split_off_mut(..word.count_ones() as usize)
            .expect("`positions` has an element for each set bit");
        for (position, bit) in word_positions.iter_mut().zip(iter_set_bits(word)) {
            *position = T::from_usize(first_position + word_index * 64 + bit);
        }
    }
}

/// Returns the ascending positions of the `queries` that `membership` selects. The first pass
/// computes a bit mask and counts each task's results; the second pass writes the positions.
pub fn select_positions(
    executor: &Executor,
    hash_set: &IdHashSet,
    queries: &IndexArray,
    membership: Membership,
    position_type: IndexType,
) -> Result<IndexArray> {
    let mut mask = ScratchArray::<u64>::new(queries.len().div_ceil(64))?;
    let chunks = Chunks::new(mask.len(), MASK_WORDS_PER_TASK);
    let shared_mask = DisjointSlice::new(&mut mask);
    let mut task_offsets = chunks.map(|word_range| {
        let query_range = word_range.start * 64..queries.len().min(word_range.end * 64);
        // SAFETY: the chunks are disjoint.
        let mask = unsafe { shared_mask.get_range_mut(word_range) };
        with_ids!(queries.as_slice(), |queries| {
            compute_membership_mask(hash_set, &queries[query_range.clone()], mask)
        });
        if membership == Membership::Excluded {
            mask.iter_mut().for_each(|word| *word = !*word);
            let padding_bits = mask.len() * 64 - query_range.len();
            mask[mask.len() - 1] &= u64::MAX >> padding_bits;
        }
        mask.iter().map(|word| word.count_ones() as usize).sum()
    });
    task_offsets.push(0);
    let selected_count = parallel::compute_exclusive_sum(&mut task_offsets);

    let mut positions = IndexArrayMut::new(executor, position_type, selected_count)?;
    with_ids!(positions.as_slice_mut(), |positions| {
        let shared_positions = DisjointSlice::new(positions);
        parallel::for_each_task(chunks.count_chunks(), |task| {
            let output_range = task_offsets[task]..task_offsets[task + 1];
            // SAFETY: `task_offsets` ascends, so the tasks' output ranges are disjoint.
            let positions = unsafe { shared_positions.get_range_mut(output_range) };
            let word_range = chunks.get_range(task);
            write_positions(&mask[word_range.clone()], word_range.start * 64, positions);
        });
    });
    Ok(positions.freeze())
}
