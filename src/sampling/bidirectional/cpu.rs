//! Sorts the entries on the CPU: one counting pass by the high bits of the keys, and then a
//! comparison sort of each bucket.

use super::params::{DistinctKeys, MirrorInput, MirrorOutput, NO_MIRROR};
use crate::base::Result;
use crate::execution::Executor;
use crate::memory::ScratchArray;
use crate::parallel::{self, Chunks, DisjointSlice};
use crate::primitives::get_significant_bits;
use crate::tensor::{IndexArrayMut, IndexElement, IndexType, with_ids};

/// The counting pass aims at buckets of 2^4 entries.
const BUCKET_SIZE_BITS: u32 = 4;
/// With more buckets, the counting pass misses the caches.
const MAX_BUCKET_BITS: u32 = 14;
const ENTRIES_PER_TASK: usize = 1 << 14;

/// Calls `visit(key, entry)` for each entry, except those that repeat their edge.
#[inline(always)]
fn for_each_entry(input: &MirrorInput, mut visit: impl FnMut(usize, usize)) {
    let (endpoints, edge_count) = (input.endpoints.as_typed::<i64>(), input.positions.len());
    for span in input.spans {
        let (sources, destinations) =
            endpoints[2 * span.first_edge..][..2 * span.edge_count].split_at(span.edge_count);
        for ((&source, &destination), edge) in
            sources.iter().zip(destinations).zip(span.first_edge..)
        {
            let (source, destination) = (source as usize, destination as usize);
            visit((span.first_row + destination) << input.source_bits | source, edge);
            if span.mirror_first_row != NO_MIRROR {
                let row = span.mirror_first_row + source;
                visit(row << input.source_bits | destination, edge_count + edge);
            }
        }
    }
}

/// Sorts `words`, keeps the first of those that differ only in their low `entry_bits`, and returns
/// how many are kept.
fn sort_and_deduplicate(words: &mut [usize], entry_bits: u32) -> usize {
    words.sort_unstable();
    let mut kept_count = words.len().min(1);
    for index in 1..words.len() {
        let is_distinct = (words[index] ^ words[kept_count - 1]) >> entry_bits != 0;
        words[kept_count] = words[index];
        kept_count += usize::from(is_distinct);
    }
    kept_count
}

pub fn list_distinct_keys(executor: &Executor, input: &MirrorInput) -> Result<DistinctKeys> {
    // A word has a key's low `low_bits` and its entry. The key's other bits are its bucket.
    let entry_bits = get_significant_bits(2 * input.positions.len()).end.max(1);
    let bucket_bits = entry_bits.saturating_sub(BUCKET_SIZE_BITS).min(MAX_BUCKET_BITS);
    let low_bits = input.key_bits.saturating_sub(bucket_bits).min(usize::BITS - entry_bits);
    let bucket_count = 1 << (input.key_bits - low_bits);
    let mut bucket_offsets = ScratchArray::<usize>::zeroed(bucket_count + 2)?;
    let counts = &mut bucket_offsets[1..];
    for_each_entry(input, |key, _| counts[key >> low_bits] += 1);
    let entry_count = parallel::compute_exclusive_sum(counts);
    let mut word_array = ScratchArray::<usize>::new(entry_count)?;
    let words = &mut word_array[..];
    // This advances each bucket's start to its end, which is the start of the next bucket.
    for_each_entry(input, |key, entry| {
        let next_index = &mut counts[key >> low_bits];
        words[*next_index] = (key & ((1 << low_bits) - 1)) << entry_bits | entry;
        *next_index += 1;
    });

    let tasks = Chunks::new(bucket_count, bucket_count * ENTRIES_PER_TASK / entry_count.max(1));
    let mut kept_array = ScratchArray::<usize>::zeroed(bucket_count + 1)?;
    let (kept_offsets, bucket_offsets) = (&mut kept_array[..], &bucket_offsets[..]);
    let shared_words = DisjointSlice::new(words);
    tasks.for_each_mut(kept_offsets, |buckets, kept_counts| {
        for (bucket, kept_count) in buckets.zip(kept_counts) {
            let range = bucket_offsets[bucket]..bucket_offsets[bucket + 1];
            // SAFETY: buckets do not overlap, and each belongs to one task.
            *kept_count =
                sort_and_deduplicate(unsafe { shared_words.get_range_mut(range) }, entry_bits);
        }
    });
    let key_count = parallel::compute_exclusive_sum(kept_offsets);

    let mut keys = IndexArrayMut::new(executor, IndexType::Int64, key_count)?;
    let mut entries = IndexArrayMut::new(executor, IndexType::Int32, key_count)?;
    let shared_keys = DisjointSlice::new(keys.as_typed_mut::<i64>());
    let shared_entries = DisjointSlice::new(entries.as_typed_mut::<i32>());
    tasks.for_each(|buckets| {
        for bucket in buckets {
            let range = kept_offsets[bucket]..kept_offsets[bucket + 1];
            // SAFETY: as above.
            let (keys, entries) = unsafe {
                (shared_keys.get_range_mut(range.clone()), shared_entries.get_range_mut(range))
            };
            for ((key, entry), word) in
                keys.iter_mut().zip(entries).zip(&words[bucket_offsets[bucket]..])
            {
                *key = (bucket << low_bits | word >> entry_bits) as i64;
                *entry = (word & ((1 << entry_bits) - 1)) as i32;
            }
        }
    });
    Ok(DistinctKeys { keys: keys.freeze(), entries: entries.freeze() })
}

/// Sets `output[i]` to `compute_value(i)`, in parallel.
fn fill_array(output: &mut IndexArrayMut, compute_value: impl Fn(usize) -> i64 + Sync) {
    let tasks = Chunks::new(output.len(), ENTRIES_PER_TASK);
    with_ids!(output.as_slice_mut(), |output| tasks.for_each_mut(output, |range, output| {
        for (value, index) in output.iter_mut().zip(range) {
            *value = IndexElement::from_usize(compute_value(index) as usize);
        }
    }));
}

pub fn decode_keys(input: &MirrorInput, distinct: &DistinctKeys, output: &mut MirrorOutput) {
    let (keys, entries) = (distinct.keys.as_typed::<i64>(), distinct.entries.as_typed::<i32>());
    let (positions, spans) = (input.positions.as_typed::<i64>(), input.spans);
    let get_row = |index: usize| (keys[index] >> input.source_bits) as usize;
    let find_span = |row: usize| &spans[spans.partition_point(|span| span.first_row <= row) - 1];
    let is_mirror = |index: usize| entries[index] as usize >= positions.len();
    let get_edge =
        |index| entries[index] as usize - usize::from(is_mirror(index)) * positions.len();
    fill_array(&mut output.sources, |index| keys[index] & ((1 << input.source_bits) - 1));
    fill_array(&mut output.destinations, |index| {
        (get_row(index) - find_span(get_row(index)).first_row) as i64
    });
    fill_array(&mut output.positions, |index| positions[get_edge(index)]);
    if let Some(edge_ids) = input.edge_ids.map(|edge_ids| edge_ids.as_typed::<i64>()) {
        fill_array(&mut output.edge_ids, |index| {
            let lacks_id = is_mirror(index) && find_span(get_row(index)).shares_edge_ids == 0;
            if lacks_id { -1 } else { edge_ids[get_edge(index)] }
        });
    }
}
